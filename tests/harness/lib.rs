//! The harness of the suites, which run the same tests on simulated and real drivers.
//!
//! A test is a plain function, listed once in its file with what it needs:
//!
//! ```
//! use cuda_safe_tests::{TestResult, child, count, driver_is_at_least, rng, skip, tests};
//!
//! tests![
//!     sums_commute,
//!     exit_is_quiet.sim_only().timeout(10),
//!     exits.scenario(),
//! ];
//!
//! fn sums_commute() -> TestResult {
//!     if !driver_is_at_least(12, 0) {
//!         skip!("needs CUDA 12.0");
//!     }
//!     let mut rng = rng();
//!     for _ in 0..count(2_000, 20_000) {
//!         let (a, b) = (rng.u32(..100), rng.u32(..100));
//!         assert_eq!(a + b, b + a);
//!     }
//!     Ok(())
//! }
//!
//! fn exit_is_quiet() -> TestResult {
//!     let output = child(exits).env("SOME_SETTING", "1").output()?;
//!     assert!(output.status.success() && output.stderr.is_empty());
//!     Ok(())
//! }
//!
//! fn exits() -> TestResult {
//!     std::process::exit(0)
//! }
//! ```
//!
//! [`Test`] has the marks. A suite's `mod.rs` declares its files and names them in [`suite!`].

mod run;
mod settings;
mod target;
mod test;

pub use fastrand::Rng;

pub use run::{child, main};
pub use settings::{count, rng, seed};
pub use target::{driver_is_at_least, driver_version, is_sanitized, is_simulated, sim};
pub use test::{Skip, Test, TestResult};

// The Rust blocks of the pages in `docs`, as doctests.
#[cfg(all(doctest, feature = "library"))]
mod pages {
    #[doc = include_str!("../../docs/contributing.md")]
    mod contributing {}
    #[doc = include_str!("../../docs/graphs.md")]
    mod graphs {}
    #[doc = include_str!("../../docs/ordering.md")]
    mod ordering {}
    #[doc = include_str!("../../docs/tracing.md")]
    mod tracing {}
}
