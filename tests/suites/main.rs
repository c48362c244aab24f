//! The suites: one binary that tests the public API on whichever driver it is given.
//!
//! Each suite is behind the cargo feature of its name, so that it can be built alone.

#[cfg(feature = "library")]
mod allocations;
#[cfg(feature = "bridge")]
mod bridge;
#[cfg(feature = "build")]
mod build;
#[cfg(feature = "library")]
mod common;
#[cfg(feature = "contexts")]
mod contexts;
#[cfg(feature = "copies")]
mod copies;
#[cfg(feature = "driver")]
mod driver;
#[cfg(feature = "graphs")]
mod graphs;
#[cfg(feature = "kernels")]
mod kernels;
#[cfg(feature = "load")]
mod load;
#[cfg(feature = "loading")]
mod loading;
#[cfg(feature = "memory")]
mod memory;
#[cfg(feature = "ordering")]
mod ordering;
#[cfg(any(feature = "ordering", feature = "graphs", feature = "bridge"))]
mod rig;
#[cfg(feature = "tracing")]
mod tracing;

cuda_safe_tests::suite![
    #[cfg(feature = "driver")]
    driver.not_sanitized("there is nothing of the library to check"),
    #[cfg(feature = "loading")]
    loading,
    #[cfg(feature = "contexts")]
    contexts,
    #[cfg(feature = "copies")]
    copies,
    #[cfg(feature = "ordering")]
    ordering,
    #[cfg(feature = "graphs")]
    graphs,
    #[cfg(feature = "kernels")]
    kernels,
    #[cfg(feature = "memory")]
    memory,
    #[cfg(feature = "load")]
    load,
    #[cfg(feature = "build")]
    build,
    #[cfg(feature = "bridge")]
    bridge,
    #[cfg(feature = "tracing")]
    tracing,
];

fn main() -> std::process::ExitCode {
    cuda_safe_tests::main(listed_tests())
}
