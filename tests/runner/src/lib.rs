//! What xtask and a bundle's `run` share: choosing drivers, running built programs on them, and
//! counting the results. It builds nothing and loads no driver itself.

pub mod bundle;
mod clients;
mod driver;
mod launch;
mod libtest;
mod matrix;
pub mod mpi;
pub mod process;
mod report;
mod site;

pub use driver::Driver;
pub use launch::{DoctorArgs, Launch};
pub use libtest::run_tests;
pub use matrix::{EXAMPLES, Matrix, TestArgs};
pub use report::{HOST, Outcome, Report};
pub use site::{
    BENCH, CUBLAS, DEMO, LLAMA, LLAMA_COMPARE, MPI, NCCL, POISSON, PROBE, SERVE, SUITES, Shipped,
    Site, TORCH, TORCH_CHECK, TOUR,
};
