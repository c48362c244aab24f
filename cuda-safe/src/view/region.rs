//! Ranges of device or pinned memory.

use super::strided::Strided;
use super::{Memory, Operand, View, ViewMut};
use crate::error::invalid;
use crate::layout::{element_size, resolve};
use crate::order::Resource;
use crate::{Context, Layout, Result};
use bytemuck::Pod;
use cuda_sys::CUdeviceptr;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

/// A range of device or pinned memory that knows its context: the GPU's `&[T]`.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let buffer = stream.upload(&[1u32, 2, 3, 4])?;
///
/// let (_, tail) = buffer.region(..)?.split_at(3)?;
/// assert_eq!(tail.context(), stream.context());
/// assert_eq!(stream.download(tail.cast::<u8>()?)?, 4u32.to_ne_bytes());
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ContextRegion<'a, T> {
    resource: &'a Arc<Resource>,
    address: u64,
    len: usize,
    _borrow: PhantomData<&'a [T]>,
}

/// A range of device or pinned memory that may be written: the GPU's `&mut [T]`.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut buffer = stream.zeroed::<u32>(4)?;
///
/// let (mut head, mut tail) = buffer.region_mut(..)?.split_at(2)?;
/// head.fill(7)?;
/// tail.copy_from(&head)?;
/// assert_eq!(stream.download(&buffer)?, [7; 4]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct ContextRegionMut<'a, T> {
    resource: &'a Arc<Resource>,
    address: u64,
    len: usize,
    _borrow: PhantomData<&'a mut [T]>,
}

macro_rules! region {
    ($name:ident) => {
        impl<'a, T: Pod> $name<'a, T> {
            /// The elements must lie within the resource. Host guards must be kept away by a
            /// borrow, unless the resource has shared handles.
            #[inline]
            pub(crate) fn new(resource: &'a Arc<Resource>, address: u64, len: usize) -> Self {
                Self {
                    resource,
                    address,
                    len,
                    _borrow: PhantomData,
                }
            }

            /// Returns the context that the memory belongs to.
            pub fn context(&self) -> &'a Context {
                &self.resource.context
            }

            /// Returns the number of elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Returns whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// Returns whether this is pinned host memory, on which the host can take guards.
            pub fn is_pinned(&self) -> bool {
                Memory::Linear(self.resource).gpu_context().is_none()
            }

            /// Returns the address that the GPU sees. Work that uses it is ordered only inside
            /// [`Stream::lend`](crate::Stream::lend).
            pub fn as_raw(&self) -> CUdeviceptr {
                Memory::Linear(self.resource).for_kernel(self.address)
            }

            /// Returns a part of the region.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            #[inline]
            pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
                let range = resolve(range, self.len)?;
                Ok(Self::new(
                    self.resource,
                    self.address + (range.start * size_of::<T>()) as u64,
                    range.len(),
                ))
            }

            /// Returns the elements before `mid`, and the rest.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            pub fn split_at(self, mid: usize) -> Result<(Self, Self)> {
                let twin = Self::new(self.resource, self.address, self.len);
                Ok((twin.slice(..mid)?, self.slice(mid..)?))
            }

            /// Returns the same bytes as elements of another type.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if they are not a whole
            /// number of `U`, or not aligned for it.
            pub fn cast<U: Pod>(self) -> Result<$name<'a, U>> {
                let len = cast_len::<U>(self.address, self.len * size_of::<T>())?;
                Ok($name::new(self.resource, self.address, len))
            }

            #[inline]
            pub(crate) fn operand(&self) -> Operand<'a> {
                Operand::flat::<T>(Memory::Linear(self.resource), self.address, self.len)
            }

            #[inline]
            fn strided<const N: usize>(&self, layout: Layout<N>) -> Result<Strided<'a, N>> {
                Strided::within::<T>(
                    Memory::Linear(self.resource),
                    self.address,
                    self.len,
                    layout,
                )
            }
        }

        impl<T> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                describe(
                    f.debug_struct(stringify!($name)),
                    self.resource,
                    self.address,
                    self.len,
                )
            }
        }
    };
}
region!(ContextRegion);
region!(ContextRegionMut);

pub(crate) fn describe(
    mut f: fmt::DebugStruct<'_, '_>,
    resource: &Resource,
    address: u64,
    len: usize,
) -> fmt::Result {
    if let Some(name) = resource.name.get() {
        f.field("name", &name);
    }
    f.field("address", &format_args!("{address:#x}"))
        .field("len", &len)
        .field("context", &resource.context)
        .finish()
}

fn cast_len<U>(address: u64, bytes: usize) -> Result<usize> {
    let (size, align) = (element_size::<U>(), align_of::<U>());
    if !bytes.is_multiple_of(size) {
        return Err(invalid!(
            "{bytes} bytes are not a whole number of {size}-byte elements"
        ));
    }
    if !address.is_multiple_of(align as u64) {
        return Err(invalid!(
            "the address {address:#x} is not aligned to {align} bytes"
        ));
    }
    Ok(bytes / size)
}

impl<'a, T: Pod> ContextRegion<'a, T> {
    /// Returns the elements laid out in `N` dimensions. A shape means C order. The layout starts at
    /// the first element, and need not reach the last.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the layout does not fit, and
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if it makes no sense.
    #[inline]
    pub fn view<const N: usize>(self, layout: impl Into<Layout<N>>) -> Result<View<'a, T, N>> {
        self.strided(layout.into()).map(View::new)
    }
}

impl<'a, T: Pod> ContextRegionMut<'a, T> {
    /// Like [`ContextRegion::view`], for writing.
    ///
    /// # Errors
    /// Also [`Error::Overlap`](crate::Error::Overlap) if the layout may name an element twice.
    #[inline]
    pub fn view_mut<const N: usize>(
        self,
        layout: impl Into<Layout<N>>,
    ) -> Result<ViewMut<'a, T, N>> {
        self.strided(layout.into())?.distinct().map(ViewMut::new)
    }

    /// Borrows the region for a method that would consume it.
    #[inline]
    pub fn reborrow(&mut self) -> ContextRegionMut<'_, T> {
        ContextRegionMut::new(self.resource, self.address, self.len)
    }

    /// Borrows the region for reading.
    #[inline]
    pub fn as_region(&self) -> ContextRegion<'_, T> {
        ContextRegion::new(self.resource, self.address, self.len)
    }
}
