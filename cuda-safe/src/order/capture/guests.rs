//! The calls that other threads than its own make in a capture.

use crate::order::Recording;
use crate::sync::{lock, lock_unless_forked, poll_until};
use std::sync::Arc;

#[derive(Default)]
pub(in crate::order) struct Guests {
    are_allowed: bool,
    /// How many of their calls are under way.
    calls: usize,
}

/// A call whose work goes to a recording.
pub(crate) struct CapturedCall {
    recording: Arc<Recording>,
    /// The thread that ends the capture cannot be in a call meanwhile, so only the others are counted.
    is_by_guest: bool,
}

impl CapturedCall {
    #[inline]
    pub(crate) fn by_owner(recording: &Arc<Recording>) -> Self {
        Self {
            recording: recording.clone(),
            is_by_guest: false,
        }
    }

    /// Returns `None` unless the capture allows other threads now.
    pub(crate) fn by_guest(recording: &Arc<Recording>) -> Option<Self> {
        let mut guests = lock(&recording.guests);
        guests.are_allowed.then(|| {
            guests.calls += 1;
            recording.enter(false);
            Self {
                recording: recording.clone(),
                is_by_guest: true,
            }
        })
    }

    #[inline]
    pub(in crate::order) fn recording(&self) -> &Arc<Recording> {
        &self.recording
    }
}

impl Drop for CapturedCall {
    #[inline(never)]
    fn drop(&mut self) {
        if self.is_by_guest {
            lock(&self.recording.guests).calls -= 1;
        }
    }
}

impl Recording {
    pub(crate) fn allow_guests(&self) {
        // A guest's operation may be on its way while a stream is added, and so come after the fork.
        self.use_trackers();
        self.keep_all_in_place();
        (lock_unless_forked(&self.guests).iter_mut()).for_each(|it| it.are_allowed = true);
    }

    /// Refuses their new calls, and waits for those that are under way. Returns whether they were allowed.
    pub(crate) fn dismiss_guests(&self) -> bool {
        let were_allowed = lock_unless_forked(&self.guests)
            .is_some_and(|mut guests| std::mem::take(&mut guests.are_allowed));
        poll_until(|| {
            lock_unless_forked(&self.guests)
                .is_none_or(|guests| guests.calls == 0 || crate::sync::forked())
        });
        were_allowed
    }
}
