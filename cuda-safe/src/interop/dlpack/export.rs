//! Memory of ours, as another library's tensor.

use super::{check_size, meet};
#[cfg(doc)]
use crate::Error;
use crate::driver::scope::{self, report};
use crate::error::invalid;
use crate::layout::Footprint;
use crate::order::{Hold, Resource, StreamKind};
use crate::{ContextRegion, DeviceBuffer, DynLayout, Refused, Result, SharedBuffer, Stream};
use bytemuck::Pod;
use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackElement, Managed, ManagedTensorBase};
use std::sync::Arc;

/// Memory that a consumer has, with the stream on which it may have work.
struct Given {
    resource: Arc<Resource>,
    _hold: Option<Arc<Hold>>,
    bytes: Footprint,
    stream: Arc<Stream>,
}

/// What the deleter drops.
struct Consumer(Option<Given>);

impl Given {
    /// Lets go of the memory, behind all that is on the stream.
    fn take_back(self) {
        // SAFETY: `self` has a handle to the stream.
        match unsafe {
            (self.stream.timeline()).note_write(self.stream.context(), &self.resource, &self.bytes)
        } {
            Ok(true) => self.stream.release_parked(),
            // No event can be recorded for the free until that capture has ended.
            Ok(false) => self.stream.park(self.resource),
            Err(error) if error.is_fatal() => {}
            Err(error) => {
                report!(
                    Warn,
                    "leaking an exported tensor that may be in use: {error}"
                );
                std::mem::forget((self.resource, self._hold));
            }
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let Some(given) = self.0.take() else { return };
        let contexts = [given.stream.context(), &given.resource.context];
        let is_in_callback = scope::closure() == Some(scope::Closure::Callback);
        let reset_delays =
            is_in_callback.then(|| contexts.map(|context| context.liveness().delay_reset()));
        scope::run_or_defer(|| {
            given.take_back();
            drop(reset_delays);
        });
    }
}

/// `resource` and `hold` must be those of `elements`.
fn export<T: Pod + DlpackElement, M: ManagedTensorBase>(
    (resource, hold): (&Arc<Resource>, Option<Arc<Hold>>),
    elements: ContextRegion<'_, T>,
    layout: DynLayout,
    stream: Arc<Stream>,
) -> Result<Managed<M>> {
    check_size::<T>()?;
    layout.axes().check_fits(elements.len(), size_of::<T>())?;
    if elements.is_pinned() {
        return Err(invalid!("only device memory can be exported as a tensor"));
    }
    let metadata = Dynamic::new(layout.shape(), layout.strides()).prepare_as::<M>();
    let metadata =
        metadata.map_err(|error| invalid!("DLPack cannot describe {}: {error}", layout.axes()))?;
    // The deleter may run on any thread. The legacy stream is ordered with the per-thread streams of all.
    let stream = match stream.timeline().kind() {
        StreamKind::PerThread => Arc::new(stream.context().legacy_stream()?),
        _ => stream,
    };
    let (address, bytes) = (
        elements.as_raw(),
        layout.axes().span(size_of::<T>())? * size_of::<T>(),
    );
    let queue = stream.enter()?;
    meet(&queue, resource, address, bytes)?;
    if !queue.is_capturing() {
        stream.release_parked();
    }
    drop(queue);
    let given = (bytes > 0).then(|| Given {
        resource: resource.clone(),
        _hold: hold,
        bytes: Footprint::range(address..address + bytes as u64),
        stream,
    });
    let mut tensor = metadata.initialize(Box::new(Consumer(given)));
    // `dlpack.h` asks for null where there is no element.
    let data = if bytes == 0 { 0 } else { address as usize };
    tensor.set_data(std::ptr::with_exposed_provenance_mut(data));
    tensor.set_dtype(T::DTYPE).set_device(DLDevice {
        device_type: DLDeviceType::CUDA,
        device_id: elements.context().device().ordinal() as i32,
    });
    // SAFETY: the layout lies within the memory, which the tensor keeps.
    Ok(unsafe { tensor.finish() })
}

impl<T: Pod + DlpackElement> DeviceBuffer<T> {
    /// Gives the buffer to another library, as a tensor with this layout. There is an example at
    /// [`DlpackTensor`](crate::DlpackTensor).
    ///
    /// `stream` is the consumer's: the one that it passed to `__dlpack__`, or its current one. That stream waits
    /// for our work on the buffer. When the tensor's deleter is called, the buffer is freed behind all that is on
    /// the stream by then. That drop blocks as any does: never, for pool memory. If the stream is being captured,
    /// the free waits for the next export or deleter on it, or for its drop.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the layout does not fit. [`Error::InvalidArgument`] while a graph, an export or
    /// a loan holds the buffer: use [`SharedBuffer::to_dlpack`] then.
    pub fn into_dlpack<M: ManagedTensorBase>(
        self,
        layout: impl Into<DynLayout>,
        stream: impl Into<Arc<Stream>>,
    ) -> Result<Managed<M>, Refused<Self>> {
        let (this, layout, stream) = (self.with_ordering(), layout.into(), stream.into());
        (this.resource.check_sole())
            .and_then(|()| export((&this.resource, None), this.region(..)?, layout, stream))
            .map_err(|error| Refused::new(error, this))
    }
}

impl<T: Pod + DlpackElement> SharedBuffer<T> {
    /// Like [`DeviceBuffer::into_dlpack`], for memory that we go on using, or that a graph does.
    ///
    /// # Safety
    /// Until the tensor's deleter has returned, the consumer's use of the elements must be ordered against our
    /// later use: queued on the same stream, or inside [`Stream::lend`]. A deleter that is called in a host
    /// callback or inside `lend` takes effect later, and does not count.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the layout does not fit. [`Error::InvalidArgument`] for pinned memory.
    pub unsafe fn to_dlpack<M: ManagedTensorBase>(
        &self,
        layout: impl Into<DynLayout>,
        stream: impl Into<Arc<Stream>>,
    ) -> Result<Managed<M>> {
        export(
            (&self.resource, self.hold.clone()),
            self.region(..)?,
            layout.into(),
            stream.into(),
        )
    }
}
