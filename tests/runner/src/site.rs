//! The programs and drivers at hand, in a checkout or in a bundle.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// The test binary that holds every suite.
pub const SUITES: &str = "suites";
/// The program that loads a driver and describes it.
pub const PROBE: &str = "cuda-safe-probe";
/// The example that `demo` runs.
pub const DEMO: &str = "halo";
/// The program that holds all the small examples.
pub const TOUR: &str = "tour";
/// The benchmarks.
pub const BENCH: &str = "cuda-safe-bench";
/// The cuBLAS client.
pub const CUBLAS: &str = "cuda-safe-cublas-client";
/// The Llama engine.
pub const LLAMA: &str = "cuda-safe-llama-client";
/// The script that compares it with transformers.
pub const LLAMA_COMPARE: &str = "compare.py";
/// The NCCL client.
pub const NCCL: &str = "cuda-safe-nccl-client";
/// The MPI client.
pub const MPI: &str = "cuda-safe-mpi-client";
/// The Python extension.
pub const TORCH: &str = "libcuda_safe_torch.so";
/// The script that checks it.
pub const TORCH_CHECK: &str = "check.py";
/// The client that is an inference server.
pub const SERVE: &str = "cuda-safe-serve-client";
/// The client that is a solver.
pub const POISSON: &str = "cuda-safe-poisson-client";

/// The programs and drivers at hand.
#[derive(Default)]
pub struct Site {
    /// Executables by name.
    pub programs: BTreeMap<String, PathBuf>,
    /// The drivers that come with the programs: simulators, or a compatibility driver.
    pub shipped: Vec<Shipped>,
}

/// A driver that comes with the programs.
#[derive(Clone)]
pub struct Shipped {
    /// Its name for `--driver`, such as `sim-13.2`.
    pub name: String,
    /// The release that it must report.
    pub release: String,
    /// Its library, or the folder that holds it.
    pub path: PathBuf,
}

impl Site {
    /// A command that runs the program `name`.
    pub fn command(&self, name: &str) -> Result<Command> {
        self.path(name).map(Command::new)
    }

    /// Where the program `name` is.
    pub fn path(&self, name: &str) -> Result<&Path> {
        let path = self.programs.get(name);
        path.map(PathBuf::as_path)
            .with_context(|| format!("the program `{name}` was not built"))
    }
}
