//! Renders the guide from the packaged crate, and runs its Rust blocks against that crate.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use cuda_safe_runner::Shipped;
use serde_json::json;

use crate::workspace::{cargo, output};

/// Makes the crate's library the `cuda_safe_sim` that the blocks call, since a package does not depend on the simulator.
const LIBRARY: &str = "[lib]\nname = \"cuda_safe_sim\"\n[dev-dependencies]\npollster = \"0.4\"\n";

/// Checks the guide in the unpacked `package`, from the crate `user` that depends on it.
///
/// The chapters that need a feature are rendered here, and run with the workspace's doctests.
pub fn check(user: &Path, package: &Path, simulator: &Shipped) -> Result<()> {
    let manifest = user.join("Cargo.toml");
    fs::write(&manifest, fs::read_to_string(&manifest)? + LIBRARY)?;
    let guide = json!(package.join("src/guide.rs"));
    // The driver's variable is set below, and `install` leaves that as it is.
    let source = format!("pub fn install() {{}}\n#[cfg(doctest)]\n#[path = {guide}]\nmod guide;\n");
    fs::write(user.join("src/lib.rs"), source)?;
    // The blocks load their kernels from the folder that they run in.
    let kernels = "examples/kernels";
    fs::create_dir_all(user.join(kernels))?;
    for file in fs::read_dir(package.join(kernels))? {
        let file = file?;
        fs::copy(file.path(), user.join(kernels).join(file.file_name()))?;
    }

    let run = |arguments: &[&str]| {
        let mut command = cargo();
        // This matches how the README's program was built, so the dependencies are shared.
        command
            .args(arguments)
            .arg("--config=profile.dev.debug=false");
        command.env("CUDA_SYS_DRIVER", &simulator.path);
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
