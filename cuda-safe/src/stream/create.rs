//! Every way to obtain a stream.

use super::keeper::Keeper;
use super::{CaptureState, Kind, Role, Stream, Timeline};
use crate::context::Current;
use crate::driver::{call, fetch};
use crate::error::invalid;
use crate::{Context, Result};
use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUstream, CUstream_flags};
use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub(super) fn new_timeline(
    context: &Context,
    priority: i32,
    _current: &Current,
) -> Result<Arc<Timeline>> {
    let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
    // SAFETY: the context is current, and the driver clamps the priority.
    let raw = unsafe { fetch!(|out| cuStreamCreateWithPriority(out, flags, priority)) }?;
    // SAFETY: the stream is new, and the timeline owns it.
    Ok(unsafe { Timeline::new(context, raw, Kind::Owned) })
}

impl Context {
    /// Creates a stream. It never waits for the legacy default stream.
    #[doc(alias = "cuStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// Creates a stream whose kernels go before those of streams with a higher number. The number is
    /// clamped to [`stream_priorities`](Self::stream_priorities).
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        Ok(Stream::new(
            self,
            new_timeline(self, priority, &self.enter()?)?,
            Role::User,
        ))
    }

    /// Returns the priorities, from the most urgent to the default.
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let _current = self.enter()?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the context is current, and both pointers are valid for the call.
        unsafe { call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        Ok(greatest..=least)
    }

    /// Returns the legacy default stream, which other libraries use when they are given none. It
    /// cannot be captured, and takes no copy with options.
    #[doc(alias("CU_STREAM_LEGACY", "default_stream"))]
    pub fn legacy_stream(&self) -> Result<Stream> {
        // SAFETY: every context has this stream for as long as it lives.
        unsafe { Stream::from_raw(self, CU_STREAM_LEGACY) }
    }

    /// Returns the per-thread default stream. It cannot be captured.
    ///
    /// Work goes on the stream of the thread that queues it, and still runs in the order in which it
    /// was given to this handle. Threads that should not wait for each other each get their own.
    #[doc(alias = "CU_STREAM_PER_THREAD")]
    pub fn per_thread_stream(&self) -> Result<Stream> {
        // SAFETY: every context has this stream for as long as it lives.
        unsafe { Stream::from_raw(self, CU_STREAM_PER_THREAD) }
    }

    /// Returns an idle stream for a blocking call, so that it never queues behind unrelated work.
    pub(crate) fn spare_stream(&self) -> Result<Stream> {
        let current = self.enter()?;
        let spare = self.slot::<Keeper>().take_spare();
        let timeline = spare.map_or_else(|| new_timeline(self, 0, &current), Ok)?;
        Ok(Stream::new(self, timeline, Role::Spare))
    }

    /// Returns the stream for frees that have to wait for several others.
    pub(crate) fn reaper(&self, current: &Current) -> Result<Arc<Timeline>> {
        self.slot::<Keeper>()
            .reaper(|| new_timeline(self, 0, current))
    }
}

impl Stream {
    /// Borrows a stream that another library made. It is never destroyed by this crate. Null means
    /// the legacy default stream.
    ///
    /// # Safety
    /// `raw` must be a stream that is not destroyed before the result has been dropped.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if it belongs to another context.
    pub unsafe fn from_raw(context: &Context, raw: CUstream) -> Result<Self> {
        let _current = context.enter()?;
        let kind = if raw.is_null() || raw == CU_STREAM_LEGACY {
            Kind::Legacy
        } else if raw == CU_STREAM_PER_THREAD {
            Kind::PerThread
        } else {
            // SAFETY: the caller vouches for the handle.
            let owner: CUcontext = unsafe { fetch!(|out| cuStreamGetCtx(raw, out)) }?;
            if owner != context.as_raw() {
                return Err(invalid!("the stream does not belong to {context:?}"));
            }
            Kind::Borrowed
        };
        // SAFETY: the caller keeps the stream alive until its timeline is closed.
        Ok(Self::new(
            context,
            unsafe { Timeline::new(context, raw, kind) },
            Role::User,
        ))
    }

    /// Returns the handle through which a capture's closure uses this stream.
    ///
    /// # Safety
    /// The result must be dropped before `self`.
    pub(crate) unsafe fn for_capture(&self, state: CaptureState) -> Self {
        // The result can give the same handle out, so this counts as giving it out.
        let raw = self.as_raw();
        // SAFETY: `self` keeps the stream alive, as the caller promises.
        let timeline = unsafe { Timeline::new(self.context(), raw, Kind::Captured) };
        Self::new(
            self.context(),
            timeline,
            Role::Capture(AssertUnwindSafe(state)),
        )
    }
}
