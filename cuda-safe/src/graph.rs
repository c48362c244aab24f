//! Capturing work once, and replaying it.

use crate::context::Owned;
use crate::driver::scope::Capturing;
use crate::driver::{Handle, call, fetch, persist};
use crate::error::invalid;
use crate::order::{Claim, Mode, Place, Purpose, Recording, Resource, Usage};
use crate::stream::Kind;
use crate::{Context, Error, Result, Stream};
use cuda_sys::{CUgraph, CUgraphExec, CUgraphExec_st, CUstreamCaptureMode, CUstreamCaptureStatus};
use std::fmt;
use std::sync::Arc;

/// Recorded copies, fills and launches, which one call replays.
///
/// The graph keeps alive the memory and the kernels that it uses. A replay is ordered against other
/// work like any operation.
///
/// ```
/// # cuda_safe_sim::install();
/// use cuda_safe::{Device, Graph};
///
/// let context = Device::get(0)?.primary_context()?;
/// let (mut left, mut right) = (context.new_stream()?, context.new_stream()?);
/// let (mut input, mut output) = (left.zeroed::<u32>(4)?, left.zeroed::<u32>(8)?);
///
/// let graph = Graph::capture([&mut left, &mut right], |[left, right]| {
///     left.copy(output.region_mut(..4)?, &input)?;
///     right.fill(output.region_mut(4..)?, 7)
/// })?;
/// right.copy(&mut input, &[1, 2, 3, 4])?;
/// left.replay(&graph)?;
/// assert_eq!(right.download(&output)?, [1, 2, 3, 4, 7, 7, 7, 7]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Graph {
    resource: Arc<Resource>,
    exec: Handle<CUgraphExec_st>,
    usage: Vec<Usage>,
    /// Every context that the graph's nodes can name.
    contexts: Vec<Context>,
}

/// The streams of a capture, taken exclusively: `&mut Stream`, `[&mut Stream; N]`, `&mut [Stream]` or
/// `Vec<&mut Stream>`. The closure gets `&Stream`, `&[Stream; N]` or `&[Stream]`.
pub trait CaptureStreams: sealed::Streams {}

impl<S: sealed::Streams> CaptureStreams for S {}

mod sealed {
    use crate::Stream;

    pub trait Streams {
        type Lent: ?Sized;
        fn list(&self) -> Vec<&Stream>;
        fn lend(streams: &[Stream]) -> Option<&Self::Lent>;
    }

    impl Streams for &mut Stream {
        type Lent = Stream;
        fn list(&self) -> Vec<&Stream> {
            vec![self]
        }
        fn lend(streams: &[Stream]) -> Option<&Stream> {
            streams.first()
        }
    }

    impl<const N: usize> Streams for [&mut Stream; N] {
        type Lent = [Stream; N];
        fn list(&self) -> Vec<&Stream> {
            self.iter().map(|stream| &**stream).collect()
        }
        fn lend(streams: &[Stream]) -> Option<&[Stream; N]> {
            streams.try_into().ok()
        }
    }

    impl Streams for Vec<&mut Stream> {
        type Lent = [Stream];
        fn list(&self) -> Vec<&Stream> {
            self.iter().map(|stream| &**stream).collect()
        }
        fn lend(streams: &[Stream]) -> Option<&[Stream]> {
            Some(streams)
        }
    }

    impl Streams for &mut [Stream] {
        type Lent = [Stream];
        fn list(&self) -> Vec<&Stream> {
            self.iter().collect()
        }
        fn lend(streams: &[Stream]) -> Option<&[Stream]> {
            Some(streams)
        }
    }
}

impl Graph {
    /// Records what `record` queues on the streams that it is given, and runs none of it.
    ///
    /// The streams may be of different contexts, and are ordered among themselves as usual. If the
    /// closure fails or panics, the capture ends and the streams are usable again.
    ///
    /// # Errors
    /// The closure's, which [`Error::other`] can make from any. [`Error::Capture`] for a default stream.
    /// Inside the closure these fail with [`Error::Capture`]: allocating, blocking, host slices, copies
    /// with options, callbacks, replays, and any call on a stream that is not being captured.
    #[doc(alias("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiate"))]
    pub fn capture<S: CaptureStreams>(
        streams: S,
        record: impl FnOnce(&S::Lent) -> Result<()>,
    ) -> Result<Self> {
        let streams = streams.list();
        let no_stream = || invalid!("a capture needs at least one stream");
        let origin = *streams.first().ok_or_else(no_stream)?;
        let mut capture = Capture {
            origin,
            sealed: Vec::new(),
            lent: Vec::new(),
            counted: Vec::new(),
            open: false,
        };
        let recording = Arc::new(Recording::default());
        capture.begin(&streams, &recording)?;
        {
            let _capturing = Capturing::begin();
            record(S::lend(&capture.lent).ok_or_else(no_stream)?)?;
        }
        for forked in &capture.lent[1..] {
            capture.lent[0].wait(&forked.record_event()?)?;
        }

        let usage = recording.usage();
        let mut contexts = Vec::new();
        let of_memory = usage.iter().map(|usage| &usage.claim().resource.context);
        for context in streams
            .iter()
            .map(|stream| stream.context())
            .chain(of_memory)
        {
            if !contexts.contains(context) {
                context.check()?;
                contexts.push(context.clone());
            }
        }
        let _current = origin.context().enter()?;
        let template = capture.end()?;
        // SAFETY: the capture made the template, and the contexts that it names are alive.
        let exec: Result<CUgraphExec> =
            unsafe { fetch!(|out| cuGraphInstantiateWithFlags(out, template, 0)) };
        // SAFETY: the template is ours, and the executable graph does not refer to it.
        let destroyed = unsafe { call!(cuGraphDestroy(template)) };
        let graph = Self::new(origin.context(), Handle(exec?), usage, contexts);
        destroyed.map(|()| graph)
    }

    fn new(
        context: &Context,
        exec: Handle<CUgraphExec_st>,
        usage: Vec<Usage>,
        contexts: Vec<Context>,
    ) -> Self {
        let named = contexts.clone();
        let resource = Resource::track(context, Place::Opaque, 0, move |current| {
            let exec = exec;
            // Its nodes are stale once any of their contexts is. It then goes with its own context.
            named
                .iter()
                .try_for_each(|context| persist(|| context.check()))?;
            // SAFETY: the graph is ours, its last replay has finished, and its contexts are alive.
            current.map_or(Ok(()), |_| unsafe { call!(cuGraphExecDestroy(exec.0)) })
        });
        Self {
            resource,
            exec,
            usage,
            contexts,
        }
    }

    /// Returns the context of the capture's first stream, in which it is replayed.
    pub fn context(&self) -> &Context {
        &self.resource.context
    }

    /// Returns the driver's handle, which stays valid while `self` lives. A launch through it is not
    /// ordered.
    pub fn as_raw(&self) -> CUgraphExec {
        self.exec.0
    }

    /// Drops the graph, and returns any failure that a drop would only log. Both wait for the last
    /// replay.
    pub fn close(self) -> Result<()> {
        Owned::close_shared(self.resource)
    }
}

impl Stream {
    /// Queues everything that `graph` recorded.
    ///
    /// # Errors
    /// [`Error::HostGuard`] while the host holds a conflicting guard on pinned memory that it uses.
    /// [`Error::InvalidArgument`] if the stream is not in [`Graph::context`]. [`Error::Capture`] if
    /// the stream is being captured.
    #[doc(alias = "cuGraphLaunch")]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let queue = self.enter()?;
        queue.refuse_in_capture(
            "a graph cannot be replayed into a capture; queue its operations instead",
        )?;
        graph
            .contexts
            .iter()
            .filter(|&context| context != self.context())
            .try_for_each(Context::check)?;
        if graph.context() != self.context() {
            return Err(invalid!(
                "a graph of {:?} cannot be replayed in {:?}",
                graph.context(),
                self.context()
            ));
        }
        let itself = Claim::whole(&graph.resource, Mode::Use);
        let claims: Vec<_> = graph
            .usage
            .iter()
            .map(Usage::claim)
            .chain([itself])
            .collect();
        // SAFETY: all that the graph uses is alive and claimed, and its own lock keeps other threads out.
        queue.ordered(&claims, Purpose::Replay, |_| unsafe {
            call!(cuGraphLaunch(graph.exec.0, queue.raw()))
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("context", self.context())
            .finish_non_exhaustive()
    }
}

/// A capture in progress. Dropping it undoes whatever `begin` has done.
struct Capture<'a> {
    origin: &'a Stream,
    sealed: Vec<&'a Stream>,
    lent: Vec<Stream>,
    counted: Vec<crate::context::Counted>,
    open: bool,
}

impl<'a> Capture<'a> {
    fn begin(&mut self, streams: &[&'a Stream], recording: &Arc<Recording>) -> Result<()> {
        for &stream in streams {
            let queue = stream.enter()?;
            if matches!(stream.timeline().kind(), Kind::Legacy | Kind::PerThread) {
                return Err(Error::Capture(
                    "a default stream cannot be captured; use Context::new_stream",
                ));
            }
            // Loading code may synchronize the context, which must not happen later.
            crate::copy::preload(&queue);
            stream.timeline().seal(queue.current())?;
            self.sealed.push(stream);
            self.counted.push(stream.context().count_capture());
            // SAFETY: `self` borrows the stream for longer than it holds the result.
            self.lent
                .push(unsafe { stream.for_capture(recording.clone()) });
        }
        {
            let _current = self.origin.context().enter()?;
            // We refuse what a capture cannot hold, and the stricter modes would also fail harmless drops.
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            // SAFETY: the stream is alive, borrowed exclusively, and sealed against other threads.
            unsafe { call!(cuStreamBeginCapture_v2(self.origin.raw(), mode)) }?;
            self.open = true;
        }
        if self.lent.len() > 1 {
            let fork = self.lent[0].record_event()?;
            self.lent[1..]
                .iter()
                .try_for_each(|stream| stream.wait(&fork))?;
        }
        Ok(())
    }

    /// Ends the capture on all its streams. The origin's context must be current.
    fn end(&mut self) -> Result<CUgraph> {
        // SAFETY: the stream is alive, and we began its capture.
        let template = unsafe { fetch!(|out| cuStreamEndCapture(self.origin.raw(), out)) };
        // SAFETY: the stream is alive. Most failures end the capture too.
        let status = || unsafe { fetch!(|out| cuStreamIsCapturing(self.origin.raw(), out)) };
        self.open = template.is_err()
            && !matches!(
                status(),
                Ok(CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
            );
        template
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        let origin = self.origin;
        if self.open
            && let Ok(_current) = persist(|| origin.context().enter())
            && let Ok(template) = self
                .end()
                .or_else(|error| if self.open { self.end() } else { Err(error) })
        {
            // SAFETY: the template is ours, and nothing else has seen it.
            if let Err(error) = unsafe { call!(cuGraphDestroy(template)) } {
                log::warn!("could not release an abandoned capture: {error}");
            }
        }
        if !self.open {
            self.sealed
                .iter()
                .for_each(|stream| stream.timeline().unseal());
        }
    }
}
