//! The logs of all timelines, for one allocation and one mode.

use super::log::Log;
use super::{Intervals, Progress};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A search goes through so many logs one by one. The unit tests have few streams, and must reach the shelf too.
const FEW: usize = if cfg!(test) { 1 } else { 16 };

pub(super) struct Logs<T> {
    /// Most memory is used by one stream, and has no other. Without this there is none.
    pub(super) first: Option<(Arc<T>, Log)>,
    /// Boxed to keep a tracker small.
    rest: Option<Box<Rest<T>>>,
}

struct Rest<T> {
    /// Sorted by the address of the timeline.
    listed: Vec<(Arc<T>, Log)>,
    shelf: Shelf<T>,
}

/// Logs that a search had no use for, such as those of a thousand requests that each wrote a part of their own. One
/// comes back when its bytes are searched, or its timeline records again.
struct Shelf<T> {
    by_timeline: BTreeMap<u64, (Arc<T>, Log)>,
    by_bytes: Intervals<()>,
    /// How many were left when the finished ones were last dropped.
    unfinished: usize,
}

fn address<T>(timeline: &Arc<T>) -> u64 {
    Arc::as_ptr(timeline).addr() as u64
}

fn is_finished<T: Progress>((timeline, log): &(Arc<T>, Log)) -> bool {
    log.last() <= timeline.finished()
}

impl<T: Progress> Shelf<T> {
    fn put(&mut self, log: (Arc<T>, Log)) {
        (self.by_bytes).get_or_insert(log.1.hull(), address(&log.0), || ());
        self.by_timeline.insert(address(&log.0), log);
        if self.by_timeline.len() > 2 * self.unfinished {
            (self.by_timeline).retain(|&id, log| {
                !is_finished(log) || self.by_bytes.remove(log.1.hull(), id).is_none()
            });
            self.unfinished = self.by_timeline.len();
        }
    }

    fn take(&mut self, timeline: u64) -> Option<(Arc<T>, Log)> {
        let log = self.by_timeline.remove(&timeline)?;
        self.by_bytes.remove(log.1.hull(), timeline).map(|()| log)
    }
}

impl<T: Progress> Rest<T> {
    fn new() -> Box<Self> {
        Box::new(Self {
            listed: Vec::new(),
            shelf: Shelf {
                by_timeline: BTreeMap::new(),
                by_bytes: Intervals::default(),
                unfinished: 0,
            },
        })
    }

    #[cold]
    fn list_only(&mut self, bytes: Range<u64>) {
        let Self { listed, shelf } = self;
        let is_apart = |log: &Log| log.hull().end <= bytes.start || bytes.end <= log.hull().start;
        if listed.len() > FEW {
            (listed.extract_if(.., |(_, log)| is_apart(log))).for_each(|log| shelf.put(log));
        }
        let found = Vec::from_iter(shelf.by_bytes.overlapping(bytes).map(|(id, ())| id));
        listed.extend(found.into_iter().filter_map(|id| shelf.take(id)));
        listed.sort_unstable_by_key(|(timeline, _)| address(timeline));
    }

    fn pop(&mut self) -> Option<(Arc<T>, Log)> {
        (self.listed.pop()).or_else(|| self.shelf.take(*self.shelf.by_timeline.keys().next()?))
    }
}

impl<T> Logs<T> {
    pub(super) const EMPTY: Self = Self {
        first: None,
        rest: None,
    };
}

impl<T: Progress> Logs<T> {
    #[inline(always)]
    pub(super) fn has_other_than(&self, own: &Arc<T>) -> bool {
        let has_any = |rest: &Rest<T>| !rest.listed.is_empty() || !rest.shelf.by_bytes.is_empty();
        (self.first.as_ref()).is_some_and(|(first, _)| {
            !Arc::ptr_eq(first, own) || self.rest.as_deref().is_some_and(has_any)
        })
    }

    /// Shows `keep` at least the logs that reach into `bytes`, and drops those that it does not want.
    #[inline(always)]
    pub(super) fn retain_near(
        &mut self,
        bytes: Range<u64>,
        mut keep: impl FnMut(&Arc<T>, &mut Log) -> bool,
    ) {
        self.first.take_if(|(timeline, log)| !keep(timeline, log));
        if let Some(rest) = &mut self.rest {
            if rest.listed.len() > FEW || !rest.shelf.by_bytes.is_empty() {
                rest.list_only(bytes);
            }
            (rest.listed).retain_mut(|(timeline, log)| keep(timeline, log));
            self.first = self.first.take().or_else(|| rest.pop());
        }
    }

    #[inline(always)]
    pub(super) fn for_each<'a>(&'a self, mut each: impl FnMut(&'a Arc<T>, &'a Log)) {
        if let Some((timeline, log)) = &self.first {
            each(timeline, log);
        }
        if let Some(rest) = &self.rest {
            let all = rest.listed.iter().chain(rest.shelf.by_timeline.values());
            all.for_each(|(timeline, log)| each(timeline, log));
        }
    }

    pub(super) fn of(&mut self, on: &Arc<T>) -> &mut Log {
        let place = |listed: &[(Arc<T>, Log)]| {
            listed.binary_search_by_key(&address(on), |(known, _)| address(known))
        };
        if let Some(Ok(at)) = self.rest.as_ref().map(|rest| place(&rest.listed)) {
            return &mut self.rest.get_or_insert_with(Rest::new).listed[at].1;
        }
        let mut new = || {
            let shelved = (self.rest.as_mut()).and_then(|rest| rest.shelf.take(address(on)));
            shelved.unwrap_or_else(|| (on.clone(), Log::EMPTY))
        };
        (self.first).take_if(|first| !Arc::ptr_eq(&first.0, on) && is_finished(first));
        let first = self.first.get_or_insert_with(&mut new);
        if Arc::ptr_eq(&first.0, on) {
            return &mut first.1;
        }
        let (new, listed) = (new(), &mut self.rest.get_or_insert_with(Rest::new).listed);
        if listed.len() == listed.capacity() {
            listed.retain(|log| !is_finished(log));
            listed.reserve(listed.len());
        }
        let (Ok(at) | Err(at)) = place(listed);
        listed.insert(at, new);
        &mut listed[at].1
    }
}
