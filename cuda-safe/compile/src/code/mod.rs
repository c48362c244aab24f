//! Checking and reading compiled code, before a driver sees it.
//!
//! ```
//! use cuda_safe_compile::code::{Ptx, Symbols};
//!
//! let ptx = Ptx::new(".version 7.0\r\n.target sm_52\r\n.entry sum() .reqntid 128 { ret; }")?;
//! assert_eq!(Vec::from_iter(ptx.kernels()), ["sum"]);
//! assert_eq!(Symbols::of_ptx(&[ptx])?.required_block("sum"), Some([128, 1, 1]));
//! # Ok::<(), cuda_safe_compile::Error>(())
//! ```

#![forbid(unsafe_code)]

mod binary;
mod flow;
mod kernel;
mod ptx;
mod required_block;
pub(crate) mod symbols;
#[cfg(test)]
mod tests;
mod undefined;
mod words;

pub use binary::read_binary;
pub use flow::Access;
pub use kernel::{Given, Kernel, Parameter, Pattern};
pub use ptx::Ptx;
pub use symbols::Symbols;
#[cfg(feature = "nvrtc")]
pub(crate) use {ptx::kernels_in, words::words};
