//! Device memory that another library allocated, and frees.

use crate::context::Current;
use crate::driver::{call, fetch};
use crate::memory::pool::location;
use crate::order::{Freeing, Kind, Storage, Tracked};
use crate::{Context, Result};
use cuda_sys::{CUmemAccess_flags, CUmemoryPool, CUpointer_attribute};
use std::ptr;

pub(crate) struct Borrowed;

/// Peer access does not open a pool, and only its owner knows whether anything else has.
fn is_open_to(resource: &Tracked, other: &Context) -> Result<bool> {
    let _current = resource.context.enter()?;
    let mut pool: CUmemoryPool = ptr::null_mut();
    let mut attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
    let mut place = (&raw mut pool).cast();
    // SAFETY: there is one attribute, and one place of its size.
    unsafe {
        call!(cuPointerGetAttributes(
            1,
            &mut attribute,
            &mut place,
            resource.base
        ))
    }?;
    if pool.is_null() {
        return Ok(true);
    }
    let mut device = location(other.device());
    // SAFETY: the pool lives as long as its memory, and the pointers are valid for the call.
    let access: CUmemAccess_flags =
        unsafe { fetch!(|out| cuMemPoolGetAccess(out, pool, &mut device)) }?;
    Ok(access == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
}

impl Kind for Borrowed {
    fn storage(&self) -> Storage {
        Storage::Device { plain: false }
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.device() == resource.context.device()
            || (other.has_peer_access(&resource.context)
                && is_open_to(resource, other).unwrap_or(false))
    }

    fn is_foreign(&self) -> bool {
        true
    }

    /// The lender may free it as soon as the drop returns, so that is never put off.
    fn freeing(&self) -> Freeing {
        Freeing::Quietly
    }

    unsafe fn free(&self, _: &Tracked, _: Option<&Current>) -> Result<()> {
        Ok(())
    }
}
