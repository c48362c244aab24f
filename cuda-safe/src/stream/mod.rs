//! Streams. The work that goes on them is in `memory`, `copy`, `kernel` and `graph`.

mod callback;
mod create;
mod farewell;
mod keeper;
mod marks;
mod queue;
mod shortcut;
mod timeline;

pub(crate) use queue::Queue;
pub(crate) use shortcut::Shortcut;
pub(crate) use timeline::{Kind, Timeline, drain_stream};

use crate::context::{Life, Owned, Release};
use crate::driver::{call, fetch, persist, ready};
use crate::{Context, Result};
use cuda_sys::CUstream;
use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

/// A queue of GPU work, which runs in order and at the same time as other streams.
///
/// Work on different streams waits only where it touches the same memory and one side writes. The
/// waits are placed for you, on the GPU. A stream may be shared between threads, and dropped with
/// work pending.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let (first, second) = (context.new_stream()?, context.new_stream()?);
///
/// let mut numbers = first.upload(&[1, 2, 3, 4])?;
/// second.fill(numbers.region_mut(2..)?, 9)?; // waits for the upload
/// assert_eq!(first.download(&numbers)?, [1, 2, 9, 9]); // waits for the fill
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Stream {
    inner: Owned<Inner>,
}

/// What the layer that orders work keeps for one capture.
pub(crate) type CaptureState = Arc<dyn Any + Send + Sync>;

/// What the handle does with its timeline when it is dropped.
enum Role {
    /// Ends it.
    User,
    /// Hands it back to the context, for the next blocking call.
    Spare,
    /// Forgets it: it only ever held the work of this capture.
    Capture(AssertUnwindSafe<CaptureState>),
}

struct Inner {
    context: Context,
    timeline: Arc<Timeline>,
    role: Role,
    /// For the per-thread stream, the thread that used this handle last.
    turn: Mutex<Option<ThreadId>>,
    /// The raw handle has been given out, so the stream may have work that we do not know of.
    exposed: AtomicBool,
}

const _: () = {
    const fn usable_across_catch_unwind<T: RefUnwindSafe>() {}
    usable_across_catch_unwind::<Stream>();
};

impl Stream {
    fn new(context: &Context, timeline: Arc<Timeline>, role: Role) -> Self {
        let exposed = AtomicBool::new(timeline.kind() != Kind::Owned);
        let inner = Inner {
            exposed,
            context: context.clone(),
            timeline,
            role,
            turn: Mutex::new(None),
        };
        Self {
            inner: Owned::new(inner),
        }
    }

    /// Returns the context that the stream runs in.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.inner.context
    }

    /// Returns the number by which the log names this stream.
    pub fn id(&self) -> u64 {
        self.timeline().id()
    }

    /// Returns the driver's handle, which stays valid while `self` lives.
    ///
    /// Work queued through it is ordered against other streams only inside [`lend`](Self::lend).
    /// Do not destroy it, and do not use or drop anything of ours on it while other code captures it.
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.inner.exposed.store(true, Ordering::Relaxed);
        self.raw()
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.timeline().raw()
    }

    /// Returns the priority. Lower numbers run first.
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let _queue = self.enter()?;
        // SAFETY: `enter` has shown that the stream's context is alive.
        unsafe { fetch!(|out| cuStreamGetPriority(self.raw(), out)) }
    }

    /// Blocks until the work queued so far has finished.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) during a capture.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let queue = self.enter()?;
        queue.check_may_block()?;
        // Synchronizing an idle stream still costs the driver about a microsecond once a pool exists.
        let timeline = self.timeline();
        if timeline.has_finished(timeline.queued()) && !self.inner.exposed.load(Ordering::Relaxed) {
            return Ok(());
        }
        timeline.synchronize(queue.current())
    }

    /// Returns whether the work queued so far has finished.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) if the stream is being captured.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_done(&self) -> Result<bool> {
        let queue = self.enter()?;
        queue.refuse_in_capture("a stream cannot be queried during its capture")?;
        let queued = self.timeline().queued();
        // SAFETY: `enter` has shown that the stream's context is alive.
        let done = ready(unsafe { call!(cuStreamQuery(self.raw())) })?;
        if done {
            self.timeline().note_finished(queued);
        }
        Ok(done)
    }

    /// Drops the stream, and returns any failure that a drop would only log. Its work goes on.
    pub fn close(self) -> Result<()> {
        self.inner.close()
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.inner.timeline
    }

    #[inline]
    pub(crate) fn capture(&self) -> Option<&CaptureState> {
        match &self.inner.role {
            Role::Capture(state) => Some(state),
            Role::User | Role::Spare => None,
        }
    }
}

impl Release for Inner {
    const NAME: &str = "stream";

    fn life(&self) -> &Arc<Life> {
        self.context.life()
    }

    fn release(self) -> Result<()> {
        let current = persist(|| self.context.enter())?;
        let keeper = self.context.slot::<keeper::Keeper>();
        match self.role {
            Role::User => keeper.adopt(self.timeline, &current),
            Role::Spare => {
                keeper.put_spare(self.timeline);
                Ok(())
            }
            Role::Capture(_) => self.timeline.discard_marks(&current),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("id", &self.id())
            .field("kind", &self.timeline().kind())
            .field("context", self.context())
            .finish()
    }
}
