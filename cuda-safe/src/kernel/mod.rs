//! GPU code: loading it, and launching it.

mod args;
mod config;
mod function;
mod image;
mod launch;
mod module;

pub use args::{KernelArg, KernelArgs};
pub use config::{Dim3, LaunchConfig};
pub use function::Function;
pub use module::Module;
