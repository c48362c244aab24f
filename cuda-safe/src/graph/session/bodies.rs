//! Moving a capture's streams into the body of a loop or a branch, and back.
//!
//! The driver's capture is ended and begun anew on the same streams. With helper streams, a library that has been given
//! a stream's handle would queue its work outside the body.

use super::{ABORTED, RELAXED, Session, Streams};
use crate::driver::scope::Deferring;
use crate::driver::{Handle, call, fetch};
use crate::memory::OUTLIVES_BODY;
use crate::order::{Node, Phase, Recording, dependencies};
use crate::sync::{lock, lock_unless_forked};
use crate::{Error, Result, Stream};
use cuda_sys::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUgraph, CUgraphConditionalHandle, CUgraphConditionalNodeType,
    CUgraphNodeParams, CUgraphNodeType,
};
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// An open body.
pub(in crate::graph) struct Body {
    handle: CUgraphConditionalHandle,
    /// The graph around it, its node there, and the member on which that graph was being captured.
    outer: CUgraph,
    node: Node,
    outer_origin: usize,
}

impl Session {
    /// `decide` queues the kernel that sets the condition, on `stream`.
    pub(in crate::graph) fn begin_body(
        &self,
        stream: &Stream,
        node_type: CUgraphConditionalNodeType,
        decide: impl FnOnce(CUgraphConditionalHandle) -> Result<()>,
    ) -> Result<Body> {
        let (_deferring, _current) = (Deferring::begin(), stream.context().enter()?);
        let streams = &mut *lock(&self.streams);
        let (at, outer_origin) =
            (streams.position(stream).zip(streams.origin)).ok_or(Error::Capture(ABORTED))?;
        let (site, (outer, _)) = (streams.members[at].site.0, streams.graph_so_far()?);
        // SAFETY: the graph is being captured into, and the context is that of one of its streams.
        let handle =
            unsafe { fetch!(|out| cuGraphConditionalHandleCreate(out, outer, site, 0, 0)) }?;
        streams.join(at, &self.recording)?;
        decide(handle)?;
        let (outer, ends) = streams.pause(&self.recording)?;

        let mut parameters = CUgraphNodeParams {
            type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            ..Default::default()
        };
        parameters.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
            handle,
            type_: node_type,
            size: 1,
            phGraph_out: null_mut(),
            ctx: site,
        };
        let (list, len) = (ends.as_ptr().cast(), ends.len());
        // SAFETY: the nodes and the handle are of this graph. The call sets a pointer to the one body, which the node owns.
        let (node, inner) = unsafe {
            let node = fetch!(|out| cuGraphAddNode(out, outer, list, len, &mut parameters))?;
            (
                Node(node),
                *parameters.__bindgen_anon_1.conditional.phGraph_out,
            )
        };
        self.recording.begin_body();
        streams.resume(at, inner, &[], &self.recording)?;
        Ok(Body {
            handle,
            outer,
            node,
            outer_origin,
        })
    }

    /// `decide` is as for `begin_body`.
    pub(in crate::graph) fn end_body(
        &self,
        body: Body,
        decide: impl FnOnce(CUgraphConditionalHandle) -> Result<()>,
    ) -> Result<()> {
        let _deferring = Deferring::begin();
        self.check_no_loans()?;
        let streams = &mut *lock(&self.streams);
        streams.join(streams.origin()?, &self.recording)?;
        decide(body.handle)?;
        if self.recording.end_body() == Some(true) {
            return Err(Error::Capture(OUTLIVES_BODY));
        }
        streams.pause(&self.recording)?;
        streams.resume(body.outer_origin, body.outer, &[body.node], &self.recording)
    }

    /// Makes the capture refuse all work, and give no graph. It stays open, so that none of the caller's later work runs.
    pub(in crate::graph) fn fail(&self) {
        let _deferring = Deferring::begin();
        (lock_unless_forked(&self.streams).iter()).for_each(|it| it.join_body(&self.recording));
        self.recording.end();
    }
}

impl Streams {
    /// Returns the graph that is being captured into, and what its first stream depends on.
    fn graph_so_far(&self) -> Result<(CUgraph, Vec<Node>)> {
        // SAFETY: the stream is alive, and other threads have been dismissed.
        let found = unsafe { dependencies(self.members[self.origin()?].real.raw()) }?;
        (found.map(|(graph, ends)| (graph, ends.into_vec()))).ok_or(Error::Capture(
            "another library has invalidated the capture, or left it with edges that a loop or a branch cannot follow",
        ))
    }

    /// Prepares the end of a capture that is abandoned inside a body, which must not fail: see `Streams::end_capture`.
    pub(super) fn join_body(&self, recording: &Arc<Recording>) {
        if let (Some(origin), Some(_)) = (self.origin, self.outermost) {
            let _ = self.join(origin, recording);
        }
    }

    /// Ends the driver's capture. Returns its graph, and the nodes that all its work comes before.
    fn pause(&mut self, recording: &Arc<Recording>) -> Result<(CUgraph, Vec<Node>)> {
        recording.end_section()?;
        self.join(self.origin()?, recording)?;
        let (_, ends) = self.graph_so_far()?;
        (self.members.iter()).for_each(|member| member.recorded.end_recording(Phase::Excluded));
        let graph = self.end_capture()?;
        self.outermost.get_or_insert(Handle(graph));
        Ok((graph, ends))
    }

    /// Begins the driver's capture into `graph` behind some of its nodes, on all the streams that can take part.
    fn resume(
        &mut self,
        at: usize,
        graph: CUgraph,
        after: &[Node],
        recording: &Arc<Recording>,
    ) -> Result<()> {
        let origin = &self.members[at];
        let (_current, stream) = (origin.context.enter()?, origin.real.raw());
        let (list, len) = (after.as_ptr().cast(), after.len());
        // SAFETY: the stream is alive, its phase keeps others away, and the nodes are of the graph, which is ours.
        unsafe {
            call!(cuStreamBeginCaptureToGraph(
                stream,
                graph,
                list,
                null(),
                len,
                RELAXED
            ))
        }?;
        self.origin = Some(at);
        self.outermost.take_if(|outermost| outermost.0 == graph);
        self.taking_part()
            .for_each(|member| member.recorded.resume());
        (self
            .taking_part()
            .filter(|member| member.real.raw() != stream))
        .try_for_each(|member| member.follow(origin, recording))
    }
}
