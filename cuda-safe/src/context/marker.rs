//! Telling whether an allocation is still there, when another may have taken its address.

use super::Current;
use crate::Result;
use crate::driver::{call, fetch};
use cuda_sys::{CUdeviceptr, CUpointer_attribute};

/// An allocation, with the id that the driver gives to no other in this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Marker {
    address: CUdeviceptr,
    id: u64,
}

impl Marker {
    /// Marks the allocation that is at `address` now.
    pub(super) fn at(address: CUdeviceptr, _current: &Current) -> Result<Self> {
        let (mut attribute, mut id) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID, 0u64);
        let mut place = (&raw mut id).cast();
        // SAFETY: each list has the one entry that is counted. An unknown address gets the id 0, and no error.
        unsafe {
            call!(cuPointerGetAttributes(
                1,
                &mut attribute,
                &mut place,
                address
            ))
        }?;
        Ok(Self { address, id })
    }

    pub(super) fn is_allocated(self, current: &Current) -> Result<bool> {
        Ok(Self::at(self.address, current)? == self)
    }

    /// Makes an allocation that a reset of the current context would end.
    pub(super) fn allocate(current: &Current) -> Result<Self> {
        // SAFETY: the context is current.
        let address = unsafe { fetch!(|out| cuMemAlloc_v2(out, 1)) }?;
        // SAFETY: nothing else has seen the address.
        let undo = |error| unsafe { call!(cuMemFree_v2(address)) }.and(Err(error));
        Self::at(address, current).or_else(undo)
    }

    /// # Safety
    /// It must come from `allocate` in the current context, and this must be its only free.
    pub(super) unsafe fn free(self, _current: &Current) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { call!(cuMemFree_v2(self.address)) }
    }
}
