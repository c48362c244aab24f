//! Values that each wait for one operation, and polling for all of them with few questions.

use crate::order::Timeline;
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The id of a timeline, the operation, and a number of the value's own.
pub(crate) type WaitKey = (u64, u64, u64);

pub(crate) struct Waits<T>(Mutex<State<T>>);

struct State<T> {
    all: BTreeMap<WaitKey, (Arc<Timeline>, T)>,
    counter: u64,
}

impl<T> Default for Waits<T> {
    fn default() -> Self {
        Self(Mutex::new(State {
            all: BTreeMap::new(),
            counter: 0,
        }))
    }
}

impl<T> Waits<T> {
    pub(crate) fn add(&self, timeline: Arc<Timeline>, seq: u64, value: T) -> WaitKey {
        let mut state = lock(&self.0);
        state.counter += 1;
        let key = (timeline.id(), seq, state.counter);
        state.all.insert(key, (timeline, value));
        key
    }

    pub(crate) fn remove(&self, key: WaitKey) -> Option<T> {
        Some(lock_unless_forked(&self.0)?.all.remove(&key)?.1)
    }

    pub(in crate::order) fn for_each(&self, mut each: impl FnMut(&T)) {
        (lock(&self.0).all.values()).for_each(|(_, value)| each(value));
    }

    /// Takes out the values whose operation has finished, and those of a stream that the driver has failed to
    /// answer for. `each` gets them with no lock held, and may add values. Returns how many streams remain.
    pub(crate) fn take_due(&self, mut each: impl FnMut(T, Option<&Error>)) -> usize {
        let (mut next, mut remaining) = (0, 0);
        loop {
            let state = lock(&self.0);
            let Some((&(id, first, _), (timeline, _))) = state.all.range((next, 0, 0)..).next()
            else {
                return remaining;
            };
            let up_to = |seq| (id, 0, 0)..=(id, seq, u64::MAX);
            let last = state.all.range(up_to(u64::MAX)).next_back();
            let last = last.map_or(first, |(key, _)| key.1);
            // Its values may be removed meanwhile, and a reset must still wait for the questions.
            let (timeline, reset_delay) = (timeline.clone(), timeline.liveness().delay_reset());
            drop(state);
            let failure = find_finished(&timeline, first, last).err();
            drop(reset_delay);

            let mut state = lock(&self.0);
            let end = failure.as_ref().map_or(timeline.last_finished(), |_| last);
            let keys = Vec::from_iter(state.all.range(up_to(end)).map(|(&key, _)| key));
            let due = Vec::from_iter(keys.iter().filter_map(|key| state.all.remove(key)));
            drop(state);
            (due.into_iter()).for_each(|(_, value)| each(value, failure.as_ref()));
            (next, remaining) = (id + 1, remaining + usize::from(end < last));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.0).all.is_empty()
    }
}

/// Learns how far a stream has come between two operations: with one question if it is stalled, and else by
/// halving.
fn find_finished(timeline: &Timeline, mut first: u64, mut last: u64) -> Result<()> {
    let mut next = first;
    while first <= last {
        match timeline.is_done(next)? {
            true => first = next + 1,
            false => last = next - 1,
        }
        next = first.midpoint(last);
    }
    Ok(())
}
