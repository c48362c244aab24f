//! Where NVRTC may be. Pure.

#![forbid(unsafe_code)]

use cuda_sys::Version;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Names the library's file, and so switches the search off.
pub(super) const VARIABLE: &str = "CUDA_SAFE_NVRTC";

/// Each major release, with its file on Linux and on Windows.
const NAMES: [(u32, &str, &str); 3] = [
    (13, "libnvrtc.so.13", "nvrtc64_130_0.dll"),
    (12, "libnvrtc.so.12", "nvrtc64_120_0.dll"),
    (11, "libnvrtc.so.11.2", "nvrtc64_112_0.dll"),
];

/// Returns the files to try, best first. A bare name is for the system's own search.
pub(super) fn candidates(
    driver: Version,
    on_windows: bool,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Vec<PathBuf> {
    let path = |name: &str| {
        variable(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    if let Some(file) = path(VARIABLE) {
        return vec![file];
    }
    let (usual, within): (&[&str], &[&str]) = match on_windows {
        true => (
            &[],
            &[r"bin\x64", "bin", r"Library\bin\x64", r"Library\bin"],
        ),
        false => (&["/usr/local/cuda", "/opt/cuda"], &["lib64", "lib"]),
    };
    let toolkits = ["CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(path);
    let mut folders = vec![PathBuf::new()];
    for toolkit in toolkits.chain(usual.iter().map(PathBuf::from)) {
        folders.extend(within.iter().map(|folder| toolkit.join(folder)));
    }
    // We keep the current folder out of the system's own search on Windows, and `PATH` goes with it.
    if let Some(path) = variable("PATH").filter(|_| on_windows) {
        let path = path.to_string_lossy();
        let entries = path.split(';').map(|entry| entry.trim_matches('"'));
        let is_absolute = |entry: &&str| {
            entry.starts_with(r"\\") || matches!(entry.get(1..3), Some(r":\" | ":/"))
        };
        folders.extend(entries.filter(is_absolute).map(PathBuf::from));
    }
    // A driver loads nothing that a later major release compiled, so those go last.
    let mut names = NAMES;
    names.sort_by_key(|&(major, ..)| major > driver.major());
    let names = names.map(|(_, linux, windows)| if on_windows { windows } else { linux });
    let everywhere = |name| folders.iter().map(move |folder| folder.join(name));
    names.into_iter().flat_map(everywhere).collect()
}

/// Returns the file beside `compiler` that NVRTC opens when it compiles.
pub(super) fn builtins(compiler: &Path, version: Version) -> PathBuf {
    let (major, minor) = (version.major(), version.minor());
    compiler.with_file_name(match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::{PathBuf, VARIABLE, Version, candidates};

    fn with(name: &str, value: &str, driver: u32) -> Vec<PathBuf> {
        candidates(Version::new(driver, 0), false, |asked| {
            (asked == name).then(|| value.into())
        })
    }

    #[test]
    fn a_named_file_is_the_only_candidate_unless_it_is_empty() {
        assert_eq!(with(VARIABLE, "/a/b.so", 13), [PathBuf::from("/a/b.so")]);
        assert_eq!(with(VARIABLE, "", 13)[0], PathBuf::from("libnvrtc.so.13"));
    }

    #[test]
    fn windows_is_searched_in_condas_folder_and_the_absolute_ones_of_the_path() {
        let files = candidates(Version::new(13, 0), true, |name| match name {
            "CONDA_PREFIX" => Some(r"C:\env".into()),
            "PATH" => Some(r#".;;tools;"D:\my kit\bin";\\host\cuda"#.into()),
            _ => None,
        });
        let folders = files
            .iter()
            .filter_map(|file| file.to_str()?.strip_suffix("/nvrtc64_130_0.dll"));
        let expected = [r"C:\env/Library\bin", r"D:\my kit\bin", r"\\host\cuda"];
        assert_eq!(Vec::from_iter(folders)[3..], expected);
    }

    #[test]
    fn the_drivers_own_release_comes_first_and_later_ones_last() {
        let files = with("CUDA_HOME", "/kit", 12);
        assert_eq!(
            files[..2],
            ["libnvrtc.so.12", "/kit/lib64/libnvrtc.so.12"].map(PathBuf::from)
        );
        assert!(files.last().unwrap().ends_with("libnvrtc.so.13"));
    }
}
