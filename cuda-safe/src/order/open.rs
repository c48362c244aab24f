//! Accesses that take long, and so hold no lock: loans, and copies that block.

use super::claims::Locks;
use super::queue::LongCall;
use super::tracker::{Ticket, Tracker};
use super::{Claim, Entry, Mode, Needs, Operation, Phase, Queue, Timeline};
use crate::Result;
use crate::driver::retry_once;
use std::sync::Arc;

/// It closes when it is dropped, and only then gets its number: also after a failure or a panic,
/// since work may have been queued in part.
pub(crate) struct OpenAccess<'a> {
    queue: &'a Queue<'a>,
    claims: &'a [Claim<'a>],
    stand_ins: Vec<Arc<Tracker>>,
    ticket: Ticket,
    initializes: bool,
    /// As `Work` is told.
    pub(crate) may_read_ahead: bool,
    /// Cleared by a caller that has seen its work finish, which then needs no number.
    pub(crate) is_pending: bool,
    _no_capture: LongCall<'a>,
}

impl Queue<'_> {
    /// Like `order`, but the result holds no lock. The stream stays free for other threads, and only
    /// those whose accesses conflict wait for it.
    pub(crate) fn open<'a>(
        &'a self,
        claims: &'a [Claim<'a>],
        needs: Needs,
    ) -> Result<OpenAccess<'a>> {
        let mut open = OpenAccess {
            _no_capture: self.long_call()?,
            queue: self,
            claims,
            stand_ins: self.stand_ins(claims.iter())?,
            ticket: Ticket::new(Ticket::Call),
            initializes: needs.initializes,
            may_read_ahead: false,
            is_pending: false,
        };
        self.admit(
            &mut Entry::with(claims, &open.stand_ins),
            needs,
            Some(open.ticket),
            &mut |may_read_ahead| {
                (open.may_read_ahead, open.is_pending) = (may_read_ahead, true);
                Ok(())
            },
        )?;
        Ok(open)
    }
}

impl Drop for OpenAccess<'_> {
    fn drop(&mut self) {
        // Another library's code may have left another context current.
        let _current = (self.is_pending).then(|| retry_once(|| self.queue.context().enter()));
        let mut operation = self.is_pending.then(|| self.queue.lock());
        if let Some(operation) = &mut operation {
            operation.wants_event |= self.initializes;
        }
        let entries = &mut Entry::with(self.claims, &self.stand_ins);
        close(entries, self.ticket, self.queue.timeline(), operation);
    }
}

/// Closes the open accesses of a ticket, as `operation` if their work may be unfinished.
pub(super) fn close(
    entries: &mut [Entry<'_>],
    ticket: Ticket,
    timeline: &Timeline,
    mut operation: Option<Operation<'_>>,
) {
    if let Some(operation) = &mut operation {
        // Only the chain of a per-thread stream can fail, and no event is right without it.
        if retry_once(|| operation.check()).is_err() && operation.submission.phase != Phase::Ended {
            let _ = operation.suspend(Phase::Closed);
        }
        operation.number();
    }
    let mut locks = Locks::new(entries);
    locks.lock();
    locks.unlock(|state, _, claim| {
        state.close(ticket, claim.mode, &claim.footprint);
        let Some(operation) = &mut operation else {
            state.movement.note(timeline.id(), claim.mode);
            return;
        };
        state.tell_graphs(claim.mode);
        operation.record(state, claim);
        if claim.mode == Mode::Write {
            operation.replace(state, claim);
        }
    });
}
