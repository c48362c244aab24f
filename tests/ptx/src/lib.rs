//! An interpreter for PTX, so that the simulated driver runs the very kernels that a GPU runs.
//!
//! [`Module::parse`] decodes the text once, and [`Kernel::run`] runs a launch on the calling thread against
//! a [`Memory`]. Blocks run one after another, and the threads of a block take turns at barriers, so a run
//! is deterministic and does not show races inside a kernel. A thread that polls for another's store
//! without a barrier never ends. The clocks advance by a millisecond at each read, so delays cost nothing.
//!
//! It covers what NVRTC emits for ordinary kernels. Calls (so also `printf` and `assert`), half-precision
//! and carry arithmetic, tensor cores, asynchronous copies and barriers across a cluster are not covered:
//! running one is a [`Fault::Unsupported`]. Approximate instructions such as `ex2.approx` are computed to
//! full precision, so their last bits can differ from a GPU's.
#![forbid(unsafe_code)]

mod code;
mod error;
mod lower;
mod memory;
mod module;
mod parse;
mod run;
mod tensor_map;

pub use error::{Fault, ParseError};
pub use memory::{AddressMode, Format, Image, Memory, Sampler};
pub use module::{Global, Kernel, Launch, Module, Param};
pub use tensor_map::TensorMap;
