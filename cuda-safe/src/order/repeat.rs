//! The short way through the ordering, for an operation that its stream has done before.
//!
//! Launches and small copies in a loop take it. It gives the same result as the long way. The driver
//! evicts our code from the cache between two calls, so what counts here is how little code runs.

use super::{Claim, Purpose, Tracker};
use crate::Result;
use crate::stream::{Queue, Shortcut, Timeline};
use arrayvec::ArrayVec;
use std::ptr::NonNull;

/// An attempt at the short way.
pub(crate) struct Repeat<'a> {
    timeline: &'a Timeline,
    /// `None` once a claim has turned out not to be a repeat.
    shortcut: Option<Shortcut<'a>>,
    /// Granted trackers, each with the access that the operation repeats.
    accesses: ArrayVec<(NonNull<Tracker>, usize), 17>,
}

impl<'a> Repeat<'a> {
    #[inline(always)]
    pub(crate) fn new(queue: &'a Queue<'_>) -> Self {
        let timeline = queue.stream().timeline();
        Self {
            timeline,
            shortcut: timeline.try_shortcut(),
            accesses: ArrayVec::new(),
        }
    }

    /// Only memory of the stream's own context is ever granted, and the queue has checked that.
    #[inline(always)]
    pub(crate) fn add(&mut self, claim: &Claim<'a>) {
        if let Some(shortcut) = &self.shortcut
            && let Some(tracker) = claim.resource.tracker.by(shortcut)
            // SAFETY: the shortcut is held, and this is the only reference for its one statement.
            && let Some(at) = unsafe { tracker.as_ref() }.find_repeat(claim.mode, &claim.footprint)
            && self.accesses.try_push((tracker, at)).is_ok()
        {
            return;
        }
        self.shortcut = None;
    }

    /// Returns whether every claim so far is a repeat.
    #[inline(always)]
    pub(crate) fn holds(&self) -> bool {
        self.shortcut.is_some()
    }

    /// Records the operation, which has just been given to the driver.
    #[inline(always)]
    pub(crate) fn finish(&mut self) {
        let Some(_shortcut) = self.shortcut.take() else {
            return;
        };
        // The shortcut counts as the operation when it is dropped.
        let seq = self.timeline.queued() + 1;
        for &(mut tracker, at) in &self.accesses {
            // SAFETY: the shortcut is held, and this is the only reference for its one statement.
            unsafe { tracker.as_mut() }.repeat(at, seq);
        }
    }
}

impl Queue<'_> {
    /// Like `ordered`, by the short way if it can. `work` must only make driver calls: it may not
    /// panic once it has queued something, and threads that share no memory with it may wait for it.
    #[inline(always)]
    pub(crate) fn ordered_briefly<R>(
        &self,
        claims: &[Claim<'_>],
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let mut repeat = Repeat::new(self);
        claims.iter().for_each(|claim| repeat.add(claim));
        if !repeat.holds() {
            return self.ordered(claims, Purpose::Repeatable, |_| work());
        }
        let queued = work();
        repeat.finish();
        queued
    }
}
