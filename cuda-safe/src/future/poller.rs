//! The one thread that wakes the futures of a context's host guards, and of events that others record.
//!
//! A guard waits for one operation in the middle of a stream. That stream's waiter may be asleep on a
//! later event, and cannot be interrupted. So these operations are polled, the earliest of each stream.

use super::sleep::PAUSE;
use super::waiter::{LINGER, start_thread, wake_all};
use crate::context::Extension;
use crate::order::{Blocker, HostAccess, HostRequest, Timeline};
use crate::sync::{Condvar, Mutex, lock, lock_unless_forked};
use crate::{Context, Result};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

/// The id of a timeline, the operation, and a number of the future's own. Timeline 0 stands for a call
/// on another thread or an event of others, which the future looks at itself after each pause.
type Key = (u64, u64, u64);

struct Pending {
    waker: Waker,
    /// With what announces that the thread will visit its context.
    timeline: Option<(Arc<Timeline>, Box<dyn Send>)>,
}

#[derive(Default)]
struct Poller {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    pending: BTreeMap<Key, Pending>,
    counter: u64,
    pause: Duration,
    has_thread: bool,
}

impl Extension for Arc<Poller> {}

/// A future's entry, which leaves the list when this is dropped.
pub(super) struct Listed(Arc<Poller>, Key);

impl Drop for Listed {
    fn drop(&mut self) {
        // The waker's drop is the caller's code, so it comes after the lock's.
        let _waker = lock_unless_forked(&self.0.state).map(|mut all| all.pending.remove(&self.1));
    }
}

/// Resolves once a request that has begun has nothing left to wait for.
pub(crate) async fn granted<'a>(
    context: &Context,
    mut request: HostRequest<'a>,
) -> Result<HostAccess<'a>> {
    let mut listed = None;
    poll_fn(|task| {
        context.check()?;
        let Some(blocker) = request.blocker()? else {
            return Poll::Ready(Result::<()>::Ok(()));
        };
        let poller = context.extension::<Arc<Poller>>();
        listed = Some(poller.add(blocker, task.waker().clone())?);
        Poll::Pending
    })
    .await?;
    request.grant()
}

/// Wakes a future after the next pause.
pub(super) fn wake_soon(context: &Context, waker: Waker) -> Result<Listed> {
    context.extension::<Arc<Poller>>().add(Blocker::Call, waker)
}

impl Poller {
    fn add(self: &Arc<Self>, blocker: Blocker, waker: Waker) -> Result<Listed> {
        let mut state = lock(&self.state);
        if !state.has_thread {
            let this = self.clone();
            start_thread(move || this.serve())?;
            state.has_thread = true;
        }
        state.counter += 1;
        let (key, timeline) = match blocker {
            Blocker::Call => ((0, 0, state.counter), None),
            Blocker::Work(timeline, seq) => {
                state.pause = PAUSE.0;
                let (id, errand) = (timeline.id(), timeline.presence().errand());
                (
                    (id, seq, state.counter),
                    Some((timeline, Box::new(errand) as _)),
                )
            }
        };
        if state.pending.is_empty() {
            self.has_work.notify_one();
        }
        state.pending.insert(key, Pending { waker, timeline });
        Ok(Listed(self.clone(), key))
    }

    fn serve(&self) {
        while let Some(pause) = self.next_pause() {
            std::thread::sleep(pause);
            let mut next = Some(0);
            while let Some(id) = next {
                next = self.wake_first_from(id);
            }
        }
    }

    /// Looks at the first future on timeline `id` or a later one. Returns the id to go on from.
    fn wake_first_from(&self, id: u64) -> Option<u64> {
        let state = lock(&self.state);
        let (&key, first) = state.pending.range((id, 0, 0)..).next()?;
        let visit =
            |(timeline, _): &(Arc<Timeline>, _)| (timeline.clone(), timeline.presence().errand());
        let timeline = first.timeline.as_ref().map(visit);
        drop(state);
        // After a failure the future asks for itself, and gets the error or comes back.
        let is_done = timeline.map(|(timeline, _errand)| timeline.is_done(key.1).ok());
        let last = match is_done {
            Some(Some(false)) => return Some(key.0 + 1),
            Some(Some(true)) => key.1,
            None | Some(None) => u64::MAX,
        };
        let mut state = lock(&self.state);
        let range = state.pending.range((key.0, 0, 0)..=(key.0, last, u64::MAX));
        let keys = Vec::from_iter(range.map(|(&key, _)| key));
        let due = keys.iter().filter_map(|key| state.pending.remove(key));
        let wakers = Vec::from_iter(due.map(|pending| pending.waker));
        drop(state);
        wake_all(wakers);
        Some(key.0 + u64::from(last == u64::MAX))
    }

    /// Returns how long to sleep once a future is pending, or `None` if the thread is to end.
    fn next_pause(&self) -> Option<Duration> {
        let idle = |state: &mut State| state.pending.is_empty();
        let waited = (self.has_work).wait_timeout_while(lock(&self.state), LINGER, idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.has_thread = !state.pending.is_empty();
        state.pause = (state.pause + state.pause / 4).clamp(PAUSE.0, PAUSE.1);
        state.has_thread.then_some(state.pause)
    }
}
