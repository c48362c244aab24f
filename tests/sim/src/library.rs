//! Where the library of each release is.

use std::path::{Path, PathBuf};
use std::{env, io};

/// The variable that names the driver's file.
pub(crate) const DRIVER: &str = "CUDA_SYS_DRIVER";

/// The releases that the simulator plays, oldest first.
pub const RELEASES: [&str; 5] = include!("releases.in");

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
    for file in [&shim, Path::new(env!("CUDA_SIM_CORE"))] {
        if !file.is_file() {
            let file = file.display();
            let message = format!("{file} is missing; run `cargo build -p cuda-safe-sim`");
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        }
    }
    Ok(shim)
}

/// Points `CUDA_SYS_DRIVER` at the newest simulated release, unless it is set.
///
/// This is the hidden first line of a doctest. It changes the environment, so call it before starting a thread.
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
