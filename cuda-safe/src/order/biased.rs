//! A tracker's lock, which a stream that keeps coming back may skip.
//!
//! Such a stream is granted the tracker, and uses it under one lock of its own for all operands
//! together. Anyone who locks the tracker takes the grant back first.

use super::Tracker;
use crate::driver::lock;
use crate::stream::{Shortcut, Timeline};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Default)]
pub(super) struct Biased {
    /// The id of the timeline in `granted`, or 0. Whoever clears it waits for a turn that may have seen it.
    grantee: AtomicU64,
    granted: Mutex<Option<Arc<Timeline>>>,
    tracker: UnsafeCell<Tracker>,
}

// SAFETY: the tracker is reached only under the mutex with no grant, or under the grantee's shortcut.
unsafe impl Sync for Biased {}
impl RefUnwindSafe for Biased {}

pub(super) struct Guard<'a> {
    biased: &'a Biased,
    /// A grant that is put here takes effect when the guard is dropped.
    granted: MutexGuard<'a, Option<Arc<Timeline>>>,
}

impl Biased {
    pub(super) fn lock(&self) -> Guard<'_> {
        let mut granted = lock(&self.granted);
        if let Some(timeline) = granted.take() {
            self.grantee.store(0, Ordering::SeqCst);
            timeline.wait_for_shortcut();
        }
        Guard {
            biased: self,
            granted,
        }
    }

    /// Returns the tracker if it is granted. It may be used for as long as `shortcut` is held.
    #[inline(always)]
    pub(super) fn by(&self, shortcut: &Shortcut<'_>) -> Option<NonNull<Tracker>> {
        NonNull::new(self.tracker.get())
            .filter(|_| self.grantee.load(Ordering::SeqCst) == shortcut.timeline())
    }
}

impl Guard<'_> {
    pub(super) fn grant_to(&mut self, timeline: &Arc<Timeline>) {
        *self.granted = Some(timeline.clone());
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if let Some(timeline) = &*self.granted {
            self.biased.grantee.store(timeline.id(), Ordering::Release);
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Tracker;

    fn deref(&self) -> &Tracker {
        // SAFETY: the guard holds the mutex, and no grant is in effect until it is dropped.
        unsafe { &*self.biased.tracker.get() }
    }
}

impl DerefMut for Guard<'_> {
    fn deref_mut(&mut self) -> &mut Tracker {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.biased.tracker.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::Biased;
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    #[test]
    fn locking_waits_for_the_turn_in_progress_and_ends_the_grant() -> crate::Result<()> {
        cuda_safe_sim::install();
        let stream = crate::Device::get(0)?.primary_context()?.new_stream()?;
        let (biased, (locked, has_locked)) = (Biased::default(), mpsc::channel());
        let turn = || {
            stream
                .timeline()
                .try_shortcut()
                .expect("nobody else takes turns")
        };
        biased.lock().grant_to(stream.timeline());
        let first = turn();
        assert!(biased.by(&first).is_some());
        thread::scope(|scope| {
            scope.spawn(|| {
                drop(biased.lock());
                locked.send(())
            });
            assert!(has_locked.recv_timeout(Duration::from_millis(100)).is_err());
            drop(first);
            assert!(has_locked.recv().is_ok());
        });
        assert!(biased.by(&turn()).is_none());
        Ok(())
    }
}
