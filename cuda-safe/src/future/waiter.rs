//! The one thread that sleeps in the driver for all the futures of a stream.
//!
//! Host callbacks may not run after a fault, so it takes a thread to be woken in every case. A thread
//! that sleeps on one event cannot be interrupted for an earlier one. So it goes through all of the
//! stream's live events in order, awaited or not, and any new event is later than those.
//!
//! It only visits the context, so that the caller's last handle is really the last.

use super::HostEvent;
use crate::context::Presence;
use crate::driver::{call, retry_once};
use crate::order::Timeline;
use crate::sync::{Condvar, Mutex, MutexGuard, lock, lock_unless_forked};
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

/// How long the thread stays for the next future. It holds no handle meanwhile.
pub(super) const LINGER: Duration = Duration::from_millis(100);

/// A pending future: its event's place in the stream, and a number of its own.
pub(super) type Key = (u64, u64);

/// An event, which its owner unlists before it destroys it.
#[derive(Clone)]
pub(crate) struct Listed {
    pub(crate) event: HostEvent,
    /// The operation that records it.
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) seq: u64,
}

#[derive(Default)]
pub(crate) struct Waiter {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    counter: u64,
    /// By their place, which rises with each one that is recorded.
    events: BTreeMap<u64, Listed>,
    /// The place of the event that the thread is using.
    sleeping_on: Option<u64>,
    wakers: BTreeMap<Key, Waker>,
    /// The place of the last event that the thread has seen complete.
    reached: u64,
    /// Held from a future's first poll until the thread has nothing more to do with the context.
    errand: Option<Box<dyn Send>>,
    has_thread: bool,
}

pub(super) fn start_thread(serve: impl FnOnce() + Send + 'static) -> Result<()> {
    let builder = thread::Builder::new().name("cuda-safe-await".into());
    builder.spawn(serve).map(drop).map_err(|cause| Error::Io {
        what: "start a thread to await the GPU".into(),
        cause,
    })
}

pub(super) fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    for waker in wakers {
        // One executor's panic must not leave the others' tasks asleep.
        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
    }
}

impl Waiter {
    /// Returns the event's place. Events must be listed in the order in which they were recorded.
    pub(crate) fn list(&self, event: Listed) -> u64 {
        let mut state = lock(&self.state);
        state.counter += 1;
        let place = state.counter;
        state.events.insert(place, event);
        place
    }

    /// Returns whether the thread is using the event. It then destroys it.
    pub(crate) fn unlist(&self, place: u64) -> bool {
        lock_unless_forked(&self.state).is_some_and(|mut state| {
            state.events.remove(&place);
            state.sleeping_on == Some(place)
        })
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
            start_thread(move || this.serve())?;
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

    /// Sleeps until a listed event is complete. `state` shows that its context has not ended.
    fn sleep(&self, mut state: MutexGuard<'_, State>, place: u64, event: &Listed) -> Result<()> {
        let visit = event
            .timeline
            .presence()
            .visit()
            .ok_or(Error::ContextDestroyed)?;
        state.sleeping_on = Some(place);
        drop(state);
        let current = retry_once(|| visit.enter());
        // SAFETY: the context is alive, and the owner leaves the event to us.
        let slept = current.is_ok().then(|| unsafe { event.event.sleep() });
        let mut state = lock(&self.state);
        state.sleeping_on = None;
        let is_ours = !state.events.contains_key(&place);
        drop(state);
        if is_ours && current.is_ok() {
            // SAFETY: its owner has gone. After a failure it is leaked.
            let _ = unsafe { call!(cuEventDestroy_v2(event.event.raw.0)) };
        }
        current.and(slept.unwrap_or(Ok(())))?;
        event.timeline.note_finished(event.seq);
        Ok(())
    }

    fn serve(&self) {
        while let Some((state, place, event)) = self.next_event() {
            // The visit ends before any task wakes, so that it may drop or reset the context at once.
            let outcome = self.sleep(state, place, &event);
            if matches!(&outcome, Err(error) if !error.is_fatal()) {
                thread::sleep(Duration::from_millis(1));
            }
            let mut state = lock(&self.state);
            let due = match outcome {
                Ok(()) => {
                    state.events.remove(&place);
                    state.reached = place;
                    let later = state.wakers.split_off(&(place + 1, 0));
                    mem::replace(&mut state.wakers, later)
                }
                // Each future then asks for itself, and gets the error or comes back.
                Err(_) => mem::take(&mut state.wakers),
            };
            if state.wakers.is_empty() {
                state.errand = None;
            }
            drop(state);
            wake_all(due.into_values());
        }
    }

    /// Returns the earliest event once a future is pending, or `None` if the thread is to end.
    fn next_event(&self) -> Option<(MutexGuard<'_, State>, u64, Listed)> {
        let mut state = lock(&self.state);
        loop {
            if !state.wakers.is_empty()
                && let Some((&place, event)) = state.events.first_key_value()
            {
                let event = event.clone();
                return Some((state, place, event));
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
