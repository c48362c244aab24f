//! The one path by which work is ordered.
//!
//! 1. Take the stream's lock.
//! 2. Lock the trackers in address order, collect the conflicts, add the new accesses, and unlock.
//! 3. Place a wait for each conflict, once that earlier operation has been handed to the driver.
//! 4. The caller calls the driver, and drops the [`Operation`].
//!
//! An operation waits only for those that got through step 2 before it, so no two wait for each other.

use super::accesses::Conflict;
use super::tracker::{State, Ticket, Tracker};
use super::{Mode, Operation, Proof, Queue, Resource, Timeline};
use crate::driver::scope::report;
use crate::layout::Footprint;
use crate::sync::MutexGuard;
use crate::{Error, Result};
use smallvec::SmallVec;
use std::ptr;
use std::sync::Arc;

/// One operation's access to one resource.
pub(crate) struct Claim<'a> {
    pub(crate) resource: &'a Arc<Resource>,
    pub(crate) mode: Mode,
    pub(crate) footprint: Footprint,
}

impl<'a> Claim<'a> {
    #[inline]
    pub(crate) fn whole(resource: &'a Arc<Resource>, mode: Mode) -> Self {
        Self {
            resource,
            mode,
            footprint: Footprint::everything(),
        }
    }
}

/// Leaves one claim for all the ranges of each resource and mode, and one for each distinct box.
pub(crate) fn gather(mut claims: Vec<Claim<'_>>) -> Vec<Claim<'_>> {
    let key = |claim: &Claim<'_>| (Arc::as_ptr(claim.resource), claim.mode);
    claims.sort_unstable_by_key(|claim| (key(claim), claim.footprint.hull().start));
    claims.dedup_by(|a, b| key(a) == key(b) && a.footprint == b.footprint);
    let mut gathered = Vec::new();
    for group in claims.chunk_by(|a, b| key(a) == key(b)) {
        if let [only] = group {
            gathered.push(Claim {
                footprint: only.footprint.clone(),
                ..*only
            });
            continue;
        }
        let (mut ranges, mut boxes) = (Vec::new(), Vec::new());
        for Claim { footprint, .. } in group {
            match footprint.as_list() {
                Some(list) => ranges.extend_from_slice(list.ranges()),
                None if footprint.is_range() => ranges.push(footprint.hull()),
                None => boxes.push(footprint.clone()),
            }
        }
        let footprints = Footprint::list(ranges).into_iter().chain(boxes);
        gathered.extend(footprints.map(|footprint| Claim {
            footprint,
            ..group[0]
        }));
    }
    gathered
}

/// What sets an operation apart from the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub(crate) proof: Proof,
    /// It would like to know `Operation::may_read_ahead`.
    pub(crate) reads_ahead: bool,
    /// It gives new memory its first contents. An event follows, so that the first use elsewhere
    /// does not wait for later work too.
    pub(crate) initializes: bool,
}

/// Enough for a launch with the largest tuple of arguments, and its module.
const INLINE: usize = 34;

/// A claim, with the tracker that orders it.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a>(pub(super) &'a Tracker, pub(super) &'a Claim<'a>);

/// Claims, sorted by the address of their tracker.
pub(super) type Sorted<'a> = SmallVec<[Entry<'a>; INLINE]>;

/// The locked trackers of some [`Sorted`] claims.
pub(super) struct Locked<'a>(SmallVec<[MutexGuard<'a, State>; INLINE]>);

/// An open access that is in the way.
pub(super) struct Obstacle<'a>(&'a Tracker, Ticket);

/// What an operation has to wait for, and for which claim.
pub(super) type Conflicts<'a> = SmallVec<[(Conflict<Timeline>, Entry<'a>); 8]>;

impl<'a> Entry<'a> {
    /// One order for all threads, or two operations could each hold a lock that the other wants.
    #[inline(always)]
    pub(super) fn sort(
        claims: &'a [Claim<'a>],
        stand_ins: &'a [Arc<Tracker>],
        sorted: &mut Sorted<'a>,
    ) {
        for (index, claim) in claims.iter().enumerate() {
            let own = &claim.resource.tracker;
            sorted.push(Entry(
                stand_ins.get(index).map_or(own, |other| other),
                claim,
            ));
        }
        sorted.sort_unstable_by_key(|entry| ptr::from_ref(entry.0));
    }
}

impl<'a> Locked<'a> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self(SmallVec::new())
    }

    /// Returns whether any tracker has an open access or a graph, which takes a closer look.
    #[inline(always)]
    pub(super) fn lock(&mut self, claims: &[Entry<'a>]) -> bool {
        let (mut last, mut is_special) = (ptr::null(), false);
        for &Entry(tracker, _) in claims {
            if !ptr::eq(last, tracker) {
                let state = tracker.lock();
                (last, is_special) = (tracker, is_special || !state.is_plain());
                self.0.push(state);
            }
        }
        is_special
    }

    /// Calls `each` for the claims that were locked.
    #[inline(always)]
    pub(super) fn for_each(
        &mut self,
        claims: &[Entry<'a>],
        mut each: impl FnMut(&mut State, Entry<'a>),
    ) {
        let mut rest = claims;
        for state in &mut self.0 {
            while let [claim, later @ ..] = rest {
                each(state, *claim);
                rest = later;
                if !later.first().is_some_and(|next| ptr::eq(next.0, claim.0)) {
                    break;
                }
            }
        }
    }

    /// Looks for an open access in the way, and turns conflicting replays into ordinary accesses.
    #[inline(never)]
    pub(super) fn prepare(&mut self, claims: &[Entry<'a>], proof: Proof) -> Option<Obstacle<'a>> {
        let mut obstacle = None;
        self.for_each(claims, |state, Entry(tracker, claim)| {
            state.tell_graphs(claim.mode);
            let ordered = claim.resource.is_ordered();
            if let Some(ticket) = state.obstacle(claim.mode, &claim.footprint, proof, ordered) {
                obstacle.get_or_insert(Obstacle(tracker, ticket));
            }
        });
        obstacle
    }

    #[inline(never)]
    fn reads_have_no_writer(&mut self, claims: &[Entry<'a>]) -> bool {
        let mut has_writer = false;
        self.for_each(claims, |state, Entry(_, claim)| {
            if claim.mode == Mode::Read {
                (state.accesses).conflicts(
                    Mode::Read,
                    &claim.footprint,
                    |_| 0,
                    |_| has_writer = true,
                );
            }
        });
        !has_writer
    }
}

impl Obstacle<'_> {
    /// Waits until it is gone. The caller must have released every lock: closing needs them.
    #[cold]
    pub(super) fn clear(self) -> Result<()> {
        match self.1 {
            Ticket::Call(_) => self.0.wait_for(self.1),
            Ticket::Guard(_) => return Err(Error::HostGuard),
        }
        Ok(())
    }
}

impl Queue<'_> {
    /// Begins an operation that comes after everything that conflicts with `claims`, and before
    /// everything that will. Its work must be queued before the result is dropped.
    #[inline(never)]
    pub(crate) fn order(&self, claims: &[Claim<'_>], needs: Needs) -> Result<Operation<'_>> {
        self.check_contexts(claims)?;
        let stand_ins = self.stand_ins(claims);
        let mut sorted = Sorted::new();
        Entry::sort(claims, &stand_ins, &mut sorted);
        self.admit(&sorted, needs, None)
    }

    /// A capture orders its operations among themselves, and leaves the rest to each replay.
    #[inline(always)]
    pub(super) fn stand_ins(&self, claims: &[Claim<'_>]) -> Vec<Arc<Tracker>> {
        (self.recording).map_or_else(Vec::new, |recording| recording.note(claims))
    }

    #[inline(always)]
    pub(crate) fn check_contexts(&self, claims: &[Claim<'_>]) -> Result<()> {
        (claims.iter()).try_for_each(|claim| self.check_context_of(claim.resource))
    }

    #[inline]
    pub(crate) fn check_context_of(&self, resource: &Resource) -> Result<()> {
        match resource.context == *self.context() {
            true => Ok(()),
            false => resource.context.check(),
        }
    }

    /// Takes steps 1 to 3. With a ticket, the accesses are left open and get no number.
    #[inline(always)]
    pub(super) fn admit<'a>(
        &self,
        claims: &[Entry<'a>],
        needs: Needs,
        open: Option<Ticket>,
    ) -> Result<Operation<'_>> {
        loop {
            let mut operation = self.begin()?;
            let mut locked = Locked::new();
            if locked.lock(claims)
                && let Some(obstacle) = locked.prepare(claims, needs.proof)
            {
                drop((locked, operation));
                obstacle.clear()?;
                continue;
            }
            operation.may_read_ahead = needs.reads_ahead && locked.reads_have_no_writer(claims);
            operation.wants_event |= needs.initializes && open.is_none();
            let mut conflicts = Conflicts::new();
            locked.for_each(
                claims,
                #[inline(always)]
                |state, entry| {
                    let Entry(_, claim) = entry;
                    if state.accesses.may_conflict(operation.timeline, claim.mode)
                        && claim.resource.is_ordered()
                    {
                        operation.collect(state, entry, &mut conflicts);
                    }
                    match open {
                        None => operation.record(state, claim),
                        Some(ticket) => state.add_open(ticket, claim.mode, &claim.footprint),
                    }
                },
            );
            locked.0.clear();
            if !conflicts.is_empty() {
                operation.place_waits(&mut conflicts)?;
                if open.is_none() {
                    operation.replace_all(&conflicts);
                }
            }
            return Ok(operation);
        }
    }
}

impl Operation<'_> {
    #[inline(never)]
    pub(super) fn collect<'a>(
        &self,
        state: &mut State,
        entry: Entry<'a>,
        conflicts: &mut Conflicts<'a>,
    ) {
        let Claim {
            mode, footprint, ..
        } = entry.1;
        let found = |conflict| conflicts.push((conflict, entry));
        (state.accesses).conflicts(*mode, footprint, |other| self.passed(other), found);
    }

    #[inline(always)]
    pub(super) fn record(&mut self, state: &mut State, claim: &Claim<'_>) {
        self.note_movement(state, claim);
        let seq = self.number();
        if (state.accesses).record(self.timeline, seq, claim.mode, &claim.footprint) {
            report_merge(self.timeline, claim);
        }
    }

    #[inline(always)]
    pub(super) fn note_movement(&mut self, state: &mut State, claim: &Claim<'_>) {
        if state.movement.note(self.timeline.id(), claim.mode) && claim.resource.is_ordered() {
            self.wants_event = true;
        }
    }

    #[inline(never)]
    pub(super) fn place_waits(&mut self, conflicts: &mut Conflicts<'_>) -> Result<()> {
        // The latest conflict on each stream covers its earlier ones.
        conflicts.sort_unstable_by_key(|(conflict, _)| (conflict.timeline.id(), !conflict.seq));
        for (conflict, Entry(_, claim)) in conflicts {
            if self.wait_for(&conflict.timeline, conflict.seq)? {
                let base = claim.resource.base;
                report!(
                    Trace,
                    "stream {} waits for stream {}: its {:?} of {} conflicts with a {:?} of {} in the allocation at {base:#x}",
                    self.timeline.id(),
                    conflict.timeline.id(),
                    claim.mode,
                    claim.footprint.from(base),
                    conflict.mode,
                    conflict.footprint.from(base),
                );
            }
        }
        Ok(())
    }

    fn replace_all(&self, conflicts: &Conflicts<'_>) {
        for writes in conflicts.chunk_by(|a, b| ptr::eq(a.1.1, b.1.1)) {
            let Entry(tracker, claim) = writes[0].1;
            if claim.mode == Mode::Write {
                self.replace(&mut tracker.lock(), claim);
            }
        }
    }

    /// Lets a write stand for what it covers and has waited for. Its waits must be in place.
    pub(super) fn replace(&self, state: &mut State, write: &Claim<'_>) {
        // Work that faults or is reset never finishes, so it cannot stand for another context's.
        let passed = |other: &Arc<Timeline>| match other.shares_context_with(self.timeline) {
            true => self.submission.awaited.of(other),
            false => 0,
        };
        state.accesses.replace(&write.footprint, passed);
    }
}

#[cold]
fn report_merge(timeline: &Timeline, claim: &Claim<'_>) {
    report!(
        Debug,
        "stream {} has too many unfinished accesses to the allocation at {:#x}, so the oldest are \
         merged, which may add waits",
        timeline.id(),
        claim.resource.base
    );
}
