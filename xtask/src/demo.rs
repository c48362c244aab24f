//! `cargo xtask demo`: the halo example, on a GPU or else on the simulator.

use std::process::ExitCode;

use anyhow::Result;
use cuda_safe_runner::{DEMO, Driver, Launch, PROBE};

use crate::compile::{WORKSPACE, newest_simulator, programs, site};
use crate::workspace::target_dir;

/// Runs the task.
pub fn run(launch: &Launch) -> Result<ExitCode> {
    let example = [&WORKSPACE[..], &["--example", DEMO]].concat();
    // One build with the probe serves a machine without a GPU, where nothing else is compiled.
    let mut site = site(programs(&[&example[..], &["--bin", PROBE]].concat())?)?;
    let driver = match launch.open(&site) {
        Err(_) if launch.driver.is_none() => {
            println!("no GPU here; `cargo xtask doctor` says why");
            Driver::open(&site, &newest_simulator(&site).name)?
        }
        opened => opened?,
    };
    if !driver.simulated {
        site.programs = programs(&[&example[..], &["--release"]].concat())?;
    }
    let mut halo = site.command(DEMO)?;
    if driver.simulated && !launch.arguments.contains(&"--small".into()) {
        halo.arg("--small");
    }
    halo.arg("--timeline")
        .arg(target_dir().join("timeline.svg"));
    launch.run(halo, &driver)
}
