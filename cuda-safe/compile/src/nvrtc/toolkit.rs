//! Where NVIDIA's headers are.

#![forbid(unsafe_code)]

use super::version::Version;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// Returns the `nvidia` folder of each Python environment under `prefix`, where the wheels are.
pub(super) fn wheels(prefix: &Path) -> Vec<PathBuf> {
    let versions = fs::read_dir(prefix.join("lib"))
        .into_iter()
        .flatten()
        .flatten();
    let pythons =
        versions.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
    let libraries = pythons
        .map(|entry| entry.path())
        .chain([prefix.join("Lib")]);
    let folders = libraries.map(|library| library.join("site-packages").join("nvidia"));
    let mut folders = Vec::from_iter(folders.filter(|folder| folder.is_dir()));
    folders.sort();
    folders
}

/// Returns the include folders of one installation: that whose release is nearest to the compiler's,
/// and among equals the one that `library` is part of, or else the first of `others`.
pub(super) fn include_folders(
    library: Option<&Path>,
    version: Version,
    others: &[PathBuf],
) -> Vec<PathBuf> {
    // A link may lead into an installation, or from one to a store of single packages.
    let files = library
        .into_iter()
        .flat_map(|file| [file.canonicalize().ok(), Some(file.into())]);
    let files = Vec::from_iter(files.flatten());
    let own = files
        .iter()
        .flat_map(|file| file.ancestors().skip(2).take(2));
    let roots = own.chain(others.iter().map(PathBuf::as_path));
    let nearest = roots.flat_map(installations).min_by_key(|folders| {
        let release = release(&folders[0]).unwrap_or(version);
        (
            release.major.abs_diff(version.major),
            release.minor.abs_diff(version.minor),
        )
    });
    let folders = nearest.into_iter().flatten();
    folders.filter(|folder| folder.is_dir()).collect()
}

/// Returns the include folders of each installation in `root`, with the runtime's first.
fn installations(root: &Path) -> impl Iterator<Item = Vec<PathBuf>> + use<> {
    let target = match cfg!(target_arch = "aarch64") {
        true => "targets/sbsa-linux",
        false => "targets/x86_64-linux",
    };
    // A toolkit, a conda environment on Linux and on Windows, and the wheels of CUDA 13.
    let whole = ["", target, "Library", "cu13"].map(|within| {
        let include = root.join(within).join("include");
        vec![include.clone(), include.join("cccl")]
    });
    // Before CUDA 13, each wheel has a folder of its own. Those of libraries such as cuRAND come last.
    const CORE: [&str; 3] = ["cuda_runtime", "cuda_nvcc", "cuda_cccl"];
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let mut others = Vec::from_iter(entries.map(|entry| entry.file_name()));
    others.retain(|name| name != "cu13" && CORE.iter().all(|core| name != core));
    others.sort();
    let wheels = CORE.map(Into::into).into_iter().chain(others);
    let split = wheels
        .map(|wheel| root.join(wheel).join("include"))
        .collect();
    let layouts = whole.into_iter().chain([split]);
    layouts.filter(|folders| folders[0].join("cuda_fp16.h").is_file())
}

fn release(include: &Path) -> Option<Version> {
    let lines = BufReader::new(File::open(include.join("cuda.h")).ok()?).lines();
    let number: u32 = (lines.map_while(Result::ok)).find_map(|line| {
        line.strip_prefix("#define CUDA_VERSION")?
            .trim()
            .parse()
            .ok()
    })?;
    Some(Version::new(number / 1000, number % 1000 / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes the include folder of a runtime of `release`, and returns it.
    fn install(root: &Path, folder: &str, release: u32) -> PathBuf {
        let include = root.join(folder).join("include");
        fs::create_dir_all(&include).unwrap();
        fs::write(include.join("cuda_fp16.h"), "").unwrap();
        fs::write(
            include.join("cuda.h"),
            format!("#define CUDA_VERSION {release}\n"),
        )
        .unwrap();
        include
    }

    #[test]
    fn the_headers_beside_the_library_are_found_in_each_layout() {
        for (library, runtime, more) in [
            ("lib64/nvrtc", "", "include/cccl"),
            ("bin/x64/nvrtc", "", "include/cccl"),
            ("Library/bin/nvrtc", "Library", "Library/include/cccl"),
            (
                "nvidia/cu13/lib/nvrtc",
                "nvidia/cu13",
                "nvidia/cu13/include/cccl",
            ),
            (
                "nvidia/cuda_nvrtc/lib/nvrtc",
                "nvidia/cuda_runtime",
                "nvidia/cuda_cccl/include",
            ),
            (
                "nvidia/cuda_nvrtc/lib/nvrtc",
                "nvidia/cuda_runtime",
                "nvidia/curand/include",
            ),
        ] {
            let root = tempfile::tempdir().unwrap();
            let root = root.path();
            let expected = [install(root, runtime, 12040), root.join(more)];
            fs::create_dir_all(&expected[1]).unwrap();
            install(root, "other", 12040);
            let (library, others) = (root.join(library), [root.join("other")]);
            assert_eq!(
                include_folders(Some(&library), Version::new(12, 4), &others),
                expected
            );
        }
    }

    #[test]
    fn the_nearest_release_wins_and_an_environments_wheels_count() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let old = install(root, "kit", 11080);
        let new = install(
            root,
            "env/lib/python3.12/site-packages/nvidia/cuda_runtime",
            12080,
        );
        let others = [
            vec![root.join("absent"), root.join("kit")],
            wheels(&root.join("env")),
        ]
        .concat();
        assert_eq!(include_folders(None, Version::new(12, 4), &others), [new]);
        assert_eq!(include_folders(None, Version::new(11, 2), &others), [old]);
        assert!(include_folders(None, Version::new(11, 2), &others[..1]).is_empty());
    }
}
