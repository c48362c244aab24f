//! Runs the clients that need a GPU and another library.

use std::process::Command;

use anyhow::Result;

use crate::process::check;
use crate::{
    CUBLAS, Driver, LLAMA, LLAMA_COMPARE, MPI, NCCL, Report, Site, TORCH, TORCH_CHECK, mpi,
};

/// Their groups.
pub(crate) const GROUPS: [&str; 5] = ["cublas", "llama", "nccl", "torch", "mpi"];

/// Why some clients cannot run on an older driver.
pub(crate) const NEEDS_LOOPS: &str = "loops on the device need a CUDA 12.4 driver";

/// Returns why a group cannot run here, if it cannot.
fn obstacle(site: &Site, group: &str, on: &Driver) -> Option<String> {
    let fails = |command: Result<Command>, arguments: &[&str]| {
        command.is_ok_and(|mut command| check(command.args(arguments)).is_err())
    };
    match group {
        "llama" if on.is_before([12, 4]) => Some(NEEDS_LOOPS.into()),
        "llama"
            if fails(
                Ok(Command::new("python3")),
                &["-c", "import torch, transformers"],
            ) =>
        {
            Some("needs python3 with PyTorch and transformers".into())
        }
        "nccl" if fails(site.command(NCCL), &["--probe"]) => Some("needs NCCL".into()),
        "torch"
            if fails(
                Ok(Command::new("python3")),
                &["-c", "import torch; assert torch.version.cuda"],
            ) =>
        {
            Some("needs python3 with PyTorch for CUDA".into())
        }
        "mpi" if !site.programs.contains_key(MPI) => {
            Some("needs the client, which is built only where there is an MPI".into())
        }
        "mpi" => mpi::missing(),
        _ => None,
    }
}

/// Runs one of the [`GROUPS`] on a real driver.
pub(crate) fn run(site: &Site, group: &str, on: &Driver, report: &mut Report) {
    if let Some(reason) = obstacle(site, group, on) {
        return report.skip(group, &on.name, "the client", &reason);
    }
    let client = || match group {
        "mpi" => (mpi::RANKS.into_iter())
            .try_for_each(|ranks| mpi::run(site.path(MPI)?, ranks, |mpirun| on.apply(mpirun))),
        "torch" => check(
            on.apply(&mut Command::new("python3"))
                .args([site.path(TORCH_CHECK)?, site.path(TORCH)?]),
        ),
        "llama" => check(
            on.apply(&mut Command::new("python3"))
                .args([site.path(LLAMA_COMPARE)?, site.path(LLAMA)?]),
        ),
        "nccl" => check(on.apply(&mut site.command(NCCL)?)),
        _ => check(on.apply(&mut site.command(CUBLAS)?)),
    };
    report.check(group, &on.name, "the client", client());
}
