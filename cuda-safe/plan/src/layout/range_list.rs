//! Many ranges of bytes as one set, such as the pages of a batch.

use std::ops::Range;
use std::sync::OnceLock;

#[derive(Debug, Eq)]
pub struct RangeList {
    given: Vec<Range<u64>>,
    /// Sorted and apart. Most lists are never searched, and sorting would double the cost of a batch.
    sorted: OnceLock<Vec<Range<u64>>>,
}

impl PartialEq for RangeList {
    fn eq(&self, other: &Self) -> bool {
        self.given == other.given
    }
}

impl RangeList {
    pub(super) fn new(given: Vec<Range<u64>>) -> Self {
        Self {
            given,
            sorted: OnceLock::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.given.len()
    }

    /// Returns the ranges as they were given.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.given
    }

    /// Returns whether the two share a byte.
    pub(super) fn meets(&self, other: &Self, common: Range<u64>) -> bool {
        let (mut few, mut many) = (self.within(common.clone()), other.within(common));
        if few.len() > many.len() {
            (few, many) = (many, few);
        }
        if few.len() < many.len() / 16 {
            let next = |range: &Range<u64>| {
                many.get(many.partition_point(|other| other.end <= range.start))
            };
            return (few.iter())
                .any(|range| next(range).is_some_and(|other| other.start < range.end));
        }
        // Pages interleave at random, so this steps without a branch.
        let (mut ours, mut theirs) = (0, 0);
        while let (Some(a), Some(b)) = (few.get(ours), many.get(theirs)) {
            let (is_before, is_after) = (a.end <= b.start, b.end <= a.start);
            if is_before == is_after {
                return true;
            }
            (ours, theirs) = (
                ours + usize::from(is_before),
                theirs + usize::from(is_after),
            );
        }
        false
    }

    /// Returns the ranges that reach into `bytes`, in order, with those that touch joined.
    pub fn within(&self, bytes: Range<u64>) -> &[Range<u64>] {
        let sorted = self.sorted.get_or_init(|| {
            let mut sorted = self.given.clone();
            sorted.sort_unstable_by_key(|range| range.start);
            sorted.dedup_by(|next, kept| {
                let touches = next.start <= kept.end;
                kept.end = kept.end.max(if touches { next.end } else { 0 });
                touches
            });
            sorted
        });
        let from = &sorted[sorted.partition_point(|range| range.end <= bytes.start)..];
        &from[..from.partition_point(|range| range.start < bytes.end)]
    }
}
