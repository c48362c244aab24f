//! The host's waits for an operation, and its questions about one, whatever has become of its context.

use super::Timeline;
use crate::context::{Current, KeptAlive};
use crate::driver::{call, retry_once};
use crate::order::resource::accesses::Progress;
use crate::sync::poll_until;
use crate::{Error, Result};
use std::sync::atomic::Ordering;

impl Timeline {
    /// Waits until operation `seq` has been handed over, and runs `action` with this timeline's context
    /// current, unless the operation has finished. The result includes what keeps the context there.
    fn look<R>(
        &self,
        seq: u64,
        action: impl FnOnce(&Current) -> Result<Option<R>>,
    ) -> Result<Option<(R, KeptAlive<'_>)>> {
        poll_until(|| self.handed_over() >= seq);
        if self.has_finished(seq) {
            return Ok(None);
        }
        let alive = self.liveness.keep_alive().ok_or(Error::ContextDestroyed);
        let outcome = alive.and_then(|alive| {
            let result = action(&alive.enter()?)?;
            Ok(result.map(|result| (result, alive)))
        });
        match outcome {
            Err(Error::ContextDestroyed) => {
                self.give_up();
                Ok(None)
            }
            other => other,
        }
    }

    /// Like `look`, for one who waits. A fault is reported to the first of those, and then counts as the end.
    pub(in crate::order) fn unless_finished<R>(
        &self,
        seq: u64,
        action: impl FnOnce(&Current) -> Result<Option<R>>,
    ) -> Result<Option<(R, KeptAlive<'_>)>> {
        let outcome = self.look(seq, action);
        if let Err(Error::Fault { .. }) = outcome {
            self.give_up();
        }
        outcome
    }

    /// Notes that the context runs nothing more. That says nothing about the work that it waited for.
    fn give_up(&self) {
        self.finished.store(u64::MAX, Ordering::Release);
    }

    /// Blocks until operation `seq` has finished.
    pub(crate) fn wait_on_host(&self, seq: u64) -> Result<()> {
        let wait = |current: &Current| {
            if let Some(event) = self.event_after(seq, false, current)? {
                // SAFETY: the context is alive, and the event is in use.
                unsafe { call!(cuEventSynchronize(event.raw)) }?;
                self.note_finished(event.seq);
            }
            Ok(None::<()>)
        };
        self.unless_finished(seq, wait).map(drop)
    }

    /// Blocks until operation `seq` can no longer use its memory, so that this can be freed.
    pub(crate) fn wait_until_over(&self, seq: u64) -> Result<()> {
        match retry_once(|| self.wait_on_host(seq)) {
            // A context that has faulted runs nothing more.
            Err(Error::Fault { .. }) => Ok(()),
            other => other,
        }
    }

    /// Like `wait_on_host`, but returns whether it has finished. Its event is kept until then, or a
    /// busy stream could keep replacing it by later ones.
    pub(crate) fn is_done(&self, seq: u64) -> Result<bool> {
        let ask = |current: &Current| {
            if let Some(event) = self.event_after(seq, true, current)? {
                // SAFETY: the context is alive, and the event is in use.
                unsafe { self.query(event.raw, event.seq) }?;
            }
            Ok(None::<()>)
        };
        if self.handed_over() >= seq {
            self.look(seq, ask)?;
        }
        Ok(self.has_finished(seq))
    }

    /// Returns the fault, if that is why its work counts as finished.
    pub(in crate::order) fn check_fault(&self) -> Result<()> {
        let alive = (self.finished() == u64::MAX).then(|| self.liveness.keep_alive());
        match alive.flatten().map(|alive| alive.enter().map(drop)) {
            Some(Err(fault @ Error::Fault { .. })) => Err(fault),
            _ => Ok(()),
        }
    }
}
