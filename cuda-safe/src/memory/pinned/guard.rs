//! The guards through which the host uses pinned memory.

use crate::error::invalid;
use crate::order::{HostAccess, HostRequest, Mode, Storage};
use crate::stream::future;
use crate::view::Operand;
use crate::{ContextRegion, ContextRegionMut, Result};
use bytemuck::Pod;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

/// # Safety
/// `region` must be flat, of `T`, and borrowed as `mode` needs for all of `'a`.
unsafe fn request<'a, T>(
    region: Operand<'a>,
    mode: Mode,
) -> Result<(HostRequest<'a>, Elements<T>)> {
    let on_device = || {
        invalid!(
            "the host can take a guard only on pinned memory; use Stream::download or Stream::copy"
        )
    };
    let resource = (region.memory.resource())
        .filter(|resource| matches!(resource.storage, Storage::Pinned { .. }))
        .ok_or_else(on_device)?;
    let (start, len) = (region.address, region.dims.len());
    let first = NonNull::new(ptr::with_exposed_provenance_mut(start as usize));
    let elements = NonNull::slice_from_raw_parts(first.unwrap_or(NonNull::dangling()), len);
    let bytes = start..start + (len * size_of::<T>()) as u64;
    Ok((HostRequest::new(resource, mode, bytes)?, Elements(elements)))
}

impl<'a, T: Pod> ContextRegion<'a, T> {
    /// Waits until no GPU work is writing this range of pinned memory, and lets the host read it.
    /// Work on the rest of the buffer goes on.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// let context = cuda_safe::Device::get(0)?.primary_context()?;
    /// let (stream, mut pages) = (context.new_stream()?, context.zeroed_pinned::<u8>(4)?);
    ///
    /// stream.fill(pages.region_mut(2..)?, 7)?;
    /// assert_eq!(*pages.region(..2)?.read()?, [0, 0]); // at once
    /// assert_eq!(*pages.region(2..)?.read()?, [7, 7]); // after the fill
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for device memory.
    /// [`Error::HostGuard`](crate::Error::HostGuard) and [`Error::Lent`](crate::Error::Lent) for a conflict
    /// with another guard or a loan. [`Error::Capture`](crate::Error::Capture) for a conflict with this thread's open capture.
    #[track_caller]
    pub fn read(self) -> Result<PinnedRead<'a, T>> {
        let (request, elements) = self.request()?;
        Ok(PinnedRead::new(elements, request.wait()?))
    }

    /// Like [`read`](Self::read), or `None` if that would block.
    pub fn try_read(self) -> Result<Option<PinnedRead<'a, T>>> {
        let (request, elements) = self.request()?;
        Ok(request
            .try_now()?
            .map(|access| PinnedRead::new(elements, access)))
    }

    /// Like [`read`](Self::read), as a future for any executor.
    ///
    /// The guard counts as taken from this call on, so the future waits for no later work. Dropping
    /// the future gives the guard up.
    pub fn read_async(self) -> impl Future<Output = Result<PinnedRead<'a, T>>> + Send {
        let (context, request) = (self.context(), self.request());
        let begun = request.and_then(|(request, elements)| Ok((request.begin()?, elements)));
        async move {
            let (request, elements) = begun?;
            let access = future::granted(context, request).await?;
            Ok(PinnedRead::new(elements, access))
        }
    }

    fn request(self) -> Result<(HostRequest<'a>, Elements<T>)> {
        // SAFETY: a region is flat, and a shared borrow for `'a`.
        unsafe { request(self.operand(), Mode::Read) }
    }
}

impl<'a, T: Pod> ContextRegionMut<'a, T> {
    /// Waits until no GPU work is using this range of pinned memory, and lets the host write it.
    ///
    /// # Errors
    /// As for [`ContextRegion::read`].
    #[track_caller]
    pub fn write(self) -> Result<PinnedWrite<'a, T>> {
        let (request, elements) = self.request()?;
        Ok(PinnedWrite::new(elements, request.wait()?))
    }

    /// Like [`write`](Self::write), or `None` if that would block.
    pub fn try_write(self) -> Result<Option<PinnedWrite<'a, T>>> {
        let (request, elements) = self.request()?;
        Ok(request
            .try_now()?
            .map(|access| PinnedWrite::new(elements, access)))
    }

    /// Like [`write`](Self::write), as a future for any executor.
    ///
    /// The guard counts as taken from this call on, so the future waits for no later work. Dropping
    /// the future gives the guard up.
    pub fn write_async(self) -> impl Future<Output = Result<PinnedWrite<'a, T>>> + Send {
        let (context, request) = (self.context(), self.request());
        let begun = request.and_then(|(request, elements)| Ok((request.begin()?, elements)));
        async move {
            let (request, elements) = begun?;
            let access = future::granted(context, request).await?;
            Ok(PinnedWrite::new(elements, access))
        }
    }

    fn request(self) -> Result<(HostRequest<'a>, Elements<T>)> {
        // SAFETY: the region is flat, and gives up its mutable borrow for `'a`.
        unsafe { request(self.operand(), Mode::Write) }
    }
}

/// Not a reference, which would have to stay valid after the guard's drop has let a replay in.
struct Elements<T>(NonNull<[T]>);

// SAFETY: each guard has a marker for the reference that this stands for, which decides.
unsafe impl<T> Send for Elements<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Elements<T> {}

/// Elements of pinned memory, as a `&[T]`.
pub struct PinnedRead<'a, T> {
    elements: Elements<T>,
    _access: HostAccess<'a>,
    _borrow: PhantomData<&'a [T]>,
}

/// Elements of pinned memory, as a `&mut [T]`.
pub struct PinnedWrite<'a, T> {
    elements: Elements<T>,
    _access: HostAccess<'a>,
    _borrow: PhantomData<&'a mut [T]>,
}

macro_rules! guard {
    ($name:ident) => {
        impl<'a, T> $name<'a, T> {
            fn new(elements: Elements<T>, _access: HostAccess<'a>) -> Self {
                Self {
                    elements,
                    _access,
                    _borrow: PhantomData,
                }
            }
        }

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
