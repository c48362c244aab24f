//! A library that takes memory as cudarc's wrappers do.

use crate::common::PTX;
pub use crate::rig::{LEN, Rig, SLOW};
use cuda_safe::{DeviceBuffer, Stream};
use cuda_safe_cudarc::Bridge;
use cudarc::driver::{
    CudaFunction, CudaStream, DevicePtr, DevicePtrMut, DriverError, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use std::sync::Arc;

/// A handle, which has a stream as `CudaBlas` does.
pub struct Library {
    pub stream: Arc<CudaStream>,
    copy: CudaFunction,
}

impl Library {
    pub fn on(stream: &Arc<CudaStream>) -> Result<Self, DriverError> {
        let module = stream.context().load_module(Ptx::from_src(PTX))?;
        Ok(Self {
            stream: stream.clone(),
            copy: module.load_function("copy_u32")?,
        })
    }

    /// Ends the handle, and returns what a graph needs of it.
    pub fn into_kernel(self) -> CudaFunction {
        self.copy.clone()
    }

    /// Copies all of `from`, after [`SLOW`].
    pub fn copy(
        &self,
        to: &mut impl DevicePtrMut<u32>,
        from: &impl DevicePtr<u32>,
    ) -> Result<(), DriverError> {
        assert_eq!((to.len(), from.len()), (LEN, LEN));
        let (from, _read) = from.device_ptr(&self.stream);
        let (to, _written) = to.device_ptr_mut(&self.stream);
        // SAFETY: the traits have given both.
        unsafe { self.copy_raw(to, from) }
    }

    /// # Safety
    /// Both must be [`LEN`] elements that this stream may use.
    pub unsafe fn copy_raw(&self, to: u64, from: u64) -> Result<(), DriverError> {
        let (len, delay) = (LEN as u64, SLOW.as_nanos() as u64);
        let mut launch = self.stream.launch_builder(&self.copy);
        launch.arg(&to).arg(&from).arg(&len).arg(&delay);
        let config = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: these are the kernel's parameters.
        unsafe { launch.launch(config) }.map(drop)
    }
}

impl Drop for Library {
    /// cudarc unloads a module without waiting for its kernels.
    fn drop(&mut self) {
        self.stream.synchronize().expect("the stream is alive");
    }
}

/// The three ways to lend.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Closure,
    Loan,
    OrderedLoan,
}

pub const FORMS: [Form; 3] = [Form::Closure, Form::Loan, Form::OrderedLoan];

impl Form {
    /// Has the library copy a buffer.
    pub fn copy(
        self,
        bridge: &Bridge,
        library: &Library,
        memory: (&mut DeviceBuffer<u32>, &DeviceBuffer<u32>),
    ) -> cuda_safe::Result<()> {
        // SAFETY: the library stays within the slices and queues at once, and its stream outlives this call.
        let copied = unsafe {
            match self {
                Self::Closure => {
                    bridge.lend(memory, |(mut to, from)| library.copy(&mut to, &from))?
                }
                Self::Loan | Self::OrderedLoan => {
                    let mut loan = match self {
                        Self::Loan => bridge.loan(memory),
                        _ => bridge.ordered_loan(memory),
                    }?;
                    let (mut to, from) = loan.slices();
                    library.copy(&mut to, &from)
                }
            }
        };
        copied.map_err(cuda_safe::Error::other)
    }
}

pub fn buffers<const N: usize>(stream: &Stream) -> [DeviceBuffer<u32>; N] {
    [(); N].map(|()| stream.zeroed(LEN).unwrap())
}
