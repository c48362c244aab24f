//! Freeing a resource after its last use.

use super::FreeInStream;
use crate::background::JobKind;
use crate::context::{Current, Liveness, MemorySide, Release};
use crate::driver::retry_once;
use crate::driver::scope::Deferring;
use crate::order::timeline::PointRef;
use crate::order::{
    Dropped, Freeing, Operation, Owner, Storage, Timeline, Timelines, Tracked, Uses,
};
use crate::{Context, Error, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// Queues `free` on a stream that has used the resource, and comes after all its other users anyway. That
/// stream can then reuse the memory at once.
#[inline(always)]
fn on_last_user(
    context: &Context,
    uses: &[PointRef<'_>],
    current: &Current,
    free: impl FnOnce(&mut Operation<'_>) -> Result<()>,
) -> Option<Result<()>> {
    let is_pending = |(timeline, seq): &&PointRef<'_>| !timeline.has_finished(*seq);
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
fn on_free_stream(
    context: &Context,
    uses: &[PointRef<'_>],
    current: &Current,
    free: impl FnOnce(&mut Operation<'_>) -> Result<()>,
) -> Option<Result<()>> {
    let timelines = context.extension::<Timelines>();
    let stream = timelines.take_free_stream(context, uses, current).ok()?;
    let mut operation = Operation::lock(&stream, current);
    let waited =
        (uses.iter()).try_for_each(|(on, seq)| operation.wait_for(on, *seq, None).map(drop));
    let freed = waited.ok().map(|()| free(&mut operation));
    drop(operation);
    let kept = timelines.put_free_stream(stream, current);
    freed.map(|freed| freed.and(kept))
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
    operation.count_as_free();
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
            .or_else(|| on_free_stream(context, &uses, current, free))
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
                let context = Arc::as_ptr(self.liveness());
                self.keep(|on, seq| match Arc::as_ptr(on.liveness()) == context {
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
            Freeing::Later(kind) if may_keep && !self.context.is_borrowed() => {
                self.free_later(kind, current)
            }
            _ => self.free_now(Some(current)),
        }
    }

    fn unfinished_uses(&mut self, is_over: impl Fn(&Timeline, u64) -> bool) -> Uses {
        let uses = self.tracker.get_mut().accesses.last_uses();
        let pending = uses.into_iter().filter(|(on, seq)| !is_over(on, *seq));
        pending.map(|(on, seq)| (on.clone(), seq)).collect()
    }

    #[inline(never)]
    fn keep(&mut self, is_over: impl Fn(&Timeline, u64) -> bool) {
        let uses = self.unfinished_uses(is_over);
        self.kind.keep(self, uses);
    }

    #[inline(never)]
    fn free_later(mut self, kind: JobKind, current: Current) -> Result<()> {
        let uses = self.unfinished_uses(|on, seq| matches!(on.is_done(seq), Ok(true)));
        if uses.is_empty() && kind == JobKind::Quick {
            return self.free_now(Some(current));
        }
        drop(current);
        self.kind.count_as_outgoing();
        let side = match self.storage {
            Storage::Pinned { .. } => MemorySide::Host,
            _ => MemorySide::Gpu,
        };
        self.context.clone().free_later(Dropped {
            uses,
            owner: Owner::calling(|| self.finish_and_log()),
            kind,
            side,
            bytes: 0,
        });
        Ok(())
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

    /// Like `wait_and_free`, or later if that could disturb an open capture.
    #[inline(never)]
    fn free_now(self, current: Option<Current>) -> Result<()> {
        let disturbs = match self.kind.freeing() {
            Freeing::Later(kind) => kind != JobKind::Quick,
            Freeing::OutsideCaptures | Freeing::Kept => true,
            _ => false,
        };
        if !(disturbs && current.is_some() && self.context.has_open_captures()) {
            return self.wait_and_free(current);
        }
        drop(current);
        self.kind.count_as_outgoing();
        let context = self.context.clone();
        context.after_open_captures(Box::new(|| self.finish_and_log()));
        Ok(())
    }

    /// Waits for the last use, and frees. `current` is `None` if the context was destroyed.
    fn wait_and_free(mut self, current: Option<Current>) -> Result<()> {
        // As a parameter after `self`, `current` is dropped before the context that it stands for.
        let uses = self.tracker.get_mut().accesses.last_uses();
        (uses.into_iter()).try_for_each(|(timeline, seq)| timeline.wait_until_over(seq))?;
        // SAFETY: the last use has finished, and `self` ends here.
        unsafe { self.kind.free(&self, current.as_ref()) }
    }

    /// Carries out a free that has been put off.
    fn finish_and_log(self) {
        let _deferring = Deferring::begin();
        Self::log(match retry_once(|| self.context.enter()) {
            Err(Error::ContextDestroyed) => self.wait_and_free(None),
            entered => entered.and_then(|current| self.wait_and_free(Some(current))),
        });
    }
}

impl Release for Tracked {
    const NAME: &str = "GPU resource";

    fn liveness(&self) -> &Arc<Liveness> {
        self.context.liveness()
    }

    fn may_block(&self) -> bool {
        match self.kind.freeing() {
            Freeing::InStream(_) | Freeing::Kept | Freeing::WithItsWhole => false,
            Freeing::Later(_) => self.context.is_borrowed(),
            _ => true,
        }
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
