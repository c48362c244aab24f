//! The host's turn with pinned memory.

use super::resource::Tracked;
use super::{Mode, Resource};
use crate::Result;
use crate::driver::scope;
use crate::layout::Footprint;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts as one of the host's guards until it is dropped. The guard's borrow keeps ordinary
/// operations away, and the count keeps replays away.
pub(crate) struct HostAccess<'a>(&'a AtomicUsize);

impl<'a> HostAccess<'a> {
    /// Waits for every unfinished write.
    pub(crate) fn read(resource: &'a Resource) -> Result<Self> {
        Self::new(resource, Mode::Read)
    }

    /// Waits for every unfinished access.
    ///
    /// # Safety
    /// No other `HostAccess` of the resource may be alive, but for forgotten ones.
    pub(crate) unsafe fn write(resource: &'a Resource) -> Result<Self> {
        resource.host_readers.store(0, Ordering::Release);
        resource.host_writers.store(0, Ordering::Release);
        Self::new(resource, Mode::Write)
    }

    fn new(resource: &'a Resource, mode: Mode) -> Result<Self> {
        resource.context.check()?;
        scope::check_may_block()?;
        let count = if mode == Mode::Write {
            &resource.host_writers
        } else {
            &resource.host_readers
        };
        let mut tracker = resource.tracker.lock();
        count.fetch_add(1, Ordering::AcqRel);
        let this = Self(count);
        if !resource.is_ordered() {
            return Ok(this);
        }
        tracker.change_hands();
        let everything = Footprint::everything();
        let conflicts = tracker.conflicts(None, mode, &everything);
        let pending: SmallVec<[_; 4]> = conflicts
            .map(|access| (access.lane.clone(), access.seq))
            .collect();
        drop(tracker);
        pending
            .iter()
            .try_for_each(|(lane, seq)| lane.wait_on_host(*seq))?;
        Ok(this)
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}

impl Tracked {
    pub(super) fn host_conflicts_with(&self, mode: Mode) -> bool {
        let held = |count: &AtomicUsize| count.load(Ordering::Acquire) > 0;
        held(&self.host_writers) || (mode == Mode::Write && held(&self.host_readers))
    }
}
