//! Devices, contexts, and each thread's stack of them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use super::State;
use super::failure::{Outcome, ensure, misuse};
use super::lock::Call;
use super::queue::Point;
use super::table::{Handle, ticket};
use crate::race::{Clock, Stamp};
use crate::sys::CUresult;

const DESTROYED: CUresult = CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED;
const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;

pub(crate) struct Device {
    pub primary: Handle,
    pub retains: usize,
    /// Retains whose release was made to fail.
    pub excused_retains: usize,
    pub default_pool: Handle,
    /// Bytes that are allocated or held by a pool.
    pub used: u64,
    /// A kernel's fault, which every context of the device returns from then on.
    pub fault: Option<CUresult>,
}

#[derive(Default)]
pub(crate) struct Context {
    pub device: usize,
    /// Zero while a primary context is not active.
    pub id: u64,
    /// The contexts whose memory this one's kernels may reach.
    pub peers: BTreeSet<Handle>,
    /// The per-thread stream of each thread, and the legacy stream at zero.
    pub default_streams: BTreeMap<u64, Handle>,
    /// The end of all the work queued so far.
    pub all_work: Point,
    /// The same without the streams of green contexts.
    pub own_work: Point,
    /// The end of the work on the streams that the legacy stream waits for.
    pub blocking_work: Point,
    pub preferences: Preferences,
    /// What kernels have allocated, and the sum of its sizes.
    pub heap: (BTreeSet<u64>, u64),
}

/// A green context.
pub(crate) struct Partition {
    pub device: usize,
    pub multiprocessors: u32,
}

pub(crate) struct Preferences {
    /// The stack, the buffer of `printf`, and the heap.
    pub limits: [u64; 3],
    pub cache: u32,
    pub flags: u32,
}

impl Default for Preferences {
    fn default() -> Self {
        Self {
            limits: [1 << 10, 1 << 20, 8 << 20],
            cache: 0,
            flags: 0,
        }
    }
}

impl Context {
    pub fn inactive(device: usize) -> Self {
        Context {
            device,
            ..Context::default()
        }
    }
}

/// A live context on a healthy device.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub context: Handle,
    pub device: usize,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub stack: Vec<Handle>,
    pub capture_mode: u32,
    /// The host function that the thread is in, and what came before it.
    pub callback: Option<(Stamp, Clock)>,
}

/// Identifies the calling thread, also while its thread-locals are being destroyed.
pub(crate) fn thread_id() -> u64 {
    thread_local!(static ID: Cell<u64> = const { Cell::new(0) });
    if ID.get() == 0 {
        ID.set(ticket());
    }
    ID.get()
}

impl State {
    pub fn thread(&self) -> Option<&Thread> {
        self.threads.get(&thread_id())
    }

    pub fn change_thread<T>(&mut self, change: impl FnOnce(&mut Thread) -> T) -> T {
        let thread = self.threads.entry(thread_id()).or_default();
        let result = change(thread);
        if thread.stack.is_empty() && thread.capture_mode == 0 && thread.callback.is_none() {
            self.threads.remove(&thread_id());
        }
        result
    }

    pub fn ordinal(&self, device: i32) -> Outcome<usize> {
        let known = usize::try_from(device).is_ok_and(|device| device < self.devices.len());
        ensure(known, CUresult::CUDA_ERROR_INVALID_DEVICE)?;
        Ok(device as usize)
    }

    pub fn healthy(&self, device: usize) -> Outcome {
        self.devices[device]
            .fault
            .map_or(Ok(()), |code| Err(code.into()))
    }

    /// Finds a context that the caller named, active or not.
    pub fn context(&self, context: Handle) -> Outcome<&Context> {
        ensure(context != 0, INVALID_CONTEXT)?;
        let dead = |_| misuse(DESTROYED, format!("use of dead context {context:#x}"));
        self.contexts.get(context).map_err(dead)
    }

    pub fn site(&self, context: Handle) -> Outcome<Site> {
        self.healthy(self.context(context)?.device)?;
        self.site_even_if_faulted(context)
    }

    pub fn site_even_if_faulted(&self, context: Handle) -> Outcome<Site> {
        let &Context { device, id, .. } = self.context(context)?;
        ensure(id != 0, DESTROYED)?;
        Ok(Site { context, device })
    }

    /// The top of the thread's stack, or zero.
    pub fn top(&self) -> Handle {
        let top = self.thread().and_then(|thread| thread.stack.last());
        top.copied().unwrap_or(0)
    }

    pub fn current(&self) -> Outcome<Site> {
        // A context that another thread destroyed stays current here, which is an error but no misuse.
        self.site(self.top()).map_err(|failure| failure.code.into())
    }

    pub fn is_primary(&self, context: Handle) -> bool {
        self.devices.iter().any(|device| device.primary == context)
    }
}

impl Call {
    /// Waits for a context's work, destroys all that it owns, and leaves it inactive.
    pub fn tear_down(&mut self, context: Handle) -> Outcome {
        let all_work = self.context(context)?.all_work.clone();
        self.synchronize(&all_work);

        for stream in self.streams.owned_by(context) {
            self.destroy_stream(stream)?;
        }
        for executable in self.executables.owned_by(context) {
            self.destroy_executable(executable)?;
        }
        self.events.remove_owned_by(context)?;
        self.graphs.remove_owned_by(context)?;
        self.nodes.remove_owned_by(context)?;
        self.images.remove_owned_by(context)?;
        self.lost_mipmaps |= !self.mipmaps.owned_by(context).is_empty();
        self.mipmaps.remove_owned_by(context)?;
        self.arrays.remove_owned_by(context)?;
        self.functions.remove_owned_by(context)?;
        self.modules.remove_owned_by(context)?;
        self.free_memory_of(context);
        for other in self
            .contexts
            .select(|slot| slot.value.peers.contains(&context))
        {
            self.contexts.get_mut(other)?.peers.remove(&context);
        }
        let context = self.contexts.get_mut(context)?;
        *context = Context::inactive(context.device);
        Ok(())
    }
}
