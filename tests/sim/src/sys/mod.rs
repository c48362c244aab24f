//! The types of `cuda-sys`, read from its snapshot. The two files beside this one are links, which `cargo package` follows.
//!
//! Cargo gives a `cdylib` one file name whatever its dependencies' features are. Depending on the crate would
//! therefore rebuild the simulator, and all that uses it, each time a command selects other packages.
#![allow(
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unused,
    clippy::all
)]

use std::ffi::*;
use std::ptr::without_provenance_mut;

#[macro_use]
#[rustfmt::skip]
mod types;

macro_rules! functions {
    ($($loader:tt)*) => {};
}

include!("bindings.rs");
