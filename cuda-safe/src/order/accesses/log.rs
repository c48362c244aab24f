//! The accesses of one timeline to one allocation, in one mode.
//!
//! Recording appends. Ranges are indexed only when someone searches them or they pile up, and
//! finished accesses are dropped whenever their number has doubled.

use super::Progress;
use super::index::{Index, Span};
use crate::layout::{Footprint, RangeList};
use std::mem::take;

/// How many of the newest ranges, and of the newest boxes, are never merged.
pub(super) const EXACT_RANGES: usize = 16_384;
pub(super) const EXACT_BOXES: usize = 1_024;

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
    /// Stands for all that follows.
    all: Span,
    /// Ranges that are newer than those in the index, oldest first.
    appended: Vec<Span>,
    index: Index,
    /// Boxes, long lists, and whatever was recorded after something newer.
    shapes: Vec<(Footprint, u64)>,
    /// The ranges in those lists.
    listed: usize,
    /// Stands for what was past the limits.
    merged: Span,
    /// The lengths of `index` and `shapes`, and `listed`, after the last pruning.
    settled: [usize; 3],
}

#[derive(Default)]
pub(super) struct Spare(Option<Box<Older>>);

impl Log {
    #[inline]
    pub(super) fn new(spare: &mut Spare) -> Self {
        Self {
            newest: Span::NONE,
            older: spare.0.take(),
        }
    }

    /// Hands its heap memory on, if that is little.
    pub(super) fn leave(&mut self, spare: &mut Spare) {
        if let Some(mut older) = self
            .older
            .take()
            .filter(|older| older.shapes.capacity() <= APPENDED)
        {
            older.appended.clear();
            older.shapes.clear();
            *older = Older::new(take(&mut older.appended), take(&mut older.shapes));
            spare.0 = Some(older);
        }
    }

    #[inline]
    fn all(&self) -> Span {
        (self.older.as_ref()).map_or(self.newest, |older| older.all.join(self.newest))
    }

    #[inline]
    pub(super) fn last(&self) -> u64 {
        self.all().seq
    }

    pub(super) fn hull(&self) -> std::ops::Range<u64> {
        self.all().bytes()
    }

    /// Returns whether older accesses had to be merged.
    #[inline]
    pub(super) fn record(&mut self, bytes: &Footprint, seq: u64, on: &impl Progress) -> bool {
        if bytes.covers(&self.newest.bytes()) && self.newest.seq <= seq && self.older.is_none() {
            self.newest = Span::new(bytes.hull(), seq);
            return false;
        }
        self.append(bytes, seq, on.finished())
    }

    fn append(&mut self, bytes: &Footprint, seq: u64, finished: u64) -> bool {
        let in_order = self.last() <= seq;
        match bytes.as_list() {
            None if in_order && bytes.is_range() => {
                self.push(Span::new(bytes.hull(), seq), finished)
            }
            Some(list) if in_order && list.len() <= FEW => {
                for range in list.ranges() {
                    self.push(Span::new(range.clone(), seq), finished);
                }
            }
            _ => self.older().push_shape(bytes, seq),
        }
        (self.older.as_mut()).is_some_and(|older| older.is_due() && older.prune(finished))
    }

    #[inline]
    fn push(&mut self, new: Span, finished: u64) {
        let old = std::mem::replace(&mut self.newest, new);
        if old.seq > finished && (old.start < new.start || new.end < old.end) {
            self.older().push_range(old, finished);
        }
    }

    #[inline]
    fn older(&mut self) -> &mut Older {
        (self.older).get_or_insert_with(|| Box::new(Older::new(Vec::new(), Vec::new())))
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
        #[cfg(test)]
        super::tests::LOOKS.set(super::tests::LOOKS.get() + 1);
        seq > self.after && self.bytes.overlaps(other)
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

impl Older {
    fn new(appended: Vec<Span>, shapes: Vec<(Footprint, u64)>) -> Self {
        Self {
            all: Span::NONE,
            appended,
            index: Index::default(),
            shapes,
            listed: 0,
            merged: Span::NONE,
            settled: [0; 3],
        }
    }

    #[inline]
    fn push_range(&mut self, span: Span, finished: u64) {
        self.all = self.all.join(span);
        if self.appended.len() == self.appended.capacity().max(FEW) {
            self.appended.retain(|span| span.seq > finished);
            if self.appended.len() > APPENDED / 2 {
                self.build_index();
            }
            // At least half is now free, or this would come round too often.
            self.appended.reserve(self.appended.len());
        }
        // A loop over two ranges then keeps two entries.
        if let [.., old, _] = self.appended[..]
            && old.bytes() == span.bytes()
        {
            self.appended.remove(self.appended.len() - 2);
        }
        self.appended.push(span);
    }

    fn push_shape(&mut self, bytes: &Footprint, seq: u64) {
        self.all = self.all.join(Span::new(bytes.hull(), seq));
        let mut recent = self.shapes.iter_mut().rev().take(2);
        match recent.find(|(old, _)| old == bytes) {
            Some((_, old)) => *old = seq.max(*old),
            None => {
                self.listed += bytes.as_list().map_or(0, RangeList::len);
                self.shapes.push((bytes.clone(), seq));
            }
        }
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
        let [spans, shapes, listed] = self.settled;
        self.index.len() > 2 * spans + APPENDED
            || self.shapes.len() > 2 * shapes + FEW
            || self.listed > 2 * listed + EXACT_RANGES
    }

    /// Drops what has finished, and merges what is past the limits. Returns whether anything was.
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
        let (mut boxes, mut listed) = (0, 0);
        shapes.retain(|(shape, seq)| {
            let (count, weight, most) = match shape.as_list() {
                Some(list) => (&mut listed, list.len(), EXACT_RANGES),
                None => (&mut boxes, 1, EXACT_BOXES),
            };
            let has_room = *count < most;
            match has_room {
                true => *count += weight,
                false => merged = merged.join(Span::new(shape.hull(), *seq)),
            }
            has_room
        });
        shapes.reverse();

        self.listed = listed;
        self.settled = [self.index.len(), shapes.len(), listed];
        let earlier = Some(self.merged).filter(|earlier| earlier.seq > finished);
        self.merged = merged.join(earlier.unwrap_or(Span::NONE));
        merged.seq > 0
    }
}
