//! What a module's kernels are called.

use super::Module;
use crate::driver::{self, call, fetch};
use crate::{Error, Result};
use cuda_safe_compile::code::Ptx;
use cuda_sys::{Version, symbol};
use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

fn driver_lists_kernels() -> bool {
    symbol::cuModuleGetFunctionCount.is_available()
        && symbol::cuModuleEnumerateFunctions.is_available()
        && symbol::cuFuncGetName.is_available()
}

/// Returns the kernels of a module's PTX, where the driver is too old to list them.
pub(super) fn unlisted_kernels(units: &[Ptx]) -> Option<Arc<[String]>> {
    let kernels = units.iter().flat_map(Ptx::kernels).map(String::from);
    (!units.is_empty() && !driver_lists_kernels()).then(|| kernels.collect())
}

impl Module {
    /// Returns the names that [`function`](Self::function) takes, one for each kernel and sorted. An
    /// instance of a template has the name under which it was compiled, such as `add<float>`.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for a module of [`load_image`](crate::Context::load_image), before CUDA 12.4.
    #[doc(alias("cuModuleEnumerateFunctions", "cuFuncGetName"))]
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let _current = self.context().enter()?;
        Ok(self.symbols.names(self.kernel_symbols()?))
    }

    /// The context is current.
    fn kernel_symbols(&self) -> Result<Vec<String>> {
        if let Some(kernels) = &self.unlisted_kernels {
            return Ok(kernels.to_vec());
        }
        if !driver_lists_kernels() {
            let what = "listing the kernels of a cubin or a fatbin";
            return Err(driver::too_old(what, Version::new(12, 4), "load its PTX"));
        }
        // SAFETY: the module is alive.
        let count = unsafe { fetch!(|out| cuModuleGetFunctionCount(out, self.as_raw())) }?;
        let mut functions = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            // SAFETY: the module is alive, and the list has room for `count` handles.
            unsafe {
                call!(cuModuleEnumerateFunctions(
                    functions.as_mut_ptr(),
                    count,
                    self.as_raw()
                ))
            }?;
        }
        let name_of = |function| {
            // SAFETY: the function is of our module.
            let name = unsafe { fetch!(|out| cuFuncGetName(out, function)) }?;
            // SAFETY: the driver gave a C string that lives as long as the module.
            Ok(unsafe { CStr::from_ptr(name) }
                .to_string_lossy()
                .into_owned())
        };
        functions.into_iter().map(name_of).collect()
    }

    /// Says that there is no such kernel or global, and what may have been meant.
    pub(super) fn missing(&self, kind: &str, name: &str) -> Error {
        match (kind == "kernel").then(|| self.kernel_symbols()) {
            Some(Err(error)) if error.is_fatal() => error,
            listed => {
                let listed = listed.and_then(Result::ok);
                Error::InvalidArgument(self.symbols.explain_missing(kind, name, listed))
            }
        }
    }
}
