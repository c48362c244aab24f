//! Streams. The work that goes on them is in `memory`, `copy`, `kernel` and `graph`.

mod callback;
mod capture_state;
mod create;
mod event;
pub(crate) mod future;
mod green_contexts;
mod handles;
mod partition;
mod timing;

pub(crate) use callback::Callback;
pub(crate) use capture_state::{Abort, CaptureState};
pub use event::Event;
pub(crate) use event::EventPurpose;
pub use future::Completion;
pub use partition::Partition;
pub use timing::Timing;

use crate::context::{Liveness, Owned, Release};
use crate::driver::{fetch, retry_once};
use crate::order::{Queue, StreamKind, Timeline, Timelines};
use crate::{Context, Result};
use cuda_safe_trace::record::Place;
use cuda_sys::CUstream;
use future::Waiter;
use handles::Handles;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

/// A queue of GPU work, which runs in order and at the same time as other streams.
///
/// Work on different streams waits only where it touches the same memory and one side writes. The
/// waits are placed for you, on the GPU. A stream may be shared between threads, and dropped with
/// work pending. A clone is another handle to the same stream.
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
#[derive(Clone)]
pub struct Stream {
    inner: Arc<Owned<Inner>>,
    /// It came from a raw handle, with which its owner may queue work and begin captures.
    is_borrowed: bool,
}

/// Who has the stream, which decides what becomes of its timeline when the last handle is dropped.
enum HeldBy {
    /// It is closed.
    User,
    /// It goes back to the context, for the next blocking call.
    BlockingCall,
}

/// What all handles to one driver stream share.
struct Inner {
    context: Context,
    timeline: Arc<Timeline>,
    held_by: HeldBy,
    capture: Arc<CaptureState>,
    waiter: OnceLock<Arc<Waiter>>,
    /// Memory that has come back from another library while the stream was being captured.
    #[cfg(feature = "dlpack")]
    parked: crate::sync::Mutex<Vec<Arc<crate::order::Resource>>>,
}

impl Inner {
    fn new(context: &Context, timeline: Arc<Timeline>, held_by: HeldBy) -> Arc<Owned<Self>> {
        Arc::new(Owned::new(Self {
            context: context.clone(),
            timeline,
            held_by,
            capture: Arc::default(),
            waiter: OnceLock::new(),
            #[cfg(feature = "dlpack")]
            parked: Default::default(),
        }))
    }
}

impl Stream {
    /// Starts a call on the stream. The benchmarks `launch` and `small_copy` rest on inlining this.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn enter(&self) -> Result<Queue<'_>> {
        self.enter_from(Location::caller())
    }

    /// Like `enter`, inside a closure, through which the caller's place does not pass by itself.
    #[inline(always)]
    pub(crate) fn enter_from(&self, place: Place) -> Result<Queue<'_>> {
        let (mut timeline, mut recording, mut is_borrowed) =
            (self.timeline(), None, self.is_borrowed);
        if self.inner.capture.is_set()
            && let Some(target) = self.inner.capture.target()?
        {
            (timeline, recording, is_borrowed) = (target.0, Some(target.1), false);
        }
        // SAFETY: the timeline is of this context, and only the last handle's drop closes it.
        unsafe { Queue::new(self.context(), timeline, recording, is_borrowed, place) }
    }

    /// Returns the context that the stream runs in.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.inner.context
    }

    /// Returns the number by which traces and the log know this stream, unless it has a name.
    pub fn id(&self) -> u64 {
        self.timeline().id()
    }

    /// Names the stream in [traces](crate::trace), the log and DOT files. All its handles share the name.
    pub fn set_name(&self, name: &str) {
        self.timeline().lane.name.set(name, 0);
    }

    /// Returns the driver's handle, which stays valid while `self` lives.
    ///
    /// Work queued through it is ordered against other streams only inside [`lend`](Self::lend).
    /// Do not destroy it, and do not use or drop anything of ours on it while other code captures it.
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.timeline().expose();
        self.timeline().raw()
    }

    /// Returns how many multiprocessors its kernels run on: those of its [`Partition`](crate::Partition), or all.
    pub fn multiprocessors(&self) -> u32 {
        (self.timeline().partition).unwrap_or(self.context().limits().multiprocessors)
    }

    /// Returns the priority. Lower numbers run first.
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let queue = self.enter()?;
        // SAFETY: `enter` has shown that the stream's context is alive.
        unsafe { fetch!(|out| cuStreamGetPriority(queue.raw(), out)) }
    }

    /// Blocks until the work queued so far has finished.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) during a capture.
    #[doc(alias = "cuStreamSynchronize")]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let queue = self.enter()?;
        queue.check_may_block()?;
        queue.synchronize()
    }

    /// Returns whether the work queued so far has finished.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) if the stream is being captured.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_done(&self) -> Result<bool> {
        let queue = self.enter()?;
        queue.refuse_in_capture("a stream cannot be queried during its capture")?;
        queue.check_may_block()?;
        queue.is_done()
    }

    /// Drops this handle, and returns any failure that a drop would only log, such as a callback's panic that
    /// no wait has returned. The stream ends with its last handle, and its work goes on.
    pub fn close(self) -> Result<()> {
        let panic = self.timeline().panic.check(u64::MAX);
        Owned::close_shared(self.inner).and(panic)
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.inner.timeline
    }

    pub(crate) fn waiter(&self, queue: &Queue<'_>) -> Result<Arc<Waiter>> {
        // No thread may ever sleep on a captured event.
        if queue.is_capturing() {
            return Ok(Arc::default());
        }
        if let Some(known) = self.inner.waiter.get() {
            return Ok(known.clone());
        }
        let waiters = &self.context().extension::<Handles>().waiters;
        let shared =
            |id, thread| waiters.get_or_make((queue.raw().addr(), id, thread), Arc::default);
        let id = match self.timeline().kind() {
            StreamKind::PerThread => return Ok(shared(0, Some(crate::sync::this_thread()))),
            StreamKind::Legacy => Some(0),
            // The address may have been another stream's, whose events have nothing to do with ours.
            StreamKind::Borrowed if cuda_sys::symbol::cuStreamGetId.is_available() => {
                let _no_capture = queue.begin()?;
                // SAFETY: the stream is running. The call would end a capture of it.
                Some(unsafe { fetch!(|out| cuStreamGetId(queue.raw(), out)) }?)
            }
            _ => None,
        };
        let waiter = id.map_or_else(Arc::default, |id| shared(id, None));
        Ok(self.inner.waiter.get_or_init(|| waiter).clone())
    }
}

#[cfg(feature = "dlpack")]
impl Stream {
    pub(crate) fn park(&self, memory: Arc<crate::order::Resource>) {
        crate::sync::lock(&self.inner.parked).push(memory);
    }

    pub(crate) fn release_parked(&self) {
        let parked = std::mem::take(&mut *crate::sync::lock(&self.inner.parked));
        drop(parked);
    }
}

impl Release for Inner {
    const NAME: &str = "stream";

    fn liveness(&self) -> &Arc<Liveness> {
        self.context.liveness()
    }

    /// Aborting a capture waits for other threads' calls in it.
    fn may_block(&self) -> bool {
        self.capture.is_set()
    }

    fn release(self) -> Result<()> {
        self.capture
            .capture()
            .inspect(|(capture, _)| capture.abort());
        let current = retry_once(|| self.context.enter())?;
        let timelines = self.context.extension::<Timelines>();
        match self.held_by {
            HeldBy::User => {
                // SAFETY: no capture is in progress, and only the streams of one wait for these events.
                let destroy =
                    |recorded: &Arc<Timeline>| unsafe { recorded.destroy_events(&current) };
                let destroyed = self.capture.timeline.get().map_or(Ok(()), destroy);
                timelines.close(self.timeline, &current).and(destroyed)
            }
            HeldBy::BlockingCall => {
                timelines.put_spare(self.timeline);
                Ok(())
            }
        }
    }
}

crate::identity::by_key!(Stream, |this| this.id());

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("id", &self.id())
            .field("name", &self.timeline().lane.name.get())
            .field("kind", &self.timeline().kind())
            .field("context", self.context())
            .finish()
    }
}
