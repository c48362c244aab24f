//! A stream that has been checked and is ready to take work.

use super::host_wait;
use super::{CapturedCall, Claim, Operation, Recording, StreamKind, Timeline};
use crate::context::Current;
use crate::driver::scope::{self, Deferring};
use crate::driver::{call, ready, retry_once};
use crate::sync::lock;
use crate::{Context, Error, Result};
use cuda_safe_trace::Cause;
use cuda_safe_trace::record::{self, Place};
use cuda_sys::CUstream;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Proof that a stream's context is alive and current, for the length of one of our calls.
pub(crate) struct Queue<'s> {
    context: &'s Context,
    timeline: &'s Arc<Timeline>,
    recording: Option<CapturedCall>,
    /// It has a recording, or this thread may have another one, or operations are being traced or timed.
    pub(crate) is_watched: bool,
    /// Where the caller has made the call.
    pub(crate) place: Place,
    /// The handle is another library's, which may capture the stream between our calls.
    pub(super) is_borrowed: bool,
    current: Current,
    /// Last, so that what it has put off runs with the thread as the caller left it.
    _deferring: Deferring,
}

/// Keeps a capture from beginning on a stream that is used without its lock.
pub(super) struct LongCall<'a>(&'a Timeline);

impl LongCall<'_> {
    /// Turns it into a loan, which also keeps captures away, but which nobody waits for.
    pub(super) fn into_loan(self) {
        lock(&self.0.events).loans += 1;
    }
}

impl Drop for LongCall<'_> {
    fn drop(&mut self) {
        lock(&self.0.events).long_calls -= 1;
    }
}

impl<'s> Queue<'s> {
    /// This is the one check of whether a call on a stream fits the captures in progress.
    ///
    /// # Safety
    /// `timeline` must be of `context`, and not be closed while the result exists.
    #[inline(always)]
    pub(crate) unsafe fn new(
        context: &'s Context,
        timeline: &'s Arc<Timeline>,
        recording: Option<CapturedCall>,
        is_borrowed: bool,
        place: Place,
    ) -> Result<Self> {
        let current = context.enter()?;
        let is_watched = recording.is_some() || scope::most_captures() | record::watchers() > 0;
        if is_watched && recording.is_none() && scope::refuses_other_work() {
            return Err(Error::Capture(
                "this stream is not part of the capture, so its work would run now and never be replayed; \
                 bring it in with Capture::add_stream, or make the call before or after the capture",
            ));
        }
        if is_borrowed {
            // SAFETY: the caller keeps the stream alive.
            unsafe { timeline.check_not_captured(&current) }?;
        }
        Ok(Self {
            context,
            timeline,
            recording,
            is_watched,
            place,
            is_borrowed,
            current,
            _deferring: Deferring::begin(),
        })
    }

    #[inline]
    pub(crate) fn context(&self) -> &'s Context {
        self.context
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &'s Arc<Timeline> {
        self.timeline
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.timeline.raw()
    }

    #[inline]
    pub(crate) fn current(&self) -> &Current {
        &self.current
    }

    #[inline]
    pub(crate) fn recording(&self) -> Option<&Arc<Recording>> {
        self.recording.as_ref().map(CapturedCall::recording)
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> bool {
        self.recording.is_some()
    }

    /// Returns whether a claim counts for work on this stream.
    #[inline]
    pub(crate) fn counts_claim(&self, claim: &Claim<'_>) -> bool {
        !claim.is_growth() || self.is_capturing()
    }

    /// Refuses what the body of a loop or a branch cannot hold.
    pub(crate) fn refuse_in_body(&self, why: &'static str) -> Result<()> {
        match self.recording().is_some_and(|it| it.is_in_body()) {
            true => Err(Error::Capture(why)),
            false => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn refuse_in_capture(&self, why: &'static str) -> Result<()> {
        match self.recording {
            None => Ok(()),
            Some(_) => Err(Error::Capture(why)),
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Operation<'_> {
        let mut operation = Operation::lock(self.timeline, &self.current);
        operation.wants_event |= self.is_borrowed;
        operation
    }

    /// Begins an operation that touches no tracked memory. In a capture it keeps its place.
    #[inline(always)]
    pub(crate) fn begin(&self) -> Result<Operation<'_>> {
        let mut operation = self.lock();
        operation.check()?;
        (self.recording().map_or(Ok(()), |it| it.end_section())).map(|()| operation)
    }

    /// Like `begin`, for the length of `work`, and without the cost of moving the operation. The benchmark
    /// `launch_temporaries` rests on that.
    #[inline(always)]
    pub(crate) fn in_operation<R>(
        &self,
        work: impl FnOnce(&mut Operation<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut operation = self.lock();
        self.check(&mut operation)?;
        work(&mut operation)
    }

    #[inline(always)]
    pub(super) fn check(&self, operation: &mut Operation<'_>) -> Result<()> {
        operation.check()?;
        self.check_recording()
    }

    /// Refuses a call whose capture has ended. The phase cannot show that, since a stream's captures share a timeline,
    /// and the next may have begun. So this goes with each check of the phase, under the same lock.
    #[inline(always)]
    fn check_recording(&self) -> Result<()> {
        self.recording()
            .map_or(Ok(()), |recording| recording.check_open())
    }

    /// Makes the stream wait for all that is on `other` now.
    pub(crate) fn follow(&self, other: &Queue<'_>) -> Result<()> {
        let seq = other
            .context
            .enter()
            .and_then(|_current| Ok(other.begin()?.number()))?;
        let _current = self.context.enter()?;
        self.begin()?.wait_for(other.timeline, seq, None).map(drop)
    }

    pub(super) fn long_call(&self) -> Result<LongCall<'s>> {
        let mut events = lock(&self.timeline.events);
        events.phase.check()?;
        self.check_recording()?;
        events.long_calls += 1;
        Ok(LongCall(self.timeline))
    }

    /// Has `ask` say whether the work so far has finished. A yes is the number of its last operation.
    fn ask(&self, ask: impl FnOnce() -> Result<bool>) -> Result<Option<u64>> {
        let _long = self.long_call()?;
        let last = match self.timeline.kind() {
            StreamKind::PerThread => self.begin()?.last(),
            _ => self.timeline.handed_over(),
        };
        Ok(ask()?.then_some(last))
    }

    fn query(&self) -> Result<Option<u64>> {
        // SAFETY: the stream is running, and its context current.
        let last = self.ask(|| ready(unsafe { call!(cuStreamQuery(self.raw())) }))?;
        Ok(last.inspect(|&last| self.timeline.note_queried(last)))
    }

    /// The caller's question, which counts as a wait if the answer is yes.
    pub(crate) fn is_done(&self) -> Result<bool> {
        let Some(last) = self.query()? else {
            return Ok(false);
        };
        // For its frees. Synchronizing the stream could wait for what another thread has queued since.
        self.timeline.poll_briefly(last, Instant::now())?;
        self.context.keep_limit();
        self.timeline.panic.check(last).map(|()| true)
    }

    /// Returns whether the work so far has finished, and asks the driver only if that is not known already.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        Ok(self.is_known_to_be_idle() || self.query()?.is_some())
    }

    #[inline]
    fn is_known_to_be_idle(&self) -> bool {
        self.timeline.has_finished(self.timeline.handed_over()) && !self.timeline.is_exposed()
    }

    /// Blocks until the work so far has finished, unless that is known already.
    #[inline]
    pub(crate) fn synchronize(&self) -> Result<()> {
        // Synchronizing an idle stream still costs the driver about a microsecond once a pool exists.
        if !self.is_known_to_be_idle() {
            self.wait()?;
        }
        self.after_wait()
    }

    /// Follows each wait of the caller's for the whole stream.
    #[inline]
    pub(crate) fn after_wait(&self) -> Result<()> {
        self.context.keep_limit();
        self.timeline.panic.check(self.timeline.last_finished())
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is running, and its context current.
        let wait = || self.ask(|| unsafe { call!(cuStreamSynchronize(self.raw())) }.map(|()| true));
        let on = Some((&**self.timeline, self.timeline.handed_over()));
        let last = host_wait(self.place, on, || Cause::Synchronize, wait)?;
        last.inspect(|&last| self.timeline.note_finished(last));
        Ok(())
    }

    /// Blocks until the stream has stopped using all memory, whether or not its work has a number
    /// yet. It gives up only when the context itself no longer answers, and so runs nothing.
    pub(crate) fn drain(&self) -> Result<()> {
        loop {
            match retry_once(|| self.wait()) {
                Err(Error::Driver { .. } | Error::OutOfMemory { .. }) => {}
                other => return other,
            }
            retry_once(|| self.context.check())?;
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Refuses a blocking call on a stream that anyone is capturing.
    pub(crate) fn check_may_block(&self) -> Result<()> {
        self.refuse_in_capture(scope::BLOCKS_IN_CAPTURE)?;
        match self.is_borrowed {
            true => Ok(()),
            // SAFETY: the stream is alive while `self` exists.
            false => unsafe { self.timeline.check_not_captured(&self.current) },
        }
    }
}
