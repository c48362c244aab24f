//! Adding work to another library's capture.

use super::{Capture, GraphPool};
use crate::driver::{call, fetch};
use crate::order::Recording;
use crate::stream::Callback;
use crate::{Error, Result, Stream};
use cuda_sys::{
    CUgraph, CUstreamCaptureStatus, CUuserObject, CUuserObject_flags, CUuserObjectRetain_flags,
};
use std::ptr::null_mut;

impl Stream {
    /// Runs `work`, whose calls on this stream become part of the capture that another library has open on
    /// it. If there is none, it just runs. So a custom operation needs one form for both cases.
    ///
    /// The memory and the kernels that it uses stay alive for as long as that library's graph does. Its
    /// temporaries are its own, or come from `pool`, which many such calls can share. It is under the rules
    /// of a [`Capture`]. If it has allocated anything, this blocks until that memory is ready.
    ///
    /// # Safety
    /// That graph is replayed without this crate, so the caller must order each replay against every other
    /// use of the memory that `work` touches: earlier work, later work, the host's guards, and other
    /// replays, also of graphs that share `pool`. The capture must not end while `work` runs.
    ///
    /// # Errors
    /// The closure's. What it had queued by then stays in the capture. [`Error::Capture`] if the capture has
    /// been invalidated, and as for [`Capture::end`].
    #[doc(alias("cuStreamGetCaptureInfo", "cuGraphRetainUserObject"))]
    pub unsafe fn join_capture<R, E: From<Error>>(
        &self,
        pool: Option<&GraphPool>,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let Some(graph) = self.foreign_capture()? else {
            return work();
        };
        let recording = Recording::new();
        recording.keep_all_in_place();
        // First, so that it holds for whatever `work` leaves behind.
        self.keep_with(graph, (recording.clone(), self.context().clone()))?;
        let capture = Capture::begin(self, recording.clone(), true)?;
        pool.inspect(|pool| capture.share_temporaries(pool));
        let result = work();
        let left = capture.session.leave();
        let ready = recording.wait_for_allocations();
        result.and_then(|result| Ok(left.and(ready).map(|()| result)?))
    }

    /// Returns the graph that the stream is being captured into, unless the capture is ours.
    fn foreign_capture(&self) -> Result<Option<CUgraph>> {
        if !self.is_capturing()? || self.is_in_our_capture() {
            return Ok(None);
        }
        let (_current, raw, mut graph) =
            (self.context().enter()?, self.timeline().raw(), null_mut());
        // SAFETY: the stream is alive, and the pointers that are not null are valid for the call.
        match unsafe {
            fetch!(|out| cuStreamGetCaptureInfo_v2(
                raw,
                out,
                null_mut(),
                &mut graph,
                null_mut(),
                null_mut()
            ))
        }? {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE => Ok(Some(graph)),
            _ => Err(Error::Capture(
                "the other library's capture has been invalidated by an earlier failure",
            )),
        }
    }

    /// Drops `value` once `graph`, its clones and its executable graphs are gone and have finished.
    fn keep_with(&self, graph: CUgraph, value: impl Send + 'static) -> Result<()> {
        let _current = self.context().enter()?;
        let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        // SAFETY: the driver calls the function once, when the last reference to the object has gone.
        let object: CUuserObject = unsafe {
            Callback::hand_over(
                self,
                move || drop(value),
                |run, data| fetch!(|out| cuUserObjectCreate(out, data, run, 1, flags)),
            )
        }
        .map_err(|(error, _callback)| error)?;
        let moves = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
        // SAFETY: the graph is being captured into, and we have the one reference, which goes either way.
        unsafe {
            call!(cuGraphRetainUserObject(graph, object, 1, moves))
                .or_else(|error| call!(cuUserObjectRelease(object, 1)).and(Err(error)))
        }
    }
}
