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

/// Why a buffer needs a new segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss {
    /// See [`Fit::Close`].
    Avoided,
    NoRoom,
}

#[derive(Default)]
pub(super) struct FreeList {
    /// Sorted, with neighbours joined.
    free: Vec<Piece>,
    segments: usize,
    /// The memory behind the segments, how much of it is taken, and the most that has been.
    total: usize,
    taken: usize,
    peak: usize,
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
    ) -> Result<Piece, Miss> {
        let fits =
            |(_, piece): &(usize, &Piece)| piece.bytes.len() >= bytes && suits(piece.segment);
        let all = self.free.iter().enumerate().filter(fits);
        let (at, _) = all
            .min_by_key(|(_, piece)| piece.bytes.len())
            .ok_or(Miss::NoRoom)?;
        let Piece {
            segment,
            bytes: free,
        } = &mut self.free[at];
        if fit == Fit::Close && bytes <= free.len() / 4 && self.avoided + bytes <= self.total / 16 {
            self.avoided += bytes;
            return Err(Miss::Avoided);
        }
        let taken = Piece {
            segment: *segment,
            bytes: free.start..free.start + bytes,
        };
        free.start += bytes;
        if free.start == free.end {
            self.free.remove(at);
        }
        self.count(bytes);
        Ok(taken)
    }

    fn count(&mut self, bytes: usize) {
        self.taken += bytes;
        self.peak = self.peak.max(self.taken);
    }

    /// Returns the old mappings that a new segment for `bytes` begins with, and its size. `mappings` gives those of
    /// a segment. Memory is simply added while that leaves the total within an eighth of the peak.
    pub(super) fn plan_segment(
        &mut self,
        bytes: usize,
        page: usize,
        mappings: impl Fn(usize) -> Vec<Range<usize>>,
    ) -> (Vec<Piece>, usize) {
        let peak = self.peak.max(self.taken + bytes);
        if self.total + bytes <= peak + peak / 8 {
            return (Vec::new(), bytes);
        }
        let gathered = self.gather(bytes, mappings);
        // If no page is free, the waste is in the ends of pages. Room for several such buffers leaves less.
        let is_tight = |size: &usize| (size.next_multiple_of(page) - size) * 8 <= *size;
        let several = (1..).map(|count| count * bytes).find(is_tight);
        let size = several.filter(|_| gathered.is_empty() && self.total >= 4 * page);
        (gathered, size.unwrap_or(bytes))
    }

    /// Takes whole mappings out for good, up to the first that makes them `wanted` bytes.
    fn gather(
        &mut self,
        mut wanted: usize,
        mappings: impl Fn(usize) -> Vec<Range<usize>>,
    ) -> Vec<Piece> {
        let (mut gathered, mut free) = (Vec::new(), std::mem::take(&mut self.free));
        // The large places are the likeliest to fit a later buffer as they are.
        free.sort_by_key(|piece| piece.bytes.len());
        for Piece {
            segment,
            bytes: mut rest,
        } in free
        {
            let all = if wanted > 0 {
                mappings(segment)
            } else {
                Vec::new()
            };
            for mapping in all {
                if wanted > 0 && rest.start <= mapping.start && mapping.end <= rest.end {
                    self.insert(Piece {
                        segment,
                        bytes: rest.start..mapping.start,
                    });
                    (rest.start, wanted) = (mapping.end, wanted.saturating_sub(mapping.len()));
                    gathered.push(Piece {
                        segment,
                        bytes: mapping,
                    });
                }
            }
            self.insert(Piece {
                segment,
                bytes: rest,
            });
        }
        gathered
    }

    /// Adds a segment of `size` bytes, of which `reused` were gathered, and takes its first `bytes`.
    pub(super) fn add(&mut self, bytes: usize, size: usize, reused: usize) -> Piece {
        let segment = self.segments;
        (self.segments, self.total) = (segment + 1, self.total + size - reused);
        self.count(bytes);
        self.insert(Piece {
            segment,
            bytes: bytes..size,
        });
        Piece {
            segment,
            bytes: 0..bytes,
        }
    }

    pub(super) fn give_back(&mut self, piece: Piece) {
        self.taken -= piece.bytes.len();
        self.insert(piece);
    }

    /// Makes bytes free that are neither free nor taken.
    pub(super) fn insert(&mut self, mut piece: Piece) {
        if piece.bytes.is_empty() {
            return;
        }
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
                let piece = list.take(bytes, Fit::Close, |_| true).unwrap_or_else(|_| {
                    segments.push(list.add(bytes, bytes, 0));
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

        /// Each segment is a list of pages, and each page a mapping.
        #[test]
        fn gathering_never_gives_a_live_page_out_and_keeps_near_the_peak(steps in prop::collection::vec((1..200usize, any::<prop::sample::Index>(), any::<bool>()), 0..100)) {
            let (mut list, mut live, mut segments) = (FreeList::default(), Vec::<Piece>::new(), Vec::<Vec<usize>>::new());
            for (bytes, which, frees) in steps {
                if frees && !live.is_empty() {
                    list.give_back(live.swap_remove(which.index(live.len())));
                    continue;
                }
                live.push(list.take(bytes, Fit::Any, |_| true).unwrap_or_else(|_| {
                    let (gathered, _) = list.plan_segment(bytes, 1, |segment| Vec::from_iter((0..segments[segment].len()).map(|at| at..at + 1)));
                    let old = Vec::from_iter(gathered.iter().map(|piece| segments[piece.segment][piece.bytes.start]));
                    segments.push(old.into_iter().chain(list.total..).take(bytes).collect());
                    list.add(bytes, bytes, gathered.len())
                }));
                let pages = Vec::from_iter(live.iter().flat_map(|piece| &segments[piece.segment][piece.bytes.clone()]));
                prop_assert_eq!(std::collections::HashSet::<_>::from_iter(&pages).len(), pages.len());
                prop_assert!(list.taken == pages.len() && list.total <= list.peak + list.peak / 8);
            }
        }
    }
}
