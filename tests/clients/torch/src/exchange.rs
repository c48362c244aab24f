//! Python's side of DLPack: PyTorch's current stream, tensors that arrive, and tensors that leave.

use cuda_safe::{
    Context, Device, DlpackTensor, DynLayout, Error, Pod, Refused, Result, SharedBuffer, Stream,
};
use dlpark::DlpackElement;
use dlpark::ffi::{DLDataType, DLDevice};
use dlpark::python::consumer::stream::cuda;
use dlpark::python::{DlpackStream, ImportedDlpack, StreamArg, from_dlpack};
use dlpark::versioned::Dlpack;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

/// The handle of the legacy stream, which PyTorch also calls 0.
const LEGACY: usize = 1;
/// What a consumer passes for a stream if it orders its own work.
const DO_NOT_SYNCHRONIZE: isize = -1;

pub fn raise(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// The client uses the first GPU only.
pub fn context() -> Result<Context> {
    Ok(stream(LEGACY)?.context().clone())
}

/// Borrows a stream of PyTorch's. The handles are kept, since making one costs more than an operation.
fn stream(raw: usize) -> Result<Arc<Stream>> {
    static KNOWN: Mutex<BTreeMap<usize, Arc<Stream>>> = Mutex::new(BTreeMap::new());
    let (raw, mut known) = (
        raw.max(LEGACY),
        KNOWN.lock().expect("nothing panics under it"),
    );
    if let Some(stream) = known.get(&raw) {
        return Ok(stream.clone());
    }
    // SAFETY: PyTorch never destroys its streams.
    let new = Arc::new(unsafe { Stream::from_raw(&Device::get(0)?.primary_context()?, raw as _) }?);
    known.insert(raw, new.clone());
    Ok(new)
}

/// Tells a producer where we will use its tensor.
struct Handshake(usize);

// SAFETY: it names the stream on which the tensor is imported.
unsafe impl DlpackStream for Handshake {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(cuda(self.0 as _))
    }

    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        Ok(producer as usize == self.0)
    }
}

/// A tensor that is ready on the operation's stream.
pub struct Input(ImportedDlpack);

impl Input {
    pub fn dtype(&self) -> Result<DLDataType> {
        Ok(self.0.validate().map_err(Error::other)?.dtype())
    }

    /// `stream` must be the operation's.
    pub fn import<T: Pod + DlpackElement>(self, stream: &Stream) -> Result<DlpackTensor<T>> {
        // SAFETY: the handshake has been made, and we use the tensor on that one stream, like any of PyTorch's operations.
        unsafe {
            match self.0 {
                ImportedDlpack::Legacy(tensor) => {
                    DlpackTensor::import(stream, tensor).map_err(Refused::into_error)
                }
                ImportedDlpack::Versioned(tensor) => {
                    DlpackTensor::import(stream, tensor).map_err(Refused::into_error)
                }
            }
        }
    }
}

/// Runs `work` on PyTorch's current stream, as a part of its capture if there is one.
pub fn operation<const N: usize, R>(
    tensors: [&Bound<PyAny>; N],
    work: impl FnOnce(&Stream, [Input; N]) -> Result<R>,
) -> PyResult<R> {
    let current = tensors[0]
        .py()
        .import("torch.cuda")?
        .call_method0("current_stream")?;
    let raw: usize = current.getattr("cuda_stream")?.extract()?;
    let inputs = tensors
        .iter()
        .map(|tensor| from_dlpack(tensor.as_borrowed(), Some(&Handshake(raw)), None).map(Input));
    let inputs = inputs
        .collect::<PyResult<Vec<_>>>()?
        .try_into()
        .ok()
        .expect("there are N");
    let stream = stream(raw).map_err(raise)?;
    // SAFETY: all that `work` touches is PyTorch's or goes to it, so its user orders the replays.
    unsafe { stream.join_capture(None, || work(&stream, inputs)) }.map_err(raise)
}

/// A result of ours, for `torch.from_dlpack`.
#[pyclass(frozen)]
pub struct Output {
    /// Where its first element is.
    #[pyo3(get)]
    address: u64,
    /// The stream on which it was made.
    made_on: usize,
    export: Box<dyn Fn(Arc<Stream>) -> Result<Dlpack> + Send + Sync>,
}

impl Output {
    pub fn new<T: Pod + DlpackElement + Send + Sync>(
        stream: &Stream,
        buffer: SharedBuffer<T>,
        layout: DynLayout,
    ) -> Self {
        Self {
            address: buffer.as_raw(),
            made_on: stream.as_raw() as usize,
            // SAFETY: we make no later use of it.
            export: Box::new(move |stream| unsafe { buffer.to_dlpack(&layout, stream) }),
        }
    }
}

#[pymethods]
impl Output {
    fn __dlpack_device__(&self) -> (i32, i32) {
        (2, 0)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__(
        &self,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Dlpack> {
        if max_version.is_none()
            || dl_device.is_some_and(|device| device != (2, 0))
            || copy == Some(true)
        {
            return Err(PyBufferError::new_err(
                "only DLPack 1, on the same GPU and with no copy",
            ));
        }
        let theirs = match stream {
            None => LEGACY,
            // The stream that made it has nothing to wait for.
            Some(DO_NOT_SYNCHRONIZE) => self.made_on,
            Some(raw) => raw as usize,
        };
        let theirs = self::stream(theirs).map_err(raise)?;
        // SAFETY: as in `operation`.
        unsafe { theirs.join_capture(None, || (self.export)(theirs.clone())) }.map_err(raise)
    }
}
