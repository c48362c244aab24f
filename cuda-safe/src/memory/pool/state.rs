//! The driver's pool behind a context's [`Pool`](super::Pool): creating, trimming and destroying it.

use super::limit::PoolLimit;
use super::{NOW, location};
use crate::context::{Current, Extension, MemorySide};
use crate::driver::{Handle, call, fetch, retry_once, scope};
use crate::order::Timelines;
use crate::sync::{Mutex, lock};
use crate::{Context, Device, Error, MemoryReport, Result};
use cuda_sys::{
    CUmemAllocationType, CUmemPool_attribute, CUmemPoolHandle_st, CUmemPoolProps, CUmemoryPool,
    Version,
};
use std::sync::{Arc, OnceLock};

/// The size of the pool where a full one, which takes twice the GPU's memory in address space, cannot
/// be had. It leaves that space to plain allocations, and still serves the temporaries of a loop.
const SMALL_POOL: usize = 1 << 30;

#[derive(Default)]
pub(super) struct PoolState {
    /// `None` if there can be no pool.
    pool: OnceLock<Option<Arc<RawPool>>>,
    creating: Mutex<()>,
}

pub(super) struct RawPool {
    handle: Handle<CUmemPoolHandle_st>,
    pub(super) device: Device,
    /// It is a [`SMALL_POOL`], so it can be full while the GPU is not.
    pub(super) is_small: bool,
    pub(super) limit: PoolLimit,
}

impl Context {
    /// Returns the pool, creating it on first use. The context must be current.
    #[inline]
    pub(super) fn raw_pool(&self) -> Result<Option<&RawPool>> {
        let state = self.extension::<PoolState>();
        let pool = state.pool.get().map_or_else(|| state.create(self), Ok);
        pool.map(Option::as_deref)
    }

    /// The context must be current.
    pub(crate) fn has_pool(&self) -> Result<bool> {
        Ok(self.raw_pool()?.is_some())
    }
}

impl PoolState {
    #[cold]
    fn create(&self, context: &Context) -> Result<&Option<Arc<RawPool>>> {
        let _creating = lock(&self.creating);
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let mut sizes = vec![0; usize::from(context.limits().has_pools)];
        if !sizes.is_empty() && crate::driver_version()? >= Version::new(12, 2) {
            sizes.push(SMALL_POOL);
        }
        let attempts = sizes
            .into_iter()
            .map(|size| retry_once(|| RawPool::new(context, size)));
        let mut attempts = attempts.filter(|pool| !matches!(pool, Err(Error::OutOfMemory { .. })));
        let pool = attempts.next().transpose()?.map(RawPool::list);
        Ok(self.pool.get_or_init(|| pool))
    }
}

impl RawPool {
    /// A `size` of 0 leaves it to the driver.
    fn new(context: &Context, size: usize) -> Result<Self> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location(context.device()),
            maxSize: size,
            ..Default::default()
        };
        let idle = context.limits().memory / 4;
        let this = Self {
            // SAFETY: the properties are valid for the call.
            handle: Handle(unsafe { fetch!(|out| cuMemPoolCreate(out, &properties)) }?),
            device: context.device(),
            is_small: size != 0,
            limit: PoolLimit::new(idle),
        };
        match this.set_threshold(idle) {
            Ok(()) => Ok(this),
            // SAFETY: nothing else has seen the pool.
            Err(error) => unsafe { call!(cuMemPoolDestroy(this.raw())) }.and(Err(error)),
        }
    }

    #[inline]
    pub(super) fn raw(&self) -> CUmemoryPool {
        self.handle.0
    }

    /// The attribute must be one that is 64 bits wide.
    pub(super) fn get(&self, attribute: CUmemPool_attribute) -> Result<usize> {
        let mut value = 0u64;
        // SAFETY: the pool lives as long as `self`, and the place has the attribute's size.
        unsafe {
            call!(cuMemPoolGetAttribute(
                self.raw(),
                attribute,
                (&raw mut value).cast()
            ))
        }?;
        Ok(value as usize)
    }

    /// The attribute must be one that is 64 bits wide.
    pub(super) fn set(&self, attribute: CUmemPool_attribute, bytes: usize) -> Result<()> {
        let mut value = bytes as u64;
        // SAFETY: the pool lives as long as `self`, and the place has the attribute's size.
        unsafe {
            call!(cuMemPoolSetAttribute(
                self.raw(),
                attribute,
                (&raw mut value).cast()
            ))
        }
    }

    pub(super) fn trim_to(&self, bytes: usize) -> Result<()> {
        // SAFETY: the pool lives as long as `self`.
        unsafe { call!(cuMemPoolTrimTo(self.raw(), bytes)) }
    }
}

impl PoolState {
    fn if_made(&self, action: impl FnOnce(&RawPool) -> Result<()>) -> Result<()> {
        (self.pool.get().and_then(Option::as_deref)).map_or(Ok(()), action)
    }
}

impl Extension for PoolState {
    fn trim(&self, side: MemorySide, context: &Context, _current: &Current) -> Result<()> {
        self.if_made(|pool| {
            if side == MemorySide::Host {
                return Ok(());
            }
            if scope::check_may_block().is_ok() {
                context.extension::<Timelines>().wait_for_frees()?;
            }
            pool.trim_to(0)
        })
    }

    fn keep_limit(&self, context: &Context, _current: &Current) -> Result<()> {
        self.if_made(|pool| pool.keep_limit(context))
    }

    fn report(&self, report: &mut MemoryReport, _context: &Context) -> Result<()> {
        self.if_made(|pool| {
            let [reserved, used] = [pool.get(NOW[0])?, pool.get(NOW[1])?];
            (report.pool_used, report.pool_idle) = (used, reserved.saturating_sub(used));
            Ok(())
        })
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let Some(pool) = self.pool.take().flatten() else {
            return Ok(());
        };
        pool.unlist();
        // SAFETY: a pool belongs to the device and outlives a reset. Every buffer of it has been dropped.
        in_any_context(current, pool.device, || unsafe {
            call!(cuMemPoolDestroy(pool.raw()))
        })
    }
}

/// Runs a call on something that has outlived its context. The driver wants some context for it.
pub(in crate::memory) fn in_any_context(
    current: Option<&Current>,
    device: Device,
    release: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if current.is_some() {
        return release();
    }
    // SAFETY: the driver checks the device.
    let primary =
        retry_once(|| unsafe { fetch!(|out| cuDevicePrimaryCtxRetain(out, device.as_raw())) })?;
    // SAFETY: the retain keeps the context alive.
    let released = retry_once(|| unsafe { Current::ensure(primary, || Ok(())) })
        .and_then(|_current| release());
    // SAFETY: this gives back the retain from above.
    released.and(unsafe { call!(cuDevicePrimaryCtxRelease_v2(device.as_raw())) })
}
