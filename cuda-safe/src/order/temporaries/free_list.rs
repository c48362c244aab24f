//! Which parts of a graph's memory are free at this point of its capture. Pure.

#![forbid(unsafe_code)]

use std::ops::Range;

/// Bytes of one segment, counted from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) segment: usize,
    pub(super) bytes: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::order) enum Fit {
    /// A small buffer that lives long would keep a large piece from its next large user. So up to a
    /// sixteenth of the memory is spent on segments of their own for such buffers.
    Close,
    Any,
}

#[derive(Default)]
pub(super) struct FreeList {
    /// Sorted, with neighbours joined.
    free: Vec<Piece>,
    segments: usize,
    total: usize,
    /// The bytes of the segments that were added although a much larger piece was free.
    avoided: usize,
}

impl FreeList {
    /// Cuts `bytes` from the smallest piece that has them, in a segment that `suits`.
    pub(super) fn take(
        &mut self,
        bytes: usize,
        fit: Fit,
        suits: impl Fn(usize) -> bool,
    ) -> Option<Piece> {
        let fits =
            |(_, piece): &(usize, &Piece)| piece.bytes.len() >= bytes && suits(piece.segment);
        let all = self.free.iter().enumerate().filter(fits);
        let (at, _) = all.min_by_key(|(_, piece)| piece.bytes.len())?;
        let Piece {
            segment,
            bytes: free,
        } = &mut self.free[at];
        if fit == Fit::Close && bytes <= free.len() / 4 && self.avoided + bytes <= self.total / 16 {
            self.avoided += bytes;
            return None;
        }
        let taken = Piece {
            segment: *segment,
            bytes: free.start..free.start + bytes,
        };
        free.start += bytes;
        if free.start == free.end {
            self.free.remove(at);
        }
        Some(taken)
    }

    /// Adds a segment, all of which is taken.
    pub(super) fn add(&mut self, bytes: usize) -> Piece {
        (self.segments, self.total) = (self.segments + 1, self.total + bytes);
        Piece {
            segment: self.segments - 1,
            bytes: 0..bytes,
        }
    }

    pub(super) fn give_back(&mut self, mut piece: Piece) {
        let key = |piece: &Piece| (piece.segment, piece.bytes.start);
        let at = self.free.partition_point(|other| key(other) < key(&piece));
        if self
            .free
            .get(at)
            .is_some_and(|next| key(next) == (piece.segment, piece.bytes.end))
        {
            piece.bytes.end = self.free.remove(at).bytes.end;
        }
        match self.free[..at].last_mut() {
            Some(last) if (last.segment, last.bytes.end) == key(&piece) => {
                last.bytes.end = piece.bytes.end
            }
            _ => self.free.insert(at, piece),
        }
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::{Fit, FreeList, Piece};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::properties::seeded(256))]

        #[test]
        fn live_pieces_never_overlap_and_all_come_back(steps in prop::collection::vec((1..200usize, any::<prop::sample::Index>(), any::<bool>()), 0..200)) {
            let (mut list, mut live, mut segments) = (FreeList::default(), Vec::<Piece>::new(), Vec::new());
            for (bytes, which, frees) in steps {
                if frees && !live.is_empty() {
                    list.give_back(live.swap_remove(which.index(live.len())));
                    continue;
                }
                let piece = list.take(bytes, Fit::Close, |_| true).unwrap_or_else(|| {
                    segments.push(list.add(bytes));
                    segments[segments.len() - 1].clone()
                });
                prop_assert!(piece.bytes.len() == bytes && piece.bytes.end <= segments[piece.segment].bytes.end);
                let is_apart = |other: &Piece| other.segment != piece.segment || other.bytes.end <= piece.bytes.start || piece.bytes.end <= other.bytes.start;
                prop_assert!(live.iter().all(is_apart));
                live.push(piece);
            }
            live.into_iter().for_each(|piece| list.give_back(piece));
            prop_assert_eq!(list.free, segments);
        }
    }
}
