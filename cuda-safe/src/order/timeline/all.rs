//! The timelines of a context: all of them weakly, and those that no `Stream` has.

use super::Point;
use crate::context::{Current, Extension, MemorySide};
use crate::driver::{call, fetch, retry_once, scope};
use crate::order::{Clock, host_wait};
use crate::order::{Operation, Phase, StreamKind, Timeline};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use cuda_safe_trace::Cause;
use cuda_sys::{CUstream, CUstream_flags};
use std::collections::VecDeque;
use std::mem;
use std::panic::Location;
use std::sync::OnceLock;
use std::sync::{Arc, Weak};

/// How many dropped streams each drop looks at. More than one, so that the list shrinks.
const SWEEP: usize = 4;

#[derive(Default)]
pub(crate) struct Timelines {
    all: Mutex<Vec<Weak<Timeline>>>,
    /// Closed, and kept for their events until their work has finished.
    dropped: Mutex<VecDeque<Arc<Timeline>>>,
    /// Idle, for calls that take no stream.
    spare: Mutex<Vec<Arc<Timeline>>>,
    /// For frees that have to wait for several streams. The last has had the latest.
    pub(in crate::order) free_streams: Mutex<Vec<Arc<Timeline>>>,
    pub(super) clock: OnceLock<Arc<Clock>>,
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

    fn all(&self) -> Vec<Arc<Timeline>> {
        // A burst of streams must not slow every later call down.
        let mut all = lock(&self.all);
        all.retain(|known| known.strong_count() > 0);
        Vec::from_iter(all.iter().filter_map(Weak::upgrade))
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
        let closed = close(&timeline, current);
        lock(&self.dropped).push_front(timeline);
        closed.and(self.retire(SWEEP, current))
    }

    /// Looks at so many closed timelines, and destroys the events of those that have finished.
    fn retire(&self, count: usize, current: &Current) -> Result<()> {
        let (mut outcome, count) = (Ok(()), count.min(lock(&self.dropped).len()));
        for _ in 0..count {
            let Some(oldest) = lock(&self.dropped).pop_front() else {
                break;
            };
            match oldest.try_retire(current) {
                Ok(false) => lock(&self.dropped).push_back(oldest),
                retired => outcome = outcome.and(retired.map(drop)),
            }
        }
        outcome
    }

    /// Closes the streams that we keep for our own use.
    fn close_own(&self, current: &Current) -> Result<()> {
        let own = [&self.spare, &self.free_streams].map(|list| mem::take(&mut *lock(list)));
        let closed = (own.into_iter().flatten()).map(|timeline| self.close(timeline, current));
        closed.fold(Ok(()), Result::and)
    }

    /// Waits for our streams in partitions, and destroys them.
    pub(crate) fn close_partitions(&self, current: &Current) -> Result<()> {
        let all = self.all();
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

    /// Returns each timeline on which the operation that `which` names has not finished.
    pub(in crate::order) fn unfinished(&self, which: impl Fn(&Timeline) -> u64) -> Vec<Point> {
        let with_seq = |timeline: Arc<Timeline>| {
            let seq = which(&timeline);
            (!timeline.has_finished(seq)).then_some((timeline, seq))
        };
        self.all().into_iter().filter_map(with_seq).collect()
    }
}

pub(in crate::order) fn wait_for_all(uses: &[Point]) -> Result<()> {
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
    fn trim(&self, side: MemorySide, _context: &Context, current: &Current) -> Result<()> {
        if side == MemorySide::Host || scope::check_may_block().is_err() {
            return Ok(());
        }
        self.wait_for_frees()?;
        (self.close_own(current)).and(self.retire(usize::MAX, current))
    }

    fn quiesce(&self, current: &Current) -> Result<()> {
        wait_for_all(&self.unfinished(Timeline::handed_over))?;
        self.clock.get().inspect(|clock| clock.read_last(current));
        Ok(())
    }

    unsafe fn before_reset(&self, _context: &Context, current: &Current) -> Result<()> {
        self.clock.get().inspect(|clock| clock.read_last(current));
        Ok(())
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let Some(current) = current else {
            return Ok(());
        };
        // SAFETY: nobody keeps the context alive any more.
        let of_traces =
            (self.clock.get()).map_or(Ok(()), |it| unsafe { it.destroy_events(current) });
        let closed = self.close_own(current).and(of_traces);
        // SAFETY: all work has finished, and nobody keeps the context alive any more.
        let destroy = |timeline: &Arc<Timeline>| unsafe { timeline.destroy_events(current) };
        let dropped = lock(&self.dropped);
        dropped.iter().map(destroy).fold(closed, Result::and)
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
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        let _no_capture = self.may_synchronize()?;
        let timelines = self.extension::<Timelines>();
        let covered = timelines.unfinished(Timeline::handed_over);
        // SAFETY: the context is alive and current.
        let wait = || unsafe { call!(cuCtxSynchronize()) };
        host_wait(Location::caller(), None, || Cause::Synchronize, wait)?;
        // Driver 13.0 does not always wait for a graph on a partition's stream.
        let (apart, waited): (Vec<_>, Vec<_>) = covered
            .into_iter()
            .partition(|(timeline, _)| timeline.partition.is_some());
        (waited.iter()).for_each(|(timeline, seq)| timeline.note_finished(*seq));
        wait_for_all(&apart)?;
        self.keep_limit();
        let all = timelines.all();
        (all.iter()).try_for_each(|timeline| timeline.panic.check(timeline.last_finished()))
    }
}
