//! Runs the suite `kernels` with the NVRTC that the manual's pip line for CUDA 13 installs.
//!
//! The other runs have the oldest NVRTC, since every release loads its PTX.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cuda_safe_runner::{Outcome, Report, SUITES, Shipped, Site, run_tests};

use crate::fetch;

/// The compiler's version, which is of the newest simulator's release.
const VERSION: &str = "13.5.79";

const WHEELS: [(&str, &str); 4] = [
    ("nvidia-cuda-nvrtc", VERSION),
    ("nvidia-cuda-runtime", "13.5.76"),
    ("nvidia-cuda-cccl", "13.3.5.0.6"),
    ("nvidia-cuda-crt", VERSION),
];

const VARIABLE: &str = "CUDA_SAFE_NVRTC";

/// The suite that compiles.
pub const SUITE: &str = "kernels";

/// The row of the report.
const ROW: &str = "nvrtc";

/// Runs it on `simulator`.
pub fn run(site: &Site, simulator: &Shipped, verbose: bool, report: &mut Report) {
    let ran = site.command(SUITES).and_then(|mut suites| {
        let release = &simulator.release;
        ensure!(
            VERSION.starts_with(&format!("{release}.")),
            "pin the NVRTC of CUDA {release} in {}",
            file!()
        );
        suites.args(["--suite", SUITE]).env(VARIABLE, library()?);
        suites.env("CUDA_SYS_DRIVER", &simulator.path);
        let mut was_missed = false;
        run_tests(&mut suites, verbose, |test, outcome| {
            was_missed |= matches!(&outcome, Outcome::Skipped(why) if why.contains(VARIABLE));
            report.add(ROW, &simulator.name, test, outcome);
        })?;
        ensure!(!was_missed, "tests were skipped for want of it");
        Ok(())
    });
    report.check(
        ROW,
        &simulator.name,
        &format!("NVRTC {VERSION} is used"),
        ran,
    );
}

/// The compiler's file, with its headers where pip would put them.
fn library() -> Result<PathBuf> {
    let dir = fetch::cached(&format!("nvrtc-and-headers-{VERSION}"), |dir| {
        let mut wheels = WHEELS.into_iter();
        wheels.try_for_each(|(package, version)| fetch::unpack_wheel(package, version, dir))
    })?;
    fetch::find(&dir, &|name| name.starts_with("libnvrtc.so"))
        .with_context(|| format!("no libnvrtc.so in {}", dir.display()))
}
