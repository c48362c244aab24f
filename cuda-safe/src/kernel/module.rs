//! Loaded GPU code, and its globals.

use super::function::Functions;
use super::names;
use crate::context::{Current, Owned};
use crate::driver::{self, Handle, call, fetch, scope};
use crate::error::brief;
use crate::memory::zeroed_vec;
use crate::order::{Freeing, Kind, Resource, Storage, Tracked};
use crate::sync::Mutex;
use crate::{Context, ContextRegionMut, Error, Result};
use bytemuck::Pod;
use cuda_safe_compile::code::{self, Ptx, Symbols};
use cuda_sys::{CUjit_option, CUmod_st, CUmodule, CUresult, Version};
use std::ffi::{CString, c_void};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr, slice};

/// Kernels and their globals, loaded into one context.
///
/// Its [`Function`](crate::Function)s keep it loaded. The last drop blocks until its last kernel has
/// finished.
///
/// ```
/// # cuda_safe_sim::install();
/// const PTX: &str = "
///     .version 7.0
///     .target sm_50
///     .address_size 64
///     .visible .global .align 4 .u32 answer = 42;";
///
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let module = context.load_ptx(PTX)?;
/// assert_eq!(context.new_stream()?.download(&module.global::<u32>("answer")?)?, [42]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct Module {
    /// One tracker for the code and all its globals, so that a launch is ordered against copies of them.
    pub(super) resource: Arc<Resource>,
    raw: Handle<CUmod_st>,
    pub(super) symbols: Arc<Symbols>,
    pub(super) unlisted_kernels: Option<Arc<[String]>>,
    pub(super) functions: Arc<Mutex<Functions>>,
}

/// A module's code and globals, as a kind of memory.
struct Loaded(Handle<CUmod_st>);

impl Kind for Loaded {
    fn storage(&self) -> Storage {
        Storage::Device { plain: true }
    }

    /// To compute-sanitizer, another context's globals are out of bounds.
    fn is_reachable(&self, _: &Tracked, _: &Context) -> bool {
        false
    }

    fn freeing(&self) -> Freeing {
        Freeing::OutsideCaptures
    }

    unsafe fn free(&self, _: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the module is ours, its context is alive, and no work uses it.
        current.map_or(Ok(()), |_| unsafe { call!(cuModuleUnload(self.0.0)) })
    }
}

/// The driver reads an image's headers in place, and `include_bytes!` aligns nothing.
pub(super) fn aligned_copy(image: &[u8]) -> Result<Vec<u128>> {
    let mut aligned = zeroed_vec::<u128>(image.len().div_ceil(size_of::<u128>()))?;
    bytemuck::cast_slice_mut(&mut aligned)[..image.len()].copy_from_slice(image);
    Ok(aligned)
}

impl Context {
    /// Compiles PTX for this context's GPU, and loads it. Line ends, a byte-order mark and a final
    /// NUL make no difference.
    ///
    /// # Errors
    /// [`Error::Compile`], with the compiler's log. [`Error::InvalidArgument`] if it is not text, or has
    /// more than 256 MiB.
    #[doc(alias("cuModuleLoadData", "cuModuleLoadDataEx"))]
    pub fn load_ptx(&self, ptx: impl AsRef<[u8]>) -> Result<Module> {
        self.load_text(&Ptx::new(ptx).map_err(Error::from_compiler)?)
    }

    /// Like [`load_ptx`](Self::load_ptx), from a file.
    #[doc(alias = "cuModuleLoad")]
    pub fn load_ptx_file(&self, path: impl AsRef<Path>) -> Result<Module> {
        self.load_text(&Ptx::read(path).map_err(Error::from_compiler)?)
    }

    pub(super) fn load_text(&self, ptx: &Ptx) -> Result<Module> {
        let (text, units) = (ptx.as_bytes_with_nul(), slice::from_ref(ptx));
        // SAFETY: the text ends in a NUL, and cannot be taken for a binary image.
        unsafe {
            self.load(
                text.as_ptr().cast(),
                units,
                Symbols::of_ptx(units).map_err(Error::from_compiler)?,
            )
        }
    }

    /// # Safety
    /// The cubin must be what one of NVIDIA's compilers made of `ptx`.
    pub(super) unsafe fn load_cubin(&self, cubin: &[u8], ptx: &Ptx) -> Result<Module> {
        let (aligned, units) = (aligned_copy(cubin)?, slice::from_ref(ptx));
        let symbols = Symbols::of_ptx(units).map_err(Error::from_compiler)?;
        // SAFETY: the caller vouches for the image.
        unsafe { self.load(aligned.as_ptr().cast(), units, symbols) }
    }

    /// Loads a cubin or a fatbin.
    ///
    /// # Safety
    /// The image must be what one of NVIDIA's tools wrote, or the start of that. The driver trusts
    /// the offsets inside it, of which only the outermost are checked here.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is truncated, of another format, or over 4 GiB. [`Error::Compile`] if it
    /// has no code for this GPU.
    #[doc(alias = "cuModuleLoadFatBinary")]
    pub unsafe fn load_image(&self, image: impl AsRef<[u8]>) -> Result<Module> {
        // Asked once: the caller's code could give another image each time.
        let image = image.as_ref();
        let symbols = Symbols::of_binary(image).map_err(Error::from_compiler)?;
        let aligned = aligned_copy(image)?;
        // SAFETY: the image is whole, and the caller vouches for the rest.
        unsafe { self.load(aligned.as_ptr().cast(), &[], symbols) }
    }

    /// Like [`load_image`](Self::load_image), from a file.
    ///
    /// # Safety
    /// That of [`load_image`](Self::load_image), for the file's contents.
    pub unsafe fn load_image_file(&self, path: impl AsRef<Path>) -> Result<Module> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.load_image(code::read_binary(path).map_err(Error::from_compiler)?) }
    }

    /// `units` has the PTX that the code was made from, if that is known.
    ///
    /// # Safety
    /// `code` must be PTX that ends in a NUL, or a well-formed image.
    pub(super) unsafe fn load(
        &self,
        code: *const c_void,
        units: &[Ptx],
        symbols: Symbols,
    ) -> Result<Module> {
        let _current = self.enter()?;
        scope::check_may_block()?;
        let mut log = vec![0u8; 64 << 10];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [
            log.as_mut_ptr().cast(),
            ptr::without_provenance_mut(log.len()),
        ];
        // SAFETY: the caller vouches for the code. There are two options, and the log has the size given.
        let loaded = self.with_room(None, || unsafe {
            fetch!(|out| cuModuleLoadDataEx(
                out,
                code,
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        });
        let raw =
            Handle(loaded.map_err(|error| self.explain(error, driver::text(&log), units.first()))?);
        Ok(Module {
            resource: Resource::track(self, Loaded(raw), 0, 0),
            raw,
            symbols: Arc::new(symbols),
            unlisted_kernels: names::unlisted_kernels(units),
            functions: Arc::default(),
        })
    }

    pub(super) fn explain(&self, error: Error, log: String, ptx: Option<&Ptx>) -> Error {
        let Error::Driver { code, .. } = error else {
            return error;
        };
        let reason = match code {
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => crate::driver_version().map(|driver| too_new(ptx, driver)),
            CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => self.device().compute_capability().map(|(major, minor)| {
                format!("there is no code for this GPU; compile for sm_{major}{minor}, or include PTX")
            }),
            CUresult::CUDA_ERROR_INVALID_PTX | CUresult::CUDA_ERROR_INVALID_IMAGE | CUresult::CUDA_ERROR_INVALID_SOURCE => {
                Ok(format!("the code did not compile ({code})"))
            }
            _ if log.is_empty() => return error,
            _ => Ok(format!("the code did not load ({code})")),
        };
        reason.map_or(error, |reason| Error::Compile { reason, log })
    }
}

/// Says that PTX is of a later release than the driver.
fn too_new(ptx: Option<&Ptx>, driver: Version) -> String {
    let version = ptx.and_then(Ptx::version).map(brief);
    let what = version.map_or("the PTX".into(), |version| format!("PTX version {version}"));
    let mut reason = format!("{what} is too new for this CUDA {driver} driver");
    if let Some(release) = ptx.and_then(Ptx::cuda_release) {
        reason += &format!(", as the compiler of CUDA {} wrote it", brief(release));
    }
    format!("{reason}; update the driver, or compile with CUDA {driver} or older")
}

impl Module {
    /// Returns the context that the code is loaded in.
    pub fn context(&self) -> &Context {
        &self.resource.context
    }

    /// Returns the driver's handle, which stays valid while `self` lives.
    pub fn as_raw(&self) -> CUmodule {
        self.raw.0
    }

    /// Returns a `__device__` or `__constant__` variable as a region.
    ///
    /// Copies to and from it are ordered against every launch of the module's kernels. Two launches
    /// are ordered by it if one of them writes it, unless both [share](crate::Function::sharing_global) it. In a bare
    /// cubin that cannot be seen, and one of them must take it as an argument. Kernels of other contexts cannot use it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if there is no such variable, or if it is not a whole number of `T`.
    #[doc(alias = "cuModuleGetGlobal")]
    pub fn global<T: Pod>(&self, name: &str) -> Result<ContextRegionMut<'_, T>> {
        let mut bytes = 0;
        // SAFETY: `find` has checked the context, and every pointer is valid for the call.
        let get = |name: &CString| unsafe {
            fetch!(|out| cuModuleGetGlobal_v2(out, &mut bytes, self.as_raw(), name.as_ptr()))
        };
        let address = self.find("global", name, get)?;
        // Two such regions may alias: the host cannot touch them, and the tracker orders the rest.
        ContextRegionMut::<u8>::new(&self.resource, address, bytes).cast()
    }

    pub(super) fn find<R>(
        &self,
        kind: &str,
        name: &str,
        mut get: impl FnMut(&CString) -> Result<R>,
    ) -> Result<R> {
        let missing = || self.missing(kind, name);
        let _current = self.context().enter()?;
        let symbol = CString::new(self.symbols.symbol(name)).map_err(|_| missing())?;
        // The driver may load a module's parts only when they are asked for.
        let found = self.context().with_room(None, || get(&symbol));
        found.map_err(|error| {
            if error.is(CUresult::CUDA_ERROR_NOT_FOUND) {
                missing()
            } else {
                error
            }
        })
    }

    /// Drops this handle, and returns any failure that a drop would only log.
    pub fn close(self) -> Result<()> {
        drop(self.functions);
        Owned::close_shared(self.resource)
    }
}

crate::identity::by_key!(Module, |this| Arc::as_ptr(&this.resource));

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("context", self.context())
            .finish_non_exhaustive()
    }
}
