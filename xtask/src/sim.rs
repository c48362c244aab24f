//! `cargo xtask sim`: any command, on the simulator.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cuda_safe_runner::process::hand_over;

use crate::compile::{newest_simulator, probe_site};
use crate::workspace::forget_package;

/// Runs a command on the simulated driver.
#[derive(clap::Args)]
pub struct Args {
    /// The CUDA release to simulate [default: the newest].
    #[arg(long, value_name = "X.Y")]
    release: Option<String>,
    /// The program and its arguments. It runs in the current folder.
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<ExitCode> {
    let site = probe_site()?;
    let simulator = match &args.release {
        None => newest_simulator(&site),
        Some(release) => {
            (site.shipped.iter().find(|s| s.release == *release)).with_context(|| {
                let known: Vec<&str> = site.shipped.iter().map(|s| s.release.as_str()).collect();
                format!(
                    "CUDA {release} is not simulated; choose from {}",
                    known.join(", ")
                )
            })?
        }
    };
    let mut command = Command::new(&args.command[0]);
    forget_package(&mut command);
    command.args(&args.command[1..]);
    hand_over(command.env("CUDA_SYS_DRIVER", &simulator.path))
}
