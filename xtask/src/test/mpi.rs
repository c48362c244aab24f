//! Runs the MPI client on two and four ranks, on the simulator.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cuda_safe_runner::mpi::{self, RANKS};
use cuda_safe_runner::{HOST, MPI, Report, Shipped};

use super::outside;
use crate::fetch;
use crate::workspace::{cargo, output, root};

/// Builds and runs the client, and returns it. It counts skips if there is no MPI.
pub fn run(simulator: &Shipped, report: &mut Report) -> Option<PathBuf> {
    let tests = RANKS.map(|ranks| (ranks, format!("halo on {ranks} ranks")));
    if let Some(reason) = mpi::missing() {
        for (_, test) in tests {
            report.skip("mpi", HOST, &test, &reason);
        }
        return None;
    }
    let failed = |error| report.check("mpi", HOST, "the MPI client builds", Err(error));
    let client = client().map_err(failed).ok()?;
    for (ranks, test) in tests {
        let result = mpi::run(&client, ranks, |mpirun| {
            mpirun.env("CUDA_SYS_DRIVER", &simulator.path)
        });
        report.check("mpi", HOST, &test, result);
    }
    Some(client)
}

/// Builds the client. The `mpi` crate runs bindgen, so it gets the fetched libclang.
pub fn client() -> Result<PathBuf> {
    // That libclang comes without `stddef.h`, which the C compiler has.
    let headers = output(Command::new("cc").arg("-print-file-name=include"))?;
    let mut cargo = cargo();
    cargo.env("LIBCLANG_PATH", fetch::libclang()?);
    cargo.env(
        "BINDGEN_EXTRA_CLANG_ARGS",
        format!("-isystem {}", headers.trim_end()),
    );
    outside::program(&mut cargo, &root().join("tests/clients/mpi"), &[], MPI)
}
