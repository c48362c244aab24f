//! The events that a timeline has recorded on its stream.

use crate::Result;
use crate::context::Current;
use crate::driver::{Handle, call, fetch, ready};
use crate::sync::AtomicU64;
use cuda_sys::{CUevent, CUevent_flags, CUevent_st, CUstream};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::atomic::Ordering;

/// How many events a stream keeps. Work older than all of them is waited for through the oldest,
/// which may wait for too much and never for too little.
const CAPACITY: usize = 256;

/// An event that completes after operation `seq`.
#[derive(Clone, Copy)]
pub(in crate::order) struct RingEvent {
    pub(in crate::order) seq: u64,
    event: Handle<CUevent_st>,
    /// What follows may wait for a host callback, so no later event can stand in for this one.
    is_fence: bool,
}

impl RingEvent {
    pub(in crate::order) fn raw(&self) -> CUevent {
        self.event.0
    }

    /// # Safety
    /// It must be alive.
    pub(in crate::order) unsafe fn is_done(&self) -> bool {
        // SAFETY: the caller vouches for the event.
        ready(unsafe { call!(cuEventQuery(self.raw())) }).unwrap_or(false)
    }
}

/// An event that has been taken out of a ring, to be recorded and put back.
pub(in crate::order) struct Spare(Handle<CUevent_st>);

impl Spare {
    /// # Safety
    /// `stream` must be the live stream of its ring, and its context current.
    pub(in crate::order) unsafe fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event and the stream are alive, and in the same context.
        unsafe { call!(cuEventRecord(self.0.0, stream)) }
    }
}

#[derive(Default)]
pub(in crate::order) struct EventRing {
    /// Oldest first.
    events: VecDeque<RingEvent>,
    /// The operations of the events that are in use outside the lock, and so must stay as they are.
    pub(in crate::order) in_use: SmallVec<[u64; 2]>,
}

impl EventRing {
    /// Returns the earliest event that covers operation `seq`, and makes it a fence if asked to.
    pub(in crate::order) fn covering(&mut self, seq: u64, fence: bool) -> Option<&RingEvent> {
        // It is nearly always one of the last two.
        let mut latest = self.events.iter().rev().take(3);
        let at = match latest.position(|each| each.seq < seq) {
            Some(later) => self.events.len() - later,
            None => self.events.partition_point(|each| each.seq < seq),
        };
        let found = self.events.get_mut(at)?;
        found.is_fence |= fence;
        Some(found)
    }

    /// Takes out an event that nobody needs any more, or makes one. `finished` is the timeline's.
    pub(in crate::order) fn take_spare(
        &mut self,
        finished: &AtomicU64,
        _current: &Current,
    ) -> Result<Spare> {
        if let Some(&oldest) = self.events.front()
            && !self.in_use.contains(&oldest.seq)
        {
            let is_full = self.events.len() >= CAPACITY;
            // SAFETY: the context is current.
            if is_full && oldest.is_fence && unsafe { oldest.is_done() } {
                finished.fetch_max(oldest.seq, Ordering::AcqRel);
            }
            if oldest.seq <= finished.load(Ordering::Acquire) || (is_full && !oldest.is_fence) {
                self.events.pop_front();
                return Ok(Spare(oldest.event));
            }
        }
        (self.events).reserve_exact(CAPACITY.saturating_sub(self.events.len()));
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
        // SAFETY: the context is current.
        unsafe { fetch!(|out| cuEventCreate(out, flags)) }.map(|event| Spare(Handle(event)))
    }

    /// Puts an event back. It covers the operations up to `seq` if recording it has succeeded.
    pub(in crate::order) fn put(
        &mut self,
        Spare(event): Spare,
        seq: u64,
        recorded: Result<()>,
    ) -> Result<()> {
        // Operations count from 1, so 0 covers nothing.
        let seq = if recorded.is_ok() { seq } else { 0 };
        let at = match self.events.back() {
            Some(last) if last.seq > seq => self.events.partition_point(|each| each.seq <= seq),
            _ => self.events.len(),
        };
        self.events.insert(
            at,
            RingEvent {
                seq,
                event,
                is_fence: false,
            },
        );
        recorded
    }

    /// # Safety
    /// The context must be alive, and no thread may be using one of the events.
    pub(in crate::order) unsafe fn destroy(&mut self) -> Result<()> {
        // SAFETY: each event is ours, and leaves the ring here.
        let destroy = |each: RingEvent| unsafe { call!(cuEventDestroy_v2(each.raw())) };
        let all = std::mem::take(&mut self.events).into_iter();
        all.map(destroy).fold(Ok(()), Result::and)
    }
}
