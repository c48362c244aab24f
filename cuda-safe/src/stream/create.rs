//! Every way to obtain a stream.

use super::handles::Handles;
use super::{HeldBy, Inner, Stream};
use crate::driver::{call, check_handle, fetch, scope};
use crate::error::invalid;
use crate::order::{StreamKind, Timeline, Timelines};
use crate::{Context, Result};
use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUcontext, CUstream};
use std::ops::RangeInclusive;
use std::sync::Arc;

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
        let (timelines, current) = (self.extension::<Timelines>(), self.enter()?);
        let timeline = self.with_room(None, || timelines.create(self, priority, &current))?;
        Ok(Stream::listed(self, timeline))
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
        let timelines = self.extension::<Timelines>();
        let timeline =
            (timelines.take_spare()).map_or_else(|| timelines.create(self, 0, &current), Ok)?;
        Ok(Stream::own(self, timeline, HeldBy::BlockingCall))
    }

    /// Runs `work` on an idle stream, at once, although this thread may be capturing.
    pub(crate) fn outside_capture<R>(&self, work: impl FnOnce(&Stream) -> Result<R>) -> Result<R> {
        scope::ignoring_captures(|| work(&self.spare_stream()?))
    }
}

impl Stream {
    fn own(context: &Context, timeline: Arc<Timeline>, held_by: HeldBy) -> Self {
        Self {
            inner: Inner::new(context, timeline, held_by),
            is_borrowed: false,
        }
    }

    /// Returns the first handle to a new stream of ours.
    pub(crate) fn listed(context: &Context, timeline: Arc<Timeline>) -> Self {
        let (address, stream) = (
            timeline.raw().addr(),
            Self::own(context, timeline, HeldBy::User),
        );
        (context.extension::<Handles>().streams).replace(address, &stream.inner);
        stream
    }

    /// Borrows a stream that another library made. It is never destroyed by this crate. Null means
    /// the legacy default stream. Handles to one stream share its [`id`](Self::id) and its order.
    /// A stream of a green context belongs to its GPU's primary context, like one of a [`Partition`](crate::Partition).
    ///
    /// # Safety
    /// `raw` must be a stream that is not destroyed before the result has been dropped. Its green context, if
    /// it has one, must also outlive the graphs that were captured on it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if it belongs to another context, and for a
    /// number that cannot be a pointer. One such is -1, by which DLPack's Python protocol means no stream.
    pub unsafe fn from_raw(context: &Context, raw: CUstream) -> Result<Self> {
        let _current = context.enter()?;
        let mut partition = None;
        let kind = if raw.is_null() || raw == CU_STREAM_LEGACY {
            StreamKind::Legacy
        } else if raw == CU_STREAM_PER_THREAD {
            StreamKind::PerThread
        } else {
            check_handle("stream", raw)?;
            // SAFETY: the caller vouches for the handle.
            let owner: CUcontext = unsafe { fetch!(|out| cuStreamGetCtx(raw, out)) }?;
            if owner != context.as_raw() {
                let stranger = || invalid!("the stream does not belong to {context:?}");
                // SAFETY: as above.
                partition = Some(unsafe { context.partition_of(raw) }?.ok_or_else(stranger)?);
            }
            StreamKind::Borrowed
        };
        let new = || {
            // SAFETY: the caller keeps the stream alive until its timeline is closed.
            let timeline = unsafe {
                context
                    .extension::<Timelines>()
                    .add(context, raw, kind, partition)
            };
            Inner::new(context, timeline, HeldBy::User)
        };
        let inner = match kind {
            StreamKind::PerThread => new(),
            _ => context
                .extension::<Handles>()
                .streams
                .get_or_make(raw.addr(), new),
        };
        Ok(Self {
            inner,
            is_borrowed: true,
        })
    }
}
