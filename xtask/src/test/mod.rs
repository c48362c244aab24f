//! `cargo xtask test`: every check of the project, counted in one report.

mod compat;
mod cross;
mod guide;
mod links;
pub mod mpi;
mod nvrtc;
mod outside;
mod packages;
mod rebuild;
pub mod torch;
mod unit;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use cuda_safe_runner::{
    CUBLAS, HOST, LLAMA, LLAMA_COMPARE, MPI, Matrix, NCCL, POISSON, PROBE, Report, SERVE, Shipped,
    Site, TOUR, TestArgs,
};

use crate::compile::{WORKSPACE, build, newest_simulator, one_suite, site};
use crate::libraries::Libraries;
use crate::workspace::{cargo, root};
use crate::{bindings_checks, kernels};

/// Runs the task.
pub fn run(args: &TestArgs) -> Result<ExitCode> {
    let mut report = Report::default();
    let compiles = |suite: &str| {
        suite.starts_with("kernels")
            || suite.starts_with("build")
            || ["compat", "examples", "package", "readme", "unit"].contains(&suite)
    };
    if args.suite.as_deref().is_none_or(compiles)
        && let Err(error) = kernels::offer_nvrtc()
    {
        println!("the tests of NVRTC use this machine's, if it has one: {error:#}");
    }
    if args
        .suite
        .as_deref()
        .is_none_or(|suite| suite.starts_with("build"))
        && let Err(error) = kernels::offer_nvcc()
    {
        println!("the tests of nvcc use this machine's, if it has one: {error:#}");
    }
    let (site, libraries) =
        report.group("build", |report| prepare(args.suite.as_deref(), report))?;
    let simulator = newest_simulator(&site).clone();
    // Many checks use one core for long, so two lines of them run side by side.
    thread::scope(|scope| {
        let beside = scope.spawn(|| cargo_checks(args, &simulator));
        other_checks(args, site, &libraries, &mut report);
        report.append(beside.join().expect("the checks do not panic"));
    });
    Ok(report.finish())
}

/// Runs the `checks` of the group `name`, if it is chosen.
fn group(args: &TestArgs, report: &mut Report, name: &str, checks: impl FnOnce(&mut Report)) {
    if args.wants(name) {
        report.group(name, checks);
    }
}

/// The groups that mostly wait for cargo, which lets one build at a time have its folder.
fn cargo_checks(args: &TestArgs, simulator: &Shipped) -> Report {
    let mut report = Report::default();
    group(args, &mut report, "unit", |report| {
        unit::run(simulator, args.verbose, report);
    });
    group(args, &mut report, "bindings", |report| {
        for (name, check) in bindings_checks::all() {
            report.check("bindings", HOST, &name, check());
        }
    });
    // NVRTC reads the environment, so it must not run beside `bindings`, which changes that.
    group(args, &mut report, "ptx", |report| {
        report.check("ptx", HOST, "the PTX matches its source", kernels::check());
    });
    // The two share their crates outside the workspace, and all that is built for those.
    if args.wants("package") || args.wants("build") {
        report.group("package", |report| {
            outside::package(args, simulator, report)
        });
    }
    if args.suite.as_deref() == Some(packages::PUBLISH) {
        report.group(packages::PUBLISH, packages::run);
    }
    report
}

/// The other groups, and last the matrix, which may need the clients that they build.
fn other_checks(args: &TestArgs, mut site: Site, libraries: &Libraries, report: &mut Report) {
    let simulator = &newest_simulator(&site).clone();
    group(args, report, "cross", cross::run);
    group(args, report, "compat", |report| {
        compat::run(libraries, simulator, args.verbose, report);
    });
    group(args, report, "nvrtc", |report| {
        nvrtc::run(&site, simulator, args.verbose, report);
    });
    group(args, report, "mpi", |report| {
        let client = mpi::run(simulator, report);
        site.programs.extend(client.map(|path| (MPI.into(), path)));
    });
    site.programs.extend([llama_script()]);
    if args.wants("torch") && args.has_gpu(&site) {
        report.group("torch", |report| {
            let built = torch::client().map(|files| site.programs.extend(files));
            report.check("torch", HOST, "the extension builds", built);
        });
    }
    if !args.suite.as_deref().is_some_and(is_host_group) {
        let matrix = Matrix::open(&site, args, false, report);
        group(args, report, "readme", |report| {
            outside::readme(libraries, &matrix.drivers, report);
        });
        if args.suite.as_deref() != Some("readme") {
            matrix.run(report);
        }
    }
}

/// Returns the script that compares the Llama engine with transformers, by its name.
pub fn llama_script() -> (String, PathBuf) {
    let folder = root().join("tests/clients/llama");
    (LLAMA_COMPARE.into(), folder.join(LLAMA_COMPARE))
}

/// Whether `name` is a group of checks that does not depend on `--driver`.
fn is_host_group(name: &str) -> bool {
    let usual = [
        "unit", "bindings", "ptx", "package", "compat", "nvrtc", "cross",
    ];
    usual.contains(&name) || name == packages::PUBLISH
}

/// Builds what `suite` needs and no more, so that work on one is not held up by another.
fn prepare(suite: Option<&str>, report: &mut Report) -> Result<(Site, Libraries)> {
    let in_workspace = |targets: &[&'static str]| [&WORKSPACE[..], targets].concat();
    let selection = match suite {
        None => in_workspace(&["--bins", "--tests", "--examples", "--keep-going"]),
        Some("examples") => in_workspace(&["--examples"]),
        // An example brings in the library, and the crates that the guide uses beside it.
        Some("compat" | "readme") => in_workspace(&["--example", TOUR]),
        Some("nvrtc") => one_suite(nvrtc::SUITE)?,
        Some("serve") => in_workspace(&["--bin", SERVE]),
        Some("poisson") => in_workspace(&["--bin", POISSON]),
        Some("cublas") => in_workspace(&["--bin", CUBLAS]),
        Some("llama") => in_workspace(&["--bin", LLAMA]),
        Some("nccl") => in_workspace(&["--bin", NCCL]),
        Some(group) if is_host_group(group) || ["mpi", "torch"].contains(&group) => {
            vec!["--package", PROBE]
        }
        Some(path) => one_suite(path.split_once("::").map_or(path, |(suite, _)| suite))?,
    };
    let built = build(cargo().args(["build", "--bin", PROBE]).args(selection))?;
    match suite {
        None => report.check("build", HOST, "the workspace builds", built.result),
        Some(_) => built.result?,
    }
    Ok((site(built.programs)?, built.libraries))
}
