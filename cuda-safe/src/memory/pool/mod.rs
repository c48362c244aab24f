//! The pool that each context allocates from.

mod kind;
mod limit;
mod state;

pub(super) use kind::allocate;
pub(crate) use kind::{Pooled, count_as_freed};
pub(super) use state::in_any_context;

use crate::context::MemorySide;
use crate::driver::call;
use crate::{Context, Device, Result};
use cuda_sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemLocation, CUmemLocationType, CUmemPool_attribute,
    CUmemoryPool,
};
use state::RawPool;

/// The attributes of the reserved and of the used bytes.
pub(super) const NOW: [CUmemPool_attribute; 2] = [
    CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
    CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
];
const PEAK: [CUmemPool_attribute; 2] = [
    CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
    CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
];

/// The memory that a context keeps for its next allocations.
///
/// Each context has a pool of its own, and the device's default pool is left alone. Freed memory
/// stays in the pool up to its [`limit`](Self::limit), which makes allocating cheap enough for inner
/// loops. When memory runs short, the pools are trimmed and the call is tried again.
///
/// A pool takes twice the GPU's memory in address space. Where that is refused, as under `ulimit -v`,
/// it holds 1 GiB on drivers from 12.2 on, and other buffers are plain memory. With no pool at all,
/// the usage and the limit are always zero.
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
    /// Returns the driver's handle, which stays valid while the context lives, or `None` if there can
    /// be no pool.
    pub fn as_raw(self) -> Result<Option<CUmemoryPool>> {
        self.with(None, |pool| Ok(Some(pool.raw())))
    }

    /// Returns how much memory the pool holds.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn usage(self) -> Result<PoolUsage> {
        self.read(NOW)
    }

    /// Returns the most that the pool has held, since it was made or since [`reset_peak`](Self::reset_peak).
    pub fn peak_usage(self) -> Result<PoolUsage> {
        self.read(PEAK)
    }

    /// Starts the peaks again from what the pool holds now.
    pub fn reset_peak(self) -> Result<()> {
        self.with((), |pool| {
            PEAK.into_iter().try_for_each(|peak| pool.set(peak, 0))
        })
    }

    fn read(self, [reserved, used]: [CUmemPool_attribute; 2]) -> Result<PoolUsage> {
        let (reserved, used) =
            self.with((0, 0), |pool| Ok((pool.get(reserved)?, pool.get(used)?)))?;
        Ok(PoolUsage { reserved, used })
    }

    /// Returns how many bytes the pool may hold before it gives idle memory back, at the next
    /// synchronization. It never makes an allocation fail.
    ///
    /// By default it is a quarter of the GPU's memory, give or take an eighth of that. Only idle bytes count,
    /// and those of all our contexts on the GPU count together. A limit from [`set_limit`](Self::set_limit) counts used bytes too.
    pub fn limit(self) -> Result<usize> {
        self.with(0, RawPool::limit)
    }

    /// Sets the [`limit`](Self::limit) on used and idle bytes together, and gives back what is idle beyond it.
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn set_limit(self, bytes: usize) -> Result<()> {
        self.with((), |pool| {
            pool.set_limit(bytes)?;
            pool.keep_limit(self.context)
        })
    }

    /// Gives all idle memory back to the GPU, with the streams and events that the context keeps for reuse. It
    /// first waits for dropped memory that is on its way out, unless a capture refuses this thread's other work.
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim(self) -> Result<()> {
        self.context.give_back(MemorySide::Gpu)
    }

    /// Lets kernels on `device` use the pool's memory, present and future, or stops them. Returns
    /// whether there is a pool.
    pub(crate) fn set_access(self, device: Device, open: bool) -> Result<bool> {
        let access = CUmemAccessDesc {
            location: location(device),
            flags: match open {
                true => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                false => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
            },
        };
        self.with(false, |pool| {
            // SAFETY: the pool is alive, and the list has the one entry that is counted.
            unsafe { call!(cuMemPoolSetAccess(pool.raw(), &access, 1)) }.map(|()| true)
        })
    }

    fn with<R>(self, without_pool: R, action: impl FnOnce(&RawPool) -> Result<R>) -> Result<R> {
        let _current = self.context.enter()?;
        self.context.raw_pool()?.map_or(Ok(without_pool), action)
    }
}

pub(super) fn location(device: Device) -> CUmemLocation {
    CUmemLocation::new(
        CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        device.as_raw(),
    )
}
