//! CUDA release numbers.

use std::fmt;

/// A CUDA release, such as 13.2. Later releases compare greater.
///
/// ```
/// use cuda_sys::Version;
///
/// assert!(Version::new(12, 10) > Version::new(12, 8));
/// assert_eq!(Version::new(13, 2).to_string(), "13.2");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    /// The release `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Reads the form that `CUDA_VERSION` and `cuDriverGetVersion` use: 13020 is 13.2.
    pub(crate) const fn from_raw(raw: u32) -> Self {
        Self::new(raw / 1000, raw % 1000 / 10)
    }

    /// The number before the dot.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// The number after the dot.
    pub const fn minor(self) -> u32 {
        self.minor
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
