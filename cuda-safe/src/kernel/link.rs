//! Linking units of relocatable code into one module.

use super::Module;
use super::module::aligned_copy;
use crate::driver::scope::{self, report};
use crate::driver::{self, call, fetch};
use crate::error::invalid;
use crate::{Context, Error, Result};
use cuda_safe_compile::code::{Ptx, Symbols};
use cuda_sys::{CUjit_option, CUjitInputType, CUlinkState, CUresult};
use std::ffi::c_void;
use std::ptr;

const LOG_BYTES: usize = 64 << 10;

/// One run of the driver's linker.
struct Linker(CUlinkState);

impl Linker {
    /// # Safety
    /// `code` must be PTX that ends in a NUL, or a well-formed cubin, as `kind` says.
    unsafe fn add(&self, kind: CUjitInputType, code: &[u8], index: usize) -> Result<()> {
        let mut aligned = aligned_copy(code)?;
        let (data, name) = (aligned.as_mut_ptr().cast(), format!("unit {index}\0"));
        // SAFETY: the caller vouches for the code, the name is terminated, and the driver keeps neither.
        unsafe {
            call!(cuLinkAddData_v2(
                self.0,
                kind,
                data,
                code.len(),
                name.as_ptr().cast(),
                0,
                ptr::null_mut(),
                ptr::null_mut()
            ))
        }
    }

    /// Returns the image, which lives as long as `self`.
    fn complete(&self) -> Result<*mut c_void> {
        // SAFETY: the state is alive, and both pointers are valid for the call.
        unsafe { fetch!(|out| cuLinkComplete(self.0, out, &mut 0)) }
    }
}

impl Drop for Linker {
    fn drop(&mut self) {
        // SAFETY: the state is ours, and is not used again.
        if let Err(error) = driver::retry_once(|| unsafe { call!(cuLinkDestroy(self.0)) }) {
            report!(Warn, "cannot destroy the linker's state: {error}");
        }
    }
}

impl Context {
    /// Links units of PTX into one module, in which they use each other's functions and variables. Each
    /// is text as for [`load_ptx`](Self::load_ptx), such as that of `nvcc -rdc=true -ptx`.
    ///
    /// # Errors
    /// [`Error::Compile`], with the linker's log, for a unit that does not compile and for a name that is
    /// defined twice or never. [`Error::InvalidArgument`] if there is no unit, or one is not text.
    #[doc(alias("cuLinkCreate", "cuLinkAddData", "cuLinkComplete"))]
    pub fn link_ptx(&self, units: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Module> {
        let units = units.into_iter().enumerate().map(|(index, unit)| {
            Ptx::new(unit).map_err(|error| in_unit(index, Error::from_compiler(error)))
        });
        // SAFETY: there is no cubin.
        unsafe { self.link(&units.collect::<Result<Vec<_>>>()?, &[]) }
    }

    /// `cubins` is empty, or has the cubin to link in place of each unit.
    ///
    /// # Safety
    /// Each cubin must be well-formed.
    pub(super) unsafe fn link(&self, units: &[Ptx], cubins: &[&[u8]]) -> Result<Module> {
        if units.is_empty() {
            return Err(invalid!("there is no unit to link"));
        }
        let symbols = Symbols::of_ptx(units).map_err(Error::from_compiler)?;
        let _current = self.enter()?;
        scope::check_may_block()?;
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [
            log.as_mut_ptr().cast(),
            ptr::without_provenance_mut(LOG_BYTES),
        ];
        // SAFETY: there are two options, and the log has the size given. It and the lists outlive the linker.
        let linker = Linker(unsafe {
            fetch!(|out| cuLinkCreate_v2(2, options.as_mut_ptr(), values.as_mut_ptr(), out))
        }?);
        let added = units.iter().enumerate().try_for_each(|(index, unit)| {
            let (kind, code) = match cubins.get(index) {
                Some(&cubin) => (CUjitInputType::CU_JIT_INPUT_CUBIN, cubin),
                None => (CUjitInputType::CU_JIT_INPUT_PTX, unit.as_bytes_with_nul()),
            };
            // SAFETY: the caller vouches for a cubin, and the PTX ends in a NUL.
            unsafe { linker.add(kind, code, index) }.map_err(|error| (Some(index), error))
        });
        let (failed, error) =
            match added.and_then(|()| linker.complete().map_err(|error| (None, error))) {
                // SAFETY: the driver wrote the image, and the linker keeps it until after the call.
                Ok(image) => return unsafe { self.load(image, units, symbols) },
                Err(failure) => failure,
            };
        drop(linker);
        let log = driver::text(&log);
        Err(match failed {
            Some(index) => in_unit(index, self.explain(error, log, Some(&units[index]))),
            // The cubins of a later release than the driver's fail like this, with no log.
            None if error.is(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU) => {
                self.explain(error, log, None)
            }
            None => unlinked(error, log),
        })
    }
}

/// Adds which unit an error is about.
fn in_unit(index: usize, mut error: Error) -> Error {
    if let Error::InvalidArgument(reason) | Error::Compile { reason, .. } = &mut error {
        *reason = format!("unit {index}, counting from 0: {reason}");
    }
    error
}

/// The driver has no code of its own for a name that is not defined, so the log tells.
fn unlinked(error: Error, log: String) -> Error {
    match error {
        Error::Driver { code, .. }
            if !log.is_empty() || code == CUresult::CUDA_ERROR_INVALID_PTX =>
        {
            Error::Compile {
                reason: format!(
                    "the units did not link ({code}); each name must be defined once, in a unit that was \
                 compiled with -rdc=true"
                ),
                log,
            }
        }
        other => other,
    }
}
