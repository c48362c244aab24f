//! Linking units of relocatable code into one module.

use super::module::aligned_copy;
use super::names::{Instance, Names};
use super::{Module, image, required_block};
use crate::driver::scope::{self, report};
use crate::driver::{self, call, fetch};
use crate::error::invalid;
use crate::{Context, Error, Result};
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
        self.link_texts(units, Vec::new())
    }

    pub(super) fn link_texts(
        &self,
        units: impl IntoIterator<Item: AsRef<[u8]>>,
        instances: Vec<Instance>,
    ) -> Result<Module> {
        let texts = units.into_iter().enumerate().map(|(index, unit)| {
            image::ptx_text(unit.as_ref()).map_err(|error| match error {
                Error::InvalidArgument(reason) => {
                    invalid!("unit {index}, counting from 0: {reason}")
                }
                other => other,
            })
        });
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let units = Vec::from_iter(texts.iter().map(|text| Unit {
            ptx: text,
            cubin: None,
        }));
        // SAFETY: each text ends in a NUL.
        unsafe { self.link(&units, instances) }
    }

    /// # Safety
    /// Each unit must have a well-formed cubin, or none and PTX that ends in a NUL.
    pub(super) unsafe fn link(
        &self,
        units: &[Unit<'_>],
        instances: Vec<Instance>,
    ) -> Result<Module> {
        if units.is_empty() {
            return Err(invalid!("there is no unit to link"));
        }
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
            let (kind, code) = match unit.cubin {
                Some(cubin) => (CUjitInputType::CU_JIT_INPUT_CUBIN, cubin),
                None => (CUjitInputType::CU_JIT_INPUT_PTX, unit.ptx.as_bytes()),
            };
            // SAFETY: the caller vouches for the code.
            unsafe { linker.add(kind, code, index) }.map_err(|error| (Some(index), error))
        });
        let (failed, error) =
            match added.and_then(|()| linker.complete().map_err(|error| (None, error))) {
                Ok(image) => {
                    let texts = units.iter().map(|unit| unit.ptx);
                    let blocks = texts.clone().flat_map(required_block::in_ptx).collect();
                    // SAFETY: the driver wrote the image, and the linker keeps it until after the call.
                    return unsafe { self.load(image, None, blocks, Names::new(texts, instances)) };
                }
                Err(failure) => failure,
            };
        drop(linker);
        let log = driver::text(&log);
        Err(match failed {
            Some(index) => match self.explain(error, log, image::ptx_version(units[index].ptx)) {
                Error::Compile { reason, log } => Error::Compile {
                    reason: format!("unit {index}, counting from 0: {reason}"),
                    log,
                },
                other => other,
            },
            None => unlinked(error, log),
        })
    }
}

/// A unit's PTX, and the cubin to link in its place.
pub(super) struct Unit<'a> {
    pub(super) ptx: &'a str,
    pub(super) cubin: Option<&'a [u8]>,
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
