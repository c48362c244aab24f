//! Queueing a graph.

use super::Graph;
use crate::args::Whole;
use crate::driver::call;
use crate::error::invalid;
use crate::order::{Mode, Narrowed, Queue};
use crate::{Context, Partial, Result, Stream};
use cuda_safe_trace::record::Activity;
use std::sync::atomic::Ordering;

impl Stream {
    /// Queues everything that `graph` recorded.
    ///
    /// # Errors
    /// [`Error::HostGuard`](crate::Error::HostGuard) while the host holds a conflicting guard on pinned memory that it uses.
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the stream is not in [`Graph::context`]. [`Error::Capture`](crate::Error::Capture) if
    /// the stream is being captured.
    #[doc(alias = "cuGraphLaunch")]
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        self.launch_graph(graph, &Narrowed::default())
    }

    /// Like [`replay`](Self::replay), where this replay touches only some parts of some of its memory.
    ///
    /// A graph that finds its pages in a table has to be captured with the whole cache. With this call, other streams
    /// can use the other pages meanwhile. Memory that no `Partial` is made of is claimed as it was captured. So is
    /// a buffer that the capture has allocated, since its temporaries may have had the same place.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// use cuda_safe::{DeviceBuffer, Graph, Partial, Result, Stream};
    ///
    /// fn decode(stream: &Stream, step: &Graph, cache: &mut DeviceBuffer<f32>, pages: &[usize]) -> Result<()> {
    ///     let elements = |page: &usize| page * 4096..(page + 1) * 4096;
    ///     let parts = Partial::new(cache).reads(pages.iter().map(elements))?.writes(pages.last().map(elements))?;
    ///     // SAFETY: the table that the graph reads lists just these pages, and it appends to the last.
    ///     unsafe { stream.replay_partial(step, &[parts]) }
    /// }
    /// ```
    ///
    /// # Safety
    /// Of the memory that each [`Partial`] is made of, this replay must touch only the parts, and write only those that
    /// are added as written.
    ///
    /// # Errors
    /// Also [`Error::InvalidArgument`](crate::Error::InvalidArgument) for memory that the graph does not use.
    #[track_caller]
    pub unsafe fn replay_partial<M: Whole>(
        &self,
        graph: &Graph,
        partials: &[Partial<M>],
    ) -> Result<()> {
        let all = partials.iter().filter_map(|partial| {
            Some((partial.whole.whole().claim(Mode::Read)?, &partial.parts[..]))
        });
        self.launch_graph(graph, &graph.replays.narrow(all)?)
    }

    /// Sends `graph` to the GPU and runs nothing, which spares its first replay that time. It is ordered like a replay.
    ///
    /// # Errors
    /// Those of [`replay`](Self::replay).
    #[doc(alias = "cuGraphUpload")]
    pub fn prepare_replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: the graph is alive, and other threads are kept out.
        let upload = |queue: &Queue<'_>| unsafe {
            call!(cuGraphUpload(
                graph.exec.plain(&graph.template)?,
                queue.raw()
            ))
        };
        self.order_graph(graph, &Narrowed::default(), upload)
    }

    #[inline(always)]
    #[track_caller]
    fn launch_graph(&self, graph: &Graph, narrowed: &Narrowed) -> Result<()> {
        let launch = |queue: &Queue<'_>| match graph.exec.plain.load(Ordering::Relaxed) {
            // SAFETY: all that the graph uses is alive and ordered, and other threads are kept out.
            exec if !queue.is_watched && !exec.is_null() => unsafe {
                call!(cuGraphLaunch(exec, queue.raw()))
            },
            _ => (graph.exec).launch(&graph.template, queue, Activity::Replay(graph.name.get())),
        };
        self.order_graph(graph, narrowed, launch)
    }

    /// The benchmark `replay` rests on the inlining.
    #[inline(always)]
    #[track_caller]
    fn order_graph(
        &self,
        graph: &Graph,
        narrowed: &Narrowed,
        work: impl Fn(&Queue<'_>) -> Result<()>,
    ) -> Result<()> {
        let queue = self.enter()?;
        queue.refuse_in_capture(
            "a graph cannot be replayed into a capture; queue its operations instead",
        )?;
        (graph.contexts.iter())
            .filter(|&context| context != self.context())
            .try_for_each(Context::check)?;
        if graph.context() != self.context() {
            return Err(invalid!(
                "a graph{} of {:?} cannot be replayed in {:?}",
                graph.name.aside(),
                graph.context(),
                self.context()
            ));
        }
        if graph.is_broken {
            return Err(invalid!(
                "the graph's{} last update failed in the driver; update it again",
                graph.name.aside()
            ));
        }
        // The driver takes memory to upload a graph, which its first replay does too.
        self.context().with_room(
            None,
            #[inline(always)]
            || {
                let _replay = graph.replays.order(&queue, narrowed)?;
                work(&queue)
            },
        )
    }
}
