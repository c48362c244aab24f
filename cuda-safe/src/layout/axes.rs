//! The rules for a shape and its strides, whether or not the rank is known to the compiler.

use crate::error::{brief_list, invalid};
use crate::{Error, Result};
use smallvec::SmallVec;
use std::mem;

/// A borrowed layout. Both lists have one length.
#[derive(Clone, Copy)]
pub(crate) struct Axes<'a> {
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [usize],
    /// A pitch that is less than a row, which `span` refuses.
    pub(super) short_pitch: Option<usize>,
}

impl Axes<'_> {
    /// Returns how many elements there are. Exact once `span` has accepted the layout.
    #[inline]
    pub(crate) fn len(self) -> usize {
        (self.shape.iter()).fold(1, |count, &len| count.saturating_mul(len))
    }

    /// Returns how many elements of `size` bytes the layout reaches over.
    #[inline(always)]
    pub(crate) fn span(self, size: usize) -> Result<usize> {
        if let (Some(pitch), Some(&width)) = (self.short_pitch, self.shape.last()) {
            return Err(invalid!(
                "a pitch of {pitch} elements is less than the width of {width}"
            ));
        }
        if self.shape.contains(&0) {
            return Ok(0);
        }
        let steps = self.shape.iter().zip(self.strides);
        let span = steps.fold(1usize, |span, (len, stride)| {
            span.saturating_add(stride.saturating_mul(len - 1))
        });
        if span.max(self.len()).saturating_mul(size) > isize::MAX as usize {
            return Err(invalid!(
                "the size of {self} and {size}-byte elements overflows"
            ));
        }
        Ok(span)
    }

    /// Checks that the layout lies within `available` elements of `size` bytes.
    #[inline(always)]
    pub(crate) fn check_fits(self, available: usize, size: usize) -> Result<()> {
        match self.span(size)? {
            span if span <= available => Ok(()),
            span => Err(Error::OutOfBounds(format!(
                "{self} needs {span} elements and the memory has {available}"
            ))),
        }
    }

    /// Checks that each axis steps over all the finer ones, so that no element appears twice.
    #[inline(always)]
    pub(crate) fn check_distinct(self) -> Result<()> {
        // Most layouts are in C order, and need no sorting.
        match self.is_in_c_order() {
            true => Ok(()),
            false => self.check_distinct_in_any_order(),
        }
    }

    /// Returns whether each axis steps over all the later ones.
    #[inline(always)]
    pub(crate) fn is_in_c_order(self) -> bool {
        self.shape.contains(&0) || steps_over(self.pairs().rev())
    }

    /// Returns how many elements there are, if they are in C order with no gap.
    #[inline]
    pub(super) fn packed_len(self) -> Option<usize> {
        let extend = |inner: usize, (stride, len)| {
            inner
                .checked_mul(len)
                .filter(|_| len == 1 || stride == inner)
        };
        self.pairs()
            .rev()
            .try_fold(1, extend)
            .filter(|_| self.short_pitch.is_none())
    }

    fn check_distinct_in_any_order(self) -> Result<()> {
        let mut axes = SmallVec::<[_; 8]>::from_iter(self.pairs());
        axes.sort_unstable();
        match steps_over(axes.into_iter()) {
            true => Ok(()),
            false => Err(Error::Overlap(format!(
                "a mutable view of {self} may overlap itself"
            ))),
        }
    }

    /// Returns each stride with its length.
    #[inline(always)]
    fn pairs(self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        (self.strides.iter().copied()).zip(self.shape.iter().copied())
    }
}

impl std::fmt::Display for Axes<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [shape, strides] = [self.shape, self.strides].map(brief_list);
        write!(f, "shape {shape} with strides {strides}")
    }
}

#[inline(always)]
fn steps_over(axes: impl Iterator<Item = (usize, usize)>) -> bool {
    let mut inner = 1usize;
    axes.filter(|&(_, len)| len > 1).all(|(stride, len)| {
        let is_beyond = stride >= inner;
        inner = inner.saturating_add(stride.saturating_mul(len - 1));
        is_beyond
    })
}

/// Sets the strides of C order. Those that overflow saturate, which `span` then refuses.
#[inline]
pub(super) fn pack(shape: &[usize], mut pitch: Option<usize>, strides: &mut [usize]) {
    let mut next = 1usize;
    for (&len, stride) in shape.iter().zip(strides).rev() {
        *stride = next;
        next = next.saturating_mul(pitch.take().unwrap_or(len));
    }
}

pub(super) fn step_by(shape: &mut [usize], strides: &mut [usize], steps: &[usize]) -> Result<()> {
    if steps.contains(&0) {
        return Err(invalid!(
            "the steps {} must all be at least 1",
            brief_list(steps)
        ));
    }
    for ((len, stride), &step) in shape.iter_mut().zip(strides).zip(steps) {
        *len = len.div_ceil(step);
        if *len > 1 {
            *stride = stride.saturating_mul(step);
        }
    }
    Ok(())
}

pub(super) fn check_permutation(axes: &[usize], rank: usize) -> Result<()> {
    let mut is_named = SmallVec::<[bool; 16]>::from_elem(false, rank);
    let is_new = |&axis: &usize| axis < rank && !mem::replace(&mut is_named[axis], true);
    match axes.len() == rank && axes.iter().all(is_new) {
        true => Ok(()),
        false => Err(invalid!(
            "{} does not name each of the {rank} axes once",
            brief_list(axes)
        )),
    }
}

pub(super) fn check_axis(shape: &[usize], axis: usize) -> Result<()> {
    match axis < shape.len() {
        true => Ok(()),
        false => Err(Error::OutOfBounds(format!(
            "shape {} has no axis {axis}",
            brief_list(shape)
        ))),
    }
}
