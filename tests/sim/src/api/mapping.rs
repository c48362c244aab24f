//! Virtual memory. A reservation is one block, which is mapped from its start on.

use super::pool::device_at;
use super::prelude::*;
use crate::model::mapping::{GRANULARITY, Physical};
use crate::model::memory::OUT_OF_MEMORY;

fn is_whole(size: u64) -> bool {
    size > 0 && size.is_multiple_of(GRANULARITY)
}

pub(super) fn cuMemGetAllocationGranularity(
    call: &mut Call,
    granularity: Out<u64>,
    properties: &CUmemAllocationProp,
    _option: u32,
) -> Outcome {
    device_at(call, &properties.location)?;
    granularity.set(GRANULARITY)
}

pub(super) fn cuMemAddressReserve(
    call: &mut Call,
    base: Out<u64>,
    size: u64,
    alignment: u64,
    _hint: u64,
    flags: u64,
) -> Outcome {
    valid(is_whole(size) && flags == 0 && (alignment == 0 || alignment.is_power_of_two()))?;
    base.set(call.reserve(size, alignment.max(GRANULARITY))?)
}

pub(super) fn cuMemAddressFree(call: &mut Call, base: u64, size: u64) -> Outcome {
    call.free_reservation(base, size)
}

pub(super) fn cuMemCreate(
    call: &mut Call,
    handle: Out<Handle>,
    size: u64,
    properties: &CUmemAllocationProp,
    flags: u64,
) -> Outcome {
    let device = device_at(call, &properties.location)?;
    call.healthy(device)?;
    valid(is_whole(size) && flags == 0)?;
    valid(properties.type_ == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    ensure(
        size <= call.settings.memory - call.devices[device].used,
        OUT_OF_MEMORY,
    )?;
    call.devices[device].used += size;
    handle.set(call.physical.insert(0, Physical::new(device, size)))
}

pub(super) fn cuMemRelease(call: &mut Call, handle: Handle) -> Outcome {
    let physical = call.physical.remove(handle)?;
    if !physical.is_mapped {
        call.devices[physical.device].used -= physical.size;
    }
    Ok(())
}

pub(super) fn cuMemMap(
    call: &mut Call,
    address: u64,
    size: u64,
    offset: u64,
    handle: Handle,
    flags: u64,
) -> Outcome {
    valid(offset == 0 && flags == 0 && size == call.physical.get(handle)?.size)?;
    call.map(address, handle)
}

pub(super) fn cuMemSetAccess(
    call: &mut Call,
    address: u64,
    size: u64,
    list: List<CUmemAccessDesc>,
    count: u64,
) -> Outcome {
    let [access] = list.take(count as usize)? else {
        return Err(NOT_SUPPORTED.into());
    };
    ensure(
        access.flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        NOT_SUPPORTED,
    )?;
    let device = device_at(call, &access.location)?;
    call.open_mapping(address, size, device)
}

pub(super) fn cuMemUnmap(call: &mut Call, address: u64, size: u64) -> Outcome {
    call.unmap_last(address, size)
}
