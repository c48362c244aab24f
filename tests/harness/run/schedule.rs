//! Decides which process runs each test, and when.
//!
//! A simulated process starts in milliseconds, so every test gets one. A real one takes about a
//! second to reach the GPU, so plain tests share a few.

use std::mem;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use super::ledger::Entry;
use super::process::Worker;
use super::{Options, Outcome, Report};
use crate::test::Isolation;
use crate::{Test, driver_version, is_sanitized, settings};

/// How long a worker may take to exit after its last test.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs every test and gives each result to `report`.
pub(super) fn run(tests: &[&Test], simulated: bool, options: &Options, report: &Report) {
    let ledger = options.ledger.as_deref().filter(|_| simulated);
    let entry = |test| ledger.map(|ledger| Entry::new(ledger, test, driver_version()));
    let (mut shared, mut isolated, mut exclusive) = (Vec::new(), Vec::new(), Vec::new());
    for &test in tests {
        let holds_already = || Some(entry(test)?.reason_to_skip(test)?.into());
        if let Some(reason) = obstacle(test, simulated).or_else(holds_already) {
            report.add(test.name, Outcome::Skipped(reason), "", Duration::ZERO);
            continue;
        }
        match (simulated, test.isolation) {
            (true, _) | (_, Isolation::Process) => isolated.push(test),
            (_, Isolation::Shared) => shared.push(test),
            (_, Isolation::Gpu) => exclusive.push(test),
        }
    }

    let (shared, isolated) = (queue(shared), queue(isolated));
    // Under compute-sanitizer a graph with a loop can fault while another process uses the GPU.
    let cores = (thread::available_parallelism().ok()).filter(|_| !is_sanitized());
    let threads = options.test_threads.or(cores);
    thread::scope(|scope| {
        for index in 0..threads.map_or(1, NonZeroUsize::get) {
            let (shared, isolated) = (&shared, &isolated);
            scope.spawn(move || {
                if index < options.workers.get() {
                    run_in_one_process(shared, report);
                }
                while let Some(test) = isolated() {
                    run_in(&mut None, test, true, entry(test), report);
                }
            });
        }
    });
    for test in exclusive {
        run_in(&mut None, test, true, None, report);
    }
}

/// Returns why the test's marks keep it from running here, if they do.
fn obstacle(test: &Test, simulated: bool) -> Option<String> {
    match (test.needs_simulator, test.why_not_sanitized) {
        (Some(false), _) if simulated => Some("needs a GPU".into()),
        (Some(true), _) if !simulated => Some("needs the simulator".into()),
        (_, Some(reason)) if is_sanitized() => Some(format!("under compute-sanitizer, {reason}")),
        _ => None,
    }
}

/// Hands out tests to any thread. A long time limit tells of a long test, so those start first.
fn queue<'a>(mut tests: Vec<&'a Test>) -> impl Fn() -> Option<&'a Test> + Sync {
    tests.sort_by_key(|test| std::cmp::Reverse(test.timeout));
    let tests = Mutex::new(tests.into_iter());
    move || tests.lock().ok()?.next()
}

/// Runs tests from `next` in one worker, which is replaced only after a failure.
fn run_in_one_process<'a>(next: &impl Fn() -> Option<&'a Test>, report: &Report) {
    let mut worker = None;
    while let Some(test) = next() {
        run_in(&mut worker, test, false, None, report);
    }
    if let Some(mut worker) = worker
        && let Err(cause) = worker.finish(EXIT_TIMEOUT)
    {
        let failed = Outcome::Failed(cause);
        report.add(
            "shared_process_exits",
            failed,
            &worker.output,
            Duration::ZERO,
        );
    }
}

/// Runs `test` in the worker in `slot` or in a new one, and leaves it there if it can go on.
fn run_in(
    slot: &mut Option<Worker>,
    test: &Test,
    is_last: bool,
    entry: Option<Entry>,
    report: &Report,
) {
    let start = Instant::now();
    let new_worker = || Worker::start(&test.env, entry.as_ref().map(Entry::begin).transpose()?);
    let mut worker = match slot.take().map_or_else(new_worker, Ok) {
        Ok(worker) => worker,
        Err(error) => {
            let failed = Outcome::Failed(format!("cannot start a process: {error}"));
            return report.add(test.name, failed, "", start.elapsed());
        }
    };
    let mut outcome = worker.run(test.name, settings::timeout().unwrap_or(test.timeout));
    let mut failed = matches!(outcome, Outcome::Failed(_));
    if is_last
        && !failed
        && let Err(cause) = worker.finish(EXIT_TIMEOUT)
    {
        (outcome, failed) = (Outcome::Failed(cause), true);
    }
    if let (Outcome::Passed, Some(entry)) = (&outcome, entry)
        && let Err(error) = entry.pass()
    {
        outcome = Outcome::Failed(format!("cannot write to the ledger: {error}"));
    }
    let output = mem::take(&mut worker.output);
    report.add(test.name, outcome, &output, start.elapsed());
    // A failed test may have left a fault in its context, which would fail all later ones.
    *slot = (!is_last && !failed).then_some(worker);
}
