//! Virtual memory that a graph's temporaries are cut from.
//!
//! A segment's addresses and its pages are separate resources. So a graph, a pool and a buffer that outlives its graph
//! can each keep just the pages that they need.

use super::Reserved;
use super::mappings::{Mappings, Unmapped};
use super::reserved::LARGEST_MAPPING;
use crate::background::JobKind;
use crate::context::Current;
use crate::memory::pool::in_any_context;
use crate::order::{Freeing, Kind, Resource, Segment, SegmentPlan, Storage, Tracked};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// New memory comes in so many mappings, since only whole ones that are free can go to another segment.
const MAPPINGS: usize = 16;

/// The addresses of a segment. They keep no memory, and are freed with its last [`Mapped`].
#[derive(Clone)]
struct Addresses {
    reserved: Arc<Reserved>,
    holders: Arc<AtomicUsize>,
    /// Those of all segments that may have the same memory.
    mappings: Arc<Mutex<Mappings>>,
}

/// Keeps some mappings of a segment.
pub(crate) struct Mapped {
    addresses: Addresses,
    segment: Arc<Resource>,
    held: Vec<Range<u64>>,
    is_dropped: AtomicBool,
}

impl Addresses {
    /// Returns a resource for mappings that already count it as a holder.
    fn holder(&self, segment: &Arc<Resource>, held: Vec<Range<u64>>) -> Arc<Resource> {
        self.holders.fetch_add(1, Ordering::Relaxed);
        let kind = Mapped {
            addresses: self.clone(),
            segment: segment.clone(),
            held,
            is_dropped: AtomicBool::new(false),
        };
        Resource::track(&segment.context, kind, segment.base, segment.bytes)
    }

    fn hold(&self, segment: &Arc<Resource>, held: Vec<Range<u64>>) -> Arc<Resource> {
        (held.iter()).for_each(|range| lock(&self.mappings).hold(range.clone()));
        self.holder(segment, held)
    }
}

impl Mapped {
    pub(in crate::memory) fn allocate(
        context: &Context,
        plan: &SegmentPlan,
        current: &Current,
    ) -> Result<Segment> {
        let reused: usize = plan.reused.iter().map(|(_, mapping)| mapping.len()).sum();
        let (reserved, base, bytes) = Reserved::new(context, plan.bytes.max(reused), current)?;
        let step =
            (bytes.div_ceil(MAPPINGS).min(LARGEST_MAPPING)).next_multiple_of(reserved.granularity);
        let mut kind = Addresses {
            reserved: Arc::new(reserved),
            holders: Arc::default(),
            mappings: Arc::default(),
        };
        let root = (plan.alias_root).get_or_init(|| Resource::track(context, kind.clone(), 0, 0));
        if let Some(root) = root.kind::<Addresses>() {
            kind.mappings = root.mappings.clone();
        }
        let (all, device) = (base..base + bytes as u64, context.device());
        let addresses = Resource::track(context, kind.clone(), base, bytes);
        let pages = kind.holder(&addresses, vec![all.clone()]);
        let map_all = || {
            let (mut mappings, mut reused, mut next) =
                (lock(&kind.mappings), plan.reused.iter(), base);
            while next < all.end {
                let memory = match reused.next() {
                    Some((old, mapping)) => mappings.retain(old.base + mapping.start as u64),
                    None => {
                        Unmapped::new(&kind.reserved, context, step.min((all.end - next) as usize))
                    }
                }?;
                // SAFETY: each piece has whole pages, and the reservation has room for all.
                next = unsafe { mappings.add(device, next, memory, 1) }?;
            }
            Ok(())
        };
        match map_all() {
            Ok(()) => Ok(Segment {
                addresses,
                pages: Some(pages),
            }),
            // A drop would be put off until after the second attempt, which needs this memory.
            Err(error) => Resource::close_shared(pages).and(Err(error)),
        }
    }

    /// For a buffer in virtual memory that outlives its capture, returns what keeps just the pages that it lies in. Its
    /// graph must not have run yet.
    pub(crate) fn around(buffer: &Tracked) -> Result<Option<Arc<Resource>>> {
        let segment = buffer.own_segment();
        let Some((segment, kind)) = segment.zip(segment.and_then(|it| it.kind::<Addresses>()))
        else {
            return Ok(None);
        };
        let (_current, page) = (buffer.context.enter()?, kind.reserved.granularity as u64);
        let pages =
            buffer.base / page * page..(buffer.base + buffer.bytes as u64).next_multiple_of(page);
        for edge in [pages.start, pages.end] {
            // SAFETY: no other graph has this memory, and its own has not run.
            unsafe { lock(&kind.mappings).split(&kind.reserved, &buffer.context, edge) }?;
        }
        let held = lock(&kind.mappings).within(pages);
        Ok(Some(kind.hold(segment, held)))
    }
}

impl Kind for Addresses {
    fn storage(&self) -> Storage {
        self.reserved.storage()
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        self.reserved.is_reachable(resource, other)
    }

    fn freeing(&self) -> Freeing {
        Freeing::WithItsWhole
    }

    unsafe fn free(&self, _: &Tracked, _: Option<&Current>) -> Result<()> {
        Ok(())
    }
}

impl Kind for Mapped {
    fn storage(&self) -> Storage {
        self.addresses.storage()
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        self.addresses.is_reachable(resource, other)
    }

    /// So that an update does not wait for a replay.
    fn freeing(&self) -> Freeing {
        Freeing::Later(JobKind::Quick)
    }

    fn count_as_outgoing(&self) {
        if !self.is_dropped.swap(true, Ordering::Relaxed) {
            let all = lock(&self.addresses.mappings);
            (self.held.iter()).for_each(|range| all.count_as_dropped(range.clone()));
        }
    }

    fn mappings(&self) -> Vec<Range<usize>> {
        let all = lock(&self.addresses.mappings);
        let offset = |address| (address - self.segment.base) as usize;
        let held = self.held.iter().flat_map(|range| all.within(range.clone()));
        held.map(|it| offset(it.start)..offset(it.end)).collect()
    }

    fn part(&self, mappings: &[Range<usize>]) -> Option<Arc<Resource>> {
        let address = |offset| self.segment.base + offset as u64;
        let held = mappings.iter().map(|it| address(it.start)..address(it.end));
        (!mappings.is_empty()).then(|| self.addresses.hold(&self.segment, held.collect()))
    }

    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()> {
        self.count_as_outgoing();
        in_any_context(current, resource.context.device(), || {
            let mut all = lock(&self.addresses.mappings);
            // SAFETY: mappings outlive a reset, so they are still ours, and our last use has finished.
            (self.held.iter()).try_for_each(|range| unsafe { all.release(range.clone()) })?;
            match self.addresses.holders.fetch_sub(1, Ordering::AcqRel) {
                // SAFETY: the last holder has left no mapping.
                1 => unsafe { self.addresses.reserved.free(resource, current) },
                _ => Ok(()),
            }
        })
    }
}
