//! Memory that has been dropped, and is freed on a thread of ours once its last uses have finished.

use crate::background::{JobKind, Watched, run_caught};
use crate::context::{Charge, Current, Extension, Holder, Liveness, MemorySide, ResetDelay};
use crate::driver::Handle;
use crate::driver::scope::{self, Job, report};
use crate::order::{Uses, Waits};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, MemoryReport, Result};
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
    pub(crate) side: MemorySide,
    /// For the memory report, unless its owner has a charge.
    pub(crate) bytes: usize,
}

/// Makes a reset of the context wait, and may keep the context alive.
struct ContextHold {
    reset_delay: ResetDelay,
    alive: Option<Context>,
}

impl Drop for ContextHold {
    fn drop(&mut self) {
        // It may be the context's last handle, whose drop blocks.
        if let Some(context) = self.alive.take() {
            let liveness = &self.reset_delay.0;
            let held = (context, liveness.delay_reset());
            (liveness.background).run(JobKind::Blocking, Box::new(|| drop(held)));
        }
    }
}

/// With what makes a reset of any other context that is involved wait too.
type New = (Dropped, Vec<ResetDelay>);

struct Pending {
    dropped: Dropped,
    failures: u32,
    held: (Charge, Vec<ResetDelay>, Arc<ContextHold>),
}

#[derive(Default)]
pub(in crate::order) struct Outgoing {
    liveness: OnceLock<Arc<Liveness>>,
    /// A drop only adds to this, and touches nothing that our threads write often. `torch_op` rests on that.
    inbox: Mutex<Inbox>,
    waits: Waits<Pending>,
    /// Held while memory is moved on, so that whoever has it finds all memory in a list or in a queue of jobs.
    looking: Mutex<()>,
}

#[derive(Default)]
struct Inbox {
    new: Vec<New>,
    /// For all of `new`.
    hold: Option<ContextHold>,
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
            let (context, charge) = (self.clone(), self.charge(Holder::Outgoing, dropped.bytes));
            return self.after_open_captures(Box::new(move || {
                drop(charge);
                context.watch_drop(dropped);
            }));
        }
        self.watch_drop(dropped);
    }

    fn watch_drop(&self, dropped: Dropped) {
        let elsewhere = dropped.uses.iter().filter(|(on, _)| !on.is_in(self));
        let reset_delays = Vec::from_iter(elsewhere.map(|(on, _)| on.liveness().delay_reset()));
        let outgoing = self.extension::<Arc<Outgoing>>();
        let mut inbox = lock(&outgoing.inbox);
        let ContextHold { alive, .. } = inbox.hold.get_or_insert_with(|| ContextHold {
            reset_delay: self.liveness().delay_reset(),
            alive: None,
        });
        // The end of a context waits for its own pages, and so need not be put off for them.
        if alive.is_none() && dropped.kind != JobKind::Unpin {
            *alive = self.unless_borrowed();
        }
        inbox.new.push((dropped, reset_delays));
        if !inbox.is_watched {
            let liveness = outgoing.liveness.get_or_init(|| self.liveness().clone());
            // If no thread can start, the next drop tries again.
            inbox.is_watched = liveness.background.watcher.watch(outgoing.clone()).is_ok();
        }
    }
}

impl Outgoing {
    /// Has `pending` wait for its next unfinished use, or else adds it to `due`.
    fn move_on(&self, mut pending: Pending, due: &mut Vec<Pending>) {
        let uses = &mut pending.dropped.uses;
        uses.retain(|(on, seq)| !on.has_finished(*seq));
        match uses.last().cloned() {
            Some((on, seq)) => _ = self.waits.add(on, seq, pending),
            None => due.push(pending),
        }
    }

    /// Empties the inbox, and hands all that has finished to the threads that free it. Returns whether the inbox had
    /// anything, and how many streams remain. The caller must be `looking`.
    fn sort(&self, liveness: &Liveness) -> (bool, usize) {
        let mut inbox = lock(&self.inbox);
        let (new, hold) = (Vec::from_iter(inbox.new.drain(..)), inbox.hold.take());
        drop(inbox);
        let (had_new, mut due) = (hold.is_some(), Vec::new());
        if let Some(hold) = hold.map(Arc::new) {
            for (dropped, reset_delays) in new {
                let charge = liveness.charge(Holder::Outgoing, dropped.bytes);
                let pending = Pending {
                    dropped,
                    failures: 0,
                    held: (charge, reset_delays, hold.clone()),
                };
                self.move_on(pending, &mut due);
            }
        }
        let streams = self.waits.take_due(|mut pending, failure| {
            match failure {
                None | Some(Error::Capture(_)) => {}
                // A context that has faulted runs nothing more.
                Some(Error::Fault { .. }) => drop(pending.dropped.uses.pop()),
                Some(_) if pending.failures < MOST_FAILURES => pending.failures += 1,
                Some(error) => return report!(Warn, "leaking memory that may be in use: {error}"),
            }
            self.move_on(pending, &mut due);
        });
        while let Some(kind) = due.first().map(|pending| pending.dropped.kind) {
            let same = Vec::from_iter(due.extract_if(.., |it| it.dropped.kind == kind));
            let free = |Pending { dropped, held, .. }| {
                run_caught(|| dropped.owner.release());
                drop(held);
            };
            let free_all = move || same.into_iter().for_each(free);
            liveness.background.run(kind, Box::new(free_all));
        }
        (had_new, streams)
    }

    /// Blocks until the memory that `which` picks has been handed to the threads that free it.
    fn wait_for(&self, which: impl Fn(&Dropped) -> bool) -> Result<()> {
        let Some(liveness) = self.liveness.get() else {
            return Ok(());
        };
        let _deferring = scope::Deferring::begin();
        let (mut uses, looking) = (Uses::new(), lock(&self.looking));
        self.sort(liveness);
        self.waits.for_each(|Pending { dropped, .. }| {
            uses.extend(dropped.uses.iter().filter(|_| which(dropped)).cloned());
        });
        drop(looking);
        if !uses.is_empty() {
            (uses.iter()).try_for_each(|(on, seq)| on.wait_until_over(*seq))?;
            let _looking = lock(&self.looking);
            self.sort(liveness);
        }
        Ok(())
    }
}

impl Watched for Outgoing {
    fn look(&self) -> Option<usize> {
        let (liveness, _deferring) = (self.liveness.get()?, scope::Deferring::begin());
        let _looking = lock(&self.looking);
        let (had_new, streams) = self.sort(liveness);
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
    fn finish_drops(&self, side: MemorySide) -> Result<()> {
        self.wait_for(|dropped| dropped.side == side)
    }

    fn report(&self, report: &mut MemoryReport, context: &Context) -> Result<()> {
        // Not while the watcher has some in its hands.
        let (_looking, inbox) = (lock(&self.looking), lock(&self.inbox));
        let new: usize = inbox.new.iter().map(|(it, _)| it.bytes).sum();
        report.outgoing = new + context.ledger().bytes(Holder::Outgoing);
        Ok(())
    }

    fn quiesce(&self, _current: &Current) -> Result<()> {
        self.wait_for(|dropped| dropped.kind == JobKind::Unpin)?;
        let unpinned = |liveness: &Arc<Liveness>| liveness.background.wait_for(JobKind::Unpin);
        self.liveness.get().map_or(Ok(()), unpinned)
    }
}
