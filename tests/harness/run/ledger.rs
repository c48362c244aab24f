//! Remembers what each test relied on, so that it is not repeated on a simulator that would do the same.
//!
//! A test has a file, to which its simulators add the releases that it relies on. When the test has passed, the
//! file's last line names the release that was played. The result holds from the newest of the former up to that.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cuda_sys::Version;

use crate::Test;

const PASSED: &str = "passed on ";

/// A test's file, in a run on one simulator.
pub(super) struct Entry {
    file: PathBuf,
    playing: Version,
}

impl Entry {
    pub fn new(ledger: &Path, test: &Test, playing: Version) -> Self {
        let file = ledger.join(test.name.replace("::", "."));
        Self { file, playing }
    }

    /// Why the test need not run, if an earlier result holds here.
    pub fn reason_to_skip(&self, test: &Test) -> Option<&'static str> {
        let text = fs::read_to_string(&self.file).ok()?;
        let (relied_on, passed_on) = text.split_once(PASSED)?;
        if test.is_for_any_release {
            return Some("is the same on every release, so one simulator runs it");
        }
        let version = |line: &str| {
            let (major, minor) = line.trim_end().split_once('.')?;
            Some(Version::new(major.parse().ok()?, minor.parse().ok()?))
        };
        let has_all =
            (relied_on.lines()).all(|line| version(line).is_some_and(|v| v <= self.playing));
        (has_all && self.playing <= version(passed_on)?)
            .then_some("passed on a newer simulator, and used nothing in which this one differs")
    }

    /// Empties the file, and returns the variable that has the simulator fill it.
    pub fn begin(&self) -> io::Result<(&'static str, &Path)> {
        File::create(&self.file)?;
        Ok(("CUDA_SIM_RECORD", &self.file))
    }

    /// Notes that the test has passed.
    pub fn pass(&self) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.file)?;
        writeln!(file, "{PASSED}{}", self.playing)
    }
}
