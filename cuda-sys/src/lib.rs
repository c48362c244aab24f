#![doc = include_str!("../README.md")]

#[macro_use]
mod macros;

mod driver;
mod entry;
mod error;
mod helpers;
mod platform;
mod source;
mod version;

// The names are NVIDIA's, and so is their documentation. Which imports are used depends on the header.
#[allow(
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unused_imports
)]
#[allow(clippy::too_many_arguments, clippy::type_complexity)]
mod bindings {
    use std::ffi::*;
    use std::ptr::without_provenance_mut;

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use bindings::*;
pub use driver::{Driver, load};
pub use entry::Symbol;
pub use error::{LoadError, LoadErrorKind, Unavailable};
pub use source::{SOURCE, Source};
pub use version::Version;
