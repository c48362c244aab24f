//! The timelines of a context: all of them weakly, and those that no `Stream` has.

use super::free::Use;
use super::{Operation, Phase, StreamKind, Timeline};
use crate::context::{Current, Extension};
use crate::driver::{call, fetch, retry_once};
use crate::sync::{Mutex, lock, try_lock};
use crate::{Context, Result};
use cuda_sys::{CUstream, CUstream_flags};
use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

/// How many dropped streams each drop looks at. More than one, so that the list shrinks.
const SWEEP: usize = 4;

/// With this many streams for frees, a free goes on any that waits for one of its users.
const REAPERS: usize = 32;

#[derive(Default)]
pub(crate) struct Timelines {
    all: Mutex<Vec<Weak<Timeline>>>,
    /// Closed, and kept for their events until their work has finished.
    dropped: Mutex<VecDeque<Arc<Timeline>>>,
    /// Idle, for calls that take no stream.
    spare: Mutex<Vec<Arc<Timeline>>>,
    /// For frees that have to wait for several streams.
    reapers: Mutex<Vec<Arc<Timeline>>>,
}

impl Timelines {
    /// # Safety
    /// That of `Timeline::new`.
    pub(crate) unsafe fn add(
        &self,
        context: &Context,
        raw: CUstream,
        kind: StreamKind,
        partition: Option<u32>,
    ) -> Arc<Timeline> {
        // SAFETY: the caller's promise is the same.
        let timeline = unsafe { Timeline::new(context, raw, kind, partition) };
        let mut all = lock(&self.all);
        if all.len() == all.capacity() {
            all.retain(|known| known.strong_count() > 0);
            let room = all.len();
            all.reserve(room);
        }
        all.push(Arc::downgrade(&timeline));
        timeline
    }

    /// Creates a stream of our own.
    pub(crate) fn create(
        &self,
        context: &Context,
        priority: i32,
        _current: &Current,
    ) -> Result<Arc<Timeline>> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: the context is current, and the driver clamps the priority.
        let raw = unsafe { fetch!(|out| cuStreamCreateWithPriority(out, flags, priority)) }?;
        // SAFETY: the stream is new, and only closing its timeline destroys it.
        Ok(unsafe { self.add(context, raw, StreamKind::Owned, None) })
    }

    /// Closes a timeline, and keeps its events until its work has finished.
    pub(crate) fn close(&self, timeline: Arc<Timeline>, current: &Current) -> Result<()> {
        let mut outcome = close(&timeline, current);
        let mut next = Some(timeline);
        for _ in 0..SWEEP {
            let Some(oldest) = next.take().or_else(|| lock(&self.dropped).pop_front()) else {
                break;
            };
            match oldest.try_retire(current) {
                Ok(false) => lock(&self.dropped).push_back(oldest),
                retired => outcome = outcome.and(retired.map(drop)),
            }
        }
        outcome
    }

    /// Waits for our streams in partitions, and destroys them.
    pub(crate) fn close_partitions(&self, current: &Current) -> Result<()> {
        let all = Vec::from_iter(lock(&self.all).iter().filter_map(Weak::upgrade));
        let mut ours =
            (all.iter()).filter(|it| it.partition.is_some() && it.kind() == StreamKind::Owned);
        ours.try_for_each(|timeline| {
            timeline.wait_until_over(timeline.handed_over())?;
            close(timeline, current)
        })
    }

    pub(crate) fn take_spare(&self) -> Option<Arc<Timeline>> {
        lock(&self.spare).pop()
    }

    pub(crate) fn put_spare(&self, timeline: Arc<Timeline>) {
        lock(&self.spare).push(timeline);
    }

    /// Returns a stream for a free that waits for `uses`, on which it will not be held up by others.
    pub(super) fn reaper(
        &self,
        context: &Context,
        uses: &[Use<'_>],
        current: &Current,
    ) -> Result<Arc<Timeline>> {
        // Each with what it waits for. One that another thread has is left to that thread.
        let survey = || {
            let waits = |reaper: &Arc<Timeline>| {
                Some(Vec::from_iter(
                    try_lock(&reaper.submission)?.awaited.pending(),
                ))
            };
            Vec::from_iter(
                lock(&self.reapers)
                    .iter()
                    .filter_map(|reaper| Some((reaper.clone(), waits(reaper)?))),
            )
        };
        let is_user = |(other, _): &(Arc<Timeline>, u64)| {
            (uses.iter()).any(|(user, seq)| Arc::ptr_eq(user, other) && !user.has_finished(*seq))
        };
        // One that waits for our users anyway is taken first, which leaves idle ones to other frees.
        let mut all = survey();
        let fits = |waits: &[_]| waits.iter().all(is_user);
        if !all
            .iter()
            .any(|(_, waits)| !waits.is_empty() && fits(waits))
        {
            (all.iter().flat_map(|(_, waits)| waits)).for_each(|(other, seq)| other.poll(*seq));
            all = survey();
        }
        let best = all
            .iter()
            .filter(|(_, waits)| fits(waits))
            .max_by_key(|(_, waits)| waits.len());
        let shares_a_user = || {
            all.iter()
                .find(|(_, waits)| all.len() >= REAPERS && waits.iter().any(is_user))
        };
        if let Some((found, _)) = best.or_else(shares_a_user) {
            return Ok(found.clone());
        }
        let new = self.create(context, 0, current)?;
        lock(&self.reapers).push(new.clone());
        Ok(new)
    }

    /// Returns each timeline on which the operation that `which` names has not finished.
    fn unfinished(&self, which: impl Fn(&Timeline) -> u64) -> Vec<(Arc<Timeline>, u64)> {
        let with_seq = |timeline: Arc<Timeline>| {
            let seq = which(&timeline);
            (!timeline.has_finished(seq)).then_some((timeline, seq))
        };
        let all = lock(&self.all);
        all.iter()
            .filter_map(Weak::upgrade)
            .filter_map(with_seq)
            .collect()
    }

    /// Blocks until every free that has been queued is done.
    pub(crate) fn wait_for_frees(&self) -> Result<()> {
        wait_for_all(&self.unfinished(|timeline| timeline.last_free.load(Ordering::Acquire)))
    }
}

fn wait_for_all(uses: &[(Arc<Timeline>, u64)]) -> Result<()> {
    (uses.iter()).try_for_each(|(timeline, seq)| retry_once(|| timeline.wait_on_host(*seq)))
}

/// Ends the use of a stream, and destroys it if it is ours. Its work goes on.
fn close(timeline: &Arc<Timeline>, current: &Current) -> Result<()> {
    let mut operation = Operation::lock(timeline, current);
    let was_open = operation.submission.phase != Phase::Closed;
    operation.suspend(Phase::Closed)?;
    drop(operation);
    match timeline.kind() {
        // SAFETY: the stream is ours, and nothing touches it in this phase.
        StreamKind::Owned if was_open => unsafe { call!(cuStreamDestroy_v2(timeline.raw())) },
        _ => Ok(()),
    }
}

impl Extension for Timelines {
    fn quiesce(&self, _current: &Current) -> Result<()> {
        wait_for_all(&self.unfinished(Timeline::handed_over))
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let Some(current) = current else {
            return Ok(());
        };
        let own = [&self.spare, &self.reapers]
            .map(|list| lock(list).clone())
            .concat();
        let closed = own.iter().map(|timeline| close(timeline, current));
        let closed = closed.fold(Ok(()), Result::and);
        // SAFETY: all work has finished, and the context's last visitor has left.
        let destroy = |timeline: &Arc<Timeline>| unsafe { timeline.destroy_events(current) };
        let dropped = lock(&self.dropped);
        own.iter()
            .chain(&*dropped)
            .map(destroy)
            .fold(closed, Result::and)
    }
}

impl Context {
    /// Blocks until all work in the context has finished, that of other libraries included.
    ///
    /// This is the one call that can damage another library's capture: while any stream of the context
    /// is being captured, the driver fails it and ends that capture. Where one may be in progress, use
    /// [`Stream::synchronize`](crate::Stream::synchronize).
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) during a capture of ours in the context, which goes on.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        let _quiet = self.may_synchronize()?;
        let covered = self
            .extension::<Timelines>()
            .unfinished(Timeline::handed_over);
        // SAFETY: the context is alive and current.
        unsafe { call!(cuCtxSynchronize()) }?;
        // Driver 13.0 does not always wait for a graph on a partition's stream.
        let (apart, waited): (Vec<_>, Vec<_>) = covered
            .into_iter()
            .partition(|(timeline, _)| timeline.partition.is_some());
        (waited.iter()).for_each(|(timeline, seq)| timeline.note_finished(*seq));
        wait_for_all(&apart)
    }
}
