//! The built-in kernels, for what the copy engines do slowly.
//!
//! The methods of [`Kernels`] need all memory within reach of the stream.

mod lists;

use crate::context::{Current, Extension};
use crate::copy::plan::kernel::{self as select, Launch, MAX_RANK, NAMES, VALUE_BYTES};
use crate::copy::transfer::Transfer;
use crate::driver::scope::report;
use crate::driver::{Handle, call, fetch};
use crate::layout::Geometry;
use crate::order::Queue;
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use cuda_sys::{CUfunc_st, CUmod_st, CUresult, CUstream};
use std::ptr;
use std::sync::OnceLock;

/// Made from `kernels.cu` by `cargo xtask kernels`.
const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The failures to load that another attempt would only repeat.
const HOPELESS: [CUresult; 5] = [
    CUresult::CUDA_ERROR_INVALID_PTX,
    CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
    CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED,
];

pub(in crate::copy) struct Kernels {
    module: Handle<CUmod_st>,
    functions: Vec<Handle<CUfunc_st>>,
    multiprocessors: u32,
}

#[derive(Default)]
struct Loaded {
    /// `None` where this driver or GPU cannot run them.
    kernels: OnceLock<Option<Kernels>>,
    loading: Mutex<()>,
}

impl Extension for Loaded {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        match (self.kernels.take().flatten(), current) {
            // SAFETY: the module is ours, its context is alive, and our work has finished.
            (Some(kernels), Some(_)) => unsafe { call!(cuModuleUnload(kernels.module.0)) },
            _ => Ok(()),
        }
    }
}

/// Returns the kernels of the stream's context. The first use loads them, which waits for running
/// kernels, so it must come before any lock is taken.
#[inline]
pub(in crate::copy) fn load<'a>(queue: &Queue<'a>) -> Option<&'a Kernels> {
    let loaded = queue.context().extension::<Loaded>();
    loaded
        .kernels
        .get()
        .or_else(|| loaded.load(queue.context()))?
        .as_ref()
}

#[inline]
pub(in crate::copy) fn if_loaded(context: &Context) -> Option<&Kernels> {
    context.extension::<Loaded>().kernels.get()?.as_ref()
}

impl Loaded {
    #[cold]
    fn load(&self, context: &Context) -> Option<&Option<Kernels>> {
        let _loading = lock(&self.loading);
        if self.kernels.get().is_none() {
            match Kernels::load(context) {
                Ok(kernels) => drop(self.kernels.set(Some(kernels))),
                Err(error) => {
                    report!(
                        Warn,
                        "the built-in copy kernels did not load, so the driver will copy: {error}"
                    );
                    if HOPELESS.into_iter().any(|code| error.is(code)) {
                        drop(self.kernels.set(None));
                    }
                }
            }
        }
        self.kernels.get()
    }
}

impl Kernels {
    fn load(context: &Context) -> Result<Self> {
        // SAFETY: the context is current, and the text ends in a NUL.
        let module = unsafe { fetch!(|out| cuModuleLoadData(out, PTX.as_ptr().cast())) }?;
        let find = |name: &&std::ffi::CStr| {
            // SAFETY: the module is new, and each name ends in a NUL.
            unsafe { fetch!(|out| cuModuleGetFunction(out, module, name.as_ptr())) }.map(Handle)
        };
        match NAMES.iter().map(find).collect() {
            Ok(functions) => Ok(Self {
                module: Handle(module),
                functions,
                multiprocessors: context.limits().multiprocessors,
            }),
            // SAFETY: nothing has used the module.
            Err(error) => unsafe { call!(cuModuleUnload(module)) }.and(Err(error)),
        }
    }

    #[inline]
    pub(in crate::copy) fn launch<P>(&self, stream: CUstream, launch: Launch<P>) -> Result<()> {
        self.launch_with(stream, launch, ptr::null())
    }

    /// `value` is the second argument of the one kernel that has one.
    #[inline]
    fn launch_with<P>(
        &self,
        stream: CUstream,
        mut launch: Launch<P>,
        value: *const [u8; VALUE_BYTES],
    ) -> Result<()> {
        let (function, [gx, gy, gz], [bx, by, bz]) =
            (self.functions[launch.kernel].0, launch.grid, launch.block);
        let mut arguments = [(&raw mut launch.params).cast(), value.cast_mut().cast()];
        // SAFETY: the kernel takes these arguments, and touches only the claimed memory that it describes.
        unsafe {
            call!(cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                0,
                stream,
                arguments.as_mut_ptr(),
                ptr::null_mut()
            ))
        }
    }

    pub(in crate::copy) fn copy(&self, stream: CUstream, transfer: &Transfer<'_>) -> Result<()> {
        let geometry = &transfer.geometry;
        let (inner, outer) = geometry.axes.split_at(geometry.axes.len().min(MAX_RANK));
        geometry.starts(outer).try_for_each(|(dst, src)| {
            let (dst, src) = (transfer.dst.for_kernel(dst), transfer.src.for_kernel(src));
            self.launch(
                stream,
                select::copy(dst, src, geometry.width, inner, self.multiprocessors),
            )
        })
    }

    /// Fills the destination of `geometry`, whose address is the one that kernels see. The pattern's
    /// period must divide the address, the width and every stride.
    pub(in crate::copy) fn fill(
        &self,
        stream: CUstream,
        geometry: &Geometry,
        pattern: [u8; 16],
    ) -> Result<()> {
        let (inner, outer) = geometry.axes.split_at(geometry.axes.len().min(MAX_RANK));
        let fill = |(dst, _)| {
            self.launch(
                stream,
                select::fill(dst, geometry.width, inner, pattern, self.multiprocessors),
            )
        };
        geometry.starts(outer).try_for_each(fill)
    }

    /// Sets each run of `geometry` to `value`, which has its width and at most [`VALUE_BYTES`]. The
    /// source's strides must be 0.
    pub(in crate::copy) fn repeat(
        &self,
        stream: CUstream,
        geometry: &Geometry,
        value: &[u8],
    ) -> Result<()> {
        let mut padded = [0; VALUE_BYTES];
        padded[..value.len()].copy_from_slice(value);
        let (inner, outer) = geometry.axes.split_at(geometry.axes.len().min(MAX_RANK));
        geometry.starts(outer).try_for_each(|(dst, _)| {
            let launch = select::repeat(dst, geometry.width, inner, self.multiprocessors);
            self.launch_with(stream, launch, &padded)
        })
    }
}
