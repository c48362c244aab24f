//! Sub-boxes, steps and permutations of a layout.

use super::{Layout, axes};
use crate::error::brief_list;
use crate::{Error, Result};
use std::ops::{Bound, Range, RangeBounds};

/// One range for each of `N` axes: a tuple such as `(.., 1..n - 1, 3..=3)`, an array of ranges, or a
/// single range when `N` is 1.
pub trait Ranges<const N: usize>: sealed::Resolve<N> {}

impl<const N: usize, R: sealed::Resolve<N>> Ranges<N> for R {}

mod sealed {
    use std::ops::Bound;

    pub trait Resolve<const N: usize> {
        fn bounds(&self) -> [(Bound<usize>, Bound<usize>); N];
    }
}

#[inline]
fn bounds(range: &impl RangeBounds<usize>) -> (Bound<usize>, Bound<usize>) {
    (range.start_bound().cloned(), range.end_bound().cloned())
}

impl<const N: usize, R: RangeBounds<usize>> sealed::Resolve<N> for [R; N] {
    #[inline]
    fn bounds(&self) -> [(Bound<usize>, Bound<usize>); N] {
        self.each_ref().map(bounds)
    }
}

macro_rules! single {
    ($($range:ty),*) => {$(
        impl sealed::Resolve<1> for $range {
            #[inline]
            fn bounds(&self) -> [(Bound<usize>, Bound<usize>); 1] {
                [bounds(self)]
            }
        }
    )*};
}
single!(
    Range<usize>,
    std::ops::RangeFrom<usize>,
    std::ops::RangeTo<usize>,
    std::ops::RangeInclusive<usize>,
    std::ops::RangeToInclusive<usize>,
    std::ops::RangeFull
);

macro_rules! tuple {
    ($rank:literal: $($name:ident $index:tt),*) => {
        impl<$($name: RangeBounds<usize>),*> sealed::Resolve<$rank> for ($($name,)*) {
            #[inline]
            fn bounds(&self) -> [(Bound<usize>, Bound<usize>); $rank] {
                [$(bounds(&self.$index)),*]
            }
        }
    };
}
tuple!(1: A 0);
tuple!(2: A 0, B 1);
tuple!(3: A 0, B 1, C 2);
tuple!(4: A 0, B 1, C 2, D 3);
tuple!(5: A 0, B 1, C 2, D 3, E 4);
tuple!(6: A 0, B 1, C 2, D 3, E 4, F 5);

/// Checks `range` against a length.
#[inline(always)]
pub(crate) fn resolve(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => Some(start),
        Bound::Excluded(&start) => start.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.checked_add(1),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => Some(len),
    };
    match (start, end) {
        (Some(start), Some(end)) if start <= end && end <= len => Ok(start..end),
        _ => Err(outside(start, end, len)),
    }
}

#[cold]
fn outside(start: Option<usize>, end: Option<usize>, len: usize) -> Error {
    let [start, end] = [start, end].map(|at| at.map_or(usize::MAX as u128 + 1, |at| at as u128));
    Error::OutOfBounds(format!(
        "the range {start}..{end} is not within a length of {len}"
    ))
}

#[cold]
pub(super) fn on_axis(error: Error, axis: usize, shape: &[usize]) -> Error {
    Error::OutOfBounds(format!(
        "{error}, on axis {axis} of shape {}",
        brief_list(shape)
    ))
}

impl<const N: usize> Layout<N> {
    /// Returns a sub-box, and how many elements after the old first element it starts.
    #[inline(always)]
    pub(crate) fn slice(mut self, ranges: impl Ranges<N>) -> Result<(usize, Self)> {
        let whole = self.shape;
        let mut offset = 0usize;
        let ranges = ranges.bounds();
        for (axis, &range) in ranges.iter().enumerate() {
            let range =
                resolve(range, whole[axis]).map_err(|error| on_axis(error, axis, &whole))?;
            // Only an empty result can wrap, and its offset is not used.
            offset = offset.wrapping_add(range.start.wrapping_mul(self.strides[axis]));
            self.shape[axis] = range.len();
        }
        Ok((if self.is_empty() { 0 } else { offset }, self))
    }

    /// Returns the parts before and from `mid` along `axis`, as `slice` does.
    pub(crate) fn split_at(self, axis: usize, mid: usize) -> Result<[(usize, Self); 2]> {
        axes::check_axis(&self.shape, axis)?;
        let mut ranges = self.shape.map(|len| 0..len);
        ranges[axis].end = mid;
        let head = self.slice(ranges.clone())?;
        ranges[axis] = mid..self.shape[axis];
        Ok([head, self.slice(ranges)?])
    }

    pub(crate) fn step_by(mut self, steps: [usize; N]) -> Result<Self> {
        axes::step_by(&mut self.shape, &mut self.strides, &steps).map(|()| self)
    }

    pub(crate) fn permute(self, axes: [usize; N]) -> Result<Self> {
        axes::check_permutation(&axes, N)?;
        Ok(Self::strided(
            axes.map(|axis| self.shape[axis]),
            axes.map(|axis| self.strides[axis]),
        ))
    }
}
