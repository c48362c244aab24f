//! Waking the futures of host guards, and of events that others record.
//!
//! A guard waits for one operation in the middle of a stream. That stream's waiter may be asleep on a
//! later event, and cannot be interrupted. So the watcher polls these operations.

use crate::background::{Watched, run_caught};
use crate::context::{Extension, ResetDelay};
use crate::order::{Blocker, HostAccess, HostRequest, WaitKey, Waits};
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Context, Result};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

/// How often a future asks for itself, where there is no operation of ours to poll.
const BLIND_PAUSE: Duration = Duration::from_millis(1);

/// The wakers that wait for a call on another thread or for an event of others, each by a number of its own.
#[derive(Default)]
pub(super) struct Blind(Mutex<BTreeMap<u64, Waker>>);

/// The wakers that wait for an operation. A reset must not come between the watcher's calls about it.
type Wakers = Waits<(Waker, ResetDelay)>;

impl Extension for Arc<Blind> {}
impl Extension for Arc<Wakers> {}

/// A future's waker, which leaves its list when this is dropped.
pub(super) enum Polled {
    Blind(Arc<Blind>, u64),
    Work(Arc<Wakers>, WaitKey),
}

impl Drop for Polled {
    fn drop(&mut self) {
        // The waker's drop is the caller's code, so it comes after the lock's.
        let _waker = match self {
            Self::Blind(all, key) => lock_unless_forked(&all.0).and_then(|mut all| all.remove(key)),
            Self::Work(all, key) => all.remove(*key).map(|(waker, _)| waker),
        };
    }
}

/// Resolves once a request that has begun has nothing left to wait for.
pub(crate) async fn granted<'a>(
    context: &Context,
    mut request: HostRequest<'a>,
) -> Result<HostAccess<'a>> {
    let mut polled = None;
    poll_fn(|task| {
        context.check()?;
        let Some(blocker) = request.blocker()? else {
            return Poll::Ready(Result::<()>::Ok(()));
        };
        polled = Some(wake_after(context, blocker, task.waker().clone())?);
        Poll::Pending
    })
    .await?;
    request.grant()
}

/// Wakes a future once its operation has finished, or for anything else after a pause.
pub(super) fn wake_after(context: &Context, blocker: Blocker, waker: Waker) -> Result<Polled> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let (polled, watched): (_, Arc<dyn Watched>) = match blocker {
        Blocker::Call => {
            let all = context.extension::<Arc<Blind>>();
            let key = NEXT.fetch_add(1, Ordering::Relaxed);
            lock(&all.0).insert(key, waker);
            (Polled::Blind(all.clone(), key), all.clone())
        }
        Blocker::Work(timeline, seq) => {
            let all = context.extension::<Arc<Wakers>>();
            let reset_delay = timeline.liveness().delay_reset();
            let key = all.add(timeline, seq, (waker, reset_delay));
            (Polled::Work(all.clone(), key), all.clone())
        }
    };
    let watcher = &context.liveness().background.watcher;
    watcher.watch(watched).map(|()| polled)
}

pub(super) fn wake(waker: Waker) {
    run_caught(|| waker.wake());
}

impl Watched for Blind {
    fn look(&self) -> Option<usize> {
        let all = mem::take(&mut *lock(&self.0));
        let count = all.len();
        all.into_values().for_each(wake);
        (count > 0).then_some(count)
    }

    fn pauses(&self) -> RangeInclusive<Duration> {
        BLIND_PAUSE..=BLIND_PAUSE
    }
}

impl Watched for Wakers {
    fn look(&self) -> Option<usize> {
        // After a failure the future asks for itself, and gets the error or comes back.
        let streams = self.take_due(|(waker, reset_delay), _failure| {
            drop(reset_delay);
            wake(waker);
        });
        (streams > 0).then_some(streams)
    }
}
