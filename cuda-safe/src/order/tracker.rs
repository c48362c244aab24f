//! All that is known about the users of one resource, behind one lock.
//!
//! No driver call, log message or drop of a handle may happen while a tracker is locked.

use super::accesses::Accesses;
use super::movement::Movement;
use super::replay::Link;
use super::{Mode, Timeline};
use crate::layout::Footprint;
use crate::sync::{BriefGuard, BriefLock, Signal};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub(super) struct Tracker(BriefLock<State>);

#[derive(Default)]
pub(super) struct State {
    pub(super) accesses: Accesses<Timeline>,
    pub(super) movement: Movement,
    /// Most memory never has any, and a small tracker is quicker to make and to read.
    special: Option<Box<Special>>,
}

/// The accesses that have no number of their own.
#[derive(Default)]
struct Special {
    /// The graphs whose last replay stands for their accesses.
    graphs: Vec<Link>,
    open: Vec<Open>,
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
}

impl Ticket {
    pub(super) fn new(kind: fn(u64) -> Self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        kind(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What the caller's borrows show about the host's guards. A guard that they rule out was forgotten.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Proof {
    /// What is written is borrowed mutably, and the rest shared: no conflicting guard is alive.
    #[default]
    Borrows,
    /// All is reached through shared borrows, which rule out only a guard that writes.
    SharedBorrows,
    Nothing,
}

impl Tracker {
    #[inline]
    pub(super) fn lock(&self) -> BriefGuard<'_, State> {
        self.0.lock()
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
        (self.special.as_ref()).is_none_or(|all| all.open.is_empty() && all.graphs.is_empty())
    }

    pub(super) fn graphs(&mut self) -> &mut Vec<Link> {
        &mut self.special.get_or_insert_default().graphs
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

    /// Returns an open access that a new one conflicts with. Without `ordered`, only guards count.
    pub(super) fn obstacle(
        &mut self,
        mode: Mode,
        footprint: &Footprint,
        proof: Proof,
        ordered: bool,
    ) -> Option<Ticket> {
        let is_guard = |open: &Open| matches!(open.ticket, Ticket::Guard(_));
        let conflicts = |open: &Open| {
            (ordered || is_guard(open))
                && mode.conflicts_with(open.mode)
                && footprint.overlaps(&open.footprint)
        };
        let is_ruled_out = |open: &Open| match proof {
            Proof::Borrows => true,
            Proof::SharedBorrows => open.mode == Mode::Write,
            Proof::Nothing => false,
        };
        let open = &mut self.special.as_mut()?.open;
        open.retain(|open| !(is_guard(open) && is_ruled_out(open) && conflicts(open)));
        let found = open.iter().find(|open| conflicts(open));
        found.map(|open| open.ticket)
    }
}
