//! Device memory that grows in place.

use super::buffer::flat_buffer;
use super::kinds::Reserved;
use super::{SharedBuffer, set_to_zero};
use crate::driver::scope;
use crate::error::invalid;
use crate::layout::byte_len;
use crate::order::{Claim, Resource};
use crate::sync::lock;
use crate::view::{ContextRegion, ContextRegionMut, Operand, View, ViewMut};
use crate::{Error, Layout, Result, Stream};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

const GROWS_IN_CAPTURE: &str = "a growable buffer cannot be made or grown on a stream that is being captured; do that before or after the capture";

const SHRINKS_IN_CAPTURE: &str = "a buffer cannot shrink while the graph that this thread is capturing uses the \
    part that would go; no call to Capture::add_stream records this, so make it before or after the capture";

/// Device memory that grows without moving: the GPU's `Vec<T>`.
///
/// It reserves addresses for its largest size, and takes memory only for its length. Growing copies nothing,
/// and graphs and shared handles stay valid. A drop blocks until its last use has finished.
///
/// A captured launch or loan that is given the whole buffer may use all the elements that it has at each replay.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut cache = stream.zeroed_growable::<u32>(2, 1 << 28)?;
/// stream.fill(&mut cache, 7)?;
///
/// cache.grow(&stream, 3)?;
/// assert_eq!(stream.download(&cache)?, [7, 7, 0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct GrowableBuffer<T> {
    pub(crate) resource: Arc<Resource>,
    len: usize,
    _elements: PhantomData<T>,
}

flat_buffer!(GrowableBuffer, can_grow: true);

impl Stream {
    /// Allocates `len` zeroed elements, which can grow to at least `max_len`, or as far as the GPU has memory.
    ///
    /// # Errors
    /// As for [`GrowableBuffer::grow`]. [`Error::Driver`] on a GPU without virtual memory.
    #[doc(alias("cuMemAddressReserve", "cuMemCreate", "cuMemMap"))]
    pub fn zeroed_growable<T: Pod>(&self, len: usize, max_len: usize) -> Result<GrowableBuffer<T>> {
        let (queue, context) = (self.enter()?, self.context());
        queue.refuse_in_capture(GROWS_IN_CAPTURE)?;
        let bytes = byte_len::<T>(len)?;
        if len > max_len {
            return Err(invalid!(
                "a length of {len} is more than the maximum of {max_len}"
            ));
        }
        let most = (max_len.saturating_mul(size_of::<T>())).min(context.limits().memory);
        let reserve = || Reserved::track(context, most, queue.current());
        let mut buffer = GrowableBuffer::new(context.with_room(Some(bytes), reserve)?, 0);
        drop(queue);
        buffer.grow(self, len).map(|()| buffer)
    }
}

impl<T: Pod> GrowableBuffer<T> {
    pub(crate) fn reserved(&self) -> Result<&Reserved> {
        Reserved::of(&self.resource)
    }

    fn check_not_captured(&self, bytes: Range<usize>) -> Result<()> {
        let address = self.resource.base + bytes.start as u64;
        Claim::writing(&self.resource, address, bytes.len()).check_not_captured()
    }

    /// Sets mapped bytes to zero after their last use, and waits for that, since no importer could.
    pub(crate) fn wipe(&self, bytes: Range<usize>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let address = self.resource.base + bytes.start as u64;
        self.context().outside_capture(|stream| {
            set_to_zero(&stream.enter()?, &self.resource, address, bytes.len())?;
            stream.synchronize()
        })
    }

    /// Returns the length that its addresses have room for.
    pub fn max_len(&self) -> usize {
        self.resource.bytes / size_of::<T>()
    }

    /// Returns how many bytes of the GPU's memory it holds. That is its size, rounded up to the GPU's pages
    /// (usually 2 MiB), and what [`shrink`](Self::shrink) or a failed `grow` could not give back.
    pub fn held_bytes(&self) -> Result<usize> {
        self.context().check()?;
        Ok(self.reserved()?.mapped())
    }

    /// Makes it `len` elements long, unless it is longer. The new ones are set to zero on `stream`. It waits for
    /// the GPU only when memory is short, and a failure leaves the length and the elements as they were.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], also for more than the GPU has;
    /// [`Error::InvalidArgument`] for any other length beyond
    /// [`max_len`](Self::max_len), or a stream of another context;
    /// [`Error::Capture`] if the stream is being captured, or if an open capture of this
    /// thread has been given the whole buffer.
    pub fn grow(&mut self, stream: &Stream, len: usize) -> Result<()> {
        let (queue, context) = (stream.enter()?, self.context());
        queue.refuse_in_capture(GROWS_IN_CAPTURE)?;
        if context != stream.context() {
            context.check()?;
            return Err(invalid!(
                "a buffer grows only on a stream of its own context"
            ));
        }
        let (old, new) = (byte_len::<T>(self.len)?, byte_len::<T>(len)?);
        if new > old {
            self.check_not_captured(old..new)?;
            context.with_room(Some(new), || match new <= self.resource.bytes {
                true => self.reserved()?.map_up_to(&self.resource, new),
                false => Err(invalid!(
                    "cannot grow to {len} elements, as it was made with room for {}",
                    self.max_len()
                )),
            })?;
            set_to_zero(
                &queue,
                &self.resource,
                self.resource.base + old as u64,
                new - old,
            )?;
        }
        self.len = self.len.max(len);
        Ok(())
    }

    /// Makes it `len` elements long, unless it is shorter.
    ///
    /// Memory goes back to the GPU in the pieces in which it was added: one for each `grow`, and for each
    /// 512 MiB of that. If a whole piece lies beyond `len`, the call waits for the buffer's last use. It also
    /// waits to set elements to zero that have been added to an exported piece since its export.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] while a graph, a shared handle, an export or a
    /// loan reaches beyond `len`; [`Error::Capture`] if an open capture of this thread
    /// uses elements beyond it.
    #[doc(alias = "cuMemUnmap")]
    pub fn shrink(&mut self, len: usize) -> Result<()> {
        let _current = self.context().enter()?;
        scope::check_may_block()?;
        let len = len.min(self.len);
        let bytes = byte_len::<T>(len)?;
        let old = byte_len::<T>(self.len)?;
        if bytes < old && self.check_not_captured(bytes..old).is_err() {
            return Err(Error::Capture(SHRINKS_IN_CAPTURE));
        }
        if self
            .resource
            .is_held_from(self.resource.base + bytes as u64)
        {
            return Err(invalid!(
                "a buffer cannot shrink to {len} elements while a graph, a shared handle, an export or a loan \
                 holds more; drop those first"
            ));
        }
        let exported = lock(&self.reserved()?.exported_rest).clone();
        self.wipe(exported.start.max(bytes)..exported.end.min(old))?;
        if self.reserved()?.has_mapping_after(bytes) {
            self.resource.wait_until_unused()?;
        }
        self.len = len;
        // SAFETY: the last use of what lies beyond has finished, and nothing can name it any more.
        unsafe { self.reserved()?.keep_only(&self.resource, bytes) }
    }

    /// Returns a handle to a range of the elements, which stays valid as the buffer grows. It and all its parts
    /// keep the buffer from shrinking into that range. The ordering is switched on.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    pub fn share(&self, range: impl RangeBounds<usize>) -> Result<SharedBuffer<T>> {
        self.context().check()?;
        let mut part = SharedBuffer::new(self.resource.clone(), self.len).slice(range)?;
        let end = part.as_raw() + (part.len() * size_of::<T>()) as u64;
        part.hold = Some(Arc::new(self.reserved()?.holds.up_to(end)));
        // SAFETY: switching it on asks nothing.
        unsafe { self.resource.set_ordering(true) };
        Ok(part)
    }
}
