//! Green contexts. They are never made current, and only limit cooperative launches.

use super::device::MULTIPROCESSORS;
use super::prelude::*;
use super::stream::HIGHEST_PRIORITY;
use crate::model::context::Partition;
use crate::model::stream::Role;

/// A description is this plus its number of multiprocessors.
const DESCRIPTION: Handle = 0xde5c << 32;

fn resource(count: u32) -> CUdevResource {
    let mut resource = CUdevResource::default();
    if count > 0 {
        resource.type_ = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        resource.__bindgen_anon_1.sm.smCount = count;
    }
    resource
}

fn count(resource: &CUdevResource) -> Outcome<u32> {
    valid(resource.type_ == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM)?;
    // SAFETY: the type says that this is the member in use.
    Ok(unsafe { resource.__bindgen_anon_1.sm.smCount })
}

/// Since 12.4.
pub(super) fn cuDeviceGetDevResource(
    call: &mut Call,
    device: i32,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> Outcome {
    call.ordinal(device)?;
    simulated(
        kind == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM,
        "resources other than multiprocessors",
    )?;
    out.set(resource(MULTIPROCESSORS))
}

/// Since 12.4.
pub(super) fn cuGreenCtxGetDevResource(
    call: &mut Call,
    green: Handle,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> Outcome {
    simulated(
        kind == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM,
        "resources other than multiprocessors",
    )?;
    out.set(resource(call.partitions.get(green)?.multiprocessors))
}

/// Since 12.4.
pub(super) fn cuDevSmResourceSplitByCount(
    _: &mut Call,
    part: Out<CUdevResource>,
    groups: &mut u32,
    whole: &CUdevResource,
    rest: Option<Out<CUdevResource>>,
    flags: u32,
    least: u32,
) -> Outcome {
    simulated(
        *groups == 1 && flags == 0,
        "a split into more than two, or with flags",
    )?;
    let left = count(whole)?
        .checked_sub(least.max(1))
        .ok_or(INVALID_VALUE)?;
    part.set(resource(least.max(1)))?;
    rest.map_or(Ok(()), |rest| rest.set(resource(left)))
}

/// Since 12.4.
pub(super) fn cuDevResourceGenerateDesc(
    _: &mut Call,
    description: Out<Handle>,
    first: &CUdevResource,
    resources: u32,
) -> Outcome {
    simulated(resources == 1, "a description of several resources")?;
    description.set(DESCRIPTION + u64::from(count(first)?))
}

/// Since 12.4.
pub(super) fn cuGreenCtxCreate(
    call: &mut Call,
    green: Out<Handle>,
    description: Handle,
    device: i32,
    flags: u32,
) -> Outcome {
    let multiprocessors = description.wrapping_sub(DESCRIPTION);
    valid(flags == 1 && (1..=MULTIPROCESSORS.into()).contains(&multiprocessors))?;
    let device = super::context::retain(call, device)?.device;
    call.calls.blocking += 1;
    let partition = Partition {
        device,
        multiprocessors: multiprocessors as u32,
    };
    green.set(call.partitions.insert(0, partition))
}

/// Since 12.4.
pub(super) fn cuGreenCtxDestroy(call: &mut Call, green: Handle) -> Outcome {
    let streams = call
        .streams
        .select(|slot| slot.value.partition == Some(green));
    if streams
        .iter()
        .any(|stream| !call.calls.excused.contains_key(stream))
    {
        return Err(misuse(
            INVALID_VALUE,
            format!("the green context {green:#x} still has streams"),
        ));
    }
    let device = call.partitions.remove(green)?.device;
    super::context::cuDevicePrimaryCtxRelease_v2(call, device as i32)
}

/// Since 12.5.
pub(super) fn cuGreenCtxStreamCreate(
    call: &mut Call,
    stream: Out<Handle>,
    green: Handle,
    flags: u32,
    priority: i32,
) -> Outcome {
    valid(CUstream_flags(flags) == CUstream_flags::CU_STREAM_NON_BLOCKING)?;
    let context = call
        .site(call.devices[call.partitions.get(green)?.device].primary)?
        .context;
    let created = call.create_stream(
        context,
        Role::NonBlocking,
        priority.clamp(HIGHEST_PRIORITY, 0),
    );
    call.streams.get_mut(created)?.partition = Some(green);
    stream.set(created)
}

/// Since 12.5.
pub(super) fn cuStreamGetCtx_v2(
    call: &mut Call,
    stream: Handle,
    context: Out<Handle>,
    green: Out<Handle>,
) -> Outcome {
    let stream = call.target(stream)?;
    context.set(stream.site.context)?;
    green.set(stream.partition.unwrap_or(0))
}
