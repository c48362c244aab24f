//! Runs tests in processes of the test binary itself.
//!
//! The first process only coordinates. It hands test names to workers, so that a crash or a hang
//! costs one test, and prints the results in the form that libtest does.

mod ledger;
mod options;
mod process;
mod report;
mod schedule;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod stacks;
mod worker;

use std::env;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use clap::Parser;

use crate::test::name_of;
use crate::{Test, TestResult, is_simulated};
use options::Options;
use report::Report;

/// How a test ended.
#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Passed,
    Skipped(String),
    Failed(String),
}

/// The `main` of a test binary.
pub fn main(tests: Vec<Test>) -> ExitCode {
    let options = Options::parse();
    let passed = if let Some(name) = &options.scenario {
        find(&tests, name).and_then(|test| (test.body)().map(|()| true))
    } else if options.worker {
        worker::serve(&tests).map(|()| true)
    } else {
        coordinate(&tests, &options)
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:?}");
            ExitCode::FAILURE
        }
    }
}

/// A command that runs `scenario` as the `main` of a new process, on the same driver.
///
/// List the function in [`tests!`](crate::tests) with the mark [`scenario`](Test::scenario). The
/// harness loads no driver there and prints nothing, but for an error that the function returns.
pub fn child<F: Fn() -> TestResult>(_scenario: F) -> Command {
    let mut command = process::this_program();
    command.args(["--scenario", name_of::<F>()]);
    command.stdin(Stdio::null());
    command
}

/// Looks up a test or a scenario.
fn find<'a>(tests: &'a [Test], name: &str) -> Result<&'a Test> {
    let found = tests.iter().find(|test| test.name == name);
    found.with_context(|| format!("`{name}` is not listed in its file's `tests!`"))
}

/// Lists or runs the chosen tests, and returns whether none failed.
fn coordinate(tests: &[Test], options: &Options) -> Result<bool> {
    let chosen: Vec<&Test> = tests
        .iter()
        .filter(|test| !test.is_scenario && options.selects(test.name))
        .collect();
    if options.list {
        for test in chosen {
            println!("{}: test", test.name);
        }
        return Ok(true);
    }
    if env::var_os("CUDA_SYS_DRIVER").is_none_or(|path| path.is_empty()) {
        let [.., newest] = cuda_safe_sim::RELEASES;
        let simulator = cuda_safe_sim::library(newest)?;
        let status = process::this_program()
            .args(env::args_os().skip(1))
            .env("CUDA_SYS_DRIVER", simulator)
            .status()?;
        return Ok(status.success());
    }

    let version = cuda_sys::load()?.version();
    let kind = if is_simulated() { "simulated" } else { "real" };
    let (total, seed) = (chosen.len(), crate::seed());
    println!("\nrunning {total} tests on a {kind} CUDA {version} driver, seed {seed}");
    let report = Report::new(options.nocapture);
    schedule::run(&chosen, is_simulated(), options, &report);
    Ok(report.finish())
}
