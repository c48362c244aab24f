//! Upgrades the last release's programs as the changelog says, and runs them against today's crates.

mod steps;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use cuda_safe_runner::process::check;
use cuda_safe_runner::{HOST, Report, Shipped, run_tests};

use super::outside::readme_program;
use crate::bindgen::lost_declarations;
use crate::libraries::Libraries;
use crate::workspace::{output, root, target_dir};
use steps::Step;

/// The commit of the last release. The changelog's first section has the steps from there.
const RELEASE: &str = "15d76e3";

/// Its programs, each with the arguments of every run. The tour holds all the small examples.
const PROGRAMS: [(&str, &[&[&str]]); 4] = [
    ("readme.rs", &[&[]]),
    ("examples/tour.rs", &[&[]]),
    (
        "examples/halo/main.rs",
        &[&["--small"], &["--small", "--graph"]],
    ),
    ("examples/pipeline/main.rs", &[&["--small"]]),
];

/// The crates that they and the guide name.
const CRATES: [&str; 4] = ["anyhow", "cuda_safe", "cuda_safe_sim", "pollster"];

/// The features that some of them ask for.
const FEATURES: [&str; 2] = [r#"--cfg=feature="dlpack""#, r#"--cfg=feature="nvrtc""#];

/// The row of the report.
const ROW: &str = "compat";

/// Runs the checks, or counts a skip.
pub fn run(libraries: &Libraries, simulator: &Shipped, verbose: bool, report: &mut Report) {
    if git(&["cat-file", "-e", &format!("{RELEASE}^{{commit}}")]).is_err() {
        let reason = format!("needs the git history, with commit {RELEASE}");
        return report.skip(ROW, HOST, "the last release's programs", &reason);
    }
    report.check(ROW, HOST, "the snapshot has lost no name", snapshot());

    let dir = target_dir().join("compat");
    let steps = match unpack(&dir).and_then(|()| upgrade(&dir)) {
        Ok(steps) => steps,
        Err(error) => return report.check(ROW, HOST, "the upgrade steps apply", Err(error)),
    };
    for step in steps.iter().filter(|step| !step.was_applied()) {
        let test = format!("the upgrade step compiles: {}", step.title);
        report.check(ROW, HOST, &test, compile_alone(step, libraries, &dir));
    }
    for (source, runs) in PROGRAMS {
        let result = program(source, runs, libraries, &dir, simulator);
        report.check(ROW, HOST, &format!("the released {source}"), result);
    }
    let ran = libraries.command("rustdoc", &CRATES).and_then(|mut guide| {
        guide.args(["--test", "src/guide.rs"]).args(FEATURES);
        guide.env("CUDA_SYS_DRIVER", &simulator.path);
        run_tests(guide.current_dir(&dir), verbose, |test, outcome| {
            report.add(ROW, HOST, test, outcome);
        })
    });
    if ran.is_err() {
        report.check(ROW, HOST, "the released guide", ran);
    }
}

/// Runs git in the checkout.
fn git(arguments: &[&str]) -> Result<String> {
    output(Command::new("git").current_dir(root()).args(arguments))
}

/// Fails if a released declaration of `cuda-sys` is gone, or has another type.
fn snapshot() -> Result<()> {
    const FILE: &str = "cuda-sys/snapshot/bindings.rs";
    let released = git(&["show", &format!("{RELEASE}:{FILE}")])?;
    let lost = lost_declarations(&released, &fs::read_to_string(root().join(FILE))?);
    ensure!(lost.is_empty(), "it lacks:\n{}", lost.join("\n"));
    Ok(())
}

/// Replaces `dir` with the release's guide, examples and README program.
fn unpack(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    fs::create_dir_all(dir)?;
    let archive = dir.join("release.tar");
    let out = format!("--output={}", archive.display());
    let tree = format!("{RELEASE}:cuda-safe");
    git(&["archive", &out, &tree, "examples", "guide", "src/guide.rs"])?;
    output(Command::new("tar").arg("-xf").arg(archive).current_dir(dir))?;
    let readme = git(&["show", &format!("{RELEASE}:README.md")])?;
    Ok(fs::write(dir.join("readme.rs"), readme_program(&readme)?)?)
}

/// Applies the changelog's steps to the code in `dir`, and returns them.
fn upgrade(dir: &Path) -> Result<Vec<Step>> {
    let mut steps = steps::read(&fs::read_to_string(root().join("CHANGELOG.md"))?)?;
    let mut paths = vec![dir.to_owned()];
    while let Some(path) = paths.pop() {
        let apply = match path.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => steps::apply,
            Some("md") => steps::apply_to_blocks,
            _ if path.is_dir() => {
                for entry in path.read_dir()? {
                    paths.push(entry?.path());
                }
                continue;
            }
            _ => continue,
        };
        fs::write(&path, apply(&mut steps, &fs::read_to_string(&path)?))?;
    }
    Ok(steps)
}

/// Type-checks the new code of a step that no released program has put to the test.
fn compile_alone(step: &Step, libraries: &Libraries, dir: &Path) -> Result<()> {
    fs::write(dir.join("step.rs"), step.as_function())?;
    let mut rustc = libraries.command("rustc", &CRATES)?;
    rustc.args(["step.rs", "--crate-type=lib", "--emit=metadata"]);
    output(rustc.arg("--cap-lints=allow").current_dir(dir)).map(drop)
}

/// Builds one of the [`PROGRAMS`], and makes its runs.
fn program(
    source: &str,
    runs: &[&[&str]],
    libraries: &Libraries,
    dir: &Path,
    simulator: &Shipped,
) -> Result<()> {
    let program = dir.join(source).with_extension("exe");
    let mut rustc = libraries.command("rustc", &CRATES)?;
    rustc.args([source, "--cap-lints=allow"]).args(FEATURES);
    output(rustc.arg("-o").arg(&program).current_dir(dir))?;
    runs.iter().try_for_each(|arguments| {
        let mut command = Command::new(&program);
        check((command.args(*arguments)).env("CUDA_SYS_DRIVER", &simulator.path))
    })
}
