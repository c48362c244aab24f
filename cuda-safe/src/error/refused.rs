//! An error that hands its call's argument back.

use crate::Error;
use std::fmt;

/// The failure of a call that takes a value, with that value. Where a plain [`Error`] is wanted, use
/// `.map_err(Refused::into_error)`.
// A conversion into `Error` would stop the compiler from inferring that type at a `?` in callers' code.
pub struct Refused<T>(Box<(Error, T)>);

impl<T> Refused<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self(Box::new((error, value)))
    }

    /// Returns what went wrong, and the value as it was.
    pub fn into_parts(self) -> (Error, T) {
        *self.0
    }

    /// Returns what went wrong, and drops the value.
    pub fn into_error(self) -> Error {
        self.into_parts().0
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T> std::error::Error for Refused<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.0.source()
    }
}
