//! The one error type.

use std::{fmt, io};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. `Debug` prints the same sentence as `Display`.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No usable NVRTC was found. The message lists what was tried.
    #[error("{0}")]
    NoCompiler(String),

    /// The input is not code of the expected kind, or is above a limit.
    #[error("{0}")]
    InvalidArgument(String),

    /// The source did not compile. The message has the first errors of the log.
    #[error("{reason}{}", crate::message::excerpt(log))]
    #[non_exhaustive]
    Compile {
        /// The cause, with its remedy if there is one.
        reason: String,
        /// All that the compiler wrote.
        log: String,
    },

    /// A file could not be read or written.
    #[error("cannot {what}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The action and its file.
        what: String,
        /// Why the operating system refused.
        #[source]
        cause: io::Error,
    },

    /// The process could not get this many bytes of memory.
    #[error("out of memory for {0} bytes")]
    OutOfMemory(usize),
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

/// Builds an [`Error::InvalidArgument`] from a format string.
macro_rules! invalid {
    ($($part:tt)*) => {
        $crate::Error::InvalidArgument(format!($($part)*))
    };
}
pub(crate) use invalid;
