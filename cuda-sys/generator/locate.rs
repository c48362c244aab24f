//! Searches the machine for `cuda.h`.

use std::path::{Path, PathBuf};
use std::{env, fs, iter};

/// The environment variables that steer the search.
pub const VARIABLES: [&str; 6] = [
    "CUDA_PATH",
    "CUDA_HOME",
    "PKG_CONFIG_PATH",
    "PKG_CONFIG_LIBDIR",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
];

/// The first `cuda.h` in the order of search, whatever its release.
pub fn header() -> Option<PathBuf> {
    let named = |names: [&'static str; 2]| {
        let roots = names.into_iter().filter_map(env::var_os).map(PathBuf::from);
        // A relative path would be taken from this package's folder.
        roots
            .filter(|root| root.is_absolute())
            .flat_map(include_folders)
    };
    named(["CUDA_PATH", "CUDA_HOME"])
        .chain(iter::once_with(pkg_config_folders).flatten())
        .chain(named(["CONDA_PREFIX", "VIRTUAL_ENV"]))
        .chain(
            iter::once_with(usual_roots)
                .flatten()
                .flat_map(include_folders),
        )
        .map(|folder| folder.join("cuda.h"))
        .find(|header| header.is_file())
}

/// Where a toolkit, a conda environment or a Python environment keeps the header.
fn include_folders(root: PathBuf) -> Vec<PathBuf> {
    let mut prefixes = vec![root.clone(), root.join("Library")];
    prefixes.extend(newest_first(&root.join("targets"), ""));
    // `/usr` is searched as a toolkit, but its Python is not an environment that anyone activated.
    if root != Path::new("/usr") {
        let mut pythons = newest_first(&root.join("lib"), "python");
        pythons.push(root.join("Lib"));
        for wheels in pythons
            .iter()
            .map(|python| python.join("site-packages/nvidia"))
        {
            prefixes.extend(newest_first(&wheels, "cu"));
        }
    }
    prefixes
        .iter()
        .map(|prefix| prefix.join("include"))
        .collect()
}

fn pkg_config_folders() -> Vec<PathBuf> {
    let mut config = pkg_config::Config::new();
    // Nothing is linked, so cargo is told nothing.
    config.cargo_metadata(false).env_metadata(false);
    let found = ["cuda", "cudart"]
        .into_iter()
        .filter_map(|name| config.probe(name).ok());
    found.flat_map(|library| library.include_paths).collect()
}

fn usual_roots() -> Vec<PathBuf> {
    if cfg!(windows) {
        return newest_first(
            Path::new(r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA"),
            "v",
        );
    }
    let mut roots = vec![PathBuf::from("/usr/local/cuda"), PathBuf::from("/opt/cuda")];
    roots.extend(newest_first(Path::new("/usr/local"), "cuda-"));
    roots.extend(["/usr/lib/cuda", "/usr"].map(PathBuf::from));
    roots
}

/// The entries of a folder whose names start so, by the numbers in their names, highest first.
fn newest_first(folder: &Path, start: &str) -> Vec<PathBuf> {
    let mut entries: Vec<(Vec<u32>, PathBuf)> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let name = entry.file_name().into_string().ok()?;
            let parts = name.strip_prefix(start)?.split('.');
            Some((
                parts.filter_map(|part| part.parse().ok()).collect(),
                entry.path(),
            ))
        })
        .collect();
    entries.sort();
    entries.into_iter().rev().map(|(_, path)| path).collect()
}
