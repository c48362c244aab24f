//! Memory that has been dropped, and is freed on a thread of ours once its last uses have finished.

use super::{Uses, Waits};
use crate::background::{JobKind, Watched};
use crate::context::{Charge, Current, Errand, Extension, Presence, Side};
use crate::driver::Handle;
use crate::driver::scope::{self, Job, report};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Nobody is waiting for these frees, so they are polled far less often than futures.
const PAUSE: Duration = Duration::from_micros(500);

/// Memory is leaked once the driver has failed so often to say whether its work has finished.
const MOST_FAILURES: u32 = 3;

/// What frees some memory, and does so only in `release`. A pointer that owns needs no box of its own.
pub(crate) struct Owner(Handle<()>, unsafe fn(*mut ()));

impl Owner {
    pub(crate) fn new<T: Send + 'static>(value: T) -> Self {
        Self::calling(move || drop(value))
    }

    pub(crate) fn calling<F: FnOnce() + Send + 'static>(free: F) -> Self {
        // SAFETY: the function is given that box.
        unsafe {
            Self::from_raw(Box::into_raw(Box::new(free)).cast(), |raw| {
                Box::from_raw(raw.cast::<F>())()
            })
        }
    }

    /// # Safety
    /// Any thread must be able to call `release` with `raw`, once.
    pub(crate) unsafe fn from_raw(raw: *mut (), release: unsafe fn(*mut ())) -> Self {
        Self(Handle(raw), release)
    }

    pub(crate) fn release(self) {
        // SAFETY: this is the one call.
        unsafe { self.1(self.0.0) }
    }
}

/// One piece of memory on its way out.
pub(crate) struct Dropped {
    pub(crate) uses: Uses,
    pub(crate) owner: Owner,
    pub(crate) kind: JobKind,
    pub(crate) side: Side,
    /// Counts it in the memory report, if its owner does not.
    pub(crate) charge: Option<Charge>,
}

/// Makes a reset of the context wait, and may keep the context alive.
struct Hold {
    errand: Errand,
    alive: Option<Context>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        // It may be the context's last handle, whose drop blocks.
        if let Some(context) = self.alive.take() {
            let presence = &self.errand.0;
            let held = (context, presence.errand());
            (presence.background).run(JobKind::Blocking, Box::new(|| drop(held)));
        }
    }
}

struct Pending {
    dropped: Dropped,
    failures: u32,
    /// A reset of any other context that is involved waits too.
    errands: Vec<Errand>,
}

#[derive(Default)]
pub(super) struct Outgoing {
    presence: OnceLock<Arc<Presence>>,
    /// A drop only adds to this, and leaves the sorting to the watcher.
    inbox: Mutex<Inbox>,
    waits: Waits<(Pending, Arc<Hold>)>,
    /// Held while memory is moved on, so that whoever has it finds all memory in a list or in a queue of jobs.
    looking: Mutex<()>,
}

#[derive(Default)]
struct Inbox {
    new: Vec<Pending>,
    /// For all of `new`.
    hold: Option<Hold>,
    is_watched: bool,
}

impl Context {
    /// A borrowed context may be destroyed once the caller's handles are gone.
    fn unless_borrowed(&self) -> Option<Self> {
        (!self.is_borrowed()).then(|| self.clone())
    }

    /// Runs `job` after our open captures in the context, which it might end by synchronizing. With none, that is
    /// on this thread. The context must have been checked.
    pub(crate) fn run_outside_captures(&self, job: Job) {
        let alive = self.unless_borrowed();
        self.after_open_captures(Box::new(|| {
            scope::run_or_defer(|| {
                job();
                drop(alive);
            });
        }));
    }

    /// Frees memory after its uses, without blocking. Unless that is quick, it also comes after our open captures.
    #[inline]
    pub(crate) fn free_later(&self, dropped: Dropped) {
        if dropped.kind != JobKind::Quick && self.has_open_captures() {
            let context = self.clone();
            return self.after_open_captures(Box::new(move || context.watch_drop(dropped)));
        }
        self.watch_drop(dropped);
    }

    fn watch_drop(&self, dropped: Dropped) {
        let elsewhere = dropped.uses.iter().filter(|(on, _)| !on.is_in(self));
        let errands = Vec::from_iter(elsewhere.map(|(on, _)| on.presence().errand()));
        let outgoing = self.extension::<Arc<Outgoing>>();
        let mut inbox = lock(&outgoing.inbox);
        let Hold { alive, .. } = inbox.hold.get_or_insert_with(|| Hold {
            errand: self.presence().errand(),
            alive: None,
        });
        // The end of a context waits for its own pages, and so need not be put off for them.
        if alive.is_none() && dropped.kind != JobKind::Unpin {
            *alive = self.unless_borrowed();
        }
        inbox.new.push(Pending {
            dropped,
            failures: 0,
            errands,
        });
        if !inbox.is_watched {
            let presence = outgoing.presence.get_or_init(|| self.presence().clone());
            // If no thread can start, the next drop tries again.
            inbox.is_watched = presence.background.watcher.watch(outgoing.clone()).is_ok();
        }
    }
}

impl Outgoing {
    /// Has `pending` wait for its next unfinished use, or else hands it to a thread that frees it.
    fn move_on(&self, presence: &Presence, mut pending: Pending, hold: Arc<Hold>) {
        let uses = &mut pending.dropped.uses;
        uses.retain(|(on, seq)| !on.has_finished(*seq));
        if let Some((on, seq)) = uses.last().cloned() {
            self.waits.add(on, seq, (pending, hold));
            return;
        }
        let kind = pending.dropped.kind;
        let free = move || {
            let _held = (pending.dropped.charge, pending.errands, hold);
            pending.dropped.owner.release();
        };
        presence.background.run(kind, Box::new(free));
    }

    /// Empties the inbox, and returns whether it had anything. The caller must be `looking`.
    fn take_new(&self, presence: &Presence) -> bool {
        let mut inbox = lock(&self.inbox);
        let (new, Some(hold)) = (mem::take(&mut inbox.new), inbox.hold.take().map(Arc::new)) else {
            return false;
        };
        drop(inbox);
        (new.into_iter()).for_each(|pending| self.move_on(presence, pending, hold.clone()));
        true
    }

    /// Moves on what has finished, and returns how many streams remain. The caller must be `looking`.
    fn take_due(&self, presence: &Presence) -> usize {
        self.waits.take_due(|(mut pending, hold), failure| {
            match failure {
                None | Some(Error::Capture(_)) => {}
                // A context that has faulted runs nothing more.
                Some(Error::Fault { .. }) => drop(pending.dropped.uses.pop()),
                Some(_) if pending.failures < MOST_FAILURES => pending.failures += 1,
                Some(error) => return report!(Warn, "leaking memory that may be in use: {error}"),
            }
            self.move_on(presence, pending, hold);
        })
    }

    /// Blocks until the memory that `which` picks has been handed to the threads that free it.
    fn wait_for(&self, which: impl Fn(&Dropped) -> bool) -> Result<()> {
        let Some(presence) = self.presence.get() else {
            return Ok(());
        };
        let (mut uses, looking) = (Uses::new(), lock(&self.looking));
        self.take_new(presence);
        self.waits.for_each(|(Pending { dropped, .. }, _)| {
            uses.extend(dropped.uses.iter().filter(|_| which(dropped)).cloned());
        });
        drop(looking);
        if !uses.is_empty() {
            (uses.iter()).try_for_each(|(on, seq)| on.wait_until_over(*seq))?;
            let _looking = lock(&self.looking);
            self.take_due(presence);
        }
        Ok(())
    }
}

impl Watched for Outgoing {
    fn look(&self) -> Option<usize> {
        let (presence, _deferring) = (self.presence.get()?, scope::Deferring::begin());
        let _looking = lock(&self.looking);
        let (had_new, streams) = (self.take_new(presence), self.take_due(presence));
        // One more look after the last, so that a loop of drops does not wake the watcher with each.
        let mut inbox = lock(&self.inbox);
        inbox.is_watched = had_new || !inbox.new.is_empty() || !self.waits.is_empty();
        inbox.is_watched.then_some(streams)
    }

    fn pauses(&self) -> RangeInclusive<Duration> {
        PAUSE..=PAUSE
    }
}

impl Extension for Arc<Outgoing> {
    fn finish_drops(&self, side: Side) -> Result<()> {
        self.wait_for(|dropped| dropped.side == side)
    }

    fn quiesce(&self, _current: &Current) -> Result<()> {
        self.wait_for(|dropped| dropped.kind == JobKind::Unpin)?;
        let unpinned = |presence: &Arc<Presence>| presence.background.wait_for(JobKind::Unpin);
        self.presence.get().map_or(Ok(()), unpinned)
    }
}
