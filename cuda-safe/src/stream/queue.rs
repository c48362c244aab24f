//! A stream that has been checked and is ready to take work.

use super::{Kind, Stream, farewell};
use crate::context::Current;
use crate::driver::{fetch, lock, scope};
use crate::{Error, Result};
use cuda_sys::{CUstream, CUstreamCaptureStatus};
use std::sync::MutexGuard;
use std::thread::{self, ThreadId};

/// Proof that a stream's context is alive and current.
pub(crate) struct Queue<'s> {
    stream: &'s Stream,
    _turn: Option<MutexGuard<'s, Option<ThreadId>>>,
    current: Current,
}

impl Stream {
    /// Starts a call on the stream. It must not be called again until the result is dropped.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<Queue<'_>> {
        let queue = Queue {
            stream: self,
            _turn: None,
            current: self.context().enter()?,
        };
        let is_ordinary = !self.timeline().kind().is_foreign() && !scope::is_recording();
        if is_ordinary {
            Ok(queue)
        } else {
            self.enter_with_care(queue)
        }
    }

    fn enter_with_care<'s>(&'s self, mut queue: Queue<'s>) -> Result<Queue<'s>> {
        if queue.is_capturing() {
            return Ok(queue);
        }
        if scope::is_recording() {
            return Err(Error::Capture(
                "this stream is not part of the capture, so its work would run now and never be replayed; \
                 pass it to Graph::capture, or make the call before or after the capture",
            ));
        }
        // SAFETY: the context is current, and the lender keeps the stream alive.
        let status: CUstreamCaptureStatus =
            unsafe { fetch!(|out| cuStreamIsCapturing(self.raw(), out)) }?;
        if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            return Err(Error::Capture(
                "another library is capturing this stream, and its replays would not be ordered; use Graph::capture",
            ));
        }
        let timeline = self.timeline();
        if timeline.kind() != Kind::PerThread {
            return Ok(queue);
        }
        // The handle means another stream on each thread. Chaining them makes it one timeline.
        let mut turn = lock(&self.inner.turn);
        let me = Some(thread::current().id());
        if *turn != me && timeline.wait_for(timeline, timeline.queued(), &queue.current)? {
            queue.queued(false);
        }
        *turn = me;
        queue._turn = Some(turn);
        Ok(queue)
    }
}

impl<'s> Queue<'s> {
    #[inline]
    pub(crate) fn stream(&self) -> &'s Stream {
        self.stream
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.stream.raw()
    }

    #[inline]
    pub(crate) fn current(&self) -> &Current {
        &self.current
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> bool {
        self.stream.capture().is_some()
    }

    #[inline]
    pub(crate) fn refuse_in_capture(&self, why: &'static str) -> Result<()> {
        if self.is_capturing() {
            Err(Error::Capture(why))
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(crate) fn check_may_block(&self) -> Result<()> {
        self.refuse_in_capture(scope::BLOCKS_IN_CAPTURE)
            .and_then(|()| scope::check_may_block())
    }

    /// Numbers the operation that was just queued, and records an event after it if `mark`.
    #[inline]
    pub(crate) fn queued(&self, mark: bool) -> u64 {
        let timeline = self.stream.timeline();
        let seq = timeline.tick();
        if mark || timeline.kind().is_foreign() {
            self.mark(seq);
        }
        seq
    }

    fn mark(&self, seq: u64) {
        let timeline = self.stream.timeline();
        // The work is queued, and whatever stops this will fail the next call too.
        let _ = timeline.cover(seq, &self.current);
        if timeline.kind() == Kind::PerThread {
            farewell::wait_at_exit(timeline, seq);
        }
    }

    /// Returns a guard that drains the stream if a panic, in a logger say, unwinds past it.
    pub(crate) fn drain_on_unwind(&self) -> impl Sized {
        struct Guard<'q>(&'q Queue<'q>);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if thread::panicking() {
                    let _ = self.0.drain();
                }
            }
        }
        Guard(self)
    }

    /// Blocks until the stream has stopped using all memory, also when this fails.
    pub(crate) fn drain(&self) -> Result<()> {
        self.stream.timeline().drain(&self.current)
    }
}
