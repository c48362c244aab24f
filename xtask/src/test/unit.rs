//! The workspace's unit, doc and compile-fail tests, on the simulator.

use anyhow::Result;
use cuda_safe_runner::{HOST, Report, SUITES, Shipped, run_tests};

use crate::compile::WORKSPACE;
use crate::workspace::{cargo, items, metadata};

/// Runs all that `cargo test` would but the suites, which the matrix runs.
pub fn run(simulator: &Shipped, verbose: bool, report: &mut Report) {
    let docs = Ok(vec!["--doc".to_owned()]);
    for (row, targets) in [("unit", targets()), ("unit (docs)", docs)] {
        let ran = targets.and_then(|targets| {
            let mut command = cargo();
            command.args(["test", "--no-fail-fast"]).args(WORKSPACE);
            command
                .args(targets)
                .env("CUDA_SYS_DRIVER", &simulator.path);
            run_tests(&mut command, verbose, |test, outcome| {
                report.add(row, HOST, test, outcome);
            })
        });
        if ran.is_err() {
            report.check(row, HOST, "cargo test", ran);
        }
    }
}

/// Selects every test binary but the suites. Cargo has no flag that leaves one out.
fn targets() -> Result<Vec<String>> {
    let metadata = metadata()?;
    let named = (items(&metadata["packages"]).flat_map(|package| items(&package["targets"])))
        .filter(|target| target["kind"][0] == "test" && target["name"] != SUITES)
        .filter_map(|target| Some(format!("--test={}", target["name"].as_str()?)));
    Ok(["--lib", "--bins"]
        .map(String::from)
        .into_iter()
        .chain(named)
        .collect())
}
