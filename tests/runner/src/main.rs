//! A bundle's `run`: xtask's commands, for a GPU node that has no Rust and no network.

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use cuda_safe_runner::{
    BENCH, DEMO, DoctorArgs, Launch, Matrix, Report, TestArgs, bundle, process,
};

/// Runs the programs of this bundle.
#[derive(Parser)]
enum Task {
    /// Runs the suites, the examples and the clients on each driver.
    Test(TestArgs),
    /// Runs the halo example, and draws two steps in `timeline.svg`.
    Demo(Launch),
    /// Runs the benchmarks; `--json FILE` saves the figures.
    Bench(Launch),
    /// Describes the driver and the devices.
    Doctor(DoctorArgs),
}

fn main() -> ExitCode {
    process::exit(run(Task::parse()))
}

/// Carries out `task` with the bundle that this program lies in.
fn run(task: Task) -> Result<ExitCode> {
    let program = env::current_exe()?;
    let site = bundle::open(program.parent().context("this program is in no folder")?)?;
    match task {
        Task::Test(args) => {
            let mut report = Report::default();
            Matrix::open(&site, &args, true, &mut report).run(&mut report);
            Ok(report.finish())
        }
        Task::Demo(launch) => {
            let mut halo = site.command(DEMO)?;
            halo.args(["--timeline", "timeline.svg"]);
            launch.run(halo, &launch.open(&site)?)
        }
        Task::Bench(launch) => launch.run(site.command(BENCH)?, &launch.open(&site)?),
        Task::Doctor(args) => args.run(&site),
    }
}
