//! The unfinished accesses to one allocation. Pure: no driver call, no lock and no `unsafe`.

#![forbid(unsafe_code)]

mod index;
mod log;
#[cfg(test)]
mod tests;

use crate::layout::Footprint;
use log::{Log, Spare};
use smallvec::SmallVec;
use std::sync::Arc;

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
    const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Use];

    #[inline]
    pub(crate) fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }
}

/// What this module needs of a timeline: its operations are numbered from 1, and finish in order.
pub(super) trait Progress {
    /// Returns the last operation that is known to have finished.
    fn finished(&self) -> u64;
}

/// The last access on one timeline that a new one must come after.
pub(super) struct Conflict<T> {
    pub(super) timeline: Arc<T>,
    pub(super) seq: u64,
    pub(super) mode: Mode,
    pub(super) footprint: Footprint,
}

/// The logs of one mode, sorted by the address of their timeline.
struct Logs<T> {
    logs: SmallVec<[(Arc<T>, Log); 1]>,
    /// The log that was written last, which spares a loop the search.
    recent: u32,
    /// Half the length at which finished logs are looked for.
    settled: u32,
    /// The heap memory of a log that has gone, for the next one.
    spare: Spare,
}

pub(super) struct Accesses<T>([Logs<T>; 3]);

impl<T> Default for Accesses<T> {
    #[inline]
    fn default() -> Self {
        Self(Mode::ALL.map(|_| Logs {
            logs: SmallVec::new(),
            recent: 0,
            settled: 0,
            spare: Spare::default(),
        }))
    }
}

impl<T: Progress> Logs<T> {
    #[inline]
    fn of(&mut self, timeline: &Arc<T>) -> &mut Log {
        let is_it = |(known, _): &(Arc<T>, Log)| Arc::ptr_eq(known, timeline);
        if !self.logs.get(self.recent as usize).is_some_and(is_it) {
            self.recent = self.find_or_add(timeline) as u32;
        }
        &mut self.logs[self.recent as usize].1
    }

    #[inline]
    fn retain(&mut self, mut keep: impl FnMut(&Arc<T>, &mut Log) -> bool) {
        self.logs.retain(|(timeline, log)| {
            let stays = keep(timeline, log);
            if !stays {
                log.leave(&mut self.spare);
            }
            stays
        });
    }

    fn find_or_add(&mut self, timeline: &Arc<T>) -> usize {
        let address = |(known, _): &(Arc<T>, Log)| Arc::as_ptr(known);
        if let Ok(at) = (self.logs).binary_search_by_key(&Arc::as_ptr(timeline), address) {
            return at;
        }
        if self.logs.len() > 2 * self.settled as usize {
            self.retain(|known, log| log.last() > known.finished());
            self.settled = self.logs.len() as u32;
        }
        let at = (self.logs).partition_point(|log| address(log) < Arc::as_ptr(timeline));
        self.logs
            .insert(at, (timeline.clone(), Log::new(&mut self.spare)));
        at
    }
}

impl<T: Progress> Accesses<T> {
    /// Adds an access. Returns whether that went past a limit, so that older ones were merged.
    #[inline]
    pub(super) fn record(&mut self, on: &Arc<T>, seq: u64, mode: Mode, bytes: &Footprint) -> bool {
        self.0[mode as usize].of(on).record(bytes, seq, &**on)
    }

    /// Returns whether a timeline other than `own` has an access in a mode that conflicts.
    #[inline]
    pub(super) fn may_conflict(&self, own: &Arc<T>, mode: Mode) -> bool {
        let is_others = |other: Mode| match &self.0[other as usize].logs[..] {
            [] => false,
            [(only, _)] => !Arc::ptr_eq(only, own),
            _ => true,
        };
        (Mode::ALL.into_iter()).any(|other| mode.conflicts_with(other) && is_others(other))
    }

    /// Passes on what a new access must come after. `passed` gives, for each timeline, the last
    /// operation that it comes after anyway.
    pub(super) fn conflicts(
        &mut self,
        mode: Mode,
        bytes: &Footprint,
        passed: impl Fn(&Arc<T>) -> u64,
        mut found: impl FnMut(Conflict<T>),
    ) {
        for other in (Mode::ALL.into_iter()).filter(|&other| mode.conflicts_with(other)) {
            self.0[other as usize].retain(|timeline, log| {
                let (finished, passed) = (timeline.finished(), passed(timeline));
                if let Some((seq, footprint)) = log.last_overlap(bytes, finished.max(passed)) {
                    found(Conflict {
                        timeline: timeline.clone(),
                        seq,
                        mode: other,
                        footprint,
                    });
                }
                // The new access is about to use its own log again.
                log.last() > finished || passed == u64::MAX
            });
        }
    }

    /// Forgets the logs that a write of `bytes` stands for. `passed` gives, for each timeline, the
    /// last operation that the write is known to come after.
    pub(super) fn replace(&mut self, bytes: &Footprint, passed: impl Fn(&Arc<T>) -> u64) {
        for logs in &mut self.0 {
            logs.retain(|timeline, log| {
                log.last() > passed(timeline) || !bytes.covers(&log.hull())
            });
        }
    }

    /// Returns the last operation of each log, finished or not, writers first.
    pub(super) fn last_uses(&self) -> impl Iterator<Item = (&Arc<T>, u64)> {
        let logs = [Mode::Write, Mode::Read, Mode::Use].map(|mode| &self.0[mode as usize].logs);
        (logs.into_iter().flatten()).map(|(timeline, log)| (timeline, log.last()))
    }
}
