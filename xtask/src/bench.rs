//! `cargo xtask bench`: the benchmarks, optimized.

use std::process::ExitCode;

use anyhow::Result;
use cuda_safe_runner::{BENCH, Launch};

use crate::compile::{probe_site, programs};

/// Runs the task.
pub fn run(launch: &Launch) -> Result<ExitCode> {
    let mut site = probe_site()?;
    let driver = launch.open(&site)?;
    site.programs = programs(&["--release", "--package", BENCH])?;
    launch.run(site.command(BENCH)?, &driver)
}
