//! `cargo xtask test`: every check of the project, counted in one report.

mod compat;
mod cross;
mod guide;
pub mod mpi;
mod outside;
pub mod torch;
mod unit;

use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use cuda_safe_runner::{CUBLAS, HOST, MPI, Matrix, NCCL, PROBE, Report, SERVE, Site, TestArgs};

use crate::compile::{WORKSPACE, build, newest_simulator, one_suite, probe_site, programs, site};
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
    let mut site = prepare(args.suite.as_deref(), &mut report)?;
    let simulator = newest_simulator(&site);
    let starts = |group| {
        let wanted = args.wants(group);
        if wanted {
            println!("== {group}");
        }
        wanted
    };

    // These build in folders of their own, which fills the time in which the other checks use one core.
    let (wants_compat, wants_cross) = (args.wants("compat"), args.wants("cross"));
    let builds = thread::spawn(move || {
        (
            wants_compat.then(compat::build),
            wants_cross.then(cross::check_all),
        )
    });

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
    let (released, crossed) = builds.join().expect("the builds do not panic");
    if let Some(released) = released.filter(|_| starts("compat")) {
        compat::run(released, simulator, args.verbose, &mut report);
    }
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
            outside::readme(&matrix.drivers, &mut report);
        }
        if args.suite.as_deref() != Some("readme") {
            matrix.run(&mut report);
        }
    }
    Ok(report.finish())
}

/// Whether `name` is a group of checks that does not depend on `--driver`.
fn is_host_group(name: &str) -> bool {
    ["unit", "bindings", "ptx", "package", "compat", "cross"].contains(&name)
}

/// Builds what `suite` needs and no more, so that work on one is not held up by another.
fn prepare(suite: Option<&str>, report: &mut Report) -> Result<Site> {
    let with_probe = |selection: &[&str]| site(programs(&[selection, &["--bin", PROBE]].concat())?);
    match suite {
        None => {
            let targets = ["--bins", "--tests", "--examples", "--keep-going"];
            let built = build(cargo().arg("build").args(WORKSPACE).args(targets))?;
            report.check("build", HOST, "the workspace builds", built.result);
            site(built.programs)
        }
        Some("examples") => with_probe(&[&WORKSPACE[..], &["--examples"]].concat()),
        Some("serve") => with_probe(&[&WORKSPACE[..], &["--bin", SERVE]].concat()),
        Some("cublas") => with_probe(&[&WORKSPACE[..], &["--bin", CUBLAS]].concat()),
        Some("nccl") => with_probe(&[&WORKSPACE[..], &["--bin", NCCL]].concat()),
        Some("readme" | "mpi" | "torch") => probe_site(),
        Some(group) if is_host_group(group) => probe_site(),
        Some(path) => {
            let suite = path.split_once("::").map_or(path, |(suite, _)| suite);
            with_probe(&one_suite(suite)?)
        }
    }
}
