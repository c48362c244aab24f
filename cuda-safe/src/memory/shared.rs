//! Owned parts of a buffer.

use super::buffer::owner;
use crate::order::{Hold, Resource};
use crate::view::{ContextRegion, ContextRegionMut, Operand, View, ViewMut};
use crate::{Layout, PinnedRead, PinnedWrite, Result};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

/// A range of device or pinned memory that many can own: the GPU's `Arc<[Cell<T>]>`, safe on any thread.
///
/// It comes from a buffer's [`into_shared`](crate::DeviceBuffer::into_shared). Clones, parts and casts
/// are cheap, and the memory is freed with the last of them. Each can be written through `&self`:
/// conflicting work runs in the order in which it was queued, and the rest overlaps.
///
/// The host's [guards](ContextRegion::read) cannot be ordered like that, since they are references. A
/// call that conflicts with a live guard fails with [`Error::HostGuard`](crate::Error::HostGuard).
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let stream = context.new_stream()?;
/// let arena = stream.zeroed::<u8>(16)?.into_shared();
/// let (scales, ids) = (arena.slice(..8)?.cast::<f32>()?, arena.slice(8..)?.cast::<u32>()?);
///
/// let (other, part) = (context.new_stream()?, ids.clone());
/// let filling = std::thread::spawn(move || other.fill(part.region_mut(..)?, 7));
/// stream.fill(scales.region_mut(..)?, 0.5)?;
/// filling.join().unwrap()?;
/// assert_eq!((stream.download(&scales)?, stream.download(&ids)?), (vec![0.5; 2], vec![7; 2]));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct SharedBuffer<T> {
    pub(crate) resource: Arc<Resource>,
    address: u64,
    len: usize,
    /// In a growable buffer, what its clones and parts keep too.
    pub(crate) hold: Option<Arc<Hold>>,
    _elements: PhantomData<T>,
}

owner!(shared [T: Pod] SharedBuffer<T>);

impl<T: Pod> SharedBuffer<T> {
    /// The resource must hold `len` elements.
    pub(super) fn new(resource: Arc<Resource>, len: usize) -> Self {
        Self {
            address: resource.base,
            resource,
            len,
            hold: None,
            _elements: PhantomData,
        }
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns whether it is in pinned host memory.
    pub fn is_pinned(&self) -> bool {
        self.whole().is_pinned()
    }

    /// Returns the address that the GPU sees. Work that uses it is ordered only inside
    /// [`Stream::lend`](crate::Stream::lend), or with [`Indirect`](crate::Indirect).
    pub fn as_raw(&self) -> cuda_sys::CUdeviceptr {
        self.whole().as_raw()
    }

    /// Returns a handle to a range of the elements.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(self.own(self.region(range)?))
    }

    /// Returns handles to the elements before `mid`, and to the rest.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    pub fn split_at(&self, mid: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..mid)?, self.slice(mid..)?))
    }

    /// Returns a handle to the same bytes as elements of another type.
    ///
    /// # Errors
    /// As for [`ContextRegion::cast`].
    pub fn cast<U: Pod>(&self) -> Result<SharedBuffer<U>> {
        Ok(self.own(self.whole().cast()?))
    }

    /// Borrows a range of elements for reading.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn region(&self, range: impl RangeBounds<usize>) -> Result<ContextRegion<'_, T>> {
        self.whole().slice(range)
    }

    /// Borrows a range of elements for writing. It may overlap any other region.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    #[inline]
    pub fn region_mut(&self, range: impl RangeBounds<usize>) -> Result<ContextRegionMut<'_, T>> {
        ContextRegionMut::new(&self.resource, self.address, self.len).slice(range)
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
    pub fn view_mut<const N: usize>(
        &self,
        layout: impl Into<Layout<N>>,
    ) -> Result<ViewMut<'_, T, N>> {
        self.region_mut(..)?.view_mut(layout)
    }

    /// Waits until no GPU work is writing these elements of pinned memory, and lets the host read them.
    ///
    /// # Errors
    /// As for [`ContextRegion::read`].
    #[track_caller]
    pub fn read(&self) -> Result<PinnedRead<'_, T>> {
        self.whole().read()
    }

    /// Waits until no GPU work is using these elements of pinned memory, and lets the host write them.
    ///
    /// # Errors
    /// As for [`ContextRegionMut::write`].
    #[track_caller]
    pub fn write(&self) -> Result<PinnedWrite<'_, T>> {
        self.region_mut(..)?.write()
    }

    fn own<U: Pod>(&self, part: ContextRegion<'_, U>) -> SharedBuffer<U> {
        SharedBuffer {
            resource: self.resource.clone(),
            address: part.operand().address,
            len: part.len(),
            hold: self.hold.clone(),
            _elements: PhantomData,
        }
    }

    #[inline]
    fn whole(&self) -> ContextRegion<'_, T> {
        ContextRegion::new(&self.resource, self.address, self.len)
    }

    #[inline]
    pub(crate) fn operand(&self) -> Operand<'_> {
        self.whole().operand()
    }
}

impl<T> fmt::Debug for SharedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = f.debug_struct("SharedBuffer");
        crate::view::region::describe(name, &self.resource, self.address, self.len)
    }
}
