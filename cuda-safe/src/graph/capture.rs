//! Beginning a capture, and ending it whatever happens.

use crate::context::Counted;
use crate::driver::scope::report;
use crate::driver::{call, fetch, retry_once};
use crate::order::{Phase, Recording, StreamKind};
use crate::{Error, Result, Stream};
use cuda_sys::{CUgraph, CUstreamCaptureMode, CUstreamCaptureStatus};
use std::sync::Arc;

/// A capture in progress. Dropping it undoes whatever `begin` has done.
pub(super) struct Capture<'a> {
    origin: &'a Stream,
    suspended: Vec<&'a Stream>,
    pub(super) lent: Vec<Stream>,
    counted: Vec<Counted>,
    open: bool,
}

impl<'a> Capture<'a> {
    pub(super) fn new(origin: &'a Stream) -> Self {
        Self {
            origin,
            suspended: Vec::new(),
            lent: Vec::new(),
            counted: Vec::new(),
            open: false,
        }
    }

    pub(super) fn begin(
        &mut self,
        streams: &[&'a Stream],
        recording: &Arc<Recording>,
    ) -> Result<()> {
        for &stream in streams {
            let queue = stream.enter()?;
            if matches!(
                stream.timeline().kind(),
                StreamKind::Legacy | StreamKind::PerThread
            ) {
                return Err(Error::Capture(
                    "a default stream cannot be captured; use Context::new_stream",
                ));
            }
            // Loading code may synchronize the context, which must not happen later.
            crate::copy::preload(&queue);
            queue.begin()?.suspend(Phase::Captured)?;
            self.suspended.push(stream);
            self.counted.push(stream.context().count_capture());
            // SAFETY: `self` borrows the stream for longer than it holds the result.
            self.lent
                .push(unsafe { stream.for_capture(recording.clone()) });
        }
        {
            let _current = self.origin.context().enter()?;
            // We refuse what a capture cannot hold, and the stricter modes would also fail harmless drops.
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            // SAFETY: the stream is alive, and its phase keeps other threads and handles away.
            unsafe { call!(cuStreamBeginCapture_v2(self.origin.timeline().raw(), mode)) }?;
            self.open = true;
        }
        if self.lent.len() > 1 {
            let fork = self.lent[0].record_event()?;
            self.lent[1..]
                .iter()
                .try_for_each(|stream| stream.wait(&fork))?;
        }
        Ok(())
    }

    /// Ends the capture on all its streams. The origin's context must be current.
    pub(super) fn end(&mut self) -> Result<CUgraph> {
        // SAFETY: the stream is alive, and we began its capture.
        let template =
            unsafe { fetch!(|out| cuStreamEndCapture(self.origin.timeline().raw(), out)) };
        // SAFETY: the stream is alive. Most failures end the capture too.
        let status =
            || unsafe { fetch!(|out| cuStreamIsCapturing(self.origin.timeline().raw(), out)) };
        self.open = template.is_err()
            && !matches!(
                status(),
                Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
            );
        template
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        let origin = self.origin;
        if self.open
            && let Ok(_current) = retry_once(|| origin.context().enter())
            && let Ok(template) = self
                .end()
                .or_else(|error| if self.open { self.end() } else { Err(error) })
        {
            // SAFETY: the template is ours, and nothing else has seen it.
            if let Err(error) = unsafe { call!(cuGraphDestroy(template)) } {
                report!(Warn, "could not release an abandoned capture: {error}");
            }
        }
        for (stream, lent) in self.suspended.iter().zip(&self.lent) {
            if lent.timeline().is_exposed() {
                stream.timeline().expose();
            }
            if !self.open {
                stream.timeline().resume();
            }
        }
    }
}
