//! The unfinished accesses to one allocation. Pure: no driver call and no `unsafe`.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use crate::layout::Footprint;
use smallvec::SmallVec;

/// How an operation touches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Read,
    Write,
    /// Running a module's code, which may touch its globals, or using a handle that must outlast
    /// the work. Uses do not conflict with each other.
    Use,
}

impl Mode {
    #[inline]
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }

    /// Returns whether everything that conflicts with `other` also conflicts with `self`.
    #[inline]
    fn includes(self, other: Self) -> bool {
        self == other || self == Self::Write
    }
}

/// A stream, as far as the tracker cares: its operations are numbered, and finish in order.
pub(crate) trait Lane: Clone {
    fn is(&self, other: &Self) -> bool;
    fn shares_context_with(&self, other: &Self) -> bool;
    fn has_finished(&self, seq: u64) -> bool;
}

pub(crate) struct Access<L> {
    pub(crate) lane: L,
    pub(crate) seq: u64,
    pub(crate) mode: Mode,
    pub(crate) footprint: Footprint,
    /// It was placed after all its conflicts that come before it in the list.
    waited: bool,
    repeatable: bool,
}

/// How many of the newest accesses are never merged: a read and a write for each of 32 boxes.
const EXACT: usize = 64;

/// The least and the most uses after a change of streams that are each followed by an event.
const EAGER: (u32, u32) = (64, 4096);

pub(crate) struct Tracker<L> {
    /// Oldest first.
    accesses: SmallVec<[Access<L>; 2]>,
    /// The length at which the older accesses are merged.
    limit: usize,
    /// The stream that used the memory last.
    home: Option<L>,
    /// Uses since the memory last changed hands, and the most that there have been.
    streak: u32,
    longest: u32,
    /// How many uses of a streak are followed by an event.
    eager: u32,
}

impl<L> Default for Tracker<L> {
    fn default() -> Self {
        Self {
            accesses: SmallVec::new(),
            limit: EXACT + EXACT / 2,
            home: None,
            streak: 0,
            longest: 0,
            eager: 0,
        }
    }
}

impl<L: Lane> Tracker<L> {
    pub(crate) fn home(&self) -> Option<&L> {
        self.home.as_ref()
    }

    #[inline]
    pub(crate) fn unfinished(&self) -> impl DoubleEndedIterator<Item = &Access<L>> {
        self.accesses
            .iter()
            .filter(|access| !access.lane.has_finished(access.seq))
    }

    /// Returns what a new access must come after, newest first. `lane` is `None` for the host.
    #[inline]
    pub(crate) fn conflicts<'a>(
        &'a self,
        lane: Option<&'a L>,
        mode: Mode,
        footprint: &'a Footprint,
    ) -> impl Iterator<Item = &'a Access<L>> {
        self.accesses.iter().rev().filter(move |access| {
            !lane.is_some_and(|lane| lane.is(&access.lane))
                && mode.conflicts_with(access.mode)
                && !access.lane.has_finished(access.seq)
                && footprint.overlaps(&access.footprint)
        })
    }

    /// Notes a use on `lane`, and returns whether an event should follow it.
    ///
    /// An event that is recorded only when a conflict shows up also covers whatever was queued in
    /// between. So memory that changes hands gets one after each use, until it has stayed put for
    /// twice as long as it ever did before.
    #[inline]
    pub(crate) fn visit(&mut self, lane: &L) -> bool {
        if !self.home.as_ref().is_some_and(|home| home.is(lane)) {
            self.change_hands();
            self.home = Some(lane.clone());
        }
        self.streak = self.streak.saturating_add(1);
        self.streak <= self.eager
    }

    /// Notes that the host or another stream takes the memory over.
    pub(crate) fn change_hands(&mut self) {
        if self.home.is_some() {
            self.longest = self.longest.max(self.streak);
            self.eager = self.longest.saturating_mul(2).clamp(EAGER.0, EAGER.1);
            self.streak = 0;
        }
    }

    /// Marks the accesses that `lane` could make again with neither a wait nor an event, for
    /// `find_repeat`. The marks hold until anything but `repeat` changes the tracker.
    pub(crate) fn mark_repeatable(&mut self, lane: &L) -> bool {
        let settled =
            self.streak >= self.eager && self.home.as_ref().is_some_and(|home| home.is(lane));
        // Among more, the order of the list decides what is merged first.
        if self.accesses.len() > EXACT / 8 {
            return false;
        }
        for at in 0..self.accesses.len() {
            let (access, newer) = (&self.accesses[at], &self.accesses[at + 1..]);
            let blocks =
                |other: &Access<L>| !other.lane.is(lane) && access.mode.conflicts_with(other.mode);
            self.accesses[at].repeatable = access.lane.is(lane)
                && (settled || access.mode == Mode::Use)
                && (access.waited || at == 0)
                && !newer.iter().any(blocks);
        }
        self.accesses.iter().any(|access| access.repeatable)
    }

    /// Returns the marked access that a new one only repeats.
    #[inline(always)]
    pub(crate) fn find_repeat(&self, mode: Mode, footprint: &Footprint) -> Option<usize> {
        self.accesses
            .iter()
            .position(|old| old.repeatable && old.mode == mode && old.footprint == *footprint)
    }

    /// Does what `visit` and `record` would, for the result of `find_repeat`.
    #[inline(always)]
    pub(crate) fn repeat(&mut self, at: usize, seq: u64) {
        let access = &mut self.accesses[at];
        access.seq = seq;
        self.streak = self
            .streak
            .saturating_add((access.mode != Mode::Use).into());
    }

    /// Adds an access, and forgets those that it stands for. `waited` says that it was placed after
    /// its conflicts.
    pub(crate) fn record(
        &mut self,
        lane: &L,
        seq: u64,
        mode: Mode,
        footprint: &Footprint,
        waited: bool,
    ) {
        let new = Access {
            lane: lane.clone(),
            seq,
            mode,
            footprint: footprint.clone(),
            waited,
            repeatable: false,
        };
        self.accesses.retain(|old| {
            // Work that faults or is reset never finishes, so it cannot stand for another context's.
            let follows =
                waited && new.mode == Mode::Write && old.lane.shares_context_with(&new.lane);
            let after = old.lane.is(&new.lane) || follows;
            let replaced =
                after && new.mode.includes(old.mode) && new.footprint.covers(&old.footprint);
            !replaced && !old.lane.has_finished(old.seq)
        });
        self.accesses.push(new);
        if self.accesses.len() > self.limit {
            self.merge_oldest();
        }
    }

    /// Leaves one access for each stream and mode among all but the newest. That may add a wait,
    /// and never loses one.
    #[cold]
    fn merge_oldest(&mut self) {
        let mut merged = Vec::<Access<L>>::new();
        for old in self.accesses.drain(..self.accesses.len() - EXACT) {
            match merged
                .iter_mut()
                .find(|kept| kept.lane.is(&old.lane) && kept.mode == old.mode)
            {
                Some(kept) => {
                    kept.seq = kept.seq.max(old.seq);
                    kept.footprint = kept.footprint.join(&old.footprint);
                }
                None => merged.push(Access {
                    waited: false,
                    ..old
                }),
            }
        }
        self.limit = merged.len() + EXACT + EXACT / 2;
        self.accesses.insert_many(0, merged);
    }
}
