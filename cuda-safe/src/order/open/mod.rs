//! Accesses that take long, and so hold no lock: loans, and copies that block.

pub(super) mod host;
pub(super) mod loan;

use super::claims::Locks;
use super::queue::LongCall;
use super::resource::tracker::{OpenId, Tracker};
use super::trace::{Describe, Span};
use super::{Claim, Mode, Operation, OrderFlags, Phase, Queue, Timeline, TrackedClaim};
use crate::Result;
use crate::driver::retry_once;
use cuda_safe_trace::record::Range;
use std::sync::Arc;

/// It closes when it is dropped, and only then gets its number: also after a failure or a panic,
/// since work may have been queued in part.
pub(crate) struct OpenAccess<'a> {
    queue: &'a Queue<'a>,
    claims: &'a [Claim<'a>],
    capture_trackers: Vec<Arc<Tracker>>,
    id: OpenId,
    initializes: bool,
    /// The caller has asked to read ahead, and nothing that it reads has an unfinished writer.
    pub(crate) may_read_ahead: bool,
    /// Cleared by a caller that has seen its work finish, which then needs no number.
    pub(crate) is_pending: bool,
    span: Option<Box<(Span, Option<Range>)>>,
    _no_capture: LongCall<'a>,
}

impl Queue<'_> {
    /// Like `order`, but the result holds no lock. The stream stays free for other threads, and only
    /// those whose accesses conflict wait for it.
    pub(crate) fn open<'a>(
        &'a self,
        claims: &'a [Claim<'a>],
        flags: OrderFlags,
        describe: Describe<'_>,
    ) -> Result<OpenAccess<'a>> {
        let mut open = OpenAccess {
            _no_capture: self.long_call()?,
            queue: self,
            claims,
            capture_trackers: self.capture_trackers(claims.iter())?,
            id: OpenId::new(OpenId::Call),
            initializes: flags.initializes,
            may_read_ahead: false,
            is_pending: false,
            span: None,
        };
        let moving = self.moving(flags.freedom, claims.iter())?;
        self.admit(
            &mut TrackedClaim::with(claims, &open.capture_trackers),
            flags,
            Some(open.id),
            &mut |may_read_ahead| {
                (open.may_read_ahead, open.is_pending) = (may_read_ahead, true);
                moving.map_or(Ok(()), |it| {
                    it.begin_move(self, flags.freedom, claims.iter())
                })?;
                if let Some(activity) = self.is_watched.then(describe).flatten() {
                    let range = Range::begin(&activity, &self.timeline().lane);
                    open.span = Some(Box::new((self.begin_span(activity)?, range)));
                }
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
        if let Some(span) = self.span.take() {
            let seq = operation.as_mut().map_or(0, Operation::number);
            // A timing says itself that it lacks its end.
            let _ = (span.0).end(
                self.queue.timeline(),
                self.queue.recording(),
                Some(seq),
                self.claims.iter(),
            );
        }
        if let Some(operation) = &mut operation {
            operation.wants_event |= self.initializes;
            // A failure has ended the capture, which its next call reports.
            let _ = (self.queue.recording()).map(|it| it.end_move(self.queue.timeline()));
        }
        let entries = &mut TrackedClaim::with(self.claims, &self.capture_trackers);
        close(entries, self.id, self.queue.timeline(), operation);
    }
}

/// Closes the open accesses of one id. If their work may be unfinished, they get the number of `operation`.
pub(super) fn close(
    entries: &mut [TrackedClaim<'_>],
    id: OpenId,
    timeline: &Timeline,
    mut operation: Option<Operation<'_>>,
) {
    if let Some(operation) = &mut operation {
        // This fails only if a per-thread stream cannot be made to wait for the thread that used it last. No later event
        // would then cover that thread's work, so the timeline is closed.
        if retry_once(|| operation.check()).is_err() && operation.submission.phase != Phase::Ended {
            let _ = operation.suspend(Phase::Closed);
        }
        operation.number();
    }
    let mut locks = Locks::new(entries);
    locks.lock();
    locks.unlock(|state, _, claim| {
        state.close(id, claim.mode, &claim.footprint);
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
