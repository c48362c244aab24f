//! Tracing a whole program through the environment.

use super::chrome::File;
use super::support::Bench;
use crate::common::Gate;
use cuda_safe_tests::{TestResult, child, tests};
use std::path::Path;
use std::process::{self, Command};

tests![
    the_trace_is_written_when_main_returns_or_exits_with_handles_alive,
    returns.scenario(),
    exits.scenario(),
    a_stream_that_never_finishes_does_not_hang_the_exit
        .sim_only()
        .any_release(),
    exits_behind_a_callback.scenario(),
    a_forked_child_leaves_its_parents_file_alone
        .sim_only()
        .any_release(),
    forks.scenario(),
    a_bad_path_or_limit_is_refused_before_any_work,
];

/// Has four operations of the set-up, and one of its own.
fn work() -> cuda_safe::Result<&'static mut Bench> {
    let bench = Box::leak(Box::new(Bench::new()?));
    bench.halo.fill(&mut bench.ghost, 1)?;
    Ok(bench)
}

fn returns() -> TestResult {
    work()?;
    Ok(std::env::set_current_dir("/")?)
}

fn exits() -> TestResult {
    work()?;
    process::exit(0)
}

fn exits_behind_a_callback() -> TestResult {
    let bench = work()?;
    let _never_opened = Gate::on(&bench.halo)?;
    process::exit(0)
}

fn forks() -> TestResult {
    work()?;
    // SAFETY: no other thread is running, and the pointer is valid for the call.
    unsafe {
        match libc::fork() {
            0 => process::exit(0),
            child => libc::waitpid(child, &mut 0, 0),
        }
    };
    Ok(())
}

/// Returns its stderr, and the name and the content of the one file that it has written.
fn run(mut program: Command) -> anyhow::Result<(String, String, File)> {
    let folder = tempfile::tempdir()?;
    let output = program
        .current_dir(&folder)
        .env("CUDA_SAFE_TRACE", "rank %p.json")
        .output()?;
    assert!(
        output.status.success() && output.stdout.is_empty(),
        "{output:?}"
    );
    let file = folder.path().read_dir()?.next().unwrap()?;
    let json = File::read(&file.path())?;
    Ok((
        String::from_utf8(output.stderr)?,
        file.file_name().into_string().unwrap(),
        json,
    ))
}

fn the_trace_is_written_when_main_returns_or_exits_with_handles_alive() -> TestResult {
    let mut limited = child(exits);
    limited.env("CUDA_SAFE_TRACE_LIMIT", "2");
    for (program, fills, dropped) in [(child(returns), 3, 0), (limited, 2, 4)] {
        let (summary, name, json) = run(program)?;
        assert!(
            summary.contains(" operations on ") && summary.trim_end().ends_with(&name),
            "{summary}"
        );
        assert!(
            name["rank ".len()..]
                .trim_end_matches(".json")
                .parse::<u32>()
                .is_ok(),
            "{name}"
        );
        let found = (json.all("Fill").count(), json.otherData.dropped);
        assert_eq!(found, (fills, dropped), "{summary}");
    }
    Ok(())
}

fn a_stream_that_never_finishes_does_not_hang_the_exit() -> TestResult {
    let (summary, _, json) = run(child(exits_behind_a_callback))?;
    assert!(
        summary.starts_with("5 operations") && json.otherData.untimed == 1,
        "{summary}"
    );
    Ok(())
}

fn a_forked_child_leaves_its_parents_file_alone() -> TestResult {
    let (summary, ..) = run(child(forks))?;
    assert_eq!(summary.matches("The trace is in").count(), 1, "{summary}");
    Ok(())
}

fn a_bad_path_or_limit_is_refused_before_any_work() -> TestResult {
    let folder = tempfile::tempdir()?;
    for (path, limit, said) in [
        (
            Path::new("missing/trace.json"),
            "",
            "trace.json`, which CUDA_SAFE_TRACE names: No such file",
        ),
        (
            Path::new("trace.json"),
            "many",
            "cannot read CUDA_SAFE_TRACE_LIMIT as a number",
        ),
    ] {
        let mut program = child(exits);
        program
            .env("CUDA_SAFE_TRACE", path)
            .env("CUDA_SAFE_TRACE_LIMIT", limit);
        let output = program.current_dir(&folder).output()?;
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(said),
            "{output:?}"
        );
    }
    Ok(())
}
