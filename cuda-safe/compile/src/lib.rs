//! Compiles CUDA C++, on a machine that needs no GPU and no driver.
//!
//! In a build script, `Build` turns `.cu` files into Rust modules with a method for each kernel. `Nvrtc` compiles any text:
//!
//! ```no_run
//! # #[cfg(feature = "nvrtc")] {
//! use cuda_safe_compile::{CompileOptions, Nvrtc, Target};
//!
//! let source = r#"extern "C" __global__ void scale(float* x) { x[threadIdx.x] *= FACTOR; }"#;
//! let options = CompileOptions::new().option("-DFACTOR=3");
//! let compiled = Nvrtc::find()?.compile(source, Target::Named("sm_90"), &options)?;
//! assert!(compiled.ptx().contains(".entry scale"));
//! # }
//! # Ok::<(), cuda_safe_compile::Error>(())
//! ```
//!
//! The crate `cuda-safe` loads and runs the result, and its `Context::compile` calls this one.
//!
//! Both are behind the default feature `nvrtc`. Without it, only [`code`] and [`signature`] are left.

#[cfg(feature = "nvrtc")]
mod build;
pub mod code;
mod error;
#[doc(hidden)]
pub mod message;
#[cfg(feature = "nvrtc")]
mod nvrtc;
pub mod signature;
mod text;

#[cfg(feature = "nvrtc")]
pub use build::{Build, Built, Compiler, KernelFile};
pub use error::{Error, Result};
#[cfg(feature = "nvrtc")]
pub use nvrtc::{CompileOptions, Compiled, Nvrtc, Target};

/// Returns settings for property tests that are the same on every run, and write no file.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let mut config = proptest::test_runner::Config::with_cases(cases);
    config.rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    config.failure_persistence = None;
    config
}
