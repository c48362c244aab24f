//! The timelines that a context looks after: its own streams, and dropped ones with work pending.

use super::Timeline;
use crate::Result;
use crate::context::{Current, Slot};
use crate::driver::{lock, persist};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// How many dropped streams each drop looks at. More than one, so that the list shrinks.
const SWEEP: usize = 4;

#[derive(Default)]
pub(super) struct Keeper {
    dropped: Mutex<VecDeque<Arc<Timeline>>>,
    spare: Mutex<Vec<Arc<Timeline>>>,
    reaper: Mutex<Option<Arc<Timeline>>>,
}

impl Keeper {
    /// Closes a timeline, and keeps its events until its work has finished.
    pub(super) fn adopt(&self, timeline: Arc<Timeline>, current: &Current) -> Result<()> {
        let mut outcome = timeline.close(current);
        let mut dropped = lock(&self.dropped);
        dropped.push_front(timeline);
        for _ in 0..dropped.len().min(SWEEP) {
            let Some(oldest) = dropped.pop_front() else {
                break;
            };
            match oldest.try_retire(current) {
                Ok(false) => dropped.push_back(oldest),
                retired => outcome = outcome.and(retired.map(drop)),
            }
        }
        outcome
    }

    pub(super) fn take_spare(&self) -> Option<Arc<Timeline>> {
        lock(&self.spare).pop()
    }

    pub(super) fn put_spare(&self, timeline: Arc<Timeline>) {
        lock(&self.spare).push(timeline);
    }

    pub(super) fn reaper(
        &self,
        create: impl FnOnce() -> Result<Arc<Timeline>>,
    ) -> Result<Arc<Timeline>> {
        match &mut *lock(&self.reaper) {
            Some(reaper) => Ok(reaper.clone()),
            none => Ok(none.insert(create()?).clone()),
        }
    }

    fn own(&self) -> Vec<Arc<Timeline>> {
        lock(&self.spare)
            .iter()
            .chain(&*lock(&self.reaper))
            .cloned()
            .collect()
    }
}

impl Slot for Keeper {
    fn quiesce(&mut self, current: &Current) -> Result<()> {
        self.own()
            .iter()
            .try_for_each(|timeline| timeline.drain(current))?;
        lock(&self.dropped)
            .iter()
            .try_for_each(|timeline| persist(|| timeline.block_on(timeline.queued(), current)))
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let Some(current) = current else {
            return Ok(());
        };
        let own = self.own();
        let closed = own
            .iter()
            .map(|timeline| timeline.close(current))
            .fold(Ok(()), Result::and);
        let dropped = lock(&self.dropped);
        own.iter()
            .chain(&*dropped)
            .map(|timeline| timeline.discard_marks(current))
            .fold(closed, Result::and)
    }
}
