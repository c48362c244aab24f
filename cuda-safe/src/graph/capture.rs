//! Beginning a capture, its options, and ending it.

use super::Graph;
use super::session::Session;
use crate::driver::scope;
use crate::order::{Recording, Temporaries};
use crate::stream::Abort;
use crate::{Error, Result, Stream};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

/// A capture in progress, from [`Stream::begin_capture`]. Dropping it aborts the capture.
///
/// Until it ends, whatever this thread queues on its streams is recorded and not run, through any handle
/// to them. Other threads' calls on those streams fail with [`Error::Capture`], unless they are
/// [allowed](Self::allow_other_threads). So does any other work of this thread that conflicts with what has been recorded, since it would run first.
///
/// In the graph, a generated kernel, a copy or a fill waits only for the work that it conflicts with. So what is written
/// on one stream runs side by side where it can, and gives the same results.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let input = stream.upload(&[1, 2, 3])?;
///
/// let capture = stream.begin_capture()?;
/// let temporary = stream.upload(&input)?;
/// let output = stream.upload(temporary.region(1..)?)?;
/// drop(temporary);
/// let graph = capture.end()?;
///
/// assert_eq!(stream.download(&output)?, [0, 0]); // nothing has run yet
/// stream.replay(&graph)?;
/// assert_eq!(stream.download(&output)?, [2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[must_use = "dropping it aborts the capture"]
pub struct Capture {
    pub(super) session: Arc<Session>,
    _this_thread: PhantomData<*mut ()>,
}

/// Memory for the temporaries of several graphs that never need to run at once, such as one for each batch
/// size. A clone is another handle to it.
///
/// Replays that share it take turns. It grows to little more than the largest capture needs if that one comes first,
/// and is freed with its last handle and its last graph. See [`Capture::share_temporaries`].
#[derive(Clone)]
pub struct GraphPool(pub(super) Arc<Temporaries>);

impl GraphPool {
    /// Returns an empty pool.
    pub fn new() -> Self {
        Self(Arc::new(Temporaries::shared()))
    }

    /// Returns how many bytes it holds.
    pub fn size(&self) -> usize {
        self.0.bytes()
    }
}

impl Default for GraphPool {
    fn default() -> Self {
        Self::new()
    }
}

impl Stream {
    /// Begins to record what this thread queues on the stream.
    ///
    /// # Errors
    /// [`Error::Capture`] for a default stream, for one that is being captured, and
    /// for one with an open loan or another thread's blocking call.
    #[doc(alias = "cuStreamBeginCapture")]
    pub fn begin_capture(&self) -> Result<Capture> {
        Capture::begin(self, Recording::new(), false)
    }

    /// Records what `record` queues on the stream, and returns the graph with what `record` returned. It is
    /// [`begin_capture`](Self::begin_capture) and [`Capture::end`] in one call.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
    /// let input = stream.upload(&[1, 2, 3])?;
    ///
    /// let (graph, output) = stream.capture(|_| stream.upload(&input))?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [1, 2, 3]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of the two calls, and the closure's, which may be of your own type. Where nothing else tells that type, end
    /// the closure with `anyhow::Ok(value)` or `Ok::<_, Error>(value)`.
    pub fn capture<R, E: From<Error>>(
        &self,
        record: impl FnOnce(&Capture) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let capture = self.begin_capture()?;
        let result = record(&capture)?;
        Ok((capture.end()?, result))
    }
}

impl Capture {
    pub(super) fn begin(
        origin: &Stream,
        recording: Arc<Recording>,
        is_joined: bool,
    ) -> Result<Self> {
        Ok(Self {
            session: Session::begin(origin, recording, is_joined)?,
            _this_thread: PhantomData,
        })
    }

    /// Captures another stream too, which may be of another context. The streams are ordered among
    /// themselves as usual, and its work comes after what the first stream has so far.
    ///
    /// # Errors
    /// As for [`Stream::begin_capture`]. The capture goes on without it.
    pub fn add_stream(&self, stream: &Stream) -> Result<()> {
        self.session.add(stream)
    }

    /// Lets other threads queue work on its streams too, which is then recorded like this thread's.
    ///
    /// The end of the capture waits for their calls that are under way. Calls that come later run as usual, so let the
    /// threads finish first.
    pub fn allow_other_threads(&self) {
        self.session.recording.allow_guests();
    }

    /// Refuses this thread's other work until the capture ends, also where that does not conflict: calls on streams
    /// that have not been added, blocking calls, guards, and allocating pinned memory.
    ///
    /// Use it for code that you do not know, of which nothing should run once and be missing from the replays.
    pub fn refuse_other_work(&self) {
        self.session.recording.enter(true);
    }

    /// Lets the plain [launches](Stream::launch) and the loans that follow run beside other work of their stream, as
    /// generated kernels, copies and fills do anyway. Loans keep their order among themselves.
    ///
    /// # Safety
    /// Each of them must touch only the memory that it is given, and write only what is borrowed mutably. Nothing else may
    /// rely on their order in the stream: no address inside a value or a table, no `__device__` variable of a bare cubin,
    /// and no other library's memory.
    pub unsafe fn trust_claims(&self) {
        self.session.recording.trust_claims();
    }

    /// Takes the buffers that are allocated from now on from `pool`, to share their memory with other graphs.
    ///
    /// They must all be dropped before the capture ends. For the results, use [`Stream::keep_output`] or
    /// [`Stream::zeroed_output`].
    /// A pool serves one open capture at a time, and another's allocations fail meanwhile.
    pub fn share_temporaries(&self, pool: &GraphPool) {
        self.session.recording.share_temporaries(pool.0.clone());
    }

    /// Ends the capture, and returns its graph. To reuse an earlier one, see [`Graph::update`].
    ///
    /// # Errors
    /// [`Error::Capture`] if it has been aborted, if a loan that began in it is still
    /// open, or if a buffer from a [`GraphPool`] is still alive. The streams are usable again in any case.
    #[doc(alias("cuStreamEndCapture", "cuGraphInstantiate"))]
    pub fn end(self) -> Result<Graph> {
        Graph::new(self.session.end()?, &self.session.recording)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let session = self.session.clone();
        scope::run_or_defer(move || session.abort());
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").finish_non_exhaustive()
    }
}

impl fmt::Debug for GraphPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphPool")
            .field("size", &self.size())
            .finish()
    }
}
