//! The capture that a stream is in.

use super::Stream;
use crate::driver::fetch;
use crate::order::{CAPTURED_ELSEWHERE, CapturedCall, Recording, StreamKind, Timeline};
use crate::sync::{Mutex, ThreadId, lock, lock_unless_forked, this_thread};
use crate::{Error, Result};
use cuda_sys::{CUresult, CUstreamCaptureStatus};
use std::any::Any;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

/// A capture in progress, as its streams see it.
pub(crate) trait Abort: Any + Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Ends it, unless it has ended, and takes it out of every stream's state.
    fn abort(&self);
}

/// A stream's part in a capture.
struct Membership {
    capture: Arc<dyn Abort>,
    recording: Arc<Recording>,
    /// The thread that has begun the capture.
    owner: ThreadId,
    /// The driver is capturing the stream. Until then, another thread's work on it would run.
    is_published: bool,
}

#[derive(Default)]
pub(crate) struct CaptureState {
    /// Whether there is a part. Every call reads it.
    is_set: AtomicBool,
    membership: Mutex<Option<Membership>>,
    /// The operations that captures have recorded on the stream.
    pub(super) timeline: OnceLock<Arc<Timeline>>,
}

impl CaptureState {
    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    /// Gives the stream to a capture of this thread. Returns `false` if it is in one already.
    pub(crate) fn set(&self, capture: Arc<dyn Abort>, recording: Arc<Recording>) -> bool {
        let mut known = lock(&self.membership);
        let is_free = known.is_none();
        known.get_or_insert(Membership {
            capture,
            recording,
            owner: this_thread(),
            is_published: false,
        });
        self.is_set.store(true, Ordering::Release);
        is_free
    }

    pub(crate) fn publish(&self) {
        (lock(&self.membership).iter_mut()).for_each(|membership| membership.is_published = true);
    }

    pub(crate) fn clear(&self) {
        let mut known = lock(&self.membership);
        self.is_set.store(false, Ordering::Release);
        let _part = known.take();
        drop(known);
    }

    /// Returns where this thread's calls on the stream are recorded.
    #[cold]
    pub(super) fn target(&self) -> Result<Option<(&Arc<Timeline>, CapturedCall)>> {
        let call = match &*lock_unless_forked(&self.membership).ok_or(Error::Forked)? {
            None => return Ok(None),
            Some(membership) if membership.owner == this_thread() => {
                Some(CapturedCall::by_owner(&membership.recording))
            }
            Some(membership) if membership.is_published => {
                CapturedCall::by_guest(&membership.recording)
            }
            Some(_) => None,
        };
        Ok((self.timeline.get()).zip(Some(call.ok_or(Error::Capture(CAPTURED_ELSEWHERE))?)))
    }

    /// Returns the capture, and the thread that has begun it.
    pub(crate) fn capture(&self) -> Option<(Arc<dyn Abort>, ThreadId)> {
        let membership = lock_unless_forked(&self.membership)?;
        (membership.as_ref()).map(|membership| (membership.capture.clone(), membership.owner))
    }
}

impl Stream {
    /// Returns whether the stream is being captured, by any thread or any library.
    #[doc(alias = "cuStreamIsCapturing")]
    pub fn is_capturing(&self) -> Result<bool> {
        let _current = self.context().enter()?;
        // SAFETY: the stream is alive, as its context is.
        match unsafe { fetch!(|out| cuStreamIsCapturing(self.timeline().raw(), out)) } {
            // The legacy stream is never captured itself.
            Err(error) if error.is(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => Ok(false),
            status => {
                status.map(|status| status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
            }
        }
    }

    /// Aborts the capture that this thread has begun on the stream, for code that does not have its
    /// [`Capture`](crate::Capture). With none, it does nothing.
    ///
    /// # Errors
    /// [`Error::Capture`] for another thread's capture.
    pub fn abort_capture(&self) -> Result<()> {
        crate::driver::scope::check_may_call()?;
        match self.capture_state().capture() {
            Some((capture, owner)) if owner == this_thread() => capture.abort(),
            Some(_) => {
                return Err(Error::Capture(
                    "only the thread that began a capture can abort it, and that is another thread",
                ));
            }
            None => {}
        }
        Ok(())
    }

    pub(crate) fn is_in_our_capture(&self) -> bool {
        self.inner.capture.is_set() || self.timeline().is_captured()
    }

    pub(crate) fn capture_state(&self) -> &Arc<CaptureState> {
        &self.inner.capture
    }

    /// Returns the timeline on which captures record.
    pub(crate) fn recorded(&self) -> &Arc<Timeline> {
        // SAFETY: it runs only during a capture, which ends before the stream does.
        let new = || unsafe {
            let real = self.timeline();
            let mut recorded = Timeline::new(
                self.context(),
                real.raw(),
                StreamKind::Recorded,
                real.partition,
            );
            (Arc::get_mut(&mut recorded).into_iter()).for_each(|it| it.lane = real.lane.clone());
            recorded
        };
        self.inner.capture.timeline.get_or_init(new)
    }
}
