//! Allocating device memory.

use super::{DeviceBuffer, pool};
use crate::driver::{call, fetch};
use crate::layout::byte_len;
use crate::order::{Claim, Mode, Origin, Place, Purpose, Resource};
use crate::stream::Queue;
use crate::{Context, Error, Result, Stream};
use bytemuck::Pod;
use std::sync::Arc;

pub(super) const ALLOCATES_IN_CAPTURE: &str =
    "memory cannot be allocated during a capture; allocate it before";

impl Stream {
    /// Allocates `len` elements and sets them to zero, in stream order, without blocking the host.
    ///
    /// The memory comes from the context's [`Pool`](crate::Pool) where the GPU has pools.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`]; [`Error::InvalidArgument`] if the size overflows; [`Error::Capture`]
    /// if the stream is being captured.
    #[doc(alias("cuMemAllocAsync", "cuMemAllocFromPoolAsync", "alloc_zeros"))]
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Origin::Pool, true)
    }

    /// Like [`zeroed`](Self::zeroed), with plain `cuMemAlloc` memory, which CUDA-aware MPI and IPC
    /// need. Allocating it is slow, and dropping it blocks until the context is idle.
    #[doc(alias = "cuMemAlloc")]
    pub fn zeroed_plain<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Origin::Plain, true)
    }

    /// Like [`zeroed`](Self::zeroed), without the zeroing.
    ///
    /// # Safety
    /// No element may be read, by a copy or by a kernel, before it has been written.
    pub unsafe fn uninit<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        self.allocate(len, Origin::Pool, false)
    }

    fn allocate<T: Pod>(&self, len: usize, origin: Origin, zero: bool) -> Result<DeviceBuffer<T>> {
        let bytes = byte_len::<T>(len)?;
        let queue = self.enter()?;
        queue.refuse_in_capture(ALLOCATES_IN_CAPTURE)?;
        if bytes == 0 {
            return Ok(DeviceBuffer::new(
                Resource::empty(self.context(), Place::Device(Origin::Plain)),
                0,
            ));
        }
        let resource = with_room(self.context(), bytes, || match origin {
            Origin::Pool if self.context().limits().has_pools => pool::allocate(&queue, bytes),
            _ => allocate_plain(&queue, bytes),
        })?;
        // The allocation is itself a write in stream order. A new tracker has no wait that could fail.
        let purpose = if zero {
            Purpose::Initialize
        } else {
            Purpose::Plain
        };
        let footprint =
            crate::layout::Footprint::range(resource.base..resource.base + bytes as u64);
        queue.ordered(
            &[Claim {
                resource: &resource,
                mode: Mode::Write,
                footprint,
            }],
            purpose,
            |_| match zero {
                // SAFETY: these are the bytes that were just allocated, in this stream's order.
                true => unsafe { call!(cuMemsetD8Async(resource.base, 0, bytes, queue.raw())) },
                false => Ok(()),
            },
        )?;
        Ok(DeviceBuffer::new(resource, len))
    }
}

fn allocate_plain(queue: &Queue<'_>, bytes: usize) -> Result<Arc<Resource>> {
    // SAFETY: the context is current.
    let address = unsafe { fetch!(|out| cuMemAlloc_v2(out, bytes)) }?;
    Ok(Resource::track(
        queue.stream().context(),
        Place::Device(Origin::Plain),
        address,
        move |current| {
            // SAFETY: the context is alive, so the address is still this allocation, and no work uses it.
            current.map_or(Ok(()), |_| unsafe { call!(cuMemFree_v2(address)) })
        },
    ))
}

/// Runs an allocation, and once more after emptying our pools on that GPU if memory is short.
pub(super) fn with_room<T>(
    context: &Context,
    bytes: usize,
    mut allocate: impl FnMut() -> Result<T>,
) -> Result<T> {
    // A pool would take all the memory that there is before it gave up.
    if bytes > context.limits().memory {
        return Err(Error::OutOfMemory {
            call: "a device allocation",
            bytes: Some(bytes),
        });
    }
    match allocate() {
        Err(Error::OutOfMemory { .. }) => {}
        other => return other,
    }
    for sibling in context.siblings() {
        if let Err(error) = sibling.pool().trim() {
            log::debug!("could not trim the pool of {sibling:?}: {error}");
        }
    }
    allocate().map_err(|error| match error {
        Error::OutOfMemory { call, .. } => Error::OutOfMemory {
            call,
            bytes: Some(bytes),
        },
        other => other,
    })
}
