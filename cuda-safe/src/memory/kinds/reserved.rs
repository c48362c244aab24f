//! A range of addresses whose beginning has memory behind it.

use crate::context::{Charge, Current, Holder};
use crate::driver::{call, fetch, retry_once};
use crate::memory::pool::{in_any_context, location};
use crate::order::{Freeing, Holds, Kind, Resource, Storage, Tracked};
use crate::sync::{Mutex, lock};
use crate::{Context, Device, Result};
use cuda_sys::{
    CUdevice_attribute, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationGranularity_flags,
    CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationType,
    CUmemGenericAllocationHandle,
};
use std::ops::Range;
use std::sync::Arc;

/// The driver unmaps only whole mappings, and takes about as long for a large one as for a small one.
pub(super) const LARGEST_MAPPING: usize = 512 << 20;

pub(crate) struct Reserved {
    pub(crate) granularity: usize,
    /// The kind of handle by which its memory can be exported, if any.
    pub(crate) exports: CUmemAllocationHandleType,
    /// Whether network cards can reach its memory, as they can plain memory.
    has_rdma: bool,
    /// What lay behind the elements in the pieces of the last export. Importers can map it too.
    pub(crate) exported_rest: Mutex<Range<usize>>,
    /// The offset at which each mapping ends. Each begins where the last one ended.
    ends: Mutex<Vec<usize>>,
    /// One for each mapping, unless its memory is of another process.
    charges: Mutex<Vec<Charge>>,
    pub(crate) holds: Holds,
}

fn properties(
    device: Device,
    exports: CUmemAllocationHandleType,
    has_rdma: bool,
) -> CUmemAllocationProp {
    let mut properties = CUmemAllocationProp {
        type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: exports,
        location: location(device),
        ..Default::default()
    };
    properties.allocFlags.gpuDirectRDMACapable = has_rdma.into();
    properties
}

/// Maps `memory`, and gives its handle up.
///
/// # Safety
/// The range must be reserved, unmapped, and aligned to the granularity at both ends. The handle must be the
/// caller's.
pub(super) unsafe fn map(
    device: Device,
    address: u64,
    bytes: usize,
    memory: CUmemGenericAllocationHandle,
) -> Result<()> {
    let access = CUmemAccessDesc {
        location: location(device),
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    // SAFETY: the driver checks the size of the memory, and the caller vouches for the range.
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
    /// Reserves at least `bytes`, which must not exceed `isize::MAX`.
    pub(crate) fn track(
        context: &Context,
        bytes: usize,
        current: &Current,
    ) -> Result<Arc<Resource>> {
        let (this, base, bytes) = Self::new(context, bytes, current)?;
        Ok(Resource::track(context, this, base, bytes))
    }

    /// Like `track`. The caller gets the address and the size, and must free it.
    pub(super) fn new(
        context: &Context,
        bytes: usize,
        _current: &Current,
    ) -> Result<(Self, u64, usize)> {
        use CUdevice_attribute as A;
        let has = |attribute| (context.device().attribute(attribute)).map(|value| value != 0);
        let exports = match has(A::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)?
        {
            false => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            true => CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        };
        let has_rdma = has(A::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)?
            && has(A::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?;
        let (properties, least) = (
            properties(context.device(), exports, has_rdma),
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
            exports,
            has_rdma,
            exported_rest: Mutex::default(),
            ends: Mutex::default(),
            charges: Mutex::default(),
            holds: Holds::default(),
        };
        Ok((this, base, bytes))
    }

    pub(crate) fn of(resource: &Tracked) -> Result<&Self> {
        (resource.kind()).ok_or_else(|| crate::error::invalid!("this is no virtual memory"))
    }

    pub(in crate::memory) fn mapped(&self) -> usize {
        lock(&self.ends).last().copied().unwrap_or(0)
    }

    /// Returns new memory for it, which the caller must map or release.
    pub(super) fn create(
        &self,
        device: Device,
        bytes: usize,
    ) -> Result<CUmemGenericAllocationHandle> {
        let properties = properties(device, self.exports, self.has_rdma);
        // SAFETY: the properties are valid for the call.
        unsafe { fetch!(|out| cuMemCreate(out, bytes, &properties, 0)) }
    }

    /// Maps memory behind the first `bytes` of `resource`, which is its own and has that many. A failure
    /// leaves it as it was.
    pub(in crate::memory) fn map_up_to(&self, resource: &Tracked, bytes: usize) -> Result<()> {
        let (before, wanted) = (self.mapped(), bytes.next_multiple_of(self.granularity));
        let step = LARGEST_MAPPING.next_multiple_of(self.granularity);
        let add = |start| {
            let bytes = step.min(wanted - start);
            let memory = self.create(resource.context.device(), bytes)?;
            // SAFETY: the handle is new, and the piece whole and within the reservation.
            unsafe { self.append(resource, memory, bytes) }?;
            lock(&self.charges).push(resource.context.charge(Holder::Growable, bytes));
            Ok(())
        };
        // SAFETY: no work has seen the new mappings.
        let undo = |error| unsafe { self.keep_only(resource, before) }.and(Err(error));
        (before..wanted)
            .step_by(step)
            .try_for_each(add)
            .or_else(undo)
    }

    /// Maps `memory` behind the last mapping, and gives its handle up.
    ///
    /// # Safety
    /// `resource` must be its own, and have room. `bytes` must be a multiple of the granularity, and the handle
    /// the caller's.
    pub(crate) unsafe fn append(
        &self,
        resource: &Tracked,
        memory: CUmemGenericAllocationHandle,
        bytes: usize,
    ) -> Result<()> {
        let mut ends = lock(&self.ends);
        let start = ends.last().copied().unwrap_or(0);
        // SAFETY: the range begins after the last mapping, and the caller vouches for the rest.
        unsafe {
            map(
                resource.context.device(),
                resource.base + start as u64,
                bytes,
                memory,
            )
        }?;
        ends.push(start + bytes);
        Ok(())
    }

    /// Returns the offsets of each mapping.
    pub(crate) fn mappings(&self) -> Vec<Range<usize>> {
        let mut start = 0;
        (lock(&self.ends).iter())
            .map(|&end| std::mem::replace(&mut start, end)..end)
            .collect()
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
        let mut ends = lock(&self.ends);
        while let Some([start, end]) = last_mapping(&ends).filter(|[start, _]| *start >= bytes) {
            // SAFETY: it is one whole mapping, and nothing uses it.
            retry_once(|| unsafe { call!(cuMemUnmap(resource.base + start as u64, end - start)) })?;
            ends.pop();
            lock(&self.charges).pop();
        }
        Ok(())
    }
}

fn last_mapping(ends: &[usize]) -> Option<[usize; 2]> {
    let (&end, earlier) = ends.split_last()?;
    Some([earlier.last().copied().unwrap_or(0), end])
}

impl Kind for Reserved {
    fn storage(&self) -> Storage {
        Storage::Device { plain: false }
    }

    /// Peer access does not open a mapping.
    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.device() == resource.context.device()
    }

    fn is_foreign(&self) -> bool {
        lock(&self.charges).is_empty()
    }

    fn freeing(&self) -> Freeing {
        Freeing::Quietly
    }

    fn holds(&self) -> Option<&Holds> {
        Some(&self.holds)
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
