//! Pools, and stream-ordered allocation.

use super::memory::is_freeable;
use super::prelude::*;
use crate::model::pool::{Pool, READ, READ_WRITE};
use crate::model::release::is_at_least;

pub(super) fn device_at(call: &Call, location: &CUmemLocation) -> Outcome<usize> {
    valid(location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE)?;
    // SAFETY: the id is the member that a location of this type holds.
    call.ordinal(unsafe { location.__bindgen_anon_1.id })
}

fn default_pool(call: &Call, device: usize) -> Outcome<Handle> {
    ensure(call.settings.pools, NOT_SUPPORTED)?;
    Ok(call.devices[device].default_pool)
}

pub(super) fn cuDeviceGetDefaultMemPool(
    call: &mut Call,
    pool: Out<Handle>,
    device: i32,
) -> Outcome {
    pool.set(default_pool(call, call.ordinal(device)?)?)
}

pub(super) fn cuMemPoolCreate(
    call: &mut Call,
    pool: Out<Handle>,
    properties: &CUmemPoolProps,
) -> Outcome {
    ensure(call.settings.pools, NOT_SUPPORTED)?;
    valid(properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    let device = device_at(call, &properties.location)?;
    call.healthy(device)?;
    valid(properties.maxSize == 0 || is_at_least(12_020))?;
    let space = match properties.maxSize {
        0 => 2 * call.settings.memory,
        size => size as u64,
    };
    ensure(
        space <= call.settings.pool_space,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY,
    )?;
    pool.set(
        call.pools
            .insert(0, Pool::new(device, properties.maxSize as u64)),
    )
}

pub(super) fn cuMemPoolDestroy(call: &mut Call, handle: Handle) -> Outcome {
    valid(
        call.devices
            .iter()
            .all(|device| device.default_pool != handle),
    )?;
    let pool = call.pool(handle)?;
    (pool.destroyed, pool.release_threshold) = (true, 0);
    call.shrink_pools();
    Ok(())
}

pub(super) fn cuMemPoolTrimTo(call: &mut Call, pool: Handle, keep: u64) -> Outcome {
    call.pool(pool)?;
    call.forbid_unseen_call()?;
    let known = call.seen_by_pools();
    call.trim(pool, keep, &known)
}

pub(super) fn cuMemPoolSetAttribute(
    call: &mut Call,
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: List<u8>,
) -> Outcome {
    use CUmemPool_attribute as A;
    let pool = call.pool(pool)?;
    let number = |size| -> Outcome<u64> {
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(value.take(size)?);
        Ok(u64::from_le_bytes(bytes))
    };
    match attribute {
        A(switch @ 1..=3) => pool.reuse_off[switch as usize - 1] = number(4)? == 0,
        A::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold = number(8)?,
        A::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH if number(8)? == 0 => {
            pool.reserved.high = pool.reserved.now
        }
        A::CU_MEMPOOL_ATTR_USED_MEM_HIGH if number(8)? == 0 => pool.used.high = pool.used.now,
        _ => return Err(INVALID_VALUE.into()),
    }
    Ok(())
}

pub(super) fn cuMemPoolGetAttribute(
    call: &mut Call,
    pool: Handle,
    attribute: CUmemPool_attribute,
    out: Out<u8>,
) -> Outcome {
    use CUmemPool_attribute as A;
    let pool = call.pool(pool)?;
    let (value, size) = match attribute {
        A(switch @ 1..=3) => ((!pool.reuse_off[switch as usize - 1]).into(), 4),
        A::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => (pool.release_threshold, 8),
        A::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => (pool.reserved.now, 8),
        A::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => (pool.reserved.high, 8),
        A::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => (pool.used.now, 8),
        A::CU_MEMPOOL_ATTR_USED_MEM_HIGH => (pool.used.high, 8),
        _ => return Err(INVALID_VALUE.into()),
    };
    // SAFETY: `size` is that of the attribute's documented type.
    unsafe { out.set_sized(value, size) };
    Ok(())
}

pub(super) fn cuMemPoolSetAccess(
    call: &mut Call,
    pool: Handle,
    grants: List<CUmemAccessDesc>,
    count: usize,
) -> Outcome {
    let owner = call.pool(pool)?.device;
    for grant in grants.take(count)? {
        let (device, flags) = (device_at(call, &grant.location)?, grant.flags.0);
        valid(matches!(flags, 0 | READ | READ_WRITE))?;
        let possible = match device == owner {
            true => flags == READ_WRITE,
            false => flags == 0 || call.settings.peer_access,
        };
        ensure(possible, CUresult::CUDA_ERROR_INVALID_DEVICE)?;
        call.pool(pool)?.access.insert(device, flags);
    }
    Ok(())
}

pub(super) fn cuMemPoolGetAccess(
    call: &mut Call,
    flags: Out<u32>,
    pool: Handle,
    location: &CUmemLocation,
) -> Outcome {
    let device = device_at(call, location)?;
    let pool = call.pool(pool)?;
    let granted = pool.access.get(&device).copied().unwrap_or(0);
    flags.set(if device == pool.device {
        READ_WRITE
    } else {
        granted
    })
}

pub(super) fn cuMemAllocAsync(
    call: &mut Call,
    address: Out<u64>,
    size: u64,
    stream: Handle,
) -> Outcome {
    let device = call.work_target(stream)?.site.device;
    let pool = default_pool(call, device)?;
    cuMemAllocFromPoolAsync(call, address, size, pool, stream)
}

pub(super) fn cuMemAllocFromPoolAsync(
    call: &mut Call,
    address: Out<u64>,
    size: u64,
    pool: Handle,
    stream: Handle,
) -> Outcome {
    let stream = call.work_target(stream)?;
    call.pool(pool)?;
    if size == 0 {
        return address.set(0);
    }
    if stream.capture.is_some() {
        let what = "memory that a graph owns";
        call.faults.report(format!("{what} is not simulated"));
        return Err(not_simulated(what));
    }
    call.forbid_unseen_call()?;
    address.set(call.allocate_on(stream, pool, size)?)
}

pub(super) fn cuMemFreeAsync(call: &mut Call, base: u64, stream: Handle) -> Outcome {
    let stream = call.work_target(stream)?;
    ensure(call.settings.pools, NOT_SUPPORTED)?;
    if base == 0 {
        return Ok(());
    }
    call.memory.to_free(base, is_freeable)?;
    valid(stream.capture.is_none())?;
    call.forbid_unseen_call()?;
    call.free_on(stream, base)
}
