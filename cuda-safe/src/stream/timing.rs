//! The time of single operations.

use super::Stream;
use crate::Result;
use crate::context::Owned;
use crate::order::Timer;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The time on the GPU of some operations, from [`Stream::time`].
pub struct Timing(Arc<Owned<Timer>>);

impl Stream {
    /// Times the operations that `work` queues on this stream from this thread, without their waits for other streams.
    ///
    /// It does not block. In a capture, each replay times them anew.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
    /// let mut buffer = stream.zeroed::<f32>(1 << 16)?;
    ///
    /// let (timing, ()) = stream.time(|| stream.fill(&mut buffer, 1.0))?;
    /// println!("the fill took {:?}", timing.elapsed()?);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of `work`. Its operations get [`Error::Capture`](crate::Error::Capture) inside a loop or a branch.
    pub fn time<R, E>(&self, work: impl FnOnce() -> Result<R, E>) -> Result<(Timing, R), E> {
        let (timer, result) = Timer::run(self.context(), self.id(), work);
        Ok((Timing(timer), result?))
    }
}

impl Timing {
    /// Waits for the operations, and returns the sum of their times. If they were captured, it is that of the graph's
    /// latest replay that had them: an [update](crate::Graph::update) needs a new timing. Each includes the few
    /// microseconds that the GPU takes to start it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if there were none, or if their graph has not been replayed.
    pub fn elapsed(&self) -> Result<Duration> {
        self.0.elapsed()
    }
}

impl fmt::Debug for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timing").finish_non_exhaustive()
    }
}
