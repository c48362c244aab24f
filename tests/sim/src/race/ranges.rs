//! The set of bytes that a kernel touched.

use std::ops::Range;

/// A union of byte ranges that is cheap to add to.
#[derive(Default)]
pub(crate) struct Ranges {
    ranges: Vec<Range<u64>>,
    /// The length after the last merge. Merging at twice that keeps the cost per range logarithmic.
    merged: usize,
}

impl Ranges {
    pub fn add(&mut self, range: Range<u64>) {
        match self.ranges.last_mut() {
            Some(last) if range.start <= last.end && last.start <= range.end => {
                *last = last.start.min(range.start)..last.end.max(range.end);
            }
            _ => self.ranges.push(range),
        }
        if self.ranges.len() > 2 * self.merged + (1 << 16) {
            self.merge();
        }
    }

    /// Returns the set as sorted ranges with gaps between them.
    pub fn finish(mut self) -> Vec<Range<u64>> {
        self.merge();
        self.ranges
    }

    fn merge(&mut self) {
        self.ranges.sort_by_key(|range| range.start);
        self.ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        self.merged = self.ranges.len();
    }
}
