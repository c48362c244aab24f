//! The set of bytes that an access touches, and whether two such sets meet.

use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;

/// A step of `stride` bytes that is taken up to `last` times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Term {
    stride: u64,
    last: u64,
}

/// Runs of `width` bytes at `start` plus any sum of the terms. Never empty.
#[derive(Clone, Debug, Eq)]
pub(crate) struct Footprint {
    start: u64,
    end: u64,
    width: u64,
    /// By ascending stride.
    terms: SmallVec<[Term; 4]>,
}

impl PartialEq for Footprint {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.start, self.end, self.width) == (other.start, other.end, other.width)
            && (self.width == self.end - self.start || self.terms == other.terms)
    }
}

/// How many candidates the overlap test tries before it gives the cautious answer.
const EFFORT: u32 = 256;

impl Footprint {
    #[inline]
    pub(crate) fn range(bytes: Range<u64>) -> Self {
        Self {
            start: bytes.start,
            end: bytes.end,
            width: bytes.end - bytes.start,
            terms: SmallVec::new(),
        }
    }

    #[inline]
    pub(crate) fn everything() -> Self {
        Self::range(0..u64::MAX)
    }

    /// Describes runs of `width` bytes along axes of (length, stride in bytes), none of them empty.
    #[inline]
    pub(crate) fn new(
        start: u64,
        width: usize,
        axes: impl ExactSizeIterator<Item = (usize, isize)>,
    ) -> Self {
        let mut this = Self::range(start..start + width as u64);
        if axes.len() > 0 {
            this.repeat(axes);
        }
        this
    }

    fn repeat(&mut self, axes: impl Iterator<Item = (usize, isize)>) {
        for (len, stride) in axes.filter(|&(len, stride)| len > 1 && stride != 0) {
            let term = Term {
                stride: stride.unsigned_abs() as u64,
                last: len as u64 - 1,
            };
            match stride < 0 {
                true => self.start -= term.stride * term.last,
                false => self.end += term.stride * term.last,
            }
            self.terms.push(term);
        }
        let kept = simplify(&mut self.width, &mut self.terms);
        self.terms.truncate(kept);
    }

    /// Returns the smallest range that holds every byte.
    #[inline]
    pub(crate) fn hull(&self) -> Range<u64> {
        self.start..self.end
    }

    /// Returns the smallest range that holds both.
    pub(crate) fn join(&self, other: &Self) -> Self {
        Self::range(self.start.min(other.start)..self.end.max(other.end))
    }

    /// Returns `true` only if every byte of `other` is also in `self`.
    #[inline]
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.start <= other.start
            && other.end <= self.end
            && (self.terms.is_empty() || self == other)
    }

    /// Returns `false` only if the two share no byte. Exact for ranges and for boxes of one shape.
    #[inline]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end && self.interleaved_meet(other)
    }

    /// Counting `other` down from its last byte turns "is a byte in both?" into "is the distance from
    /// our first byte to its last a sum of both sets of terms?".
    fn interleaved_meet(&self, other: &Self) -> bool {
        if self.covers(other) || other.covers(self) {
            return true;
        }
        let mut terms: SmallVec<[Term; 8]> =
            self.terms.iter().chain(&other.terms).copied().collect();
        let mut width = self.width + other.width - 1;
        let kept = simplify(&mut width, &mut terms);
        is_sum(other.end - 1 - self.start, width, &terms[..kept], &mut {
            EFFORT
        })
    }

    /// Prints the footprint with its start counted from `base`.
    pub(crate) fn from(&self, base: u64) -> impl fmt::Display {
        Relative(self, base)
    }
}

/// Sorts the terms, and folds each into a finer one that leaves no gap in it. Returns how many remain.
fn simplify(width: &mut u64, terms: &mut [Term]) -> usize {
    terms.sort_unstable_by_key(|term| term.stride);
    let mut kept = 0;
    for index in 0..terms.len() {
        let term = terms[index];
        let fills = |finer: &&mut Term| {
            term.stride.is_multiple_of(finer.stride) && term.stride / finer.stride <= finer.last + 1
        };
        if term.stride <= *width {
            *width += term.stride * term.last;
        } else if let Some(finer) = terms[..kept].last_mut().filter(fills) {
            finer.last += term.stride / finer.stride * term.last;
        } else {
            terms[kept] = term;
            kept += 1;
        }
    }
    kept
}

/// Returns whether `target` is a sum of the terms plus less than `width`, or `effort` runs out.
fn is_sum(target: u64, width: u64, terms: &[Term], effort: &mut u32) -> bool {
    let Some((coarsest, finer)) = terms.split_last() else {
        return target < width;
    };
    let reach = finer
        .iter()
        .fold(width - 1, |reach, term| reach + term.stride * term.last);
    let fewest = target.saturating_sub(reach).div_ceil(coarsest.stride);
    (fewest..=coarsest.last.min(target / coarsest.stride)).any(|steps| {
        *effort = effort.saturating_sub(1);
        *effort == 0 || is_sum(target - steps * coarsest.stride, width, finer, effort)
    })
}

struct Relative<'a>(&'a Footprint, u64);

impl fmt::Display for Relative<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(footprint, base) = self;
        if *footprint == Footprint::everything() {
            return f.write_str("all of it");
        }
        let start = footprint.start.wrapping_sub(base);
        write!(f, "bytes {start}..{}", start.wrapping_add(footprint.width))?;
        footprint
            .terms
            .iter()
            .try_for_each(|term| write!(f, " x {} (stride {})", term.last + 1, term.stride))
    }
}
