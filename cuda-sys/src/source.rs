//! Records where this build's bindings came from.

use crate::{CUDA_VERSION, Version};
use std::fmt;
use std::path::Path;

/// Where the bindings came from. It displays as a sentence for a person to read.
pub const SOURCE: Source = Source {
    header: env!("CUDA_SYS_SOURCE_HEADER"),
    reason: env!("CUDA_SYS_SOURCE_REASON"),
};

/// The type of [`SOURCE`]: a header on the machine that built the crate, or the snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    header: &'static str,
    reason: &'static str,
}

impl Source {
    /// The release that the bindings describe. The driver's may be older or newer.
    pub const fn release(self) -> Version {
        Version::from_raw(CUDA_VERSION)
    }

    /// The `cuda.h` that the build read, or `None` if it used the snapshot.
    pub fn header(self) -> Option<&'static Path> {
        (!self.header.is_empty()).then(|| Path::new(self.header))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.header() {
            Some(header) => write!(f, "{} (CUDA {})", header.display(), self.release()),
            None => write!(
                f,
                "the snapshot (CUDA {}), because {}",
                self.release(),
                self.reason
            ),
        }
    }
}
