//! One numbered step on a stream, with the stream's lock held.

use super::timeline::{Submission, forward, thread_exit};
use super::trace::{self, Why};
use super::{PendingCallback, Phase, StreamKind, Timeline};
use crate::context::Current;
use crate::driver::{call, retry_once};
use crate::sync::{MutexGuard, lock, poll_until, this_thread, try_lock};
use crate::{Error, Result};
use cuda_safe_trace::record;
use cuda_sys::CUevent;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// Dropping it marks it as handed over, also after a failure or a panic: work may be queued in part.
pub(crate) struct Operation<'a> {
    pub(super) timeline: &'a Arc<Timeline>,
    pub(super) submission: MutexGuard<'a, Submission>,
    current: &'a Current,
    seq: u64,
    /// Without this it has left no trace, and the next operation gets its number.
    counts: bool,
    /// An event follows it, so that nobody who waits for it waits for later work too.
    pub(crate) wants_event: bool,
    pub(super) forbids_event: bool,
}

impl<'a> Operation<'a> {
    /// Takes the stream's lock. `current` must be the timeline's context. `check` comes next.
    #[inline(always)]
    pub(super) fn lock(timeline: &'a Arc<Timeline>, current: &'a Current) -> Self {
        Self::new(timeline, lock(&timeline.submission), current)
    }

    /// Like `lock` and `check` on a stream of our own, or `None` if it is busy or not running.
    #[inline(always)]
    pub(super) fn try_begin(timeline: &'a Arc<Timeline>, current: &'a Current) -> Option<Self> {
        let submission = try_lock(&timeline.submission)?;
        let is_free = timeline.kind() == StreamKind::Owned && submission.phase == Phase::Running;
        is_free.then(|| Self::new(timeline, submission, current))
    }

    /// Makes sure that the stream can take work.
    #[inline(always)]
    pub(super) fn check(&mut self) -> Result<()> {
        self.submission.phase.check()?;
        match self.timeline.kind() {
            StreamKind::PerThread => self.follow_other_threads(),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn new(
        timeline: &'a Arc<Timeline>,
        submission: MutexGuard<'a, Submission>,
        current: &'a Current,
    ) -> Self {
        Self {
            timeline,
            submission,
            current,
            seq: timeline.handed_over() + 1,
            counts: false,
            forbids_event: false,
            // The others' handles are only good while one of our calls is using them. In a capture,
            // events cost a replay nothing, and keep the graph's edges exact.
            wants_event: timeline.kind() != StreamKind::Owned,
        }
    }

    /// Returns the operation's number, which is then spent.
    #[inline]
    pub(crate) fn number(&mut self) -> u64 {
        self.counts = true;
        self.seq
    }

    /// Notes that it frees pool memory.
    #[inline(always)]
    pub(super) fn count_as_free(&mut self) {
        let (seq, last_free) = (self.number(), &self.timeline.last_free);
        if last_free.load(Ordering::Relaxed) + 1 != seq {
            self.submission.before_frees = seq - 1;
        }
        last_free.store(seq, Ordering::Release);
    }

    /// Returns the last number that is spent, if the operation ends now.
    pub(super) fn last(&self) -> u64 {
        self.seq - u64::from(!self.counts)
    }

    /// The per-thread stream's handle means another stream on each thread. Chaining those makes them
    /// one timeline.
    #[cold]
    fn follow_other_threads(&mut self) -> Result<()> {
        let this_thread = Some(this_thread());
        if self.submission.thread != this_thread
            && let Some(last) = self
                .timeline
                .event_after(self.seq - 1, false, self.current)?
        {
            // SAFETY: the context is current, and the event is in use.
            unsafe { call!(cuStreamWaitEvent(self.timeline.raw(), last.raw, 0)) }?;
            self.counts = true;
        }
        self.submission.thread = this_thread;
        Ok(())
    }

    /// Returns the last operation of `other` that this one comes after as things stand.
    #[inline]
    pub(super) fn passed(&self, other: &Arc<Timeline>) -> u64 {
        match Arc::ptr_eq(self.timeline, other) {
            true => u64::MAX,
            false => self.submission.awaited.of(other),
        }
    }

    /// Makes the stream wait for operation `seq` of `other`. Returns whether that took a wait. A trace shows it only
    /// if it has a reason.
    pub(super) fn wait_for(
        &mut self,
        other: &Arc<Timeline>,
        seq: u64,
        why: Option<Why<'_>>,
    ) -> Result<bool> {
        if self.passed(other) >= seq {
            return Ok(false);
        }
        let find = |current: &Current| other.event_after(seq, false, current);
        let (event, _alive) = if other.shares_context_with(self.timeline) {
            poll_until(|| other.handed_over() >= seq);
            (find(self.current)?, None)
        } else {
            other.unless_finished(seq, find)?.unzip()
        };
        let Some(event) = event else {
            return Ok(false);
        };
        // SAFETY: the event's context has been checked and is kept, and the event is in use.
        unsafe { self.wait_for_event(event.raw, Some((other, event.seq)), why) }.map(|()| true)
    }

    /// # Safety
    /// `event` must be alive, and come after the operation that `after` names.
    pub(crate) unsafe fn wait_for_event(
        &mut self,
        event: CUevent,
        after: Option<(&Arc<Timeline>, u64)>,
        why: Option<Why<'_>>,
    ) -> Result<()> {
        // The event may come after a callback, in any number of steps.
        if PendingCallback::any() && self.timeline.kind() != StreamKind::Recorded {
            self.fence()?;
        }
        let at = self.number();
        // SAFETY: the stream is running, and the caller vouches for the event.
        let wait = || unsafe {
            match after.filter(|(other, _)| forward::is_needed(self.timeline, other)) {
                Some((other, seq)) => forward::wait(self.timeline.raw(), event, other, seq),
                None => call!(cuStreamWaitEvent(self.timeline.raw(), event, 0)),
            }
        };
        match why.filter(|_| record::is_on()) {
            Some(why) => trace::stream_wait(self.timeline, self.current, after, why, wait),
            None => wait(),
        }?;
        if let Some((other, seq)) = after
            && !Arc::ptr_eq(self.timeline, other)
        {
            self.submission.awaited.note(other, seq, at);
        }
        Ok(())
    }

    /// Makes sure that whoever waits for an earlier operation does not wait for this one. A callback
    /// may be waiting for that very thread.
    pub(crate) fn fence(&mut self) -> Result<()> {
        self.submission.last_fence = self.seq;
        (self.timeline.event_after(self.seq - 1, true, self.current)).map(drop)
    }

    /// Returns whether this may wait for a host callback that operation `seq` does not wait for.
    #[inline]
    pub(super) fn is_behind_callback_after(&self, seq: u64) -> bool {
        let fence = self.submission.last_fence;
        fence > seq && !self.timeline.has_finished(fence) && PendingCallback::any()
    }

    /// Puts an event after all work so far, and then takes the stream away from this timeline.
    pub(crate) fn suspend(&mut self, phase: Phase) -> Result<()> {
        let covered = retry_once(|| self.fence());
        let mut events = lock(&self.timeline.events);
        if phase == Phase::Captured && events.long_calls + events.loans > 0 {
            return Err(Error::Capture(
                "this stream has an open loan, or another thread is in a call on it, so it cannot be captured now",
            ));
        }
        if phase == Phase::Closed || covered.is_ok() {
            (events.phase, self.submission.phase) = (phase, phase);
        }
        covered
    }

    #[inline(never)]
    fn record_event(&mut self) {
        let (timeline, seq) = (self.timeline, self.seq);
        // Recording blocks on a full queue, so it must not keep others from the earlier events.
        let record = || {
            let spare =
                (lock(&timeline.events).ring).take_spare(&timeline.finished, self.current)?;
            // SAFETY: the stream is running, and its context current.
            let recorded = unsafe { spare.record(timeline.raw()) };
            lock(&timeline.events).ring.put(spare, seq, recorded)
        };
        // Elsewhere a failure only means that the event is recorded when it is needed.
        let recorded = retry_once(record);
        if recorded.is_ok() {
            timeline.last_event.store(seq, Ordering::Relaxed);
        }
        if timeline.kind() == StreamKind::PerThread {
            // SAFETY: the stream is running, and its context current.
            let wait = || unsafe { call!(cuStreamSynchronize(timeline.raw())) };
            if recorded.is_err() && retry_once(wait).is_ok() {
                timeline.note_finished(seq);
            }
            thread_exit::wait_at_exit(timeline, seq);
        }
    }
}

impl Drop for Operation<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.counts {
            if self.wants_event && !self.forbids_event && self.submission.phase == Phase::Running {
                self.record_event();
            }
            self.timeline.handed_over.store(self.seq, Ordering::Release);
        }
    }
}

impl Timeline {
    /// Gives the stream back after a capture, or lets a recording timeline take the next.
    pub(crate) fn resume(&self) {
        self.set_phase(Phase::Running);
    }

    fn set_phase(&self, phase: Phase) {
        let mut submission = lock(&self.submission);
        (lock(&self.events).phase, submission.phase) = (phase, phase);
    }

    /// Stops a recording timeline. Once this returns, nothing more is queued through it.
    pub(crate) fn end_recording(&self, phase: Phase) {
        self.set_phase(phase);
        poll_until(|| lock(&self.events).long_calls == 0);
        // Its events are free for the driver's next capture.
        self.finished
            .fetch_max(self.handed_over(), Ordering::AcqRel);
    }

    pub(crate) fn is_captured(&self) -> bool {
        lock(&self.events).phase == Phase::Captured
    }

    pub(crate) fn has_loans(&self) -> bool {
        lock(&self.events).loans > 0
    }
}
