//! The one thread that sleeps in the driver for all the futures of a stream.
//!
//! Host callbacks may not run after a fault, so it takes a thread to be woken in every case. A thread
//! that sleeps on one event cannot be interrupted for an earlier one. So it goes through all of the
//! stream's live events in order, awaited or not, and any new event is later than those.

use crate::context::Presence;
use crate::event::WeakEvent;
use crate::sync::{Condvar, Mutex, lock, lock_unless_forked};
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

/// How long the thread stays for the next future. It holds no handle meanwhile.
const LINGER: Duration = Duration::from_millis(100);

/// A pending future: its event's place in the stream, and a number of its own.
pub(super) type Key = (u64, u64);

#[derive(Default)]
pub(crate) struct Waiter {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    counter: u64,
    /// By their place, which rises with each one that is recorded.
    events: BTreeMap<u64, WeakEvent>,
    wakers: BTreeMap<Key, Waker>,
    /// The place of the last event that the thread has seen complete.
    reached: u64,
    /// Held from a future's first poll until the thread has nothing more to do with the context.
    errand: Option<Box<dyn Send>>,
    has_thread: bool,
}

impl Waiter {
    /// Lists the event that `make` builds for its place. The caller must hold the stream's lock.
    pub(crate) fn list<E>(&self, make: impl FnOnce(u64) -> (E, WeakEvent)) -> E {
        let mut state = lock(&self.state);
        state.counter += 1;
        let place = state.counter;
        let (event, weak) = make(place);
        state.events.insert(place, weak);
        event
    }

    pub(crate) fn unlist(&self, place: u64) {
        lock_unless_forked(&self.state).map(|mut state| state.events.remove(&place));
    }

    pub(super) fn has_reached(&self, place: u64) -> bool {
        place <= lock(&self.state).reached
    }

    /// Has `waker` woken once the event at `place` is complete. `None` means that it is already.
    pub(super) fn add(
        self: &Arc<Self>,
        place: u64,
        waker: Waker,
        context: &Arc<Presence>,
    ) -> Result<Option<Key>> {
        let mut state = lock(&self.state);
        if place <= state.reached {
            return Ok(None);
        }
        if !state.has_thread {
            let this = self.clone();
            let builder = thread::Builder::new().name("cuda-safe-await".into());
            builder
                .spawn(move || this.serve())
                .map_err(|cause| Error::Io {
                    what: "start a thread to await the GPU".into(),
                    cause,
                })?;
            state.has_thread = true;
        }
        if state.errand.is_none() {
            state.errand = Some(Box::new(context.errand()));
            self.has_work.notify_one();
        }
        state.counter += 1;
        let key = (place, state.counter);
        state.wakers.insert(key, waker);
        Ok(Some(key))
    }

    /// Swaps the waker of a future that has not been woken, and returns whether it is one.
    pub(super) fn swap(&self, key: Key, waker: &mut Waker) -> bool {
        let mut state = lock(&self.state);
        (state.wakers.get_mut(&key))
            .map(|old| mem::swap(old, waker))
            .is_some()
    }

    /// Returns the waker, whose drop is the caller's code.
    pub(super) fn remove(&self, key: Key) -> Option<Waker> {
        lock_unless_forked(&self.state)?.wakers.remove(&key)
    }

    fn serve(&self) {
        while let Some((place, event)) = self.next_event() {
            // The handle goes before any task wakes, so that it may drop or reset the context at once.
            let outcome = event.upgrade().map(|event| event.synchronize());
            if matches!(&outcome, Some(Err(error)) if !error.is_fatal()) {
                thread::sleep(Duration::from_millis(1));
            }
            let mut state = lock(&self.state);
            state.events.remove(&place);
            let due = match outcome {
                None => BTreeMap::new(),
                Some(Ok(())) => {
                    state.reached = place;
                    let later = state.wakers.split_off(&(place + 1, 0));
                    mem::replace(&mut state.wakers, later)
                }
                // Each future then asks for itself, and gets the error or comes back.
                Some(Err(_)) => {
                    state
                        .events
                        .extend(event.is_alive().then_some((place, event)));
                    mem::take(&mut state.wakers)
                }
            };
            if state.wakers.is_empty() {
                state.errand = None;
            }
            drop(state);
            for waker in due.into_values() {
                // One executor's panic must not leave the others' tasks asleep.
                mem::forget(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
            }
        }
    }

    /// Returns the earliest event once a future is pending, or `None` if the thread is to end.
    fn next_event(&self) -> Option<(u64, WeakEvent)> {
        let mut state = lock(&self.state);
        loop {
            if !state.wakers.is_empty()
                && let Some((&place, event)) = state.events.first_key_value()
            {
                return Some((place, event.clone()));
            }
            state.errand = None;
            let waited = self.has_work.wait_timeout(state, LINGER);
            let (woken, time) = waited.unwrap_or_else(PoisonError::into_inner);
            state = woken;
            if time.timed_out() && state.errand.is_none() {
                state.has_thread = false;
                return None;
            }
        }
    }
}
