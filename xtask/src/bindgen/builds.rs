//! Builds `cuda-sys` in made-up environments, and reports where its bindings came from.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::generator::header::Header;
use super::generator::locate;
use crate::compile::WORKSPACE;
use crate::fetch;
use crate::workspace::{cargo, output};

/// Variables for a build, on top of an environment that has libclang and names no toolkit.
pub type Settings<'a> = &'a [(&'a str, &'a dyn AsRef<OsStr>)];

/// What the build script decided.
pub struct Outcome {
    /// The header that it recorded, which is empty for the snapshot.
    pub header: String,
    /// Why it took the snapshot.
    pub reason: String,
    /// The bindings that it wrote.
    pub code: String,
}

impl Outcome {
    /// Reads the instructions that the script printed for cargo, and the file that it wrote.
    fn read(printed: &str, out_dir: &Path) -> Result<Self> {
        ensure!(
            !printed.contains(":warning="),
            "the build script warned:\n{printed}"
        );
        let watched = printed
            .lines()
            .filter_map(|line| line.strip_prefix("cargo::rerun-if-changed="));
        for file in watched {
            ensure!(
                Path::new(file).exists(),
                "{file} is watched and missing, so every build would start over"
            );
        }
        let recorded = |name: &str| {
            let start = format!("cargo::rustc-env=CUDA_SYS_SOURCE_{name}=");
            let value = printed.lines().find_map(|line| line.strip_prefix(&start));
            value
                .map(str::to_owned)
                .context("the build script recorded no source")
        };
        Ok(Self {
            header: recorded("HEADER")?,
            reason: recorded("REASON")?,
            code: fs::read_to_string(out_dir.join("bindings.rs"))?,
        })
    }

    /// Whether the build took the snapshot, unchanged.
    pub fn is_snapshot(&self) -> bool {
        self.header.is_empty() && self.has_snapshots_code()
    }

    /// Whether the bindings equal the snapshot, wherever they came from.
    pub fn has_snapshots_code(&self) -> bool {
        self.code == super::read(super::SNAPSHOT)
    }
}

/// A run of `cargo check` over the workspace.
pub struct Check {
    /// What the build script decided.
    pub outcome: Outcome,
    /// Whether cargo found nothing to do for `cuda-sys`.
    pub was_fresh: bool,
    /// The compiled build script.
    pub script: PathBuf,
}

/// Gives `cuda-sys`, and all that depends on it, other files than an ordinary build has. The rest is shared.
const APART: &str = "--config=profile.dev.package.cuda-safe-sys.debug='limited'";

/// Checks `cuda-sys` alone. Choosing it by its example keeps the workspace's features, and so its dependencies.
pub fn check_bindings(settings: Settings<'_>) -> Result<Check> {
    check_targets(&["--example=loader-client"], settings)
}

/// Checks the workspace's libraries and examples.
pub fn check_workspace(settings: Settings<'_>) -> Result<Check> {
    check_targets(&["--lib", "--examples"], settings)
}

/// Checks the `targets` of the workspace, and leaves the ordinary build as it is.
pub fn check_targets(targets: &[&str], settings: Settings<'_>) -> Result<Check> {
    let mut command = cargo();
    command.args(["check", APART, "--message-format=json-render-diagnostics"]);
    command.args(WORKSPACE).args(targets);
    // A change of `LIBCLANG_PATH` would have cargo build bindgen again, and then all of the ordinary build.
    let others = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = [fetch::libclang()?]
        .into_iter()
        .chain(env::split_paths(&others));
    let folders = folders.filter(|folder| folder.is_absolute());
    command.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
    let messages: Vec<Value> = output(configure(&mut command, settings))?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| {
            message["package_id"]
                .as_str()
                .is_some_and(|id| id.contains("cuda-safe-sys"))
        })
        .collect();
    let path = |value: &Value| value.as_str().map(PathBuf::from);
    let of_kind = |kind: &str| {
        messages
            .iter()
            .find(|message| message["target"]["kind"][0] == kind)
    };
    let out_dir = messages
        .iter()
        .find_map(|message| path(&message["out_dir"]));
    let out_dir = out_dir.context("cargo did not run the build script")?;
    let script = of_kind("custom-build").and_then(|message| path(&message["filenames"][0]));
    Ok(Check {
        outcome: Outcome::read(
            &fs::read_to_string(out_dir.with_file_name("output"))?,
            &out_dir,
        )?,
        was_fresh: of_kind("lib").context("cargo did not check cuda-sys")?["fresh"] == true,
        script: script.context("cargo did not compile the build script")?,
    })
}

/// Runs the compiled build script alone. Where it writes the snapshot, which is known to compile,
/// that shows as much as a build and takes a fraction of the time.
pub fn run_script(script: &Path, settings: Settings<'_>) -> Result<Outcome> {
    let out_dir = tempfile::tempdir()?;
    let mut command = Command::new(script);
    command.env("OUT_DIR", out_dir.path());
    command.env("LIBCLANG_PATH", fetch::libclang()?);
    Outcome::read(&output(configure(&mut command, settings))?, out_dir.path())
}

fn configure<'a>(command: &'a mut Command, settings: Settings<'_>) -> &'a mut Command {
    for name in locate::VARIABLES.into_iter().chain(["CUDA_SYS_HEADER"]) {
        command.env_remove(name);
    }
    command.envs(settings.iter().map(|(name, value)| (name, value.as_ref())))
}

/// Whether this machine has a header of its own, at which a search may end.
pub fn machine_has_header() -> bool {
    locate::header().is_some()
}

/// Copies a release's headers into `include`, with each `(from, to)` replaced in `cuda.h`.
/// Returns the path of that `cuda.h`.
pub fn install_headers(include: &Path, release: &str, edits: &[(&str, &str)]) -> Result<PathBuf> {
    let [header, typedefs] = Header::files(&fetch::headers(release)?);
    let mut text = Header::read(&header)?.text;
    for (from, to) in edits {
        ensure!(
            text.contains(from),
            "cuda.h of {release} does not contain `{from}`"
        );
        text = text.replace(from, to);
    }
    fs::create_dir_all(include)?;
    let [header_copy, typedefs_copy] = Header::files(include);
    fs::write(&header_copy, text)?;
    fs::copy(typedefs, typedefs_copy)?;
    Ok(header_copy)
}
