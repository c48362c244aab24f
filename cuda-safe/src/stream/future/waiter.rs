//! What wakes all the futures of a stream: a thread that sleeps in the driver, or else the watcher.
//!
//! Host callbacks may not run after a fault, so it takes a thread to be woken in every case. A thread
//! that sleeps on one event cannot be interrupted for an earlier one. So it goes through all of the
//! stream's live events in order, awaited or not, and any new event is later than those.
//!
//! It holds no handle to the context, so that the caller's last handle is really the last.

use super::HostEvent;
use super::poller::wake;
use crate::background::{PAUSE, Threads, Watched};
use crate::context::{Liveness, ResetDelay};
use crate::driver::{call, retry_once};
use crate::order::Timeline;
use crate::sync::{Mutex, MutexGuard, lock, lock_unless_forked};
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

static THREADS: Threads = Threads::new("cuda-safe-await", Duration::from_millis(100));

/// How many streams of a context have a thread at once.
const MOST_SLEEPERS: usize = 8;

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
    reset_delay: Option<ResetDelay>,
    /// It has a thread, or the watcher.
    is_served: bool,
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
        context: &Arc<Liveness>,
    ) -> Result<Option<Key>> {
        let mut state = lock(&self.state);
        if place <= state.reached {
            return Ok(None);
        }
        if !state.is_served {
            self.start(context)?;
            state.is_served = true;
        }
        state
            .reset_delay
            .get_or_insert_with(|| context.delay_reset());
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

    fn start(self: &Arc<Self>, context: &Arc<Liveness>) -> Result<()> {
        let (sleepers, order) = (&context.background.sleepers, Ordering::Relaxed);
        let one_more = |count| (count < MOST_SLEEPERS).then_some(count + 1);
        if sleepers.fetch_update(order, order, one_more).is_err() {
            return context.background.watcher.watch(self.clone());
        }
        let (this, context) = (self.clone(), context.clone());
        let started = THREADS.run(move || {
            // SAFETY: `serve` passes a live event.
            this.serve(|it| unsafe { it.event.sleep(&it.timeline, it.seq) }.map(|()| true));
            context.background.sleepers.fetch_sub(1, order);
        });
        started.inspect_err(|_| _ = sleepers.fetch_sub(1, order))
    }

    /// Returns whether `is_done` finds a listed event complete. `state` shows that its context has not ended.
    fn ask(
        &self,
        mut state: MutexGuard<'_, State>,
        (place, event): (u64, Listed),
        is_done: impl Fn(&Listed) -> Result<bool>,
    ) -> Result<bool> {
        let alive = event.timeline.liveness().keep_alive();
        let alive = alive.ok_or(Error::ContextDestroyed)?;
        state.sleeping_on = Some(place);
        drop(state);
        let current = retry_once(|| alive.enter());
        let answer = current.is_ok().then(|| is_done(&event));
        let mut state = lock(&self.state);
        state.sleeping_on = None;
        let is_ours = !state.events.contains_key(&place);
        drop(state);
        if is_ours && current.is_ok() {
            // SAFETY: its owner has gone. After a failure it is leaked.
            let _ = unsafe { call!(cuEventDestroy_v2(event.event.raw.0)) };
        }
        current.and(answer.unwrap_or(Ok(true)))
    }

    /// Wakes the futures in turn, and returns whether it has stopped at an event that is not complete. `is_done`
    /// gets events that stay alive meanwhile.
    fn serve(&self, is_done: impl Fn(&Listed) -> Result<bool>) -> bool {
        loop {
            let mut state = lock(&self.state);
            let first = state.events.first_key_value();
            let Some((&place, event)) = first.filter(|_| !state.wakers.is_empty()) else {
                (state.reset_delay, state.is_served) = (None, false);
                return false;
            };
            let first = (place, event.clone());
            // It lets go of the context before any task wakes, so that the task may drop or reset it at once.
            let outcome = self.ask(state, first, &is_done);
            if matches!(&outcome, Err(error) if !error.is_fatal()) {
                thread::sleep(*PAUSE.end());
            }
            let mut state = lock(&self.state);
            let due = match outcome {
                Ok(false) => return true,
                Ok(true) => {
                    state.events.remove(&place);
                    state.reached = place;
                    let later = state.wakers.split_off(&(place + 1, 0));
                    mem::replace(&mut state.wakers, later)
                }
                // Each future then asks for itself, and gets the error or comes back.
                Err(_) => mem::take(&mut state.wakers),
            };
            if state.wakers.is_empty() {
                state.reset_delay = None;
            }
            drop(state);
            due.into_values().for_each(wake);
        }
    }
}

impl Watched for Waiter {
    fn look(&self) -> Option<usize> {
        // SAFETY: `serve` passes a live event.
        self.serve(|it| unsafe { it.timeline.query(it.event.raw.0, it.seq) })
            .then_some(1)
    }
}
