//! The accesses to boxes of one allocation, by all timelines.
//!
//! Loops come back to the same boxes, and testing two for overlap is slow. So each distinct box is kept
//! once, and remembers which others it overlaps. It also remembers whether anyone waits for it: of
//! several halos that a stream copies in a row, only the last needs an event.

use super::index::Span;
use super::{Conflict, Mode, Progress};
use crate::layout::Footprint;
use crate::order::movement::Stay;
use smallvec::SmallVec;
use std::sync::Arc;

/// How many of the newest boxes are never merged.
pub(super) const EXACT_BOXES: usize = 1_024;

/// Up to this many boxes are kept even when their accesses have finished.
const REMEMBERED: usize = 512;

/// The last access of each timeline, sorted by its address.
type Users<T> = SmallVec<[(Arc<T>, u64); 2]>;

struct Known<T> {
    footprint: Footprint,
    /// The readers and the writers.
    users: [Users<T>; 2],
    /// The boxes that it overlaps, among the first `compared`.
    neighbours: Vec<u16>,
    compared: usize,
    /// The value of `clock` at its last access.
    used: u64,
    /// Its accesses since one was waited for.
    stay: Stay,
}

/// The latest conflict on each timeline, sorted by its address: number, mode and box.
type Latest<'a, T> = SmallVec<[(&'a Arc<T>, u64, Mode, usize); 8]>;

/// Who need not search at all.
enum Quiet<T> {
    ForAll,
    For(Arc<T>),
    No,
}

pub(super) struct Boxes<T> {
    all: Vec<Known<T>>,
    /// The first byte and the place of each, sorted.
    by_start: Vec<(u64, u16)>,
    /// The place of the box that was searched for last. Its access is recorded next.
    recent: usize,
    clock: u64,
    /// How many were left by the last pruning.
    settled: usize,
    quiet: Quiet<T>,
}

impl<T> Default for Boxes<T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            by_start: Vec::new(),
            recent: 0,
            clock: 0,
            settled: 0,
            quiet: Quiet::ForAll,
        }
    }
}

impl<T: Progress> Known<T> {
    fn forget_finished(&mut self) {
        for users in &mut self.users {
            users.retain(|(timeline, seq)| *seq > timeline.finished());
        }
    }

    fn accesses(&self) -> impl Iterator<Item = (&Arc<T>, Mode, u64)> {
        let modes = self.users.iter().zip([Mode::Read, Mode::Write]);
        modes.flat_map(|(users, mode)| {
            users
                .iter()
                .map(move |(timeline, seq)| (timeline, mode, *seq))
        })
    }

    #[inline(always)]
    fn conflicts<'a>(
        &'a self,
        at: usize,
        mode: Mode,
        passed: &impl Fn(&Arc<T>) -> u64,
        latest: &mut Latest<'a, T>,
    ) {
        for other in [Mode::Read, Mode::Write] {
            if !mode.conflicts_with(other) {
                continue;
            }
            for &(ref timeline, seq) in &self.users[other as usize] {
                if seq > timeline.finished() && seq > passed(timeline) {
                    let new = (timeline, seq, other, at);
                    match latest
                        .binary_search_by_key(&Arc::as_ptr(timeline), |old| Arc::as_ptr(old.0))
                    {
                        Ok(old) if latest[old].1 >= seq => {}
                        Ok(old) => latest[old] = new,
                        Err(place) => latest.insert(place, new),
                    }
                }
            }
        }
    }
}

impl<T: Progress> Boxes<T> {
    fn find(&self, bytes: &Footprint) -> Result<usize, usize> {
        if self
            .all
            .get(self.recent)
            .is_some_and(|known| known.footprint == *bytes)
        {
            return Ok(self.recent);
        }
        let start = bytes.hull().start;
        let first = self.by_start.partition_point(|known| known.0 < start);
        let same_start = self.by_start[first..]
            .iter()
            .take_while(|known| known.0 == start);
        let mut places = same_start.map(|known| usize::from(known.1));
        places
            .find(|&at| self.all[at].footprint == *bytes)
            .ok_or(first)
    }

    /// Adds a read or a write. Returns whether it is likely to be waited for.
    pub(super) fn record(&mut self, on: &Arc<T>, seq: u64, mode: Mode, bytes: &Footprint) -> bool {
        let at = self.find(bytes).unwrap_or_else(|place| {
            (self.by_start).insert(place, (bytes.hull().start, self.all.len() as u16));
            self.all.push(Known {
                footprint: bytes.clone(),
                users: Default::default(),
                neighbours: Vec::new(),
                compared: 0,
                used: 0,
                stay: Stay::SHORT,
            });
            self.all.len() - 1
        });
        self.clock += 1;
        self.all[at].used = self.clock;
        let users = &mut self.all[at].users[mode as usize];
        match users.binary_search_by_key(&Arc::as_ptr(on), |user| Arc::as_ptr(&user.0)) {
            Ok(known) => users[known].1 = seq.max(users[known].1),
            Err(_) => {
                if users.len() == users.capacity() {
                    users.retain(|(timeline, seq)| *seq > timeline.finished());
                    users.reserve(users.len());
                }
                let place = users.partition_point(|user| Arc::as_ptr(&user.0) < Arc::as_ptr(on));
                users.insert(place, (on.clone(), seq));
            }
        }
        match &self.quiet {
            Quiet::ForAll => self.quiet = Quiet::For(on.clone()),
            Quiet::For(only) if !Arc::ptr_eq(only, on) => self.quiet = Quiet::No,
            _ => {}
        }
        self.all[at].stay.note()
    }

    #[inline]
    pub(super) fn may_conflict(&self, own: &Arc<T>) -> bool {
        match &self.quiet {
            Quiet::ForAll => false,
            Quiet::For(only) => !Arc::ptr_eq(only, own),
            Quiet::No => true,
        }
    }

    /// As `Accesses::conflicts`.
    pub(super) fn conflicts(
        &mut self,
        mode: Mode,
        bytes: &Footprint,
        passed: &impl Fn(&Arc<T>) -> u64,
        found: &mut impl FnMut(Conflict<T>),
    ) {
        let mut latest = Latest::new();
        if let Ok(at) = self.find(bytes) {
            self.recent = at;
            for other in self.all[at].compared..self.all.len() {
                if super::overlaps(bytes, &self.all[other].footprint) {
                    self.all[at].neighbours.push(other as u16);
                }
            }
            self.all[at].compared = self.all.len();
            for other in self.all[at]
                .neighbours
                .iter()
                .map(|&other| usize::from(other))
            {
                self.all[other].conflicts(other, mode, passed, &mut latest);
            }
        } else {
            for (other, known) in self.all.iter().enumerate() {
                if super::overlaps(bytes, &known.footprint) {
                    known.conflicts(other, mode, passed, &mut latest);
                }
            }
            self.quiet = self.find_quiet();
        }
        let mut awaited = SmallVec::<[usize; 8]>::new();
        for (timeline, seq, mode, at) in latest {
            let (timeline, footprint) = (timeline.clone(), self.all[at].footprint.clone());
            found(Conflict {
                timeline,
                seq,
                mode,
                footprint,
            });
            awaited.push(at);
        }
        awaited.into_iter().for_each(|at| self.all[at].stay.end());
    }

    fn find_quiet(&self) -> Quiet<T> {
        let all = self.all.iter().flat_map(Known::accesses);
        let mut pending = all.filter(|(timeline, _, seq)| *seq > timeline.finished());
        match pending.next() {
            None => Quiet::ForAll,
            Some((only, ..)) if pending.all(|(other, ..)| Arc::ptr_eq(only, other)) => {
                Quiet::For(only.clone())
            }
            Some(_) => Quiet::No,
        }
    }

    /// As `Accesses::replace`.
    pub(super) fn replace(&mut self, bytes: &Footprint, passed: &impl Fn(&Arc<T>) -> u64) {
        let replace = |known: &mut Known<T>| {
            (known.users.iter_mut())
                .for_each(|users| users.retain(|(other, seq)| *seq > passed(other)));
        };
        if bytes.is_range() {
            let all = self.all.iter_mut();
            all.filter(|known| bytes.covers(&known.footprint.hull()))
                .for_each(replace);
        } else if let Ok(same) = self.find(bytes) {
            replace(&mut self.all[same]);
        }
    }

    pub(super) fn last_uses(&self) -> impl Iterator<Item = (&Arc<T>, u64)> {
        let all = self.all.iter().flat_map(Known::accesses);
        all.map(|(timeline, _, seq)| (timeline, seq))
    }

    /// Whenever the boxes have doubled, drops those that are finished. What is past the limit goes to
    /// `merge`, which may add a wait, and never loses one.
    pub(super) fn prune(&mut self, mut merge: impl FnMut(&Arc<T>, Mode, Span)) {
        if self.all.len() <= REMEMBERED.max(2 * self.settled) {
            return;
        }
        self.all.iter_mut().for_each(Known::forget_finished);
        self.all.retain(|known| known.accesses().next().is_some());
        self.all.sort_unstable_by_key(|known| !known.used);
        for old in self.all.drain(EXACT_BOXES.min(self.all.len())..) {
            (old.accesses())
                .for_each(|(on, mode, seq)| merge(on, mode, Span::new(old.footprint.hull(), seq)));
        }
        self.by_start.clear();
        for (at, known) in self.all.iter_mut().enumerate() {
            (known.compared, known.neighbours) = (0, Vec::new());
            self.by_start
                .push((known.footprint.hull().start, at as u16));
        }
        self.by_start.sort_unstable();
        self.settled = self.all.len();
    }
}
