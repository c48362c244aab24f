//! Capturing work once, and replaying it.

mod capture;
mod streams;

pub use streams::CaptureStreams;

use crate::context::Owned;
use crate::driver::scope;
use crate::driver::{Handle, call, fetch, retry_once};
use crate::error::invalid;
use crate::memory::Object;
use crate::order::{Recording, Replays, Resource};
use capture::Capture;

use crate::{Context, Result, Stream};
use cuda_sys::{CUgraphExec, CUgraphExec_st};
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
    replays: Replays,
    resource: Arc<Resource>,
    exec: Handle<CUgraphExec_st>,
    /// Dropped after the graph that names it.
    _memory: Vec<Arc<Resource>>,
    /// Every context that the graph's nodes can name.
    contexts: Vec<Context>,
}

impl Graph {
    /// Records what `record` queues on the streams that it is given, and runs none of it.
    ///
    /// The streams may be of different contexts, and are ordered among themselves as usual. If the
    /// closure fails or panics, the capture ends and the streams are usable again.
    ///
    /// # Errors
    /// The closure's, which [`Error::other`](crate::Error::other) can make from any. [`Error::Capture`](crate::Error::Capture) for a default stream.
    /// Inside the closure these fail with [`Error::Capture`](crate::Error::Capture): allocating, blocking, host slices, copies
    /// with options, callbacks, replays, and any call on a stream that is not being captured.
    #[doc(alias("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiate"))]
    pub fn capture<S: CaptureStreams>(
        streams: S,
        record: impl FnOnce(&S::Lent) -> Result<()>,
    ) -> Result<Self> {
        let streams = streams.list();
        let no_stream = || invalid!("a capture needs at least one stream");
        let origin = *streams.first().ok_or_else(no_stream)?;
        let mut capture = Capture::new(origin);
        let recording = Arc::new(Recording::default());
        capture.begin(&streams, &recording)?;
        let lent = S::lend(&capture.lent).ok_or_else(no_stream)?;
        scope::set_capturing(true, || record(lent))?;
        for forked in &capture.lent[1..] {
            capture.lent[0].wait(&forked.record_event()?)?;
        }

        let resources = recording.resources();
        let mut contexts = Vec::new();
        let of_memory = resources.iter().map(|resource| &resource.context);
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
        let graph = Self::new(origin.context(), Handle(exec?), &recording, contexts);
        destroyed.map(|()| graph)
    }

    fn new(
        context: &Context,
        exec: Handle<CUgraphExec_st>,
        recording: &Recording,
        contexts: Vec<Context>,
    ) -> Self {
        let named = contexts.clone();
        let resource = Object::track(context, move |_| {
            let exec = exec;
            // Its nodes are stale once any of their contexts is. It then goes with its own context.
            named
                .iter()
                .try_for_each(|context| retry_once(|| context.check()))?;
            // SAFETY: the graph is ours, its last replay has finished, and its contexts are alive.
            unsafe { call!(cuGraphExecDestroy(exec.0)) }
        });
        Self {
            replays: recording.replays(&resource),
            _memory: recording.resources(),
            resource,
            exec,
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
        drop(self.replays);
        Owned::close_shared(self.resource)
    }
}

impl Stream {
    /// Queues everything that `graph` recorded.
    ///
    /// # Errors
    /// [`Error::HostGuard`](crate::Error::HostGuard) while the host holds a conflicting guard on pinned memory that it uses.
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the stream is not in [`Graph::context`]. [`Error::Capture`](crate::Error::Capture) if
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
        let _replay = graph.replays.order(&queue)?;
        // SAFETY: all that the graph uses is alive and ordered, and `_replay` keeps other threads out.
        unsafe { call!(cuGraphLaunch(graph.exec.0, queue.raw())) }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("context", self.context())
            .finish_non_exhaustive()
    }
}
