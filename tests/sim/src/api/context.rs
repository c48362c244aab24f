//! Contexts, primary and created, and peer access.

use super::prelude::*;
use super::stream::HIGHEST_PRIORITY;
use crate::model::capture::UNSUPPORTED;
use crate::model::context::{Context, Site};
use crate::model::table::ticket;

const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;

/// In exclusive-process mode, refuses a device that has a context other than `own`.
fn check_vacant(call: &Call, device: usize, own: Handle) -> Outcome {
    let active = call
        .contexts
        .select(|slot| slot.value.device == device && slot.value.id != 0);
    let is_vacant = !call.settings.exclusive || active.iter().all(|&context| context == own);
    ensure(is_vacant, CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE)
}

pub(super) fn cuDevicePrimaryCtxRetain(
    call: &mut Call,
    context: Out<Handle>,
    device: i32,
) -> Outcome {
    context.set(retain(call, device)?.context)
}

pub(super) fn retain(call: &mut Call, device: i32) -> Outcome<Site> {
    let device = call.ordinal(device)?;
    call.healthy(device)?;
    let primary = call.devices[device].primary;
    check_vacant(call, device, primary)?;
    call.devices[device].retains += 1;
    let id = &mut call.contexts.get_mut(primary)?.id;
    if *id == 0 {
        *id = ticket();
    }
    call.site(primary)
}

pub(super) fn cuDevicePrimaryCtxRelease_v2(call: &mut Call, device: i32) -> Outcome {
    let ordinal = call.ordinal(device)?;
    let unmatched = || {
        misuse(
            INVALID_CONTEXT,
            format!("double release on device {device}"),
        )
    };
    let state = &mut call.devices[ordinal];
    state.retains = state.retains.checked_sub(1).ok_or_else(unmatched)?;
    state.excused_retains = state.excused_retains.min(state.retains);
    match state.retains {
        0 => cuDevicePrimaryCtxReset_v2(call, device),
        _ => Ok(()),
    }
}

pub(super) fn cuDevicePrimaryCtxReset_v2(call: &mut Call, device: i32) -> Outcome {
    let device = call.ordinal(device)?;
    ensure(
        !has_partitions(call, device),
        CUresult::CUDA_ERROR_NOT_PERMITTED,
    )?;
    let primary = call.devices[device].primary;
    call.tear_down(primary)
}

fn has_partitions(call: &Call, device: usize) -> bool {
    call.partitions
        .iter()
        .any(|(_, slot)| slot.value.device == device)
}

pub(super) fn cuDevicePrimaryCtxGetState(
    call: &mut Call,
    device: i32,
    flags: Out<u32>,
    active: Out<i32>,
) -> Outcome {
    let primary = call.context(call.devices[call.ordinal(device)?].primary)?;
    flags.set(0)?;
    active.set((primary.id != 0).into())
}

pub(super) fn cuCtxCreate_v2(
    call: &mut Call,
    context: Out<Handle>,
    flags: u32,
    device: i32,
) -> Outcome {
    let device = call.ordinal(device)?;
    valid(flags <= 0xff)?;
    call.healthy(device)?;
    check_vacant(call, device, 0)?;
    let created = Context {
        id: ticket(),
        ..Context::inactive(device)
    };
    let handle = call.contexts.insert(0, created);
    call.change_thread(|thread| thread.stack.push(handle));
    context.set(handle)
}

pub(super) fn cuCtxDestroy_v2(call: &mut Call, context: Handle) -> Outcome {
    valid(context != 0)?;
    if call.is_primary(context) {
        return Err(misuse(
            INVALID_CONTEXT,
            "a primary context is released, not destroyed".into(),
        ));
    }
    call.tear_down(context)?;
    call.contexts.remove(context)?;
    call.change_thread(|thread| thread.stack.pop_if(|top| *top == context));
    Ok(())
}

pub(super) fn cuCtxPushCurrent_v2(call: &mut Call, context: Handle) -> Outcome {
    valid(context != 0)?;
    call.context(context)?;
    call.change_thread(|thread| thread.stack.push(context));
    Ok(())
}

pub(super) fn cuCtxPopCurrent_v2(call: &mut Call, context: Option<Out<Handle>>) -> Outcome {
    let popped = call
        .change_thread(|thread| thread.stack.pop())
        .ok_or(INVALID_CONTEXT)?;
    context.map_or(Ok(()), |context| context.set(popped))
}

pub(super) fn cuCtxGetCurrent(call: &mut Call, context: Out<Handle>) -> Outcome {
    context.set(call.top())
}

pub(super) fn cuCtxSetCurrent(call: &mut Call, context: Handle) -> Outcome {
    if context != 0 {
        call.context(context)?;
    }
    call.change_thread(|thread| {
        thread.stack.pop();
        thread.stack.extend((context != 0).then_some(context));
    });
    Ok(())
}

/// A real driver reports a kernel's fault only for the current context, not for a named one.
fn named_or_current(call: &Call, context: Handle) -> Outcome<Site> {
    match context {
        0 => call.current(),
        _ => call.site_even_if_faulted(context),
    }
}

/// Since 12.0.
pub(super) fn cuCtxGetId(call: &mut Call, context: Handle, id: Out<u64>) -> Outcome {
    id.set(call.context(named_or_current(call, context)?.context)?.id)
}

pub(super) fn cuCtxGetDevice(call: &mut Call, device: Out<i32>) -> Outcome {
    device.set(call.current()?.device as i32)
}

pub(super) fn cuCtxGetApiVersion(call: &mut Call, context: Handle, version: Out<u32>) -> Outcome {
    named_or_current(call, context)?;
    version.set(3020)
}

pub(super) fn cuCtxSynchronize(call: &mut Call) -> Outcome {
    let site = call.current()?;
    let captures = call.captures_in(site.context, false);
    call.spoil(&captures, UNSUPPORTED)?;
    let context = call.context(site.context)?;
    let work = match has_partitions(call, site.device) {
        true => context.own_work.clone(),
        false => context.all_work.clone(),
    };
    call.synchronize(&work);
    call.tell_gap(&work.clock)?;
    call.healthy(site.device)
}

pub(super) fn cuCtxGetStreamPriorityRange(
    call: &mut Call,
    least: Option<Out<i32>>,
    greatest: Option<Out<i32>>,
) -> Outcome {
    call.current()?;
    least.map_or(Ok(()), |least| least.set(0))?;
    greatest.map_or(Ok(()), |greatest| greatest.set(HIGHEST_PRIORITY))
}

pub(super) fn cuCtxEnablePeerAccess(call: &mut Call, peer: Handle, flags: u32) -> Outcome {
    let (own, other) = (call.current()?, call.site(peer)?);
    valid(flags == 0)?;
    let possible = own.device != other.device && call.settings.peer_access;
    ensure(own.context != peer, INVALID_CONTEXT)?;
    ensure(possible, CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)?;
    let is_new = call.contexts.get_mut(own.context)?.peers.insert(peer);
    ensure(is_new, CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
}

pub(super) fn cuCtxDisablePeerAccess(call: &mut Call, peer: Handle) -> Outcome {
    let own = call.current()?;
    call.site(peer)?;
    let was_on = call.contexts.get_mut(own.context)?.peers.remove(&peer);
    ensure(was_on, CUresult::CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
}
