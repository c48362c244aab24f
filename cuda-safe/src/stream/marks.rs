//! The events that a timeline has recorded on its stream.

use crate::Result;
use crate::driver::{Handle, call, fetch};
use cuda_sys::{CUevent_flags, CUevent_st, CUstream};
use std::collections::VecDeque;

/// How many events a stream keeps. Work older than all of them is waited for through the oldest,
/// which may wait for too much and never for too little.
const CAPACITY: usize = 256;

/// An event that completes after operation `seq`.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) seq: u64,
    pub(super) event: Handle<CUevent_st>,
}

/// Oldest first. Events are reused, and only the first one allocates.
#[derive(Default)]
pub(super) struct Marks(VecDeque<Mark>);

impl Marks {
    /// Returns the earliest mark that covers operation `seq`.
    pub(super) fn covering(&self, seq: u64) -> Option<Mark> {
        self.0
            .get(self.0.partition_point(|mark| mark.seq < seq))
            .copied()
    }

    /// Records a mark for the `queued` operations so far, of which `finished` are known to be done.
    ///
    /// # Safety
    /// `stream` must be the live stream of these marks, and its context current.
    pub(super) unsafe fn record(
        &mut self,
        stream: CUstream,
        queued: u64,
        finished: u64,
    ) -> Result<Mark> {
        let reusable = self
            .0
            .front()
            .is_some_and(|oldest| oldest.seq <= finished || self.0.len() >= CAPACITY);
        if !reusable {
            // SAFETY: the context is current.
            let event = unsafe {
                fetch!(|out| cuEventCreate(out, CUevent_flags::CU_EVENT_DISABLE_TIMING.0))
            }?;
            self.0.reserve_exact(CAPACITY - self.0.len());
            // Operations count from 1, so this covers nothing until it is recorded.
            self.0.push_front(Mark {
                seq: 0,
                event: Handle(event),
            });
        }
        let mark = Mark {
            seq: queued,
            event: self.0[0].event,
        };
        // SAFETY: the event and the stream are alive, and in the same context.
        unsafe { call!(cuEventRecord(mark.event.0, stream)) }?;
        self.0.pop_front();
        self.0.push_back(mark);
        Ok(mark)
    }

    /// # Safety
    /// The context must be alive, and no thread may be using one of the events.
    pub(super) unsafe fn destroy(&mut self) -> Result<()> {
        // SAFETY: each event is ours, and leaves the list here.
        self.0
            .drain(..)
            .map(|mark| unsafe { call!(cuEventDestroy_v2(mark.event.0)) })
            .fold(Ok(()), Result::and)
    }
}
