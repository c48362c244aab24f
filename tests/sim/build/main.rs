//! Finds the driver functions in `src/api`, and writes their C entry points and one shim library per release.

mod functions;
mod shim;

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const RELEASES: [&str; 6] = include!("../src/releases.in");
const PROTOCOL: &str = include_str!("../src/control/protocol.rs");

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=src/api");
    println!("cargo::rerun-if-changed=build");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    // Cargo leaves a dependency's `cdylib` in `deps`, beside the folder that holds the build scripts' output.
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let deps = build
        .ok_or("OUT_DIR is not under `build`")?
        .with_file_name("deps");
    println!("cargo::rustc-env=CUDA_SIM_DEPS={}", deps.display());

    let compiler = Command::new(env::var("RUSTC")?).arg("-V").output()?.stdout;
    let mut hasher = DefaultHasher::new();
    (PROTOCOL, compiler).hash(&mut hasher);
    fs::write(out.join("protocol.in"), hasher.finish().to_string())?;

    let functions = functions::scan("src/api")?;
    fs::write(out.join("exports.rs"), functions::exports(&functions))?;
    for release in RELEASES {
        shim::build(release, &functions, &deps, &out)?;
    }
    Ok(())
}

/// Turns `12.8` into 12080, as `cuDriverGetVersion` gives it.
fn version(release: &str) -> Result<u32> {
    let (major, minor) = release.split_once('.').ok_or("a release is MAJOR.MINOR")?;
    Ok(major.parse::<u32>()? * 1000 + minor.parse::<u32>()? * 10)
}
