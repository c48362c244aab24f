//! GPU code: loading it, and launching it.

mod check;
#[cfg(feature = "nvrtc")]
mod compile;
mod config;
mod function;
mod globals;
mod launch;
mod link;
mod module;
mod names;
pub mod typed;

pub use config::{Dim3, LaunchConfig};
pub use function::Function;
pub use module::Module;
