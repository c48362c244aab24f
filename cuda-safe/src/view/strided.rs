//! Strided views of device, pinned and ordinary host memory.

use super::{Memory, Operand};
use crate::error::invalid;
use crate::layout::element_size;
use crate::{Context, Layout, Ranges, Result};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;

/// A layout that is known to lie within its memory.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a, const N: usize> {
    pub(crate) memory: Memory<'a>,
    pub(crate) address: u64,
    pub(crate) layout: Layout<N>,
}

impl<'a, const N: usize> Strided<'a, N> {
    #[inline]
    pub(crate) fn within<T>(
        memory: Memory<'a>,
        address: u64,
        len: usize,
        layout: Layout<N>,
    ) -> Result<Self> {
        layout.axes().check_fits(len, element_size::<T>())?;
        Ok(Self {
            memory,
            address,
            layout,
        })
    }

    #[inline]
    pub(crate) fn distinct(self) -> Result<Self> {
        self.layout.axes().check_distinct().map(|()| self)
    }

    /// Returns a part that `Layout` has cut out, from its offset and layout.
    #[inline]
    pub(crate) fn part<T>(self, (offset, layout): (usize, Layout<N>)) -> Self {
        Self {
            address: self.address + (offset * size_of::<T>()) as u64,
            layout,
            ..self
        }
    }

    #[inline]
    pub(crate) fn operand<T>(&self) -> Operand<'a> {
        let Layout { shape, strides, .. } = &self.layout;
        if let ([len], [1]) = (&shape[..], &strides[..]) {
            return Operand::flat::<T>(self.memory, self.address, *len);
        }
        let mut axes: [_; N] = std::array::from_fn(|axis| (shape[axis], strides[axis] as isize));
        Operand::shaped::<T>(self.memory, self.address, &mut axes)
    }
}

/// Memory seen as an `N`-dimensional box with any strides, for reading.
///
/// It comes from a buffer's or a region's `view`, or from a host slice. Cutting it costs nothing.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let matrix = stream.upload(&[1, 2, 3, 4, 5, 6])?;
/// let view = matrix.view([2, 3])?;
///
/// assert_eq!(stream.download(view.slice((.., 1..))?)?, [2, 3, 5, 6]);
/// assert_eq!(stream.download(view.step_by([1, 2])?)?, [1, 3, 4, 6]);
/// assert_eq!(stream.download(view.permute([1, 0])?)?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T, const N: usize> {
    pub(crate) strided: Strided<'a, N>,
    _borrow: PhantomData<&'a [T]>,
}

/// A [`View`] for writing. No element appears in it twice.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut image = stream.zeroed::<u8>(2 * 3)?;
///
/// stream.copy(image.view_mut([2, 3])?.slice((.., 2..))?, &[8, 9])?;
/// assert_eq!(stream.download(&image)?, [0, 0, 8, 0, 0, 9]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct ViewMut<'a, T, const N: usize> {
    pub(crate) strided: Strided<'a, N>,
    _borrow: PhantomData<&'a mut [T]>,
}

/// A [`ViewMut`] of device or pinned memory that can be copied freely, as a `&Cell` can, and to any thread.
///
/// Its parts serve as both sources and destinations, so pieces of one buffer can be moved without
/// splitting borrows. A copy whose sides overlap is refused when it is made, and conflicting copies run in the
/// order in which they were queued.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut ring = stream.upload(&[0, 1, 2, 3])?;
///
/// let cells = ring.view_mut([4])?.into_cell()?;
/// stream.copy(cells.slice(..1)?, cells.slice(3..)?)?;
/// assert!(stream.copy(cells.slice(..2)?, cells.slice(1..3)?).is_err());
/// assert_eq!(stream.download(&ring)?, [3, 1, 2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ViewCell<'a, T, const N: usize> {
    pub(crate) strided: Strided<'a, N>,
    _borrow: PhantomData<&'a mut [T]>,
}

/// The methods of every box: of views, and of regions of arrays.
macro_rules! boxed {
    ($name:ident, $element:path) => {
        impl<'a, T: $element, const N: usize> $name<'a, T, N> {
            #[inline]
            pub(crate) fn new(strided: Strided<'a, N>) -> Self {
                Self {
                    strided,
                    _borrow: PhantomData,
                }
            }

            /// Returns the length of each axis.
            pub fn shape(&self) -> [usize; N] {
                self.strided.layout.shape
            }

            /// Returns the number of elements.
            pub fn len(&self) -> usize {
                self.strided.layout.len()
            }

            /// Returns whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.strided.layout.is_empty()
            }

            /// Returns a box within this one, given a range for each axis. Use `i..=i` for one plane.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            #[inline(always)]
            pub fn slice(self, ranges: impl Ranges<N>) -> Result<Self> {
                Ok(Self::new(
                    self.strided.part::<T>(self.strided.layout.slice(ranges)?),
                ))
            }

            /// Returns the part before `mid` along `axis`, and the rest.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            pub fn split_at(self, axis: usize, mid: usize) -> Result<(Self, Self)> {
                let parts = self.strided.layout.split_at(axis, mid)?;
                Ok(parts
                    .map(|part| Self::new(self.strided.part::<T>(part)))
                    .into())
            }

            #[inline]
            pub(crate) fn operand(&self) -> Operand<'a> {
                self.strided.operand::<T>()
            }
        }

        impl<T, const N: usize> fmt::Debug for $name<'_, T, N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let Strided { memory, layout, .. } = &self.strided;
                f.debug_struct(stringify!($name))
                    .field("shape", &layout.shape)
                    .field(
                        "context",
                        &memory.resource().map(|resource| &resource.context),
                    )
                    .finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use boxed;

macro_rules! view {
    ($name:ident) => {
        boxed!($name, Pod);

        impl<'a, T: Pod, const N: usize> $name<'a, T, N> {
            /// Returns the context that the memory belongs to, or `None` for a host slice.
            pub fn context(&self) -> Option<&'a Context> {
                self.strided
                    .memory
                    .resource()
                    .map(|resource| &resource.context)
            }

            /// Returns how many elements apart the neighbours along each axis are.
            pub fn strides(&self) -> [usize; N] {
                self.strided.layout.strides
            }

            /// Returns the shape and the strides together.
            pub fn layout(&self) -> Layout<N> {
                self.strided.layout
            }

            /// Keeps the first element along each axis, and every `steps[axis]`-th after it.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a step of 0.
            pub fn step_by(self, steps: [usize; N]) -> Result<Self> {
                Ok(Self::new(
                    self.strided
                        .part::<T>((0, self.strided.layout.step_by(steps)?)),
                ))
            }

            /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this view.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless each axis is named once.
            #[doc(alias = "transpose")]
            pub fn permute(self, axes: [usize; N]) -> Result<Self> {
                Ok(Self::new(
                    self.strided
                        .part::<T>((0, self.strided.layout.permute(axes)?)),
                ))
            }
        }
    };
}
view!(View);
view!(ViewMut);
view!(ViewCell);

impl<'a, T: Pod, const N: usize> View<'a, T, N> {
    /// Returns a view of ordinary host memory. A shape means C order.
    ///
    /// # Errors
    /// As for [`ContextRegion::view`](crate::ContextRegion::view).
    pub fn from_slice(slice: &'a [T], layout: impl Into<Layout<N>>) -> Result<Self> {
        let address = slice.as_ptr().expose_provenance() as u64;
        Strided::within::<T>(Memory::Host, address, slice.len(), layout.into()).map(Self::new)
    }
}

impl<'a, T: Pod, const N: usize> ViewMut<'a, T, N> {
    /// Returns a view of ordinary host memory. A shape means C order.
    ///
    /// # Errors
    /// As for [`ContextRegionMut::view_mut`](crate::ContextRegionMut::view_mut).
    pub fn from_slice(slice: &'a mut [T], layout: impl Into<Layout<N>>) -> Result<Self> {
        let address = slice.as_mut_ptr().expose_provenance() as u64;
        Strided::within::<T>(Memory::Host, address, slice.len(), layout.into())?
            .distinct()
            .map(Self::new)
    }

    /// Borrows the view for a method that would consume it.
    pub fn reborrow(&mut self) -> ViewMut<'_, T, N> {
        ViewMut::new(self.strided)
    }

    /// Borrows the view for reading.
    pub fn as_view(&self) -> View<'_, T, N> {
        View::new(self.strided)
    }

    /// Turns the view into one whose parts may be both read and written by one copy or batch.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for ordinary host memory, whose uses are not ordered.
    pub fn into_cell(self) -> Result<ViewCell<'a, T, N>> {
        match self.strided.memory {
            Memory::Host => Err(invalid!(
                "ordinary host memory cannot be a cell; cut it with split_at, or use a PinnedBuffer"
            )),
            _ => Ok(ViewCell::new(self.strided)),
        }
    }
}
