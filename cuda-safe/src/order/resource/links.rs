//! The links from a tracker to the graphs that use its resource.
//!
//! A graph's links all point to one record of its last replay, so a replay updates them all at once. Whoever conflicts
//! with a link turns it into ordinary accesses, and tells the graph.

use super::accesses::Accesses;
use crate::layout::Footprint;
use crate::order::{Mode, Point, Timeline};
use crate::sync::{Mutex, lock};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The accesses of a graph to one resource.
pub(in crate::order) type Footprints = SmallVec<[(Mode, Footprint); 1]>;

/// What a graph shares with its trackers. Nothing else is locked under it.
#[derive(Default)]
pub(in crate::order) struct Record {
    /// Each replay comes after the one before, so this stands for them all.
    pub(in crate::order) last: Option<Point>,
    /// The resources that have lost their link.
    pub(in crate::order) touched: Vec<usize>,
}

pub(in crate::order) struct Link {
    record: Arc<Mutex<Record>>,
    pub(in crate::order) footprints: Footprints,
    /// The one mode that conflicts with just those that the footprints do.
    mode: Mode,
    /// Its place in the graph's list. It is read and changed only under the record's lock.
    pub(in crate::order) in_graph: AtomicUsize,
    /// Its place in the tracker's list, under the tracker's lock.
    in_tracker: AtomicUsize,
}

const NOWHERE: usize = usize::MAX;

impl Link {
    pub(in crate::order) fn new(record: &Arc<Mutex<Record>>, footprints: Footprints) -> Arc<Self> {
        let modes = footprints.iter().map(|(mode, _)| *mode);
        let mode = modes.reduce(|a, b| if a == b { a } else { Mode::Write });
        Arc::new(Self {
            record: record.clone(),
            mode: mode.unwrap_or(Mode::Use),
            footprints,
            in_graph: NOWHERE.into(),
            in_tracker: NOWHERE.into(),
        })
    }

    fn turn_into(&self, accesses: &mut Accesses<Timeline>) {
        self.in_tracker.store(NOWHERE, Ordering::Relaxed);
        let mut record = lock(&self.record);
        record.touched.push(self.in_graph.load(Ordering::Relaxed));
        if let Some((timeline, seq)) = &record.last {
            for (mode, footprint) in &self.footprints {
                accesses.record(timeline, *seq, *mode, footprint);
            }
        }
    }
}

/// By mode, so that a launch never looks at the graphs that only share its module and read its weights.
#[derive(Default)]
pub(in crate::order) struct Links([Vec<Arc<Link>>; 3]);

impl Links {
    #[inline]
    pub(in crate::order) fn has(&self, mode: Mode) -> bool {
        !self.0[mode as usize].is_empty()
    }

    /// Does nothing if it has the link already.
    pub(in crate::order) fn add(&mut self, link: &Arc<Link>) {
        let list = &mut self.0[link.mode as usize];
        if link.in_tracker.load(Ordering::Relaxed) == NOWHERE {
            link.in_tracker.store(list.len(), Ordering::Relaxed);
            list.push(link.clone());
        }
    }

    /// Turns a link into ordinary accesses, if it still has it.
    pub(in crate::order) fn remove(&mut self, link: &Link, accesses: &mut Accesses<Timeline>) {
        let list = &mut self.0[link.mode as usize];
        let at = link.in_tracker.load(Ordering::Relaxed);
        if at != NOWHERE {
            list.swap_remove(at).turn_into(accesses);
            (list.get(at)).inspect(|moved| moved.in_tracker.store(at, Ordering::Relaxed));
        }
    }

    /// Like `remove`, for each link that conflicts with an access in `mode`.
    pub(in crate::order) fn remove_conflicting(
        &mut self,
        mode: Mode,
        accesses: &mut Accesses<Timeline>,
    ) {
        for theirs in mode.conflicting() {
            (self.0[theirs as usize].drain(..)).for_each(|link| link.turn_into(accesses));
        }
    }
}
