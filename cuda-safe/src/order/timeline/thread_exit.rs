//! Letting a thread's per-thread streams finish before the thread ends.
//!
//! The driver destroys such a stream with its thread, and has been seen to hang there for good if
//! the stream is still waiting for another context. Our thread-locals are dropped before the driver's.

use super::Point;
use crate::driver::retry_once;
use crate::driver::scope::run_or_defer;
use crate::order::Timeline;
use crate::sync::forked;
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
