//! All that is known about the users of one resource, behind one lock.
//!
//! No driver call, log message or drop of a handle may happen while a tracker is locked.

use super::accesses::Accesses;
use super::movement::Movement;
use super::replay::Link;
use super::{Mode, Timeline};
use crate::layout::Footprint;
use crate::sync::{Condvar, Mutex, MutexGuard, lock_briefly, lock_unless_forked, wait_while};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub(super) struct Tracker {
    state: Mutex<State>,
    closed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) accesses: Accesses<Timeline>,
    pub(super) movement: Movement,
    /// The graphs whose last replay stands for their accesses.
    pub(super) graphs: Vec<Link>,
    open: Vec<Open>,
    /// Threads that wait for an open access to close.
    sleepers: u32,
}

/// An access that has begun, and has no number yet.
struct Open {
    ticket: Ticket,
    mode: Mode,
    footprint: Footprint,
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
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock_briefly(&self.state)
    }

    pub(super) fn get_mut(&mut self) -> &mut State {
        self.state.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// For drops. `None` means that the process has forked.
    pub(super) fn lock_unless_forked(&self) -> Option<MutexGuard<'_, State>> {
        lock_unless_forked(&self.state)
    }

    /// Blocks until an open access has closed. The caller must hold no lock.
    pub(super) fn wait_for(&self, ticket: Ticket) {
        let mut state = self.lock();
        state.sleepers += 1;
        let is_open = |state: &mut State| state.open.iter().any(|open| open.ticket == ticket);
        wait_while(&self.closed, state, is_open).sleepers -= 1;
    }

    /// Removes open accesses from `state`, which must be this tracker's.
    pub(super) fn close(&self, state: &mut State, ticket: Ticket) {
        state.open.retain(|open| open.ticket != ticket);
        if state.sleepers > 0 {
            self.closed.notify_all();
        }
    }
}

impl State {
    /// Returns whether `accesses` is all that a new access has to look at.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.open.is_empty() && self.graphs.is_empty()
    }

    pub(super) fn add_open(&mut self, ticket: Ticket, mode: Mode, footprint: &Footprint) {
        self.open.push(Open {
            ticket,
            mode,
            footprint: footprint.clone(),
        });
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
        (self.open).retain(|open| !(is_guard(open) && is_ruled_out(open) && conflicts(open)));
        let found = self.open.iter().find(|open| conflicts(open));
        found.map(|open| open.ticket)
    }
}
