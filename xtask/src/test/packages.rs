//! The crates that are published: what `cargo package` makes of them, and what docs.rs would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cuda_safe_runner::{HOST, Report};
use serde_json::{Value, json};

use super::links;
use super::outside::SHARED_PROFILE;
use crate::workspace::{cargo, items, metadata, output, target_dir};

/// The version of the published crates, which is the workspace's.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The group that runs only when it is named, since it builds every crate twice more.
pub const PUBLISH: &str = "publish";

/// A crate of the workspace that does not say `publish = false`.
struct Package {
    /// Its name.
    name: String,
    /// What `cargo metadata` says of it.
    manifest: Value,
}

/// Finds the crates that are published.
fn published() -> Result<Vec<Package>> {
    let package = |manifest: &Value| {
        let (name, manifest) = (manifest["name"].as_str()?.to_owned(), manifest.clone());
        (manifest["publish"].is_null()).then_some(Package { name, manifest })
    };
    Ok(Vec::from_iter(
        items(&metadata()?["packages"]).filter_map(package),
    ))
}

/// Runs `cargo package` on `packages`.
fn pack(packages: &[Package], options: &[&str]) -> Result<()> {
    let mut command = cargo();
    command.args(["package", "--allow-dirty"]).args(options);
    let names = packages.iter().map(|it| format!("--package={}", it.name));
    output(command.args(names)).map(drop)
}

/// Returns the folder in which [`unpack`] leaves a crate.
pub fn folder(name: &str) -> PathBuf {
    target_dir().join(format!("package/unpacked/{name}-{VERSION}"))
}

/// Unpacks fresh packages, and returns the table of a manifest that leads to them.
///
/// They are given through git, since cargo then names their output as it does for a registry's crates, and the
/// simulator has to find its own.
pub fn unpack() -> Result<String> {
    let (packages, dir) = (published()?, target_dir().join("package/unpacked"));
    pack(&packages, &["--no-verify"])?;
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir_all(&dir)?;
    let url = json!(format!("file://{}", dir.display()));
    let mut patches = "[patch.crates-io]\n".to_owned();
    for Package { name, manifest } in &packages {
        let archive = target_dir().join(format!("package/{name}-{VERSION}.crate"));
        output(
            Command::new("tar")
                .arg("-xzf")
                .arg(archive)
                .current_dir(&dir),
        )?;
        ensure!(
            manifest["description"].is_string(),
            "{name} has no description"
        );
        for file in ["README.md", "LICENSE"] {
            ensure!(folder(name).join(file).is_file(), "{name} has no {file}");
        }
        patches += &format!("{name} = {{ git = {url} }}\n");
    }
    let commit =
        "-c user.name=xtask -c user.email= -c commit.gpgsign=false commit --message=Packages";
    for arguments in ["init", "add --force .", commit] {
        output(
            Command::new("git")
                .args(arguments.split(' '))
                .current_dir(&dir),
        )?;
    }
    Ok(patches)
}

/// Runs the group [`PUBLISH`].
pub fn run(report: &mut Report) {
    report.check(PUBLISH, HOST, "cargo verifies each package", verify());
    report.check(PUBLISH, HOST, "docs.rs could build each", document_all());
}

/// Has cargo build each package from its archive.
fn verify() -> Result<()> {
    // In a folder that it has used before, cargo would take the earlier archives of this version for the dependencies.
    let fresh = tempfile::tempdir_in(target_dir())?;
    let folder = format!("--target-dir={}", fresh.path().display());
    pack(&published()?, &[SHARED_PROFILE, &folder])
}

/// Documents each package with its settings for docs.rs, and like that with no network. Cargo's verification has shown that
/// building it writes nothing into its sources.
fn document_all() -> Result<()> {
    let (patches, user) = (unpack()?, tempfile::tempdir()?);
    fs::write(user.path().join("lib.rs"), "")?;
    for Package { name, manifest } in published()? {
        let settings = &manifest["metadata"]["docs"]["rs"];
        let features = match manifest["features"].as_object() {
            Some(all) if settings["all-features"] == true => json!(Vec::from_iter(all.keys())),
            _ => json!(Vec::from_iter(items(&settings["features"]))),
        };
        let defaults = settings["no-default-features"] != true;
        let manifest = format!(
            "[package]\nname = \"docs\"\nedition = \"2024\"\n[workspace]\n[lib]\npath = \"lib.rs\"\n[dependencies]\n\
             {name} = {{ version = \"={VERSION}\", default-features = {defaults}, features = {features} }}\n{patches}"
        );
        fs::write(user.path().join("Cargo.toml"), manifest)?;
        output(cargo().arg("fetch").current_dir(user.path()))?;
        let mut command = cargo();
        command.env("DOCS_RS", "1").env("CARGO_NET_OFFLINE", "true");
        document(&mut command, user.path(), &name).with_context(|| format!("in {name}"))?;
    }
    Ok(())
}

/// Documents the dependency `name` of the crate `user`, and follows the links of its pages.
pub fn document(cargo: &mut Command, user: &Path, name: &str) -> Result<()> {
    cargo.args(["doc", "--no-deps", "--message-format=json", SHARED_PROFILE]);
    cargo.args(["--package", name]).current_dir(user);
    // Only a forced warning is given in a dependency.
    let flags = "--cfg=docsrs --force-warn=rustdoc::broken_intra_doc_links";
    let printed = output(cargo.env("RUSTDOCFLAGS", flags))?;
    let messages: Vec<Value> = printed.lines().flat_map(serde_json::from_str).collect();
    let warnings = String::from_iter(
        messages
            .iter()
            .flat_map(|it| it["message"]["rendered"].as_str()),
    );
    ensure!(warnings.is_empty(), "{warnings}");
    let files = messages.iter().flat_map(|it| items(&it["filenames"]));
    let index = files
        .flat_map(Value::as_str)
        .rfind(|file| file.ends_with("index.html"));
    links::check(&Path::new(index.context("rustdoc wrote no page")?).with_file_name(""))
}
