//! Which parts of a graph's memory are free at this point of its capture.

use std::collections::VecDeque;
use std::ops::Range;

/// The GPU's unit of virtual memory. A graph's first temporaries come from the pool, up to this many bytes.
pub const PAGE: usize = 2 << 20;

/// How many of the latest places may rest, if they have at most a page together. A place that is reused at once makes
/// its new users wait for its old ones, which are seldom among what they wait for anyway. Older ones mostly are.
const RESTING: usize = 16;

/// Bytes of one segment, counted from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub segment: usize,
    pub bytes: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// A small buffer that lives long would keep a large piece from its next large user. So up to a
    /// sixteenth of the memory is spent on segments of their own for such buffers.
    Close,
    /// Like `Close`, where a buffer may outlive its graph, and would then keep its whole segment. A segment of more
    /// than a page goes only to a buffer that leaves less than a page of it.
    Whole,
    Any,
}

/// Why a buffer needs a new segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// See [`Fit::Close`].
    Avoided,
    NoRoom,
}

#[derive(Default)]
pub struct FreeList {
    /// Sorted, with neighbours joined.
    free: Vec<Piece>,
    /// The length, the segment and the start of each, sorted.
    by_size: Vec<(usize, usize, usize)>,
    /// Places that have been given back, the oldest first, by the depth at which they were taken. They still count as taken.
    resting: Vec<VecDeque<Piece>>,
    segments: usize,
    /// The memory behind the segments, how much of it is taken, and the most that has been.
    total: usize,
    taken: usize,
    peak: usize,
    /// The bytes of the segments that were added although a much larger piece was free.
    avoided: usize,
}

impl Piece {
    fn size_key(&self) -> (usize, usize, usize) {
        (self.bytes.len(), self.segment, self.bytes.start)
    }
}

impl FreeList {
    /// Cuts `bytes` from the smallest piece that has them.
    pub fn take(&mut self, mut bytes: usize, fit: Fit) -> Result<Piece, Miss> {
        let smallest = self.by_size.partition_point(|piece| piece.0 < bytes);
        let &(len, segment, start) = self.by_size.get(smallest).ok_or(Miss::NoRoom)?;
        if fit == Fit::Whole && len > PAGE {
            bytes = (len - bytes < PAGE).then_some(len).ok_or(Miss::NoRoom)?;
        }
        let cost = if bytes > PAGE {
            bytes.next_multiple_of(PAGE)
        } else {
            bytes
        };
        if fit != Fit::Any && bytes <= len / 4 && self.avoided + cost <= self.total / 16 {
            self.avoided += cost;
            return Err(Miss::Avoided);
        }
        self.count(bytes);
        Ok(self.cut_out(Piece {
            segment,
            bytes: start..start + bytes,
        }))
    }

    /// Returns how many free pieces start before a byte of a segment.
    fn place(&self, segment: usize, byte: usize) -> usize {
        (self.free).partition_point(|piece| (piece.segment, piece.bytes.start) < (segment, byte))
    }

    fn remove(&mut self, at: usize) -> Range<usize> {
        let piece = self.free.remove(at);
        (self.by_size).remove(self.by_size.partition_point(|key| *key < piece.size_key()));
        piece.bytes
    }

    /// Takes out `part`, which lies within a free piece.
    fn cut_out(&mut self, part: Piece) -> Piece {
        let segment = part.segment;
        let whole = self.remove(self.place(segment, part.bytes.end) - 1);
        for bytes in [whole.start..part.bytes.start, part.bytes.end..whole.end] {
            self.insert(Piece { segment, bytes });
        }
        part
    }

    fn count(&mut self, bytes: usize) {
        self.taken += bytes;
        self.peak = self.peak.max(self.taken);
    }

    /// Returns the old mappings that a new segment for `bytes` begins with, and its size. `mappings` gives those of
    /// a segment. Memory is simply added while that leaves the total within an eighth of the peak.
    pub fn plan_segment(
        &mut self,
        bytes: usize,
        page: usize,
        mappings: impl Fn(usize) -> Vec<Range<usize>>,
    ) -> (Vec<Piece>, usize) {
        let peak = self.peak.max(self.taken + bytes);
        if self.total + bytes <= peak + peak / 8 {
            return (Vec::new(), bytes);
        }
        let gathered = self.gather(bytes, page, mappings);
        // If no whole page is free, the waste is what buffers leave of their last pages. A segment with room for several
        // buffers of this size wastes less.
        let is_tight = |size: &usize| (size.next_multiple_of(page) - size) * 8 <= *size;
        let several = (1..).map(|count| count * bytes).find(is_tight);
        let size = several.filter(|_| gathered.is_empty() && self.total >= 4 * page);
        (gathered, size.unwrap_or(bytes))
    }

    /// Takes whole mappings out of the free pieces for good, until they have `wanted` bytes or none is left.
    fn gather(
        &mut self,
        mut wanted: usize,
        page: usize,
        mappings: impl Fn(usize) -> Vec<Range<usize>>,
    ) -> Vec<Piece> {
        // The smallest places go first, since the large ones are the likeliest to fit a later buffer as they are.
        let places = &self.by_size[self.by_size.partition_point(|piece| piece.0 < page)..];
        let within = |&(len, segment, start): &(usize, usize, usize)| {
            (mappings(segment).into_iter())
                .filter(move |mapping| start <= mapping.start && mapping.end <= start + len)
                .map(move |bytes| Piece { segment, bytes })
        };
        let is_wanted = |piece: &Piece| {
            let rest = wanted.saturating_sub(piece.bytes.len());
            std::mem::replace(&mut wanted, rest) > 0
        };
        let gathered = Vec::from_iter(places.iter().flat_map(within).take_while(is_wanted));
        Vec::from_iter(gathered.into_iter().map(|piece| self.cut_out(piece)))
    }

    /// Adds a segment of `size` bytes, of which `reused` were gathered, and takes its first `bytes`.
    pub fn add(&mut self, bytes: usize, size: usize, reused: usize) -> Piece {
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

    /// Returns the depth of the last `wake`, which `give_back` needs for what is taken now.
    pub fn depth(&self) -> usize {
        self.resting.len() - 1
    }

    pub fn give_back(&mut self, piece: Piece, depth: usize) {
        let depth = depth.min(self.depth());
        self.resting[depth].push_back(piece);
    }

    /// Frees the places that have been given back, before `bytes` are taken. If it `avoids_recent` ones, those stay.
    ///
    /// `depth` is how many loops and branches are open. A place from outside one stays too, or its next round would
    /// read another buffer's bytes.
    pub fn wake(&mut self, bytes: usize, avoids_recent: bool, depth: usize) {
        while self.resting.len() > depth + 1
            && let Some(inner) = self.resting.pop()
        {
            self.resting[depth].extend(inner);
        }
        self.resting.resize_with(depth + 1, VecDeque::new);
        let mut room = PAGE * usize::from(avoids_recent && bytes <= PAGE / 2);
        let fits = |piece: &&Piece| {
            room.checked_sub(piece.bytes.len())
                .map(|rest| room = rest)
                .is_some()
        };
        let stay = self.resting[depth]
            .iter()
            .rev()
            .take(RESTING)
            .take_while(fits)
            .count();
        while self.resting[depth].len() > stay
            && let Some(piece) = self.resting[depth].pop_front()
        {
            self.taken -= piece.bytes.len();
            self.insert(piece);
        }
    }

    /// Makes bytes free that are neither free nor taken.
    pub fn insert(&mut self, mut piece: Piece) {
        if piece.bytes.is_empty() {
            return;
        }
        let (segment, mut at) = (piece.segment, self.place(piece.segment, piece.bytes.start));
        if (self.free.get(at))
            .is_some_and(|next| (next.segment, next.bytes.start) == (segment, piece.bytes.end))
        {
            piece.bytes.end = self.remove(at).end;
        }
        if (self.free[..at].last())
            .is_some_and(|last| (last.segment, last.bytes.end) == (segment, piece.bytes.start))
        {
            at -= 1;
            piece.bytes.start = self.remove(at).start;
        }
        let key = piece.size_key();
        (self.by_size).insert(self.by_size.partition_point(|other| *other < key), key);
        self.free.insert(at, piece);
    }

    pub fn total(&self) -> usize {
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
                    list.give_back(live.swap_remove(which.index(live.len())), bytes % 3);
                    continue;
                }
                list.wake(bytes, bytes % 4 > 0, bytes % 3);
                let piece = list.take(bytes, Fit::Close).unwrap_or_else(|_| {
                    segments.push(list.add(bytes, bytes, 0));
                    segments[segments.len() - 1].clone()
                });
                prop_assert!(piece.bytes.len() == bytes && piece.bytes.end <= segments[piece.segment].bytes.end);
                let is_apart = |other: &Piece| other.segment != piece.segment || other.bytes.end <= piece.bytes.start || piece.bytes.end <= other.bytes.start;
                prop_assert!(live.iter().all(is_apart));
                live.push(piece);
            }
            live.into_iter().for_each(|piece| list.give_back(piece, 0));
            list.wake(0, false, 0);
            prop_assert_eq!(list.by_size.len(), segments.len());
            prop_assert_eq!(list.free, segments);
        }

        /// Each segment is a list of pages, and each page a mapping.
        #[test]
        fn gathering_never_gives_a_live_page_out_and_keeps_near_the_peak(steps in prop::collection::vec((1..200usize, any::<prop::sample::Index>(), any::<bool>()), 0..100)) {
            let (mut list, mut live, mut segments) = (FreeList::default(), Vec::<Piece>::new(), Vec::<Vec<usize>>::new());
            for (bytes, which, frees) in steps {
                if frees && !live.is_empty() {
                    list.give_back(live.swap_remove(which.index(live.len())), bytes % 3);
                    continue;
                }
                list.wake(bytes, false, 0);
                live.push(list.take(bytes, Fit::Any).unwrap_or_else(|_| {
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
