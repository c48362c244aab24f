//! Opens a shared library for good, and asks the system which file that was.

#[cfg(unix)]
use libloading::os::unix as os;
#[cfg(windows)]
use libloading::os::windows as os;
use std::error::Error;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr;

/// Never closed: the driver starts threads and registers exit handlers, which would outlive its code.
#[derive(Debug)]
pub(crate) struct Library {
    library: ManuallyDrop<os::Library>,
    path: Option<PathBuf>,
}

impl Library {
    /// Opens a file, or searches for a bare name. The error is the system's own text.
    pub(crate) fn open(name: &Path) -> Result<Self, String> {
        // Binding now makes a missing dependency an error here, and not an abort in a later call.
        // SAFETY: this runs the initializers of the system's driver, or of the file that the user
        // named as the driver, which is trusted as a linked library would be.
        #[cfg(unix)]
        let opened = unsafe { os::Library::open(Some(name), os::RTLD_NOW | os::RTLD_LOCAL) };
        // The flags keep the current folder out of the search.
        // SAFETY: as above.
        #[cfg(windows)]
        let opened =
            unsafe { os::Library::load_with_flags(name, os::LOAD_LIBRARY_SEARCH_DEFAULT_DIRS) };

        let handle = opened
            .map_err(|error| error.source().unwrap_or(&error).to_string())?
            .into_raw();
        // SAFETY: the handle is of the library just opened, and is given one owner again.
        let (path, library) = unsafe { (file_of(handle), os::Library::from_raw(handle)) };
        Ok(Self {
            library: ManuallyDrop::new(library),
            path,
        })
    }

    /// The library's file, where the system tells.
    pub(crate) fn path(&self) -> Option<PathBuf> {
        self.path.clone()
    }

    /// An export's address, or null.
    pub(crate) fn find(&self, name: &str) -> *mut c_void {
        // SAFETY: the export is taken as a bare address, which claims nothing about its type.
        let symbol = unsafe { self.library.get::<*mut c_void>(name) };
        symbol.map_or(ptr::null_mut(), |symbol| *symbol)
    }
}

/// # Safety
/// `handle` is of an open library.
#[cfg(target_os = "linux")]
unsafe fn file_of(handle: *mut c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr, c_char};
    use std::os::unix::ffi::OsStrExt;

    /// The start of `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        offset: usize,
        name: *const c_char,
    }

    let mut map: *const LinkMap = ptr::null();
    // SAFETY: the handle is open, and this request writes one pointer.
    if unsafe { libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) } != 0 {
        return None;
    }
    // SAFETY: the map and its name, a C string, live for as long as the library is open.
    let name = unsafe { CStr::from_ptr((*map).name) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// # Safety
/// `handle` is of an open library.
#[cfg(windows)]
unsafe fn file_of(handle: isize) -> Option<PathBuf> {
    use std::ffi::OsString;
    use std::os::windows::ffi::OsStringExt;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleFileNameW(module: isize, name: *mut u16, capacity: u32) -> u32;
    }

    const LONGEST_PATH: u32 = 32_768;
    let mut name = vec![0; LONGEST_PATH as usize];
    // SAFETY: the handle is open, and the buffer has the capacity given.
    let length = unsafe { GetModuleFileNameW(handle, name.as_mut_ptr(), LONGEST_PATH) };
    (length > 0).then(|| OsString::from_wide(&name[..length as usize]).into())
}

/// # Safety
/// Nothing is required: the signature only matches that of the other platforms.
#[cfg(not(any(target_os = "linux", windows)))]
unsafe fn file_of(_: *mut c_void) -> Option<PathBuf> {
    None
}
