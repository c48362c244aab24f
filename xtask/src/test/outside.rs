//! Runs the README's program as a user would: in a crate of its own, outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cuda_safe_runner::process::check;
use cuda_safe_runner::{Driver, HOST, Report, Shipped};
use serde_json::json;

use super::guide;
use crate::compile::build;
use crate::libraries::Libraries;
use crate::workspace::{cargo, output, root, target_dir};

/// The version of the published crates, which is the workspace's.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Builds dependencies as the workspace does, so that those are shared.
pub const SHARED_PROFILE: &str = "--config=profile.dev.debug=false";

/// Runs the program on each driver, built against the checkout.
pub fn readme(libraries: &Libraries, drivers: &[Driver], report: &mut Report) {
    let program = target_dir().join("readme.exe");
    let built = libraries
        .command("rustc", &["cuda_safe"])
        .and_then(|mut rustc| {
            let source = program.with_extension("rs");
            fs::write(&source, todays_program()?)?;
            output(rustc.arg(source).arg("-o").arg(&program))
        });
    if let Err(error) = built {
        return report.check("readme", HOST, "the README builds", Err(error));
    }
    for driver in drivers {
        let result = check(driver.apply(&mut Command::new(&program)));
        report.check("readme", &driver.name, "the README's program", result);
    }
}

/// Packages the crates, and runs the program from the packages and from a git URL. The guide is
/// checked from the packages too, and its chapter on testing from the URL.
pub fn package(simulator: &Shipped, report: &mut Report) {
    let test = "the README and the guide from the packages";
    report.check("package", HOST, test, from_packages(simulator));
    let test = "the README and the simulator from a git URL";
    match root().join(".git").exists() {
        true => report.check("package", HOST, test, from_git(simulator)),
        false => report.skip("package", HOST, test, "needs a git checkout"),
    }
}

fn from_packages(simulator: &Shipped) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let user = write_crate(dir.path(), "from-packages", &unpack_packages(dir.path())?)?;
    let readme = program(&mut cargo(), &user, &[], "from-packages")?;
    check(Command::new(readme).env("CUDA_SYS_DRIVER", &simulator.path))?;
    let package = dir.path().join(format!("cuda-safe-{VERSION}"));
    guide::check(&user, &package, simulator)
}

fn from_git(simulator: &Shipped) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let url = json!(format!("file://{}", root().display())).to_string();
    let user = write_crate(dir.path(), "from-git", &format!("{{ git = {url} }}"))?;
    guide::test_as_told(&user, &url)?;
    // With the test, the dependencies have the features that they were just built with.
    let readme = program(&mut cargo(), &user, &["--bins", "--test=gpu"], "from-git")?;
    check(Command::new(readme).env("CUDA_SYS_DRIVER", &simulator.path))
}

/// Unpacks fresh packages into `dir`, and returns the dependency that leads to them.
fn unpack_packages(dir: &Path) -> Result<String> {
    let packages = ["cuda-safe", "cuda-safe-compile", "cuda-safe-sys"];
    // Cargo's own verification would only repeat the build that follows.
    let mut package = cargo();
    package.args(["package", "--allow-dirty", "--no-verify"]);
    output(package.args(packages.map(|name| format!("--package={name}"))))?;
    let mut patches = String::new();
    for name in packages {
        let archive = target_dir().join(format!("package/{name}-{VERSION}.crate"));
        output(
            Command::new("tar")
                .arg("-xzf")
                .arg(archive)
                .arg("-C")
                .arg(dir),
        )?;
        let folder = json!(dir.join(format!("{name}-{VERSION}")));
        patches += &format!("{name} = {{ path = {folder} }}\n");
    }
    Ok(format!("\"={VERSION}\"\n[patch.crates-io]\n{patches}"))
}

/// Writes the README's program under `parent` as the crate `name`, with `cuda-safe = dependency`.
fn write_crate(parent: &Path, name: &str, dependency: &str) -> Result<PathBuf> {
    let dir = parent.join(name);
    let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n[workspace]");
    let manifest = format!("{package}\n[dependencies]\ncuda-safe = {dependency}\n");
    fs::create_dir_all(dir.join("src"))?;
    fs::write(dir.join("src/main.rs"), todays_program()?)?;
    fs::write(dir.join("Cargo.toml"), manifest)?;
    // The same versions as the workspace's need no new download.
    fs::copy(root().join("Cargo.lock"), dir.join("Cargo.lock"))?;
    Ok(dir)
}

/// Builds the `targets` of the crate in `dir`, which is not of the workspace, and returns the program `name`.
pub fn program(cargo: &mut Command, dir: &Path, targets: &[&str], name: &str) -> Result<PathBuf> {
    cargo.args(["build", SHARED_PROFILE]).args(targets);
    let mut built = build(cargo.current_dir(dir))?;
    built.result?;
    (built.programs.remove(name)).with_context(|| format!("{} has no `{name}`", dir.display()))
}

/// The program in the checkout's README.
fn todays_program() -> Result<String> {
    let readme = fs::read_to_string(root().join("README.md")).context("cannot read README.md")?;
    readme_program(&readme).map(str::to_owned)
}

/// The program in the text of a README.
pub fn readme_program(readme: &str) -> Result<&str> {
    first_block(readme, "rust").context("README.md has no Rust block")
}

/// The code of the first block that is marked as `language`.
pub fn first_block<'a>(markdown: &'a str, language: &str) -> Option<&'a str> {
    let (_, rest) = markdown.split_once(&format!("\n```{language}"))?;
    let (_, code) = rest.split_once('\n')?;
    Some(code.split_once("\n```")?.0)
}

#[cfg(test)]
mod tests {
    use super::first_block;

    #[test]
    fn the_first_rust_block_is_taken_whatever_comes_before() {
        let text = "# A\n```sh\nls\n```\n```rust,no_run\na\nb\n```\n```rust\nc\n```\n";
        assert_eq!(first_block(text, "rust"), Some("a\nb"));
        assert_eq!(first_block("# A\n```sh\nls\n```\n", "rust"), None);
    }
}
