//! The unfinished accesses to one allocation.

mod boxes;
mod index;
mod intervals;
mod log;
mod logs;
#[cfg(test)]
mod tests;

use crate::layout::Footprint;
use boxes::Boxes;
use index::Span;
pub use intervals::Intervals;
use log::Log;
use logs::Logs;
use smallvec::SmallVec;
use std::sync::Arc;

/// How an operation touches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Read,
    Write,
    /// Running a module's code, which may touch its globals, or using a handle that must outlast
    /// the work. Uses do not conflict with each other.
    Use,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Use];

    #[inline]
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }

    #[inline]
    pub fn conflicting(self) -> impl Iterator<Item = Self> {
        (Self::ALL.into_iter()).filter(move |other| self.conflicts_with(*other))
    }
}

/// What this module needs of a timeline: its operations are numbered from 1, and finish in order.
pub trait Progress {
    /// Returns the last operation that is known to have finished.
    fn finished(&self) -> u64;
}

/// Stands for work that is only recorded.
#[derive(Default)]
pub struct NeverRuns;

impl Progress for NeverRuns {
    fn finished(&self) -> u64 {
        0
    }
}

/// The last access on one timeline that a new one must come after.
pub struct Conflict<T> {
    pub timeline: Arc<T>,
    pub seq: u64,
    pub mode: Mode,
    pub footprint: Footprint,
}

/// What came of recording an access.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    /// It went past a limit, so that older ones were merged.
    pub merged: bool,
    /// Nobody has waited for an access to the same box for a long time.
    pub no_recent_waiter: bool,
}

pub struct Accesses<T> {
    boxes: Option<Box<Boxes<T>>>,
    /// The accesses to ranges and lists, by mode.
    logs: [Logs<T>; 3],
}

impl<T> Default for Accesses<T> {
    #[inline]
    fn default() -> Self {
        Self {
            boxes: None,
            logs: [Logs::EMPTY; 3],
        }
    }
}

#[cfg(any(test, feature = "count-looks"))]
thread_local! {
    /// How many remembered accesses this thread has compared with a new one.
    pub static LOOKS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Marks the unit of work in a search, which the tests count.
#[inline(always)]
fn count_look() {
    #[cfg(any(test, feature = "count-looks"))]
    LOOKS.set(LOOKS.get() + 1);
}

#[inline(always)]
fn overlaps(new: &Footprint, old: &Footprint) -> bool {
    count_look();
    new.overlaps(old)
}

impl<T: Progress> Accesses<T> {
    /// Adds an access. A range of the one timeline that has used the memory is inlined, and the benchmark `launch` rests
    /// on that.
    #[inline(always)]
    pub fn record(&mut self, on: &Arc<T>, seq: u64, mode: Mode, bytes: &Footprint) -> Recorded {
        if bytes.is_range() {
            let (known, log) = self.logs[mode as usize]
                .first
                .get_or_insert_with(|| (on.clone(), Log::EMPTY));
            if Arc::ptr_eq(known, on) {
                let merged = log.record_range(Span::new(bytes.hull(), seq), &**on);
                return Recorded {
                    merged,
                    no_recent_waiter: false,
                };
            }
        }
        crate::seldom();
        self.record_elsewhere(on, seq, mode, bytes)
    }

    #[inline(never)]
    fn record_elsewhere(
        &mut self,
        on: &Arc<T>,
        seq: u64,
        mode: Mode,
        bytes: &Footprint,
    ) -> Recorded {
        if !bytes.is_box() || mode == Mode::Use {
            let merged = self.logs[mode as usize].of(on).record(bytes, seq, &**on);
            return Recorded {
                merged,
                no_recent_waiter: false,
            };
        }
        let (boxes, mut merged) = (self.boxes.get_or_insert_default(), false);
        let no_recent_waiter = !boxes.record(on, seq, mode, bytes);
        boxes.prune(|on, mode, span| {
            self.logs[mode as usize].of(on).merge(span);
            merged = true;
        });
        Recorded {
            merged,
            no_recent_waiter,
        }
    }

    /// Records an access to the box that is next in a loop, if it is plain to see that it has no conflict.
    /// `passed` is as for `conflicts`.
    #[inline(always)]
    pub fn repeat(
        &mut self,
        on: &Arc<T>,
        seq: u64,
        mode: Mode,
        bytes: &Footprint,
        passed: impl Fn(&Arc<T>) -> u64,
    ) -> Option<Recorded> {
        let boxes = self.boxes.as_mut().filter(|_| mode != Mode::Use)?;
        let is_behind = |other: &Arc<T>, seq| seq <= passed(other) || seq <= other.finished();
        for (other, logs) in Mode::ALL.into_iter().zip(&self.logs) {
            if let Some((timeline, log)) = &logs.first
                && mode.conflicts_with(other)
                && (logs.has_other_than(timeline) || !is_behind(timeline, log.last()))
            {
                return None;
            }
        }
        Some(Recorded {
            merged: false,
            no_recent_waiter: !boxes.repeat(on, seq, mode, bytes, is_behind)?,
        })
    }

    /// Returns `false` if it is plain to see that an access by `own` has no conflict.
    #[inline(always)]
    pub fn may_conflict(&self, own: &Arc<T>, mode: Mode) -> bool {
        let [reads, writes, uses] = &self.logs;
        writes.has_other_than(own)
            || (mode != Mode::Read && reads.has_other_than(own))
            || (mode != Mode::Use && uses.has_other_than(own))
            || self
                .boxes
                .as_ref()
                .is_some_and(|boxes| boxes.may_conflict(own))
    }

    /// Passes on what a new access must come after. `passed` gives, for each timeline, the last
    /// operation that it comes after anyway, which for its own is `u64::MAX`.
    pub fn conflicts(
        &mut self,
        mode: Mode,
        bytes: &Footprint,
        passed: impl Fn(&Arc<T>) -> u64,
        mut found: impl FnMut(Conflict<T>),
    ) {
        for (other, logs) in Mode::ALL.into_iter().zip(&mut self.logs) {
            if logs.first.is_none() || !mode.conflicts_with(other) {
                continue;
            }
            logs.retain_near(bytes.hull(), |timeline, log| {
                count_look();
                let (finished, passed) = (timeline.finished(), passed(timeline));
                let (last, after) = (log.last(), finished.max(passed));
                if last > after
                    && let Some((seq, footprint)) = log.last_overlap(bytes, after)
                {
                    found(Conflict {
                        timeline: timeline.clone(),
                        seq,
                        mode: other,
                        footprint,
                    });
                }
                // The new access is about to use its own log again.
                last > finished || passed == u64::MAX
            });
        }
        if let Some(boxes) = &mut self.boxes {
            boxes.conflicts(mode, bytes, &passed, &mut found);
        }
    }

    /// Forgets the accesses that a write of `bytes` covers and comes after. `passed` gives, for each timeline, the last
    /// operation that the write is known to come after.
    pub fn replace(&mut self, bytes: &Footprint, passed: impl Fn(&Arc<T>) -> u64) {
        for logs in &mut self.logs {
            logs.retain_near(bytes.hull(), |timeline, log| {
                !bytes.covers(&log.hull()) || log.last() > passed(timeline)
            });
        }
        if let Some(boxes) = &mut self.boxes {
            boxes.replace(bytes, &passed);
        }
    }

    /// Like `last_uses`, if it is plain to see that there is exactly one. The benchmarks `launch_temporaries` and
    /// `torch_op` rest on this.
    #[inline(always)]
    pub fn only_use(&self) -> Option<(&Arc<T>, u64)> {
        let [reads, writes, uses] = &self.logs;
        let (writer, log) = writes.first.as_ref()?;
        let is_alone = self.boxes.is_none()
            && uses.first.is_none()
            && !writes.has_other_than(writer)
            && !reads.has_other_than(writer);
        let read = reads.first.as_ref().map_or(0, |(_, log)| log.last());
        is_alone.then(|| (writer, log.last().max(read)))
    }

    /// Forgets the writes of the timeline that `only_use` has returned, and gives that away.
    #[inline]
    pub fn take_writer(&mut self) -> Option<Arc<T>> {
        Some(self.logs[Mode::Write as usize].first.take()?.0)
    }

    /// Returns the last operation of each timeline that is remembered, finished or not.
    pub fn last_uses(&self) -> SmallVec<[(&Arc<T>, u64); 4]> {
        let mut uses = SmallVec::<[_; 4]>::new();
        for logs in &self.logs {
            logs.for_each(|timeline, log| note_use(&mut uses, timeline, log.last()));
        }
        if let Some(boxes) = &self.boxes {
            boxes
                .last_uses()
                .for_each(|(timeline, seq)| note_use(&mut uses, timeline, seq));
        }
        uses
    }
}

#[inline(always)]
fn note_use<'a, T>(uses: &mut SmallVec<[(&'a Arc<T>, u64); 4]>, timeline: &'a Arc<T>, seq: u64) {
    match &mut uses[..] {
        [] => return uses.push((timeline, seq)),
        [(only, last)] if Arc::ptr_eq(only, timeline) => return *last = seq.max(*last),
        _ => {}
    }
    match uses.binary_search_by_key(&Arc::as_ptr(timeline), |known| Arc::as_ptr(known.0)) {
        Ok(at) => uses[at].1 = seq.max(uses[at].1),
        Err(at) => uses.insert(at, (timeline, seq)),
    }
}
