//! Letting another context wait for a per-thread stream.
//!
//! Driver 13.0 crashes in about one of a hundred such waits. It does not if the event was recorded on an
//! ordinary stream, or if the waiting stream is of the event's own context. So the wait takes both steps.

use super::Timeline;
use crate::driver::{call, fetch, retry_once};
use crate::{Error, Result};
use cuda_sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};

/// Makes `waiter` wait for `event`, through a new stream in the context of `source`. One that was kept
/// could be waiting for later work already.
///
/// # Safety
/// `waiter` must be a live stream of the current context, and `event` a live event of `source`.
#[cold]
pub(super) unsafe fn wait(waiter: CUstream, source: &Timeline, event: CUevent) -> Result<()> {
    let visit = source.presence().visit().ok_or(Error::ContextDestroyed)?;
    let current = visit.enter()?;
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
    // SAFETY: the context is current.
    let stream = unsafe { fetch!(|out| cuStreamCreateWithPriority(out, flags, 0)) }?;
    let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
    // SAFETY: the context is current.
    let waited = unsafe { fetch!(|out| cuEventCreate(out, flags)) }.and_then(|next| {
        // SAFETY: all three are alive, and of the current context.
        let recorded = unsafe {
            call!(cuStreamWaitEvent(stream, event, 0))
                .and_then(|()| call!(cuEventRecord(next, stream)))
        };
        drop(current);
        // SAFETY: the waiter's context is current again, and the visit keeps that of `next`.
        let waited = recorded.and_then(|()| unsafe { call!(cuStreamWaitEvent(waiter, next, 0)) });
        // SAFETY: the event is ours alone, and a wait that is queued outlasts it.
        waited.and(retry_once(|| unsafe { call!(cuEventDestroy_v2(next)) }))
    });
    // SAFETY: the stream is ours alone, and its work goes on.
    waited.and(retry_once(|| unsafe { call!(cuStreamDestroy_v2(stream)) }))
}
