//! The capture that a stream is in.

use super::Stream;
use crate::driver::fetch;
use crate::order::{CAPTURED_ELSEWHERE, Recording, StreamKind, Timeline};
use crate::sync::{Mutex, lock, lock_unless_forked, this_thread};
use crate::{Error, Result};
use cuda_sys::{CUresult, CUstreamCaptureStatus};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

/// A capture in progress, as its streams see it.
pub(crate) trait Abort: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// Ends it, unless it has ended, and takes it out of every stream's state.
    fn abort(&self);
}

/// A stream's part in a capture.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) recording: Arc<Recording>,
    /// The capture, and the one thread that may use the stream. A stream that `Graph::capture` lends has
    /// neither.
    pub(crate) owner: Option<(Arc<dyn Abort>, ThreadId)>,
}

#[derive(Default)]
pub(crate) struct CaptureState {
    /// Whether there is a part. Every call reads it.
    is_set: AtomicBool,
    part: Mutex<Option<Part>>,
    /// The operations that captures have recorded on the stream.
    pub(super) timeline: OnceLock<Arc<Timeline>>,
}

impl CaptureState {
    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Acquire)
    }

    /// Returns `false` if it has one already.
    pub(crate) fn set(&self, part: Part) -> bool {
        let mut known = lock(&self.part);
        let is_free = known.is_none();
        known.get_or_insert(part);
        self.is_set.store(true, Ordering::Release);
        is_free
    }

    pub(crate) fn clear(&self) {
        let mut known = lock(&self.part);
        self.is_set.store(false, Ordering::Release);
        let _part = known.take();
        drop(known);
    }

    /// Runs `read` on the part, if there is one, and refuses another thread's.
    fn own<R>(&self, read: impl FnOnce(&Part) -> R) -> Result<Option<R>> {
        match &*lock_unless_forked(&self.part).ok_or(Error::Forked)? {
            Some(Part {
                owner: Some((_, owner)),
                ..
            }) if *owner != this_thread() => Err(Error::Capture(CAPTURED_ELSEWHERE)),
            part => Ok(part.as_ref().map(read)),
        }
    }

    /// Returns where this thread's calls on the stream are recorded.
    #[cold]
    pub(super) fn target(&self) -> Result<Option<(&Arc<Timeline>, Arc<Recording>)>> {
        Ok(self
            .timeline
            .get()
            .zip(self.own(|part| part.recording.clone())?))
    }

    /// Aborts the capture, whichever thread has begun it.
    pub(super) fn abort(&self) {
        let owner = lock_unless_forked(&self.part).and_then(|part| part.as_ref()?.owner.clone());
        owner.inspect(|(capture, _)| capture.abort());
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
    /// [`Error::Capture`] for another thread's capture, and on a stream that
    /// [`Graph::capture`](crate::Graph::capture) has lent.
    pub fn abort_capture(&self) -> Result<()> {
        crate::driver::scope::check_may_call()?;
        match self.capture_state().own(|part| part.owner.clone())? {
            Some(Some((capture, _))) => capture.abort(),
            Some(None) => {
                return Err(Error::Capture(
                    "Graph::capture is aborted by an error from its closure",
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
            Timeline::new(
                self.context(),
                real.raw(),
                StreamKind::Recorded,
                real.partition,
            )
        };
        self.inner.capture.timeline.get_or_init(new)
    }
}
