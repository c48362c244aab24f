//! Times cuda-safe against the raw driver, cudarc and PyTorch. This crate's `README.md` has the method.

mod block;
mod cases;
mod checked {
    include!("generated/checked.rs");
}
mod cold;
mod contest;
mod dataflow {
    include!("generated/dataflow.rs");
}
mod memory;
mod raw;
mod report;
mod rig;
mod torch;
mod unchecked {
    include!("generated/unchecked.rs");
}

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;

use cases::{CASES, ON_REQUEST};
use report::Report;
use rig::Rig;

/// Times cuda-safe against the raw driver, cudarc and PyTorch.
#[derive(Parser)]
struct Args {
    /// Saves the figures, after each case.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Runs only these cases.
    #[arg(long, value_name = "CASES", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    only: Vec<String>,
    /// Runs the slow cases too, with no limit on the time.
    #[arg(long, conflicts_with = "only")]
    all: bool,
    /// Uses tiny sizes, to check the benchmarks themselves on the simulator.
    #[arg(long)]
    small: bool,
    /// Prints the time of one copy of `first_use`, which needs a process of its own.
    #[arg(long, hide = true)]
    first_use: Option<usize>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    if let Some(index) = args.first_use {
        println!("{}", cases::time_first_use(index)?);
        return Ok(ExitCode::SUCCESS);
    }
    let mut rig = Rig::new(args.small)?;
    rig.has_time_limit = !args.all;
    let mut report = Report::new(&rig, args.json)?;
    for case in CASES {
        let is_usual = args.all || args.small || !ON_REQUEST.contains(&case.name);
        if (args.only.is_empty() && is_usual) || args.only.iter().any(|name| name == case.name) {
            let outcome = contest::contain(|| {
                rig.prepare()?;
                (case.run)(&rig, case.name)
            });
            report.add(case, outcome, rig.started.elapsed())?;
        }
    }
    Ok(report.finish())
}
