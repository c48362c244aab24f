//! Loading NVRTC.

use super::search::{self, Machine, VARIABLE};
use super::version::Version;
use super::{cache, toolkit};
use crate::{Error, Result};
use libloading::Library;
use std::ffi::{c_char, c_int, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// An `nvrtcProgram`.
pub(super) type Raw = *mut c_void;
/// An `nvrtcResult`, which is 0 for success.
pub(super) type Status = c_int;
type Text = *const c_char;
/// A function that writes one of a program's results through a pointer.
type Get<T> = unsafe extern "C" fn(Raw, *mut T) -> Status;

/// The two functions that give one of a program's results.
pub(super) struct Output {
    pub(super) size: Get<usize>,
    pub(super) bytes: Get<u8>,
}

/// NVIDIA's compiler, of CUDA 11.2 or later. Its library is never closed.
// The functions have the types of `nvrtc.h`.
pub struct Nvrtc {
    pub(super) version: Version,
    pub(super) architectures: Vec<u32>,
    /// Where NVIDIA's headers are. It is empty if they were not found.
    pub(super) include_folders: Vec<PathBuf>,
    /// Differs between any two builds of it.
    pub(super) identity: String,
    pub(super) create:
        unsafe extern "C" fn(*mut Raw, Text, Text, c_int, *const Text, *const Text) -> Status,
    pub(super) add_name: unsafe extern "C" fn(Raw, Text) -> Status,
    pub(super) mangled_name: unsafe extern "C" fn(Raw, Text, *mut Text) -> Status,
    pub(super) compile: unsafe extern "C" fn(Raw, c_int, *const Text) -> Status,
    pub(super) destroy: unsafe extern "C" fn(*mut Raw) -> Status,
    pub(super) describe: unsafe extern "C" fn(Status) -> Text,
    pub(super) log: Output,
    pub(super) ptx: Output,
    pub(super) cubin: Output,
}

impl Nvrtc {
    /// Returns the newest NVRTC on this machine: the file that the variable `CUDA_SAFE_NVRTC` names, or
    /// else that of CUDA 13, 12 or 11 on the library path, in the toolkit's folder or in the active Python
    /// environment. Once it has been found, later calls do not search.
    ///
    /// # Errors
    /// [`Error::NoCompiler`], which lists the files that were tried.
    pub fn find() -> Result<&'static Self> {
        Self::find_for_driver(u32::MAX)
    }

    /// Like [`find`](Self::find), but takes one of a later major release than the driver's, such as 12,
    /// only if there is no other. Such a driver would not load its code.
    pub fn find_for_driver(major: u32) -> Result<&'static Self> {
        /// One for each order of the search.
        static FOUND: [OnceLock<Nvrtc>; search::RELEASES + 1] =
            [const { OnceLock::new() }; search::RELEASES + 1];
        let slot = &FOUND[search::releases_after(major)];
        if let Some(nvrtc) = slot.get() {
            return Ok(nvrtc);
        }
        let (found, file) = Self::search(major).map_err(Error::NoCompiler)?;
        let nvrtc = slot.get_or_init(|| found);
        // Only now, since a logger may compile too.
        log::debug!(
            "loaded {nvrtc:?} from {}, with the headers in {:?}",
            file.display(),
            nvrtc.include_folders
        );
        Ok(nvrtc)
    }

    /// Loads the library in `file`, whatever else the machine has.
    ///
    /// # Safety
    /// The file must be NVIDIA's NVRTC. Its code runs, and what it writes is trusted.
    ///
    /// # Errors
    /// [`Error::NoCompiler`] if it does not load.
    pub unsafe fn open(file: impl AsRef<Path>) -> Result<Self> {
        let file = file.as_ref();
        Self::load(file).map_err(|reason| {
            Error::NoCompiler(format!(
                "cannot load NVRTC from {}: {reason}",
                file.display()
            ))
        })
    }

    /// Returns its CUDA release, such as `(12, 8)`.
    #[doc(alias = "nvrtcVersion")]
    pub fn version(&self) -> (u32, u32) {
        (self.version.major, self.version.minor)
    }

    fn search(driver_major: u32) -> Result<(Self, PathBuf), String> {
        let mut message = format!(
            "cannot load NVRTC; install the CUDA toolkit, or activate a Python environment that has the \
             wheel nvidia-cuda-nvrtc-cu12, or set {VARIABLE} to the library's file. These were tried:"
        );
        for file in search::candidates(driver_major, &this_machine()) {
            match Self::load(&file) {
                Ok(nvrtc) => return Ok((nvrtc, file)),
                Err(reason) => {
                    let name = format!("{}: ", file.display());
                    message += &format!("\n  {name}{}", reason.trim_start_matches(&name));
                }
            }
        }
        Err(message)
    }

    fn load(file: &Path) -> Result<Self, String> {
        type One = unsafe extern "C" fn(*mut u32) -> Status;
        type Two = unsafe extern "C" fn(*mut u32, *mut u32) -> Status;
        let library = open(file)?;
        macro_rules! symbol {
            ($name:expr) => {
                // SAFETY: each use has the function's type in `nvrtc.h`, and the library stays open.
                *unsafe { library.get($name) }
                    .map_err(|_| format!("not an NVRTC of 11.2 or later: it lacks {}", $name))?
            };
        }
        macro_rules! output {
            ($name:literal) => {
                Output {
                    size: symbol!(concat!($name, "Size")),
                    bytes: symbol!($name),
                }
            };
        }
        let get_version: Two = symbol!("nvrtcVersion");
        let get_count: One = symbol!("nvrtcGetNumSupportedArchs");
        let get_architectures: One = symbol!("nvrtcGetSupportedArchs");
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each pointer is to one integer of the size of an `int`.
        let told =
            unsafe { get_version(&mut major, &mut minor) == 0 && get_count(&mut count) == 0 };
        let mut architectures = vec![0; count as usize];
        // SAFETY: the list has the length that NVRTC gave.
        if !told || count == 0 || unsafe { get_architectures(architectures.as_mut_ptr()) } != 0 {
            return Err("it lists no GPU that it compiles for".into());
        }
        let version = Version::new(major, minor);
        // NVRTC asks for this by its bare name, which outside the library path works only if it is
        // already loaded. If it is missing altogether, the compiler's log says so.
        drop(open(&search::builtins(file, version)));
        let file =
            file_with(get_version as *const c_void).and_then(|file| std::path::absolute(file).ok());
        Ok(Self {
            identity: format!("{version} {:?}", file.as_deref().map(cache::stamp)),
            include_folders: toolkit::include_folders(
                file.as_deref(),
                version,
                &this_machine().roots(),
            ),
            version,
            architectures,
            create: symbol!("nvrtcCreateProgram"),
            add_name: symbol!("nvrtcAddNameExpression"),
            mangled_name: symbol!("nvrtcGetLoweredName"),
            compile: symbol!("nvrtcCompileProgram"),
            destroy: symbol!("nvrtcDestroyProgram"),
            describe: symbol!("nvrtcGetErrorString"),
            log: output!("nvrtcGetProgramLog"),
            ptx: output!("nvrtcGetPTX"),
            cubin: output!("nvrtcGetCUBIN"),
        })
    }
}

impl fmt::Debug for Nvrtc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}", self.version)
    }
}

/// Returns the folders in which NVIDIA's tools may be installed, best first.
pub(crate) fn toolkit_roots() -> Vec<PathBuf> {
    this_machine().roots()
}

fn this_machine() -> Machine<'static> {
    Machine {
        on_windows: cfg!(windows),
        variable: &|name| std::env::var_os(name),
        wheels_in: &toolkit::wheels,
    }
}

/// Opens a library for good. The error is the system's own text.
fn open(file: &Path) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: this runs the initializers of the installed NVRTC, or of the file that the user named
    // as it, which is trusted as a linked library would be.
    #[cfg(not(windows))]
    let opened = unsafe { Library::new(file) };
    #[cfg(windows)]
    let opened = {
        use libloading::os::windows::{LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, Library};
        // SAFETY: as above. The flags keep the current folder out of the search.
        unsafe { Library::load_with_flags(file, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS) }.map(Into::into)
    };
    opened.map(ManuallyDrop::new).map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })
}

/// Returns the file of the loaded library that has the code at `address`.
#[cfg(unix)]
fn file_with(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: the struct has only pointers, which may be null.
    let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: the address is only looked up, and `info` is valid for the call.
    if unsafe { libc::dladdr(address, &mut info) } == 0 || info.dli_fname.is_null() {
        return None;
    }
    // SAFETY: the name is a C string that lives while the library is open, which is for good.
    let name = unsafe { CStr::from_ptr(info.dli_fname) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Returns the file of the loaded library that has the code at `address`.
#[cfg(windows)]
fn file_with(address: *const c_void) -> Option<PathBuf> {
    use std::os::windows::ffi::OsStringExt;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut isize) -> i32;
        fn GetModuleFileNameW(module: isize, name: *mut u16, capacity: u32) -> u32;
    }
    const BY_ADDRESS_AND_UNCOUNTED: u32 = 4 | 2;

    let (mut module, mut name) = (0, vec![0; 1 << 15]);
    // SAFETY: the address is only looked up, the library stays open, and the buffer has that capacity.
    let len = unsafe {
        match GetModuleHandleExW(BY_ADDRESS_AND_UNCOUNTED, address, &mut module) {
            0 => 0,
            _ => GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32),
        }
    };
    (len > 0).then(|| std::ffi::OsString::from_wide(&name[..len as usize]).into())
}
