//! Pinned host memory, and the guards through which the host uses it.

use super::buffer::flat_buffer;
use super::kinds::Empty;
use super::{ContextRegion, ContextRegionMut, Operand, Pages, View, ViewMut};
use crate::driver::scope;
use crate::layout::byte_len;
use crate::order::{HostAccess, Mode, Resource, Storage};
use crate::{Context, Layout, Result};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Page-locked host memory, which the GPU copies at full speed while the host goes on.
///
/// Kernels can use it too. The host reads and writes it through guards, which first wait for the GPU
/// work that they conflict with. It is cached, not write-combined. A drop blocks until its last use
/// has finished.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let stream = context.new_stream()?;
/// let mut pinned = context.zeroed_pinned::<u32>(3)?;
///
/// pinned.write()?.copy_from_slice(&[1, 2, 3]);
/// let on_gpu = stream.upload(&pinned)?; // returns at once
/// pinned.write()?.fill(0); // waits for the upload
/// stream.copy(&mut pinned, &on_gpu)?;
/// assert_eq!(*pinned.read()?, [1, 2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct PinnedBuffer<T> {
    resource: Arc<Resource>,
    len: usize,
    _elements: PhantomData<T>,
}

flat_buffer!(PinnedBuffer);

impl Context {
    /// Allocates `len` zeroed elements of pinned host memory, which every context can use.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory);
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the size overflows;
    /// [`Error::Capture`](crate::Error::Capture) inside a capture;
    /// [`Error::Driver`](crate::Error::Driver) on a device that cannot pin the host's memory.
    #[doc(alias("cuMemAllocHost", "cuMemHostAlloc", "cuMemHostRegister"))]
    pub fn zeroed_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let bytes = byte_len::<T>(len)?;
        let current = self.enter()?;
        scope::check_may_block()?;
        if bytes == 0 {
            let empty = Empty(Storage::Pinned { shift: 0 });
            return Ok(PinnedBuffer::new(Resource::track(self, empty, 0, 0), 0));
        }
        let pages = Pages::new(bytes, &current)?;
        let address = pages.address();
        let resource = Resource::track(self, pages, address, bytes);
        Ok(PinnedBuffer::new(resource, len))
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Waits until no GPU work is writing the buffer, and lets the host read it.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) inside a capture.
    pub fn read(&self) -> Result<PinnedRead<'_, T>> {
        Ok(PinnedRead {
            // SAFETY: a guard that writes borrows the buffer mutably, so `&self` shows that none is left.
            _access: unsafe { HostAccess::new(&self.resource, Mode::Read) }?,
            elements: self.elements(),
            _borrow: PhantomData,
        })
    }

    /// Waits until no GPU work is using the buffer, and lets the host write it.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) inside a capture.
    pub fn write(&mut self) -> Result<PinnedWrite<'_, T>> {
        // SAFETY: every guard borrows the buffer, so `&mut self` shows that none is left.
        let _access = unsafe { HostAccess::new(&self.resource, Mode::Write) }?;
        Ok(PinnedWrite {
            _access,
            elements: self.elements(),
            _borrow: PhantomData,
        })
    }

    /// A mutable region may reach a launch through a shared borrow, which could not rule guards out.
    fn note_exclusive(&mut self) {
        // SAFETY: every guard borrows the buffer, so `&mut self` shows that none is left.
        unsafe { HostAccess::clear(&self.resource) };
    }

    fn elements(&self) -> Elements<T> {
        let first = NonNull::new(ptr::with_exposed_provenance_mut(
            self.resource.base as usize,
        ));
        Elements(NonNull::slice_from_raw_parts(
            first.unwrap_or(NonNull::dangling()),
            self.len,
        ))
    }
}

/// Not a reference, which would have to stay valid after the guard's drop has let a replay in.
struct Elements<T>(NonNull<[T]>);

// SAFETY: each guard has a marker for the reference that this stands for, which decides.
unsafe impl<T> Send for Elements<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Elements<T> {}

/// The elements of a [`PinnedBuffer`], as a `&[T]`.
pub struct PinnedRead<'a, T> {
    elements: Elements<T>,
    _access: HostAccess<'a>,
    _borrow: PhantomData<&'a [T]>,
}

/// The elements of a [`PinnedBuffer`], as a `&mut [T]`.
pub struct PinnedWrite<'a, T> {
    elements: Elements<T>,
    _access: HostAccess<'a>,
    _borrow: PhantomData<&'a mut [T]>,
}

macro_rules! guard {
    ($name:ident) => {
        impl<T> Deref for $name<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the pages are ours until the buffer drops, and any bytes are a valid `Pod`.
                // Earlier writes have finished, and the borrow and the tracker keep later ones away.
                unsafe { self.elements.0.as_ref() }
            }
        }

        impl<T: fmt::Debug> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                <[T]>::fmt(self, f)
            }
        }
    };
}
guard!(PinnedRead);
guard!(PinnedWrite);

impl<T> DerefMut for PinnedWrite<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and this guard also keeps readers away.
        unsafe { self.elements.0.as_mut() }
    }
}
