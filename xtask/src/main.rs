//! Project tasks: run `cargo xtask --help`.

mod bench;
mod bindgen;
mod bindings_checks;
mod bundle;
mod chart;
mod compile;
mod demo;
mod doctor;
mod fetch;
mod kernels;
mod libraries;
mod sim;
mod test;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use cuda_safe_runner::{DoctorArgs, Launch, TestArgs, process};

/// Tasks for working on cuda-safe.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Runs the halo example on the GPU, or on the simulator if there is none.
    Demo(Launch),
    /// Runs every check, and the suites on every driver.
    Test(TestArgs),
    Sim(sim::Args),
    /// Runs the benchmarks; `--json FILE` saves the figures.
    Bench(Launch),
    Chart(chart::Args),
    Bundle(bundle::Args),
    /// Shows the toolkit, the driver and the devices, with a remedy for what is missing.
    Doctor(DoctorArgs),
    Bindgen(bindgen::Args),
    Kernels(kernels::Args),
    Fetch(fetch::Args),
}

fn main() -> ExitCode {
    process::exit(run(Task::parse()))
}

/// Carries out `task`.
fn run(task: Task) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match task {
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
        Task::Sim(args) => sim::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Chart(args) => chart::run(&args).map(done),
        Task::Bundle(args) => bundle::run(&args).map(done),
        Task::Doctor(args) => doctor::run(&args),
        Task::Bindgen(args) => bindgen::run(args).map(done),
        Task::Kernels(args) => kernels::run(&args).map(done),
        Task::Fetch(args) => fetch::run(&args).map(done),
    }
}
