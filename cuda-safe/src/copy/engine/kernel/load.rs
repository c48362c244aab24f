//! Loading the built-in kernels into a context, a module at a time.

use crate::context::{Current, Extension};
use crate::copy::plan::kernel::{Kernel, Module};
use crate::driver::scope::{Deferring, report};
use crate::driver::{Handle, call, fetch};
use crate::sync::{Mutex, lock};
use crate::{Context, Result};
use cuda_sys::{CUfunc_st, CUfunction, CUmod_st, CUresult, Version};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

/// The first release whose loops and branches can nest, and hold copies and fills.
pub(crate) const CONDITIONS_SINCE: Version = Version::new(12, 4);

/// The failures to load that another attempt would only repeat.
const HOPELESS: [CUresult; 5] = [
    CUresult::CUDA_ERROR_INVALID_PTX,
    CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
    CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED,
];

/// Returns a module's text, which `cargo xtask kernels` has made, with a NUL at the end.
fn ptx(module: Module) -> &'static str {
    macro_rules! text {
        ($file:literal) => {
            concat!(include_str!(concat!("../../../../kernels/", $file)), "\0")
        };
    }
    match module {
        Module::Units => text!("units.ptx"),
        Module::Rows => text!("rows.ptx"),
        Module::Tiles1 => text!("tiles_1.ptx"),
        Module::Tiles2 => text!("tiles_2.ptx"),
        Module::Tiles4 => text!("tiles_4.ptx"),
        Module::TilesWide => text!("tiles_wide.ptx"),
        Module::TilesGaps => text!("tiles_gaps.ptx"),
        Module::Batch => text!("batch.ptx"),
        Module::Fill => text!("fill.ptx"),
        Module::Condition => text!("condition.ptx"),
    }
}

#[derive(Default)]
pub(in crate::copy) struct Kernels {
    /// Null until they are loaded.
    functions: [AtomicPtr<CUfunc_st>; Kernel::ALL.len()],
    modules: Mutex<Vec<Handle<CUmod_st>>>,
    multiprocessors: AtomicU32,
    /// This driver or GPU cannot run them.
    is_hopeless: AtomicBool,
}

impl Extension for Kernels {
    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        let mut modules = lock(&self.modules);
        let alive = modules.drain(..).filter(|_| current.is_some());
        // SAFETY: the modules are ours, their context is alive, and our work has finished.
        let unloaded = alive.map(|module| unsafe { call!(cuModuleUnload(module.0)) });
        unloaded.fold(Ok(()), Result::and)
    }
}

impl Context {
    /// Loads all the kernels that copies, fills and the loops of graphs use, so that none of those has to.
    ///
    /// Otherwise each of ten small modules is loaded when it is first needed. Loading waits for every
    /// kernel that is running in the context, and holds up other threads' launches meanwhile. So call
    /// this at start-up if the program has long kernels, kernels that wait for the host, or deadlines.
    /// It takes about 0.1 s for each module, until the driver has them in its cache on disk.
    ///
    /// # Errors
    /// The driver's, if it cannot compile them. Copies still work then, through the driver.
    pub fn load_builtin_kernels(&self) -> Result<()> {
        let (_current, _deferring) = (self.enter()?, Deferring::begin());
        let kernels = self.extension::<Kernels>();
        let has_conditions = crate::driver_version()? >= CONDITIONS_SINCE;
        (Module::ALL.iter())
            .filter(|&&module| has_conditions || module != Module::Condition)
            .try_for_each(|&module| kernels.load(self, module))
    }
}

/// Returns the kernel that steers a loop or a branch in the current `context`. Like `load`, it may wait.
pub(crate) fn decide_kernel(context: &Context) -> Result<CUfunction> {
    let kernels = context.extension::<Kernels>();
    (kernels.load(context, Module::Condition)).map(|()| kernels.function(Kernel::Decide))
}

/// Returns the kernels of the current `context`, with `kernel` among them. That may load it, which waits
/// for running kernels, so it must come before any lock is taken.
#[inline]
pub(in crate::copy) fn load(context: &Context, kernel: Kernel) -> Option<&Kernels> {
    if_loaded(context, kernel).or_else(|| load_or_warn(context, kernel))
}

#[inline]
pub(in crate::copy) fn if_loaded(context: &Context, kernel: Kernel) -> Option<&Kernels> {
    Some(context.extension::<Kernels>()).filter(|kernels| !kernels.function(kernel).is_null())
}

#[cold]
fn load_or_warn(context: &Context, kernel: Kernel) -> Option<&Kernels> {
    let kernels = context.extension::<Kernels>();
    if !kernels.is_hopeless.load(Ordering::Relaxed)
        && let Err(error) = kernels.load(context, kernel.module())
    {
        report!(
            Warn,
            "the built-in copy kernels did not load, so the driver will copy: {error}"
        );
        let is_hopeless = HOPELESS.into_iter().any(|code| error.is(code));
        kernels.is_hopeless.fetch_or(is_hopeless, Ordering::Relaxed);
    }
    if_loaded(context, kernel)
}

impl Kernels {
    #[inline]
    pub(super) fn function(&self, kernel: Kernel) -> CUfunction {
        self.functions[kernel as usize].load(Ordering::Acquire)
    }

    pub(super) fn multiprocessors(&self) -> u32 {
        self.multiprocessors.load(Ordering::Relaxed)
    }

    /// Does nothing if the module is loaded.
    fn load(&self, context: &Context, module: Module) -> Result<()> {
        context.with_room(None, || self.try_to_load(context, module))
    }

    fn try_to_load(&self, context: &Context, module: Module) -> Result<()> {
        let mut modules = lock(&self.modules);
        let kernels = || {
            Kernel::ALL
                .iter()
                .filter(|kernel| kernel.module() == module)
        };
        if kernels().all(|&kernel| !self.function(kernel).is_null()) {
            return Ok(());
        }
        // SAFETY: the context is current, and the text ends in a NUL.
        let raw = unsafe { fetch!(|out| cuModuleLoadData(out, ptx(module).as_ptr().cast())) }?;
        let mut found = [ptr::null_mut(); Kernel::ALL.len()];
        for &kernel in kernels() {
            // SAFETY: the module is new, and the name ends in a NUL.
            match unsafe { fetch!(|out| cuModuleGetFunction(out, raw, kernel.name().as_ptr())) } {
                Ok(function) => found[kernel as usize] = function,
                // SAFETY: nothing has used the module.
                Err(error) => return unsafe { call!(cuModuleUnload(raw)) }.and(Err(error)),
            }
        }
        modules.push(Handle(raw));
        (self.multiprocessors).store(context.limits().multiprocessors, Ordering::Relaxed);
        for &kernel in kernels() {
            self.functions[kernel as usize].store(found[kernel as usize], Ordering::Release);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Kernel, Module, ptx};
    use crate::copy::plan::kernel::{Params, SmallBox, tiles::Tiles};

    #[test]
    fn ptx_has_every_kernel_with_an_argument_of_our_size() {
        let entries = (Module::ALL.iter()).map(|&module| ptx(module).matches(".entry ").count());
        assert_eq!(entries.sum::<usize>(), Kernel::ALL.len());
        for kernel in Kernel::ALL {
            let name = kernel.name().to_str().unwrap();
            let argument = match name {
                "decide" => "4".into(),
                "copy_small_box" => format!("0[{}]", size_of::<SmallBox>()),
                _ if name.starts_with("tile") => format!("0[{}]", size_of::<Tiles>()),
                _ => format!("0[{}]", size_of::<Params>()),
            };
            let argument = format!(" {name}_param_{argument}");
            assert!(ptx(kernel.module()).contains(&argument), "{argument}");
        }
    }
}
