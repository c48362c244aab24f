//! Tests the harness: runs it on tests that go wrong in each way, and reads its report.

use std::process::{Command, ExitCode};
use std::{env, fs, ptr, thread};

use cuda_safe_sim::{RELEASES, library};
use cuda_safe_tests::{TestResult, child, skip, tests};

/// Makes this binary run [`samples`] in place of its own tests.
const RUN_SAMPLES: &str = "HARNESS_RUNS_SAMPLES";

/// One of the variables that compute-sanitizer sets.
const SANITIZED: &str = "NV_SANITIZER_INJECTION_PORT_BASE";

tests![
    every_kind_of_failure_is_reported_with_its_cause,
    a_skip_is_counted_with_its_reason,
    marks_take_effect,
    under_the_sanitizer_a_test_that_faults_is_a_counted_skip,
    under_the_sanitizer_tests_take_turns,
    a_modules_mark_goes_to_its_tests,
    a_driver_that_does_not_load_fails_the_run,
    a_scenario_has_its_own_status_and_output,
    greets.scenario(),
    a_test_is_repeated_on_just_the_simulators_that_differ_in_what_it_used,
    on_a_real_driver_plain_tests_share_a_process_until_one_fails,
];

fn main() -> ExitCode {
    cuda_safe_tests::main(match env::var_os(RUN_SAMPLES) {
        Some(setting) if setting == "marked" => all_marked::listed_tests(),
        Some(_) => samples::listed_tests(),
        None => listed_tests(),
    })
}

/// The command that runs the samples that match `filter`.
fn harness(filter: &str) -> TestResult<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env(RUN_SAMPLES, "1").arg(filter);
    command.env_remove("CUDA_SAFE_TEST_TIMEOUT");
    // Without this variable the samples run on the simulator, whichever driver this test has.
    command.env_remove("CUDA_SYS_DRIVER");
    Ok(command)
}

/// Checks whether a run of the harness passes, and that its report has each of `parts`.
fn check(harness: &mut Command, passes: bool, parts: &[&str]) -> TestResult {
    let output = harness.output()?;
    let report = String::from_utf8(output.stdout)?;
    assert_eq!(output.status.success(), passes, "{report}");
    for part in parts {
        assert!(report.contains(part), "no `{part}` in:\n{report}");
    }
    Ok(())
}

fn every_kind_of_failure_is_reported_with_its_cause() -> TestResult {
    for (sample, cause) in [
        ("returns_an_error", "the cause"),
        ("panics", "the message"),
        ("aborts", "ended during the test"),
        #[cfg(target_env = "gnu")]
        ("crashes", "the thread that crashed"),
        ("crashes", "SIGSEGV"),
        ("exits_early", "ended during the test"),
        ("hangs", "hung"),
        #[cfg(target_env = "gnu")]
        ("hangs", "the stack of one thread"),
        ("leaks_memory", "saw a leak"),
        ("frees_twice", "saw a fault"),
    ] {
        check(&mut harness(sample)?, false, &["0 passed; 1 failed", cause])?;
    }
    Ok(())
}

fn a_skip_is_counted_with_its_reason() -> TestResult {
    let parts = ["ignored, 2 GPUs", "ignored, needs a GPU", "2 ignored"];
    check(&mut harness("skipped")?, true, &parts)
}

fn marks_take_effect() -> TestResult {
    check(&mut harness("marked")?, true, &["2 passed; 0 failed"])
}

fn under_the_sanitizer_a_test_that_faults_is_a_counted_skip() -> TestResult {
    check(
        &mut harness("upsets")?,
        true,
        &["1 passed; 0 failed; 0 ignored"],
    )?;
    let skip = "ignored, under compute-sanitizer, it faults a kernel on purpose";
    check(harness("upsets")?.env(SANITIZED, "1"), true, &[skip])
}

fn under_the_sanitizer_tests_take_turns() -> TestResult {
    let both = "2 passed; 0 failed";
    check(harness("alone")?.env(SANITIZED, "1"), true, &[both])
}

fn a_modules_mark_goes_to_its_tests() -> TestResult {
    let skip = "ignored, needs a GPU";
    check(harness("panics")?.env(RUN_SAMPLES, "marked"), true, &[skip])
}

fn a_driver_that_does_not_load_fails_the_run() -> TestResult {
    let missing = env::current_exe()?.with_extension("missing");
    let output = harness("marked")?
        .env("CUDA_SYS_DRIVER", missing)
        .output()?;
    assert!(!output.status.success());
    Ok(())
}

fn a_scenario_has_its_own_status_and_output() -> TestResult {
    let output = child(greets).output()?;
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(output.stdout, b"hello\n");
    assert_eq!(output.stderr, b"");
    Ok(())
}

fn on_a_real_driver_plain_tests_share_a_process_until_one_fails() -> TestResult {
    // Any driver that is not the simulator counts as real.
    let driver = format!("{}/two-functions.so", env!("CARGO_TARGET_TMPDIR"));
    let source = format!("{driver}.c");
    let code =
        "int cuInit() { return 0; } int cuDriverGetVersion(int *v) { *v = 13000; return 0; }";
    fs::write(&source, code)?;
    let flags = ["-shared", "-fPIC", "-o", &driver, &source];
    assert!(Command::new("cc").args(flags).status()?.success());

    let mut harness = harness("placed")?;
    harness.args(["--test-threads=1", "--nocapture"]);
    let report = String::from_utf8(harness.env("CUDA_SYS_DRIVER", driver).output()?.stdout)?;
    let lines = |start| -> Vec<&str> {
        report
            .lines()
            .filter_map(|l| l.strip_prefix(start))
            .collect()
    };
    let order = ["first", "failing", "after", "isolated", "exclusive"];
    for (line, name) in lines("test samples::placed_").iter().zip(order) {
        assert!(line.starts_with(name), "{report}");
    }
    let mut processes = lines("    process ");
    assert_eq!(
        (processes.len(), processes[0]),
        (5, processes[1]),
        "{report}"
    );
    processes.dedup();
    assert_eq!(processes.len(), 4, "{report}");
    Ok(())
}

fn a_test_is_repeated_on_just_the_simulators_that_differ_in_what_it_used() -> TestResult {
    let ledger = format!(
        "{}/ledger-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    fs::create_dir_all(&ledger)?;
    let mut reports = Vec::new();
    for release in RELEASES.into_iter().rev() {
        let mut harness = harness("uses_")?;
        harness.env("CUDA_SYS_DRIVER", library(release)?);
        let output = harness.args(["--ledger", &ledger]).output()?;
        reports.push((release, String::from_utf8(output.stdout)?));
    }
    fs::remove_dir_all(&ledger)?;
    let [older @ .., newest] = RELEASES;
    for (sample, repeats) in [
        ("nothing", &[][..]),
        ("a_function_of_13_0", &["12.8"]),
        ("that_in_a_child", &["12.8"]),
        ("a_comparison_with_12_4", &["12.0"]),
        ("ptx_of_12_0", &["11.8"]),
        ("the_version", &older),
        ("the_version_of_the_driver_itself", &older),
        ("the_version_to_no_effect", &[]),
        ("nothing_and_fails", &older),
    ] {
        let skip = format!("uses_{sample} ... ignored");
        let runs = reports
            .iter()
            .rev()
            .filter(|(_, report)| !report.contains(&skip));
        let runs = Vec::from_iter(runs.map(|&(release, _)| release));
        assert_eq!(runs, [repeats, &[newest]].concat(), "{sample}");
    }
    Ok(())
}

fn greets() -> TestResult {
    println!("hello");
    std::process::exit(7)
}

mod all_marked {
    use super::samples;

    cuda_safe_tests::suite![samples.real_only()];
}

/// Tests for the harness under test to run.
mod samples {
    use cuda_safe_tests::{driver_is_at_least, driver_version};

    use super::{TestResult, child, env, ptr, skip, tests, thread};

    tests![
        returns_an_error,
        panics,
        aborts,
        crashes,
        exits_early,
        hangs.timeout(1),
        leaks_memory.sim_only(),
        frees_twice.sim_only().may_leak(),
        skipped_at_run_time,
        skipped_on_the_simulator.real_only(),
        marked_with_a_setting.env("SAMPLE_SETTING", "on"),
        marked_as_leaking.may_leak(),
        upsets_the_sanitizer.faults(),
        alone,
        alone_too,
        placed_exclusive.exclusive(),
        placed_isolated.isolated(),
        placed_first,
        placed_failing,
        placed_after,
        uses_nothing,
        uses_a_function_of_13_0,
        uses_that_in_a_child,
        uses_a_comparison_with_12_4,
        uses_ptx_of_12_0.may_leak(),
        uses_the_version,
        uses_the_version_of_the_driver_itself,
        uses_the_version_to_no_effect.any_release(),
        uses_nothing_and_fails,
    ];

    fn returns_an_error() -> TestResult {
        anyhow::bail!("the cause")
    }

    fn panics() -> TestResult {
        panic!("the message")
    }

    fn aborts() -> TestResult {
        std::process::abort()
    }

    fn crashes() -> TestResult {
        // SAFETY: it only sends this thread the signal.
        unsafe { libc::raise(libc::SIGSEGV) };
        Ok(())
    }

    fn exits_early() -> TestResult {
        std::process::exit(0)
    }

    fn hangs() -> TestResult {
        loop {
            thread::park();
        }
    }

    fn leaks_memory() -> TestResult {
        allocate().map(drop)
    }

    fn frees_twice() -> TestResult {
        let memory = allocate()?;
        for _ in 0..2 {
            // SAFETY: the driver is the simulator, which reports a second free and does nothing.
            let _ = unsafe { cuda_sys::cuMemFree_v2(memory) }?;
        }
        Ok(())
    }

    fn skipped_at_run_time() -> TestResult {
        skip!("{} GPUs", 2)
    }

    fn skipped_on_the_simulator() -> TestResult {
        panics()
    }

    fn marked_with_a_setting() -> TestResult {
        assert_eq!(env::var("SAMPLE_SETTING")?, "on");
        Ok(())
    }

    fn marked_as_leaking() -> TestResult {
        leaks_memory()
    }

    fn upsets_the_sanitizer() -> TestResult {
        Ok(())
    }

    /// Fails while another test of the same run is in here.
    fn alone() -> TestResult {
        let run = std::os::unix::process::parent_id();
        let taken = format!("{}/alone-{run}", env!("CARGO_TARGET_TMPDIR"));
        std::fs::create_dir(&taken)?;
        thread::sleep(std::time::Duration::from_millis(200));
        Ok(std::fs::remove_dir(&taken)?)
    }

    fn alone_too() -> TestResult {
        alone()
    }

    fn placed_first() -> TestResult {
        println!("process {}", std::process::id());
        Ok(())
    }

    fn placed_failing() -> TestResult {
        placed_first().and_then(|()| returns_an_error())
    }

    fn placed_after() -> TestResult {
        placed_first()
    }

    fn placed_isolated() -> TestResult {
        placed_first()
    }

    fn placed_exclusive() -> TestResult {
        placed_first()
    }

    fn uses_nothing() -> TestResult {
        Ok(())
    }

    fn uses_a_function_of_13_0() -> TestResult {
        cuda_sys::symbol::cuMemcpyBatchAsync_v2.is_available();
        Ok(())
    }

    fn uses_that_in_a_child() -> TestResult {
        Ok(child(uses_a_function_of_13_0).status().map(drop)?)
    }

    fn uses_a_comparison_with_12_4() -> TestResult {
        driver_is_at_least(12, 4);
        Ok(())
    }

    fn uses_ptx_of_12_0() -> TestResult {
        let ptx = c".version 8.0\n.target sm_50\n.address_size 64\n";
        allocate()?;
        // SAFETY: the call writes one handle, and reads a C string.
        let _ = unsafe { cuda_sys::cuModuleLoadData(&mut ptr::null_mut(), ptx.as_ptr().cast()) }?;
        Ok(())
    }

    fn uses_the_version() -> TestResult {
        driver_version();
        Ok(())
    }

    fn uses_the_version_of_the_driver_itself() -> TestResult {
        // SAFETY: the call writes one integer.
        let _ = unsafe { cuda_sys::cuDriverGetVersion(&mut 0) }?;
        Ok(())
    }

    fn uses_the_version_to_no_effect() -> TestResult {
        uses_the_version()
    }

    fn uses_nothing_and_fails() -> TestResult {
        returns_an_error()
    }

    fn allocate() -> TestResult<cuda_sys::CUdeviceptr> {
        let (mut context, mut memory) = (ptr::null_mut(), 0);
        // SAFETY: each pointer is to a local variable of the type that the call writes.
        let results = unsafe {
            [
                cuda_sys::cuInit(0)?,
                cuda_sys::cuCtxCreate_v2(&mut context, 0, 0)?,
                cuda_sys::cuMemAlloc_v2(&mut memory, 64)?,
            ]
        };
        assert_eq!(results, [cuda_sys::CUresult::CUDA_SUCCESS; 3]);
        Ok(memory)
    }
}
