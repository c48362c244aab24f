//! Type-checks the libraries for platforms that the tests do not run on.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use cuda_safe_runner::{HOST, Report};

use crate::workspace::{cargo, output, root, target_dir};

/// C enums are signed on the first, and `c_char` is unsigned on the second.
const TARGETS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-unknown-linux-gnu"];

/// Names a Rust installation to check with, for when the usual one lacks the targets.
const TOOLCHAIN: &str = "CUDA_SAFE_CROSS_TOOLCHAIN";

/// Checks each target, or counts a skip where its standard library is not installed.
pub fn run(report: &mut Report) {
    let bin = env::var_os(TOOLCHAIN).map(|prefix| PathBuf::from(prefix).join("bin"));
    for target in TARGETS {
        let test = format!("the libraries check for {target}");
        match has_standard_library(bin.as_deref(), target) {
            Ok(false) => {
                let reason = format!("needs `rustup target add {target}`");
                report.skip("cross", HOST, &test, &reason);
            }
            found => {
                let result = found.and_then(|_| check(bin.as_deref(), target));
                report.check("cross", HOST, &test, result);
            }
        }
    }
}

/// Whether the compiler in `bin`, or else the usual one, can build for `target`.
fn has_standard_library(bin: Option<&Path>, target: &str) -> Result<bool> {
    let mut rustc = Command::new(bin.unwrap_or(Path::new("")).join("rustc"));
    let dir = output(rustc.args(["--print", "target-libdir", "--target", target]))?;
    Ok(Path::new(dir.trim_end()).is_dir())
}

/// Runs `cargo check` for `target`.
fn check(bin: Option<&Path>, target: &str) -> Result<()> {
    let mut command = cargo();
    if let Some(bin) = bin {
        command = Command::new(bin.join("cargo"));
        command.current_dir(root()).env("RUSTC", bin.join("rustc"));
    }
    // Cargo would hold the other checks up while it has their folder.
    command.env("CARGO_TARGET_DIR", target_dir().join("cross"));
    command.args(["check", "--package=cuda-safe-sys", "--package=cuda-safe"]);
    // The feature `nvtx` would need a C compiler for the target.
    let features = "--features=dlpack,half,ndarray,nvrtc";
    output(command.args([features, "--target", target])).map(drop)
}
