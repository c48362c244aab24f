//! Pinned host memory.

mod guard;
mod own;
mod pages;
mod pool;
mod source;

pub use guard::{PinnedRead, PinnedWrite};
pub use own::Pinnable;
pub(crate) use pages::Pages;
pub use pool::PinnedPool;
pub use source::PinnedSource;

use super::buffer::flat_buffer;
use super::kinds::Empty;
use crate::driver::scope;
use crate::layout::byte_len;
use crate::order::{Resource, Storage};
use crate::view::{ContextRegion, ContextRegionMut, Operand, View, ViewMut};
use crate::{Context, Layout, Result};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

/// Page-locked host memory, which the GPU copies at full speed while the host goes on.
///
/// Kernels can use it too. The host reads and writes it through guards, which first wait for the GPU
/// work that they conflict with. Its [regions](ContextRegion::read) have guards for a part, and guards
/// that do not block. A guard that is forgotten stays in force, as that of a `RefCell` does. It is cached, not write-combined. A drop does not block: the memory goes to the
/// context's [`PinnedPool`]. `close` waits for its last use, and gives it back to the system.
/// [`Context::pin`] makes one of the caller's own memory.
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
    /// [`Error::Capture`](crate::Error::Capture) after [`refuse_other_work`](crate::Capture::refuse_other_work);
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
        Ok(PinnedBuffer::new(
            pool::allocate(self, bytes, &current)?,
            len,
        ))
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Waits until no GPU work is writing the buffer, and lets the host read it.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) for a conflict with this thread's open capture.
    #[track_caller]
    pub fn read(&self) -> Result<PinnedRead<'_, T>> {
        self.whole().read()
    }

    /// Waits until no GPU work is using the buffer, and lets the host write it.
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) for a conflict with this thread's open capture.
    #[track_caller]
    pub fn write(&mut self) -> Result<PinnedWrite<'_, T>> {
        self.region_mut(..)?.write()
    }
}
