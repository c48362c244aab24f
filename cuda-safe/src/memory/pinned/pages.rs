//! Pinned host pages.

use crate::context::{Charge, Current, Holder, MemorySide};
use crate::driver::{call, fetch, retry_once};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use cuda_sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use memmap2::{MmapMut, MmapRaw};
use std::any::Any;
use std::mem::ManuallyDrop;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;

/// What keeps pages mapped. Moving an `Arc`, unlike a `Box`, leaves pointers into its content valid.
pub(super) type Backing = Arc<dyn Any + Send + Sync>;

/// Pages that every context can reach. Dropping them without `unpin` leaks them.
///
/// They are only registered with the driver: memory from `cuMemAllocHost` would be unmapped
/// by a reset, under any slice that is borrowed from it.
pub(crate) struct Pages {
    /// `None` once they have been unpinned.
    pub(super) owner: ManuallyDrop<Mutex<Option<Backing>>>,
    address: u64,
    pub(super) bytes: usize,
    /// Where kernels see the first byte.
    pub(crate) for_kernel: u64,
    pub(super) charge: Charge,
}

impl Context {
    /// Is `with_room`, for pinned memory.
    pub(super) fn with_pinned_room(
        &self,
        bytes: usize,
        mut pin: impl FnMut() -> Result<Pages>,
    ) -> Result<Pages> {
        // Unpinning stalls every thread, so not for a request that the system refuses even without what we keep.
        let could_fit = || {
            let rest = bytes.saturating_sub(self.ledger().bytes(Holder::PinnedIdle));
            MmapMut::map_anon(rest).is_ok()
        };
        match pin() {
            Err(Error::OutOfMemory { .. }) if could_fit() => {
                self.retry(MemorySide::Host, Some(bytes), &mut pin)
            }
            other => other,
        }
    }
}

impl Pages {
    /// Returns zeroed pages of our own.
    pub(crate) fn new(context: &Context, bytes: usize, current: &Current) -> Result<Self> {
        let map = MmapMut::map_anon(bytes).map_err(|_| Error::no_host_memory(bytes))?;
        // Fewer pages to pin and to translate. It is only advice, so a refusal is no failure.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let map = MmapRaw::from(map);
        // SAFETY: the range is the mapping's, and nothing else has it.
        unsafe { Self::pin(context, map.as_mut_ptr(), bytes, 0, Arc::new(map), current) }
    }

    /// After a failure it has dropped `owner`, or leaked it if the pages could not be unpinned again.
    ///
    /// # Safety
    /// The range must stay mapped for as long as `owner` lives.
    pub(super) unsafe fn pin(
        context: &Context,
        start: *const u8,
        bytes: usize,
        flags: u32,
        owner: Backing,
        current: &Current,
    ) -> Result<Self> {
        let (address, start) = (start.expose_provenance() as u64, start.cast_mut().cast());
        let flags = flags | CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        if bytes > 0 {
            // SAFETY: the range stays mapped until it is unregistered or its context is gone.
            unsafe { call!(cuMemHostRegister_v2(start, bytes, flags)) }?;
        }
        let mut pages = Self {
            owner: ManuallyDrop::new(Mutex::new(Some(owner))),
            address,
            bytes,
            for_kernel: address,
            charge: context.charge(Holder::Pinned, bytes),
        };
        if bytes > 0 {
            // SAFETY: the range is registered, and 0 is the only flag.
            match unsafe { fetch!(|out| cuMemHostGetDevicePointer_v2(out, start, 0)) } {
                Ok(address) => pages.for_kernel = address,
                // SAFETY: no work has seen the pages.
                Err(error) => return unsafe { pages.unpin(Some(current)) }.and(Err(error)),
            }
        }
        Ok(pages)
    }

    /// Returns where the host sees the first byte.
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// Returns what a kernel's address is ahead of the host's, wrapping.
    pub(super) fn shift(&self) -> u64 {
        self.for_kernel.wrapping_sub(self.address)
    }

    /// Unpins them, and frees them.
    ///
    /// # Safety
    /// Nothing may use the pages now or later. `current` must be the context that made them, and `None` only
    /// if that was destroyed, which has unregistered them.
    pub(crate) unsafe fn unpin(&self, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.take_owner(current) }.map(drop)
    }

    /// Unpins them, unless that has been done, and returns their owner.
    ///
    /// # Safety
    /// As for `unpin`.
    pub(super) unsafe fn take_owner(&self, current: Option<&Current>) -> Result<Option<Backing>> {
        let mut owner = lock(&self.owner);
        if current.is_some() && owner.is_some() && self.bytes > 0 {
            let start = with_exposed_provenance_mut(self.address as usize);
            // SAFETY: the context is alive, so the registration is still ours.
            retry_once(|| unsafe { call!(cuMemHostUnregister(start)) })?;
        }
        Ok(owner.take())
    }
}
