//! GPU code: loading it, and launching it.

mod args;
mod config;
mod function;
mod image;
mod launch;
mod link;
mod module;
mod names;
#[cfg(feature = "nvrtc")]
mod nvrtc;
mod required_block;
mod words;

pub use args::{Argument, KernelArg, KernelArgs, ToArgument};
pub use config::{Dim3, LaunchConfig};
pub use function::Function;
pub use module::Module;
#[cfg(feature = "nvrtc")]
pub use nvrtc::{CompileOptions, Compiled};
