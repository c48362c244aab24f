//! The layout of a bundle: `run`, the programs in `bin/`, and `compat-X.Y.tar.xz`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Shipped, Site, process};

/// The folder of the programs.
pub const PROGRAMS: &str = "bin";
/// What the name of a compatibility driver starts with. Its release follows.
pub const COMPAT: &str = "compat-";
/// What the name of a packed driver ends with.
pub const ARCHIVE: &str = ".tar.xz";

/// Reads the bundle in `dir`, and unpacks its drivers if that has not been done.
pub fn open(dir: &Path) -> Result<Site> {
    let mut site = Site::default();
    let programs = fs::read_dir(dir.join(PROGRAMS))
        .with_context(|| format!("{} is not a bundle", dir.display()))?;
    for entry in programs {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        site.programs.insert(name, entry.path());
    }
    for entry in fs::read_dir(dir)? {
        let file = entry?.file_name().display().to_string();
        if let Some(name) = file.strip_suffix(ARCHIVE)
            && let Some(release) = name.strip_prefix(COMPAT)
        {
            let path = dir.join(name);
            if !path.is_dir() {
                unpack(&dir.join(&file), &path).with_context(|| format!("cannot unpack {file}"))?;
            }
            site.shipped.push(Shipped {
                name: name.to_owned(),
                release: release.to_owned(),
                path,
            });
        }
    }
    Ok(site)
}

/// Unpacks `archive` as the folder `into`, which appears whole or not at all.
fn unpack(archive: &Path, into: &Path) -> Result<()> {
    let staging = into.with_file_name(format!(".unpacking-{}", std::process::id()));
    fs::create_dir_all(&staging)?;
    let mut tar = Command::new("tar");
    // Python reads xz by itself, on a node where tar lacks it.
    let mut python = Command::new("python3");
    python
        .args(["-m", "tarfile", "-e"])
        .arg(archive)
        .arg(&staging);
    process::output(tar.arg("-xf").arg(archive).arg("-C").arg(&staging))
        .or_else(|_| process::output(&mut python))?;
    match fs::rename(&staging, into) {
        // Another `run` was faster.
        Err(_) if into.is_dir() => Ok(fs::remove_dir_all(&staging)?),
        renamed => Ok(renamed?),
    }
}
