//! Runs the suites, the examples and the clients on every chosen driver.

use tempfile::TempDir;

use crate::driver::SYSTEM;
use crate::{
    DEMO, Driver, HOST, LLAMA, POISSON, Report, SERVE, SUITES, Site, TOUR, clients, process,
    run_tests,
};

/// The large examples with their arguments. An example checks its own result.
pub const EXAMPLES: [(&str, &[&str]); 3] = [
    (DEMO, &["--small"]),
    (DEMO, &["--small", "--graph"]),
    ("pipeline", &["--small"]),
];

/// The arguments of `test`.
#[derive(clap::Args, Default)]
pub struct TestArgs {
    /// Runs one suite, or a module or test in it such as `copies::batch`.
    pub suite: Option<String>,
    /// A driver to test: `system`, `sim-X.Y`, a bundle's `compat-X.Y`, or a folder. Repeats.
    #[arg(long = "driver", value_name = "NAME")]
    pub drivers: Vec<String>,
    /// Prints every test's result.
    #[arg(long, short)]
    pub verbose: bool,
    /// Arguments for the suites' harness, such as a filter or `--nocapture`.
    #[arg(last = true, value_name = "HARNESS ARGS")]
    pub harness: Vec<String>,
}

impl TestArgs {
    /// Returns whether any of the drivers to test is a real one that works.
    pub fn has_gpu(&self, site: &Site) -> bool {
        let by_default = self.drivers.is_empty().then_some(SYSTEM);
        let mut names = self.drivers.iter().map(String::as_str).chain(by_default);
        names.any(|name| Driver::open(site, name).is_ok_and(|driver| !driver.simulated))
    }

    /// Returns whether the group of checks `name` is to run.
    pub fn wants(&self, name: &str) -> bool {
        self.suite.as_ref().is_none_or(|suite| suite == name)
    }
}

/// The drivers of a run, and what to run on them.
pub struct Matrix<'a> {
    site: &'a Site,
    args: &'a TestArgs,
    /// The drivers that were asked for and work.
    pub drivers: Vec<Driver>,
}

impl<'a> Matrix<'a> {
    /// Opens the drivers in `args`, or else the shipped ones and the system's.
    ///
    /// One that does not work is a failure in `report`, but for a system driver that is neither
    /// asked for nor `needs_gpu`.
    pub fn open(site: &'a Site, args: &'a TestArgs, needs_gpu: bool, report: &mut Report) -> Self {
        let mut names: Vec<&str> = args.drivers.iter().map(String::as_str).collect();
        let by_default = names.is_empty();
        if by_default {
            // Newest first: a run shows which older simulators would do the same, but not which newer ones.
            names.extend(
                site.shipped
                    .iter()
                    .rev()
                    .map(|shipped| shipped.name.as_str()),
            );
            names.push(SYSTEM);
        }
        let mut drivers = Vec::new();
        for name in names {
            match Driver::open(site, name) {
                Ok(driver) => drivers.push(driver),
                Err(_) if by_default && name == SYSTEM && !needs_gpu => {
                    println!("no GPU here; `cargo xtask doctor` says why");
                }
                Err(error) => report.check("(drivers)", name, "the driver works", Err(error)),
            }
        }
        Self {
            site,
            args,
            drivers,
        }
    }

    /// Runs what the arguments choose among the suites, the examples and the clients.
    pub fn run(&self, report: &mut Report) {
        // Without a ledger, every simulator runs every test.
        let ledger = tempfile::tempdir().ok();
        for driver in &self.drivers {
            let kind = if driver.simulated {
                "simulated"
            } else {
                "real"
            };
            let title = format!("{}: {kind} CUDA {}", driver.name, driver.release);
            report.group(&title, |report| {
                self.run_on(driver, ledger.as_ref(), report)
            });
        }
        if self.drivers.iter().all(|driver| driver.simulated) {
            for group in self.groups_that_need_a_gpu() {
                report.skip(group, HOST, "the client on a GPU", "needs a GPU");
            }
        }
    }

    /// The chosen clients that no simulator can run.
    fn groups_that_need_a_gpu(&self) -> impl Iterator<Item = &str> {
        (clients::GROUPS.into_iter()).filter(|group| self.args.wants(group))
    }

    /// Runs all that is chosen on one driver.
    fn run_on(&self, driver: &Driver, ledger: Option<&TempDir>, report: &mut Report) {
        let is_client = |name| {
            ["examples", "serve", "poisson"].contains(&name) || clients::GROUPS.contains(&name)
        };
        if (self.args.suite.as_deref()).is_none_or(|suite| !is_client(suite)) {
            self.suites(driver, ledger, report);
        }
        if self.args.wants("examples") {
            for (example, arguments) in EXAMPLES {
                self.program("examples", example, arguments, driver, report);
            }
            self.small_examples(driver, report);
            if driver.simulated {
                self.demo_on_one_gpu(driver, report);
            }
        }
        let size: &[&str] = if driver.simulated { &["--small"] } else { &[] };
        if self.args.wants("serve") {
            self.program("serve", SERVE, size, driver, report);
        }
        if self.args.wants("poisson") {
            if driver.is_before([12, 4]) {
                report.skip("poisson", &driver.name, POISSON, clients::NEEDS_LOOPS);
            } else {
                self.program("poisson", POISSON, size, driver, report);
            }
        }
        if self.args.wants("llama") {
            self.llama(driver, report);
        }
        for group in self.groups_that_need_a_gpu().filter(|_| !driver.simulated) {
            clients::run(self.site, group, driver, report);
        }
    }

    /// Runs the suites in one go, so that on a real driver they share their processes.
    fn suites(&self, driver: &Driver, ledger: Option<&TempDir>, report: &mut Report) {
        let mut results = Vec::new();
        let ran = self.site.command(SUITES).and_then(|mut command| {
            command.args(self.args.suite.iter().flat_map(|suite| ["--suite", suite]));
            if let Some(ledger) = ledger {
                command.arg("--ledger").arg(ledger.path());
            }
            driver.apply(&mut command).args(&self.args.harness);
            run_tests(&mut command, self.args.verbose, |test, outcome| {
                results.push((test.to_owned(), outcome));
            })
        });
        results.sort_by(|a, b| a.0.cmp(&b.0));
        for (test, outcome) in results {
            let suite = test
                .split_once("::")
                .map_or("(harness)", |(suite, _)| suite);
            report.add(suite, &driver.name, &test, outcome);
        }
        if ran.is_err() {
            report.check("(harness)", &driver.name, "the suites run", ran);
        }
    }

    /// Runs each example that the tour lists.
    fn small_examples(&self, on: &Driver, report: &mut Report) {
        let tour = self.site.command(TOUR);
        match tour.and_then(|mut tour| process::output(tour.arg("--list"))) {
            Ok(names) => {
                for name in names.lines() {
                    self.program("examples", TOUR, &[name], on, report);
                }
            }
            Err(error) => report.check("examples", &on.name, "tour --list", Err(error)),
        }
    }

    /// Has the Llama engine check itself against the CPU: with its plain kernel, and on a GPU also with cuBLAS.
    fn llama(&self, on: &Driver, report: &mut Report) {
        if on.is_before([12, 4]) {
            return report.skip("llama", &on.name, "the check", clients::NEEDS_LOOPS);
        }
        self.program("llama", LLAMA, &["check", "--plain"], on, report);
        if !on.simulated {
            self.program("llama", LLAMA, &["check"], on, report);
        }
    }

    /// Runs the demo on simulated machines that have one GPU. The usual one has two.
    fn demo_on_one_gpu(&self, on: &Driver, report: &mut Report) {
        for (test, exclusive) in [
            ("halo on one GPU", "0"),
            ("halo in exclusive-process mode", "1"),
        ] {
            let machine = [("CUDA_SIM_DEVICES", "1"), ("CUDA_SIM_EXCLUSIVE", exclusive)];
            let command = self.site.command(DEMO);
            let result = command
                .and_then(|mut demo| process::check(on.apply(demo.arg("--small")).envs(machine)));
            report.check("examples", &on.name, test, result);
        }
    }

    /// Runs a program that checks its own result.
    fn program(&self, suite: &str, name: &str, args: &[&str], on: &Driver, report: &mut Report) {
        let command = self.site.command(name);
        let result = command.and_then(|mut command| process::check(on.apply(command.args(args))));
        report.check(suite, &on.name, &[&[name], args].concat().join(" "), result);
    }
}

#[cfg(test)]
mod tests {
    use super::{Matrix, Report, Site, TestArgs};

    /// The last line of a run on a site that has no driver at all.
    fn totals(drivers: &[&str], needs_gpu: bool) -> String {
        let args = TestArgs {
            drivers: drivers.iter().map(ToString::to_string).collect(),
            ..TestArgs::default()
        };
        let mut report = Report::default();
        Matrix::open(&Site::default(), &args, needs_gpu, &mut report).run(&mut report);
        report.to_string().lines().last().unwrap().to_owned()
    }

    #[test]
    fn a_missing_driver_that_was_asked_for_is_a_failure() {
        let asked = ["system", "sim-9.9"];
        assert_eq!(totals(&asked, false), "0 passed, 2 failed, 5 skipped");
    }

    #[test]
    fn a_missing_gpu_is_a_failure_only_where_one_is_needed() {
        assert_eq!(totals(&[], false), "0 passed, 0 failed, 5 skipped");
        assert_eq!(totals(&[], true), "0 passed, 1 failed, 5 skipped");
    }
}
