//! Pinned memory that a context reuses for its own copies.

use crate::Result;
use crate::context::Current;
use crate::driver::{Handle, call, fetch, persist, ready};
use crate::memory::Pages;
use crate::stream::drain_stream;
use cuda_sys::{CUevent_flags, CUevent_st, CUstream};

/// A piece of pinned memory, and the event after the last GPU work on it.
pub(super) struct Bounce {
    pub(super) pages: Pages,
    event: Handle<CUevent_st>,
    busy: bool,
}

impl Bounce {
    pub(super) fn new(bytes: usize, current: &Current) -> Result<Self> {
        let pages = Pages::new(bytes, current)?;
        // SAFETY: the context is current.
        match unsafe { fetch!(|out| cuEventCreate(out, CUevent_flags::CU_EVENT_DISABLE_TIMING.0)) }
        {
            Ok(event) => Ok(Self {
                pages,
                event: Handle(event),
                busy: false,
            }),
            // SAFETY: no work has seen the pages.
            Err(error) => unsafe { pages.free(Some(current)) }.and(Err(error)),
        }
    }

    /// Notes that the work queued on `stream` so far may use the memory.
    ///
    /// # Safety
    /// `stream` must be alive, and in the current context, which must have made `self`.
    pub(super) unsafe fn used_on(&mut self, stream: CUstream, current: &Current) -> Result<()> {
        // SAFETY: the caller vouches for both.
        self.busy = unsafe { call!(cuEventRecord(self.event.0, stream)) }.is_ok();
        if self.busy {
            Ok(())
        } else {
            // SAFETY: likewise. Without the event, the only way to know that the work is over is to wait.
            unsafe { drain_stream(stream, current) }
        }
    }

    /// Returns whether the host may use the memory, without waiting.
    pub(super) fn is_idle(&mut self, _current: &Current) -> bool {
        // SAFETY: the event is ours, and the context whose slot holds it is alive.
        self.busy = self.busy
            && !matches!(
                ready(unsafe { call!(cuEventQuery(self.event.0)) }),
                Ok(true)
            );
        !self.busy
    }

    /// Blocks until the host may use the memory.
    pub(super) fn wait(&mut self, _current: &Current) -> Result<()> {
        if self.busy {
            // SAFETY: the event is ours, and the context whose slot holds it is alive.
            persist(|| unsafe { call!(cuEventSynchronize(self.event.0)) })?;
            self.busy = false;
        }
        Ok(())
    }

    /// # Safety
    /// As for `Slot::release`.
    pub(super) unsafe fn release_all(
        all: impl Iterator<Item = Self>,
        current: Option<&Current>,
    ) -> Result<()> {
        // SAFETY: no work uses the event or the pages, and `current` says whether they still exist.
        let release = |this: Self| unsafe {
            current
                .map_or(Ok(()), |_| call!(cuEventDestroy_v2(this.event.0)))
                .and(this.pages.free(current))
        };
        all.map(release).fold(Ok(()), Result::and)
    }
}
