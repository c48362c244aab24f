//! The pool that each context allocates from.

use crate::context::{Current, Slot};
use crate::driver::{Handle, call, fetch, lock, persist};
use crate::order::{Origin, Place, Resource};
use crate::stream::Queue;
use crate::{Context, Device, Error, Result};
use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationType, CUmemLocation, CUmemLocationType,
    CUmemPool_attribute, CUmemPoolHandle_st, CUmemPoolProps, CUmemoryPool,
};
use std::sync::{Arc, Mutex, OnceLock};

/// The memory that a context keeps for its next allocations.
///
/// Each context has a pool of its own, and the device's default pool is left alone. Freed memory
/// stays in the pool up to its [`limit`](Self::limit), which makes allocating cheap enough for inner
/// loops. When memory runs short, the pools are trimmed and the allocation is tried again. On a GPU
/// without pools, the usage and the limit are always zero.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.create_context()?;
/// drop(context.new_stream()?.zeroed::<u8>(1 << 20)?);
///
/// context.pool().trim()?; // leave the memory to another library
/// assert_eq!(context.pool().usage()?.reserved(), 0);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Pool<'a> {
    context: &'a Context,
}

/// How much memory a [`Pool`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolUsage {
    reserved: usize,
    used: usize,
}

impl PoolUsage {
    /// Returns the bytes that the pool has taken from the GPU, in use or idle.
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    /// Returns the bytes in buffers that have not been freed.
    pub fn used(&self) -> usize {
        self.used
    }
}

impl Context {
    /// Returns the pool that this context's buffers come from.
    pub fn pool(&self) -> Pool<'_> {
        Pool { context: self }
    }
}

impl Pool<'_> {
    /// Returns the driver's handle, which stays valid while the context lives, or `None` on a GPU
    /// without pools.
    pub fn as_raw(self) -> Result<Option<CUmemoryPool>> {
        self.with(None, |raw| Ok(Some(raw)))
    }

    /// Returns how much memory the pool holds.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn usage(self) -> Result<PoolUsage> {
        Ok(PoolUsage {
            reserved: self.get(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            used: self.get(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
        })
    }

    /// Returns how many bytes the pool may hold, used ones included, before it gives idle memory back
    /// at the next synchronization. It starts as a quarter of the GPU's memory. It never makes an
    /// allocation fail.
    pub fn limit(self) -> Result<usize> {
        self.get(CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
    }

    /// Changes the [`limit`](Self::limit).
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn set_limit(self, bytes: usize) -> Result<()> {
        // SAFETY: `with` passes the live pool.
        self.with((), |raw| unsafe { set_limit(raw, bytes) })
    }

    /// Gives all idle memory back to the GPU. It first waits for the context, so that pending frees
    /// count, unless a capture is in progress.
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim(self) -> Result<()> {
        self.with((), |raw| {
            match self.context.synchronize() {
                Err(Error::Capture(_)) => {}
                other => other?,
            }
            // SAFETY: `with` passes the live pool.
            unsafe { call!(cuMemPoolTrimTo(raw, 0)) }
        })
    }

    /// Lets kernels on `device` use the pool's memory, present and future.
    pub(super) fn open_to(self, device: Device) -> Result<()> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc {
            location: location(device),
            flags,
        };
        // SAFETY: `with` passes the live pool, and the list has the one entry that is counted.
        self.with((), |raw| unsafe {
            call!(cuMemPoolSetAccess(raw, &access, 1))
        })
    }

    fn get(self, attribute: CUmemPool_attribute) -> Result<usize> {
        let mut value = 0u64;
        // SAFETY: `with` passes the live pool, and the attributes that are asked for are 64 bits wide.
        self.with((), |raw| unsafe {
            call!(cuMemPoolGetAttribute(
                raw,
                attribute,
                (&raw mut value).cast()
            ))
        })?;
        Ok(value as usize)
    }

    fn with<R>(
        self,
        without_pools: R,
        action: impl FnOnce(CUmemoryPool) -> Result<R>,
    ) -> Result<R> {
        let current = self.context.enter()?;
        if self.context.limits().has_pools {
            action(handle(self.context, &current)?)
        } else {
            Ok(without_pools)
        }
    }
}

fn location(device: Device) -> CUmemLocation {
    CUmemLocation::new(
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        device.as_raw(),
    )
}

/// # Safety
/// `pool` must be alive.
unsafe fn set_limit(pool: CUmemoryPool, bytes: usize) -> Result<()> {
    let (attribute, mut value) = (
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        bytes as u64,
    );
    // SAFETY: the caller vouches for the pool, and this attribute is 64 bits wide.
    unsafe {
        call!(cuMemPoolSetAttribute(
            pool,
            attribute,
            (&raw mut value).cast()
        ))
    }
}

#[derive(Default)]
struct PoolSlot {
    pool: OnceLock<(Handle<CUmemPoolHandle_st>, Device)>,
    creating: Mutex<()>,
}

#[inline]
fn handle(context: &Context, _current: &Current) -> Result<CUmemoryPool> {
    let slot = context.slot::<PoolSlot>();
    slot.pool
        .get()
        .map_or_else(|| slot.create(context), |(pool, _)| Ok(pool.0))
}

impl PoolSlot {
    #[cold]
    fn create(&self, context: &Context) -> Result<CUmemoryPool> {
        let _creating = lock(&self.creating);
        if let Some((pool, _)) = self.pool.get() {
            return Ok(pool.0);
        }
        let pinned = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let properties = CUmemPoolProps {
            allocType: pinned,
            location: location(context.device()),
            ..Default::default()
        };
        // SAFETY: the properties are valid for the call.
        let pool = unsafe { fetch!(|out| cuMemPoolCreate(out, &properties)) }?;
        // SAFETY: the pool is new.
        if let Err(error) = unsafe { set_limit(pool, context.limits().memory / 4) } {
            // SAFETY: nothing else has seen the pool.
            return unsafe { call!(cuMemPoolDestroy(pool)) }.and(Err(error));
        }
        Ok(self
            .pool
            .get_or_init(|| (Handle(pool), context.device()))
            .0
            .0)
    }
}

impl Slot for PoolSlot {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let Some((pool, device)) = self.pool.take() else {
            return Ok(());
        };
        // SAFETY: a pool belongs to the device and outlives a reset. Every buffer of it has been dropped.
        in_any_context(current, device, || unsafe {
            call!(cuMemPoolDestroy(pool.0))
        })
    }
}

pub(super) fn allocate(queue: &Queue<'_>, bytes: usize) -> Result<Arc<Resource>> {
    let context = queue.stream().context();
    let (pool, device) = (handle(context, queue.current())?, context.device());
    // SAFETY: the pool and the stream are alive.
    let address = unsafe { fetch!(|out| cuMemAllocFromPoolAsync(out, bytes, pool, queue.raw())) }?;
    Ok(Resource::track(
        context,
        Place::Device(Origin::Pool),
        address,
        move |current| {
            // SAFETY: pool memory outlives a reset, so the address is still this allocation. No work uses it.
            in_any_context(current, device, || unsafe { call!(cuMemFree_v2(address)) })
        },
    ))
}

/// Runs a call on something that has outlived its context. The driver wants some context for it.
fn in_any_context(
    current: Option<&Current>,
    device: Device,
    release: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if current.is_some() {
        return release();
    }
    // SAFETY: the driver checks the device.
    let primary =
        persist(|| unsafe { fetch!(|out| cuDevicePrimaryCtxRetain(out, device.as_raw())) })?;
    // SAFETY: the retain keeps the context alive.
    let released =
        persist(|| unsafe { Current::ensure(primary, || Ok(())) }).and_then(|_current| release());
    // SAFETY: this gives back the retain from above.
    released.and(unsafe { call!(cuDevicePrimaryCtxRelease_v2(device.as_raw())) })
}
