//! Shapes and strides. Pure: no driver call and no `unsafe`.

#![forbid(unsafe_code)]

mod axes;
mod dynamic;
mod slice;
#[cfg(test)]
mod tests;

pub(crate) use axes::Axes;
pub(crate) use cuda_safe_plan::layout::{Axis, Footprint, Geometry};
pub use dynamic::DynLayout;
pub use slice::Ranges;
pub(crate) use slice::resolve;

use crate::Result;
use crate::error::invalid;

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

    fn packed(shape: [usize; N], pitch: Option<usize>) -> Self {
        let mut strides = [0; N];
        axes::pack(&shape, pitch, &mut strides);
        Self {
            shape,
            strides,
            short_pitch: pitch.filter(|pitch| shape.last().is_some_and(|width| pitch < width)),
        }
    }

    /// Returns the length of each axis.
    pub fn shape(&self) -> [usize; N] {
        self.shape
    }

    /// Returns how many elements apart the neighbours along each axis are.
    pub fn strides(&self) -> [usize; N] {
        self.strides
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Returns the number of elements, or `usize::MAX` if that overflows.
    pub fn len(&self) -> usize {
        self.axes().len()
    }

    #[inline(always)]
    pub(crate) fn axes(&self) -> Axes<'_> {
        Axes {
            shape: &self.shape,
            strides: &self.strides,
            short_pitch: self.short_pitch,
        }
    }

    /// Returns how many elements of `size` bytes the layout reaches over.
    pub(crate) fn span(&self, size: usize) -> Result<usize> {
        self.axes().span(size)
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
