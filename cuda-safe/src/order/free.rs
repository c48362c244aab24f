//! Freeing a resource after its last use.

use super::resource::FreeInStream;
use super::{Freeing, Operation, Timeline, Timelines, Tracked, Uses};
use crate::context::{Current, Presence, Release};
use crate::driver::retry_once;
use crate::driver::scope::Deferring;
use crate::{Context, Error, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// An operation that uses a resource.
pub(super) type Use<'a> = (&'a Arc<Timeline>, u64);

/// Queues `free` on a stream that has used the resource, and comes after all its other users anyway. That
/// stream can then reuse the memory at once.
#[inline(always)]
fn on_last_user(
    context: &Context,
    uses: &[Use<'_>],
    current: &Current,
    free: impl FnOnce(&mut Operation<'_>) -> Result<()>,
) -> Option<Result<()>> {
    let is_pending = |(timeline, seq): &&Use<'_>| !timeline.has_finished(*seq);
    let is_idle = !uses.iter().any(|one| is_pending(&one));
    for user in uses {
        if user.0.is_in(context)
            && (is_idle || is_pending(&user))
            && let Some(operation) = &mut Operation::try_begin(user.0, current)
            && (uses.iter().filter(is_pending)).all(|(other, seq)| operation.passed(other) >= *seq)
            && !operation.is_behind_callback_after(user.1)
            // SAFETY: the stream is running.
            && unsafe { user.0.check_not_captured(current) }.is_ok()
        {
            return Some(free(operation));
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
    free: impl FnOnce(&mut Operation<'_>) -> Result<()>,
) -> Option<Result<()>> {
    let reaper = context
        .extension::<Timelines>()
        .reaper(context, uses, current)
        .ok()?;
    let mut operation = Operation::lock(&reaper, current);
    for (timeline, seq) in uses {
        operation.wait_for(timeline, *seq).ok()?;
    }
    Some(free(&mut operation))
}

/// # Safety
/// The operation must be on a running stream of `context`, and come after all uses of the memory.
#[inline(always)]
unsafe fn queue_free(
    operation: &mut Operation<'_>,
    free: FreeInStream,
    context: &Context,
    base: u64,
    bytes: usize,
) -> Result<()> {
    (operation.timeline.last_free).store(operation.number(), Ordering::Release);
    // SAFETY: the caller's promise is the same.
    unsafe { free(context, base, bytes, operation.timeline.raw()) }
}

impl Tracked {
    /// Queues the free behind the last uses. `None` means that nothing was queued.
    #[inline(always)]
    fn free_in_stream(&mut self, free: FreeInStream, current: &Current) -> Option<Result<()>> {
        let (context, uses) = (&self.context, self.tracker.get_mut().accesses.last_uses());
        // SAFETY: both pass an operation of this context that comes after all uses.
        let free = |operation: &mut Operation<'_>| unsafe {
            queue_free(operation, free, context, self.base, self.bytes)
        };
        on_last_user(context, &uses, current, free)
            .or_else(|| on_reaper(context, &uses, current, free))
    }

    #[inline(always)]
    fn end(mut self, may_keep: bool) -> Result<()> {
        let freeing = self.kind.freeing();
        if matches!(freeing, Freeing::WithItsWhole) {
            self.keep(|_, _| false);
            return Ok(());
        }
        // Freeing may drop a value of the caller's.
        let _deferring = Deferring::begin();
        let current = match retry_once(|| self.context.enter()) {
            Err(Error::ContextDestroyed) => return self.free_now(None),
            other => other?,
        };
        match freeing {
            Freeing::InStream(free) => match self.free_in_stream(free, &current) {
                Some(queued) => queued,
                None => self.free_now(Some(current)),
            },
            Freeing::ByOwner if may_keep => {
                let context = Arc::as_ptr(self.presence());
                self.keep(|on, seq| match Arc::as_ptr(on.presence()) == context {
                    true => matches!(on.event_after(seq, true, &current), Ok(None)),
                    false => matches!(on.is_done(seq), Ok(true)),
                });
                Ok(())
            }
            Freeing::Kept if may_keep => {
                // Asking also marks the use with an event, before later work is queued.
                self.keep(|on, seq| matches!(on.is_done(seq), Ok(true)));
                Ok(())
            }
            _ => self.free_now(Some(current)),
        }
    }

    #[inline(never)]
    fn keep(&mut self, is_over: impl Fn(&Timeline, u64) -> bool) {
        let uses = self.tracker.get_mut().accesses.last_uses();
        let pending = uses.into_iter().filter(|(on, seq)| !is_over(on, *seq));
        let pending = pending.map(|(on, seq)| (on.clone(), seq)).collect();
        self.kind.keep(self, pending);
    }

    /// Does the work of `end` for a tensor that has had one stream, which has recorded an event since.
    #[inline(never)]
    fn keep_behind_event(&mut self) -> Option<()> {
        let (on, seq) = self.tracker.get_mut().accesses.only_use()?;
        if on.has_finished(seq) || on.last_event.load(Ordering::Relaxed) < seq {
            return None;
        }
        self.context.check().ok()?;
        let uses = Uses::from_buf([(self.tracker.get_mut().accesses.take_writer()?, seq)]);
        self.kind.keep(self, uses);
        Some(())
    }

    fn wait_for_last_use(&mut self) -> Result<()> {
        let uses = self.tracker.get_mut().accesses.last_uses();
        (uses.into_iter()).try_for_each(|(timeline, seq)| timeline.wait_until_over(seq))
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
        !matches!(
            self.kind.freeing(),
            Freeing::InStream(_) | Freeing::Kept | Freeing::WithItsWhole
        )
    }

    /// A temporary has had one stream.
    #[inline(always)]
    fn release_in_place(&mut self) -> Option<Result<()>> {
        let free = match self.kind.freeing() {
            Freeing::InStream(free) => free,
            Freeing::ByOwner => return self.keep_behind_event().map(Ok),
            Freeing::WithItsWhole if self.tracker.get_mut().is_reserved => {
                // Its capture has used the tracker of its segment.
                self.kind.keep(self, Uses::new());
                return Some(Ok(()));
            }
            _ => return None,
        };
        let only = self.tracker.get_mut().accesses.only_use()?;
        let (current, _deferring) = (self.context.enter().ok()?, Deferring::begin());
        // SAFETY: it passes an operation of this context that comes after all uses.
        on_last_user(&self.context, &[only], &current, |operation| unsafe {
            queue_free(operation, free, &self.context, self.base, self.bytes)
        })
    }

    #[inline(never)]
    fn release(self) -> Result<()> {
        self.end(true)
    }

    fn close(self) -> Result<()> {
        self.end(false)
    }
}
