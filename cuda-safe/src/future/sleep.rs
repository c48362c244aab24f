//! Waiting for an event without spinning.
//!
//! The driver lets a thread sleep only on an event that was made for that. With 56 of those unfinished,
//! recording another blocks the host, as measured on an H200. So further events are polled instead.

use crate::context::Extension;
use crate::driver::{Handle, call, fetch, ready};
use crate::order::{StreamKind, Timeline};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use cuda_sys::{CUevent_flags, CUevent_st};
use std::sync::Arc;
use std::time::Duration;

/// How many a context has at most. The rest is left to other libraries.
const MOST: usize = 32;

/// The first and the longest pause between two polls.
const PAUSE: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(1));

/// The operations that have recorded such an event.
#[derive(Default)]
struct Sleepable(Mutex<Vec<(Arc<Timeline>, u64)>>);

impl Extension for Sleepable {}

/// An event that the host may wait for.
#[derive(Clone, Copy)]
pub(crate) struct HostEvent {
    pub(crate) raw: Handle<CUevent_st>,
    is_polled: bool,
}

impl HostEvent {
    /// Creates one that operation `seq` of `timeline` is to record. `context` must be current.
    pub(crate) fn create(
        context: &Context,
        timeline: &Arc<Timeline>,
        seq: u64,
        mut flags: u32,
    ) -> Result<Self> {
        let mut unfinished = lock(&context.extension::<Sleepable>().0);
        unfinished.retain(|(timeline, seq)| !timeline.has_finished(*seq));
        let is_polled = unfinished.len() >= MOST || timeline.kind() == StreamKind::Recorded;
        if !is_polled {
            unfinished.push((timeline.clone(), seq));
            flags |= CUevent_flags::CU_EVENT_BLOCKING_SYNC.0;
        }
        drop(unfinished);
        // SAFETY: the driver checks the flags, and that a context is current.
        let raw = Handle(unsafe { fetch!(|out| cuEventCreate(out, flags)) }?);
        Ok(Self { raw, is_polled })
    }

    /// # Safety
    /// It must be alive.
    pub(crate) unsafe fn sleep(self) -> Result<()> {
        if !self.is_polled {
            // SAFETY: the caller vouches for the event.
            return unsafe { call!(cuEventSynchronize(self.raw.0)) };
        }
        let mut pause = PAUSE.0;
        // SAFETY: as above.
        while !ready(unsafe { call!(cuEventQuery(self.raw.0)) })? {
            std::thread::sleep(pause);
            pause = PAUSE.1.min(pause + pause / 4);
        }
        Ok(())
    }
}
