//! The frees of pool memory that are queued, and the streams for those that wait for several users.

use super::all::wait_for_all;
use super::{Point, PointRef};
use crate::background::{PAUSE, next_pause};
use crate::context::Current;
use crate::order::{Timeline, Timelines};
use crate::sync::{lock, try_lock};
use crate::{Context, Result};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// How many a context keeps. Beyond that the oldest is destroyed, and the driver still runs its frees.
const MOST: usize = 8;

/// A free that waits for nothing takes microseconds, or a few time slices on a GPU that others use too.
const PROMPT: Duration = Duration::from_millis(20);

/// Returns how many streams `stream` still waits for, if all of them are among `uses`.
fn shared_waits(stream: &Timeline, uses: &[PointRef<'_>]) -> Option<usize> {
    let is_user = |other: &Arc<Timeline>| {
        (uses.iter()).any(|(user, seq)| Arc::ptr_eq(user, other) && !user.has_finished(*seq))
    };
    let submission = try_lock(&stream.submission)?;
    let mut waits = submission.awaited.pending();
    waits.try_fold(0, |count, (other, _)| is_user(&other).then_some(count + 1))
}

impl Timeline {
    /// Polls for an operation that should be as good as finished. It is no wait, since streams share the GPU's queues,
    /// and this one may be stuck behind a kernel.
    pub(in crate::order) fn poll_briefly(&self, seq: u64, since: Instant) -> Result<()> {
        let mut pause = *PAUSE.start();
        while !self.is_done(seq)? && since.elapsed() < PROMPT {
            std::thread::sleep(pause);
            pause = next_pause(pause, &PAUSE);
        }
        Ok(())
    }

    /// Returns whether all of its work but some frees is known to have finished.
    fn has_only_frees_left(&self) -> bool {
        try_lock(&self.submission).is_some_and(|submission| {
            self.last_free.load(Ordering::Acquire) == self.handed_over()
                && self.has_finished(submission.before_frees)
                && submission.awaited.pending().next().is_none()
        })
    }
}

impl Timelines {
    /// Returns a stream for a free that waits for `uses`, on which it will not be held up by others.
    pub(in crate::order) fn take_free_stream(
        &self,
        context: &Context,
        uses: &[PointRef<'_>],
        current: &Current,
    ) -> Result<Arc<Timeline>> {
        // One that waits for our users anyway is taken first, which leaves idle ones to other frees.
        let take_best = || {
            let mut all = lock(&self.free_streams);
            let rank = |(at, stream): (_, &Arc<_>)| Some((shared_waits(stream, uses)?, at));
            let (_, at) = all.iter().enumerate().filter_map(rank).max()?;
            Some(all.remove(at))
        };
        // Only the likeliest to be idle is asked, so that a drop costs the same however far the GPU is behind.
        let ask_oldest = || {
            let oldest = lock(&self.free_streams).first()?.clone();
            let waits = Vec::from_iter(try_lock(&oldest.submission)?.awaited.pending());
            // After a failure the stream just counts as busy.
            waits
                .iter()
                .for_each(|(other, seq)| drop(other.is_done(*seq)));
            take_best()
        };
        (take_best().or_else(ask_oldest)).map_or_else(|| self.create(context, 0, current), Ok)
    }

    pub(in crate::order) fn put_free_stream(
        &self,
        stream: Arc<Timeline>,
        current: &Current,
    ) -> Result<()> {
        let mut all = lock(&self.free_streams);
        all.push(stream);
        let oldest = (all.len() > MOST).then(|| all.remove(0));
        drop(all);
        oldest.map_or(Ok(()), |oldest| self.close(oldest, current))
    }

    fn unfinished_frees(&self) -> Vec<Point> {
        self.unfinished(|timeline| timeline.last_free.load(Ordering::Acquire))
    }

    /// Blocks until every free that has been queued is done.
    pub(crate) fn wait_for_frees(&self) -> Result<()> {
        wait_for_all(&self.unfinished_frees())
    }

    /// Lets the driver see the frees finish that wait for no work, since it gives back only what it has seen so.
    /// Returns whether other frees remain.
    pub(crate) fn observe_frees(&self) -> Result<bool> {
        let (start, mut remain) = (Instant::now(), false);
        for (timeline, seq) in self.unfinished_frees() {
            if timeline.has_only_frees_left() {
                timeline.poll_briefly(seq, start)?;
            }
            remain |= !timeline.has_finished(seq);
        }
        Ok(remain)
    }
}
