//! What an operation touches, and locking the trackers of all that at once.

use super::resource::tracker::{State, Tracker};
use super::{Mode, Resource, Timeline};
use crate::Result;
use crate::layout::Footprint;
use crate::sync::{BriefGuard, Signal, seldom};
use smallvec::SmallVec;
use std::sync::Arc;
use std::{mem, ptr};

/// One operation's access to one resource.
#[derive(Clone)]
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

    /// Writes some of its bytes. Use it for a temporary too: a capture orders that as a part of its segment, so
    /// `whole` would claim all of the segment.
    #[inline]
    pub(crate) fn writing(resource: &'a Arc<Resource>, address: u64, bytes: usize) -> Self {
        Self {
            resource,
            mode: Mode::Write,
            footprint: Footprint::range(address..address + bytes as u64),
        }
    }

    #[inline]
    pub(crate) fn reading(resource: &'a Arc<Resource>, address: u64, bytes: usize) -> Self {
        Self {
            mode: Mode::Read,
            ..Self::writing(resource, address, bytes)
        }
    }

    /// Claims all that a growable buffer can gain from `address` on. That counts only in a capture, whose replays may
    /// find it longer.
    #[inline]
    pub(crate) fn growth(resource: &'a Arc<Resource>, mode: Mode, address: u64) -> Self {
        Self {
            resource,
            mode,
            footprint: Footprint::range(address..u64::MAX),
        }
    }

    #[inline]
    pub(super) fn is_growth(&self) -> bool {
        let bytes = self.footprint.hull();
        bytes.end == u64::MAX && bytes.start > 0
    }
}

/// Leaves one claim for all the ranges of each resource and mode, and one for each distinct box.
pub(crate) fn gather(mut claims: Vec<Claim<'_>>) -> Vec<Claim<'_>> {
    let key = |claim: &Claim<'_>| (Arc::as_ptr(claim.resource), claim.mode);
    claims.sort_unstable_by_key(|claim| (key(claim), claim.footprint.hull().start));
    claims.dedup_by(|a, b| key(a) == key(b) && a.footprint == b.footprint);
    // Such as the neighbouring columns of a matrix.
    claims.dedup_by(|next, last| {
        let joined = (key(next) == key(last)).then(|| last.footprint.joined(&next.footprint));
        joined.flatten().map(|both| last.footprint = both).is_some()
    });
    let mut gathered = Vec::new();
    for group in claims.chunk_by(|a, b| key(a) == key(b)) {
        if let [only] = group {
            gathered.push(only.clone());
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

/// A claim, with the tracker that orders it.
pub(crate) struct TrackedClaim<'a> {
    pub(crate) claim: &'a Claim<'a>,
    tracker: &'a Tracker,
    /// For the first entry of each tracker, its lock while that is held.
    held: Option<BriefGuard<'a, State>>,
}

impl<'a> TrackedClaim<'a> {
    #[inline(always)]
    pub(crate) fn new(claim: &'a Claim<'a>) -> Self {
        Self {
            claim,
            tracker: &claim.resource.tracker,
            held: None,
        }
    }

    /// In a capture, `capture_trackers` has a tracker for each claim, to be used in place of its own. Otherwise it is empty.
    pub(super) fn with(
        claims: impl IntoIterator<Item = &'a Claim<'a>>,
        capture_trackers: &'a [Arc<Tracker>],
    ) -> SmallVec<[Self; 4]> {
        let claims =
            (claims.into_iter()).filter(|it| !it.is_growth() || !capture_trackers.is_empty());
        let mut entries = SmallVec::<[Self; 4]>::from_iter(claims.map(Self::new));
        (entries.iter_mut().zip(capture_trackers))
            .for_each(|(entry, tracker)| entry.tracker = tracker);
        entries
    }
}

/// The entries of one operation, which are locked together.
pub(super) struct Locks<'e, 'a>(&'e mut [TrackedClaim<'a>]);

impl<'e, 'a> Locks<'e, 'a> {
    #[inline(always)]
    pub(super) fn new(entries: &'e mut [TrackedClaim<'a>]) -> Self {
        Self(entries)
    }

    pub(super) fn lock(&mut self) {
        self.lock_and_test(|_, _| false);
    }

    /// Locks the trackers, and returns `true` only if every claim passes a test. The benchmark `launch` rests on doing
    /// both in one pass, with no sorting.
    #[inline(always)]
    pub(super) fn lock_and_test(
        &mut self,
        test: impl Fn(&State, &Claim<'_>) -> bool + Copy,
    ) -> bool {
        (self.lock_with(Tracker::try_lock, test)).unwrap_or_else(|| {
            Locks(self.0).lock_in_order();
            false
        })
    }

    /// Waits for the trackers in the order of their addresses. That is one order for all threads, or two
    /// operations could each hold a lock that the other wants.
    #[cold]
    fn lock_in_order(mut self) {
        self.0.iter_mut().for_each(|entry| entry.held = None);
        (self.0).sort_unstable_by_key(|entry| ptr::from_ref(entry.tracker));
        self.lock_with(|tracker| Some(tracker.lock()), |_, _| false);
    }

    /// Returns `None` at a tracker that is locked already: by another thread, or for an earlier claim that is not next to
    /// this one.
    #[inline(always)]
    fn lock_with(
        &mut self,
        lock: impl Fn(&'a Tracker) -> Option<BriefGuard<'a, State>>,
        test: impl Fn(&State, &Claim<'_>) -> bool,
    ) -> Option<bool> {
        let (mut last, mut passes) = (None::<(&Tracker, &State)>, true);
        for TrackedClaim {
            claim,
            tracker,
            held,
        } in &mut *self.0
        {
            let state = match last {
                Some((same, state)) if ptr::eq(same, *tracker) => state,
                _ => {
                    // The old value is always `None`. Forgetting it spares the test that its drop would make.
                    mem::forget(held.replace(lock(tracker)?));
                    held.as_deref()?
                }
            };
            if !test(state, claim) {
                seldom();
                passes = false;
            }
            last = Some((tracker, state));
        }
        Some(passes)
    }

    /// Calls `each` for every claim, and unlocks each tracker after its last.
    #[inline(always)]
    pub(super) fn unlock(&mut self, mut each: impl FnMut(&mut State, &'a Tracker, &'a Claim<'a>)) {
        let mut current = None;
        for entry in &mut *self.0 {
            if entry.held.is_some() {
                current = entry.held.take();
            }
            if let Some(state) = &mut current {
                each(state, entry.tracker, entry.claim);
            }
        }
    }

    #[inline(always)]
    fn for_each(&mut self, mut each: impl FnMut(&mut State, &'a Tracker, &'a Claim<'a>)) {
        let mut current = None;
        for entry in &mut *self.0 {
            current = entry.held.as_mut().or(current);
            if let Some(state) = &mut current {
                each(state, entry.tracker, entry.claim);
            }
        }
    }

    /// Turns conflicting replays into ordinary accesses. If an open access is in the way, it unlocks, and refuses or
    /// returns the end of that call. The caller must release every lock before it waits: closing needs them.
    #[inline(always)]
    pub(super) fn prepare(&mut self, on: &Timeline) -> Result<Option<Arc<Signal>>> {
        let mut is_plain = true;
        self.for_each(|state, _, claim| is_plain &= state.is_plain(claim.mode));
        match is_plain {
            true => Ok(None),
            false => self.prepare_special(on),
        }
    }

    #[cold]
    fn prepare_special(&mut self, on: &Timeline) -> Result<Option<Arc<Signal>>> {
        let mut obstacle = Ok(None);
        self.for_each(|state, _, claim| {
            state.tell_graphs(claim.mode);
            let ordered = state.orders(claim.resource, &claim.footprint);
            let found = state.obstacle(claim.mode, &claim.footprint, ordered, on.id());
            if obstacle.is_ok() && !matches!(found, Ok(None)) {
                obstacle = found;
            }
        });
        if !matches!(obstacle, Ok(None)) {
            self.unlock(|_, _, _| ());
        }
        obstacle
    }

    #[cold]
    pub(super) fn reads_have_no_writer(&mut self) -> bool {
        let mut has_writer = false;
        self.for_each(|state, _, claim| {
            if claim.mode == Mode::Read {
                has_writer |= state.has_open_conflict(Mode::Read, &claim.footprint);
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
