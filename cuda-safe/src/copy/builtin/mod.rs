//! The built-in kernels, for what the copy engines do slowly.
//!
//! Like the functions of `direct`, the methods of [`Kernels`] run inside `Queue::ordered`, with all
//! memory within reach of the stream.

mod lists;
pub(super) mod select;

use super::transfer::Transfer;
use crate::context::{Current, Slot};
use crate::driver::{Handle, call, fetch, lock};
use crate::layout::Geometry;
use crate::stream::Queue;
use crate::{Context, Result};
use cuda_sys::{CUfunc_st, CUmod_st, CUresult, CUstream};
use select::{Launch, MAX_RANK, NAMES};
use std::ptr;
use std::sync::{Mutex, OnceLock};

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

pub(super) struct Kernels {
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

impl Slot for Loaded {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        match (self.kernels.take().flatten(), current) {
            // SAFETY: the module is ours, its context is alive, and our work has finished.
            (Some(kernels), Some(_)) => unsafe { call!(cuModuleUnload(kernels.module.0)) },
            _ => Ok(()),
        }
    }
}

/// Returns the kernels of the current context, loading them on first use.
#[inline]
pub(super) fn kernels<'a>(context: &'a Context, _current: &Current) -> Option<&'a Kernels> {
    let slot = context.slot::<Loaded>();
    slot.kernels.get().or_else(|| slot.load(context))?.as_ref()
}

/// Loads the kernels now, if they can be.
pub(crate) fn preload(queue: &Queue<'_>) {
    kernels(queue.stream().context(), queue.current());
}

impl Loaded {
    #[cold]
    fn load(&self, context: &Context) -> Option<&Option<Kernels>> {
        let _loading = lock(&self.loading);
        if self.kernels.get().is_none() {
            match Kernels::load(context) {
                Ok(kernels) => drop(self.kernels.set(Some(kernels))),
                Err(error) => {
                    log::warn!(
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
    fn launch(&self, stream: CUstream, mut launch: Launch) -> Result<()> {
        let (function, [gx, gy, gz], [bx, by, bz]) =
            (self.functions[launch.kernel].0, launch.grid, launch.block);
        let mut arguments = [(&raw mut launch.params).cast()];
        // SAFETY: every kernel takes this one argument, and touches only the claimed memory that it describes.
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

    pub(super) fn copy(&self, stream: CUstream, transfer: &Transfer<'_>) -> Result<()> {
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
    pub(super) fn fill(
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
}
