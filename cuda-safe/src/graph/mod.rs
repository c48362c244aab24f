//! Capturing work once, and replaying it.

mod capture;
mod join;
mod session;
mod template;

pub use capture::{Capture, GraphPool};

use crate::context::Owned;
use crate::driver::{Handle, call};
use crate::error::invalid;
use crate::order::{GraphMemory, Mode, Recording, Replays, Resource};
use crate::{Context, Error, Result, Source, Stream};
use cuda_sys::{CUgraphExec, CUgraphExec_st};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use template::Template;

/// Recorded copies, fills and launches, which one call replays.
///
/// The graph keeps alive the memory and the kernels that it uses. A replay is ordered against other
/// work like any operation. It comes from [`Stream::capture`] or a [`Capture`].
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let (left, right) = (context.new_stream()?, context.new_stream()?);
/// let (mut input, mut output) = (left.zeroed::<u32>(4)?, left.zeroed::<u32>(8)?);
///
/// let (graph, ()) = left.capture(|capture| {
///     capture.add_stream(&right)?;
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
    template: Template,
    exec: Handle<CUgraphExec_st>,
    resource: Arc<Resource>,
    /// Dropped after the graphs that name it.
    _memory: GraphMemory,
    /// Every context that it has named since it was instantiated.
    contexts: Vec<Context>,
    /// An update has failed in a way that may have left it half done.
    is_broken: bool,
}

impl Graph {
    fn instantiate(template: Template, recording: &Recording) -> Result<Self> {
        let exec = Handle(template.contexts[0].with_room(None, || template.instantiate())?);
        // SAFETY: `track` passes the graph, once.
        let resource = template::track(&template.contexts, exec, |raw| unsafe {
            call!(cuGraphExecDestroy(raw))
        });
        let mut replays = Replays::default();
        let _memory = recording.give_to(&mut replays, &resource);
        Ok(Self {
            replays,
            _memory,
            contexts: template.contexts.clone(),
            is_broken: false,
            template,
            exec,
            resource,
        })
    }

    /// Ends `capture`, and makes this graph replay that from now on. That saves instantiating a new one.
    ///
    /// The capture must have the same operations in the same order, and may have other scalars, buffers
    /// and grids. Replays that are queued already run as they were, and keep their memory.
    ///
    /// Buffers that the new capture allocates are new ones, so the first capture's outputs are no longer
    /// written. To keep one output across updates, allocate it before the captures.
    ///
    /// The driver cannot move a strided copy of an array, of more than 64 KiB of pinned memory, or between
    /// contexts. Give such a copy the same places each time, or leave it out of the graph. If it permutes or
    /// steps an array, it has a temporary, and both captures must [share theirs](Capture::share_temporaries).
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
    /// let (mut old, mut new) = (stream.zeroed::<u32>(2)?, stream.zeroed::<u32>(2)?);
    /// let (mut graph, ()) = stream.capture(|_| stream.fill(&mut old, 1))?;
    ///
    /// let capture = stream.begin_capture()?;
    /// stream.fill(&mut new, 2)?;
    /// graph.update(capture)?;
    /// assert!(graph.uses(&new) && !graph.uses(&old));
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::GraphChanged`] if the shape differs, and those of [`Capture::end`]. The graph is then as it
    /// was. After a failure of the driver in the update itself, it cannot be replayed until one succeeds.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, capture: Capture) -> Result<()> {
        let template = capture.session.end()?;
        self.contexts.iter().try_for_each(Context::check)?;
        let is_known = |context| self.contexts.contains(context);
        if template.contexts[0] != *self.context() || !template.contexts.iter().all(is_known) {
            return Err(Error::GraphChanged("it uses another context"));
        }
        let context = &self.resource.context;
        context.with_room(None, || {
            let _current = context.enter()?;
            // SAFETY: the graph is alive, as its contexts are, and `&mut self` keeps replays away.
            let updated = unsafe { template.update(self.exec.0, &self.template) };
            if !matches!(updated, Err(Error::GraphChanged(_))) {
                self.is_broken = updated.is_err();
            }
            updated
        })?;
        self.template = template;
        self._memory = (capture.session.recording).give_to(&mut self.replays, &self.resource);
        Ok(())
    }

    /// Returns whether a replay reads or writes any element of `memory`.
    ///
    /// A graph goes on using the memory that it was captured with. After `x = bigger`, this says that it has
    /// to be updated.
    pub fn uses<T>(&self, memory: impl Source<T>) -> bool {
        (memory.into_source().claim(Mode::Read)).is_some_and(|claim| self.replays.touch(&claim))
    }

    /// Writes the graph's operations and their order to a file, in the DOT language of Graphviz.
    ///
    /// # Errors
    /// [`Error::Io`] if the file cannot be created.
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn write_dot(&self, path: impl AsRef<Path>) -> Result<()> {
        self.template.write_dot(path.as_ref())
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
        Owned::close_shared(self.resource).and(Owned::close_shared(self.template.resource))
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
        if graph.is_broken {
            return Err(invalid!(
                "the graph's last update failed in the driver; update it again"
            ));
        }
        // The driver uploads a graph at its first replay. The benchmark `replay` rests on the inlining.
        self.context().with_room(
            None,
            #[inline(always)]
            || {
                let _replay = graph.replays.order(&queue)?;
                // SAFETY: all that the graph uses is alive and ordered, and `_replay` keeps other threads out.
                unsafe { call!(cuGraphLaunch(graph.exec.0, queue.raw())) }
            },
        )
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("context", self.context())
            .finish_non_exhaustive()
    }
}
