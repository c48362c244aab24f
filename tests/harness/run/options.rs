//! The command line of a test binary: the part of libtest's that applies here.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;

/// Runs the suites on the driver in CUDA_SYS_DRIVER, or else on the simulator.
#[derive(Parser)]
pub(super) struct Options {
    /// Runs the tests whose names contain one of these.
    filters: Vec<String>,
    /// Runs only the tests in this suite or module, such as `copies` or `copies::batch`.
    #[arg(long, value_name = "PATH")]
    suite: Option<String>,
    /// Leaves out the tests that match this filter.
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Matches whole names.
    #[arg(long)]
    exact: bool,
    /// Prints the names and runs nothing.
    #[arg(long)]
    pub list: bool,
    /// Shows the output of passing tests too.
    #[arg(long, aliases = ["no-capture", "show-output"])]
    pub nocapture: bool,
    /// How many tests run at once [default: the number of cores, or 1 under compute-sanitizer].
    #[arg(long, value_name = "N")]
    pub test_threads: Option<NonZeroUsize>,
    /// How many long-lived processes share the plain tests on a real driver.
    #[arg(long, value_name = "N", default_value = "4")]
    pub workers: NonZeroUsize,
    /// Keeps results in this folder, and skips a test whose result on another simulator holds for this one.
    #[arg(long, value_name = "DIR")]
    pub ledger: Option<PathBuf>,

    #[arg(long, hide = true)]
    pub worker: bool,
    #[arg(long, hide = true)]
    pub scenario: Option<String>,

    // Cargo and editors pass these to every test binary.
    #[arg(long, hide = true)]
    ignored: bool,
    #[arg(long, short, hide = true)]
    quiet: bool,
    #[arg(long, hide = true)]
    include_ignored: bool,
    #[arg(long, hide = true)]
    format: Option<String>,
    #[arg(long, hide = true)]
    color: Option<String>,
}

impl Options {
    /// Returns whether the filters choose the test `name`.
    pub fn selects(&self, name: &str) -> bool {
        let matches = |filter: &String| match self.exact {
            true => name == filter,
            false => name.contains(filter),
        };
        let is_in = |suite: &String| format!("{name}::").starts_with(&format!("{suite}::"));
        // No test is ignored in libtest's sense, so `--ignored` chooses none.
        !self.ignored
            && self.suite.as_ref().is_none_or(is_in)
            && (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skip.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::{Options, Parser};

    fn selected(arguments: &str) -> Vec<&'static str> {
        let options = Options::parse_from(["suites"].into_iter().chain(arguments.split(' ')));
        let names = [
            "copies::flat",
            "copies::flat_peer",
            "ordering::copies::wait",
        ];
        names.into_iter().filter(|n| options.selects(n)).collect()
    }

    #[test]
    fn filters_match_parts_suites_or_whole_names() {
        assert_eq!(selected("copies").len(), 3);
        assert_eq!(selected("--suite copies").len(), 2);
        assert_eq!(selected("--suite copies peer"), ["copies::flat_peer"]);
        assert_eq!(selected("--exact copies::flat"), ["copies::flat"]);
        assert_eq!(selected("flat wait --skip peer").len(), 2);
    }
}
