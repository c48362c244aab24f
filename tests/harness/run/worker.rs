//! The side of a worker process: reads test names, and answers each with a verdict.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Outcome, find};
use crate::{Skip, Test, is_simulated, sim};

/// Sets a verdict apart from what the test printed. Both share one pipe, which keeps their order.
const VERDICT: &str = "\u{1}verdict ";

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Runs the tests named on standard input, one after another.
pub(super) fn serve(tests: &[Test]) -> Result<()> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    super::stacks::install();
    let mut line = String::new();
    while io::stdin().read_line(&mut line)? > 0 {
        let verdict = match run(find(tests, line.trim_end())?)? {
            Outcome::Passed => "passed:".to_owned(),
            Outcome::Skipped(reason) => format!("skipped:{}", reason.replace('\n', " ")),
            Outcome::Failed(cause) => {
                eprintln!("{cause}");
                "failed:".to_owned()
            }
        };
        println!("{VERDICT}{verdict}");
        line.clear();
    }
    Ok(())
}

/// Splits a worker's line into what the test printed and the verdict, if there is one.
pub(super) fn parse(line: &str) -> (&str, Option<Outcome>) {
    let Some((printed, verdict)) = line.split_once(VERDICT) else {
        return (line, None);
    };
    let outcome = match verdict.trim_end().split_once(':') {
        Some(("passed", _)) => Outcome::Passed,
        Some(("skipped", reason)) => Outcome::Skipped(reason.to_owned()),
        _ => Outcome::Failed(String::new()),
    };
    (printed, Some(outcome))
}

/// Runs one test and the simulator's checks after it.
fn run(test: &Test) -> Result<Outcome> {
    // A new thread has no current context, and its thread-locals are gone before leaks are counted.
    let ended = thread::scope(|scope| {
        thread::Builder::new()
            .name(test.name.to_owned())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, &test.body)
            .map(|thread| thread.join())
    })?;
    let outcome = match ended {
        Ok(Ok(())) => Outcome::Passed,
        Ok(Err(error)) => match error.downcast() {
            Ok(Skip(reason)) => Outcome::Skipped(reason),
            Err(error) => Outcome::Failed(format!("error: {error:?}")),
        },
        Err(_) => Outcome::Failed("the test panicked".to_owned()),
    };
    if !is_simulated() {
        return Ok(outcome);
    }

    // The threads of a cancelled future or of a callback's drops may still be letting go.
    let patience = Instant::now() + Duration::from_secs(2);
    while !test.may_leak && !sim().leaks().is_empty() && Instant::now() < patience {
        thread::sleep(Duration::from_millis(2));
    }

    let mut findings = Vec::new();
    for fault in sim().take_faults() {
        findings.push(format!("the simulator saw a fault: {fault}"));
    }
    if let Outcome::Failed(cause) = &outcome {
        findings.push(cause.clone());
    } else if !test.may_leak {
        for (kind, count) in sim().leaks() {
            findings.push(format!("the simulator saw a leak: {count} of {kind}"));
        }
    }
    Ok(if findings.is_empty() {
        outcome
    } else {
        Outcome::Failed(findings.join("\n"))
    })
}
