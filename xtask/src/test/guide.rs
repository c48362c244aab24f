//! Follows the guide as a user has it: from the packages, in a crate outside the workspace.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::outside::{SHARED_PROFILE, write_files};
use super::packages::{self, VERSION};
use crate::workspace::{cargo, output};

/// Turns the crate `user`, which has the README's program, into the library that the guide lays out, and tests it on the
/// packaged simulator. Its doctests are the guide's blocks, but for those of chapters that need a feature.
pub fn check(user: &Path) -> Result<()> {
    let package = packages::folder("cuda-safe");
    write_files(
        &package.join("guide/11-testing.md"),
        &["tests/gpu.rs"],
        user,
    )?;
    write_files(&package.join("guide/12-recipes.md"), &["src/lib.rs"], user)?;
    let append = |file, text: String| {
        let file = user.join(file);
        fs::write(&file, fs::read_to_string(&file)? + &text)
    };
    let needs = format!(
        "[dev-dependencies]\ncuda-safe-sim = \"={VERSION}\"\nbytemuck = \"1\"\npollster = \"0.4\"\n"
    );
    append("Cargo.toml", needs)?;
    let guide = json!(package.join("src/guide.rs"));
    append(
        "src/lib.rs",
        format!("#[cfg(doctest)]\n#[path = {guide}]\nmod guide;\n"),
    )?;
    copy_kernels(&package, user)?;

    let plain = || {
        let mut command = cargo();
        command
            .env_remove("CUDA_SYS_DRIVER")
            .env_remove("CUDA_SAFE_NVCC");
        command
    };
    let tested = output(plain().args(["test", SHARED_PROFILE]).current_dir(user))?;
    for test in [
        "axpy_adds_a_multiple",
        "scaling_keeps_the_input",
        "guide::_01_first_kernel",
    ] {
        ensure!(tested.contains(test), "{test} did not run:\n{tested}");
    }
    packages::document(&mut plain(), user, "cuda-safe")
}

/// The blocks load their kernels from the folder that they run in.
fn copy_kernels(package: &Path, user: &Path) -> Result<()> {
    let kernels = "examples/kernels";
    fs::create_dir_all(user.join(kernels))?;
    for file in fs::read_dir(package.join(kernels))? {
        let file = file?;
        if file.path().is_file() {
            fs::copy(file.path(), user.join(kernels).join(file.file_name()))?;
        }
    }
    Ok(())
}
