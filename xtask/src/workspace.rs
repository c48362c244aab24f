//! Where the workspace is, and how to run programs in it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
pub use cuda_safe_runner::process::output;
use serde_json::Value;

/// The folder of the workspace's manifest.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a folder of the workspace")
}

/// Cargo's build folder, which also holds everything that xtask fetches.
pub fn target_dir() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR")
        .and_then(|dir| std::path::absolute(dir).ok())
        .unwrap_or_else(|| root().join("target"))
}

/// The cargo that started xtask, set to run in [`root`] and to build in [`target_dir`].
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    command.env("CARGO_TARGET_DIR", target_dir());
    forget_package(&mut command);
    command
}

/// Removes the variables in which `cargo run` describes xtask's own package. A build script that
/// watches one would run again whenever builds alternate between xtask and the shell.
pub fn forget_package(command: &mut Command) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
}

/// What `cargo metadata` says of the workspace's own packages.
pub fn metadata() -> Result<Value> {
    let text = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    Ok(serde_json::from_str(&text)?)
}

/// The items of a JSON array. Any other value has none.
pub fn items(array: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
