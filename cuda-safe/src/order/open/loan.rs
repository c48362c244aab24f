//! An open access that outlives the call which began it.

use super::close;
use crate::driver::retry_once;
use crate::driver::scope::{Deferring, report};
use crate::layout::Footprint;
use crate::order::resource::tracker::{OpenId, Tracker};
use crate::order::trace::Span;
use crate::order::{
    Claim, Freedom, Mode, Operation, OrderFlags, Phase, Queue, Recording, Resource, Timeline,
    TrackedClaim,
};
use crate::sync::{lock, this_thread};
use crate::{Context, Error, Result};
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use std::mem;
use std::sync::Arc;

/// It owns its memory, so one that is never closed frees nothing.
pub(crate) struct OpenLoan {
    accesses: Vec<(Arc<Resource>, Mode, Footprint)>,
    capture_trackers: Vec<Arc<Tracker>>,
    id: OpenId,
    timeline: Arc<Timeline>,
    wants_event: bool,
    /// The capture in which it has been moved.
    moving: Option<Arc<Recording>>,
    span: Option<Box<(Span, Option<Arc<Recording>>)>>,
}

impl Queue<'_> {
    /// Like `open`. Whoever conflicts with the result gets an error until it is closed, but for this thread's work on
    /// this stream if it `is_ordered`.
    pub(crate) fn loan(&self, claims: &[Claim<'_>], is_ordered: bool) -> Result<OpenLoan> {
        let (no_capture, flags) = (self.long_call()?, OrderFlags::default());
        let capture_trackers = self.capture_trackers(claims.iter())?;
        let id = OpenId::new(|number| match is_ordered {
            true => OpenId::OrderedLoan(number, self.timeline().id(), this_thread()),
            false => OpenId::Loan(number),
        });
        let mut entries = TrackedClaim::with(claims, &capture_trackers);
        let moving = self.moving(Freedom::Loan, claims.iter())?;
        let mut span = None;
        let work = &mut |_| {
            moving.map_or(Ok(()), |it| {
                it.begin_move(self, Freedom::Loan, claims.iter())
            })?;
            if self.is_watched {
                let begun = self.begin_span(Activity::Other(Kind::Loan))?;
                span = Some(Box::new((begun, self.recording().cloned())));
            }
            Ok(())
        };
        if let Err(error) = self.admit(&mut entries, flags, Some(id), work) {
            close(&mut entries, id, self.timeline(), None);
            return Err(error);
        }
        drop(entries);
        no_capture.into_loan();
        let own = |claim: &Claim<'_>| (claim.resource.clone(), claim.mode, claim.footprint.clone());
        Ok(OpenLoan {
            accesses: claims.iter().map(own).collect(),
            capture_trackers,
            id,
            timeline: self.timeline().clone(),
            wants_event: self.is_borrowed,
            moving: moving.cloned(),
            span,
        })
    }
}

#[cfg(feature = "dlpack")]
impl Timeline {
    /// Counts all that has been queued on the stream as a write, for a loan that was never open. Returns `false`
    /// if the stream is being captured.
    ///
    /// # Safety
    /// `context` must be the stream's, and the stream alive.
    pub(crate) unsafe fn note_write(
        self: &Arc<Self>,
        context: &Context,
        resource: &Arc<Resource>,
        bytes: &Footprint,
    ) -> Result<bool> {
        let (_deferring, current) = (Deferring::begin(), retry_once(|| context.enter())?);
        let mut operation = Operation::lock(self, &current);
        // SAFETY: the caller vouches for the stream.
        let is_free = operation.check().is_ok()
            && retry_once(|| unsafe { self.check_not_captured(&current) }).is_ok();
        operation.forbids_event = !is_free;
        let mut state = resource.tracker.lock();
        state.tell_graphs(Mode::Write);
        operation.record(
            &mut state,
            &Claim {
                resource,
                mode: Mode::Write,
                footprint: bytes.clone(),
            },
        );
        Ok(is_free)
    }
}

impl OpenLoan {
    /// Counts all that has been queued on the stream as the loan's accesses.
    ///
    /// # Safety
    /// `context` must be the stream's, and the stream alive.
    pub(crate) unsafe fn close(mut self, context: &Context) {
        let _deferring = Deferring::begin();
        let current = match retry_once(|| context.enter()) {
            Ok(current) => Some(current),
            // The context runs nothing more.
            Err(Error::ContextDestroyed | Error::Fault { .. }) => None,
            Err(error) => {
                if !error.is_fatal() {
                    report!(
                        Warn,
                        "could not end a loan, so its memory stays lent: {error}"
                    );
                }
                return mem::forget(self);
            }
        };
        let claims = Vec::from_iter(self.accesses.iter().map(|(resource, mode, bytes)| Claim {
            resource,
            mode: *mode,
            footprint: bytes.clone(),
        }));
        let operation = current
            .as_ref()
            .map(|current| Operation::lock(&self.timeline, current));
        // A loan of a capture that has been aborted stands for no work.
        let operation = operation.filter(|operation| operation.submission.phase != Phase::Ended);
        let operation = operation
            .zip(current.as_ref())
            .map(|(mut operation, current)| {
                operation.wants_event |= self.wants_event;
                // SAFETY: the caller vouches for the stream.
                let is_free = unsafe { self.timeline.check_not_captured(current) }.is_ok();
                // Another library may have begun a capture, which an event would become part of.
                operation.forbids_event = !is_free;
                // A failure has ended the capture, which its next call reports. A timing says itself that it lacks its end.
                if let Some((span, recording)) = self.span.take().filter(|_| is_free).map(|it| *it)
                {
                    let _ = span.end(
                        &self.timeline,
                        recording.as_ref(),
                        Some(operation.number()),
                        claims.iter(),
                    );
                }
                let _ = (self.moving.as_ref()).map(|it| it.end_move(&self.timeline));
                operation
            });
        let entries = &mut TrackedClaim::with(&claims, &self.capture_trackers);
        close(entries, self.id, &self.timeline, operation);
        lock(&self.timeline.events).loans -= 1;
    }
}
