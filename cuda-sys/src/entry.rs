//! Finds each function in the driver, once.

use crate::{Unavailable, Version, load};
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// One of the driver's entry points. The module [`symbol`](crate::symbol) has one for each function.
///
/// ```
/// let symbol = &cuda_sys::symbol::cuCtxGetId;
/// assert_eq!(symbol.since(), cuda_sys::Version::new(12, 0));
/// if !symbol.is_available() {
///     println!("this machine lacks {}", symbol.name());
/// }
/// ```
#[derive(Debug)]
pub struct Symbol {
    /// Null until the function has been found.
    address: AtomicPtr<c_void>,
    /// Spares callers that choose a path by what the driver lacks a search on every call.
    missing: AtomicBool,
    name: &'static str,
    since: Version,
}

impl Symbol {
    pub(crate) const fn new(name: &'static str, since: Version) -> Self {
        Self {
            address: AtomicPtr::new(ptr::null_mut()),
            missing: AtomicBool::new(false),
            name,
            since,
        }
    }

    /// The name that the driver exports.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The release that brought the function.
    pub const fn since(&self) -> Version {
        self.since
    }

    /// Whether there is a driver and it exports this function. The first use loads the driver.
    #[inline]
    pub fn is_available(&self) -> bool {
        !self.address.load(Ordering::Acquire).is_null() || !self.resolve().is_null()
    }

    /// The function's address, which is never null.
    #[inline]
    pub(crate) fn address(&'static self) -> Result<*mut c_void, Unavailable> {
        let mut address = self.address.load(Ordering::Acquire);
        if address.is_null() {
            address = self.resolve();
            if address.is_null() {
                return Err(Unavailable::new(self));
            }
        }
        Ok(address)
    }

    /// Threads that race here store the same answer.
    #[cold]
    fn resolve(&self) -> *mut c_void {
        if self.missing.load(Ordering::Relaxed) {
            return ptr::null_mut();
        }
        let address = load().map_or(ptr::null_mut(), |driver| driver.find(self.name));
        self.address.store(address, Ordering::Release);
        self.missing.store(address.is_null(), Ordering::Relaxed);
        address
    }
}
