//! Builds the Python extension, which is not of the workspace.

use std::path::PathBuf;

use anyhow::Result;
use cuda_safe_runner::{TORCH, TORCH_CHECK};

use crate::compile::build;
use crate::workspace::{cargo, root, target_dir};

/// Returns the extension and its script, by their names. Building needs no Python.
pub fn client() -> Result<[(String, PathBuf); 2]> {
    let (dir, mut cargo) = (root().join("tests/clients/torch"), cargo());
    cargo.args(["build", "--config=profile.dev.debug=false"]);
    build(cargo.env("PYO3_NO_PYTHON", "1").current_dir(&dir))?.result?;
    Ok([
        (TORCH.into(), target_dir().join("debug").join(TORCH)),
        (TORCH_CHECK.into(), dir.join(TORCH_CHECK)),
    ])
}
