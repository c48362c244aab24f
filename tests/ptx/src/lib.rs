//! An interpreter for PTX, so that the simulated driver runs the very kernels that a GPU runs.
//!
//! [`Module::parse`] decodes the text once, and [`Kernel::run`] runs a launch on the calling thread against
//! a [`Memory`]. A run is deterministic, and does not show races inside a kernel:
//!
//! - Blocks run one after another. One that keeps polling memory lets later ones start, and then they take turns.
//! - The threads of a block take turns at barriers, at warp-wide instructions, and when they poll.
//! - In a kernel that can tell, because it has `activemask` or volatile accesses, the lanes of a warp run in step
//!   and meet again after a branch.
//! - The clocks advance by a millisecond at each read, so delays cost nothing.
//!
//! Running an instruction that it lacks is a [`Fault::Unsupported`]. The simulator's README lists those.
#![forbid(unsafe_code)]

mod code;
mod error;
mod link;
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
