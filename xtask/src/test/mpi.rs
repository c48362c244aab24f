//! Runs the MPI client on two and four ranks, on the simulator.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use cuda_safe_runner::process::check;
use cuda_safe_runner::{HOST, Report, Shipped};

use super::outside;
use crate::fetch;
use crate::workspace::{cargo, output, root};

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

/// Builds and runs the client, or counts skips if there is no MPI.
pub fn run(simulator: &Shipped, report: &mut Report) {
    let tests = ["2", "4"].map(|ranks| (ranks, format!("halo on {ranks} ranks")));
    if let Some(reason) = missing() {
        for (_, test) in tests {
            report.skip("mpi", HOST, &test, &reason);
        }
        return;
    }
    let client = match client(root()) {
        Ok(client) => client,
        Err(error) => return report.check("mpi", HOST, "the MPI client builds", Err(error)),
    };
    for (ranks, test) in tests {
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["-n", ranks]).arg(&client);
        mpirun.envs(OPEN_MPI).envs(ONE_MACHINE);
        mpirun.envs(library_path().map(|path| ("LD_LIBRARY_PATH", path)));
        let result = check(mpirun.env("CUDA_SYS_DRIVER", &simulator.path));
        report.check("mpi", HOST, &test, result);
    }
}

/// Why there is no MPI to test with, if there is none.
pub fn missing() -> Option<String> {
    let is_missing = |tool: &&str| Command::new(tool).arg("--version").output().is_err();
    let tool = ["mpirun", "mpicc"].into_iter().find(is_missing)?;
    Some(format!("needs an MPI: {tool} is not on PATH"))
}

/// The library path with the folders that `mpicc` links from, which may be outside the system's.
fn library_path() -> Option<OsString> {
    let flags = output(Command::new("mpicc").arg("-show")).ok()?;
    let linked = flags
        .split_whitespace()
        .filter_map(|flag| flag.strip_prefix("-L"));
    let mut folders: Vec<PathBuf> = linked.map(PathBuf::from).collect();
    folders.extend(
        env::var_os("LD_LIBRARY_PATH")
            .iter()
            .flat_map(env::split_paths),
    );
    env::join_paths(folders).ok()
}

/// Builds the client in `tree`. The `mpi` crate runs bindgen, so it gets the fetched libclang.
pub fn client(tree: &Path) -> Result<PathBuf> {
    // That libclang comes without `stddef.h`, which the C compiler has.
    let headers = output(Command::new("cc").arg("-print-file-name=include"))?;
    let mut cargo = cargo();
    cargo.env("LIBCLANG_PATH", fetch::libclang()?);
    cargo.env(
        "BINDGEN_EXTRA_CLANG_ARGS",
        format!("-isystem {}", headers.trim_end()),
    );
    outside::program(&mut cargo, &tree.join("tests/clients/mpi"))
}
