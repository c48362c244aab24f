//! Where the library of each release is.

use std::path::{Path, PathBuf};
use std::{env, io};

/// The variable that names the driver's file.
pub(crate) const DRIVER: &str = "CUDA_SYS_DRIVER";

/// The releases that the simulator plays, oldest first.
pub const RELEASES: [&str; 6] = include!("releases.in");

/// Returns the file that plays `release`, one of [`RELEASES`], for use in `CUDA_SYS_DRIVER`.
///
/// # Errors
/// If the release is not simulated, or the build's output is gone.
pub fn library(release: &str) -> io::Result<PathBuf> {
    if !RELEASES.contains(&release) {
        let known = RELEASES.join(", ");
        let message = format!("the simulator does not play release {release}; choose from {known}");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let shim = Path::new(env!("OUT_DIR")).join(format!("libcuda-sim-{release}.so"));
    let deps = Path::new(env!("CUDA_SIM_DEPS"));
    // The name has a hash if this crate comes from a registry or from git.
    let is_core = |name: &str| name.starts_with("libcuda_safe_sim") && name.ends_with(".so");
    let has_core = deps.join("libcuda_safe_sim.so").is_file()
        || (deps.read_dir().into_iter().flatten().flatten())
            .any(|file| is_core(&file.file_name().to_string_lossy()));
    if !shim.is_file() || !has_core {
        let folder = if has_core {
            env!("OUT_DIR")
        } else {
            env!("CUDA_SIM_DEPS")
        };
        let message =
            format!("the simulator is missing from {folder}; run `cargo build -p cuda-safe-sim`");
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }
    Ok(shim)
}

/// Points `CUDA_SYS_DRIVER` at the newest simulated release, unless it is set.
///
/// This is the hidden first line of a doctest. It changes the environment, so call it before starting a thread.
/// Tests run on threads, and use [`simulate!`](crate::simulate) instead.
///
/// # Panics
/// If [`library`] fails.
pub fn install() {
    if env::var_os(DRIVER).is_none() {
        let [.., newest] = RELEASES;
        let file = library(newest).unwrap_or_else(|error| panic!("{error}"));
        // SAFETY: this runs first in a test program, before another thread can read the environment.
        unsafe { env::set_var(DRIVER, file) };
    }
}

/// Makes the whole program use the simulator, unless `CUDA_SYS_DRIVER` names another driver.
///
/// Write it once, outside any function, in each file under `tests/` or in the `#[cfg(test)]` module of a crate.
/// It runs [`install`] before `main`, when there is no other thread.
///
/// ```
/// cuda_safe_sim::simulate!();
///
/// fn main() {
///     assert!(std::env::var_os("CUDA_SYS_DRIVER").is_some());
/// }
/// ```
#[macro_export]
macro_rules! simulate {
    () => {
        const _: () = {
            extern "C" fn install() {
                $crate::install();
            }
            // SAFETY: the C library calls each function in this section once, before `main`.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static INSTALL: extern "C" fn() = install;
        };
    };
}
