//! Runs the README's program as a user would: in a crate of its own, outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use cuda_safe_compile::{Build, Compiler};
use cuda_safe_runner::process::check;
use cuda_safe_runner::{Driver, HOST, Report, Shipped, TestArgs};
use serde_json::json;

use super::packages::{self, VERSION};
use super::{guide, rebuild};
use crate::compile::build;
use crate::libraries::Libraries;
use crate::workspace::{cargo, output, root, target_dir};

/// The README's file of kernels.
const KERNEL: &str = "kernels/axpy.cu";

/// Builds dependencies as the workspace does, so that those are shared.
pub const SHARED_PROFILE: &str = "--config=profile.dev.debug=false";

/// Runs the program on each driver, built against the checkout.
pub fn readme(libraries: &Libraries, drivers: &[Driver], report: &mut Report) {
    let program = target_dir().join("readme.exe");
    let built = libraries
        .command("rustc", &["cuda_safe"])
        .and_then(|mut rustc| {
            let dir = tempfile::tempdir()?;
            write_todays_program(dir.path())?;
            // In place of its build script. Every driver loads the PTX of the NVRTC that we offer.
            let build = Build::new()
                .file(dir.path().join(KERNEL))
                .compiler(Compiler::Nvrtc);
            build.committed(dir.path()).run()?;
            rustc
                .env("OUT_DIR", dir.path())
                .arg(dir.path().join("src/main.rs"));
            output(rustc.arg("-o").arg(&program))
        });
    if let Err(error) = built {
        return report.check("readme", HOST, "the README builds", Err(error));
    }
    for driver in drivers {
        let result = check(driver.apply(&mut Command::new(&program)));
        report.check("readme", &driver.name, "the README's program", result);
    }
}

/// Packages the crates, and runs the program from the packages and from a git URL. The group `package` also follows
/// the guide from the packages. The suite `build` edits each crate's kernels.
pub fn package(args: &TestArgs, simulator: &Shipped, report: &mut Report) {
    let ways = [
        ("the packages", from_packages as Way, Compiler::Nvrtc),
        ("a git URL", from_git, Compiler::Nvcc),
    ];
    let row = if args.wants("package") {
        "package"
    } else {
        "build"
    };
    for (from, way, compiler) in ways {
        let test = format!("a user's crate works from {from}");
        if compiler == Compiler::Nvcc && !root().join(".git").exists() {
            report.skip(row, HOST, &test, "needs a git checkout");
            continue;
        }
        let ran = tempfile::tempdir().map_err(Into::into).and_then(|dir| {
            let user = way(dir.path(), args.wants("package"), simulator)?;
            if args.wants("build") {
                let test =
                    format!("edited kernels are built again, with {compiler:?} and from {from}");
                report.check(
                    "build",
                    HOST,
                    &test,
                    rebuild::check(&user, compiler, simulator),
                );
            }
            Ok(())
        });
        report.check(row, HOST, &test, ran);
    }
}

/// A crate outside the workspace.
pub struct User {
    /// Its folder.
    pub dir: PathBuf,
    /// The name of its program.
    pub name: &'static str,
}

impl User {
    /// Builds the program, and runs it on `simulator`.
    fn run(self, simulator: &Shipped) -> Result<Self> {
        // This one starts much faster than nvcc.
        let mut cargo = cargo();
        cargo.env_remove("CUDA_SAFE_NVCC");
        let program = program(&mut cargo, &self.dir, &["--bins"], self.name)?;
        check(Command::new(program).env("CUDA_SYS_DRIVER", &simulator.path)).map(|()| self)
    }
}

/// Writes a crate under a folder and runs its program, with or without the guide.
type Way = fn(&Path, bool, &Shipped) -> Result<User>;

fn from_packages(parent: &Path, with_guide: bool, simulator: &Shipped) -> Result<User> {
    let (name, version) = ("from-packages", format!("\"={VERSION}\""));
    let dir = write_crate(parent, name, &version, &packages::unpack()?)?;
    let user = User { dir, name }.run(simulator)?;
    if with_guide {
        guide::check(&user.dir)?;
        // It names a module that the edits which follow remove.
        fs::remove_file(user.dir.join("src/lib.rs"))?;
    }
    Ok(user)
}

fn from_git(parent: &Path, _: bool, simulator: &Shipped) -> Result<User> {
    let (name, url) = ("from-git", json!(format!("file://{}", root().display())));
    let dir = write_crate(parent, name, &format!("{{ git = {url} }}"), "")?;
    User { dir, name }.run(simulator)
}

/// Writes the README's program under `parent` as the crate `name`, which has both our crates as `dependency`.
fn write_crate(parent: &Path, name: &str, dependency: &str, patches: &str) -> Result<PathBuf> {
    let dir = parent.join(name);
    let package = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n[workspace]");
    let manifest = format!(
        "{package}\n[dependencies]\ncuda-safe = {dependency}\n\
         [build-dependencies]\ncuda-safe-compile = {dependency}\n{patches}"
    );
    write_todays_program(&dir)?;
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

/// Writes the files of the program in the checkout's README.
fn write_todays_program(dir: &Path) -> Result<()> {
    write_files(
        &root().join("README.md"),
        &[KERNEL, "build.rs", "src/main.rs"],
        dir,
    )
}

/// Writes the files `names` of a Markdown `page` into `dir`. Each is a block that starts with its path, in a comment.
pub fn write_files(page: &Path, names: &[&str], dir: &Path) -> Result<()> {
    let text =
        fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    for name in names {
        let block = text.split_once(&format!("\n// {name}\n"));
        let code = block.and_then(|(_, rest)| rest.split_once("```"));
        let code = code.with_context(|| format!("{} has no {name}", page.display()))?;
        let file = dir.join(name);
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(file, code.0)?;
    }
    Ok(())
}

/// The program in the text of a released README.
pub fn readme_program(readme: &str) -> Result<&str> {
    first_block(readme, "rust").context("README.md has no Rust block")
}

/// The code of the first block that is marked as `language`.
fn first_block<'a>(markdown: &'a str, language: &str) -> Option<&'a str> {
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
