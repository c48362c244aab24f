//! The layout of a bundle: `run`, the programs in `programs.tar.gz`, and `compat-X.Y.tar.xz`.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Shipped, Site, process};

/// The packed programs. Each has a copy of the library, so together they are large.
pub const PROGRAMS: &str = "programs.tar.gz";
/// What the name of their folder starts with.
pub const UNPACKED: &str = "programs-";
/// What the name of a compatibility driver starts with. Its release follows.
pub const COMPAT: &str = "compat-";
/// What the name of a packed driver ends with.
pub const ARCHIVE: &str = ".tar.xz";

/// Reads the bundle in `dir`, and unpacks its programs and drivers if that has not been done.
pub fn open(dir: &Path) -> Result<Site> {
    let mut site = Site::default();
    let (archive, mut hash) = (dir.join(PROGRAMS), DefaultHasher::new());
    let packed =
        fs::read(&archive).with_context(|| format!("{} is not a bundle", dir.display()))?;
    hash.write(&packed);
    // Named for its contents, since a new bundle may be copied over an old one.
    let programs = dir.join(format!("{UNPACKED}{:x}", hash.finish()));
    unpack(&archive, &programs)?;
    for entry in fs::read_dir(programs)? {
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
            unpack(&dir.join(&file), &path)?;
            site.shipped.push(Shipped {
                name: name.to_owned(),
                release: release.to_owned(),
                path,
            });
        }
    }
    Ok(site)
}

/// Unpacks `archive` as the folder `into`, which appears whole or not at all, unless it is there.
fn unpack(archive: &Path, into: &Path) -> Result<()> {
    if into.is_dir() {
        return Ok(());
    }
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
        .or_else(|_| process::output(&mut python))
        .with_context(|| format!("cannot unpack {}", archive.display()))?;
    match fs::rename(&staging, into) {
        // Another `run` was faster.
        Err(_) if into.is_dir() => Ok(fs::remove_dir_all(&staging)?),
        renamed => Ok(renamed?),
    }
}
