//! Streams, and host functions on them.

use super::prelude::*;
use crate::model::queue::Action;
use crate::model::stream::Role;

pub(super) const HIGHEST_PRIORITY: i32 = -5;

pub(super) fn cuStreamCreate(call: &mut Call, stream: Out<Handle>, flags: u32) -> Outcome {
    cuStreamCreateWithPriority(call, stream, flags, 0)
}

pub(super) fn cuStreamCreateWithPriority(
    call: &mut Call,
    stream: Out<Handle>,
    flags: u32,
    priority: i32,
) -> Outcome {
    let context = call.current()?.context;
    let role = match CUstream_flags(flags) {
        CUstream_flags::CU_STREAM_DEFAULT => Role::Blocking,
        CUstream_flags::CU_STREAM_NON_BLOCKING => Role::NonBlocking,
        _ => return Err(INVALID_VALUE.into()),
    };
    stream.set(call.create_stream(context, role, priority.clamp(HIGHEST_PRIORITY, 0)))
}

pub(super) fn cuStreamDestroy_v2(call: &mut Call, stream: Handle) -> Outcome {
    call.site(call.streams.slot(stream)?.owner)?;
    call.destroy_stream(stream)
}

pub(super) fn cuStreamQuery(call: &mut Call, stream: Handle) -> Outcome {
    let stream = call.target(stream)?;
    call.forbid_unseen_call()?;
    let end = call.end_of(stream)?;
    let asked = &mut call.streams.get_mut(stream.handle)?.asked;
    *asked = asked.saturating_add(1);
    let asked = *asked;
    call.query(stream.site, &end, asked)
}

pub(super) fn cuStreamSynchronize(call: &mut Call, stream: Handle) -> Outcome {
    let stream = call.target(stream)?;
    call.forbid_unseen_call()?;
    call.synchronize_stream(stream)
}

pub(super) fn cuStreamGetPriority(call: &mut Call, stream: Handle, priority: Out<i32>) -> Outcome {
    let stream = call.target(stream)?;
    priority.set(call.streams.get(stream.handle)?.priority)
}

pub(super) fn cuStreamGetFlags(call: &mut Call, stream: Handle, flags: Out<u32>) -> Outcome {
    flags.set((call.target(stream)?.role == Role::NonBlocking).into())
}

/// Since 12.0.
pub(super) fn cuStreamGetId(call: &mut Call, stream: Handle, id: Out<u64>) -> Outcome {
    let stream = call.target(stream)?;
    call.forbid_capture(stream)?;
    call.open(stream)?;
    id.set(call.streams.get(stream.handle)?.id)
}

pub(super) fn cuStreamGetCtx(call: &mut Call, stream: Handle, context: Out<Handle>) -> Outcome {
    let stream = call.target(stream)?;
    context.set(stream.partition.unwrap_or(stream.site.context))
}

pub(super) fn cuLaunchHostFunc(
    call: &mut Call,
    stream: Handle,
    function: CUhostFn,
    data: usize,
) -> Outcome {
    let (stream, function) = (call.target(stream)?, function.ok_or(INVALID_VALUE)?);
    let callback = move |status| {
        if status == CUresult::CUDA_SUCCESS {
            // SAFETY: the program gave this function to be called with this data.
            unsafe { function(data as *mut c_void) };
        }
    };
    call.submit(stream, Action::Callback(Box::new(callback)))
}

pub(super) fn cuStreamAddCallback(
    call: &mut Call,
    handle: Handle,
    function: CUstreamCallback,
    data: usize,
    flags: u32,
) -> Outcome {
    let (stream, function) = (call.target(handle)?, function.ok_or(INVALID_VALUE)?);
    valid(flags == 0)?;
    call.forbid_capture(stream)?;
    // SAFETY: the program gave this function to be called with this stream and data.
    let callback =
        move |status| unsafe { function(handle as CUstream, status, data as *mut c_void) };
    call.submit(stream, Action::Callback(Box::new(callback)))
}
