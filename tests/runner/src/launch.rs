//! Runs one program on one driver: the demo, the benchmarks or the doctor.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::driver::{SYSTEM, environment};
use crate::{Driver, PROBE, Site, process};

/// The arguments of `demo` and `bench`.
#[derive(clap::Args)]
pub struct Launch {
    /// The driver to use, as for `test` [default: system].
    #[arg(long, value_name = "NAME")]
    pub driver: Option<String>,
    /// Arguments for the program.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

impl Launch {
    /// Opens the driver that was asked for.
    pub fn open(&self, site: &Site) -> Result<Driver> {
        let name = self.driver.as_deref().unwrap_or(SYSTEM);
        Driver::open(site, name).with_context(|| format!("the driver `{name}` has no GPU to use"))
    }

    /// Runs `program` on `driver` with the arguments.
    pub fn run(&self, mut program: Command, driver: &Driver) -> Result<ExitCode> {
        if driver.simulated {
            let release = &driver.release;
            println!("simulated CUDA {release} driver: the times below say nothing about a GPU");
        }
        process::hand_over(driver.apply(&mut program).args(&self.arguments))
    }
}

/// The arguments of `doctor`.
#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The driver to describe, as for `test`.
    #[arg(long, value_name = "NAME", default_value = SYSTEM)]
    driver: String,
}

impl DoctorArgs {
    /// Describes the driver, whether or not it works.
    pub fn run(&self, site: &Site) -> Result<ExitCode> {
        let env = environment(site, &self.driver)?;
        process::hand_over(site.command(PROBE)?.arg("doctor").envs(env))
    }
}
