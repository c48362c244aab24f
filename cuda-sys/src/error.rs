//! Why a call could not reach the driver.

use crate::driver::VARIABLE;
use crate::{CUresult, Driver, Symbol, Version, load};
use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};

/// Why there is no driver. Its message names what was tried, and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError {
    path: PathBuf,
    is_named: bool,
    kind: LoadErrorKind,
}

/// What was wrong with the file that [`load`] tried.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadErrorKind {
    /// It is missing, or the system would not load it.
    CannotOpen {
        /// The system's own words.
        cause: String,
    },
    /// It is empty, or is some other library.
    NotADriver,
    /// It is the toolkit's stub, which only serves for linking.
    Stub,
    /// It did not tell its release.
    NoVersion {
        /// What `cuDriverGetVersion` returned.
        result: CUresult,
    },
}

impl LoadError {
    pub(crate) fn new(path: PathBuf, is_named: bool, kind: LoadErrorKind) -> Self {
        Self {
            path,
            is_named,
            kind,
        }
    }

    /// The file that was tried, or the bare name if the system's search found none.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What was wrong with it.
    pub fn kind(&self) -> &LoadErrorKind {
        &self.kind
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot load the CUDA driver: tried {}",
            self.path.display()
        )?;
        match self.is_named {
            true => write!(f, " (from {VARIABLE}), which ")?,
            false => f.write_str(" (from the system's library path), which ")?,
        }
        match &self.kind {
            LoadErrorKind::CannotOpen { cause } => write!(f, "cannot be opened ({cause})"),
            LoadErrorKind::NotADriver => f.write_str(
                "is empty or is not a CUDA driver: it lacks cuInit or cuDriverGetVersion",
            ),
            LoadErrorKind::Stub => f.write_str("is the toolkit's stub library and not a driver"),
            LoadErrorKind::NoVersion { result } => {
                write!(
                    f,
                    "reports no release: cuDriverGetVersion returned {result}"
                )
            }
        }?;
        match (self.is_named, &self.kind) {
            (true, _) => write!(
                f,
                "; correct {VARIABLE}, or unset it to use the system's driver"
            ),
            (false, LoadErrorKind::Stub | LoadErrorKind::NotADriver) => {
                write!(
                    f,
                    "; take its folder off the library path, or name the driver's file in {VARIABLE}"
                )
            }
            (false, _) => write!(
                f,
                "; install NVIDIA's driver, or name its file in {VARIABLE}"
            ),
        }
    }
}

impl Error for LoadError {}

/// A function could not be called: there is no driver, or this driver lacks it.
#[derive(Clone, Copy)]
pub struct Unavailable {
    // All else follows from `load`, whose outcome never changes.
    symbol: &'static Symbol,
}

impl Unavailable {
    #[inline]
    pub(crate) fn new(symbol: &'static Symbol) -> Self {
        Self { symbol }
    }

    /// Why there is no driver, or `None` if there is one.
    pub fn load_error(&self) -> Option<&'static LoadError> {
        load().err()
    }

    /// The function's exported name.
    pub fn function(&self) -> &'static str {
        self.symbol.name()
    }

    /// The release that brought the function.
    pub fn needs(&self) -> Version {
        self.symbol.since()
    }

    /// The driver's release, or `None` if there is no driver.
    pub fn found(&self) -> Option<Version> {
        load().ok().map(Driver::version)
    }
}

impl PartialEq for Unavailable {
    fn eq(&self, other: &Self) -> bool {
        self.function() == other.function()
    }
}

impl Eq for Unavailable {}

impl fmt::Debug for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unavailable")
            .field("function", &self.function())
            .field("needs", &self.needs())
            .field("found", &load().map(Driver::version))
            .finish()
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (function, needs) = (self.function(), self.needs());
        let driver = match load() {
            Ok(driver) => driver,
            Err(error) => return write!(f, "cannot call {function}: {error}"),
        };
        let found = driver.version();
        if found >= needs && driver.does_not_simulate(function) {
            return write!(
                f,
                "not simulated: the driver function {function}; run this on a GPU"
            );
        }
        write!(
            f,
            "{function} needs a CUDA {needs} driver and this one is {found}"
        )?;
        match found < needs {
            true => f.write_str("; update the driver"),
            false => write!(f, ", yet {} does not export it", driver.path().display()),
        }
    }
}

impl Error for Unavailable {}
