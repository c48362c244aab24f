//! Ordering a graph's replays, at a cost that does not grow with the memory that it uses.
//!
//! A replay leaves a [`Link`] in each of its trackers. The next replay looks only at those that have lost theirs.

use super::bypass;
use crate::Result;
use crate::driver::scope;
use crate::error::invalid;
use crate::layout::Footprint;
use crate::order::claims::Locks;
use crate::order::resource::links::{Footprints, Link, Record};
use crate::order::{Claim, Mode, Operation, Queue, Resource, Tracked, TrackedClaim};
use crate::sync::{Mutex, MutexGuard, lock};
use cuda_safe_trace::Cause;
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

/// For some of a graph's resources, by their places in its list, what one replay claims in place of all it may touch.
#[derive(Default)]
pub(crate) struct Narrowed(Vec<(usize, Footprints)>);

impl Narrowed {
    fn get(&self, index: usize) -> Option<&Footprints> {
        let at = self.0.binary_search_by_key(&index, |(index, _)| *index);
        at.ok().map(|at| &self.0[at].1)
    }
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

    /// Keeps replays away.
    pub(crate) fn lock(&self) -> impl Drop {
        lock(&self.pending)
    }

    /// Returns the place of a claim's resource, if a replay touches a byte of the claim.
    pub(crate) fn find(&self, claim: &Claim<'_>) -> Option<usize> {
        let address = |(resource, _): &(Arc<Resource>, Arc<Link>)| Arc::as_ptr(resource);
        let found = (self.usage).binary_search_by_key(&Arc::as_ptr(claim.resource), address);
        found.ok().filter(|&at| {
            (self.usage[at].1.footprints.iter()).any(|(_, bytes)| bytes.overlaps(&claim.footprint))
        })
    }

    /// Puts parts in the place of the graph's accesses to each of some wholes.
    pub(crate) fn narrow<'a>(
        &self,
        all: impl Iterator<Item = (Claim<'a>, &'a [(Mode, Footprint)])>,
    ) -> Result<Narrowed> {
        let unused = || {
            invalid!("the graph does not use the memory of a Partial that is given for its replay")
        };
        let placed =
            all.map(|(whole, parts)| Ok((self.find(&whole).ok_or_else(unused)?, whole, parts)));
        let mut placed = placed.collect::<Result<Vec<_>>>()?;
        placed.sort_unstable_by_key(|(index, ..)| *index);
        let narrow = |same: &[(usize, Claim<'_>, &[_])]| {
            let mut rest = self.usage[same[0].0].1.footprints.clone();
            let wholes = same.iter().map(|(_, whole, _)| &whole.footprint);
            let (boxes, ranges): (Vec<_>, Vec<_>) = wholes.partition(|it| it.is_box());
            let ranges = Footprint::list(ranges.iter().map(|it| it.hull()).collect());
            for whole in ranges.iter().chain(boxes) {
                // An output of the graph stays written whole: its caller cannot know which temporaries had its place.
                rest.retain(|(mode, bytes)| {
                    (*mode == Mode::Write && *bytes == Footprint::everything())
                        || bytes.without(whole).map(|left| *bytes = left).is_some()
                });
            }
            rest.extend(same.iter().flat_map(|(.., parts)| parts.iter().cloned()));
            (same[0].0, rest)
        };
        Ok(Narrowed(
            placed.chunk_by(|a, b| a.0 == b.0).map(narrow).collect(),
        ))
    }

    /// Returns the claims on the resource at `index`.
    fn claims<'a>(
        &'a self,
        index: usize,
        narrowed: &'a Narrowed,
    ) -> impl Iterator<Item = Claim<'a>> {
        let (resource, link) = &self.usage[index];
        let all = narrowed.get(index).unwrap_or(&link.footprints);
        all.iter().map(move |(mode, footprint)| Claim {
            resource,
            mode: *mode,
            footprint: footprint.clone(),
        })
    }

    #[cold]
    fn check_not_captured(&self, narrowed: &Narrowed) -> Result<()> {
        let all = (0..self.usage.len()).flat_map(|index| self.claims(index, narrowed));
        bypass::check(&Vec::from_iter(all), None)
    }

    /// Like `Queue::order`. The contexts of all the memory must have been checked.
    ///
    /// What is narrowed gets ordinary accesses and no link, and so stays pending.
    pub(crate) fn order<'a>(
        &'a self,
        queue: &'a Queue<'_>,
        narrowed: &Narrowed,
    ) -> Result<Replay<'a>> {
        if queue.is_watched && scope::most_captures() > 0 {
            self.check_not_captured(narrowed)?;
        }
        loop {
            let mut operation = queue.begin()?;
            let mut pending = lock(&self.pending);
            for (resource, link) in narrowed.0.iter().map(|(index, _)| &self.usage[*index]) {
                resource.unlink(link);
            }
            let mut record = lock(&self.record);
            pending.append(&mut record.touched);
            let last = record.last.clone();
            drop(record);
            if let Some((timeline, seq)) = last {
                operation.wait_for(&timeline, seq, Some(&|| (seq, Cause::EarlierReplay)))?;
            }

            // The resources are in address order, and so are their trackers.
            pending.sort_unstable();
            pending.dedup();
            let mut claims = SmallVec::<[Claim<'_>; 4]>::new();
            (pending.iter()).for_each(|&index| claims.extend(self.claims(index, narrowed)));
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
            let whole = pending
                .iter()
                .filter(|&&index| narrowed.get(index).is_none());
            let (mut links, mut linked) = (whole.map(|&index| &self.usage[index]).peekable(), None);
            locks.unlock(|state, tracker, claim| {
                let is_next = |(resource, _): &&(Arc<_>, _)| Arc::ptr_eq(resource, claim.resource);
                if let Some((resource, link)) = links.next_if(is_next) {
                    state.link(link);
                    linked = Some(resource);
                }
                match linked.is_some_and(|it| Arc::ptr_eq(it, claim.resource)) {
                    true => operation.wants_event |= operation.moves(state, claim),
                    false => operation.record(state, claim),
                }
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
                    || narrowed.get(index).is_some()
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
