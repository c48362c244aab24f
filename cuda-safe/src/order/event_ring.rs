//! The events that a timeline has recorded on its stream.

use crate::Result;
use crate::driver::{Handle, call, fetch, ready};
use cuda_sys::{CUevent, CUevent_flags, CUevent_st, CUstream};
use smallvec::SmallVec;
use std::collections::VecDeque;

/// How many events a stream keeps. Work older than all of them is waited for through the oldest,
/// which may wait for too much and never for too little.
const CAPACITY: usize = 256;

/// An event that completes after operation `seq`.
#[derive(Clone, Copy)]
pub(super) struct Recorded {
    pub(super) seq: u64,
    event: Handle<CUevent_st>,
    /// What follows may wait for a host callback, so no later event can stand in for this one.
    is_fence: bool,
}

impl Recorded {
    pub(super) fn raw(&self) -> CUevent {
        self.event.0
    }

    /// # Safety
    /// It must be alive.
    pub(super) unsafe fn is_done(&self) -> bool {
        // SAFETY: the caller vouches for the event.
        ready(unsafe { call!(cuEventQuery(self.raw())) }).unwrap_or(false)
    }
}

#[derive(Default)]
pub(super) struct EventRing {
    /// Oldest first.
    events: VecDeque<Recorded>,
    /// The operations of the events that are in use outside the lock, and so must stay as they are.
    pub(super) in_use: SmallVec<[u64; 2]>,
}

impl EventRing {
    /// Returns the earliest event that covers operation `seq`, and makes it a fence if asked to.
    pub(super) fn covering(&mut self, seq: u64, fence: bool) -> Option<&Recorded> {
        let found = self
            .events
            .get_mut(self.events.partition_point(|each| each.seq < seq))?;
        found.is_fence |= fence;
        Some(found)
    }

    /// Records an event for the operations up to `seq`, of which `finished` are known to be done.
    ///
    /// # Safety
    /// `stream` must be the live stream of these events, and its context current.
    pub(super) unsafe fn record(
        &mut self,
        stream: CUstream,
        seq: u64,
        finished: u64,
    ) -> Result<()> {
        let is_full = self.events.len() >= CAPACITY;
        let is_spare = |oldest: &Recorded| {
            // SAFETY: the context is current.
            let may_go = || !oldest.is_fence || unsafe { oldest.is_done() };
            !self.in_use.contains(&oldest.seq) && (oldest.seq <= finished || (is_full && may_go()))
        };
        if !self.events.front().is_some_and(is_spare) {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
            // SAFETY: the context is current.
            let event = unsafe { fetch!(|out| cuEventCreate(out, flags)) }?;
            (self.events).reserve_exact(CAPACITY.saturating_sub(self.events.len()));
            // Operations count from 1, so this covers nothing until it is recorded.
            self.events.push_front(Recorded {
                seq: 0,
                event: Handle(event),
                is_fence: false,
            });
        }
        let oldest = &mut self.events[0];
        // SAFETY: the event and the stream are alive, and in the same context.
        unsafe { call!(cuEventRecord(oldest.raw(), stream)) }?;
        (oldest.seq, oldest.is_fence) = (seq, false);
        self.events.rotate_left(1);
        Ok(())
    }

    /// # Safety
    /// The context must be alive, and no thread may be using one of the events.
    pub(super) unsafe fn destroy(&mut self) -> Result<()> {
        // SAFETY: each event is ours, and leaves the ring here.
        let destroy = |each: Recorded| unsafe { call!(cuEventDestroy_v2(each.raw())) };
        let all = std::mem::take(&mut self.events).into_iter();
        all.map(destroy).fold(Ok(()), Result::and)
    }
}
