//! A stream's operations, numbered, so that others can wait for one of them.
//!
//! Memory remembers a timeline and a number. The timeline outlives the `Stream`, and does not keep
//! the context alive. It has two locks. The stream's lock belongs to one [`Operation`] at a time.
//! The events' lock is for everyone else, and nothing is waited for under it.
//!
//! [`Operation`]: super::Operation

pub(super) mod all;
pub(super) mod awaited;
pub(super) mod callbacks;
pub(super) mod event_ring;
pub(crate) mod forward;
mod free_streams;
mod host_waits;
pub(super) mod thread_exit;
pub(super) mod waits;

use super::resource::accesses::Progress;
use super::{Clock, Timelines};
use crate::context::{Current, Liveness};
use crate::driver::{Handle, call, fetch, ready};
use crate::sync::{AtomicU64, Mutex, ThreadId, lock, try_lock};
use crate::{Context, Error, Result};
use awaited::Awaited;
use callbacks::CallbackPanic;
use cuda_safe_trace::record::{Lane, Name};
use cuda_sys::{CUevent, CUresult, CUstream, CUstream_st, CUstreamCaptureStatus};
use event_ring::{EventRing, RingEvent};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// One operation: its timeline, and its number there.
pub(crate) type Point = (Arc<Timeline>, u64);

pub(super) type PointRef<'a> = (&'a Arc<Timeline>, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamKind {
    Owned,
    Borrowed,
    Legacy,
    PerThread,
    /// The operations that a capture records on a stream. They never run under these numbers.
    Recorded,
}

/// Whether the driver's stream may be touched through this timeline. It changes under both locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// A capture has it, through a timeline of its own.
    Captured,
    Closed,
    /// It records captures, and none is in progress.
    Ended,
    /// It records a capture, whose open loop or branch it can have no part in.
    Excluded,
}

pub(crate) const CAPTURED_ELSEWHERE: &str = "this stream is being captured by another thread; use another \
    stream, or have that thread call Capture::allow_other_threads";

impl Phase {
    #[inline(always)]
    pub(crate) fn check(self) -> Result<()> {
        if self == Self::Running {
            return Ok(());
        }
        crate::sync::seldom();
        match self {
            Self::Captured => Err(Error::Capture(CAPTURED_ELSEWHERE)),
            Self::Ended => Err(Error::Capture(
                "the capture has been aborted, or has failed earlier",
            )),
            Self::Excluded => Err(Error::Capture(
                "the streams of a loop or a branch must all be in one context, and in the same partition of it",
            )),
            // Closing records an event first, so only repeated failures of the driver lead here.
            _ => Err(Error::DriverDefect(
                "the driver failed to record an event, so it is unknown when a stream's work finishes",
            )),
        }
    }
}

/// Aligned, so that the timelines of two threads share no cache line.
#[repr(align(64))]
pub(crate) struct Timeline {
    id: u64,
    raw: Handle<CUstream_st>,
    kind: StreamKind,
    /// The multiprocessors of the partition that the stream is in, if any.
    pub(crate) partition: Option<u32>,
    /// Others have the raw handle, so the stream may have work or a capture that we do not know of.
    exposed: AtomicBool,
    pub(super) submission: Mutex<Submission>,
    /// The last operation that has been handed to the driver, and the last one seen to finish.
    pub(super) handed_over: AtomicU64,
    pub(super) finished: AtomicU64,
    /// The last operation that frees pool memory.
    pub(super) last_free: AtomicU64,
    /// An operation that is known to have had an event recorded right after it.
    pub(super) last_event: std::sync::atomic::AtomicU64,
    liveness: Arc<Liveness>,
    pub(super) events: Mutex<Events>,
    pub(crate) panic: CallbackPanic,
    /// The stream's number and name. A recording timeline shares that of the real one.
    pub(crate) lane: Arc<Lane>,
    pub(crate) clock: Arc<Clock>,
}

#[derive(Default)]
pub(super) struct Submission {
    pub(super) phase: Phase,
    pub(super) awaited: Awaited,
    /// For the per-thread stream, the thread of the last operation.
    pub(super) thread: Option<ThreadId>,
    /// The last operation that may wait for a host callback.
    pub(super) last_fence: u64,
    /// The last operation before the latest run of frees.
    pub(super) before_frees: u64,
}

#[derive(Default)]
pub(super) struct Events {
    pub(super) phase: Phase,
    pub(super) ring: EventRing,
    /// Calls that are using the stream without its lock. They keep captures away.
    pub(super) long_calls: usize,
    /// So do loans, but nobody may wait for those.
    pub(super) loans: usize,
}

/// An event of a timeline, which is neither recorded again nor destroyed while this exists.
pub(super) struct EventInUse<'a> {
    timeline: &'a Timeline,
    pub(super) raw: CUevent,
    /// The last operation before it.
    pub(super) seq: u64,
}

impl Drop for EventInUse<'_> {
    fn drop(&mut self) {
        let in_use = &mut lock(&self.timeline.events).ring.in_use;
        if let Some(at) = in_use.iter().position(|&seq| seq == self.seq) {
            in_use.swap_remove(at);
        }
    }
}

impl Progress for Timeline {
    #[inline]
    fn finished(&self) -> u64 {
        self.finished.load(Ordering::Acquire)
    }
}

impl Timeline {
    /// # Safety
    /// `raw` must be a stream of `context` that lives for as long as the phase is `Running`.
    pub(crate) unsafe fn new(
        context: &Context,
        raw: CUstream,
        kind: StreamKind,
        partition: Option<u32>,
    ) -> Arc<Self> {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let clock = &context.extension::<Timelines>().clock;
        let clock = clock.get_or_init(|| Clock::new(context.liveness()));
        Arc::new(Self {
            id,
            lane: Arc::new(Lane {
                id,
                name: Name::default(),
                clock: Arc::downgrade(clock) as _,
            }),
            clock: clock.clone(),
            raw: Handle(raw),
            kind,
            partition,
            exposed: AtomicBool::new(!matches!(kind, StreamKind::Owned | StreamKind::Recorded)),
            submission: Mutex::default(),
            handed_over: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            last_free: AtomicU64::new(0),
            last_event: 0.into(),
            liveness: context.liveness().clone(),
            events: Mutex::default(),
            panic: CallbackPanic::default(),
        })
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.raw.0
    }

    #[inline]
    pub(crate) fn kind(&self) -> StreamKind {
        self.kind
    }

    #[inline]
    pub(crate) fn expose(&self) {
        if !self.is_exposed() {
            self.exposed.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Relaxed)
    }

    pub(crate) fn liveness(&self) -> &Arc<Liveness> {
        &self.liveness
    }

    pub(super) fn is_in(&self, context: &Context) -> bool {
        Arc::ptr_eq(&self.liveness, context.liveness())
    }

    pub(super) fn shares_context_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.liveness, &other.liveness)
    }

    #[inline]
    pub(crate) fn handed_over(&self) -> u64 {
        self.handed_over.load(Ordering::Acquire)
    }

    pub(super) fn last_finished(&self) -> u64 {
        self.finished()
    }

    #[inline]
    pub(crate) fn has_finished(&self, seq: u64) -> bool {
        seq <= self.finished()
    }

    /// Notes that a wait for operation `seq` has succeeded. What it waited for has finished too.
    pub(crate) fn note_finished(&self, seq: u64) {
        self.note_finished_if(seq, |_| true);
    }

    /// Like `note_finished`, after a mere query. The driver gives pool memory back only once a synchronization has
    /// seen its free, so until then a free does not count as finished.
    pub(crate) fn note_queried(&self, seq: u64) {
        self.note_finished_if(seq, |timeline| !timeline.has_unfinished_frees());
    }

    pub(super) fn has_unfinished_frees(&self) -> bool {
        !self.has_finished(self.last_free.load(Ordering::Acquire))
    }

    fn note_finished_if(&self, seq: u64, counts: impl Fn(&Self) -> bool) {
        if self.has_finished(seq) || !counts(self) {
            return;
        }
        let mut implied = Vec::new();
        self.raise_finished(seq, &mut implied);
        while let Some((other, seq)) = implied.pop() {
            if counts(&other) {
                other.raise_finished(seq, &mut implied);
            }
        }
    }

    /// Returns whether an event after operation `seq` is complete, and remembers a yes.
    ///
    /// # Safety
    /// The event must be alive, and not be recorded again meanwhile.
    pub(crate) unsafe fn query(&self, event: CUevent, seq: u64) -> Result<bool> {
        // SAFETY: the caller vouches for the event.
        let is_done = ready(unsafe { call!(cuEventQuery(event)) })?;
        if is_done && self.has_unfinished_frees() {
            // SAFETY: as above. It is complete, so this returns at once.
            unsafe { call!(cuEventSynchronize(event)) }?;
            self.note_finished(seq);
        } else if is_done {
            self.note_queried(seq);
        }
        Ok(is_done)
    }

    fn raise_finished(&self, seq: u64, implied: &mut Vec<(Arc<Self>, u64)>) {
        if self.finished.fetch_max(seq, Ordering::AcqRel) < seq
            && let Some(mut submission) = try_lock(&self.submission)
        {
            // A wait for another context also ends when that one faults or is reset.
            let waits = submission.awaited.take_until(seq);
            implied.extend(waits.filter(|(other, _)| other.shares_context_with(self)));
        }
    }

    /// Refuses a stream that another library is capturing, where a call would spoil that capture or
    /// become part of it.
    ///
    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub(super) unsafe fn check_not_captured(&self, _current: &Current) -> Result<()> {
        if !self.is_exposed() || self.kind == StreamKind::Recorded {
            return Ok(());
        }
        // SAFETY: the context is current, and the caller vouches for the stream.
        match unsafe { fetch!(|out| cuStreamIsCapturing(self.raw(), out)) } {
            Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE) => Ok(()),
            Ok(_) => Err(Error::Capture(
                "another library is capturing this stream, and its replays would not be ordered; use Stream::join_capture",
            )),
            Err(error) if error.is(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => {
                Err(Error::Capture(
                    "another library is capturing a stream that the legacy stream waits for; use Context::new_stream",
                ))
            }
            Err(error) => Err(error),
        }
    }

    /// Returns an event after operation `seq`, which has been handed over, or `None` if it has
    /// finished. If there is none yet, it is recorded now.
    pub(super) fn event_after(
        &self,
        seq: u64,
        fence: bool,
        current: &Current,
    ) -> Result<Option<EventInUse<'_>>> {
        let mut events = lock(&self.events);
        if self.has_finished(seq) {
            return Ok(None);
        }
        if events.ring.covering(seq, fence).is_none() {
            // On another thread, the per-thread stream's handle would mean another stream.
            match self.kind {
                StreamKind::PerThread => Phase::Closed.check(),
                _ => events.phase.check(),
            }?;
            // SAFETY: the stream is running, and the lock keeps it so.
            unsafe { self.check_not_captured(current) }?;
            let (last, spare) = (
                self.handed_over(),
                events.ring.take_spare(&self.finished, current)?,
            );
            // SAFETY: as above, and its context is current.
            let recorded = unsafe { spare.record(self.raw()) };
            events.ring.put(spare, last, recorded)?;
        }
        Ok(events.ring.covering(seq, fence).copied().map(|event| {
            events.ring.in_use.push(event.seq);
            EventInUse {
                timeline: self,
                raw: event.raw(),
                seq: event.seq,
            }
        }))
    }

    /// Destroys the events of a closed timeline if its work has finished, and returns whether it has.
    pub(super) fn try_retire(&self, _current: &Current) -> Result<bool> {
        let (mut events, last) = (lock(&self.events), self.handed_over());
        // SAFETY: the context is alive.
        let is_done = |event: &RingEvent| unsafe { event.is_done() };
        if !events.ring.in_use.is_empty()
            || !(self.has_finished(last) || events.ring.covering(last, false).is_some_and(is_done))
        {
            return Ok(false);
        }
        // The frees of a stream that has been destroyed need no synchronization.
        self.note_finished_if(last, |it| ptr::eq(it, self) || !it.has_unfinished_frees());
        // SAFETY: nobody has an event, and nobody will look for one now that all has finished.
        unsafe { events.ring.destroy() }.map(|()| true)
    }

    /// Destroys the events.
    ///
    /// # Safety
    /// Nobody may be waiting for the timeline, now or later.
    pub(crate) unsafe fn destroy_events(&self, _current: &Current) -> Result<()> {
        // SAFETY: the context is alive, and the caller vouches for the rest.
        unsafe { lock(&self.events).ring.destroy() }
    }
}
