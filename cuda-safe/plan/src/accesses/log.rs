//! The accesses of one timeline to one allocation, in one mode, but for those to boxes.
//!
//! Recording appends. Ranges are indexed only when someone searches them or they pile up, and
//! finished accesses are dropped whenever their number has doubled.

use super::Progress;
use super::index::{Index, Span};
use crate::layout::{Footprint, RangeList};
use arrayvec::ArrayVec;
use std::ops::Range;

/// How many of the newest ranges are never merged.
pub(super) const EXACT_RANGES: usize = 16_384;

/// Up to this many ranges are looked at one by one, and a list of no more is kept as its ranges.
const FEW: usize = 16;

/// The most ranges that wait for the index.
const APPENDED: usize = 256;

pub(super) struct Log {
    /// The range that was recorded last, which is all that most logs ever hold.
    newest: Span,
    older: Option<Box<Older>>,
}

struct Older {
    /// The hull of all the accesses in the fields below, and the last of their operations.
    all: Span,
    /// Ranges that are newer than those in the index, oldest first.
    appended: Vec<Span>,
    index: Index,
    /// Long lists, and whatever was recorded after something newer.
    shapes: Vec<(Footprint, u64)>,
    /// How many ranges those have.
    listed: usize,
    /// The same for the oldest accesses, which were past the limits and are no longer kept one by one.
    merged: Span,
    /// The ranges in `index` and `shapes` after the last pruning.
    len_after_pruning: usize,
}

impl Log {
    pub(super) const EMPTY: Self = Self {
        newest: Span::NONE,
        older: None,
    };

    #[inline]
    fn all(&self) -> Span {
        (self.older.as_ref()).map_or(self.newest, |older| older.all.join(self.newest))
    }

    #[inline]
    pub(super) fn last(&self) -> u64 {
        self.all().seq
    }

    pub(super) fn hull(&self) -> Range<u64> {
        self.all().bytes()
    }

    /// Like `record`, for a range. One that covers the last is recorded in place, and any other is appended. The
    /// benchmark `launch_arena` rests on leaving the index alone.
    #[inline(always)]
    pub(super) fn record_range(&mut self, new: Span, on: &impl Progress) -> bool {
        let old = &mut self.newest;
        if old.seq <= new.seq && new.start <= old.start && old.end <= new.end {
            (old.start, old.end, old.seq) = (new.start, new.end, new.seq);
            return false;
        }
        self.append(new.start, new.end, new.seq, on.finished())
    }

    #[inline(never)]
    fn append(&mut self, start: u64, end: u64, seq: u64, finished: u64) -> bool {
        if self.newest.seq > seq {
            return self
                .older()
                .push_shape(&Footprint::range(start..end), seq, finished);
        }
        let old = std::mem::replace(&mut self.newest, Span { start, end, seq });
        old.seq > finished && self.older().push_range(old, finished)
    }

    /// Returns whether older accesses had to be merged.
    pub(super) fn record(&mut self, bytes: &Footprint, seq: u64, on: &impl Progress) -> bool {
        let mut record = |range: &Range<u64>| self.record_range(Span::new(range.clone(), seq), on);
        match bytes.as_list() {
            None if bytes.is_range() => record(&bytes.hull()),
            Some(list) if list.len() <= FEW => {
                list.ranges().iter().filter(|range| record(range)).count() > 0
            }
            _ => self.older().push_shape(bytes, seq, on.finished()),
        }
    }

    /// Adds an access as part of what is past the limits.
    pub(super) fn merge(&mut self, span: Span) {
        let older = self.older();
        (older.all, older.merged) = (older.all.join(span), older.merged.join(span));
    }

    #[inline]
    fn older(&mut self) -> &mut Older {
        self.older.get_or_insert_with(Older::new)
    }

    /// Returns the last access after operation `after` that shares a byte with `bytes`.
    pub(super) fn last_overlap(
        &mut self,
        bytes: &Footprint,
        after: u64,
    ) -> Option<(u64, Footprint)> {
        let mut search = Search {
            bytes,
            after,
            found: None,
        };
        search.try_span(self.newest);
        if let Some(older) = &mut self.older {
            older.search(&mut search);
        }
        Some((search.after, search.found?))
    }
}

struct Search<'a> {
    bytes: &'a Footprint,
    /// Only later operations matter. It rises with each find.
    after: u64,
    found: Option<Footprint>,
}

impl Search<'_> {
    #[inline]
    fn meets(&self, other: &Footprint, seq: u64) -> bool {
        seq > self.after && super::overlaps(self.bytes, other)
    }

    #[inline]
    fn try_shape(&mut self, other: &Footprint, seq: u64) {
        if self.meets(other, seq) {
            (self.after, self.found) = (seq, Some(other.clone()));
        }
    }

    #[inline]
    fn try_span(&mut self, span: Span) {
        self.try_shape(&Footprint::range(span.bytes()), span.seq);
    }
}

fn weight(shape: &Footprint) -> usize {
    shape.as_list().map_or(1, RangeList::len)
}

impl Older {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            all: Span::NONE,
            appended: Vec::with_capacity(FEW),
            index: Index::default(),
            shapes: Vec::new(),
            listed: 0,
            merged: Span::NONE,
            len_after_pruning: 0,
        })
    }

    #[inline]
    fn push_range(&mut self, span: Span, finished: u64) -> bool {
        self.all = self.all.join(span);
        if self.appended.len() == self.appended.capacity() {
            self.make_room(finished);
        }
        self.appended.push(span);
        self.is_due() && self.prune(finished)
    }

    #[cold]
    fn make_room(&mut self, finished: u64) {
        self.appended.retain(|span| span.seq > finished);
        // A loop over a few ranges never needs more room than it has.
        if self.appended.len() <= FEW {
            let mut all = ArrayVec::<_, FEW>::from_iter(self.appended.drain(..)).into_iter();
            while let Some(old) = all.next() {
                let covers = |new: &Span| new.start <= old.start && old.end <= new.end;
                if !all.as_slice().iter().any(covers) {
                    self.appended.push(old);
                }
            }
        }
        if self.appended.len() > APPENDED / 2 {
            self.build_index();
        }
        // At least half is now free, or this would come round too often.
        self.appended.reserve(self.appended.len());
    }

    #[inline(never)]
    fn push_shape(&mut self, bytes: &Footprint, seq: u64, finished: u64) -> bool {
        self.all = self.all.join(Span::new(bytes.hull(), seq));
        let mut recent = self.shapes.iter_mut().rev().take(2);
        match recent.find(|(old, _)| old == bytes) {
            Some((_, old)) => *old = seq.max(*old),
            None => {
                self.listed += weight(bytes);
                self.shapes.push((bytes.clone(), seq));
            }
        }
        self.is_due() && self.prune(finished)
    }

    fn build_index(&mut self) {
        self.appended
            .drain(..)
            .for_each(|span| self.index.insert(span));
    }

    fn search(&mut self, search: &mut Search<'_>) {
        let (bytes, all) = (search.bytes, self.all);
        if !search.meets(&Footprint::range(all.bytes()), all.seq) {
            return;
        }
        for (shape, seq) in self.shapes.iter().rev() {
            search.try_shape(shape, *seq);
        }
        if self.appended.len() > FEW {
            self.build_index();
        }
        (self.appended.iter().rev()).for_each(|&span| search.try_span(span));
        search.try_span(self.merged);
        match bytes.as_list() {
            _ if search.after >= all.seq => {}
            _ if bytes.covers(&all.bytes()) => search.try_span(all),
            Some(list) if list.len() < self.index.len() => (list.within(all.bytes()).iter())
                .flat_map(|range| self.index.within(range.clone()))
                .for_each(|span| search.try_span(span)),
            _ => (self.index.within(bytes.hull())).for_each(|span| search.try_span(span)),
        }
    }

    #[inline]
    fn is_due(&self) -> bool {
        self.index.len() + self.listed > 2 * self.len_after_pruning + APPENDED
    }

    /// Drops what has finished, and merges what is past the limit. Returns whether anything was.
    /// Merging may add a wait, and never loses one.
    #[cold]
    fn prune(&mut self, finished: u64) -> bool {
        let mut merged = Span::NONE;
        // Each range cuts at most one older one in two.
        let most = 2 * EXACT_RANGES;
        let mut oldest_kept = 0;
        if self.index.len() > most {
            let mut ages = Vec::from_iter(self.index.within(0..u64::MAX).map(|span| span.seq));
            oldest_kept = *ages.select_nth_unstable(self.index.len() - most).1;
        }
        self.index.retain(|span| {
            if span.seq > finished && span.seq < oldest_kept {
                merged = merged.join(span);
            }
            span.seq > finished && span.seq >= oldest_kept
        });

        let shapes = &mut self.shapes;
        shapes.retain(|(_, seq)| *seq > finished);
        shapes.sort_unstable_by_key(|(shape, seq)| (shape.hull().start, shape.hull().end, !seq));
        shapes.dedup_by(|older, newer| older.0 == newer.0);
        shapes.sort_unstable_by_key(|(_, seq)| !seq);
        self.listed = 0;
        shapes.retain(|(shape, seq)| {
            let has_room = self.listed < EXACT_RANGES;
            match has_room {
                true => self.listed += weight(shape),
                false => merged = merged.join(Span::new(shape.hull(), *seq)),
            }
            has_room
        });
        shapes.reverse();

        self.len_after_pruning = self.index.len() + self.listed;
        let earlier = Some(self.merged).filter(|earlier| earlier.seq > finished);
        self.merged = merged.join(earlier.unwrap_or(Span::NONE));
        merged.seq > 0
    }
}
