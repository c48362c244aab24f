//! Where NVRTC may be. Pure.

#![forbid(unsafe_code)]

use super::version::Version;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Names the library's file, and so switches the search off.
pub(super) const VARIABLE: &str = "CUDA_SAFE_NVRTC";

pub(super) const RELEASES: usize = 3;

/// Each major release, with its file on Linux and on Windows.
const NAMES: [(u32, &str, &str); RELEASES] = [
    (13, "libnvrtc.so.13", "nvrtc64_130_0.dll"),
    (12, "libnvrtc.so.12", "nvrtc64_120_0.dll"),
    (11, "libnvrtc.so.11.2", "nvrtc64_112_0.dll"),
];

/// The process's surroundings.
pub(super) struct Machine<'a> {
    pub(super) on_windows: bool,
    pub(super) variable: &'a dyn Fn(&str) -> Option<OsString>,
    /// Gives the folders of NVIDIA's wheels in a Python environment.
    pub(super) wheels_in: &'a dyn Fn(&Path) -> Vec<PathBuf>,
}

impl Machine<'_> {
    fn path(&self, name: &str) -> Option<PathBuf> {
        let value = (self.variable)(name).filter(|value| !value.is_empty());
        value.map(PathBuf::from)
    }

    fn toolkits(&self) -> impl Iterator<Item = PathBuf> {
        let usual = ["/usr/local/cuda", "/opt/cuda"]
            .into_iter()
            .filter(|_| !self.on_windows);
        let named = ["CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"].into_iter();
        named
            .filter_map(|name| self.path(name))
            .chain(usual.map(PathBuf::from))
    }

    fn wheels(&self) -> impl Iterator<Item = PathBuf> {
        let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter();
        named
            .filter_map(|name| self.path(name))
            .flat_map(|prefix| (self.wheels_in)(&prefix))
    }

    /// Returns the folders in which NVIDIA's headers may be installed, best first.
    pub(super) fn roots(&self) -> Vec<PathBuf> {
        let system = (!self.on_windows).then(|| "/usr".into());
        self.toolkits().chain(self.wheels()).chain(system).collect()
    }
}

/// Returns how many of the releases are later than a driver's.
pub(super) fn releases_after(driver_major: u32) -> usize {
    NAMES
        .iter()
        .filter(|(major, ..)| *major > driver_major)
        .count()
}

/// Returns the files to try, best first. A bare name is for the system's own search.
pub(super) fn candidates(driver_major: u32, machine: &Machine<'_>) -> Vec<PathBuf> {
    let &Machine {
        on_windows,
        variable,
        ..
    } = machine;
    if let Some(file) = machine.path(VARIABLE) {
        return vec![file];
    }
    let (within, within_wheels): (&[&str], _) = match on_windows {
        true => (
            &[r"bin\x64", "bin", r"Library\bin\x64", r"Library\bin"],
            [r"cu13\bin\x86_64", r"cuda_nvrtc\bin"],
        ),
        false => (&["lib64", "lib"], ["cu13/lib", "cuda_nvrtc/lib"]),
    };
    let mut folders = vec![PathBuf::new()];
    for toolkit in machine.toolkits() {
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
    for wheels in machine.wheels() {
        folders.extend(within_wheels.map(|folder| wheels.join(folder)));
    }
    // A driver loads nothing that a later major release compiled, so those go last.
    let mut names = NAMES;
    names.sort_by_key(|&(major, ..)| major > driver_major);
    let names = names.map(|(_, linux, windows)| if on_windows { windows } else { linux });
    let everywhere = |name| folders.iter().map(move |folder| folder.join(name));
    names.into_iter().flat_map(everywhere).collect()
}

/// Returns the file beside `compiler` that NVRTC opens when it compiles.
pub(super) fn builtins(compiler: &Path, version: Version) -> PathBuf {
    let (major, minor) = (version.major, version.minor);
    compiler.with_file_name(match cfg!(windows) {
        true => format!("nvrtc-builtins64_{major}{minor}.dll"),
        false => format!("libnvrtc-builtins.so.{major}.{minor}"),
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::{Machine, OsString, PathBuf, VARIABLE};

    fn candidates(
        driver: u32,
        on_windows: bool,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Vec<PathBuf> {
        let machine = Machine {
            on_windows,
            variable: &variable,
            wheels_in: &|prefix| vec![prefix.join("nvidia")],
        };
        super::candidates(driver, &machine)
    }

    fn with(name: &str, value: &str, driver: u32) -> Vec<PathBuf> {
        candidates(driver, false, |asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn a_named_file_is_the_only_candidate_unless_it_is_empty() {
        assert_eq!(with(VARIABLE, "/a/b.so", 13), [PathBuf::from("/a/b.so")]);
        assert_eq!(with(VARIABLE, "", 13)[0], PathBuf::from("libnvrtc.so.13"));
    }

    #[test]
    fn windows_is_searched_in_condas_folder_and_the_absolute_ones_of_the_path() {
        let files = candidates(13, true, |name| match name {
            "CONDA_PREFIX" => Some(r"C:\env".into()),
            "PATH" => Some(r#".;;tools;"D:\my kit\bin";\\host\cuda"#.into()),
            _ => None,
        });
        let folders = files
            .iter()
            .filter_map(|file| file.to_str()?.strip_suffix("/nvrtc64_130_0.dll"));
        let expected = [
            r"C:\env/Library\bin",
            r"D:\my kit\bin",
            r"\\host\cuda",
            r"C:\env/nvidia/cu13\bin\x86_64",
            r"C:\env/nvidia/cuda_nvrtc\bin",
        ];
        assert_eq!(Vec::from_iter(folders)[3..], expected);
    }

    #[test]
    fn the_wheels_of_the_active_environment_are_tried() {
        let files = with("VIRTUAL_ENV", "/env", 13);
        assert!(files.contains(&"/env/nvidia/cu13/lib/libnvrtc.so.13".into()));
        assert!(files.contains(&"/env/nvidia/cuda_nvrtc/lib/libnvrtc.so.12".into()));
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
