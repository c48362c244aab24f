//! Builds the programs of the first release against today's crates, and runs them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cuda_safe_runner::process::check;
use cuda_safe_runner::{EXAMPLES, HOST, Report, SUITES, Shipped, run_tests};
use serde_json::json;

use super::{mpi, outside};
use crate::bindgen::lost_declarations;
use crate::compile::{self, Built};
use crate::workspace::{cargo, output, root, target_dir};

/// The commit of the first release.
const RELEASE: &str = "bd3a92c";

/// The released tests that no longer apply: a name and a reason on each line.
const RETIRED: &str = include_str!("compat-retired.txt");

/// The row of the report.
const ROW: &str = "compat";

/// The released programs by name, or `None` where git does not have the release.
type Released = Option<Result<BTreeMap<String, PathBuf>>>;

/// Where the release is unpacked.
fn folder() -> PathBuf {
    target_dir().join("compat")
}

/// Builds the released programs.
pub fn build() -> Released {
    git(&["cat-file", "-e", &format!("{RELEASE}^{{commit}}")]).ok()?;
    let dir = folder();
    Some(unpack(&dir).and_then(|()| {
        let mut command = cargo_in(&dir);
        command.args(["build", "--quiet", "--workspace", "--bins", "--examples"]);
        // The programs run on the simulator of the ordinary build, and use this one only to control it.
        for package in ["sim", "ptx"] {
            command.arg(format!(
                "--config=profile.dev.package.cuda-safe-{package}.opt-level=0"
            ));
        }
        let Built { programs, result } = compile::build(command.args(["--test", SUITES]))?;
        result.map(|()| programs)
    }))
}

/// Runs the checks, or counts a skip.
pub fn run(released: Released, simulator: &Shipped, verbose: bool, report: &mut Report) {
    let Some(built) = released else {
        let reason = format!("needs the git history, with commit {RELEASE}");
        return report.skip(ROW, HOST, "the first release's programs", &reason);
    };
    report.check(ROW, HOST, "the snapshot has lost no name", snapshot());

    let programs = match built {
        Ok(programs) => programs,
        Err(error) => return report.check(ROW, HOST, "the released programs build", Err(error)),
    };
    report.check(ROW, HOST, "the released programs build", Ok(()));
    let command = |name: &str| -> Result<Command> {
        let path = programs.get(name);
        let mut command = Command::new(path.with_context(|| format!("`{name}` was not built"))?);
        command.env("CUDA_SYS_DRIVER", &simulator.path);
        Ok(command)
    };

    for (name, arguments) in EXAMPLES.into_iter().chain([("readme", &[][..])]) {
        let result = command(name).and_then(|mut command| check(command.args(arguments)));
        report.check(ROW, HOST, &[&[name], arguments].concat().join(" "), result);
    }
    let ran = command(SUITES).and_then(|command| suites(command, verbose, report));
    if ran.is_err() {
        report.check(ROW, HOST, "the released suites run", ran);
    }
    let test = "the released MPI client builds";
    match cuda_safe_runner::mpi::missing() {
        Some(reason) => report.skip(ROW, HOST, test, &reason),
        None => report.check(ROW, HOST, test, mpi::client(&folder()).map(drop)),
    }
}

/// Runs git in the checkout.
fn git(arguments: &[&str]) -> Result<String> {
    output(Command::new("git").current_dir(root()).args(arguments))
}

/// Cargo with a build folder of its own, since the simulator's library has one name in each.
fn cargo_in(dir: &Path) -> Command {
    let mut command = cargo();
    command.current_dir(dir);
    command.env("CARGO_TARGET_DIR", dir.join("target"));
    command
}

/// Fails if a released declaration of `cuda-sys` is gone, or has another type.
fn snapshot() -> Result<()> {
    const FILE: &str = "cuda-sys/snapshot/bindings.rs";
    let released = git(&["show", &format!("{RELEASE}:{FILE}")])?;
    let lost = lost_declarations(&released, &fs::read_to_string(root().join(FILE))?);
    ensure!(lost.is_empty(), "it lacks:\n{}", lost.join("\n"));
    Ok(())
}

/// Writes the release's workspace into `dir`, with today's libraries and simulator for its own.
fn unpack(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    let archive = dir.join("release.tar");
    // One test includes the built-in kernels.
    let kernels = "cuda-safe/src/copy/builtin/kernels.ptx";
    let parts = [
        "Cargo.toml",
        "README.md",
        "tests",
        "cuda-safe/examples",
        kernels,
    ];
    let out = format!("--output={}", archive.display());
    git(&[&["archive", &out, RELEASE], &parts[..]].concat())?;
    output(Command::new("tar").arg("-xf").arg(archive).current_dir(dir))?;

    let today = |folder: &str| format!("path = {}", json!(root().join(folder)));
    let members = r#"members = ["tests", "tests/bench", "tests/clients/cublas", "cuda-safe"] #"#;
    for (file, old, new) in [
        ("Cargo.toml", "members = ", members.into()),
        ("Cargo.toml", r#"path = "cuda-safe""#, today("cuda-safe")),
        ("Cargo.toml", r#"path = "cuda-sys""#, today("cuda-sys")),
        ("tests/Cargo.toml", r#"path = "sim""#, today("tests/sim")),
        (
            "tests/clients/mpi/Cargo.toml",
            r#"path = "../../../cuda-safe""#,
            today("cuda-safe"),
        ),
    ] {
        let path = dir.join(file);
        let text = fs::read_to_string(&path)?;
        ensure!(text.contains(old), "the released {file} has no `{old}`");
        fs::write(path, text.replace(old, &new))?;
    }

    // The examples get a package that has nothing else, and the README's program joins them.
    let manifest = "[package]\nname = \"released-examples\"\nedition = \"2024\"\n[dependencies]\n\
        anyhow = \"1\"\ncuda-safe = { workspace = true, features = [\"bindgen\"] }\n";
    fs::write(dir.join("cuda-safe/Cargo.toml"), manifest)?;
    let program = outside::readme_program(dir)?;
    fs::write(dir.join("cuda-safe/examples/readme.rs"), program)?;
    // The same versions as the workspace's need no new download.
    fs::copy(root().join("Cargo.lock"), dir.join("Cargo.lock"))?;
    Ok(())
}

/// Each retired test, with its reason.
fn retired() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = RETIRED.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(' '))
}

/// Runs the suites of the public API. `driver` tests the simulator of its day, and stays out.
fn suites(mut command: Command, verbose: bool, report: &mut Report) -> Result<()> {
    let mut list = Command::new(command.get_program());
    let listed = output(list.arg("--list"))?;
    let names = listed.lines().filter_map(|line| line.split(": ").next());
    let names: Vec<&str> = names.collect();
    command.arg("--exact");
    for name in names.iter().filter(|name| name.starts_with("driver::")) {
        command.args(["--skip", name]);
    }
    for (name, reason) in retired() {
        ensure!(names.contains(&name), "the release has no test {name}");
        command.args(["--skip", name]);
        report.skip(ROW, HOST, name, &format!("retired: {reason}"));
    }
    run_tests(&mut command, verbose, |test, outcome| {
        report.add(ROW, HOST, test, outcome);
    })
}
