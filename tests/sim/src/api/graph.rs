//! Stream capture and graphs.

use super::prelude::*;
use crate::model::capture::{Capture, Graph, INVALIDATED, Place, RELAXED, UNSUPPORTED};
use crate::model::context::thread_id;
use crate::model::stream::Role;
use crate::model::table::ticket;

const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;

pub(super) fn cuStreamBeginCapture_v2(call: &mut Call, stream: Handle, mode: u32) -> Outcome {
    let stream = call.target(stream)?;
    valid(mode <= RELAXED)?;
    ensure(stream.role != Role::Legacy, UNSUPPORTED)?;
    ensure(stream.capture.is_none(), ILLEGAL_STATE)?;
    let (capture, clock) = (ticket(), Default::default());
    let begun = Capture {
        mode,
        thread: thread_id(),
        spoiled: false,
        handle: call.graphs.insert(stream.site.context, Graph::default()),
        graph: Graph::default(),
    };
    call.captures.insert(capture, begun);
    call.join_capture(stream, Place { capture, clock })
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
    let Place { capture, clock } = branch.end.clone();
    if branch.index != 0 {
        return call.spoil(&[capture], CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    }
    let capture = call.close_capture(capture)?;
    let right_thread = capture.mode == RELAXED || capture.thread == thread_id();
    ensure(
        right_thread,
        CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
    )?;
    ensure(!capture.spoiled, INVALIDATED)?;
    let joined = call.ignore_waits || clock.covers(&capture.graph.lengths);
    ensure(joined, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED)?;
    graph.set(call.graphs.insert(stream.site.context, capture.graph))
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
    dependencies: Option<&mut u64>,
    count: Option<&mut usize>,
) -> Outcome {
    simulated(
        dependencies.is_none() && count.is_none(),
        "a capture's dependencies",
    )?;
    cuStreamIsCapturing(call, stream, status)?;
    if let Some(key) = call.target(stream)?.capture
        && let Some(capture) = call.captures.get(&key)
    {
        id.into_iter().for_each(|id| *id = key);
        graph.into_iter().for_each(|graph| *graph = capture.handle);
    }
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
    let graph = call.graphs.get(graph)?.clone();
    let made = call.instantiate(graph);
    executable.set(call.executables.insert(context, made))
}

pub(super) fn cuGraphLaunch(call: &mut Call, executable: Handle, stream: Handle) -> Outcome {
    let stream = call.target(stream)?;
    call.replay(executable, stream)
}

pub(super) fn cuGraphDestroy(call: &mut Call, graph: Handle) -> Outcome {
    if call
        .captures
        .values()
        .any(|capture| capture.handle == graph)
    {
        return Err(misuse(
            ILLEGAL_STATE,
            format!("the graph {graph:#x} is being captured into"),
        ));
    }
    call.graphs.remove(graph).map(drop)
}

pub(super) fn cuGraphExecDestroy(call: &mut Call, executable: Handle) -> Outcome {
    call.forbid_unseen_call()?;
    call.wait_if_it_has_objects(executable)?;
    call.destroy_executable(executable)
}
