//! Runs the clients that need a GPU and another library.

use std::process::Command;

use anyhow::Result;

use crate::process::check;
use crate::{CUBLAS, Driver, MPI, NCCL, Report, Site, TORCH, TORCH_CHECK, mpi};

/// Their groups.
pub(crate) const GROUPS: [&str; 4] = ["cublas", "nccl", "torch", "mpi"];

/// Returns why a group cannot run here, if it cannot.
fn obstacle(site: &Site, group: &str) -> Option<String> {
    let fails = |command: Result<Command>, arguments: &[&str]| {
        command.is_ok_and(|mut command| check(command.args(arguments)).is_err())
    };
    match group {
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
    if let Some(reason) = obstacle(site, group) {
        return report.skip(group, &on.name, "the client", &reason);
    }
    let client = || match group {
        "mpi" => (mpi::RANKS.into_iter())
            .try_for_each(|ranks| mpi::run(site.path(MPI)?, ranks, |mpirun| on.apply(mpirun))),
        "torch" => check(
            on.apply(&mut Command::new("python3"))
                .args([site.path(TORCH_CHECK)?, site.path(TORCH)?]),
        ),
        "nccl" => check(on.apply(&mut site.command(NCCL)?)),
        _ => check(on.apply(&mut site.command(CUBLAS)?)),
    };
    report.check(group, &on.name, "the client", client());
}
