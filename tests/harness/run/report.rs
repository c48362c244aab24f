//! Prints results as they come, in libtest's form, so that one parser reads both.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Outcome;

/// A test that takes this long has its time shown.
const SLOW: Duration = Duration::from_secs(2);

/// The results of a run.
pub(super) struct Report {
    show_all_output: bool,
    start: Instant,
    tally: Mutex<Tally>,
}

/// What has ended so far.
#[derive(Default)]
struct Tally {
    passed: usize,
    skipped: usize,
    failed: Vec<String>,
}

impl Report {
    /// Starts the clock of a run.
    pub fn new(show_all_output: bool) -> Self {
        Self {
            show_all_output,
            start: Instant::now(),
            tally: Mutex::default(),
        }
    }

    /// Prints one result. A failure's output follows at once, so a run that is cut short has it.
    pub fn add(&self, name: &str, outcome: Outcome, output: &str, time: Duration) {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        let time = match time >= SLOW {
            true => format!(" <{:.1}s>", time.as_secs_f64()),
            false => String::new(),
        };
        let mut shown = if self.show_all_output { output } else { "" }.to_owned();
        match outcome {
            Outcome::Passed => {
                tally.passed += 1;
                println!("test {name} ... ok{time}");
            }
            Outcome::Skipped(reason) => {
                tally.skipped += 1;
                println!("test {name} ... ignored, {reason}");
            }
            Outcome::Failed(cause) => {
                tally.failed.push(name.to_owned());
                println!("test {name} ... FAILED{time}");
                shown = format!("{output}{cause}");
            }
        }
        // The indent keeps a test's own lines from being read as results.
        for line in shown.lines() {
            println!("    {line}");
        }
    }

    /// Prints the totals, and returns whether no test failed.
    pub fn finish(self) -> bool {
        let tally = self
            .tally
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        let passed = tally.failed.is_empty();
        if !passed {
            println!("\nfailures:\n    {}", tally.failed.join("\n    "));
        }
        println!(
            "\ntest result: {}. {} passed; {} failed; {} ignored; finished in {:.2}s\n",
            if passed { "ok" } else { "FAILED" },
            tally.passed,
            tally.failed.len(),
            tally.skipped,
            self.start.elapsed().as_secs_f64()
        );
        passed
    }
}
