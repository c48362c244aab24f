//! Letting another context wait for a stream that is not one of our own, or not known.
//!
//! Driver 13.0 can crash in a wait for an event of another context, if that was recorded after a kernel on a
//! per-thread stream. The legacy stream and blocking ones synchronize with those, and are under suspicion too.
//! A wait within one context has not crashed, so the wait goes through a stream of ours there.

use crate::Result;
use crate::context::Current;
use crate::driver::{call, fetch, retry_once};
use crate::order::{StreamKind, Timeline};
use cuda_sys::{CUevent, CUevent_flags, CUstream, CUstream_flags};

/// Returns whether `waiter` must not wait for an event of `source` directly.
#[inline]
pub(in crate::order) fn is_needed(waiter: &Timeline, source: &Timeline) -> bool {
    !matches!(source.kind(), StreamKind::Owned | StreamKind::Recorded)
        && !source.shares_context_with(waiter)
}

/// Makes `waiter` wait for `event`, unless operation `seq` of `source` has finished.
///
/// # Safety
/// `waiter` must be a live stream of the current context, and `event` a live event after that operation.
#[cold]
pub(in crate::order) unsafe fn wait(
    waiter: CUstream,
    event: CUevent,
    source: &Timeline,
    seq: u64,
) -> Result<()> {
    // SAFETY: the event is of the context that is made current, and the caller vouches for it.
    let followed =
        source.unless_finished(seq, |current| unsafe { follower(event, current) }.map(Some))?;
    let Some((follower, _alive)) = followed else {
        return Ok(());
    };
    // SAFETY: the caller vouches for the stream, and the event's context is kept alive.
    let waited = unsafe { call!(cuStreamWaitEvent(waiter, follower, 0)) };
    // SAFETY: the event is ours alone, and a wait that is queued outlasts it.
    waited.and(unsafe { destroy(follower) })
}

/// Returns a new event that follows `event`. Its stream is new too, since one that was kept could be waiting
/// for later work already.
///
/// # Safety
/// `event` must be a live event of the current context.
pub(crate) unsafe fn follower(event: CUevent, _current: &Current) -> Result<CUevent> {
    let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
    // SAFETY: a context is current.
    let follower = unsafe { fetch!(|out| cuEventCreate(out, flags)) }?;
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
    // SAFETY: all are of the current context. The stream is ours alone, and its work outlasts it.
    let recorded = unsafe {
        fetch!(|out| cuStreamCreateWithPriority(out, flags, 0)).and_then(|stream| {
            call!(cuStreamWaitEvent(stream, event, 0))
                .and_then(|()| call!(cuEventRecord(follower, stream)))
                .and(retry_once(|| call!(cuStreamDestroy_v2(stream))))
        })
    };
    match recorded {
        Ok(()) => Ok(follower),
        // SAFETY: nothing else has seen the event.
        Err(error) => unsafe { destroy(follower) }.and(Err(error)),
    }
}

/// # Safety
/// The event must be alive, and not be used again.
unsafe fn destroy(event: CUevent) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    retry_once(|| unsafe { call!(cuEventDestroy_v2(event)) })
}
