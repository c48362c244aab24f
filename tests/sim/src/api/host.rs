//! Pinned host memory.

use super::prelude::*;
use crate::model::memory::{Kind, OUT_OF_MEMORY, is_device_address};
use crate::model::storage::Pages;

/// A real driver may wait here, and the header does not promise it. So the call counts as blocking, and work that
/// still needs the memory is reported.
fn unpin(call: &mut Call, base: u64) -> Outcome {
    call.forbid_unseen_call()?;
    call.calls.blocking += 1;
    call.release(base, &Default::default())
}

pub(super) fn cuMemHostAlloc(call: &mut Call, address: Out<u64>, size: u64, flags: u32) -> Outcome {
    let site = call.current()?;
    valid(flags < 8)?;
    call.forbid_unseen_call()?;
    if size == 0 {
        return address.set(0);
    }
    let pages = Pages::map(size).ok_or(OUT_OF_MEMORY)?;
    let base = pages.base;
    call.memory
        .insert(base..base + size, size, Kind::HostAllocated(pages), site);
    address.set(base)
}

pub(super) fn cuMemAllocHost_v2(call: &mut Call, address: Out<u64>, size: u64) -> Outcome {
    cuMemHostAlloc(call, address, size, 0)
}

pub(super) fn cuMemFreeHost(call: &mut Call, base: u64) -> Outcome {
    call.current()?;
    if base == 0 {
        return Ok(());
    }
    call.memory
        .to_free(base, |kind| matches!(kind, Kind::HostAllocated(_)))?;
    unpin(call, base)
}

pub(super) fn cuMemHostRegister_v2(call: &mut Call, base: u64, size: u64, flags: u32) -> Outcome {
    let site = call.current()?;
    call.settings.registration_error.map_or(Ok(()), Err)?;
    let end = base.checked_add(size).ok_or(INVALID_VALUE)?;
    valid(base != 0 && size > 0 && flags < 16 && !is_device_address(base))?;
    call.forbid_unseen_call()?;
    let before = call.memory.blocks.range(..end).next_back();
    let is_free = before.is_none_or(|(_, block)| block.base + block.capacity <= base);
    ensure(is_free, CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)?;
    let kind = Kind::Registered {
        portable: flags & CU_MEMHOSTREGISTER_PORTABLE != 0,
        mapped: flags & CU_MEMHOSTREGISTER_DEVICEMAP != 0,
        read_only: flags & CU_MEMHOSTREGISTER_READ_ONLY != 0,
    };
    call.memory.insert(base..end, size, kind, site);
    Ok(())
}

pub(super) fn cuMemHostUnregister(call: &mut Call, base: u64) -> Outcome {
    call.current()?;
    let found = call
        .memory
        .to_free(base, |kind| matches!(kind, Kind::Registered { .. }));
    found.map_err(|mut failure| {
        failure.code = CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
        failure
    })?;
    unpin(call, base)
}

pub(super) fn cuMemHostGetDevicePointer_v2(
    call: &mut Call,
    on_device: Out<u64>,
    address: u64,
    flags: u32,
) -> Outcome {
    let site = call.current()?;
    let block = call.memory.allocation(address).ok_or(INVALID_VALUE)?;
    valid(flags == 0 && block.is_host() && call.reaches(site, block, false))?;
    on_device.set(address | call.alias_bit(block))
}
