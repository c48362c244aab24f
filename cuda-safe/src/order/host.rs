//! The host's access to pinned memory.

use super::movement::HOST;
use super::tracker::Ticket;
use super::{Mode, Proof, Resource};
use crate::Result;
use crate::driver::scope;
use crate::layout::Footprint;

/// Stays in the tracker as an open access until it is dropped. Every operation is checked against it.
pub(crate) struct HostAccess<'a> {
    resource: &'a Resource,
    ticket: Ticket,
}

impl<'a> HostAccess<'a> {
    /// Waits for every unfinished access that conflicts with `mode`.
    ///
    /// # Safety
    /// No `HostAccess` of the resource that conflicts may be alive, but for forgotten ones.
    pub(crate) unsafe fn new(resource: &'a Resource, mode: Mode) -> Result<Self> {
        resource.context.check()?;
        scope::check_may_block()?;
        let (tracker, everything) = (&resource.tracker, Footprint::everything());
        let ordered = resource.is_ordered();
        let mut state = tracker.lock();
        while let Some(call) = state.obstacle(mode, &everything, Proof::Borrows, ordered) {
            drop(state);
            tracker.wait_for(call);
            state = tracker.lock();
        }
        let ticket = Ticket::new(Ticket::Guard);
        state.tell_graphs(mode);
        state.add_open(ticket, mode, &everything);
        let mut conflicts = Vec::new();
        if ordered {
            state.movement.note(HOST, mode);
            (state.accesses).conflicts(mode, &everything, |_| 0, |found| conflicts.push(found));
        }
        drop(state);
        let this = Self { resource, ticket };
        conflicts.sort_unstable_by_key(|conflict| !conflict.seq);
        for conflict in conflicts {
            conflict.timeline.wait_on_host(conflict.seq)?;
        }
        Ok(this)
    }

    /// Removes the guards that were forgotten.
    ///
    /// # Safety
    /// No `HostAccess` of the resource may be alive, but for forgotten ones.
    pub(crate) unsafe fn clear(resource: &Resource) {
        if let Some(mut state) = resource.tracker.lock_unless_forked() {
            state.obstacle(Mode::Write, &Footprint::everything(), Proof::Borrows, false);
        }
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        let tracker = &self.resource.tracker;
        if let Some(mut state) = tracker.lock_unless_forked() {
            state.close(self.ticket);
        }
    }
}
