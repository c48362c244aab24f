//! Device memory that comes from a raw address, or leaves as one.

use crate::driver::is_address;
use crate::error::invalid;
use crate::layout::byte_len;
use crate::memory::DeviceBuffer;
use crate::memory::kinds::{Adopted, Borrowed, Empty, Plain};
use crate::memory::pool::{Pooled, count_as_freed};
use crate::order::{Owner, Resource};
use crate::{Context, Refused, Result};
use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

impl<T: Pod> DeviceBuffer<T> {
    /// Borrows device memory that another library allocated. It is never freed by this crate, and
    /// the drop blocks until our last use of it has finished.
    ///
    /// # Safety
    /// - `address` must point to `len` initialized elements on the GPU of `context`, in memory of
    ///   that context or of a pool.
    /// - They must stay allocated until the result, and every graph that used it, has been dropped
    ///   outside a host callback and outside [`Stream::lend`](crate::Stream::lend).
    /// - Until then, all other use of them must be ordered against ours: queued inside
    ///   [`Stream::lend`](crate::Stream::lend), or finished before ours is queued. A second
    ///   `DeviceBuffer` for the same bytes counts as other use.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for an address that is null, misaligned, or no
    /// pointer at all.
    pub unsafe fn from_raw(context: &Context, address: CUdeviceptr, len: usize) -> Result<Self> {
        context.check()?;
        let bytes = Self::check_raw(address, len)?;
        Ok(Self::new(
            Resource::track(context, Borrowed, address, bytes),
            len,
        ))
    }

    /// Takes over device memory that another library allocated, and that dropping `owner` frees.
    ///
    /// `owner` is dropped once the result and every graph that used it have been dropped, and our last use
    /// has finished. A drop does not wait for that, so `owner` may be dropped on a thread of ours.
    /// [`close`](Self::close) waits. After a reset it is still dropped, and must know that its address may
    /// be stale. After a fault or a fork it may be leaked.
    ///
    /// Since dropping `owner` runs your code, mind these cases:
    ///
    /// - It waits for our captures that are open in the context when the buffer is dropped. A drop that synchronizes the
    ///   context can still end a capture that begins later, or another library's.
    /// - A drop that blocks holds up the other owners of that context, and [`Device::reset`](crate::Device::reset). So do not
    ///   reset while you hold a lock that it takes, such as Python's.
    /// - An owner that is still waiting when the process exits is never dropped.
    ///
    /// # Safety
    /// - `address` must point to `len` initialized elements that the kernels of `context` can read and write,
    ///   on its GPU.
    /// - They must stay allocated until `owner` is dropped, or `context` is reset. We keep the context alive
    ///   as long, unless it is a borrowed one.
    /// - Until then, all other use of them must be ordered against ours, as for [`from_raw`](Self::from_raw).
    ///
    /// # Errors
    /// As for [`from_raw`](Self::from_raw). `owner` is then dropped.
    pub unsafe fn from_owner(
        context: &Context,
        address: CUdeviceptr,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        context.check()?;
        let bytes = Self::check_raw(address, len)?;
        Ok(Self::new(
            Resource::track(context, Adopted::new(Owner::new(owner)), address, bytes),
            len,
        ))
    }

    /// Waits for the buffer's last use, and gives its memory away. The caller frees it with `cuMemFree`, or
    /// from a pool also with `cuMemFreeAsync`. An empty buffer gives 0. A borrowed one stays its lender's to free.
    ///
    /// The address stays valid until it is freed, or the device is reset. Plain memory would end with its
    /// [`context`](Self::context), so a context whose last handle is dropped before that free stays for good.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) while a graph, an export or a loan holds it,
    /// and for memory that no address can free: adopted, imported, or allocated in a capture.
    /// [`Error::Capture`](crate::Error::Capture) if an open capture of this thread uses it.
    pub fn into_raw(self) -> Result<CUdeviceptr, Refused<Self>> {
        match self.prepare_to_leave() {
            Ok(()) => Ok(Resource::abandon(self.resource)),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    fn prepare_to_leave(&self) -> Result<()> {
        let (memory, current) = (&self.resource, self.context().enter()?);
        let is_own = memory.kind::<Plain>().is_some() || memory.kind::<Pooled>().is_some();
        if !is_own && memory.kind::<Borrowed>().is_none() && memory.kind::<Empty>().is_none() {
            return Err(invalid!(
                "memory that was adopted, imported or allocated in a capture cannot be freed by its address; \
                 copy it with Stream::upload, and give the copy away"
            ));
        }
        memory.check_sole()?;
        memory.wait_until_unused()?;
        if memory.kind::<Plain>().is_some() {
            self.context().outlive(memory.base, &current)?;
        }
        if memory.kind::<Pooled>().is_some() {
            count_as_freed(self.context(), memory.bytes);
        }
        Ok(())
    }

    /// Returns the size in bytes.
    #[inline]
    pub(crate) fn check_raw(address: CUdeviceptr, len: usize) -> Result<usize> {
        let bytes = byte_len::<T>(len)?;
        let fits = address.checked_add(bytes as u64).is_some() && (is_address(address) || len == 0);
        if !fits || !address.is_multiple_of(align_of::<T>() as u64) {
            let align = align_of::<T>();
            return Err(invalid!(
                "{address:#x} cannot be the address of {bytes} bytes that are aligned to {align}"
            ));
        }
        Ok(bytes)
    }
}
