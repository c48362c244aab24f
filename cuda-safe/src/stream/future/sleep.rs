//! Waiting for an event without spinning.
//!
//! The driver lets a thread sleep only on an event that was made for that. With 56 of those unfinished,
//! recording another blocks the host, as measured on an H200. So further events are polled instead.

use crate::background::{PAUSE, next_pause};
use crate::context::{Current, Extension, MemorySide};
use crate::driver::{Handle, call, fetch};
use crate::order::{Point, StreamKind, Timeline};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use cuda_sys::{CUevent_flags, CUevent_st};
use std::sync::Arc;

/// How many a context has at most. The rest is left to other libraries.
const MOST: usize = 32;

/// How many finished events of each sort a context keeps for its next futures. Making and destroying
/// one for each more than doubles the time of a thousand tasks that await short kernels.
const MOST_SPARE: usize = 4096;

#[derive(Default)]
struct HostEvents(Mutex<State>);

#[derive(Default)]
struct State {
    /// The operations that have recorded an event to sleep on.
    sleepable: Vec<Point>,
    /// Without timing: those to sleep on, and those to poll.
    spare: [Vec<Handle<CUevent_st>>; 2],
}

impl HostEvents {
    fn destroy_spare(&self, _current: &Current) -> Result<()> {
        let spare = std::mem::take(&mut lock(&self.0).spare);
        // SAFETY: each event is ours, and its context is alive.
        let destroy = |event: Handle<_>| unsafe { call!(cuEventDestroy_v2(event.0)) };
        (spare.into_iter().flatten().map(destroy)).fold(Ok(()), Result::and)
    }
}

impl Extension for HostEvents {
    fn trim(&self, _side: MemorySide, _context: &Context, current: &Current) -> Result<()> {
        self.destroy_spare(current)
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        current.map_or(Ok(()), |current| self.destroy_spare(current))
    }
}

/// An event that the host may wait for.
#[derive(Clone, Copy)]
pub(crate) struct HostEvent {
    pub(crate) raw: Handle<CUevent_st>,
    is_polled: bool,
}

impl HostEvent {
    /// Returns one that operation `seq` of `timeline` is to record. `context` must be current.
    pub(crate) fn create(
        context: &Context,
        timeline: &Arc<Timeline>,
        seq: u64,
        timed: bool,
    ) -> Result<Self> {
        let mut state = lock(&context.extension::<HostEvents>().0);
        (state.sleepable).retain(|(timeline, seq)| !timeline.has_finished(*seq));
        let is_recorded = timeline.kind() == StreamKind::Recorded;
        let is_polled = state.sleepable.len() >= MOST || is_recorded;
        if !is_polled {
            state.sleepable.push((timeline.clone(), seq));
        }
        let spare = (!timed && !is_recorded).then(|| state.spare[usize::from(is_polled)].pop());
        drop(state);
        let flag = |is_set: bool, flag: CUevent_flags| if is_set { flag.0 } else { 0 };
        let flags = flag(!timed, CUevent_flags::CU_EVENT_DISABLE_TIMING)
            | flag(!is_polled, CUevent_flags::CU_EVENT_BLOCKING_SYNC);
        // SAFETY: the driver checks the flags, and that a context is current.
        let create = || unsafe { fetch!(|out| cuEventCreate(out, flags)) }.map(Handle);
        let raw = spare.flatten().map_or_else(create, Ok)?;
        Ok(Self { raw, is_polled })
    }

    /// For one that was made elsewhere, whose flags say how the driver waits.
    pub(crate) fn foreign(raw: cuda_sys::CUevent) -> Self {
        Self {
            raw: Handle(raw),
            is_polled: false,
        }
    }

    /// Keeps a finished event of `context` that has no timing, and returns whether there was room.
    pub(crate) fn recycle(self, context: &Context) -> bool {
        let mut state = lock(&context.extension::<HostEvents>().0);
        let spare = &mut state.spare[usize::from(self.is_polled)];
        let has_room = spare.len() < MOST_SPARE;
        spare.extend(has_room.then_some(self.raw));
        has_room
    }

    /// Blocks until it is complete, and with it operation `seq` of `timeline`.
    ///
    /// # Safety
    /// It must be alive.
    pub(crate) unsafe fn sleep(self, timeline: &Timeline, seq: u64) -> Result<()> {
        if !self.is_polled {
            // SAFETY: the caller vouches for the event.
            unsafe { call!(cuEventSynchronize(self.raw.0)) }?;
            timeline.note_finished(seq);
            return Ok(());
        }
        let mut pause = *PAUSE.start();
        // SAFETY: as above.
        while !unsafe { timeline.query(self.raw.0, seq) }? {
            std::thread::sleep(pause);
            pause = next_pause(pause, &PAUSE);
        }
        Ok(())
    }
}
