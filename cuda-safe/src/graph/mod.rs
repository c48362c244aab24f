//! Capturing work once, and replaying it.

mod capture;
mod conditional;
mod executable;
mod join;
mod replay;
mod session;
mod template;

pub use capture::{Capture, GraphPool};
pub use conditional::Conditional;

use crate::context::Owned;
use crate::driver::scope::{Deferring, report};
use crate::order::{GraphMemory, Mode, Recording, Replays, Resource};
use crate::{Context, Result, Source};
use cuda_safe_trace::record::Name;
use cuda_sys::CUgraphExec;
use executable::Executable;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use template::Template;

/// Recorded copies, fills and launches, which one call replays.
///
/// The graph keeps alive the memory and the kernels that it uses. A replay is ordered against other
/// work like any operation. It comes from [`Stream::capture`](crate::Stream::capture) or a [`Capture`].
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
    exec: Arc<Executable>,
    resource: Arc<Resource>,
    /// Dropped after the graphs that name it.
    _memory: GraphMemory,
    /// Every context that it has named since it was instantiated.
    contexts: Vec<Context>,
    /// An update has failed in a way that may have left it half done.
    is_broken: bool,
    name: Name,
}

impl Graph {
    fn new(template: Template, recording: &Recording) -> Result<Self> {
        let (exec, resource) = template.instantiate()?;
        let mut replays = Replays::default();
        let _memory = recording.give_to(&mut replays, &resource);
        Ok(Self {
            replays,
            _memory,
            contexts: template.contexts.clone(),
            is_broken: false,
            name: Name::default(),
            template,
            exec,
            resource,
        })
    }

    /// Ends `capture`, and makes this graph replay that from now on. Replays that are queued already run as they were,
    /// and keep their memory.
    ///
    /// With the same operations in the same order, the driver can mostly change the graph in place, which is about ten
    /// times as quick as [`Capture::end`]. Otherwise it is instantiated anew, and [`as_raw`](Self::as_raw) changes. The log
    /// says which has happened and why, at the level `Debug`.
    ///
    /// Buffers that the new capture allocates are new ones, so the first capture's outputs are no longer
    /// written. To keep one output across updates, allocate it before the captures.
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
    /// Those of [`Capture::end`]. The graph is then as it was. If the driver has failed both to change it and to make a new
    /// one, it cannot be replayed until an update succeeds.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, capture: Capture) -> Result<()> {
        let template = capture.session.end()?;
        let (mut replaced, name) = (None, self.name.aside());
        if let Some(obstacle) = self.update_in_place(&template) {
            report!(
                Debug,
                "a graph{name} is instantiated anew for its update, because {obstacle}"
            );
            let (exec, resource) = template.instantiate()?;
            (self.exec, self.is_broken) = (exec, false);
            self.contexts.clone_from(&template.contexts);
            replaced = Some(std::mem::replace(&mut self.resource, resource));
        } else {
            report!(Debug, "a graph{name} is updated in place");
        }
        self.template = template;
        let memory = (capture.session.recording).give_to(&mut self.replays, &self.resource);
        if let Some(replaced) = replaced {
            // SAFETY: the driver lets the replays of a graph finish after it has been destroyed.
            unsafe { replaced.forget_uses() };
        }
        self._memory = memory;
        Ok(())
    }

    /// Returns why it could not.
    fn update_in_place(&mut self, template: &Template) -> Option<String> {
        let is_known = |context| self.contexts.contains(context);
        if template.contexts[0] != *self.context() || !template.contexts.iter().all(is_known) {
            return Some("it uses another context".into());
        }
        if self.is_broken {
            return Some("its last update has failed".into());
        }
        if let Err(error) = self.contexts.iter().try_for_each(Context::check) {
            return Some(format!("of a context that it has used: {error}"));
        }
        // SAFETY: the graph is alive, as its contexts are, and `&mut self` keeps replays away.
        let update = || self.untraced(|exec| unsafe { template.update(exec, &self.template) });
        let updated = self.context().with_room(None, update);
        self.is_broken = updated.is_err();
        updated.map_or_else(
            |error| Some(format!("the driver has failed: {error}")),
            |obstacle| obstacle.map(String::from),
        )
    }

    /// Runs `action` on the graph as it is without a trace, with its contexts checked and replays kept away.
    fn untraced<R>(&self, action: impl FnOnce(CUgraphExec) -> Result<R>) -> Result<R> {
        self.contexts.iter().try_for_each(Context::check)?;
        let (_deferring, _current) = (Deferring::begin(), self.context().enter()?);
        let _no_replay = self.replays.lock();
        self.exec.remove_twin(&self.template)?;
        action(self.exec.plain(&self.template)?)
    }

    /// Names the graph in [traces](crate::trace), errors, the log and DOT files.
    pub fn set_name(&self, name: &str) {
        self.name.set(name, 0);
    }

    /// Returns whether a replay reads or writes any element of `memory`.
    ///
    /// A graph goes on using the memory that it was captured with. After `x = bigger`, this says that it has
    /// to be updated.
    pub fn uses<T>(&self, memory: impl Source<T>) -> bool {
        (memory.into_source().claim(Mode::Read))
            .is_some_and(|claim| self.replays.find(&claim).is_some())
    }

    /// Writes the graph's operations and their order to a file, in the DOT language of Graphviz. Outside loops and
    /// branches, each has its stream, its place in the source, and what it reads and writes.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io) if the file cannot be created.
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn write_dot(&self, path: impl AsRef<Path>) -> Result<()> {
        self.untraced(|_| self.template.write_dot(path.as_ref(), &self.name))
    }

    /// Returns the context of the capture's first stream, in which it is replayed.
    pub fn context(&self) -> &Context {
        &self.resource.context
    }

    /// Returns the driver's handle, which stays valid until `self` is dropped or [updated](Self::update). A launch through
    /// it is not ordered.
    ///
    /// A trace needs to replace the handle of a graph that has a loop or a branch. So after this call, the replays of such
    /// a graph are traced only as a whole. If one has been traced before, and the driver fails to undo that, this returns null.
    pub fn as_raw(&self) -> CUgraphExec {
        self.exec
            .expose()
            .unwrap_or_else(|| self.untraced(Ok).unwrap_or(std::ptr::null_mut()))
    }

    /// Drops the graph, and returns any failure that a drop would only log. Both wait for the last
    /// replay.
    pub fn close(self) -> Result<()> {
        drop(self.replays);
        Owned::close_shared(self.resource).and(Owned::close_shared(self.template.resource))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("name", &self.name.get())
            .field("context", self.context())
            .finish_non_exhaustive()
    }
}
