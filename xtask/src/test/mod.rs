//! `cargo xtask test`: every check of the project, counted in one report.

mod compat;
mod cross;
mod guide;
pub mod mpi;
mod nvrtc;
mod outside;
pub mod torch;
mod unit;

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use cuda_safe_runner::{
    CUBLAS, HOST, MPI, Matrix, NCCL, PROBE, Report, SERVE, Site, TOUR, TestArgs,
};

use crate::compile::{WORKSPACE, build, newest_simulator, one_suite, site};
use crate::libraries::Libraries;
use crate::workspace::cargo;
use crate::{bindings_checks, kernels};

/// Runs the task.
pub fn run(args: &TestArgs) -> Result<ExitCode> {
    let mut report = Report::default();
    let compiles = |suite: &str| {
        suite.starts_with("kernels") || ["compat", "examples", "unit"].contains(&suite)
    };
    if args.suite.as_deref().is_none_or(compiles)
        && let Err(error) = kernels::offer_nvrtc()
    {
        println!("the tests of NVRTC use this machine's, if it has one: {error:#}");
    }
    let (mut site, libraries) = prepare(args.suite.as_deref(), &mut report)?;
    let simulator = newest_simulator(&site);
    let starts = |group| {
        let wanted = args.wants(group);
        if wanted {
            println!("== {group}");
        }
        wanted
    };

    // This builds in a folder of its own, which fills the time in which the other checks use one core.
    let wants_cross = args.wants("cross");
    let builds = thread::spawn(move || wants_cross.then(cross::check_all));

    if starts("unit") {
        unit::run(simulator, args.verbose, &mut report);
    }
    if starts("bindings") {
        for (name, check) in bindings_checks::all() {
            report.check("bindings", HOST, &name, check());
        }
    }
    if starts("ptx") {
        report.check("ptx", HOST, "the PTX matches its source", kernels::check());
    }
    if starts("package") {
        outside::package(simulator, &mut report);
    }
    if starts("compat") {
        compat::run(&libraries, simulator, args.verbose, &mut report);
    }
    if starts("nvrtc") {
        nvrtc::run(&site, simulator, args.verbose, &mut report);
    }
    let crossed = builds.join().expect("the builds do not panic");
    let mpi = starts("mpi")
        .then(|| mpi::run(simulator, &mut report))
        .flatten();
    site.programs.extend(mpi.map(|client| (MPI.into(), client)));
    if args.wants("torch") && args.has_gpu(&site) {
        let built = torch::client().map(|files| site.programs.extend(files));
        report.check("torch", HOST, "the extension builds", built);
    }
    if let Some(results) = crossed.filter(|_| starts("cross")) {
        cross::count(results, &mut report);
    }
    if !args.suite.as_deref().is_some_and(is_host_group) {
        let matrix = Matrix::open(&site, args, false, &mut report);
        if starts("readme") {
            outside::readme(&libraries, &matrix.drivers, &mut report);
        }
        if args.suite.as_deref() != Some("readme") {
            matrix.run(&mut report);
        }
    }
    Ok(report.finish())
}

/// Whether `name` is a group of checks that does not depend on `--driver`.
fn is_host_group(name: &str) -> bool {
    [
        "unit", "bindings", "ptx", "package", "compat", "nvrtc", "cross",
    ]
    .contains(&name)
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
        Some("cublas") => in_workspace(&["--bin", CUBLAS]),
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
