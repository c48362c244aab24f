//! Pinned memory that can only be read.

use super::{PinnedBuffer, PinnedRead};
use crate::view::Operand;
use crate::{Context, ContextRegion, Layout, Refused, Result, View};
use bytemuck::Pod;
use cuda_sys::{CU_MEMHOSTREGISTER_READ_ONLY, CUdeviceptr};
use std::fmt;
use std::ops::{Deref, RangeBounds};

/// A [`PinnedBuffer`] that cannot be written, such as a mapped file of weights. It comes from
/// [`Context::pin_read_only`].
pub struct PinnedSource<T>(PinnedBuffer<T>);

impl Context {
    /// Like [`pin_mapping`](Self::pin_mapping), for memory that cannot be written, such as a `memmap2::Mmap`.
    /// Pinning a file reads all of it into memory.
    ///
    /// # Safety
    /// For as long as `memory` lives, its slice must stay where it is, and nothing may write it. For a file that
    /// includes other processes, none of which may truncate it.
    #[doc(alias = "CU_MEMHOSTREGISTER_READ_ONLY")]
    pub unsafe fn pin_read_only<T: Pod, M>(&self, memory: M) -> Result<PinnedSource<T>, Refused<M>>
    where
        M: Deref<Target = [T]> + Send + 'static,
    {
        // SAFETY: the caller vouches for the slice, and the result has no way to write it.
        unsafe {
            self.pin_slice(
                memory,
                |memory| &raw const **memory,
                CU_MEMHOSTREGISTER_READ_ONLY,
            )
        }
        .inspect(|buffer| buffer.resource.set_read_only(true))
        .map(PinnedSource)
    }
}

impl<T: Pod> PinnedSource<T> {
    /// Returns the context that has pinned it.
    pub fn context(&self) -> &Context {
        self.0.context()
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Like [`PinnedBuffer::as_raw`].
    pub fn as_raw(&self) -> CUdeviceptr {
        self.0.as_raw()
    }

    /// Like [`PinnedBuffer::region`].
    pub fn region(&self, range: impl RangeBounds<usize>) -> Result<ContextRegion<'_, T>> {
        self.0.region(range)
    }

    /// Like [`PinnedBuffer::view`].
    pub fn view<const N: usize>(&self, layout: impl Into<Layout<N>>) -> Result<View<'_, T, N>> {
        self.0.view(layout)
    }

    /// Like [`PinnedBuffer::read`]. There is never a writer to wait for.
    #[track_caller]
    pub fn read(&self) -> Result<PinnedRead<'_, T>> {
        self.0.read()
    }

    /// Like [`PinnedBuffer::unpin`].
    pub fn unpin<M: Send + 'static>(self) -> Result<M, Refused<Self>> {
        self.0.unpin().map_err(|refused| {
            let (error, buffer) = refused.into_parts();
            Refused::new(error, Self(buffer))
        })
    }

    /// Like [`PinnedBuffer::close`].
    pub fn close(self) -> Result<()> {
        self.0.close()
    }

    pub(crate) fn operand(&self) -> Operand<'_> {
        self.0.operand()
    }
}

impl<T> fmt::Debug for PinnedSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PinnedSource").field(&self.0).finish()
    }
}
