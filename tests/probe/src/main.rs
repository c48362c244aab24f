//! Loads a driver and describes it.
//!
//! A process loads one driver for good, so xtask and a bundle's `run` start this program for each.
//! It also lets xtask build when the bindings do not, which is when they need regenerating.

mod devices;
mod doctor;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use cuda_safe_sim::{RELEASES, Sim, library};

fn main() -> ExitCode {
    let result = match env::args().nth(1).as_deref() {
        Some("driver") => driver(),
        Some("simulators") => simulators(),
        Some("doctor") => {
            doctor::print();
            Ok(())
        }
        _ => Err(anyhow!("the commands are driver, simulators and doctor")),
    };
    result.map_or_else(
        |error| {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Prints the driver's release, kind and file. Fails unless it has a device.
fn driver() -> Result<()> {
    let driver = cuda_sys::load()?;
    devices::all()?;
    println!(
        "{} {} {}",
        driver.version(),
        kind(),
        driver.path().display()
    );
    Ok(())
}

/// Prints each simulated release and its file, oldest first.
fn simulators() -> Result<()> {
    for release in RELEASES {
        println!("{release} {}", library(release)?.display());
    }
    Ok(())
}

/// Whether the driver is `simulated` or `real`.
fn kind() -> &'static str {
    Sim::attach().map_or("real", |_| "simulated")
}
