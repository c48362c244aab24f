//! A layout whose rank is known only at run time.

use super::slice::on_axis;
use super::{Axes, Layout, axes, resolve};
use crate::Result;
use crate::error::{brief_list, invalid};
use smallvec::{SmallVec, smallvec};
use std::ops::RangeBounds;

/// A [`Layout`] with any number of axes, for a [`DynView`](crate::DynView).
///
/// A shape converts to the C-order layout, as a slice, a vector or an array. So does a `Layout`.
///
/// ```
/// use cuda_safe::DynLayout;
///
/// assert_eq!(DynLayout::from(vec![2, 3, 4]).strides(), [12, 4, 1]);
/// assert!(DynLayout::strided(&[2, 3], &[1]).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DynLayout {
    shape: SmallVec<[usize; 6]>,
    strides: SmallVec<[usize; 6]>,
    short_pitch: Option<usize>,
}

impl From<&[usize]> for DynLayout {
    #[inline]
    fn from(shape: &[usize]) -> Self {
        let mut strides = smallvec![0; shape.len()];
        axes::pack(shape, None, &mut strides);
        Self {
            shape: shape.into(),
            strides,
            short_pitch: None,
        }
    }
}

macro_rules! from_shape {
    ($([$($generics:tt)*] $shape:ty),*) => {$(
        impl<$($generics)*> From<$shape> for DynLayout {
            fn from(shape: $shape) -> Self {
                Self::from(&shape[..])
            }
        }
    )*};
}
from_shape!([] Vec<usize>, [] &Vec<usize>, [const N: usize] [usize; N], [const N: usize] &[usize; N]);

impl From<&Self> for DynLayout {
    fn from(layout: &Self) -> Self {
        layout.clone()
    }
}

impl<const N: usize> From<Layout<N>> for DynLayout {
    fn from(layout: Layout<N>) -> Self {
        Self {
            shape: layout.shape[..].into(),
            strides: layout.strides[..].into(),
            short_pitch: layout.short_pitch,
        }
    }
}

impl DynLayout {
    /// Like [`Layout::strided`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless each axis has one stride.
    pub fn strided(shape: &[usize], strides: &[usize]) -> Result<Self> {
        let this = Self {
            shape: shape.into(),
            strides: strides.into(),
            short_pitch: None,
        };
        this.check_count("strides", strides.len()).map(|()| this)
    }

    /// Adds an axis that is faster than the others.
    #[cfg(feature = "dlpack")]
    #[inline]
    pub(crate) fn push(&mut self, len: usize, stride: usize) {
        self.shape.push(len);
        self.strides.push(stride);
    }

    /// Returns the length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns how many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Returns the number of elements, or `usize::MAX` if that overflows. With no axes it is 1.
    pub fn len(&self) -> usize {
        self.axes().len()
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub(crate) fn axes(&self) -> Axes<'_> {
        Axes {
            shape: &self.shape,
            strides: &self.strides,
            short_pitch: self.short_pitch,
        }
    }

    fn check_count(&self, what: &str, count: usize) -> Result<()> {
        match self.shape.len() {
            rank if rank == count => Ok(()),
            rank => Err(invalid!(
                "the shape {} needs {rank} {what}, not {count}",
                brief_list(&self.shape)
            )),
        }
    }

    pub(crate) fn with_rank<const N: usize>(&self) -> Result<Layout<N>> {
        match (self.shape().try_into(), self.strides().try_into()) {
            (Ok(shape), Ok(strides)) => Ok(Layout::strided(shape, strides)),
            _ => Err(invalid!(
                "the shape {} does not have {N} axes",
                brief_list(&self.shape)
            )),
        }
    }

    /// Cuts one axis, and returns how many elements after the old first element the new one is.
    pub(crate) fn cut(&mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<usize> {
        axes::check_axis(&self.shape, axis)?;
        let range =
            resolve(range, self.shape[axis]).map_err(|error| on_axis(error, axis, &self.shape))?;
        self.shape[axis] = range.len();
        Ok(if self.is_empty() {
            0
        } else {
            range.start * self.strides[axis]
        })
    }

    pub(crate) fn step_by(&mut self, steps: &[usize]) -> Result<()> {
        self.check_count("steps", steps.len())?;
        axes::step_by(&mut self.shape, &mut self.strides, steps)
    }

    pub(crate) fn permute(&mut self, axes: &[usize]) -> Result<()> {
        axes::check_permutation(axes, self.shape.len())?;
        for list in [&mut self.shape, &mut self.strides] {
            *list = axes.iter().map(|&axis| list[axis]).collect();
        }
        Ok(())
    }
}
