//! Times cuda-safe against the raw driver, cudarc and PyTorch. `docs/performance.md` has the method.

mod block;
mod cases;
mod cold;
mod contest;
mod memory;
mod raw;
mod report;
mod rig;
mod torch;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;

use cases::CASES;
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
    /// Uses tiny sizes, to check the benchmarks themselves on the simulator.
    #[arg(long)]
    small: bool,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let rig = Rig::new(args.small)?;
    let mut report = Report::new(&rig, args.json)?;
    for case in CASES {
        if args.only.is_empty() || args.only.iter().any(|name| name == case.name) {
            let outcome = contest::contain(|| {
                rig.prepare()?;
                (case.run)(&rig, case.name)
            });
            report.add(case, outcome, rig.started.elapsed())?;
        }
    }
    Ok(report.finish())
}
