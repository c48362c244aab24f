//! Views whose rank is known only at run time.

use super::operand::INLINE_AXES;
use super::strided::Strided;
use super::{Dims, Memory, Operand};
use crate::layout::element_size;
use crate::{Context, ContextRegion, ContextRegionMut, DynLayout, Result, View, ViewMut};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

/// A [`View`] with any number of axes, as a tensor has.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let data = stream.upload(&[1, 2, 3, 4, 5, 6])?;
/// let shape: Vec<usize> = vec![2, 3]; // read from a file, say
///
/// let tensor = data.region(..)?.dyn_view(&shape)?;
/// assert_eq!(stream.download(tensor.slice(1, 1..)?.permute(&[1, 0])?)?, [2, 5, 3, 6]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct DynView<'a, T> {
    memory: Memory<'a>,
    address: u64,
    layout: DynLayout,
    _borrow: PhantomData<&'a [T]>,
}

/// A [`DynView`] for writing. No element appears in it twice.
pub struct DynViewMut<'a, T> {
    memory: Memory<'a>,
    address: u64,
    layout: DynLayout,
    _borrow: PhantomData<&'a mut [T]>,
}

macro_rules! dyn_view {
    ($name:ident, $fixed:ident) => {
        impl<'a, T: Pod> $name<'a, T> {
            fn new(memory: Memory<'a>, address: u64, layout: DynLayout) -> Self {
                Self {
                    memory,
                    address,
                    layout,
                    _borrow: PhantomData,
                }
            }

            #[inline(always)]
            fn within(flat: Operand<'a>, layout: DynLayout) -> Result<Self> {
                if !(1..=flat.dims.len()).contains(&layout.packed_len()) {
                    layout
                        .axes()
                        .check_fits(flat.dims.len(), element_size::<T>())?;
                }
                Ok(Self::new(flat.memory, flat.address, layout))
            }

            /// Returns the context that the memory belongs to, or `None` for a host slice.
            pub fn context(&self) -> Option<&'a Context> {
                self.memory.resource().map(|resource| &resource.context)
            }

            /// Returns the shape and the strides together.
            pub fn layout(&self) -> &DynLayout {
                &self.layout
            }

            /// Returns the length of each axis.
            pub fn shape(&self) -> &[usize] {
                self.layout.shape()
            }

            /// Returns how many elements apart the neighbours along each axis are.
            pub fn strides(&self) -> &[usize] {
                self.layout.strides()
            }

            /// Returns the number of elements.
            pub fn len(&self) -> usize {
                self.layout.len()
            }

            /// Returns whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.layout.is_empty()
            }

            /// Keeps a range of one axis.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            #[doc(alias = "narrow")]
            pub fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
                self.address += (self.layout.cut(axis, range)? * size_of::<T>()) as u64;
                Ok(self)
            }

            /// Returns the part before `mid` along `axis`, and the rest.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            pub fn split_at(self, axis: usize, mid: usize) -> Result<(Self, Self)> {
                let twin = Self::new(self.memory, self.address, self.layout.clone());
                Ok((twin.slice(axis, ..mid)?, self.slice(axis, mid..)?))
            }

            /// Like [`View::step_by`], with one step for each axis.
            pub fn step_by(mut self, steps: &[usize]) -> Result<Self> {
                self.layout.step_by(steps).map(|()| self)
            }

            /// Like [`View::permute`].
            #[doc(alias = "transpose")]
            pub fn permute(mut self, axes: &[usize]) -> Result<Self> {
                self.layout.permute(axes).map(|()| self)
            }

            /// Returns the same view with its rank in its type.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless it has `N` axes.
            pub fn with_rank<const N: usize>(self) -> Result<$fixed<'a, T, N>> {
                let Self {
                    memory, address, ..
                } = self;
                Ok($fixed::new(Strided {
                    memory,
                    address,
                    layout: self.layout.with_rank()?,
                }))
            }

            #[inline(always)]
            pub(crate) fn operand(&self) -> Operand<'a> {
                if let ([len], [1]) = (self.shape(), self.strides()) {
                    return Operand::flat::<T>(self.memory, self.address, *len);
                }
                let axes = self.shape().iter().zip(self.strides());
                // The stride of an axis that is never stepped along may be anything.
                let axes =
                    axes.map(|(&len, stride)| (len, stride.wrapping_mul(size_of::<T>()) as isize));
                let dims = match axes.len() {
                    // Collecting takes twice as long.
                    rank @ ..=INLINE_AXES => {
                        let mut inline = [(0, 0); INLINE_AXES];
                        inline
                            .iter_mut()
                            .zip(axes)
                            .for_each(|(place, axis)| *place = axis);
                        SmallVec::from_buf_and_len(inline, rank)
                    }
                    _ => axes.collect(),
                };
                Operand {
                    dims: Dims::Shaped(dims),
                    packed_len: self.layout.packed_len(),
                    ..Operand::flat::<T>(self.memory, self.address, 0)
                }
            }
        }

        impl<'a, T: Pod, const N: usize> From<$fixed<'a, T, N>> for $name<'a, T> {
            fn from(view: $fixed<'a, T, N>) -> Self {
                let Strided {
                    memory,
                    address,
                    layout,
                } = view.strided;
                Self::new(memory, address, layout.into())
            }
        }

        impl<T: Pod> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("shape", &self.shape())
                    .field("context", &self.context())
                    .finish_non_exhaustive()
            }
        }
    };
}
dyn_view!(DynView, View);
dyn_view!(DynViewMut, ViewMut);

impl<'a, T: Pod> DynView<'a, T> {
    /// Like [`View::from_slice`].
    pub fn from_slice(slice: &'a [T], layout: impl Into<DynLayout>) -> Result<Self> {
        Self::within(
            View::from_slice(slice, [slice.len()])?.operand(),
            layout.into(),
        )
    }
}

impl<'a, T: Pod> DynViewMut<'a, T> {
    /// Like [`ViewMut::from_slice`].
    pub fn from_slice(slice: &'a mut [T], layout: impl Into<DynLayout>) -> Result<Self> {
        let len = slice.len();
        Self::within(ViewMut::from_slice(slice, [len])?.operand(), layout.into())?.distinct()
    }

    fn distinct(self) -> Result<Self> {
        if self.layout.packed_len() == 0 {
            self.layout.axes().check_distinct()?;
        }
        Ok(self)
    }

    /// Borrows the view for a method that would consume it.
    pub fn reborrow(&mut self) -> DynViewMut<'_, T> {
        DynViewMut::new(self.memory, self.address, self.layout.clone())
    }

    /// Borrows the view for reading.
    pub fn as_view(&self) -> DynView<'_, T> {
        DynView::new(self.memory, self.address, self.layout.clone())
    }
}

impl<'a, T: Pod> ContextRegion<'a, T> {
    /// Like [`view`](Self::view), with a rank that is known only at run time.
    #[inline(always)]
    pub fn dyn_view(self, layout: impl Into<DynLayout>) -> Result<DynView<'a, T>> {
        DynView::within(self.operand(), layout.into())
    }
}

impl<'a, T: Pod> ContextRegionMut<'a, T> {
    /// Like [`view_mut`](Self::view_mut), with a rank that is known only at run time.
    #[inline(always)]
    pub fn dyn_view_mut(self, layout: impl Into<DynLayout>) -> Result<DynViewMut<'a, T>> {
        DynViewMut::within(self.operand(), layout.into())?.distinct()
    }
}
