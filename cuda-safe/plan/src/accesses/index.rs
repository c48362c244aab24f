//! For each byte, the last operation that touched it.

use std::collections::BTreeMap;
use std::ops::Range;

/// A range of bytes, and the operation that touched it.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) seq: u64,
}

impl Span {
    /// No bytes. Any range covers it, and joining it changes nothing.
    pub(super) const NONE: Self = Self::new(
        Range {
            start: u64::MAX,
            end: 0,
        },
        0,
    );

    #[inline]
    pub(super) const fn new(Range { start, end }: Range<u64>, seq: u64) -> Self {
        Self { start, end, seq }
    }

    #[inline]
    pub(super) fn bytes(self) -> Range<u64> {
        self.start..self.end
    }

    /// Returns the smallest span that stands for both.
    pub(super) fn join(self, other: Self) -> Self {
        let bytes = crate::layout::span(self.bytes(), other.bytes());
        Self::new(bytes, self.seq.max(other.seq))
    }
}

/// Spans that share no byte: from the start of each to its end and its operation.
#[derive(Default)]
pub(super) struct Index(BTreeMap<u64, (u64, u64)>);

impl Index {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a span that is no older than any other, and cuts its bytes out of those.
    pub(super) fn insert(&mut self, new: Span) {
        while let Some((&start, (end, seq))) = self.0.range_mut(..new.end).next_back()
            && *end > new.start
        {
            if (start, *end) == (new.start, new.end) {
                *seq = new.seq;
                return;
            }
            let rest = (*end, *seq);
            if start < new.start {
                *end = new.start;
            } else {
                self.0.remove(&start);
            }
            if rest.0 > new.end {
                self.0.insert(new.end, rest);
            }
        }
        self.0.insert(new.start, (new.end, new.seq));
    }

    /// Returns the spans that reach into `bytes`.
    pub(super) fn within(&self, bytes: Range<u64>) -> impl Iterator<Item = Span> {
        (self.0.range(..bytes.end).rev())
            .map(|(&start, &(end, seq))| Span { start, end, seq })
            .take_while(move |span| span.end > bytes.start)
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(Span) -> bool) {
        self.0
            .retain(|&start, &mut (end, seq)| keep(Span { start, end, seq }));
    }
}
