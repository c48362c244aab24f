//! Shapes and strides. Pure: no driver call and no `unsafe`.

#![forbid(unsafe_code)]

mod footprint;
mod geometry;
mod range_list;
mod slice;
#[cfg(test)]
mod tests;

pub(crate) use footprint::{Footprint, span};
pub(crate) use geometry::{Axis, Geometry};
pub(crate) use range_list::RangeList;
pub use slice::Ranges;
pub(crate) use slice::resolve;

use crate::error::invalid;
use crate::{Error, Result};

/// Where the elements of an `N`-dimensional view lie in flat memory. Everything counts elements.
///
/// A plain shape such as `[nz, ny, nx]` converts to the C-order layout. A layout is checked when a
/// view is built from it.
///
/// ```
/// use cuda_safe::{Layout, View};
///
/// let pixels = [0u8; 4 * 8];
/// let image = View::from_slice(&pixels, Layout::pitched([4, 5], 8))?;
/// assert_eq!(image.strides(), [8, 1]);
/// assert_eq!(View::from_slice(&pixels, Layout::fortran([4, 8]))?.strides(), [1, 4]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout<const N: usize> {
    pub(crate) shape: [usize; N],
    pub(crate) strides: [usize; N],
    /// A pitch that is less than a row, which `span` refuses.
    short_pitch: Option<usize>,
}

impl<const N: usize> From<[usize; N]> for Layout<N> {
    fn from(shape: [usize; N]) -> Self {
        Self::packed(shape, None)
    }
}

impl<const N: usize> Layout<N> {
    /// Returns the layout in which the first axis is contiguous.
    pub fn fortran(mut shape: [usize; N]) -> Self {
        shape.reverse();
        let mut layout = Self::from(shape);
        layout.shape.reverse();
        layout.strides.reverse();
        layout
    }

    /// Returns the C-order layout whose rows start `pitch` elements apart.
    pub fn pitched(shape: [usize; N], pitch: usize) -> Self {
        Self::packed(shape, Some(pitch))
    }

    /// Returns the layout with these strides. A read-only view may repeat elements, with a stride of
    /// 0 for example.
    pub fn strided(shape: [usize; N], strides: [usize; N]) -> Self {
        Self {
            shape,
            strides,
            short_pitch: None,
        }
    }

    /// Strides that overflow saturate, which `span` then refuses.
    fn packed(shape: [usize; N], pitch: Option<usize>) -> Self {
        let mut strides = [0; N];
        let mut next = 1usize;
        for axis in (0..N).rev() {
            strides[axis] = next;
            next = next.saturating_mul(pitch.filter(|_| axis == N - 1).unwrap_or(shape[axis]));
        }
        Self {
            shape,
            strides,
            short_pitch: pitch.filter(|pitch| shape.last().is_some_and(|width| pitch < width)),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Returns how many elements the view has. Exact once `span` has accepted the layout.
    pub(crate) fn len(&self) -> usize {
        self.shape
            .iter()
            .fold(1, |count, &len| count.saturating_mul(len))
    }

    /// Returns how many elements of `size` bytes the layout reaches over.
    pub(crate) fn span(&self, size: usize) -> Result<usize> {
        if let (Some(pitch), Some(&width)) = (self.short_pitch, self.shape.last()) {
            return Err(invalid!(
                "a pitch of {pitch} elements is less than the width of {width}"
            ));
        }
        if self.is_empty() {
            return Ok(0);
        }
        let steps = self.shape.iter().zip(self.strides);
        let span = steps.fold(1usize, |span, (len, stride)| {
            span.saturating_add(stride.saturating_mul(len - 1))
        });
        if span.max(self.len()).saturating_mul(size) > isize::MAX as usize {
            return Err(invalid!(
                "the size of shape {:?} with strides {:?} and {size}-byte elements overflows",
                self.shape,
                self.strides
            ));
        }
        Ok(span)
    }

    /// Checks that the layout lies within `available` elements of `size` bytes.
    pub(crate) fn check_fits(&self, available: usize, size: usize) -> Result<()> {
        match self.span(size)? {
            span if span <= available => Ok(()),
            span => Err(Error::OutOfBounds(format!(
                "shape {:?} with strides {:?} needs {span} elements and the memory has {available}",
                self.shape, self.strides
            ))),
        }
    }

    /// Checks that each axis steps over all the finer ones, so that no element appears twice.
    pub(crate) fn check_distinct(&self) -> Result<()> {
        let mut axes: [_; N] = std::array::from_fn(|axis| (self.strides[axis], self.shape[axis]));
        axes.sort_unstable();
        let mut inner = 1usize;
        for (stride, len) in axes
            .into_iter()
            .filter(|&(_, len)| len > 1 && !self.is_empty())
        {
            if stride < inner {
                return Err(Error::Overlap(format!(
                    "a mutable view of shape {:?} with strides {:?} may overlap itself",
                    self.shape, self.strides
                )));
            }
            inner = inner.saturating_add(stride.saturating_mul(len - 1));
        }
        Ok(())
    }
}

/// Returns the size in bytes of `len` elements of `T`.
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let size = element_size::<T>();
    len.checked_mul(size)
        .filter(|&bytes| bytes <= isize::MAX as usize)
        .ok_or_else(|| invalid!("the size of {len} elements of {size} bytes overflows"))
}

/// Returns the size of `T`, and stops the build for a type that GPU memory cannot hold.
pub(crate) const fn element_size<T>() -> usize {
    const {
        assert!(size_of::<T>() > 0, "an element must have a size");
        assert!(
            align_of::<T>() <= 256,
            "an element may be aligned to 256 bytes at most"
        );
    }
    size_of::<T>()
}
