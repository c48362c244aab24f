//! An interpreter for PTX, so that the simulated driver runs the very kernels that a GPU runs.
//!
//! [`Module::parse`] decodes the text once, and [`Kernel::run`] runs a launch on the calling thread against
//! a [`Memory`]. Blocks run one after another, and the threads of a block take turns at barriers, so a run
//! is deterministic and does not show races inside a kernel.
#![forbid(unsafe_code)]

mod error;
mod memory;
mod module;

pub use error::{Fault, ParseError};
pub use memory::{AddressMode, Format, Image, Memory, Sampler};
pub use module::{Global, Kernel, Launch, Module, Param};
