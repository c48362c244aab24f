//! A stream's own lock, which costs one atomic exchange and also numbers the operation under it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

/// Twice the number of finished turns, plus one during a turn.
#[derive(Default)]
pub(super) struct Turns(AtomicU64);

/// A turn. It counts as an operation once it is dropped.
pub(crate) struct Shortcut<'a> {
    turns: &'a AtomicU64,
    /// The value during this turn.
    taken: u64,
    timeline: u64,
}

impl Turns {
    #[inline(always)]
    pub(super) fn finished(&self) -> u64 {
        self.0.load(Ordering::Acquire) / 2
    }

    /// Returns `None` if it is another thread's turn.
    #[inline(always)]
    pub(super) fn try_take(&self, timeline: u64) -> Option<Shortcut<'_>> {
        let free = self.0.load(Ordering::Relaxed) & !1;
        self.0
            .compare_exchange(free, free + 1, Ordering::SeqCst, Ordering::Relaxed)
            .ok()?;
        Some(Shortcut {
            turns: &self.0,
            taken: free + 1,
            timeline,
        })
    }

    /// Waits for the turn in progress. Later ones see what this thread has stored with `SeqCst`.
    pub(super) fn wait_for_current(&self) {
        let current = self.0.load(Ordering::SeqCst);
        let mut looks = 0..1000;
        while current % 2 == 1 && self.0.load(Ordering::Acquire) == current {
            // A turn is one driver call, which is long only when the stream's queue is full.
            match looks.next() {
                Some(_) => std::hint::spin_loop(),
                None => thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}

impl Shortcut<'_> {
    /// Returns the id of the timeline whose turn this is.
    #[inline(always)]
    pub(crate) fn timeline(&self) -> u64 {
        self.timeline
    }
}

impl Drop for Shortcut<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.turns.store(self.taken + 1, Ordering::Release);
    }
}
