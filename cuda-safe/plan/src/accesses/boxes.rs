//! The accesses to boxes of one allocation, by all timelines.
//!
//! Loops come back to the same boxes, and testing two for overlap is slow. So each distinct box is kept
//! once, and remembers which others it overlaps. It also remembers whether anyone waits for it: of
//! several halos that a stream copies in a row, only the last needs an event.

use super::index::Span;
use super::{Conflict, Mode, Progress};
use crate::layout::Footprint;
use crate::movement::Stay;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// How many of the newest boxes are never merged.
pub(super) const EXACT_BOXES: usize = 1_024;

/// Up to this many boxes are kept even when their accesses have finished.
const REMEMBERED: usize = 512;

/// A box with more readers or writers than this forgets the finished ones whenever they are searched.
const CROWD: usize = 64;

/// The last access of each timeline, sorted by its address.
type Users<T> = SmallVec<[(Arc<T>, u64); 2]>;

#[inline(always)]
fn place_of<T>(users: &Users<T>, on: &Arc<T>) -> Option<usize> {
    match &users[..] {
        [(first, _), ..] if Arc::ptr_eq(first, on) => Some(0),
        all => (all.binary_search_by_key(&Arc::as_ptr(on), |user| Arc::as_ptr(&user.0))).ok(),
    }
}

struct Known<T> {
    footprint: Footprint,
    /// The readers and the writers.
    users: [Users<T>; 2],
    /// The boxes that it overlaps. Those that have ever been written come first, and a read looks only at them.
    neighbours: SmallVec<[u16; 8]>,
    /// How many of all boxes it has been compared with.
    compared: usize,
    /// How many of its neighbours have ever been written.
    written: usize,
    /// The value of `Boxes::written` when they were sorted. Once that has changed, they must be sorted again.
    sorted_at: usize,
    is_written: bool,
    /// The place of the box that came after it last time.
    next: usize,
    /// The value of `clock` at its last access.
    used: u64,
    /// Counts its accesses since another stream waited for one, to guess whether the next needs an event.
    stay: Stay,
}

/// The latest conflict on each timeline, sorted by its address: number, mode and box.
type Latest<'a, T> = SmallVec<[(&'a Arc<T>, u64, Mode, usize); 8]>;

/// The timelines that may have unfinished accesses. One that is alone need not search for conflicts.
enum PendingUsers<T> {
    Nobody,
    Only(Arc<T>),
    Several,
}

pub(super) struct Boxes<T> {
    all: Vec<Known<T>>,
    /// How many have ever been written.
    written: usize,
    /// The start, the end and the place of each, sorted.
    by_start: Vec<(u64, u64, u16)>,
    /// The place of the box that was looked up last.
    recent: usize,
    clock: u64,
    /// How many were left by the last pruning.
    len_after_pruning: usize,
    pending_users: PendingUsers<T>,
}

impl<T> Default for Boxes<T> {
    fn default() -> Self {
        Self {
            all: Vec::new(),
            written: 0,
            by_start: Vec::new(),
            recent: 0,
            clock: 0,
            len_after_pruning: 0,
            pending_users: PendingUsers::Nobody,
        }
    }
}

impl<T: Progress> Known<T> {
    fn forget_finished(&mut self) {
        for users in &mut self.users {
            users.retain(|(timeline, seq)| *seq > timeline.finished());
        }
    }

    #[inline(always)]
    fn neighbours(&self, mode: Mode) -> &[u16] {
        match mode {
            Mode::Read => &self.neighbours[..self.written],
            _ => &self.neighbours,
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
        latest: &mut Latest<'a, T>,
        crowded: &mut Vec<usize>,
    ) {
        for other in [Mode::Read, Mode::Write] {
            if !mode.conflicts_with(other) {
                continue;
            }
            let users = &self.users[other as usize];
            if users.len() > CROWD {
                crowded.push(at);
            }
            for &(ref timeline, seq) in users {
                super::count_look();
                if seq <= timeline.finished() {
                    continue;
                }
                let new = (timeline, seq, other, at);
                match latest.binary_search_by_key(&Arc::as_ptr(timeline), |old| Arc::as_ptr(old.0))
                {
                    Ok(old) if latest[old].1 >= seq => {}
                    Ok(old) => latest[old] = new,
                    Err(place) => latest.insert(place, new),
                }
            }
        }
    }
}

impl<T: Progress> Boxes<T> {
    /// Returns the place of a box, or else where it belongs in `by_start`. A box is looked up to be
    /// searched and again to be recorded, and a loop goes through its boxes in one order.
    #[inline(always)]
    fn find(&mut self, bytes: &Footprint) -> Result<usize, usize> {
        if let Some(recent) = self.all.get(self.recent) {
            let is_at = |at: usize| {
                self.all
                    .get(at)
                    .is_some_and(|at| at.footprint.is_same_box(bytes))
            };
            if recent.footprint.is_same_box(bytes) {
                return Ok(self.recent);
            }
            if is_at(recent.next) {
                self.recent = recent.next;
                return Ok(self.recent);
            }
        }
        self.search(bytes).inspect(|&at| self.go_to(at))
    }

    fn go_to(&mut self, at: usize) {
        if let Some(recent) = self.all.get_mut(std::mem::replace(&mut self.recent, at)) {
            recent.next = at;
        }
    }

    #[inline(never)]
    fn search(&self, bytes: &Footprint) -> Result<usize, usize> {
        let start = bytes.hull().start;
        let first = self.by_start.partition_point(|known| known.0 < start);
        let same_start = self.by_start[first..]
            .iter()
            .take_while(|known| known.0 == start);
        let mut places = same_start.map(|known| usize::from(known.2));
        places
            .find(|&at| self.all[at].footprint.is_same_box(bytes))
            .ok_or(first)
    }

    /// Adds a read or a write. Returns whether it is likely to be waited for.
    pub(super) fn record(&mut self, on: &Arc<T>, seq: u64, mode: Mode, bytes: &Footprint) -> bool {
        let at = self.find(bytes).unwrap_or_else(|place| {
            let (at, Range { start, end }) = (self.all.len(), bytes.hull());
            self.by_start.insert(place, (start, end, at as u16));
            self.all.push(Known {
                footprint: bytes.clone(),
                users: Default::default(),
                neighbours: SmallVec::new(),
                compared: 0,
                written: 0,
                sorted_at: 0,
                is_written: false,
                next: 0,
                used: 0,
                stay: Stay::SHORT,
            });
            self.go_to(at);
            at
        });
        if mode == Mode::Write && !std::mem::replace(&mut self.all[at].is_written, true) {
            self.written += 1;
        }
        let users = &mut self.all[at].users[mode as usize];
        match place_of(users, on) {
            Some(known) => users[known].1 = seq.max(users[known].1),
            None => {
                if users.len() == users.capacity() {
                    users.retain(|(timeline, seq)| *seq > timeline.finished());
                    users.reserve(users.len());
                }
                let place = users.partition_point(|user| Arc::as_ptr(&user.0) < Arc::as_ptr(on));
                users.insert(place, (on.clone(), seq));
            }
        }
        self.note_access(at, on)
    }

    /// Does the work of `Accesses::repeat`. Like `record`, it returns whether the access is likely to be waited for.
    #[inline(always)]
    pub(super) fn repeat(
        &mut self,
        on: &Arc<T>,
        seq: u64,
        mode: Mode,
        bytes: &Footprint,
        is_behind: impl Fn(&Arc<T>, u64) -> bool,
    ) -> Option<bool> {
        let at = self.all.get(self.recent)?.next;
        let known = self.all.get(at)?;
        if !known.footprint.is_same_box(bytes) || !self.knows_neighbours(known) {
            return None;
        }
        let are_behind = |users: &Users<T>| {
            users.len() <= CROWD && users.iter().all(|(other, seq)| is_behind(other, *seq))
        };
        for &other in known.neighbours(mode) {
            let [readers, writers] = &self.all[usize::from(other)].users;
            if !are_behind(writers) || (mode == Mode::Write && !are_behind(readers)) {
                return None;
            }
        }
        let users = &mut self.all[at].users[mode as usize];
        let own = place_of(users, on)?;
        (users[own].1, self.recent) = (seq.max(users[own].1), at);
        Some(self.note_access(at, on))
    }

    #[inline(always)]
    fn knows_neighbours(&self, known: &Known<T>) -> bool {
        (known.compared, known.sorted_at) == (self.all.len(), self.written)
    }

    #[inline(always)]
    fn note_access(&mut self, at: usize, on: &Arc<T>) -> bool {
        self.clock += 1;
        self.all[at].used = self.clock;
        match &self.pending_users {
            PendingUsers::Nobody => self.pending_users = PendingUsers::Only(on.clone()),
            PendingUsers::Only(only) if !Arc::ptr_eq(only, on) => {
                self.pending_users = PendingUsers::Several
            }
            _ => {}
        }
        self.all[at].stay.note()
    }

    #[inline]
    pub(super) fn may_conflict(&self, own: &Arc<T>) -> bool {
        match &self.pending_users {
            PendingUsers::Nobody => false,
            PendingUsers::Only(only) => !Arc::ptr_eq(only, own),
            PendingUsers::Several => true,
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
        let (mut latest, mut crowded) = (Latest::new(), Vec::new());
        let place = bytes.is_box().then(|| self.find(bytes).ok()).flatten();
        if let Some(at) = place {
            if !self.knows_neighbours(&self.all[at]) {
                self.find_neighbours(at);
            }
            for other in self.all[at]
                .neighbours(mode)
                .iter()
                .map(|&other| usize::from(other))
            {
                self.all[other].conflicts(other, mode, &mut latest, &mut crowded);
            }
        } else {
            let hull = bytes.hull();
            let before = self.by_start.iter().take_while(|known| known.0 < hull.end);
            for other in (before.filter(|known| known.1 > hull.start)).map(|known| known.2.into()) {
                let known: &Known<T> = &self.all[other];
                if (mode != Mode::Read || known.is_written)
                    && (bytes.covers(&known.footprint.hull())
                        || super::overlaps(bytes, &known.footprint))
                {
                    known.conflicts(other, mode, &mut latest, &mut crowded);
                }
            }
        }
        latest.retain(|(timeline, seq, ..)| *seq > passed(timeline));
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
        (crowded.into_iter()).for_each(|at| self.all[at].forget_finished());
        if awaited.is_empty() && place.is_none() {
            self.pending_users = self.find_pending_users();
        }
        awaited.into_iter().for_each(|at| self.all[at].stay.end());
    }

    #[cold]
    fn find_neighbours(&mut self, at: usize) {
        let mut neighbours = std::mem::take(&mut self.all[at].neighbours);
        let (all, known) = (&self.all, &self.all[at]);
        let meets = |&other: &usize| super::overlaps(&known.footprint, &all[other].footprint);
        neighbours.extend(
            (known.compared..all.len())
                .filter(meets)
                .map(|other| other as u16),
        );
        let is_written = |&other: &u16| all[usize::from(other)].is_written;
        neighbours.sort_unstable_by_key(|other| !is_written(other));
        let (written, compared) = (neighbours.partition_point(is_written), all.len());
        let known = &mut self.all[at];
        (known.neighbours, known.compared) = (neighbours, compared);
        (known.written, known.sorted_at) = (written, self.written);
    }

    fn find_pending_users(&self) -> PendingUsers<T> {
        if (self.all.iter().flat_map(|known| &known.users)).any(|users| users.len() > CROWD) {
            return PendingUsers::Several;
        }
        let all = self.all.iter().flat_map(Known::accesses);
        let mut pending = all.filter(|(timeline, _, seq)| *seq > timeline.finished());
        match pending.next() {
            None => PendingUsers::Nobody,
            Some((only, ..)) if pending.all(|(other, ..)| Arc::ptr_eq(only, other)) => {
                PendingUsers::Only(only.clone())
            }
            Some(_) => PendingUsers::Several,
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
        } else if let Ok(same) = self.search(bytes) {
            replace(&mut self.all[same]);
        }
    }

    pub(super) fn last_uses(&self) -> impl Iterator<Item = (&Arc<T>, u64)> {
        let all = self.all.iter().flat_map(Known::accesses);
        all.map(|(timeline, _, seq)| (timeline, seq))
    }

    /// Whenever the boxes have doubled, drops those that are finished. What is past the limit goes to
    /// `merge`, which may add a wait, and never loses one.
    #[inline]
    pub(super) fn prune(&mut self, merge: impl FnMut(&Arc<T>, Mode, Span)) {
        if self.all.len() > REMEMBERED.max(2 * self.len_after_pruning) {
            self.prune_now(merge);
        }
    }

    #[cold]
    fn prune_now(&mut self, mut merge: impl FnMut(&Arc<T>, Mode, Span)) {
        self.all.iter_mut().for_each(Known::forget_finished);
        self.all.retain(|known| known.accesses().next().is_some());
        self.all.sort_unstable_by_key(|known| !known.used);
        for old in self.all.drain(EXACT_BOXES.min(self.all.len())..) {
            (old.accesses())
                .for_each(|(on, mode, seq)| merge(on, mode, Span::new(old.footprint.hull(), seq)));
        }
        self.by_start.clear();
        for (at, known) in self.all.iter_mut().enumerate() {
            (known.compared, known.neighbours) = (0, SmallVec::new());
            let Range { start, end } = known.footprint.hull();
            self.by_start.push((start, end, at as u16));
        }
        self.by_start.sort_unstable();
        self.len_after_pruning = self.all.len();
    }
}
