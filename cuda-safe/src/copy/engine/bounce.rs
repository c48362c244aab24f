//! Pinned memory that a context reuses for its own copies.

use crate::context::Current;
use crate::driver::{Handle, call, fetch, ready, retry_once};
use crate::memory::Pages;
use crate::{Context, Result};
use cuda_sys::{CUevent_flags, CUevent_st, CUstream};

/// A piece of pinned memory, and the event after the last GPU work on it.
pub(in crate::copy) struct Bounce {
    pub(in crate::copy) pages: Pages,
    event: Handle<CUevent_st>,
    busy: bool,
    /// It is unknown when its last work finishes, so it is never used or freed again.
    is_lost: bool,
}

impl Bounce {
    pub(in crate::copy) fn new(context: &Context, bytes: usize, current: &Current) -> Result<Self> {
        let pages = Pages::new(context, bytes, current)?;
        // SAFETY: the context is current.
        match unsafe { fetch!(|out| cuEventCreate(out, CUevent_flags::CU_EVENT_DISABLE_TIMING.0)) }
        {
            Ok(event) => Ok(Self {
                pages,
                event: Handle(event),
                busy: false,
                is_lost: false,
            }),
            // SAFETY: no work has seen the pages.
            Err(error) => unsafe { pages.unpin(Some(current)) }.and(Err(error)),
        }
    }

    /// Notes that the work queued on `stream` so far may use the memory.
    ///
    /// # Safety
    /// `stream` must be alive, and in the current context, which must have made `self`.
    pub(in crate::copy) unsafe fn used_on(
        &mut self,
        stream: CUstream,
        _current: &Current,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both.
        let recorded = retry_once(|| unsafe { call!(cuEventRecord(self.event.0, stream)) });
        (self.busy, self.is_lost) = (true, recorded.is_err());
        recorded
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// Returns whether the host may use the memory, without waiting.
    pub(in crate::copy) fn is_idle(&mut self, _current: &Current) -> bool {
        // SAFETY: the event is ours, and the context that holds it is alive.
        self.busy = self.busy
            && !matches!(
                ready(unsafe { call!(cuEventQuery(self.event.0)) }),
                Ok(true)
            );
        !self.busy
    }

    /// Blocks until the host may use the memory.
    pub(in crate::copy) fn wait(&mut self, _current: &Current) -> Result<()> {
        if self.busy {
            // SAFETY: the event is ours, and the context that holds it is alive.
            retry_once(|| unsafe { call!(cuEventSynchronize(self.event.0)) })?;
            self.busy = false;
        }
        Ok(())
    }

    /// # Safety
    /// As for `Extension::release`.
    pub(in crate::copy) unsafe fn release_all(
        all: impl Iterator<Item = Self>,
        current: Option<&Current>,
    ) -> Result<()> {
        // SAFETY: no work uses the event or the pages, and `current` says whether they still exist.
        let release = |this: Self| unsafe {
            current
                .map_or(Ok(()), |_| call!(cuEventDestroy_v2(this.event.0)))
                .and(this.pages.unpin(current))
        };
        all.map(release).fold(Ok(()), Result::and)
    }
}
