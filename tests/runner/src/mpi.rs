//! Starts the MPI client.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{check, output};

/// The numbers of ranks that it runs on.
pub const RANKS: [usize; 2] = [2, 4];

/// Open MPI needs these to start more ranks than there are cores, and to run in a container,
/// where everyone is root. Other implementations ignore them.
const OPEN_MPI: [(&str, &str); 4] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
];

/// Keeps the ranks and their launcher on shared memory and the loopback interface, so that the test
/// needs no network. Each implementation or transport reads its own.
const ONE_MACHINE: [(&str, &str); 8] = [
    ("HYDRA_IFACE", "lo"),
    ("UCX_TLS", "self,sm"),
    ("FI_PROVIDER", "tcp"),
    ("FI_TCP_IFACE", "lo"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("PRTE_MCA_prte_if_include", "lo"),
];

/// Why there is no MPI to test with, if there is none.
pub fn missing() -> Option<String> {
    let is_missing = |tool: &&str| Command::new(tool).arg("--version").output().is_err();
    let tool = ["mpirun", "mpicc"].into_iter().find(is_missing)?;
    Some(format!("needs an MPI: {tool} is not on PATH"))
}

/// Runs `client` on so many ranks. `choose_driver` sets the variables for that.
pub fn run(
    client: &Path,
    ranks: usize,
    choose_driver: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<()> {
    let mut mpirun = Command::new("mpirun");
    choose_driver(&mut mpirun)
        .args(["-n", &ranks.to_string()])
        .arg(client);
    // The folders that `mpicc` links from may be outside the system's.
    let flags = output(Command::new("mpicc").arg("-show")).unwrap_or_default();
    let linked = flags
        .split_whitespace()
        .filter_map(|flag| flag.strip_prefix("-L"));
    let of_driver = mpirun
        .get_envs()
        .find(|(name, _)| *name == "LD_LIBRARY_PATH");
    let others = of_driver.map_or(env::var_os("LD_LIBRARY_PATH"), |(_, path)| {
        path.map(Into::into)
    });
    let path = env::join_paths(
        linked
            .map(PathBuf::from)
            .chain(others.iter().flat_map(env::split_paths)),
    )?;
    check(
        mpirun
            .env("LD_LIBRARY_PATH", path)
            .envs(OPEN_MPI)
            .envs(ONE_MACHINE),
    )
}
