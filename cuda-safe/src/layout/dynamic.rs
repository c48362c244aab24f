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
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct DynLayout {
    shape: SmallVec<[usize; 6]>,
    strides: SmallVec<[usize; 6]>,
    short_pitch: Option<usize>,
    /// The number of elements if they are in C order with no gap, and else 0. A tensor's layout is checked at each use.
    packed_len: usize,
}

// A `SmallVec` clones its items one by one. The benchmark `launch_tensors` rests on copying them at once.
impl Clone for DynLayout {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self {
            shape: SmallVec::from_slice(&self.shape),
            strides: SmallVec::from_slice(&self.strides),
            ..*self
        }
    }
}

impl From<&[usize]> for DynLayout {
    #[inline]
    fn from(shape: &[usize]) -> Self {
        let mut strides = smallvec![0; shape.len()];
        axes::pack(shape, None, &mut strides);
        Self::new(shape, strides, None)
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
    #[inline(always)]
    fn from(layout: &Self) -> Self {
        layout.clone()
    }
}

impl<const N: usize> From<Layout<N>> for DynLayout {
    fn from(layout: Layout<N>) -> Self {
        Self::new(&layout.shape, layout.strides[..].into(), layout.short_pitch)
    }
}

impl DynLayout {
    #[inline]
    fn new(shape: &[usize], strides: SmallVec<[usize; 6]>, short_pitch: Option<usize>) -> Self {
        let mut this = Self {
            shape: SmallVec::from_slice(shape),
            strides,
            short_pitch,
            packed_len: 0,
        };
        this.measure();
        this
    }

    /// Must follow each change.
    #[inline]
    pub(crate) fn measure(&mut self) {
        self.packed_len = self.axes().packed_len().unwrap_or(0);
    }

    #[inline]
    pub(crate) fn packed_len(&self) -> usize {
        self.packed_len
    }

    /// Like [`Layout::strided`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless each axis has one stride.
    pub fn strided(shape: &[usize], strides: &[usize]) -> Result<Self> {
        let this = Self::new(shape, SmallVec::from_slice(strides), None);
        this.check_count("strides", strides.len()).map(|()| this)
    }

    /// Returns the layout of the same elements in memory of bytes, for a type that is known only at run time. It has
    /// one more axis, the last, for the `element_size` bytes of each. Views with such layouts are copied as fast as typed ones.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// use cuda_safe::DynLayout;
    ///
    /// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
    /// let storage = stream.upload(b"..a1b1c1a2b2c2")?;
    /// let (size, offset, transposed) = (2, 1, DynLayout::strided(&[3, 2], &[1, 3])?);
    ///
    /// let tensor = storage.region(offset * size..)?.dyn_view(transposed.in_bytes(size))?;
    /// assert_eq!(stream.download(tensor)?, b"a1a2b1b2c1c2");
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    #[must_use]
    pub fn in_bytes(&self, element_size: usize) -> Self {
        let mut bytes = self.clone();
        // A short pitch is refused with the width that it was given for.
        if self.short_pitch.is_none() {
            (bytes.strides.iter_mut())
                .for_each(|stride| *stride = stride.saturating_mul(element_size));
            bytes.push(element_size, 1);
            bytes.measure();
        }
        bytes
    }

    /// Adds an axis that is faster than the others. `measure` must follow the last.
    #[inline]
    pub(crate) fn push(&mut self, len: usize, stride: usize) {
        self.shape.push(len);
        self.strides.push(stride);
    }

    /// Returns the length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns how many elements apart the neighbours along each axis are.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Returns the number of elements, or `usize::MAX` if that overflows. With no axes it is 1.
    #[inline]
    pub fn len(&self) -> usize {
        match self.packed_len {
            0 => self.axes().len(),
            len => len,
        }
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    #[inline]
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
        self.measure();
        Ok(if self.is_empty() {
            0
        } else {
            range.start * self.strides[axis]
        })
    }

    pub(crate) fn step_by(&mut self, steps: &[usize]) -> Result<()> {
        self.check_count("steps", steps.len())?;
        axes::step_by(&mut self.shape, &mut self.strides, steps).map(|()| self.measure())
    }

    pub(crate) fn permute(&mut self, axes: &[usize]) -> Result<()> {
        axes::check_permutation(axes, self.shape.len())?;
        for list in [&mut self.shape, &mut self.strides] {
            *list = axes.iter().map(|&axis| list[axis]).collect();
        }
        self.measure();
        Ok(())
    }
}
