//! Builds programs with cargo, and finds where it put them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cuda_safe_runner::{PROBE, SUITES, Shipped, Site};
use serde_json::Value;

use crate::libraries::Libraries;
use crate::workspace::{cargo, output, root};

/// Selects the same features for every build, so that they share their dependencies.
pub const WORKSPACE: [&str; 2] = ["--workspace", "--all-features"];

/// What a build made.
pub struct Built {
    /// The executables: a package's `main.rs` by the package's name, any other by its own.
    pub programs: BTreeMap<String, PathBuf>,
    /// The libraries.
    pub libraries: Libraries,
    /// Whether everything compiled.
    pub result: Result<()>,
}

/// Runs a `cargo build` command, with its messages on our terminal.
pub fn build(command: &mut Command) -> Result<Built> {
    command.arg("--message-format=json-render-diagnostics");
    let output = (command.stderr(Stdio::inherit()).output()).context("cannot start cargo")?;
    let lines = output.stdout.split(|&byte| byte == b'\n');
    let messages: Vec<Value> = lines.flat_map(serde_json::from_slice).collect();
    let failure = || anyhow::anyhow!("the build failed; cargo's messages are above");
    Ok(Built {
        programs: messages.iter().filter_map(executable).collect(),
        libraries: Libraries::announced(&messages),
        result: output.status.success().then_some(()).ok_or_else(failure),
    })
}

/// Builds the chosen targets of the workspace, all of which must compile.
pub fn programs(selection: &[&str]) -> Result<BTreeMap<String, PathBuf>> {
    let built = build(cargo().arg("build").args(selection))?;
    built.result.map(|()| built.programs)
}

/// Selects the suites' binary with one suite in it, which builds while another is broken, and the
/// package of the probe.
pub fn one_suite(suite: &str) -> Result<Vec<&str>> {
    let module = root().join("tests/suites").join(suite).join("mod.rs");
    ensure!(
        module.is_file(),
        "there is no suite `{suite}`; docs/testing.md lists them"
    );
    let packages = ["--package", "cuda-safe-tests", "--package", PROBE];
    let binary = [
        "--test",
        SUITES,
        "--no-default-features",
        "--features",
        suite,
    ];
    Ok([&packages[..], &binary].concat())
}

/// The programs, which include the probe, together with the simulators.
pub fn site(programs: BTreeMap<String, PathBuf>) -> Result<Site> {
    let mut site = Site {
        programs,
        shipped: Vec::new(),
    };
    for line in output(site.command(PROBE)?.arg("simulators"))?.lines() {
        let (release, path) = line.split_once(' ').context("a simulator has no file")?;
        site.shipped.push(Shipped {
            name: format!("sim-{release}"),
            release: release.to_owned(),
            path: path.into(),
        });
    }
    ensure!(!site.shipped.is_empty(), "the probe lists no simulator");
    Ok(site)
}

/// A site with no program but the probe.
pub fn probe_site() -> Result<Site> {
    site(programs(&["--package", PROBE])?)
}

/// The newest simulator of a [`site`].
pub fn newest_simulator(site: &Site) -> &Shipped {
    site.shipped.last().expect("`site` has found a simulator")
}

/// The name and path of the executable that one of cargo's messages announces, if any.
fn executable(message: &Value) -> Option<(String, PathBuf)> {
    let (path, target) = (message["executable"].as_str()?, &message["target"]);
    let mut name = target["name"].as_str()?;
    let kind = target["kind"][0].as_str()?;
    if kind != "test" && message["profile"]["test"] == true {
        return None;
    }
    // An id ends in `#name@version`, or in `name#version` where the folder has that name.
    if kind == "bin" && target["src_path"].as_str()?.ends_with("main.rs") {
        let (folder, rest) = message["package_id"].as_str()?.rsplit_once('#')?;
        name = match rest.split_once('@') {
            Some((package, _)) => package,
            None => folder.rsplit('/').next()?,
        };
    }
    Some((name.to_owned(), path.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn name(kind: &str, id: &str, test: bool) -> Option<String> {
        let message = json!({
            "executable": "/t/x", "package_id": id, "profile": { "test": test },
            "target": { "name": "x", "kind": [kind], "src_path": "/w/main.rs" },
        });
        super::executable(&message).map(|(name, _)| name)
    }

    #[test]
    fn programs_are_named_by_package_or_target_and_unit_tests_are_left_out() {
        let id = "path+file:///w/bench#cuda-safe-bench@0.1.0";
        assert_eq!(name("bin", id, false).unwrap(), "cuda-safe-bench");
        assert_eq!(
            name("bin", "path+file:///w/app#0.1.0", false).unwrap(),
            "app"
        );
        assert_eq!(name("example", id, false).unwrap(), "x");
        assert_eq!(name("test", id, true).unwrap(), "x");
        assert_eq!(name("bin", id, true), None);
    }
}
