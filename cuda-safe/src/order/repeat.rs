//! The short way through the ordering, for an operation that its stream has done before.
//!
//! Launches and small copies in a loop take it, and it is what keeps their cost within a few percent
//! of the driver's. It gives the same result as the long way.

use super::{Claim, Purpose, Tracker};
use crate::Result;
use crate::stream::{Queue, Shortcut};
use arrayvec::ArrayVec;
use std::ptr::NonNull;

/// Granted trackers, each with the access that the operation repeats. Dropping it records that.
struct Repeat<'a> {
    queue: &'a Queue<'a>,
    accesses: &'a [(NonNull<Tracker>, usize)],
    _shortcut: &'a Shortcut<'a>,
}

impl Drop for Repeat<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // The shortcut counts as the operation when it is dropped, which is next.
        let seq = self.queue.stream().timeline().queued() + 1;
        for &(mut tracker, at) in self.accesses {
            // SAFETY: the shortcut is held, and this is the only reference for its one statement.
            unsafe { tracker.as_mut() }.repeat(at, seq);
        }
    }
}

impl Queue<'_> {
    /// Like `ordered`, for work that only makes driver calls and does not wait: other threads may
    /// have to wait for it although they share no memory with it.
    #[inline(always)]
    pub(crate) fn ordered_briefly<R>(
        &self,
        claims: &[Claim<'_>],
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if let Some(shortcut) = self.stream().timeline().try_shortcut() {
            let mut accesses = ArrayVec::<_, 20>::new();
            for claim in claims {
                // Only memory of the stream's own context is granted, and `self` has checked that.
                if let Some(tracker) = claim.resource.tracker.by(&shortcut)
                    // SAFETY: the shortcut is held, and this is the only reference for its one statement.
                    && let Some(at) = unsafe { tracker.as_ref() }.find_repeat(claim.mode, &claim.footprint)
                    && accesses.try_push((tracker, at)).is_ok()
                {
                    continue;
                }
                break;
            }
            if accesses.len() == claims.len() {
                let _repeat = Repeat {
                    queue: self,
                    accesses: &accesses,
                    _shortcut: &shortcut,
                };
                return work();
            }
        }
        self.ordered(claims, Purpose::Repeatable, |_| work())
    }
}
