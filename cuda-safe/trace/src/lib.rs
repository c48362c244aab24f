//! What ran on the GPU, when, and why it waited.
//!
//! Use this crate through `cuda_safe::trace`, which records a [`Trace`].

mod assemble;
mod model;
#[doc(hidden)]
pub mod record;
mod show;

pub use model::{Access, Cause, Kind, Operation, StreamName, Trace, Wait, Waiter};

/// How many operations and waits a trace keeps, unless it is given another limit. Each takes about 400 bytes.
pub const LIMIT: usize = 500_000;
