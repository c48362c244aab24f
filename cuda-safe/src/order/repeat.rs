//! The short way through the ordering, for an operation that its stream has done before.
//!
//! Launches and small copies in a loop take it, and it is what keeps their cost within a few percent
//! of the driver's. It gives the same result as the long way.

use super::{Claim, Tracker};
use crate::stream::Queue;
use arrayvec::ArrayVec;
use std::sync::MutexGuard;

/// Locked trackers, each with the access that the operation repeats. Dropping it records that.
pub(super) struct Repeat<'a> {
    queue: &'a Queue<'a>,
    held: ArrayVec<(MutexGuard<'a, Tracker>, usize), 16>,
}

impl<'a> Repeat<'a> {
    #[inline(always)]
    pub(super) fn new(queue: &'a Queue<'a>) -> Self {
        Self {
            queue,
            held: ArrayVec::new(),
        }
    }

    /// Returns whether every claim is a repeat that needs no wait and no event.
    #[inline(always)]
    pub(super) fn lock(&mut self, claims: &[Claim<'a>]) -> bool {
        let stream = self.queue.stream();
        for claim in claims {
            // Never blocking needs no order among the locks. A resource that is claimed twice fails here.
            if claim.resource.context == *stream.context()
                && let Ok(tracker) = claim.resource.tracker.try_lock()
                && let Some(at) =
                    tracker.find_repeat(stream.timeline(), claim.mode, &claim.footprint)
                && self.held.try_push((tracker, at)).is_ok()
            {
                continue;
            }
            self.held.clear();
            return false;
        }
        !claims.is_empty()
    }
}

impl Drop for Repeat<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.held.is_empty() {
            let seq = self.queue.queued(false);
            while let Some((mut tracker, at)) = self.held.pop() {
                tracker.repeat(at, seq);
            }
        }
    }
}
