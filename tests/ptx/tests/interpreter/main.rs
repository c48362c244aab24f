//! The interpreter against references in Rust.
#![forbid(unsafe_code)]

mod bad_input;
mod gpu;
mod images;
mod instructions;
mod kernels;
