//! Freeing a resource after its last use.

use super::resource::FreeInStream;
use super::{Freeing, Operation, Timeline, Timelines, Tracked};
use crate::context::{Current, Presence, Release};
use crate::driver::retry_once;
use crate::driver::scope::Deferring;
use crate::{Context, Error, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// An operation that uses a resource.
pub(super) type Use<'a> = (&'a Arc<Timeline>, u64);

/// Begins an operation on a stream that has used the resource, and comes after all its other users
/// anyway. That stream can then reuse the memory at once.
#[inline(always)]
fn on_last_user<'a>(
    context: &Context,
    uses: &[Use<'a>],
    current: &'a Current,
) -> Option<Operation<'a>> {
    let is_pending = |(timeline, seq): &&Use<'_>| !timeline.has_finished(*seq);
    let is_idle = !uses.iter().any(|one| is_pending(&one));
    for user in uses {
        if user.0.is_in(context)
            && (is_idle || is_pending(&user))
            && let Some(operation) = Operation::try_begin(user.0, current)
            && (uses.iter().filter(is_pending)).all(|(other, seq)| operation.passed(other) >= *seq)
            && !operation.is_behind_callback_after(user.1)
            // SAFETY: the stream is running.
            && unsafe { user.0.check_not_captured(current) }.is_ok()
        {
            return Some(operation);
        }
    }
    None
}

/// Queues `free` on a stream of its own, since the waits would hold a user's later work up.
#[inline(never)]
fn on_reaper(
    context: &Context,
    uses: &[Use<'_>],
    current: &Current,
    free: impl FnOnce(Operation<'_>) -> Result<()>,
) -> Option<Result<()>> {
    let reaper = context
        .extension::<Timelines>()
        .reaper(context, uses, current)
        .ok()?;
    let mut operation = Operation::lock(&reaper, current);
    for (timeline, seq) in uses {
        operation.wait_for(timeline, *seq).ok()?;
    }
    Some(free(operation))
}

impl Tracked {
    /// Queues the free behind the last uses. `None` means that nothing was queued.
    #[inline(always)]
    fn free_in_stream(&mut self, free: FreeInStream, current: &Current) -> Option<Result<()>> {
        let _deferring = Deferring::begin();
        let (context, uses) = (&self.context, self.tracker.get_mut().accesses.last_uses());
        let free = |mut operation: Operation<'_>| {
            (operation.timeline.last_free).store(operation.number(), Ordering::Release);
            // SAFETY: the stream is running, of this context, and comes after all uses.
            unsafe { free(context, self.base, self.bytes, operation.timeline.raw()) }
        };
        match on_last_user(context, &uses, current) {
            Some(operation) => Some(free(operation)),
            None => on_reaper(context, &uses, current, free),
        }
    }

    #[inline(always)]
    fn end(mut self, may_keep: bool) -> Result<()> {
        let current = match retry_once(|| self.context.enter()) {
            Err(Error::ContextDestroyed) => return self.free_now(None),
            other => other?,
        };
        match self.kind.freeing() {
            Freeing::InStream(free) => match self.free_in_stream(free, &current) {
                Some(queued) => queued,
                None => self.free_now(Some(current)),
            },
            Freeing::Kept if may_keep => {
                self.keep();
                Ok(())
            }
            _ => self.free_now(Some(current)),
        }
    }

    #[inline(never)]
    fn keep(&mut self) {
        let uses = self.tracker.get_mut().accesses.last_uses();
        // Asking also marks the use with an event, before later work is queued.
        let pending = (uses.into_iter()).filter(|(on, seq)| !matches!(on.is_done(*seq), Ok(true)));
        let pending = pending.map(|(on, seq)| (on.clone(), seq)).collect();
        self.kind.keep(self, pending);
    }

    fn wait_for_last_use(&mut self) -> Result<()> {
        for (timeline, seq) in self.tracker.get_mut().accesses.last_uses() {
            match retry_once(|| timeline.wait_on_host(seq)) {
                // A context that has faulted runs nothing more.
                Err(Error::Fault { .. }) => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Waits for the last use, and frees. `current` is `None` if the context was destroyed.
    #[inline(never)]
    fn free_now(mut self, current: Option<Current>) -> Result<()> {
        // As a parameter after `self`, `current` is dropped before the context that it stands for.
        let disturbs = current.is_some()
            && matches!(
                self.kind.freeing(),
                Freeing::OutsideCaptures | Freeing::Kept
            );
        if !disturbs || self.presence().exclude_captures().is_some() {
            self.wait_for_last_use()?;
            let quiet = self.presence().exclude_captures();
            if !disturbs || quiet.is_some() {
                // SAFETY: the last use has finished, and `self` ends here.
                return unsafe { self.kind.free(&self, current.as_ref()) };
            }
        }
        drop(current);
        let context = self.context.clone();
        context.after_captures(Box::new(|| Self::log(self.close())));
        Ok(())
    }
}

impl Release for Tracked {
    const NAME: &str = "GPU resource";

    fn presence(&self) -> &Arc<Presence> {
        self.context.presence()
    }

    fn may_block(&self) -> bool {
        !matches!(self.kind.freeing(), Freeing::InStream(_) | Freeing::Kept)
    }

    #[inline]
    fn release(self) -> Result<()> {
        self.end(true)
    }

    fn close(self) -> Result<()> {
        self.end(false)
    }
}
