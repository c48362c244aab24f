//! Pinned host pages.

use crate::context::Current;
use crate::driver::{call, fetch, retry_once};
use crate::sync::{Mutex, lock};
use crate::{Error, Result};
use cuda_sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use memmap2::{MmapMut, MmapRaw};
use std::mem::ManuallyDrop;

/// Zeroed pages that every context can reach. Dropping them without `unpin` leaks them.
///
/// They are ours and only registered with the driver: memory from `cuMemAllocHost` would be unmapped
/// by a reset, under any slice that is borrowed from it.
pub(crate) struct Pages {
    map: ManuallyDrop<Mutex<Option<MmapRaw>>>,
    address: u64,
    pub(super) bytes: usize,
    /// Where kernels see the first byte.
    pub(crate) for_kernel: u64,
}

impl Pages {
    pub(crate) fn new(bytes: usize, current: &Current) -> Result<Self> {
        let map = MmapMut::map_anon(bytes).map_err(|_| Error::no_host_memory(bytes))?;
        // Fewer pages to pin and to translate. It is only advice, so a refusal is no failure.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let map = MmapRaw::from(map);
        let (start, flags): (*mut std::ffi::c_void, _) = (
            map.as_mut_ptr().cast(),
            CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP,
        );
        // SAFETY: the range is mapped, and stays so until it is unregistered or its context is gone.
        unsafe { call!(cuMemHostRegister_v2(start, bytes, flags)) }?;
        let mut pages = Self {
            address: start.expose_provenance() as u64,
            map: ManuallyDrop::new(Mutex::new(Some(map))),
            bytes,
            for_kernel: 0,
        };
        // SAFETY: the range is registered, and 0 is the only flag.
        match unsafe { fetch!(|out| cuMemHostGetDevicePointer_v2(out, start, 0)) } {
            Ok(address) => pages.for_kernel = address,
            // SAFETY: no work has seen the pages.
            Err(error) => return unsafe { pages.unpin(Some(current)) }.and(Err(error)),
        }
        Ok(pages)
    }

    /// Returns where the host sees the first byte.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// # Safety
    /// Nothing may use the pages now or later. `current` must be the context that made them, and `None` only
    /// if that was destroyed, which has unregistered them.
    pub(crate) unsafe fn unpin(&self, current: Option<&Current>) -> Result<()> {
        if current.is_some() {
            let start = std::ptr::with_exposed_provenance_mut(self.address as usize);
            // SAFETY: the context is alive, so the registration is still ours.
            retry_once(|| unsafe { call!(cuMemHostUnregister(start)) })?;
        }
        drop(lock(&self.map).take());
        Ok(())
    }
}
