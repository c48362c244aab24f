//! Flat device memory, and the methods that all buffers share.

use crate::order::Resource;
use crate::view::{ContextRegion, ContextRegionMut, Operand, View, ViewMut};
use crate::{Layout, Result};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

/// An allocation on the GPU: its `Box<[T]>`.
///
/// It comes from [`Stream::zeroed`](crate::Stream::zeroed) or
/// [`Stream::upload`](crate::Stream::upload), and may be used on any stream of any context. A drop
/// frees it after its last use on every stream, and does not block the host for pool memory.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let source = stream.upload(&[1.0f32, 2.0])?;
/// let mut target = stream.zeroed::<f32>(3)?;
///
/// stream.copy(target.region_mut(1..)?, &source)?;
/// drop(source);
/// assert_eq!(stream.download(&target)?, [0.0, 1.0, 2.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct DeviceBuffer<T> {
    pub(crate) resource: Arc<Resource>,
    len: usize,
    _elements: PhantomData<T>,
}

/// The methods of every type that owns tracked memory, in a field `resource`.
macro_rules! owner {
    ([$($generics:tt)*] $type:ty) => {
        $crate::memory::buffer::owner!(shared [$($generics)*] $type);

        impl<$($generics)*> $type {
            /// Switches the automatic ordering off for this memory, and for its regions and views.
            ///
            /// # Safety
            /// That of [`without_ordering`](crate::without_ordering), until it is switched on again.
            #[must_use = "this returns the memory, which would be dropped"]
            pub unsafe fn without_ordering(self) -> Self {
                // SAFETY: the caller takes the ordering over.
                unsafe { self.resource.set_ordering(false) };
                self
            }

            /// Switches the automatic ordering on again. Later work waits for earlier work as usual,
            /// also for what was queued while it was off.
            #[must_use = "this returns the memory, which would be dropped"]
            pub fn with_ordering(self) -> Self {
                // SAFETY: switching it on asks nothing.
                unsafe { self.resource.set_ordering(true) };
                self
            }
        }
    };
    (shared [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> $type {
            /// Returns the context that the memory belongs to.
            pub fn context(&self) -> &$crate::Context {
                &self.resource.context
            }

            /// Names the memory in [traces](crate::trace), errors, the log and DOT files, which then count its parts in
            /// elements. A graph keeps the name that it was captured with.
            pub fn set_name(&self, name: &str) {
                self.resource.name.set(name, size_of::<T>());
            }

            /// Drops the memory, and returns any failure that a drop would only log. A graph, a texture
            /// or another shared handle keeps it until that is dropped too.
            pub fn close(self) -> $crate::Result<()> {
                let resource = self.resource.clone();
                drop(self);
                $crate::context::Owned::close_shared(resource)
            }
        }
    };
}

/// The methods of a flat buffer with the fields `resource` and `len`.
macro_rules! flat_buffer {
    ($name:ident $(, can_grow: $can_grow:literal)?) => {
        $crate::memory::buffer::owner!([T: Pod] $name<T>);

        impl<T: Pod> $name<T> {
            /// The resource must hold `len` elements, and have no other owner.
            pub(crate) fn new(resource: Arc<Resource>, len: usize) -> Self {
                Self { resource, len, _elements: PhantomData }
            }

            /// Returns the number of elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Returns whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// Returns the address that the GPU sees. Work that uses it is ordered only inside
            /// [`Stream::lend`](crate::Stream::lend).
            pub fn as_raw(&self) -> cuda_sys::CUdeviceptr {
                self.whole().as_raw()
            }

            /// Borrows a range of elements for reading.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            #[inline]
            pub fn region(&self, range: impl RangeBounds<usize>) -> Result<ContextRegion<'_, T>> {
                self.whole().slice(range)
            }

            /// Borrows a range of elements for writing.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            #[inline]
            pub fn region_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ContextRegionMut<'_, T>> {
                ContextRegionMut::new(&self.resource, self.resource.base, self.len).slice(range)
            }

            /// Borrows the elements for reading, laid out in `N` dimensions. A shape means C order.
            ///
            /// # Errors
            /// As for [`ContextRegion::view`].
            #[inline]
            pub fn view<const N: usize>(&self, layout: impl Into<Layout<N>>) -> Result<View<'_, T, N>> {
                self.whole().view(layout)
            }

            /// Like [`view`](Self::view), for writing.
            ///
            /// # Errors
            /// As for [`ContextRegionMut::view_mut`].
            #[inline]
            pub fn view_mut<const N: usize>(&mut self, layout: impl Into<Layout<N>>) -> Result<ViewMut<'_, T, N>> {
                self.region_mut(..)?.view_mut(layout)
            }

            /// Turns the buffer into a handle that can be cloned, cut into parts and written through `&self`.
            /// Its ordering is switched on.
            pub fn into_shared(self) -> $crate::SharedBuffer<T> {
                let this = self.with_ordering();
                $crate::SharedBuffer::new(this.resource, this.len)
            }

            #[inline]
            fn whole(&self) -> ContextRegion<'_, T> {
                ContextRegion::new(&self.resource, self.resource.base, self.len)
            }

            #[inline]
            pub(crate) fn operand(&self) -> Operand<'_> {
                Operand { $(can_grow: $can_grow,)? ..self.whole().operand() }
            }
        }

        impl<T> std::fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::view::region::describe(f.debug_struct(stringify!($name)), &self.resource, self.resource.base, self.len)
            }
        }
    };
}
pub(crate) use {flat_buffer, owner};

flat_buffer!(DeviceBuffer);
