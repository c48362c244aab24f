//! The set of bytes that an access touches, and whether two such sets meet.

use super::RangeList;
use smallvec::SmallVec;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A step of `stride` bytes that is taken up to `last` times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Term {
    stride: u64,
    last: u64,
}

/// Bytes from `start` to `end`, both of which it touches. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Footprint {
    start: u64,
    end: u64,
    form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Range,
    /// Runs of this many bytes, at the start plus any sum of the terms, which ascend by stride. Unused
    /// terms are zero. It owns nothing, so that it is quick to clone, to compare and to drop.
    Box(u64, [Term; INLINE]),
    /// The same, with more terms.
    LongBox(u64, Arc<[Term]>),
    List(Arc<RangeList>),
}

const INLINE: usize = 4;

/// How many candidates the overlap test tries before it gives the cautious answer.
const EFFORT: u32 = 256;

impl Footprint {
    #[inline]
    pub fn range(bytes: Range<u64>) -> Self {
        Self {
            start: bytes.start,
            end: bytes.end,
            form: Form::Range,
        }
    }

    #[inline]
    pub fn everything() -> Self {
        Self::range(0..u64::MAX)
    }

    /// Describes ranges in any order, none of them empty. `None` means that there is none.
    pub fn list(ranges: Vec<Range<u64>>) -> Option<Self> {
        let hull = ranges.iter().cloned().reduce(span)?;
        let mut this = Self::range(hull);
        if ranges.len() > 1 {
            this.form = Form::List(Arc::new(RangeList::new(ranges)));
        }
        Some(this)
    }

    /// Describes runs of `width` bytes along axes of (length, stride in bytes), none of them empty.
    #[inline(always)]
    pub fn new(
        start: u64,
        width: usize,
        axes: impl ExactSizeIterator<Item = (usize, isize)> + Clone,
    ) -> Self {
        let mut this = Self::range(start..start + width as u64);
        if axes.len() > 0 {
            this.repeat(axes);
        }
        this
    }

    /// Does the work of `new` in place, on a range. It is quickest for a box of a C-order field: each stride
    /// is beyond the reach of those before it.
    #[inline(never)]
    pub fn repeat(&mut self, axes: impl Iterator<Item = (usize, isize)> + Clone) {
        let (mut end, mut width) = (self.end, self.end - self.start);
        let (mut terms, mut count, mut reach) = ([Term::default(); INLINE], 0, width);
        for (len, stride) in axes.clone().filter(|axis| axis.0 > 1) {
            let (stride, last) = (stride.max(0) as u64, len as u64 - 1);
            if count == 0 && stride == width {
                width *= len as u64;
            } else if stride > reach && count < INLINE {
                (terms[count], count) = (Term { stride, last }, count + 1);
            } else {
                return *self = Self::repeated_anyhow(self.hull(), axes);
            }
            (end, reach) = (end + stride * last, stride * len as u64);
        }
        self.end = end;
        if count > 0 {
            self.form = Form::Box(width, terms);
        }
    }

    #[inline(never)]
    fn repeated_anyhow(run: Range<u64>, axes: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut this = Self::range(run);
        let (mut width, mut terms) = (this.end - this.start, SmallVec::<[Term; 8]>::new());
        for (len, stride) in axes.filter(|&(len, stride)| len > 1 && stride != 0) {
            let term = Term {
                stride: stride.unsigned_abs() as u64,
                last: len as u64 - 1,
            };
            match stride < 0 {
                true => this.start -= term.stride * term.last,
                false => this.end += term.stride * term.last,
            }
            terms.push(term);
        }
        let kept = simplify(&mut width, &mut terms);
        terms.truncate(kept);
        this.form = match kept {
            0 => Form::Range,
            1..=INLINE => Form::Box(
                width,
                std::array::from_fn(|at| terms.get(at).copied().unwrap_or_default()),
            ),
            _ => Form::LongBox(width, terms[..].into()),
        };
        this
    }

    /// Returns a range or a box as it is when the address `from` becomes `to`.
    #[inline(always)]
    pub fn moved(&self, from: u64, to: u64) -> Self {
        let [start, end] = [self.start, self.end].map(|at| at.wrapping_sub(from).wrapping_add(to));
        Self {
            start,
            end,
            form: self.form.clone(),
        }
    }

    /// Returns the smallest range that holds every byte.
    #[inline]
    pub fn hull(&self) -> Range<u64> {
        self.start..self.end
    }

    /// Returns whether it has no gap.
    #[inline]
    pub fn is_range(&self) -> bool {
        matches!(self.form, Form::Range)
    }

    #[inline]
    pub fn is_box(&self) -> bool {
        matches!(self.form, Form::Box(..) | Form::LongBox(..))
    }

    /// Returns how many bytes it has, counting those that a box repeats as often.
    pub fn bytes(&self) -> u64 {
        let of_box = |run: u64, terms: &[Term]| {
            (terms.iter()).fold(run, |all, term| all.saturating_mul(term.last + 1))
        };
        match &self.form {
            Form::Range => self.end - self.start,
            Form::Box(run, terms) => of_box(*run, terms),
            Form::LongBox(run, terms) => of_box(*run, terms),
            Form::List(list) => list.ranges().iter().map(|it| it.end - it.start).sum(),
        }
    }

    /// Returns its bytes that `other` lacks, if there are any. Where either is a box, that may be all of them.
    pub fn without(&self, other: &Self) -> Option<Self> {
        if other.is_box() {
            return (self != other).then(|| self.clone());
        }
        let (hull, gap, mut left) = ([self.hull()], [other.hull()], Vec::new());
        for mut rest in (self.as_list().map_or(&hull[..], RangeList::ranges).iter()).cloned() {
            for gap in (other.as_list()).map_or(&gap[..], |gaps| gaps.within(rest.clone())) {
                left.push(rest.start..rest.end.min(gap.start));
                rest.start = rest.start.max(gap.end);
            }
            left.push(rest);
        }
        left.retain(|range| !range.is_empty());
        Self::list(left).map(|left| if self.is_box() { self.clone() } else { left })
    }

    pub fn as_list(&self) -> Option<&RangeList> {
        match &self.form {
            Form::List(list) => Some(list),
            _ => None,
        }
    }

    /// Like `==` for two boxes, and quicker.
    #[inline(always)]
    pub fn is_same_box(&self, other: &Self) -> bool {
        match (&self.form, &other.form) {
            _ if self.start != other.start => false,
            (Form::Box(width, ours), Form::Box(same, theirs)) => width == same && ours == theirs,
            (ours, theirs) => ours == theirs,
        }
    }

    /// Returns `true` only if it has every one of the `bytes`.
    #[inline]
    pub fn covers(&self, bytes: &Range<u64>) -> bool {
        self.start <= bytes.start && bytes.end <= self.end && self.is_range()
    }

    /// Returns `false` only if the two share no byte. Exact for ranges, lists and boxes of one shape.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end && self.interleaved_meet(other)
    }

    fn interleaved_meet(&self, other: &Self) -> bool {
        match (&self.form, &other.form) {
            (Form::Range, Form::Range) => true,
            // The two sides of a copy within one field. This is `boxes_meet` with nothing to sort.
            (Form::Box(width, terms), Form::Box(same, theirs))
                if width == same && terms == theirs =>
            {
                let both = terms.map(|term| Term {
                    last: 2 * term.last,
                    ..term
                });
                let count = both.iter().take_while(|term| term.last > 0).count();
                is_sum(
                    other.end - 1 - self.start,
                    2 * width - 1,
                    &both[..count],
                    &mut { EFFORT },
                )
            }
            (Form::List(ours), Form::List(theirs)) => {
                ours.meets(theirs, self.start.max(other.start)..self.end.min(other.end))
            }
            (Form::List(list), _) => (list.within(other.hull()).iter())
                .any(|range| other.overlaps(&Self::range(range.clone()))),
            (_, Form::List(_)) => other.interleaved_meet(self),
            _ => self.boxes_meet(other),
        }
    }

    /// Returns the length of a run, and how it repeats. A list counts as its hull.
    fn runs(&self) -> (u64, &[Term]) {
        match &self.form {
            Form::Box(width, terms) => (
                *width,
                &terms[..terms.partition_point(|term| term.last > 0)],
            ),
            Form::LongBox(width, terms) => (*width, terms),
            _ => (self.end - self.start, &[]),
        }
    }

    /// Returns the one box that this and `next` make, if each of its runs follows one of ours.
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let ((width, terms), (more, same)) = (self.runs(), next.runs());
        let axes = terms
            .iter()
            .map(|term| (term.last as usize + 1, term.stride as isize));
        (self.is_box() && terms == same && self.start + width == next.start)
            .then(|| Self::new(self.start, (width + more) as usize, axes))
    }

    /// Returns the length of a run, and how often it is repeated at which strides. A list counts as its hull.
    pub fn repeats(&self) -> (u64, impl Iterator<Item = (u64, u64)>) {
        let (run, terms) = self.runs();
        (run, terms.iter().map(|term| (term.last + 1, term.stride)))
    }

    /// Returns the steps by which a box repeats, in ascending order.
    pub fn strides(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.runs().1.iter().map(|term| term.stride)
    }

    /// Returns a range that holds every byte's address, less some multiple of `period`. It starts within
    /// the first period.
    pub fn modulo(&self, period: u64) -> Range<u64> {
        let ((width, terms), start) = (self.runs(), self.start % period);
        start..(terms.iter()).fold(start + width, |end, term| {
            end + term.stride % period * term.last
        })
    }

    /// Counting `other` down from its last byte turns "is a byte in both?" into "is the distance from
    /// our first byte to its last a sum of both sets of terms?".
    fn boxes_meet(&self, other: &Self) -> bool {
        if self.covers(&other.hull()) || other.covers(&self.hull()) || self == other {
            return true;
        }
        let (ours, theirs) = (self.runs(), other.runs());
        let mut terms: SmallVec<[Term; 8]> = ours.1.iter().chain(theirs.1).copied().collect();
        let mut width = ours.0 + theirs.0 - 1;
        let kept = simplify(&mut width, &mut terms);
        is_sum(other.end - 1 - self.start, width, &terms[..kept], &mut {
            EFFORT
        })
    }

    /// Prints the footprint with its start counted from `base`.
    pub fn from(&self, base: u64) -> impl fmt::Display {
        Relative(self, base)
    }
}

/// Returns the smallest range that holds both.
#[inline]
pub fn span(a: Range<u64>, b: Range<u64>) -> Range<u64> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// Sorts the terms, and folds each into a finer one that leaves no gap in it. Returns how many remain.
fn simplify(width: &mut u64, terms: &mut [Term]) -> usize {
    terms.sort_unstable_by_key(|term| term.stride);
    let mut kept = 0;
    for index in 0..terms.len() {
        let term = terms[index];
        let fills = |finer: &&mut Term| {
            term.stride <= finer.stride.saturating_mul(finer.last + 1)
                && term.stride.is_multiple_of(finer.stride)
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
        let (width, terms) = footprint.runs();
        if let Some(list) = footprint.as_list() {
            write!(f, "{} ranges within ", list.len())?;
        }
        write!(f, "bytes {start}..{}", start.wrapping_add(width))?;
        terms
            .iter()
            .try_for_each(|term| write!(f, " x {} (stride {})", term.last + 1, term.stride))
    }
}
