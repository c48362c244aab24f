//! Virtual memory that a graph's temporaries are cut from.

use super::Reserved;
use crate::context::Current;
use crate::driver::fetch;
use crate::order::{Freeing, Kind, Owner, Pace, Resource, Storage, Tracked, Uses, Wanted};
use crate::{Context, Result};
use std::ops::Range;
use std::ptr::without_provenance_mut;
use std::sync::Arc;

/// New memory comes in so many mappings, since only whole ones that are free can go to another segment.
const MAPPINGS: usize = 16;

pub(in crate::memory) struct Segment {
    reserved: Arc<Reserved>,
    first: Option<Arc<Resource>>,
    /// A drop leaves unfinished uses to a thread of ours, so that an update does not wait for a replay.
    is_dropped_later: bool,
}

impl Segment {
    pub(in crate::memory) fn allocate(
        context: &Context,
        wanted: &Wanted,
        current: &Current,
    ) -> Result<Arc<Resource>> {
        let reused: usize = wanted.reused.iter().map(|(_, mapping)| mapping.len()).sum();
        let (reserved, base, bytes) = Reserved::new(context, wanted.bytes.max(reused), current)?;
        let reserved = Arc::new(reserved);
        let this = Self {
            reserved: reserved.clone(),
            first: wanted.first.clone(),
            is_dropped_later: !context.is_borrowed(),
        };
        let segment = Resource::track(context, this, base, bytes);
        for (old, mapping) in &wanted.reused {
            let address = without_provenance_mut(old.base as usize + mapping.start);
            // SAFETY: that is a whole mapping on this GPU. The handle is new, and the reservation has room for all.
            unsafe {
                reserved.append(
                    &segment,
                    fetch!(|out| cuMemRetainAllocationHandle(out, address))?,
                    mapping.len(),
                )
            }?;
        }
        while reserved.mapped() < bytes {
            reserved.map_up_to(
                &segment,
                bytes.min(reserved.mapped() + bytes.div_ceil(MAPPINGS)),
            )?;
        }
        Ok(segment)
    }
}

impl Context {
    /// Returns whether temporaries can be virtual memory, which peer access would not open.
    pub(crate) fn can_remap(&self) -> bool {
        self.limits().has_virtual_memory && !self.is_reached_by_a_peer()
    }
}

impl Kind for Segment {
    fn storage(&self) -> Storage {
        self.reserved.storage()
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        self.reserved.is_reachable(resource, other)
    }

    fn freeing(&self) -> Freeing {
        match self.is_dropped_later {
            true => Freeing::Kept,
            false => Freeing::Quietly,
        }
    }

    fn mappings(&self) -> Vec<Range<usize>> {
        self.reserved.mappings()
    }

    fn first_of_family(&self) -> Option<&Arc<Resource>> {
        self.first.as_ref()
    }

    fn keep(&self, resource: &Tracked, uses: Uses) {
        let this = Self {
            reserved: self.reserved.clone(),
            first: None,
            is_dropped_later: false,
        };
        let unused = Resource::track(&resource.context, this, resource.base, resource.bytes);
        if !uses.is_empty() {
            (resource.context).release_later(uses, Owner::new(unused), Pace::Quick);
        }
    }

    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.reserved.free(resource, current) }
    }
}
