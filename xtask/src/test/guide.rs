//! Runs the guide's Rust blocks as a user has them: from the packaged crate, and from a git URL.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuda_safe_runner::Shipped;
use serde_json::json;

use super::outside::{SHARED_PROFILE, first_block};
use crate::workspace::{cargo, output, root};

/// Makes the crate's library the `cuda_safe_sim` that the blocks call, since a package does not depend on the simulator.
const LIBRARY: &str = "[lib]\nname = \"cuda_safe_sim\"\n[dev-dependencies]\npollster = \"0.4\"\n";

/// That library's code. It has nothing to do, because the driver's variable is set.
const INSTALL: &str = "pub fn install() {}\n#[macro_export]\nmacro_rules! simulate { () => {}; }\n";

/// Checks the guide in the unpacked `package`, from the crate `user` that depends on it.
///
/// The chapters that need a feature are rendered here, and run with the workspace's doctests.
pub fn check(user: &Path, package: &Path, simulator: &Shipped) -> Result<()> {
    let manifest = user.join("Cargo.toml");
    fs::write(&manifest, fs::read_to_string(&manifest)? + LIBRARY)?;
    let guide = json!(package.join("src/guide.rs"));
    let source = format!("{INSTALL}#[cfg(doctest)]\n#[path = {guide}]\nmod guide;\n");
    fs::write(user.join("src/lib.rs"), source)?;
    copy_kernels(package, user)?;

    let run = |arguments: &[&str]| {
        let mut command = cargo();
        command.args(arguments).arg(SHARED_PROFILE);
        command
            .env("CUDA_SYS_DRIVER", &simulator.path)
            .env_remove("CUDA_SAFE_NVCC");
        output(command.current_dir(user))
    };
    let tested = run(&["test", "--doc"])?;
    ensure!(
        tested.contains("guide::_01_first_kernel"),
        "the guide's blocks did not run:\n{tested}"
    );
    let deny = "--config=build.rustdocflags=['-Dwarnings']";
    run(&["doc", "--no-deps", "--package=cuda-safe", deny]).map(drop)
}

/// Follows the chapter on testing in the crate `user`, with the simulator from the git `url`.
pub fn test_as_told(user: &Path, url: &str) -> Result<()> {
    let package = root().join("cuda-safe");
    let chapter = fs::read_to_string(package.join("guide/11-testing.md"))?;
    let block = |language| first_block(&chapter, language).context("the chapter lacks a block");
    let manifest = user.join("Cargo.toml");
    let dependency = block("toml")?.replace("\"<this repository's URL>\"", url);
    fs::write(&manifest, fs::read_to_string(&manifest)? + &dependency)?;
    fs::create_dir_all(user.join("tests"))?;
    fs::write(user.join("tests/gpu.rs"), block("rust")?)?;
    copy_kernels(&package, user)?;

    let mut command = cargo();
    command.args(["test", "--test=gpu", SHARED_PROFILE]);
    command.env_remove("CUDA_SAFE_NVCC");
    let tested = output(command.env_remove("CUDA_SYS_DRIVER").current_dir(user))?;
    ensure!(tested.contains(" 1 passed"), "no test ran:\n{tested}");
    Ok(())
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
