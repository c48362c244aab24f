//! Another library's tensor, as memory of ours.

use super::element::name;
use super::{check_size, meet};
use crate::error::{brief_list, invalid};
use crate::memory::kinds::Adopted;
use crate::order::{Owner, Resource, StreamKind};
use crate::{
    ContextRegion, ContextRegionMut, Describe, DeviceBuffer, DynLayout, DynView, DynViewMut, Error,
    Fields, Refused, Result, Stream,
};
use bytemuck::Pod;
use dlpark::ffi::DLDeviceType;
use dlpark::{DlpackElement, DlpackFlags, Managed, ManagedTensorBase};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// A tensor of another library, such as PyTorch, used where it is. Its views go wherever ours do.
///
/// It is [adopted](DeviceBuffer::from_owner): the tensor's deleter runs after our last use, perhaps on a thread
/// of ours, and a drop does not wait for that. Its elements are numbers, or those of [`element`](crate::element).
///
/// ```
/// # cuda_safe_sim::install();
/// use cuda_safe::{Device, DlpackTensor, Layout, dlpark::versioned::Dlpack};
///
/// let stream = Device::get(0)?.primary_context()?.new_stream()?;
/// let columns = Layout::strided([3, 2], [1, 3]);
/// let theirs: Dlpack = stream.upload(&[1, 2, 3, 4, 5, 6])?.into_dlpack(columns, stream.clone())?;
///
/// // SAFETY: the tensor is ready on this stream, and nothing else has it.
/// let tensor = unsafe { DlpackTensor::<i32>::import(&stream, theirs) }?;
/// assert_eq!(stream.download(tensor.view()?)?, [1, 4, 2, 5, 3, 6]);
/// # tensor.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DlpackTensor<T> {
    /// From the first element to the last. What lies between the elements is not the tensor's.
    pub(crate) resource: Arc<Resource>,
    layout: DynLayout,
    _elements: PhantomData<T>,
}

crate::memory::buffer::owner!(shared [T: Pod] DlpackTensor<T>);

impl<T: Pod> Describe for DlpackTensor<T> {
    fn describe<'a>(&'a self, fields: &mut Fields<'a>) -> Result<()> {
        let refuse = |_: &mut _| Err(invalid!("pass a tensor's view or region, not the tensor"));
        fields.owned(Some(&self.resource), refuse)
    }
}

/// Fills the layout in, which has no axes yet, and returns the address and the bytes. The benchmark `torch_op`
/// rests on inlining this and `track`.
#[inline(always)]
fn inspect<T: Pod + DlpackElement, M: ManagedTensorBase>(
    stream: &Stream,
    tensor: &Managed<M>,
    layout: &mut DynLayout,
) -> Result<(u64, usize)> {
    check_size::<T>()?;
    let tensor = tensor
        .validate()
        .map_err(|error| invalid!("the tensor is malformed: {error}"))?;
    let (device, ordinal) = (tensor.device(), stream.context().device().ordinal());
    if device.device_type != DLDeviceType::CUDA || usize::try_from(device.device_id) != Ok(ordinal)
    {
        let (kind, id) = (device.device_type.0, device.device_id);
        return Err(invalid!(
            "the tensor is on DLPack's device ({kind}, {id}), and the stream on (2, {ordinal}); move it to that GPU"
        ));
    }
    if !tensor.dtype().is::<T>() {
        return Err(invalid!(
            "the tensor holds {}, not {}",
            name(tensor.dtype()),
            name(T::DTYPE)
        ));
    }
    let strides = (tensor.strides_or_compact())
        .map_err(|error| invalid!("the tensor is malformed: {error}"))?;
    for (&len, &stride) in tensor.shape().iter().zip(&*strides) {
        // An axis that is never stepped along may have any stride.
        if stride < 0 && len > 1 && tensor.num_elements() > 0 {
            return Err(invalid!(
                "the strides {} go backwards; make the tensor contiguous",
                brief_list(&strides)
            ));
        }
        layout.push(len as usize, stride.max(0) as usize);
    }
    layout.measure();
    let span = layout.axes().span(size_of::<T>())?;
    let address = match span {
        0 => 0,
        _ if tensor.data_ptr().is_null() => {
            return Err(invalid!("the tensor has elements and no memory"));
        }
        _ => (tensor.data_ptr().expose_provenance() as u64).saturating_add(tensor.byte_offset()),
    };
    Ok((address, DeviceBuffer::<T>::check_raw(address, span)?))
}

/// Returns memory that all that is on the stream has written. It takes its owner once nothing can fail.
#[inline(always)]
fn track(
    stream: &Stream,
    address: u64,
    bytes: usize,
    take_owner: impl FnOnce() -> Owner,
) -> Result<Arc<Resource>> {
    let queue = stream.enter()?;
    let real = stream.timeline();
    if queue.is_capturing() && (real.kind() == StreamKind::Recorded || real.is_captured()) {
        return Err(Error::Capture(
            "a tensor cannot be imported on a stream that we are capturing; import it before the capture",
        ));
    }
    if queue.is_capturing() || bytes == 0 {
        let resource = Resource::track(stream.context(), Adopted::default(), address, bytes);
        meet(&queue, &resource, address, bytes)?;
        if let Some(adopted) = resource.kind::<Adopted>() {
            adopted.set_owner(take_owner());
        }
        return Ok(resource);
    }
    let mut operation = queue.begin()?;
    // An event is recorded if it is ever needed, which only this thread could do for its own stream.
    operation.wants_event = queue.timeline().kind() == StreamKind::PerThread;
    Ok(
        Resource::unshared(stream.context(), Adopted::new(take_owner()), address, bytes)
            .allocated_by(&mut operation),
    )
}

impl<T: Pod + DlpackElement> DlpackTensor<T> {
    /// Takes over a tensor whose producer has made it ready on `stream`. That is DLPack's handshake: the stream
    /// is the one that was passed to `__dlpack__`, or the producer's current one. Our other streams then wait
    /// for it.
    ///
    /// # Safety
    /// - The tensor must describe initialized memory that the stream's context can use, and that stays allocated
    ///   until its deleter is called, on any thread.
    /// - Other use of its elements must be ordered against ours. What is on `stream` by now is. So is what is
    ///   queued there later, if we use the tensor on no other stream, or inside [`Stream::lend`].
    /// - A second tensor with some of the same elements counts as other use.
    /// - One that is imported in another library's capture is ordered only within that capture.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for another type of element, another device, managed memory and negative
    /// strides. [`Error::Capture`] on a stream that is being captured, unless inside [`Stream::join_capture`].
    pub unsafe fn import<M: ManagedTensorBase + 'static>(
        stream: &Stream,
        tensor: Managed<M>,
    ) -> Result<Self, Refused<Managed<M>>> {
        let is_read_only = tensor.flags().contains(DlpackFlags::READ_ONLY);
        let mut layout = DynLayout::from([]);
        let found = inspect::<T, M>(stream, &tensor, &mut layout);
        let tensor = ManuallyDrop::new(tensor);
        // SAFETY: any thread may call the deleter. The tensor is not dropped, nor returned once this has run.
        let owner =
            || unsafe { Owner::from_raw(tensor.as_ptr().cast(), |raw| M::drop_raw(raw.cast())) };
        let resource = match found.and_then(|(address, bytes)| track(stream, address, bytes, owner))
        {
            Ok(resource) => resource,
            Err(error) => return Err(Refused::new(error, ManuallyDrop::into_inner(tensor))),
        };
        resource.set_read_only(is_read_only);
        Ok(Self {
            resource,
            layout,
            _elements: PhantomData,
        })
    }
}

impl<T: Pod> DlpackTensor<T> {
    /// Returns the shape and the strides.
    pub fn layout(&self) -> &DynLayout {
        &self.layout
    }

    /// Borrows the elements for reading.
    pub fn view(&self) -> Result<DynView<'_, T>> {
        self.span().dyn_view(&self.layout)
    }

    /// Borrows the elements for writing.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a read-only tensor, and [`Error::Overlap`] for one that has an element
    /// twice, as after a broadcast.
    pub fn view_mut(&mut self) -> Result<DynViewMut<'_, T>> {
        self.span_mut()?.dyn_view_mut(&self.layout)
    }

    /// Borrows a range of the elements for reading. A kernel gets it as a plain pointer.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless the tensor is contiguous in C order. [`Error::OutOfBounds`].
    pub fn region(&self, range: impl std::ops::RangeBounds<usize>) -> Result<ContextRegion<'_, T>> {
        self.check_contiguous()?;
        self.span().slice(range)
    }

    /// Like [`region`](Self::region), for writing, which a read-only tensor refuses.
    pub fn region_mut(
        &mut self,
        range: impl std::ops::RangeBounds<usize>,
    ) -> Result<ContextRegionMut<'_, T>> {
        self.check_contiguous()?;
        self.span_mut()?.slice(range)
    }

    fn check_contiguous(&self) -> Result<()> {
        match self.layout.packed_len() == self.span().len() {
            true => Ok(()),
            false => Err(invalid!(
                "a tensor of {} is not contiguous; use its view",
                self.layout.axes()
            )),
        }
    }

    fn span(&self) -> ContextRegion<'_, T> {
        ContextRegion::new(
            &self.resource,
            self.resource.base,
            self.resource.bytes / size_of::<T>(),
        )
    }

    /// The caller must borrow `self` mutably.
    fn span_mut(&self) -> Result<ContextRegionMut<'_, T>> {
        match self.resource.is_read_only() {
            true => Err(invalid!(
                "the tensor's producer has marked it read-only; copy it with Stream::upload"
            )),
            false => Ok(ContextRegionMut::new(
                &self.resource,
                self.resource.base,
                self.span().len(),
            )),
        }
    }
}

impl<T> fmt::Debug for DlpackTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DlpackTensor")
            .field("layout", &self.layout)
            .field("context", &self.resource.context)
            .finish_non_exhaustive()
    }
}
