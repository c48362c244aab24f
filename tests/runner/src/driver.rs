//! Turns a name given to `--driver` into a driver that is known to work.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::{PROBE, Site, process};

/// The name of the driver that the loader finds by itself.
pub(crate) const SYSTEM: &str = "system";

/// The file names that a driver has in its folder.
const LIBRARY_NAMES: [&str; 3] = ["libcuda.so.1", "libcuda.so", "nvcuda.dll"];

/// A driver that loaded and has a device.
pub struct Driver {
    /// The name that it was asked for by.
    pub name: String,
    /// The release that it reports.
    pub release: String,
    /// Whether it is the simulator.
    pub simulated: bool,
    env: Vec<(&'static str, OsString)>,
}

impl Driver {
    /// Finds `system`, a shipped driver, or one in a folder, and has the probe load it.
    pub fn open(site: &Site, name: &str) -> Result<Self> {
        let mut env = environment(site, name)?;
        let mut probe = site.command(PROBE)?;
        let line = process::output(probe.arg("driver").envs(env.clone()))?;
        let fields: Vec<&str> = line.trim_end().splitn(3, ' ').collect();
        let [release, kind, path] = fields[..] else {
            bail!("the probe printed `{line}`");
        };
        if let Some(shipped) = site.shipped.iter().find(|shipped| shipped.name == name) {
            let expected = &shipped.release;
            ensure!(
                release == expected,
                "{path} is CUDA {release}, not {expected}"
            );
        }
        if name == SYSTEM {
            // The suites take an unset variable to mean the simulator.
            env.push(("CUDA_SYS_DRIVER", path.into()));
        }
        Ok(Self {
            name: name.to_owned(),
            release: release.to_owned(),
            simulated: kind == "simulated",
            env,
        })
    }

    /// Returns whether its release is older than this major and minor one.
    pub fn is_before(&self, release: [u32; 2]) -> bool {
        let numbers = self.release.split('.');
        numbers
            .map(|number| number.parse().unwrap_or(u32::MAX))
            .lt(release)
    }

    /// Makes `command` use this driver.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.env.clone())
    }
}

/// The variables that make a program load the driver `name`.
pub(crate) fn environment(site: &Site, name: &str) -> Result<Vec<(&'static str, OsString)>> {
    if name == SYSTEM {
        return Ok(Vec::new());
    }
    let shipped = site.shipped.iter().find(|shipped| shipped.name == name);
    let path = absolute(shipped.map_or(Path::new(name), |shipped| &shipped.path))?;
    if path.is_file() {
        return Ok(vec![("CUDA_SYS_DRIVER", path.into())]);
    }
    if !path.is_dir() {
        let names: String = site
            .shipped
            .iter()
            .map(|s| format!("{}, ", s.name))
            .collect();
        bail!("there is no driver `{name}`; use {names}{SYSTEM} or a folder that holds one");
    }
    let library = (LIBRARY_NAMES.iter().map(|file| path.join(file)))
        .find(|library| library.is_file())
        .with_context(|| format!("{} holds no {}", path.display(), LIBRARY_NAMES[0]))?;
    // The driver opens its JIT compiler by name, and other CUDA libraries so open the driver.
    let mut folders = vec![path];
    if let Some(others) = env::var_os("LD_LIBRARY_PATH") {
        folders.extend(env::split_paths(&others).filter(|dir| *dir != PathBuf::new()));
    }
    Ok(vec![
        ("CUDA_SYS_DRIVER", library.into()),
        ("LD_LIBRARY_PATH", env::join_paths(folders)?),
    ])
}

#[cfg(all(test, unix))]
mod tests {
    use super::{Driver, PROBE, Site};
    use crate::Shipped;

    #[test]
    fn a_folder_without_a_driver_is_refused() {
        let error = Driver::open(&Site::default(), env!("CARGO_MANIFEST_DIR")).err();
        assert!(error.unwrap().to_string().contains("holds no libcuda.so.1"));
    }

    #[test]
    fn a_shipped_driver_must_report_its_release() {
        let dir = tempfile::tempdir().unwrap();
        // A shell writes the script: one that this process had open could not be run yet.
        let probe = dir.path().join("probe");
        let script = "printf '#!/bin/sh\\necho 13.0 real /lib/a b.so' > \"$0\"; chmod +x \"$0\"";
        let mut write = std::process::Command::new("sh");
        assert!(
            write
                .args(["-c", script])
                .arg(&probe)
                .status()
                .unwrap()
                .success()
        );
        let shipped = ["13.0", "13.2"].map(|release| Shipped {
            name: format!("compat-{release}"),
            release: release.to_owned(),
            path: probe.clone(),
        });
        let site = Site {
            programs: [(PROBE.to_owned(), probe)].into(),
            shipped: shipped.into(),
        };
        assert!(!Driver::open(&site, "compat-13.0").unwrap().simulated);
        let error = Driver::open(&site, "compat-13.2").err().unwrap();
        assert_eq!(error.to_string(), "/lib/a b.so is CUDA 13.0, not 13.2");
    }
}
