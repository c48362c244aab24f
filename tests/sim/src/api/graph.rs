//! Stream capture and graphs.

use super::prelude::*;
use crate::model::capture::{INVALIDATED, Place, RELAXED};
use crate::model::context::thread_id;
use crate::model::stream::Role;

const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;

pub(super) fn cuStreamBeginCapture_v2(call: &mut Call, stream: Handle, mode: u32) -> Outcome {
    let stream = call.target(stream)?;
    call.begin_capture(stream, mode, None, Vec::new())
}

/// Since 12.3.
pub(super) fn cuStreamBeginCaptureToGraph(
    call: &mut Call,
    stream: Handle,
    graph: Handle,
    dependencies: List<Handle>,
    edge_data: List<CUgraphEdgeData>,
    count: usize,
    mode: u32,
) -> Outcome {
    let stream = call.target(stream)?;
    simulated(edge_data.is_null(), "edge data")?;
    call.check_unbroken(graph)?;
    let nodes = call.indices_in(graph, dependencies.take(count)?)?;
    call.begin_capture(stream, mode, Some(graph), nodes)
}

pub(super) fn cuStreamEndCapture(call: &mut Call, stream: Handle, graph: Out<Handle>) -> Outcome {
    graph.set(0)?;
    let stream = call.target(stream)?;
    let branch = call
        .streams
        .get(stream.handle)?
        .capture
        .as_ref()
        .ok_or(ILLEGAL_STATE)?;
    let Place { capture, nodes } = branch.end.clone();
    if !branch.is_origin {
        return call.spoil(&[capture], CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    }
    let mut capture = call.close_capture(capture)?;
    for node in nodes {
        capture.loose_ends.remove(&node);
    }
    let failure = if capture.mode != RELAXED && capture.thread != thread_id() {
        CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD
    } else if capture.spoiled {
        INVALIDATED
    } else if !capture.loose_ends.is_empty() && !call.ignore_waits {
        CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED
    } else {
        return graph.set(capture.graph);
    };
    call.discard(capture.graph)?;
    Err(failure.into())
}

pub(super) fn cuStreamIsCapturing(
    call: &mut Call,
    stream: Handle,
    status: Out<CUstreamCaptureStatus>,
) -> Outcome {
    let stream = call.target(stream)?;
    let is_held =
        stream.role == Role::Legacy && !call.captures_in(stream.site.context, true).is_empty();
    ensure(!is_held, CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)?;
    status.set(match stream.capture.and_then(|id| call.captures.get(&id)) {
        None => CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
        Some(capture) if capture.spoiled => {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED
        }
        Some(_) => CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE,
    })
}

pub(super) fn cuStreamGetCaptureInfo_v2(
    call: &mut Call,
    stream: Handle,
    status: Out<CUstreamCaptureStatus>,
    id: Option<&mut u64>,
    graph: Option<&mut Handle>,
    dependencies: Option<&mut usize>,
    count: Option<&mut usize>,
) -> Outcome {
    valid(dependencies.is_none() || count.is_some())?;
    cuStreamIsCapturing(call, stream, status)?;
    let (stream, state) = (call.target(stream)?, &mut **call);
    if let Some(branch) = &mut state.streams.get_mut(stream.handle)?.capture
        && let Some(capture) = state.captures.get(&branch.end.capture)
    {
        id.into_iter().for_each(|id| *id = branch.end.capture);
        graph.into_iter().for_each(|graph| *graph = capture.graph);
        if let Some(count) = count.filter(|_| !capture.spoiled) {
            let nodes = &state.graphs.get(capture.graph)?.nodes;
            // A program that still reads the last list finds no node there.
            branch.shown.fill(0);
            branch.shown = branch
                .end
                .nodes
                .iter()
                .map(|&it| nodes[it].handle)
                .collect();
            *count = branch.shown.len();
            let first = branch
                .shown
                .first()
                .map_or(std::ptr::null(), |_| branch.shown.as_ptr());
            dependencies
                .into_iter()
                .for_each(|list| *list = first.expose_provenance());
        }
    }
    Ok(())
}

pub(super) fn cuStreamUpdateCaptureDependencies(
    call: &mut Call,
    stream: Handle,
    dependencies: List<Handle>,
    count: usize,
    flags: u32,
) -> Outcome {
    let stream = call.target(stream)?;
    valid(flags <= 1)?;
    ensure(stream.capture.is_some(), ILLEGAL_STATE)?;
    let graph = call.branch(stream)?.1.graph;
    let nodes = call.indices_in(graph, dependencies.take(count)?)?;
    let (branch, capture) = call.branch(stream)?;
    if flags == CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0 {
        for node in branch
            .end
            .nodes
            .drain(..)
            .filter(|node| !nodes.contains(node))
        {
            capture.loose_ends.remove(&node);
        }
    }
    branch.end.add(&nodes);
    Ok(())
}

pub(super) fn cuThreadExchangeStreamCaptureMode(call: &mut Call, mode: &mut u32) -> Outcome {
    valid(*mode <= RELAXED)?;
    call.change_thread(|thread| std::mem::swap(&mut thread.capture_mode, mode));
    Ok(())
}

pub(super) fn cuGraphInstantiateWithFlags(
    call: &mut Call,
    executable: Out<Handle>,
    graph: Handle,
    flags: u64,
) -> Outcome {
    let context = call.current()?.context;
    valid(flags < 16)?;
    let (instance, source) = (call.instance_of(graph)?, call.graphs.slot(graph)?.born);
    let is_first = || {
        call.executables
            .iter()
            .all(|(_, it)| it.value.source != source)
    };
    ensure(instance.conditions.is_empty() || is_first(), NOT_SUPPORTED)?;
    let made = call.instantiate(instance, flags, source);
    executable.set(call.executables.insert(context, made))
}

pub(super) fn cuGraphUpload(call: &mut Call, executable: Handle, stream: Handle) -> Outcome {
    let stream = call.target(stream)?;
    call.upload_graph(executable, stream)
}

pub(super) fn cuGraphClone(call: &mut Call, clone: Out<Handle>, graph: Handle) -> Outcome {
    let slot = call.graphs.slot(graph)?;
    let (owner, mut original) = (slot.owner, slot.value.clone());
    ensure(original.bodies().next().is_none(), NOT_SUPPORTED)?;
    let nodes = std::mem::take(&mut original.nodes);
    original.parent = None;
    let made = call.graphs.insert(owner, original);
    for node in nodes {
        call.add_node(made, node.after, node.content)?;
    }
    clone.set(made)
}

pub(super) fn cuGraphLaunch(call: &mut Call, executable: Handle, stream: Handle) -> Outcome {
    let stream = call.target(stream)?;
    call.replay(executable, stream)
}

pub(super) fn cuGraphDestroy(call: &mut Call, graph: Handle) -> Outcome {
    let wrong = |what| {
        Err(misuse(
            ILLEGAL_STATE,
            format!("the graph {graph:#x} {what}"),
        ))
    };
    if call.graphs.get(graph)?.parent.is_some() {
        return wrong("is a body, which its conditional node owns");
    }
    let all = call.with_bodies(graph)?;
    if all.into_iter().any(|each| call.is_being_captured(each)) {
        return wrong("is being captured into");
    }
    call.destroy_graph(graph)
}

pub(super) fn cuGraphExecDestroy(call: &mut Call, executable: Handle) -> Outcome {
    call.forbid_unseen_call()?;
    call.wait_if_it_has_objects(executable)?;
    call.destroy_executable(executable)
}
