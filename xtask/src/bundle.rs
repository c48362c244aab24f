//! `cargo xtask bundle`: packs programs for a GPU node that has no Rust and no network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use cuda_safe_runner::bundle::{ARCHIVE, COMPAT, PROGRAMS, UNPACKED};
use cuda_safe_runner::{
    BENCH, CUBLAS, EXAMPLES, LLAMA, MPI, NCCL, POISSON, PROBE, SERVE, SUITES, TOUR,
};

use crate::compile::{WORKSPACE, one_suite, programs};
use crate::fetch;
use crate::test::{llama_script, mpi, torch};
use crate::workspace::{output, root};

/// The most that a bundle may weigh.
const LIMIT_BYTES: u64 = 56 << 20;

/// The package of `run`.
const RUNNER: &str = "cuda-safe-runner";

/// Packs the suites, the examples and the benchmarks for a GPU node.
#[derive(clap::Args)]
pub struct Args {
    /// The folder to write: a new or empty one, or an earlier bundle, which is replaced.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Adds NVIDIA's forward-compatibility driver of this release, such as 13.2.
    #[arg(long, value_name = "X.Y")]
    compat: Option<String>,
    /// Packs only these parts, which builds faster.
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    only: Vec<Part>,
    /// Packs only this suite.
    #[arg(long, value_name = "NAME", conflicts_with = "only")]
    suite: Option<String>,
}

/// What a bundle can hold beside `run` and the probe.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Suites,
    Examples,
    Bench,
    Cublas,
    Llama,
    Serve,
    Poisson,
    Nccl,
    Torch,
    /// Against the MPI on `PATH`, which the node must have too.
    Mpi,
}

impl Args {
    /// Returns whether a part is to be packed.
    fn has(&self, part: Part) -> bool {
        self.suite.is_none() && (self.only.is_empty() || self.only.contains(&part))
    }
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let old = entries_to_replace(&args.out)?;
    let compat = args.compat.as_deref().map(compat_driver).transpose()?;
    let mut built = programs(&selection(args)?)?;
    built.extend(args.has(Part::Llama).then(llama_script));
    if args.has(Part::Torch) {
        built.extend(torch::client()?);
    }
    match args.has(Part::Mpi).then(cuda_safe_runner::mpi::missing) {
        Some(None) => drop(built.insert(MPI.into(), mpi::client()?)),
        Some(Some(reason)) => println!("the MPI client is left out, as it {reason}"),
        None => {}
    }

    for path in old {
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
    }
    fs::create_dir_all(&args.out)
        .with_context(|| format!("cannot create {}", args.out.display()))?;
    let staging = tempfile::tempdir()?;
    let bin = staging.path();
    for (name, path) in built {
        if name.ends_with(".py") {
            copy_into(&path, bin)?;
            continue;
        }
        let copy = if name == RUNNER {
            args.out.join("run")
        } else {
            bin.join(name)
        };
        output(Command::new("strip").arg("-o").arg(copy).arg(path))?;
    }
    if bin.join(BENCH).exists() {
        for script in files(&root().join("tests/bench"))? {
            if script
                .extension()
                .is_some_and(|extension| extension == "py")
            {
                copy_into(&script, bin)?;
            }
        }
    }
    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(args.out.join(PROGRAMS));
    output(tar.arg("-C").arg(bin).arg("."))?;
    if let Some(archive) = compat {
        copy_into(&archive, &args.out)?;
    }

    let mut bytes = 0;
    for file in files(&args.out)? {
        bytes += file.metadata()?.len();
    }
    let size = format!(
        "{} is {:.1} MiB",
        args.out.display(),
        bytes as f64 / 1_048_576.0
    );
    ensure!(
        bytes < LIMIT_BYTES,
        "{size}, over the limit of {} MiB",
        LIMIT_BYTES >> 20
    );
    println!("{size}; on the GPU node, start with its `run test`");
    Ok(())
}

/// Cargo's arguments for the programs of the bundle.
fn selection(args: &Args) -> Result<Vec<&str>> {
    let always = ["--release", "--bin", "run", "--bin", PROBE];
    if let Some(suite) = &args.suite {
        return Ok([&one_suite(suite)?[..], &["--package", RUNNER], &always].concat());
    }
    let mut selection = [&WORKSPACE[..], &always].concat();
    // The tour has all the small examples, for the weight of one.
    let examples = EXAMPLES.map(|(name, _)| name).into_iter().chain([TOUR]);
    let examples: Vec<&str> = examples.flat_map(|name| ["--example", name]).collect();
    for (part, targets) in [
        (Part::Suites, &["--test", SUITES][..]),
        (Part::Examples, &examples),
        (Part::Bench, &["--bin", BENCH]),
        (Part::Cublas, &["--bin", CUBLAS]),
        (Part::Llama, &["--bin", LLAMA]),
        (Part::Serve, &["--bin", SERVE]),
        (Part::Poisson, &["--bin", POISSON]),
        (Part::Nccl, &["--bin", NCCL]),
    ] {
        if args.has(part) {
            selection.extend(targets);
        }
    }
    Ok(selection)
}

/// What an earlier bundle left in `dir`. A folder that holds anything else is refused.
fn entries_to_replace(dir: &Path) -> Result<Vec<PathBuf>> {
    if !dir.exists() {
        return Ok(Vec::new());
    }
    let entries = files(dir)?;
    let is_bundle = dir.join(PROGRAMS).is_file();
    ensure!(
        is_bundle || entries.is_empty(),
        "{} holds files and is not a bundle; name a new or empty folder",
        dir.display()
    );
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name == "run" || name == PROGRAMS || name.starts_with(UNPACKED) || name.starts_with(COMPAT)
    };
    Ok(entries.into_iter().filter(is_ours).collect())
}

/// The packed compatibility driver of `release`: the driver, and the JIT compiler that loads PTX.
fn compat_driver(release: &str) -> Result<PathBuf> {
    fetch::major(release)?;
    let name = format!("{COMPAT}{release}");
    let archive = format!("{name}{ARCHIVE}");
    let dir = fetch::cached(&name, |dir| {
        let scratch = tempfile::tempdir_in(dir)?;
        let prefix = scratch.path().join("env");
        fetch::conda(&prefix, &format!("cuda-compat={release}.0"))?;
        let driver = fetch::find(&prefix, &|name| name == "libcuda.so.1")
            .context("the package cuda-compat has no libcuda.so.1")?;
        let folder = driver.parent().context("the driver is in no folder")?;
        let needed = files(folder)?.into_iter().filter_map(|path| {
            let name = path.file_name()?.to_str()?;
            let starts = ["libcuda.so", "libnvidia-ptxjitcompiler.so"];
            starts
                .iter()
                .any(|start| name.starts_with(start))
                .then(|| name.to_owned())
        });
        eprintln!("packing the driver with xz, which takes a minute, once");
        let mut tar = Command::new("tar");
        tar.env("XZ_OPT", "-T0").current_dir(folder);
        output(tar.arg("-cJf").arg(dir.join(&archive)).args(needed)).map(drop)
    })?;
    Ok(dir.join(archive))
}

/// The entries of a folder.
fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// Copies a file into a folder.
fn copy_into(file: &Path, dir: &Path) -> Result<()> {
    fs::copy(file, dir.join(file.file_name().context("no file name")?))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{PROGRAMS, entries_to_replace, fs};

    #[test]
    fn only_a_bundles_own_files_are_replaced() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("results.json"), "").unwrap();
        assert!(entries_to_replace(dir.path()).is_err());

        let programs = dir.path().join(PROGRAMS);
        fs::write(&programs, "").unwrap();
        assert_eq!(entries_to_replace(dir.path()).unwrap(), [programs]);
    }
}
