//! The one path by which work is ordered.
//!
//! 1. Take the stream's lock.
//! 2. Lock all its trackers, collect the conflicts, add the new accesses, and unlock.
//! 3. Place a wait for each conflict, once that earlier operation has been handed to the driver.
//! 4. Call the driver, and mark the operation as handed over.
//!
//! An operation waits only for those that got through step 2 before it, so no two wait for each other.

use super::capture::bypass;
use super::claims::Locks;
use super::resource::accesses::Conflict;
use super::resource::tracker::{OpenId, State, Tracker};
use super::trace::{self, Describe};
use super::{Claim, Freedom, Mode, Operation, Queue, Resource, Timeline, TrackedClaim};
use crate::Result;
use crate::driver::scope::{self, report};
use crate::sync::{Signal, seldom};
use cuda_safe_trace::record::Activity;
use smallvec::SmallVec;
use std::ptr;
use std::sync::Arc;

/// Makes the driver's calls. It is told whether nothing that it reads has an unfinished writer, if
/// [`OrderFlags`] has asked.
pub(crate) type Work<'a> = dyn FnMut(bool) -> Result<()> + 'a;

/// What an operation has to wait for, and for which claim.
pub(super) type Conflicts<'a> = SmallVec<[(Conflict<Timeline>, &'a Tracker, &'a Claim<'a>); 8]>;

/// What sets an operation apart from the usual.
#[derive(Clone, Copy, Default)]
pub(crate) struct OrderFlags {
    /// It would like to read its sources before the stream's earlier work has finished.
    pub(crate) reads_ahead: bool,
    /// It gives new memory its first contents. An event follows, so that the first use elsewhere
    /// does not wait for later work too.
    pub(crate) initializes: bool,
    /// The caller has seen to it that the contexts of all its claims are alive.
    pub(crate) is_checked: bool,
    pub(crate) freedom: Freedom,
}

impl OrderFlags {
    /// Nothing but `is_checked`.
    pub(crate) const CHECKED: Self = Self {
        reads_ahead: false,
        initializes: false,
        is_checked: true,
        freedom: Freedom::None,
    };

    pub(crate) const LOAN: Self = Self {
        is_checked: false,
        freedom: Freedom::Loan,
        ..Self::CHECKED
    };
}

impl Queue<'_> {
    /// Runs `work`, which queues an operation, after everything that conflicts with the claims and
    /// before everything that will. It is told whether it may read ahead of the stream.
    #[inline(never)]
    pub(crate) fn order(
        &self,
        claims: &mut [TrackedClaim<'_>],
        flags: OrderFlags,
        describe: Describe<'_>,
        work: &mut Work<'_>,
    ) -> Result<()> {
        self.order_inline(claims, flags, || (flags.freedom, describe()), work)
    }

    /// Like `order`, inlined into its caller. The benchmarks `launch` and `small_copy` rest on that, and on working out
    /// what it is `about` only where someone watches.
    #[inline(always)]
    pub(crate) fn order_inline(
        &self,
        claims: &mut [TrackedClaim<'_>],
        flags: OrderFlags,
        about: impl FnOnce() -> (Freedom, Option<Activity>),
        mut work: impl FnMut(bool) -> Result<()>,
    ) -> Result<()> {
        if self.is_watched {
            let (freedom, activity) = about();
            return self.order_watched(
                claims,
                OrderFlags { freedom, ..flags },
                activity,
                &mut work,
            );
        }
        self.admit_inline(claims, flags, None, work)
    }

    /// A capture orders its operations among themselves, and leaves the rest to each replay. A trace times them.
    #[cold]
    fn order_watched(
        &self,
        entries: &mut [TrackedClaim<'_>],
        flags: OrderFlags,
        mut activity: Option<Activity>,
        work: &mut Work<'_>,
    ) -> Result<()> {
        // Only a capture looks at the claims again. The benchmark `launch_traced` rests on this.
        if !self.is_capturing() && scope::most_captures() == 0 {
            let work = &mut |ahead| self.watch(|| activity.take(), [].into_iter(), || work(ahead));
            return self.admit(entries, flags, None, work);
        }
        let claims = || entries.iter().map(|entry| entry.claim);
        let moving = self.moving(flags.freedom, claims())?;
        let work = &mut |may_read_ahead| {
            let mut work = || self.watch(|| activity.take(), claims(), || work(may_read_ahead));
            let Some(recording) = moving else {
                return work();
            };
            recording.begin_move(self, flags.freedom, claims())?;
            work().and(recording.end_move(self.timeline()))
        };
        // One stream needs no trackers. The benchmark `graph_update` rests on leaving them out.
        if let Some(recording) = self.recording().filter(|it| !it.needs_trackers()) {
            if !flags.is_checked {
                self.check_contexts(entries)?;
            }
            bypass::check(claims(), Some(recording))?;
            return self.in_operation(|_| {
                recording.note(claims())?;
                work(false)
            });
        }
        let capture_trackers = self.capture_trackers(claims())?;
        self.admit(
            &mut TrackedClaim::with(claims(), &capture_trackers),
            flags,
            None,
            work,
        )
    }

    /// Returns a tracker for each claim in a capture, which uses trackers from then on. Otherwise it returns none. It
    /// refuses claims that conflict with another capture of this thread.
    pub(super) fn capture_trackers<'a>(
        &self,
        claims: impl Iterator<Item = &'a Claim<'a>> + Clone,
    ) -> Result<Vec<Arc<Tracker>>> {
        bypass::check(
            claims.clone().filter(|it| self.counts_claim(it)),
            self.recording(),
        )?;
        let Some(recording) = self.recording() else {
            return Ok(Vec::new());
        };
        recording.use_trackers();
        (claims.clone()).try_for_each(|claim| self.check_context_of(claim.resource))?;
        recording.capture_trackers(claims)
    }

    #[inline(always)]
    pub(crate) fn check_context_of(&self, resource: &Resource) -> Result<()> {
        match resource.context == *self.context() {
            true => Ok(()),
            false => check_elsewhere(resource),
        }
    }

    #[inline(never)]
    fn check_contexts(&self, claims: &[TrackedClaim<'_>]) -> Result<()> {
        (claims.iter()).try_for_each(|entry| self.check_context_of(entry.claim.resource))
    }

    /// Takes the four steps. With an id in `open`, the accesses are left open and get no number.
    #[inline(never)]
    pub(super) fn admit(
        &self,
        claims: &mut [TrackedClaim<'_>],
        flags: OrderFlags,
        open: Option<OpenId>,
        work: &mut Work<'_>,
    ) -> Result<()> {
        self.admit_inline(claims, flags, open, work)
    }

    /// The driver's call evicts our code from the processor's caches, so an operation costs by the length of
    /// the code that it runs. All that is not usual is therefore left to `resolve_conflicts`.
    #[inline(always)]
    fn admit_inline(
        &self,
        claims: &mut [TrackedClaim<'_>],
        flags: OrderFlags,
        open: Option<OpenId>,
        mut work: impl FnMut(bool) -> Result<()>,
    ) -> Result<()> {
        if !flags.is_checked {
            self.check_contexts(claims)?;
        }
        loop {
            let (mut operation, mut may_read_ahead) = (self.lock(), false);
            self.check(&mut operation)?;
            operation.wants_event |= flags.initializes && open.is_none();
            let is_usual = open.is_none() && !flags.reads_ahead;
            if !operation.lock_and_record(claims, is_usual) {
                seldom();
                match operation.resolve_conflicts(claims, flags, open)? {
                    Ok(has_no_writer) => may_read_ahead = has_no_writer,
                    Err(call_ended) => {
                        drop(operation);
                        call_ended.wait();
                        continue;
                    }
                }
            }
            return work(may_read_ahead);
        }
    }
}

#[cold]
fn check_elsewhere(resource: &Resource) -> Result<()> {
    resource.context.check()
}

impl Operation<'_> {
    /// Takes step 2, and returns `true`, if `is_usual` and it is plain to see that nothing is in the way.
    /// Otherwise it only locks the trackers. The benchmarks `launch_chain` and `launch_threads` rest on this.
    #[inline(never)]
    fn lock_and_record(&mut self, claims: &mut [TrackedClaim<'_>], is_usual: bool) -> bool {
        let (mut claims, own) = (Locks::new(claims), self.timeline);
        let is_free = |state: &State, claim: &Claim<'_>| {
            state.is_plain(claim.mode) && !state.accesses.may_conflict(own, claim.mode)
        };
        let is_done = claims.lock_and_test(is_free) && is_usual;
        if is_done {
            claims.unlock(
                #[inline(always)]
                |state, _, claim| self.record(state, claim),
            );
        }
        is_done
    }

    /// Takes steps 2 and 3 with the trackers locked, and returns whether the work may read ahead. If an open
    /// access is in the way, it only unlocks them.
    #[inline(never)]
    fn resolve_conflicts(
        &mut self,
        claims: &mut [TrackedClaim<'_>],
        flags: OrderFlags,
        open: Option<OpenId>,
    ) -> Result<Result<bool, Arc<Signal>>> {
        let mut claims = Locks::new(claims);
        if let Some(call_ended) = claims.prepare(self.timeline)? {
            return Ok(Err(call_ended));
        }
        let may_read_ahead = flags.reads_ahead && claims.reads_have_no_writer();
        let mut conflicts = None;
        claims.unlock(
            #[inline(always)]
            |state, tracker, claim| {
                if state.accesses.may_conflict(self.timeline, claim.mode) {
                    if open.is_none() && self.repeats(state, claim) {
                        return;
                    }
                    if state.orders(claim.resource, &claim.footprint) {
                        self.collect(state, tracker, claim, &mut conflicts);
                    }
                }
                match open {
                    None => self.record(state, claim),
                    Some(id) => state.add_open(id, claim.mode, &claim.footprint),
                }
            },
        );
        if let Some(conflicts) = &mut conflicts {
            self.place_waits(conflicts)?;
            if open.is_none() {
                self.replace_all(conflicts);
            }
        }
        Ok(Ok(may_read_ahead))
    }

    #[inline(never)]
    pub(super) fn collect<'a>(
        &self,
        state: &mut State,
        tracker: &'a Tracker,
        claim: &'a Claim<'a>,
        conflicts: &mut Option<Conflicts<'a>>,
    ) {
        let found = |conflict| {
            (conflicts.get_or_insert_with(Conflicts::new)).push((conflict, tracker, claim))
        };
        (state.accesses).conflicts(
            claim.mode,
            &claim.footprint,
            |other| self.passed(other),
            found,
        );
    }

    /// Like `collect` and `record` for the usual box of a loop, which has no conflict. Otherwise it does
    /// nothing, and returns `false`. The benchmark `fields` rests on this.
    #[inline(never)]
    fn repeats(&mut self, state: &mut State, claim: &Claim<'_>) -> bool {
        let (seq, passed) = (self.number(), |other: &_| self.passed(other));
        let Some(recorded) =
            (state.accesses).repeat(self.timeline, seq, claim.mode, &claim.footprint, passed)
        else {
            return false;
        };
        self.wants_event |= self.moves(state, claim) && !recorded.no_recent_waiter;
        true
    }

    #[inline(always)]
    pub(super) fn record(&mut self, state: &mut State, claim: &Claim<'_>) {
        let seq = self.number();
        let recorded = (state.accesses).record(self.timeline, seq, claim.mode, &claim.footprint);
        if recorded.merged {
            report_merge(self.timeline, claim);
        }
        if self.moves(state, claim) && !recorded.no_recent_waiter {
            self.wants_event = true;
        }
    }

    /// Notes an access, and returns whether its memory is likely to move to another stream.
    #[inline(always)]
    pub(super) fn moves(&self, state: &mut State, claim: &Claim<'_>) -> bool {
        state.movement.note(self.timeline.id(), claim.mode) && claim.resource.is_ordered()
    }

    #[inline(never)]
    pub(super) fn place_waits(&mut self, conflicts: &mut Conflicts<'_>) -> Result<()> {
        // The latest conflict on each stream covers its earlier ones.
        conflicts.sort_unstable_by_key(|(conflict, ..)| (conflict.timeline.id(), !conflict.seq));
        for (conflict, _, claim) in conflicts {
            let both = [
                (conflict.mode, &conflict.footprint),
                (claim.mode, &claim.footprint),
            ];
            let why = || (conflict.seq, trace::conflict(claim.resource, both));
            if self.wait_for(&conflict.timeline, conflict.seq, Some(&why))? {
                let base = claim.resource.base;
                report!(
                    Trace,
                    "stream {} waits for stream {}: its {:?} of {} conflicts with a {:?} of {} in the allocation at {base:#x}{}",
                    self.timeline.lane.name.or(self.timeline.id()),
                    conflict.timeline.lane.name.or(conflict.timeline.id()),
                    claim.mode,
                    claim.footprint.from(base),
                    conflict.mode,
                    conflict.footprint.from(base),
                    claim.resource.name.aside(),
                );
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn replace_all(&self, conflicts: &mut Conflicts<'_>) {
        conflicts.sort_unstable_by_key(|(.., claim)| ptr::from_ref(*claim));
        for same_claim in conflicts.chunk_by(|a, b| ptr::eq(a.2, b.2)) {
            let (_, tracker, claim) = same_claim[0];
            if claim.mode == Mode::Write {
                self.replace(&mut tracker.lock(), claim);
            }
        }
    }

    /// Forgets the accesses that a write covers and has waited for, since whoever waits for the write comes after them too.
    /// Its waits must be in place.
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
        "stream {} has too many unfinished accesses to the allocation at {:#x}{}, so the oldest are \
         merged, which may add waits",
        timeline.lane.name.or(timeline.id()),
        claim.resource.base,
        claim.resource.name.aside()
    );
}
