//! A range of addresses whose beginning has memory behind it.

use crate::context::Current;
use crate::driver::{call, fetch, retry_once};
use crate::memory::pool::{in_any_context, location};
use crate::order::{Freeing, Kind, Resource, Storage, Tracked};
use crate::sync::{Mutex, lock};
use crate::{Context, Device, Result};
use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationProp,
    CUmemAllocationType,
};
use std::sync::Arc;

/// The driver unmaps only whole mappings, and takes about as long for a large one as for a small one.
const LARGEST_MAPPING: usize = 512 << 20;

pub(in crate::memory) struct Reserved {
    granularity: usize,
    /// The offset at which each mapping ends. Each begins where the last one ended.
    ends: Mutex<Vec<usize>>,
}

fn properties(device: Device) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: location(device),
        ..Default::default()
    }
}

/// # Safety
/// The range must be reserved, unmapped, and aligned to the granularity at both ends.
unsafe fn map(device: Device, address: u64, bytes: usize) -> Result<()> {
    let access = CUmemAccessDesc {
        location: location(device),
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    // SAFETY: the properties are valid for the call.
    let memory = unsafe { fetch!(|out| cuMemCreate(out, bytes, &properties(device), 0)) }?;
    // SAFETY: the memory has this size, and the caller vouches for the range.
    let mapped = unsafe { call!(cuMemMap(address, bytes, 0, memory, 0)) };
    // SAFETY: the handle is ours. A mapping keeps its memory without it.
    let released = retry_once(|| unsafe { call!(cuMemRelease(memory)) });
    mapped?;
    // SAFETY: the range is mapped, and the list has the one entry that is counted.
    let opened =
        released.and_then(|()| unsafe { call!(cuMemSetAccess(address, bytes, &access, 1)) });
    if opened.is_err() {
        // SAFETY: it is one whole mapping, which no work has seen.
        retry_once(|| unsafe { call!(cuMemUnmap(address, bytes)) })?;
    }
    opened
}

impl Reserved {
    /// Reserves at least `bytes`, which must not exceed the GPU's memory.
    pub(in crate::memory) fn track(
        context: &Context,
        bytes: usize,
        _current: &Current,
    ) -> Result<Arc<Resource>> {
        let (properties, least) = (
            properties(context.device()),
            CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM,
        );
        // SAFETY: the properties are valid for the call.
        let granularity: usize =
            unsafe { fetch!(|out| cuMemGetAllocationGranularity(out, &properties, least)) }?;
        let bytes = bytes.max(1).next_multiple_of(granularity.max(1));
        // SAFETY: the driver chooses the place.
        let base = unsafe { fetch!(|out| cuMemAddressReserve(out, bytes, granularity, 0, 0)) }?;
        let this = Self {
            granularity: granularity.max(1),
            ends: Mutex::default(),
        };
        Ok(Resource::track(context, this, base, bytes))
    }

    pub(in crate::memory) fn mapped(&self) -> usize {
        lock(&self.ends).last().copied().unwrap_or(0)
    }

    /// Maps memory behind the first `bytes` of `resource`, which is its own and has that many. A failure
    /// leaves it as it was.
    pub(in crate::memory) fn map_up_to(&self, resource: &Tracked, bytes: usize) -> Result<()> {
        let mut ends = lock(&self.ends);
        let before = ends.last().copied().unwrap_or(0);
        let wanted = bytes.next_multiple_of(self.granularity);
        let step = LARGEST_MAPPING.next_multiple_of(self.granularity);
        for start in (before..wanted).step_by(step) {
            let (address, bytes) = (resource.base + start as u64, step.min(wanted - start));
            // SAFETY: the range is within the reservation, and begins after its last mapping.
            if let Err(error) = unsafe { map(resource.context.device(), address, bytes) } {
                // SAFETY: no work has seen the new mappings.
                return unsafe { unmap_from(&mut ends, resource, before) }.and(Err(error));
            }
            ends.push(start + bytes);
        }
        Ok(())
    }

    /// Returns whether a mapping lies wholly behind the first `bytes`.
    pub(in crate::memory) fn has_mapping_after(&self, bytes: usize) -> bool {
        last_mapping(&lock(&self.ends)).is_some_and(|[start, _]| start >= bytes)
    }

    /// Gives back those mappings.
    ///
    /// # Safety
    /// No work may use them now or later, and `resource` must be its own.
    pub(in crate::memory) unsafe fn keep_only(
        &self,
        resource: &Tracked,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { unmap_from(&mut lock(&self.ends), resource, bytes) }
    }
}

fn last_mapping(ends: &[usize]) -> Option<[usize; 2]> {
    let (&end, earlier) = ends.split_last()?;
    Some([earlier.last().copied().unwrap_or(0), end])
}

/// # Safety
/// As for [`Reserved::keep_only`].
unsafe fn unmap_from(ends: &mut Vec<usize>, resource: &Tracked, bytes: usize) -> Result<()> {
    while let Some([start, end]) = last_mapping(ends).filter(|[start, _]| *start >= bytes) {
        // SAFETY: it is one whole mapping, and nothing uses it.
        retry_once(|| unsafe { call!(cuMemUnmap(resource.base + start as u64, end - start)) })?;
        ends.pop();
    }
    Ok(())
}

impl Kind for Reserved {
    fn storage(&self) -> Storage {
        Storage::Device { plain: false }
    }

    /// Peer access does not open a mapping.
    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.device() == resource.context.device()
    }

    fn freeing(&self) -> Freeing {
        Freeing::Quietly
    }

    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()> {
        in_any_context(current, resource.context.device(), || {
            // SAFETY: mappings outlive a reset, so they are still ours, and their last use has finished.
            unsafe { self.keep_only(resource, 0) }?;
            // SAFETY: it is the whole reservation, with no mapping left.
            retry_once(|| unsafe { call!(cuMemAddressFree(resource.base, resource.bytes)) })
        })
    }
}
