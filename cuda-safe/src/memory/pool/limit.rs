//! Keeping a pool within its limit.
//!
//! The driver gives memory back only in a synchronization that has seen it freed, and knows nothing of a limit
//! for several pools. So we look for ourselves after the host's next wait, once enough has been freed.

use super::NOW;
use super::state::RawPool;
use crate::order::Timelines;
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use cuda_sys::CUmemPool_attribute;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const THRESHOLD: CUmemPool_attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;

/// All our pools. A pool belongs to its GPU and outlives a reset, so any context may trim one that is listed.
static POOLS: Mutex<Vec<Arc<RawPool>>> = Mutex::new(Vec::new());

pub(super) struct PoolLimit {
    /// The default limit on idle bytes.
    idle: usize,
    /// The bytes of all its buffers so far, and of those that have been freed. Both wrap.
    allocated: AtomicUsize,
    freed: AtomicUsize,
    /// The limit cannot be passed until `freed` is past this.
    safe_until: AtomicUsize,
    /// The bytes in buffers that the driver's threshold allows for.
    allowed_for: AtomicUsize,
    /// The threshold that we last set, or `None` once the caller has set one.
    ours: Mutex<Option<usize>>,
}

impl PoolLimit {
    pub(super) fn new(idle: usize) -> Self {
        Self {
            idle,
            allocated: AtomicUsize::new(0),
            freed: AtomicUsize::new(0),
            safe_until: AtomicUsize::new(0),
            allowed_for: AtomicUsize::new(0),
            ours: Mutex::new(Some(idle)),
        }
    }

    #[inline]
    fn live(&self) -> usize {
        // In this order, another thread cannot make it negative.
        let freed = self.freed.load(Relaxed);
        self.allocated.load(Relaxed).wrapping_sub(freed)
    }

    fn allow(&self, bytes: usize) {
        (self.safe_until).store(self.freed.load(Relaxed).saturating_add(bytes), Relaxed);
    }
}

impl RawPool {
    pub(super) fn list(self) -> Arc<Self> {
        let (this, mut all) = (Arc::new(self), lock(&POOLS));
        all.push(this.clone());
        this
    }

    pub(super) fn unlist(&self) {
        lock(&POOLS).retain(|pool| !ptr::eq(&**pool, self));
    }

    pub(super) fn set_threshold(&self, bytes: usize) -> Result<()> {
        self.set(THRESHOLD, bytes)
    }

    /// Returns the limit that the caller has set, if any, also through the raw handle.
    fn own_limit(&self) -> Result<Option<usize>> {
        let ours = lock(&self.limit.ours);
        Ok(Some(self.get(THRESHOLD)?).filter(|&threshold| *ours != Some(threshold)))
    }

    pub(super) fn limit(&self) -> Result<usize> {
        Ok(self.own_limit()?.unwrap_or(self.limit.idle))
    }

    pub(super) fn set_limit(&self, bytes: usize) -> Result<()> {
        let mut ours = lock(&self.limit.ours);
        self.set_threshold(bytes).map(|()| *ours = None)
    }

    #[inline]
    pub(super) fn count_allocated(&self, bytes: usize) {
        self.limit.allocated.fetch_add(bytes, Relaxed);
        self.follow_live_bytes();
    }

    #[inline]
    pub(super) fn count_freed(&self, context: &Context, bytes: usize) {
        let freed = self.limit.freed.fetch_add(bytes, Relaxed);
        if freed.wrapping_add(bytes) > self.limit.safe_until.load(Relaxed) {
            context.ledger().is_limit_due.store(true, Relaxed);
        }
        self.follow_live_bytes();
    }

    /// The driver's threshold includes live bytes, so by default it follows them, in steps that a loop over
    /// temporaries stays within.
    #[inline]
    fn follow_live_bytes(&self) {
        let limit = &self.limit;
        if limit.live().abs_diff(limit.allowed_for.load(Relaxed)) > limit.idle / 8 {
            // After a failure the next allocation tries again.
            let _ = self.move_threshold();
        }
    }

    #[cold]
    fn move_threshold(&self) -> Result<()> {
        let mut ours = lock(&self.limit.ours);
        let live = self.limit.live();
        // The caller may have set it through the raw handle.
        if ours.is_some() && *ours == Some(self.get(THRESHOLD)?) {
            let threshold = live.saturating_add(self.limit.idle);
            self.set_threshold(threshold)?;
            *ours = Some(threshold);
        }
        self.limit.allowed_for.store(live, Relaxed);
        Ok(())
    }

    /// Gives back what is past the limit. `context` must be its own, and current.
    pub(super) fn keep_limit(&self, context: &Context) -> Result<()> {
        let is_due = &context.ledger().is_limit_due;
        is_due.store(false, Relaxed);
        if !self.trim_excess()? {
            return Ok(());
        }
        let has_later_frees = context.extension::<Timelines>().observe_frees()?;
        let is_over = self.trim_excess()?;
        is_due.fetch_or(is_over && has_later_frees, Relaxed);
        Ok(())
    }

    /// Trims the pools that share its limit, as far as the driver lets them go. Returns whether they are still
    /// past it.
    fn trim_excess(&self) -> Result<bool> {
        let (all, own_limit) = (lock(&POOLS), self.own_limit()?);
        let mut pools = Vec::new();
        for other in all.iter().filter(|_| own_limit.is_none()) {
            if other.device == self.device
                && !ptr::eq(&**other, self)
                && other.own_limit()?.is_none()
            {
                pools.push(&**other);
            }
        }
        // Last, since its context is the one at work.
        pools.push(self);
        // The default limit leaves used bytes out.
        let exempt = |pool: &Self| own_limit.map_or_else(|| pool.limit.live(), |_| 0);
        let counted = |pool: &Self| Ok(pool.get(NOW[0])?.saturating_sub(exempt(pool)));
        let mut total = pools
            .iter()
            .map(|pool| counted(pool))
            .sum::<Result<usize>>()?;
        let limit = own_limit.unwrap_or(self.limit.idle);
        for pool in &pools {
            if total > limit {
                let before = counted(pool)?;
                pool.trim_to(before.saturating_sub(total - limit) + exempt(pool))?;
                total = (total + counted(pool)?).saturating_sub(before);
            }
        }
        let share = limit.saturating_sub(total) / pools.len();
        pools.iter().for_each(|pool| pool.limit.allow(share));
        Ok(total > limit)
    }
}
