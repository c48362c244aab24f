//! Ordering a graph's replays, at a cost that does not grow with the memory that it uses.
//!
//! A replay leaves a [`Link`] in each of its trackers. The next replay looks only at those that have lost theirs.

use super::bypass;
use crate::Result;
use crate::order::claims::Locks;
use crate::order::resource::links::{Footprints, Link, Record};
use crate::order::{Claim, Operation, Queue, Resource, Tracked, TrackedClaim};
use crate::sync::{Mutex, MutexGuard, lock};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// What orders the replays of one graph.
#[derive(Default)]
pub(crate) struct Replays {
    /// Sorted by the resource's address.
    usage: Vec<(Arc<Resource>, Arc<Link>)>,
    record: Arc<Mutex<Record>>,
    /// The resources that the next replay has to look at, beside the touched ones. This is also the
    /// graph's lock, since the driver cannot launch one graph on two threads at once.
    pending: Mutex<Vec<usize>>,
}

/// A replay whose waits are in place.
pub(crate) struct Replay<'a> {
    _operation: Operation<'a>,
    _graph: MutexGuard<'a, Vec<usize>>,
}

impl Replays {
    /// Makes `all` the graph's accesses. Each resource comes once.
    ///
    /// What has not changed keeps its link, so the next replay need not look at it. The record stays too: the
    /// driver runs the replays of a graph in turn, also across an update.
    pub(in crate::order) fn update(&mut self, mut all: Vec<(&Arc<Resource>, &Footprints)>) {
        all.sort_by_key(|(resource, _)| Arc::as_ptr(resource));
        let mut is_pending = vec![false; self.usage.len()];
        let mut kept = vec![None; all.len()];
        for (old, link) in self.usage.drain(..) {
            match all.binary_search_by_key(&Arc::as_ptr(&old), |(new, _)| Arc::as_ptr(new)) {
                Ok(at) if link.footprints == *all[at].1 => kept[at] = Some((old, link)),
                _ => old.unlink(&link),
            }
        }
        let new = |(resource, footprints): (&Arc<Resource>, &Footprints)| {
            (
                resource.clone(),
                Link::new(&self.record, footprints.clone()),
            )
        };
        let both = all.into_iter().zip(kept);
        (self.usage).extend(both.map(|(each, kept)| kept.unwrap_or_else(|| new(each))));

        // This comes last: until it was unlinked, an old link could still add its old index to `touched`.
        let (mut pending, mut record) = (lock(&self.pending), lock(&self.record));
        (pending.drain(..).chain(record.touched.drain(..))).for_each(|old| is_pending[old] = true);
        for (index, (_, link)) in self.usage.iter().enumerate() {
            if is_pending.get(link.in_graph.load(Ordering::Relaxed)) != Some(&false) {
                pending.push(index);
            }
            link.in_graph.store(index, Ordering::Relaxed);
        }
    }

    /// Returns whether a replay touches a byte of `claim`.
    pub(crate) fn touch(&self, claim: &Claim<'_>) -> bool {
        let address = |(resource, _): &(Arc<Resource>, Arc<Link>)| Arc::as_ptr(resource);
        let found = (self.usage).binary_search_by_key(&Arc::as_ptr(claim.resource), address);
        found.is_ok_and(|at| {
            (self.usage[at].1.footprints.iter()).any(|(_, bytes)| bytes.overlaps(&claim.footprint))
        })
    }

    /// Returns the claims on the resource at `index`.
    fn claims(&self, index: usize) -> impl Iterator<Item = Claim<'_>> {
        let (resource, link) = &self.usage[index];
        link.footprints.iter().map(move |(mode, footprint)| Claim {
            resource,
            mode: *mode,
            footprint: footprint.clone(),
        })
    }

    #[cold]
    fn check_not_captured(&self) -> Result<()> {
        let all = Vec::from_iter((0..self.usage.len()).flat_map(|index| self.claims(index)));
        bypass::check(&all, None)
    }

    /// Like `Queue::order`. The contexts of all the memory must have been checked.
    pub(crate) fn order<'a>(&'a self, queue: &'a Queue<'_>) -> Result<Replay<'a>> {
        if queue.is_near_capture {
            self.check_not_captured()?;
        }
        loop {
            let mut operation = queue.begin()?;
            let mut pending = lock(&self.pending);
            let mut record = lock(&self.record);
            pending.append(&mut record.touched);
            let last = record.last.clone();
            drop(record);
            if let Some((timeline, seq)) = last {
                operation.wait_for(&timeline, seq)?;
            }

            // The resources are in address order, and so are their trackers.
            pending.sort_unstable();
            pending.dedup();
            let mut claims = SmallVec::<[Claim<'_>; 4]>::new();
            (pending.iter()).for_each(|&index| claims.extend(self.claims(index)));
            let mut entries = SmallVec::<[_; 4]>::from_iter(claims.iter().map(TrackedClaim::new));
            let mut locks = Locks::new(&mut entries);
            locks.lock();
            // Other graphs' links become accesses before this replay goes into the record. Otherwise two replays could each
            // find the other, and wait for it.
            if let Some(call_ended) = locks.prepare(queue.timeline())? {
                drop((pending, operation));
                call_ended.wait();
                continue;
            }
            let mut record = lock(&self.record);
            if !record.touched.is_empty() {
                continue;
            }
            record.last = Some((queue.timeline().clone(), operation.number()));
            drop(record);

            let (mut conflicts, mut skipped) = (None, None);
            let mut links = pending.iter().map(|&index| &self.usage[index]).peekable();
            locks.unlock(|state, tracker, claim| {
                let is_next = |(resource, _): &&(Arc<_>, _)| Arc::ptr_eq(resource, claim.resource);
                if let Some((_, link)) = links.next_if(is_next) {
                    state.link(link);
                }
                operation.wants_event |= operation.moves(state, claim);
                let ordered = state.orders(claim.resource, &claim.footprint);
                operation.collect(
                    state,
                    tracker,
                    claim,
                    if ordered {
                        &mut conflicts
                    } else {
                        &mut skipped
                    },
                );
            });
            // A resource stays pending until its waits are in place: after a failure, and while its ordering is off.
            (conflicts.iter_mut()).try_for_each(|conflicts| operation.place_waits(conflicts))?;
            let skipped = skipped.as_deref().unwrap_or_default();
            pending.retain(|&index| {
                let resource = Arc::as_ptr(&self.usage[index].0);
                (skipped.binary_search_by_key(&resource, |(.., claim)| Arc::as_ptr(claim.resource)))
                    .is_ok()
            });
            return Ok(Replay {
                _operation: operation,
                _graph: pending,
            });
        }
    }
}

impl Tracked {
    /// Turns a link that its graph is giving up into ordinary accesses.
    fn unlink(&self, own: &Arc<Link>) {
        // With no other reference the tracker has lost it already, and need not be locked.
        if Arc::strong_count(own) > 1 {
            self.tracker.lock().unlink(own);
        }
    }
}

impl Drop for Replays {
    fn drop(&mut self) {
        if !crate::sync::forked() {
            (self.usage.iter()).for_each(|(resource, link)| resource.unlink(link));
        }
    }
}
