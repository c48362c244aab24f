//! Virtual memory. A reservation is one block.

use std::os::fd::IntoRawFd;
use std::sync::OnceLock;

use super::pool::device_at;
use super::prelude::*;
use crate::model::mapping::{GRANULARITY, Physical};
use crate::model::memory::OUT_OF_MEMORY;
use crate::model::shared::{NO_DESCRIPTOR, SharedFile};

const BY_FD: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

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
    let physical = Physical {
        is_exportable: properties.requestedHandleTypes == BY_FD,
        has_rdma: properties.allocFlags.gpuDirectRDMACapable != 0,
        device,
        size,
        file: OnceLock::new(),
    };
    handle.set(add(call, physical)?)
}

fn add(call: &mut Call, physical: Physical) -> Outcome<Handle> {
    let Physical { device, size, .. } = physical;
    ensure(
        size <= call.settings.memory - call.devices[device].used,
        OUT_OF_MEMORY,
    )?;
    call.devices[device].used += size;
    Ok(call.physical.insert(0, physical.into()))
}

pub(super) fn cuMemRetainAllocationHandle(
    call: &mut Call,
    handle: Out<Handle>,
    address: u64,
) -> Outcome {
    handle.set(call.retain_mapped(address)?)
}

pub(super) fn cuMemExportToShareableHandle(
    call: &mut Call,
    fd: Out<i32>,
    handle: Handle,
    kind: CUmemAllocationHandleType,
    flags: u64,
) -> Outcome {
    let physical = call.physical.get(handle)?.clone();
    valid(kind == BY_FD && flags == 0 && physical.is_exportable)?;
    let shared = call
        .share_if_mapped(&physical)?
        .ok_or_else(|| not_simulated("exporting memory that is not mapped"))?;
    fd.set(
        shared
            .file
            .try_clone()
            .map_err(|_| NO_DESCRIPTOR)?
            .into_raw_fd(),
    )
}

pub(super) fn cuMemImportFromShareableHandle(
    call: &mut Call,
    handle: Out<Handle>,
    fd: u64,
    kind: CUmemAllocationHandleType,
) -> Outcome {
    let device = call.current()?.device;
    valid(kind == BY_FD)?;
    let file =
        SharedFile::open(std::process::id().into(), fd).ok_or(CUresult::CUDA_ERROR_UNKNOWN)?;
    let physical = Physical {
        device,
        size: file.pages.size,
        is_exportable: false,
        has_rdma: false,
        file: file.into(),
    };
    handle.set(add(call, physical)?)
}

pub(super) fn cuMemRelease(call: &mut Call, handle: Handle) -> Outcome {
    let physical = call.physical.remove(handle)?;
    call.let_go(physical);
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
    valid(flags == 0)?;
    let is_whole = offset == 0 && size == call.physical.get(handle)?.size;
    ensure(is_whole, NOT_SUPPORTED)?;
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
        return Err(not_simulated("setting access for several devices at once"));
    };
    simulated(
        access.flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        "access other than reading and writing",
    )?;
    let device = device_at(call, &access.location)?;
    call.open_mapping(address, size, device)
}

pub(super) fn cuMemUnmap(call: &mut Call, address: u64, size: u64) -> Outcome {
    call.remove_mapping(address, size)
}
