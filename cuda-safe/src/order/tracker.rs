//! All that is known about the users of one resource, behind one lock.
//!
//! No driver call, log message or drop of a handle may happen while a tracker is locked.

use super::accesses::Accesses;
use super::movement::Movement;
use super::replay::Link;
use super::{Mode, Timeline, Tracked};
use crate::layout::Footprint;
use crate::sync::{BriefGuard, BriefLock, Signal};
use crate::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub(super) struct Tracker(BriefLock<State>);

#[derive(Default)]
pub(super) struct State {
    pub(super) accesses: Accesses<Timeline>,
    pub(super) movement: Movement,
    /// It was allocated in a capture that has not let it go.
    pub(super) is_reserved: bool,
    /// Most memory never has any, and a small tracker is quicker to make and to read.
    special: Option<Box<Special>>,
}

/// The accesses that have no number of their own.
#[derive(Default)]
struct Special {
    /// The graphs whose last replay stands for their accesses.
    graphs: Vec<Link>,
    open: Vec<Open>,
    /// The parts whose ordering is off for a scope.
    unordered: Vec<Footprint>,
}

/// An access that has begun, and has no number yet.
struct Open {
    ticket: Ticket,
    mode: Mode,
    footprint: Footprint,
    /// Made by the first who waits for it.
    closed: Option<Arc<Signal>>,
}

/// Names the open accesses of one call or guard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ticket {
    /// A call that is sure to end, so others wait for it.
    Call(u64),
    /// A guard of the host, which may have been forgotten, so nobody waits for it.
    Guard(u64),
    /// A loan in the form of a guard. Nobody waits for it either. The other library's work has no number until
    /// it closes.
    Loan(u64),
    /// Stands for the capture that the memory is reserved for.
    Capture,
}

impl Ticket {
    pub(super) fn new(kind: fn(u64) -> Self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        kind(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Refuses an access that conflicts with this one, unless it can wait.
    pub(super) fn check_ends(self) -> Result<()> {
        match self {
            Self::Call(_) => Ok(()),
            Self::Guard(_) => Err(Error::HostGuard),
            Self::Loan(_) => Err(Error::Lent),
            Self::Capture => Err(Error::Capture(super::temporaries::RESERVED)),
        }
    }
}

impl Tracker {
    #[inline]
    pub(super) fn lock(&self) -> BriefGuard<'_, State> {
        self.0.lock()
    }

    #[inline(always)]
    pub(super) fn try_lock(&self) -> Option<BriefGuard<'_, State>> {
        self.0.try_lock()
    }

    #[inline]
    pub(super) fn get_mut(&mut self) -> &mut State {
        self.0.get_mut()
    }

    /// For drops. `None` means that this is a forked child, where the lock's holder no longer exists.
    pub(super) fn lock_unless_forked(&self) -> Option<BriefGuard<'_, State>> {
        (self.0.try_lock()).or_else(|| (!crate::driver::forked()).then(|| self.lock()))
    }

    /// Blocks until an open access has closed. The caller must hold no lock.
    pub(super) fn wait_for(&self, ticket: Ticket) {
        let mut state = self.lock();
        let open = state.open().iter_mut().find(|open| open.ticket == ticket);
        let closed = open.map(|open| open.closed.get_or_insert_default().clone());
        drop(state);
        closed.inspect(|closed| closed.wait());
    }
}

impl State {
    /// Returns whether `accesses` is all that a new access has to look at.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        !self.is_reserved
            && (self.special.as_ref())
                .is_none_or(|all| all.open.is_empty() && all.graphs.is_empty())
    }

    pub(super) fn graphs(&mut self) -> &mut Vec<Link> {
        &mut self.special.get_or_insert_default().graphs
    }

    pub(super) fn unordered(&mut self) -> &mut Vec<Footprint> {
        &mut self.special.get_or_insert_default().unordered
    }

    /// Returns whether an access to `bytes` of `resource`, whose state this is, gets its waits.
    #[inline]
    pub(super) fn orders(&self, resource: &Tracked, bytes: &Footprint) -> bool {
        let has = |part: &Footprint| part.covers(&bytes.hull()) || part == bytes;
        resource.is_ordered()
            && !self
                .special
                .as_ref()
                .is_some_and(|all| all.unordered.iter().any(has))
    }

    fn open(&mut self) -> &mut Vec<Open> {
        &mut self.special.get_or_insert_default().open
    }

    pub(super) fn add_open(&mut self, ticket: Ticket, mode: Mode, footprint: &Footprint) {
        self.open().push(Open {
            ticket,
            mode,
            footprint: footprint.clone(),
            closed: None,
        });
    }

    /// Removes the open accesses of a ticket.
    pub(super) fn close(&mut self, ticket: Ticket) {
        for open in self.open().extract_if(.., |open| open.ticket == ticket) {
            open.closed.inspect(|closed| closed.raise());
        }
    }

    /// Returns an open access that a new one conflicts with: one that cannot be waited for, if there is
    /// any. Without `ordered`, only guards count.
    pub(super) fn obstacle(
        &self,
        mode: Mode,
        footprint: &Footprint,
        ordered: bool,
    ) -> Option<Ticket> {
        if self.is_reserved {
            return Some(Ticket::Capture);
        }
        let counts = |open: &&Open| ordered || matches!(open.ticket, Ticket::Guard(_));
        let all = self.special.as_ref()?.open.iter().filter(counts);
        all.filter(|open| open.conflicts_with(mode, footprint))
            .map(|open| open.ticket)
            .min_by_key(|ticket| matches!(ticket, Ticket::Call(_)))
    }

    /// Returns a call in progress that an access conflicts with.
    pub(super) fn open_call(&mut self, mode: Mode, footprint: &Footprint) -> Option<Ticket> {
        let mut calls = (self.open().iter()).filter(|open| matches!(open.ticket, Ticket::Call(_)));
        let found = calls.find(|open| open.conflicts_with(mode, footprint));
        found.map(|open| open.ticket)
    }
}

impl Open {
    fn conflicts_with(&self, mode: Mode, footprint: &Footprint) -> bool {
        mode.conflicts_with(self.mode) && footprint.overlaps(&self.footprint)
    }
}
