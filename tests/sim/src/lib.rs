//! A simulated CUDA driver, and the handle through which a test controls it.
//!
//! [`simulate!`] makes a test program use it. [`library`] gives the file to name in `CUDA_SYS_DRIVER`, and
//! [`Sim::attach`] reaches the simulator behind that file.
//!
#![cfg_attr(doc, doc = include_str!("../README.md"))]
// Its tests are the suite `driver`. This spares `cargo test` a second, optimized build that would run none.
#![cfg(not(test))]

// The side that a test program links.
mod control;
mod library;

// The side that runs in the shared library.
mod api;
mod model;
mod race;
mod remote;
mod sys;

pub use control::{BadAccess, Launch, Mark, Scalar, Sim};
pub use library::{RELEASES, install, library};
