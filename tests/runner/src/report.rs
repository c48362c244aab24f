//! Counts results, and prints them as a table of suites by drivers.

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

/// The column of the checks that do not depend on a driver.
pub const HOST: &str = "host";

/// How a test ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It passed.
    Passed,
    /// It failed, and the cause has been printed.
    Failed,
    /// It did not run, for this reason.
    Skipped(String),
}

/// One result.
struct Entry {
    suite: String,
    driver: String,
    test: String,
    outcome: Outcome,
}

/// The results of a run.
#[derive(Default)]
pub struct Report {
    entries: Vec<Entry>,
    /// How long each group of checks took.
    times: Vec<(String, Duration)>,
}

impl Report {
    /// Announces a group of checks, makes them, and notes how long that took.
    pub fn group<T>(&mut self, title: &str, checks: impl FnOnce(&mut Self) -> T) -> T {
        println!("== {title}");
        let start = Instant::now();
        let result = checks(self);
        self.times.push((title.to_owned(), start.elapsed()));
        result
    }

    /// Takes in the results of another report.
    pub fn append(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.times.extend(other.times);
    }

    /// Counts a result.
    pub fn add(&mut self, suite: &str, driver: &str, test: &str, outcome: Outcome) {
        self.entries.push(Entry {
            suite: suite.to_owned(),
            driver: driver.to_owned(),
            test: test.to_owned(),
            outcome,
        });
    }

    /// Counts a check, and prints the cause if it failed.
    pub fn check(&mut self, suite: &str, driver: &str, test: &str, result: Result<()>) {
        let outcome = result.map_or_else(
            |error| {
                let cause = format!("{error:#}").trim_end().replace('\n', "\n    ");
                println!("{test} on {driver} ... FAILED\n    {cause}");
                Outcome::Failed
            },
            |()| Outcome::Passed,
        );
        self.add(suite, driver, test, outcome);
    }

    /// Counts a test that cannot run here.
    pub fn skip(&mut self, suite: &str, driver: &str, test: &str, reason: &str) {
        self.add(suite, driver, test, Outcome::Skipped(reason.to_owned()));
    }

    /// Prints the report, and returns the status of the run.
    pub fn finish(&self) -> ExitCode {
        println!("\n{self}");
        match self.counts(|_| true) {
            [_, 0, _] => ExitCode::SUCCESS,
            _ => ExitCode::FAILURE,
        }
    }

    /// How many of the chosen entries passed, failed and were skipped.
    fn counts(&self, chosen: impl Fn(&Entry) -> bool) -> [usize; 3] {
        let mut counts = [0; 3];
        for entry in self.entries.iter().filter(|entry| chosen(entry)) {
            counts[match entry.outcome {
                Outcome::Passed => 0,
                Outcome::Failed => 1,
                Outcome::Skipped(_) => 2,
            }] += 1;
        }
        counts
    }

    /// The values of a field, each once, in the order in which they came.
    fn distinct(&self, field: fn(&Entry) -> &str) -> Vec<&str> {
        let mut values = Vec::new();
        for value in self.entries.iter().map(field) {
            if !values.contains(&value) {
                values.push(value);
            }
        }
        values
    }

    /// The cells of the table, headings included.
    fn table(&self) -> Vec<Vec<String>> {
        let drivers = self.distinct(|entry| &entry.driver);
        let headings = ["passed/failed/skipped"].iter().chain(&drivers);
        let mut rows = vec![headings.map(ToString::to_string).collect()];
        for suite in self.distinct(|entry| &entry.suite) {
            let cells = drivers.iter().map(|driver| {
                match self.counts(|entry| entry.suite == suite && entry.driver == *driver) {
                    [0, 0, 0] => "-".to_owned(),
                    [passed, failed, skipped] => format!("{passed}/{failed}/{skipped}"),
                }
            });
            rows.push([suite.to_owned()].into_iter().chain(cells).collect());
        }
        rows
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, time) in &self.times {
            writeln!(f, "{:6.1} s  {title}", time.as_secs_f64())?;
        }
        let mut reasons = BTreeMap::<&str, usize>::new();
        for entry in &self.entries {
            if let Outcome::Skipped(reason) = &entry.outcome {
                *reasons.entry(reason).or_default() += 1;
            }
        }
        for (reason, count) in reasons {
            writeln!(f, "skipped {count}: {reason}")?;
        }
        for entry in self.entries.iter().filter(|e| e.outcome == Outcome::Failed) {
            writeln!(f, "FAILED on {}: {}", entry.driver, entry.test)?;
        }

        let table = self.table();
        let width = |column: usize| table.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for row in &table {
            write!(f, "\n{:<1$}", row[0], width(0))?;
            for (column, cell) in row.iter().enumerate().skip(1) {
                write!(f, "  {cell:>0$}", width(column))?;
            }
        }
        let [passed, failed, skipped] = self.counts(|_| true);
        write!(f, "\n\n{passed} passed, {failed} failed, {skipped} skipped")
    }
}

#[cfg(test)]
mod tests {
    use super::{ExitCode, HOST, Outcome, Report};

    #[test]
    fn the_report_has_reasons_failures_a_table_and_last_the_totals() {
        let mut report = Report::default();
        report.add("unit", HOST, "a", Outcome::Passed);
        report.add("copies", "sim-11.8", "copies::b", Outcome::Passed);
        report.add("copies", "sim-11.8", "copies::c", Outcome::Failed);
        report.skip("copies", "sim-11.8", "copies::d", "needs a GPU");
        report.skip("cublas", HOST, "client", "needs a GPU");
        let expected = "\
skipped 2: needs a GPU
FAILED on sim-11.8: copies::c

passed/failed/skipped   host  sim-11.8
unit                   1/0/0         -
copies                     -     1/1/1
cublas                 0/0/1         -

2 passed, 1 failed, 2 skipped";
        assert_eq!(report.to_string(), expected);
        assert_eq!(report.finish(), ExitCode::FAILURE);
    }

    #[test]
    fn an_appended_report_brings_its_failures_and_its_times() {
        let (mut report, mut other) = (Report::default(), Report::default());
        other.group("unit", |other| {
            other.add("unit", HOST, "a", Outcome::Failed)
        });
        report.append(other);
        assert!(report.to_string().contains(" s  unit\nFAILED on host: a"));
        assert_eq!(report.finish(), ExitCode::FAILURE);
    }
}
