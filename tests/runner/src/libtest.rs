//! Reads results in the form that libtest and the suites' harness print.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{Outcome, process};

/// Runs a test binary or `cargo test`, and hands each test's name and outcome to `record`.
///
/// All lines but those of quick passes and of skips are shown, or all with `verbose`. It is an
/// error if no test ran, or if the program failed in a way that no failed test explains.
pub fn run_tests(
    command: &mut Command,
    verbose: bool,
    mut record: impl FnMut(&str, Outcome),
) -> Result<()> {
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = (command.spawn()).with_context(|| process::cannot_start(command))?;
    let stdout = child.stdout.take().context("standard output is a pipe")?;
    let (mut any_ran, mut any_failed) = (false, false);
    for line in BufReader::new(stdout).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        let mut is_news = !(line.is_empty() || is_quiet_framing(&line));
        if let Some((name, outcome)) = parse(&line) {
            any_ran = true;
            any_failed |= outcome == Outcome::Failed;
            is_news = !(line.ends_with(" ok") || matches!(outcome, Outcome::Skipped(_)));
            record(name, outcome);
        }
        if is_news || verbose {
            println!("{line}");
        }
    }
    let (status, program) = (child.wait()?, process::name(command));
    ensure!(
        status.success() || any_failed,
        "{program} failed ({status})"
    );
    ensure!(any_ran, "no test matches");
    Ok(())
}

/// Whether a line only opens or closes a run in which nothing went wrong.
fn is_quiet_framing(line: &str) -> bool {
    ["running ", "test result: ok."]
        .iter()
        .any(|start| line.starts_with(start))
}

/// The name and outcome in a line such as `test a::b ... ignored, needs a GPU`.
fn parse(line: &str) -> Option<(&str, Outcome)> {
    let (name, verdict) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let (word, rest) = verdict
        .split_once(' ')
        .unwrap_or((verdict, "marked as ignored"));
    let outcome = match word {
        "ok" => Outcome::Passed,
        "FAILED" => Outcome::Failed,
        "ignored" | "ignored," => Outcome::Skipped(rest.to_owned()),
        _ => return None,
    };
    Some((name, outcome))
}

#[cfg(test)]
mod tests {
    use super::{Outcome, parse};

    #[test]
    fn every_form_of_result_is_read() {
        let skipped = |reason: &str| Outcome::Skipped(reason.to_owned());
        for (name, verdict, outcome) in [
            ("a::b", "ok", Outcome::Passed),
            ("a::b", "ok <2.5s>", Outcome::Passed),
            (
                "src/lib.rs - A (line 3) - compile fail",
                "ok",
                Outcome::Passed,
            ),
            ("a::b", "FAILED <120.0s>", Outcome::Failed),
            ("a::b", "ignored, not ... ok", skipped("not ... ok")),
            ("a::b", "ignored", skipped("marked as ignored")),
        ] {
            let line = format!("test {name} ... {verdict}");
            assert_eq!(parse(&line), Some((name, outcome)));
        }
    }

    #[test]
    fn totals_and_a_tests_own_output_are_no_results() {
        assert_eq!(parse("test result: ok. 1 passed; 0 failed"), None);
        assert_eq!(parse("    test inner ... FAILED"), None);
    }

    #[cfg(unix)]
    #[test]
    fn a_crash_or_an_empty_run_is_an_error() {
        let run = |script| {
            let mut shell = super::Command::new("sh");
            super::run_tests(shell.args(["-c", script]), false, |_, _| ())
        };
        assert!(run("echo 'test a ... ok'").is_ok());
        assert!(run("echo 'test a ... ok'; exit 101").is_err());
        assert!(run("true").is_err());
    }
}
