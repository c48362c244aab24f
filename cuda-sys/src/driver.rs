//! Loads the driver, once for the process.

use crate::platform::Library;
use crate::{CUresult, LoadError, LoadErrorKind, Version};
use std::ffi::{c_int, c_void};
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, mem};

/// The environment variable that names the driver's file.
pub(crate) const VARIABLE: &str = "CUDA_SYS_DRIVER";

const SYSTEM_NAME: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

/// The loaded driver. It stays loaded until the process ends.
#[derive(Debug)]
pub struct Driver {
    library: Library,
    path: PathBuf,
    version: Version,
}

impl Driver {
    /// The latest CUDA release that the driver supports.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether this is the simulator, and it has no such function in any release.
    pub(crate) fn does_not_simulate(&self, name: &str) -> bool {
        type Lacks = unsafe extern "C" fn(*const u8, usize) -> bool;

        let address = self.find("cudaSimLacks");
        // SAFETY: only the simulator exports that name, with this signature. It reads the bytes of `name`.
        !address.is_null()
            && unsafe { mem::transmute::<*mut c_void, Lacks>(address)(name.as_ptr(), name.len()) }
    }

    /// An export's address, or null.
    pub(crate) fn find(&self, name: &str) -> *mut c_void {
        self.library.find(name)
    }
}

/// Loads the file in `CUDA_SYS_DRIVER` or, if that is unset or empty, the system's driver.
///
/// Every function does this on first use. The first outcome is final, and `cuInit` is not called.
///
/// # Errors
/// The file is missing, is not a CUDA driver, or is the toolkit's stub. A wrong `CUDA_SYS_DRIVER`
/// never falls back to the system's driver.
#[inline]
pub fn load() -> Result<&'static Driver, &'static LoadError> {
    static DRIVER: OnceLock<Result<Driver, LoadError>> = OnceLock::new();
    DRIVER.get_or_init(open).as_ref()
}

fn open() -> Result<Driver, LoadError> {
    let named = env::var_os(VARIABLE).filter(|value| !value.is_empty());
    let is_named = named.is_some();
    let fail = |path: &Path, kind| LoadError::new(path.to_owned(), is_named, kind);
    // A bare name would start a search, which could end at some other driver.
    let tried = named.map_or(SYSTEM_NAME.into(), |name| {
        path::absolute(&name).unwrap_or(name.into())
    });

    if !cfg!(target_pointer_width = "64") {
        let cause = "these bindings are for 64-bit programs".into();
        return Err(fail(&tried, LoadErrorKind::CannotOpen { cause }));
    }
    let library = Library::open(&tried).map_err(|cause| {
        // The file at which a search stopped is known only from the start of the system's message.
        let file = if is_named {
            &tried
        } else {
            Path::new(cause.split(": ").next().unwrap_or_default())
        };
        if file.is_absolute()
            && fs::metadata(file).is_ok_and(|file| file.is_file() && file.len() == 0)
        {
            return fail(file, LoadErrorKind::NotADriver);
        }
        fail(&tried, LoadErrorKind::CannotOpen { cause })
    })?;
    let path = library.path().unwrap_or(tried);
    let version = version_of(&library).map_err(|kind| fail(&path, kind))?;
    Ok(Driver {
        library,
        path,
        version,
    })
}

fn version_of(library: &Library) -> Result<Version, LoadErrorKind> {
    type GetVersion = unsafe extern "system" fn(*mut c_int) -> CUresult;

    let address = library.find("cuDriverGetVersion");
    if address.is_null() || library.find("cuInit").is_null() {
        return Err(LoadErrorKind::NotADriver);
    }
    let mut raw = 0;
    // SAFETY: this is the signature of `cuDriverGetVersion` in every release. It may be called
    // before `cuInit`, and writes one integer.
    let result = unsafe { mem::transmute::<*mut c_void, GetVersion>(address)(&mut raw) };
    match result {
        CUresult::CUDA_SUCCESS if raw > 0 => Ok(Version::from_raw(raw.unsigned_abs())),
        CUresult::CUDA_ERROR_STUB_LIBRARY => Err(LoadErrorKind::Stub),
        result => Err(LoadErrorKind::NoVersion { result }),
    }
}
