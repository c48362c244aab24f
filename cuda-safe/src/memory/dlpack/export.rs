//! Memory of ours, as another library's tensor.

use super::{check_size, meet};
use crate::driver::retry_once;
use crate::driver::scope::{self, report};
use crate::error::invalid;
use crate::order::{Hold, Resource};
use crate::{ContextRegion, DeviceBuffer, DynLayout, Error, Refused, Result, SharedBuffer, Stream};
use bytemuck::Pod;
use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackElement, Managed, ManagedTensorBase};
use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

/// Memory that a consumer has, with the stream on which it may have work.
struct Given {
    resource: Arc<Resource>,
    _hold: Option<Arc<Hold>>,
    address: u64,
    bytes: usize,
    stream: Arc<Stream>,
}

/// What the deleter drops.
struct Consumer(Option<Given>);

thread_local! {
    /// What has come back while its stream was being captured. It is leaked when the thread ends.
    static PARKED: ManuallyDrop<RefCell<Vec<Given>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

impl Given {
    /// Returns whether the stream is being captured.
    fn meet(&self) -> Result<bool> {
        let queue = self.stream.enter()?;
        meet(&queue, &self.resource, self.address, self.bytes).map(|()| queue.is_capturing())
    }

    /// Lets go of the memory, behind all that is on the stream. Returns whether a capture was not in the way.
    fn take_back(self) -> bool {
        let met = retry_once(|| match self.stream.is_capturing()? {
            true => Ok(true),
            false => self.meet(),
        });
        match met {
            Ok(true) | Err(Error::Capture(_) | Error::Lent) => {
                PARKED.with(|parked| parked.borrow_mut().push(self));
                return false;
            }
            Ok(false) => {}
            Err(error) if error.is_fatal() => {}
            Err(error) => {
                report!(
                    Warn,
                    "leaking an exported tensor that may be in use: {error}"
                );
                mem::forget(self);
            }
        }
        true
    }
}

fn take_back_parked() {
    for given in PARKED.with(|parked| parked.take()) {
        given.take_back();
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let Some(given) = self.0.take() else { return };
        scope::run_or_defer(|| {
            if given.take_back() {
                take_back_parked();
            }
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
    let given = Given {
        resource: resource.clone(),
        _hold: hold,
        address: elements.as_raw(),
        bytes: layout.axes().span(size_of::<T>())? * size_of::<T>(),
        stream,
    };
    if !given.meet()? {
        take_back_parked();
    }
    let mut tensor = metadata.initialize(Box::new(Consumer(Some(given))));
    tensor.set_data(std::ptr::with_exposed_provenance_mut(
        elements.as_raw() as usize
    ));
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
    /// the stream by then. The host waits for neither.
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
    /// Until the tensor's deleter is called, the consumer's use of the elements must be ordered against our
    /// later use: queued on the same stream, or inside [`Stream::lend`].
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
