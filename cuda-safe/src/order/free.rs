//! Freeing a resource after its last use.

use super::{Freeing, Operation, Timeline, Timelines, Tracked};
use crate::context::{Current, Presence, Release};
use crate::driver::retry_once;
use crate::driver::scope::Deferring;
use crate::{Error, Result};
use cuda_sys::CUstream;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// An operation that uses a resource.
pub(super) type Use = (Arc<Timeline>, u64);

impl Tracked {
    fn last_uses(&self) -> SmallVec<[Use; 2]> {
        let state = self.tracker.lock();
        let uses = state.accesses.last_uses();
        uses.map(|(timeline, seq)| (timeline.clone(), seq))
            .collect()
    }

    /// Queues `free` behind the last uses. `None` means that nothing was queued.
    fn free_in_stream(
        &self,
        free: impl FnOnce(CUstream) -> Result<()>,
        current: &Current,
    ) -> Option<Result<()>> {
        let _deferring = Deferring::begin();
        let uses = self.last_uses();
        let unfinished = || {
            uses.iter()
                .filter(|(timeline, seq)| !timeline.has_finished(*seq))
        };
        // A stream that has used it and comes after all its other users anyway can reuse it at once.
        // On any other, the waits would hold that stream's later work up.
        let is_last = |operation: &Operation<'_>| {
            unfinished().all(|(other, seq)| operation.passed(other) >= *seq)
                // SAFETY: the stream is running.
                && unsafe { operation.timeline.check_not_captured(current) }.is_ok()
        };
        let is_idle = unfinished().next().is_none();
        let users = uses.iter().filter(|(timeline, seq)| {
            timeline.is_in(&self.context) && (is_idle || !timeline.has_finished(*seq))
        });
        let reaper;
        let mut operation = match (users
            .filter_map(|(timeline, _)| Operation::try_begin(timeline, current)))
        .find(is_last)
        {
            Some(operation) => operation,
            None => {
                let unfinished = Vec::from_iter(unfinished().cloned());
                let timelines = self.context.extension::<Timelines>();
                reaper = timelines.reaper(&self.context, &unfinished, current).ok()?;
                let mut operation = Operation::begin(&reaper, current).ok()?;
                for (timeline, seq) in unfinished.iter().rev() {
                    operation.wait_for(timeline, *seq).ok()?;
                }
                operation
            }
        };
        (operation.timeline.last_free).store(operation.number(), Ordering::Release);
        Some(free(operation.timeline.raw()))
    }

    fn wait_for_last_use(&self) -> Result<()> {
        for (timeline, seq) in self.last_uses() {
            match retry_once(|| timeline.wait_on_host(seq)) {
                // A context that has faulted runs nothing more.
                Err(Error::Fault { .. }) => {}
                other => other?,
            }
        }
        Ok(())
    }

    fn release_after_captures(self) -> Result<()> {
        let context = self.context.clone();
        context.after_captures(Box::new(|| self.release_and_log()));
        Ok(())
    }
}

impl Release for Tracked {
    const NAME: &str = "GPU resource";

    fn presence(&self) -> &Arc<Presence> {
        self.context.presence()
    }

    fn release(self) -> Result<()> {
        let current = match retry_once(|| self.context.enter()) {
            Err(Error::ContextDestroyed) => None,
            other => Some(other?),
        };
        let freeing = self.kind.freeing();
        if let (Some(current), Freeing::InStream(free)) = (&current, freeing)
            // SAFETY: the stream is of this context, and comes after all uses.
            && let Some(queued) = self.free_in_stream(|stream| unsafe { free(&self, stream) }, current)
        {
            return queued;
        }
        let disturbs = current.is_some() && matches!(freeing, Freeing::OutsideCaptures);
        if disturbs && self.context.exclude_captures().is_none() {
            drop(current);
            return self.release_after_captures();
        }
        self.wait_for_last_use()?;
        let quiet = self.context.exclude_captures();
        if disturbs && quiet.is_none() {
            drop((quiet, current));
            return self.release_after_captures();
        }
        // SAFETY: the last use has finished, and `self` ends here.
        unsafe { self.kind.free(&self, current.as_ref()) }
    }
}
