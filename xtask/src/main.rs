//! Project tasks: run `cargo xtask --help`.

mod fetch;
mod kernels;
mod workspace;

use anyhow::Result;
use clap::Parser;

/// Tasks for working on cuda-safe.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Kernels(kernels::Args),
    /// Prints the path of a release's cuda.h and of libclang, fetching them if need be.
    Fetch {
        /// A CUDA release, such as 13.2.
        release: String,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Kernels(args) => kernels::run(&args),
        Task::Fetch { release } => {
            println!("{}", fetch::headers(&release)?.display());
            println!("{}", fetch::libclang()?.display());
            Ok(())
        }
    }
}
