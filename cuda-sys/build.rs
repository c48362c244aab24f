//! Chooses between bindings generated from the machine's `cuda.h` and the committed snapshot.

#[cfg(feature = "bindgen")]
mod generator;

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::{env, fs};

const SNAPSHOT: &str = include_str!("snapshot/bindings.rs");

enum Choice {
    #[cfg(feature = "bindgen")]
    Generated {
        header: PathBuf,
        code: String,
    },
    Snapshot {
        reason: String,
    },
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed=CUDA_SYS_HEADER");
    let choice = match env::var_os("CUDA_SYS_HEADER").filter(|value| !value.is_empty()) {
        Some(value) if value == "snapshot" => Choice::Snapshot {
            reason: "CUDA_SYS_HEADER asks for it".into(),
        },
        Some(value) => from_header(Path::new(&value)).with_context(|| {
            format!(
                "CUDA_SYS_HEADER names {}, which cannot be used; correct it, or set it to `snapshot`",
                value.display()
            )
        })?,
        None => from_search().unwrap_or_else(|error| Choice::Snapshot {
            reason: format!("{error:#}"),
        }),
    };

    let (code, header, reason) = match &choice {
        #[cfg(feature = "bindgen")]
        Choice::Generated { header, code } => (code.as_str(), header.as_path(), ""),
        Choice::Snapshot { reason } => (SNAPSHOT, Path::new(""), reason.as_str()),
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").context("cargo did not set OUT_DIR")?);
    fs::write(out.join("bindings.rs"), code)?;
    record("CUDA_SYS_SOURCE_HEADER", &header.to_string_lossy());
    record("CUDA_SYS_SOURCE_REASON", reason);
    Ok(())
}

/// Hands a value to `src/source.rs`. Cargo reads one line for each.
fn record(name: &str, value: &str) {
    let line = value.lines().next().unwrap_or_default();
    println!("cargo::rustc-env={name}={line}");
}

#[cfg(feature = "bindgen")]
fn from_search() -> Result<Choice> {
    for name in generator::locate::VARIABLES {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let header = generator::locate::header().context("no cuda.h was found")?;
    from_header(&header).with_context(|| format!("{} was passed over", header.display()))
}

#[cfg(feature = "bindgen")]
fn from_header(path: &Path) -> Result<Choice> {
    use generator::header::Header;

    // Cargo runs this script in the package's folder, not where the user typed the path.
    anyhow::ensure!(path.is_absolute(), "the path must be absolute");
    let files = Header::files(path);
    // Cargo takes a watched file that is missing as changed, on every build.
    for file in files.iter().filter(|file| file.exists()) {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    println!("cargo::rerun-if-env-changed=LIBCLANG_PATH");
    let code = generator::usable_bindings(&Header::read(path)?, SNAPSHOT)?;
    let [header, _] = files;
    Ok(Choice::Generated { header, code })
}

#[cfg(not(feature = "bindgen"))]
fn from_search() -> Result<Choice> {
    anyhow::bail!("the feature `bindgen` is off")
}

#[cfg(not(feature = "bindgen"))]
fn from_header(_: &Path) -> Result<Choice> {
    from_search()
}
