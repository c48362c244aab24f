//! Keeping a thread's end from hanging on its per-thread streams.
//!
//! The driver destroys such a stream with its thread. It has been seen to hang there for good if the stream is still
//! waiting for another context, and after a fault if the stream has ever allocated from a pool. Our thread-locals are
//! dropped before the driver's.

use super::Point;
use crate::Result;
use crate::driver::scope::run_or_defer;
use crate::driver::{call, retry_once};
use crate::order::{Operation, Queue, Timeline, Timelines};
use crate::sync::forked;
use cuda_sys::CUstream;
use std::cell::RefCell;
use std::sync::Arc;

/// Per-thread timelines, each with the last operation that this thread has queued on it.
struct Unfinished(Vec<Point>);

thread_local! {
    static UNFINISHED: RefCell<Unfinished> = const { RefCell::new(Unfinished(Vec::new())) };
}

/// Makes this thread's end wait for operation `seq`, or the end of this call if the end has begun.
pub(in crate::order) fn wait_at_exit(timeline: &Arc<Timeline>, seq: u64) {
    let noted = UNFINISHED.try_with(|unfinished| {
        let list = &mut unfinished.borrow_mut().0;
        // Within one context they are all the same stream here, so the newest stands for the rest.
        list.retain(|(known, seq)| {
            !known.shares_context_with(timeline) && !known.has_finished(*seq)
        });
        list.push((timeline.clone(), seq));
    });
    if noted.is_err() {
        // The operation has not been handed over yet.
        let unfinished = Unfinished(vec![(timeline.clone(), seq)]);
        run_or_defer(move || drop(unfinished));
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        // A child has no such streams, and its contexts never end.
        if forked() {
            return;
        }
        for (timeline, seq) in &self.0 {
            // After a failure there is nothing left to wait for, and nobody to tell.
            let _ = retry_once(|| timeline.wait_on_host(*seq));
        }
    }
}

impl Queue<'_> {
    /// Runs `allocate` on a stream of ours, for which `operation` then waits. That is the stream which frees this one's
    /// memory, so the pool can still reuse that at once.
    #[cold]
    pub(crate) fn allocate_aside(
        &self,
        operation: &mut Operation<'_>,
        allocate: &dyn Fn(CUstream) -> Result<u64>,
    ) -> Result<u64> {
        let (timelines, uses) = (
            self.context().extension::<Timelines>(),
            [(self.timeline(), u64::MAX)],
        );
        let aside = timelines.take_free_stream(self.context(), &uses, self.current())?;
        let mut theirs = Operation::lock(&aside, self.current());
        let (seq, allocated) = (theirs.number(), allocate(aside.raw()));
        drop(theirs);
        let awaited = allocated.and_then(|address| match operation.wait_for(&aside, seq) {
            Ok(_) => Ok(address),
            // SAFETY: nothing has used the memory, and the stream is running.
            Err(error) => unsafe { call!(cuMemFreeAsync(address, aside.raw())) }.and(Err(error)),
        });
        // Closing a surplus stream has nothing to do with this memory, which an error would leak.
        let _ = timelines.put_free_stream(aside, self.current());
        awaited
    }
}
