//! The pinned buffers and the threads that a context keeps for staging.

use super::copy_threads::CopyThreads;
use crate::context::{Current, Extension, MemorySide};
use crate::copy::engine::bounce::Bounce;
use crate::copy::plan::{self, BUFFERED_UPLOAD};
use crate::driver::scope::report;
use crate::order::Queue;
use crate::sync::{Condvar, Mutex, lock, wait_while};
use crate::{Context, Result};
use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

const MOST_THREADS: usize = 8;

/// A context keeps two buffers of this size for each thread.
pub(super) const BUFFER_BYTES: usize = 2 << 20;

/// One copy takes no more than these, and leaves the others to other threads' copies. On an H100 a download
/// runs at 21 GB/s through 6 of them, at 49 through 12, and at 51 through all.
const MOST_LENT: usize = 12;

/// Once so many bytes have gone in copies of a few MiB, those are staged too.
const BUSY: usize = 32 << 20;

pub(super) struct Staging {
    limit: AtomicUsize,
    cores: OnceLock<usize>,
    /// Counts up to about [`BUSY`].
    moved: AtomicUsize,
    store: Mutex<Store>,
    returned: Condvar,
    pub(super) copy_threads: CopyThreads,
}

#[derive(Default)]
struct Store {
    idle: Vec<Bounce>,
    lent: usize,
    /// The threads that are waiting for all buffers to be idle.
    trimming: usize,
}

/// Buffers that go back when this is dropped.
pub(super) struct LentBuffers<'a> {
    staging: &'a Staging,
    pub(super) buffers: Vec<Bounce>,
    /// Without this they are leaked.
    pub(super) are_idle: bool,
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            limit: AtomicUsize::new(MOST_THREADS),
            cores: OnceLock::new(),
            moved: AtomicUsize::new(0),
            store: Mutex::default(),
            returned: Condvar::default(),
            copy_threads: CopyThreads::default(),
        }
    }
}

impl Extension for Staging {
    fn trim(&self, side: MemorySide, _context: &Context, current: &Current) -> Result<()> {
        let idle = (side == MemorySide::Host).then(|| std::mem::take(&mut lock(&self.store).idle));
        // SAFETY: a staged copy finishes its work before it gives its buffers back.
        unsafe { Bounce::release_all(idle.into_iter().flatten(), Some(current)) }
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { Bounce::release_all(lock(&self.store).idle.drain(..), current) }
    }
}

impl Context {
    /// Returns how many threads a large copy of ordinary host memory may use, the caller's included:
    /// at most 8, and never more than the cores. Each keeps 4 MiB of pinned memory from its first use.
    pub fn staging_threads(&self) -> usize {
        self.extension::<Staging>().threads()
    }

    /// Limits the [`staging_threads`](Self::staging_threads), and frees the pinned memory of the
    /// others. With 0, all copies of ordinary host memory are left to the driver, whatever their layout.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) inside a capture.
    pub fn set_staging_threads(&self, threads: usize) -> Result<()> {
        let current = self.enter()?;
        let _no_capture = self.may_synchronize()?;
        let (staging, threads) = (self.extension::<Staging>(), threads.min(MOST_THREADS));
        let mut store = lock(&staging.store);
        store.trimming += 1;
        let mut store = wait_while(&staging.returned, store, |store| store.lent > 0);
        store.trimming -= 1;
        staging.limit.store(threads, Ordering::Relaxed);
        let kept = store.idle.len().min(2 * threads);
        // SAFETY: a staged copy finishes its work before it gives its buffers back.
        unsafe { Bounce::release_all(store.idle.drain(kept..), Some(&current)) }
    }
}

/// Returns what the planner needs to know.
pub(in crate::copy) fn state(context: &Context, together: usize) -> plan::Staging {
    let staging = context.extension::<Staging>();
    plan::Staging {
        threads: staging.threads(),
        is_busy: staging.moved.load(Ordering::Relaxed) >= BUSY,
        together,
    }
}

/// Counts a copy of ordinary host memory, whichever engine it takes.
#[inline]
pub(in crate::copy) fn count(context: &Context, bytes: usize) {
    if bytes > BUFFERED_UPLOAD {
        let add = |moved: usize| (moved < BUSY).then(|| moved + bytes);
        let _ = (context.extension::<Staging>().moved).fetch_update(
            Ordering::Relaxed,
            Ordering::Relaxed,
            add,
        );
    }
}

impl Staging {
    pub(super) fn threads(&self) -> usize {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        (self.limit.load(Ordering::Relaxed)).min(*self.cores.get_or_init(cores))
    }

    /// Returns buffers for copying so many bytes, unless there are too few. It never waits for another
    /// thread's, whose copy may be stuck behind a long kernel.
    pub(super) fn lend(&self, queue: &Queue<'_>, bytes: usize) -> Option<LentBuffers<'_>> {
        let mut store = lock(&self.store);
        let (wanted, most) = (2 * bytes.div_ceil(BUFFER_BYTES), 2 * self.threads());
        while store.idle.len() < wanted && store.idle.len() + store.lent < most {
            match Bounce::new(queue.context(), BUFFER_BYTES, queue.current()) {
                Ok(buffer) => store.idle.push(buffer),
                Err(error) => {
                    report!(Debug, "could not set up a staging buffer: {error}");
                    break;
                }
            }
        }
        let count = store.idle.len().min(wanted).min(MOST_LENT);
        if count < 2 || store.trimming > 0 {
            return None;
        }
        store.lent += count;
        let kept = store.idle.len() - count;
        Some(LentBuffers {
            staging: self,
            buffers: store.idle.split_off(kept),
            are_idle: false,
        })
    }
}

impl Drop for LentBuffers<'_> {
    fn drop(&mut self) {
        let mut store = lock(&self.staging.store);
        store.lent -= self.buffers.len();
        let usable = |buffer: &Bounce| self.are_idle && !buffer.is_lost();
        store.idle.extend(self.buffers.drain(..).filter(usable));
        if store.trimming > 0 {
            self.staging.returned.notify_all();
        }
    }
}
