//! The one function that orders a copy, a batch or a fill, and hands it to the driver.

use crate::Result;
use crate::order::{Claim, Describe, Freedom, OrderFlags, Queue, TrackedClaim};

/// What the host has to do with an operation, beyond queueing it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blocks {
    Never,
    /// The driver may keep the call until the work is done, or the work allocates.
    InTheDriver,
    /// The call may not return while the work can still touch the caller's memory.
    UntilReleased,
    UntilFinished,
}

/// How far an engine has got when it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Queued,
    /// It is done with the caller's memory.
    Released,
    Finished,
}

/// Runs `work` after everything that conflicts with `claims`. It is told whether it may read ahead of
/// the stream.
#[inline(always)]
pub(super) fn submit(
    queue: &Queue<'_>,
    claims: &[Claim<'_>],
    flags: OrderFlags,
    blocks: Blocks,
    describe: Describe<'_>,
    mut work: impl FnMut(bool) -> Result<Stage>,
) -> Result<()> {
    if blocks != Blocks::Never {
        return submit_open(queue, claims, flags, blocks, describe, &mut work);
    }
    let flags = OrderFlags {
        freedom: Freedom::Copy,
        ..flags
    };
    let work = &mut |may_read_ahead| work(may_read_ahead).map(drop);
    match claims {
        [dst, src] => queue.order(
            &mut [TrackedClaim::new(dst), TrackedClaim::new(src)],
            flags,
            describe,
            work,
        ),
        [only] => queue.order(&mut [TrackedClaim::new(only)], flags, describe, work),
        _ => queue.order(
            &mut Vec::from_iter(claims.iter().map(TrackedClaim::new)),
            flags,
            describe,
            work,
        ),
    }
}

/// Work that may block holds no lock meanwhile.
fn submit_open(
    queue: &Queue<'_>,
    claims: &[Claim<'_>],
    flags: OrderFlags,
    blocks: Blocks,
    describe: Describe<'_>,
    work: &mut dyn FnMut(bool) -> Result<Stage>,
) -> Result<()> {
    let mut open = queue.open(claims, flags, describe)?;
    let stage = work(open.may_read_ahead);
    let must_wait = match (&stage, blocks) {
        (Ok(Stage::Finished), _) | (_, Blocks::Never | Blocks::InTheDriver) => false,
        (Ok(Stage::Released), Blocks::UntilReleased) => false,
        // Work that failed may have been queued in part.
        _ => true,
    };
    let waited = must_wait.then(|| queue.drain());
    open.is_pending = !matches!(
        (&stage, &waited),
        (Ok(Stage::Finished), _) | (_, Some(Ok(())))
    );
    stage.and(waited.unwrap_or(Ok(())))?;
    let is_finished = !open.is_pending;
    drop(open);
    if is_finished {
        queue.after_wait()
    } else {
        Ok(())
    }
}
