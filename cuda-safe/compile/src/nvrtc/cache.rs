//! Results of the compiler, kept in a folder.
//!
//! An entry is one file, named after its key. It appears in one rename and never changes, so processes
//! need no lock. It starts with a hash of its key and contents, so a damaged one is noticed.

#![forbid(unsafe_code)]

use super::Compiled;
use crate::code::symbols::Instance;
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Changes with the form of an entry.
const FORMAT: &str = "2";
/// Only files with this extension are ever removed.
const EXTENSION: &str = "cuda-safe-kernel";

/// A hash of all that a result depends on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key([u8; 32]);

/// Hashes a list of parts, such that no two lists give the same bytes.
pub(super) struct KeyBuilder(Sha256);

impl KeyBuilder {
    pub(super) fn new() -> Self {
        Self(Sha256::new_with_prefix(FORMAT))
    }

    pub(super) fn add(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
    }

    pub(super) fn add_list(&mut self, parts: &[impl AsRef<[u8]>]) {
        self.add(parts.len().to_string());
        parts.iter().for_each(|part| self.add(part));
    }

    /// Adds the name, the size and the time of a file, or of each file below a folder.
    pub(super) fn add_listing(&mut self, path: &Path) {
        self.add(stamp(path));
        if path.is_dir() {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.sort();
            for path in paths {
                // A link may lead in a circle.
                match path.is_symlink() {
                    true => self.add(stamp(&path)),
                    false => self.add_listing(&path),
                }
            }
        }
    }

    pub(super) fn finish(self) -> Key {
        Key(self.0.finalize().into())
    }
}

/// Describes a file well enough to tell when it has been replaced.
pub(super) fn stamp(path: &Path) -> String {
    let state = (path.metadata().ok()).map(|metadata| (metadata.len(), metadata.modified().ok()));
    format!("{path:?} {state:?}")
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cache {
    pub(super) folder: PathBuf,
    pub(super) max_bytes: u64,
}

impl Cache {
    fn path(&self, Key(key): Key) -> PathBuf {
        let name = String::from_iter(key.iter().map(|byte| format!("{byte:02x}")));
        self.folder.join(name).with_extension(EXTENSION)
    }

    pub(super) fn get(&self, key: Key) -> Option<Compiled> {
        let path = self.path(key);
        let len = (path.metadata().ok())
            .filter(|found| found.is_file() && found.len() <= self.max_bytes)?
            .len();
        let mut entry = Vec::new();
        entry.try_reserve_exact(usize::try_from(len).ok()?).ok()?;
        File::open(&path)
            .ok()?
            .take(len)
            .read_to_end(&mut entry)
            .ok()?;
        let (sum, contents) = entry.split_first_chunk()?;
        let compiled = (*sum == checksum(key, contents)).then(|| decode(contents))??;
        // Its time is that of its last use. A folder that can only be read still serves.
        let touched = File::options().write(true).open(&path);
        if let Err(error) = touched.and_then(|file| file.set_modified(SystemTime::now())) {
            log::debug!("cannot mark {} as used: {error}", path.display());
        }
        Some(compiled)
    }

    /// A failure costs only time, in a later run.
    pub(super) fn put(&self, key: Key, compiled: &Compiled) {
        let contents = encode(compiled);
        let entry = [&checksum(key, &contents), &*contents].concat();
        if let Err(error) = self.write(&self.path(key), &entry) {
            log::warn!(
                "cannot cache compiled code in {}: {error}",
                self.folder.display()
            );
        }
        self.trim();
    }

    fn write(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        if entry.len() as u64 > self.max_bytes {
            return Err(io::Error::other(format!(
                "its {} bytes are above the limit",
                entry.len()
            )));
        }
        let mut folders = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.folder)?;
        // With our extension, what a killed process leaves behind is trimmed like any entry.
        let draft =
            path.with_extension(format!("{:x}.{EXTENSION}", RandomState::new().hash_one(())));
        let written = fs::write(&draft, entry).and_then(|()| fs::rename(&draft, path));
        written.inspect_err(|_| remove(&draft))
    }

    /// Removes the entries that were used longest ago, down to the limit.
    fn trim(&self) {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let ours = files.filter(|file| file.path().extension() == Some(EXTENSION.as_ref()));
        let mut entries = Vec::from_iter(ours.filter_map(|file| {
            let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        }));
        entries.sort();
        let mut total = 0u64;
        for (_, len, path) in entries.iter().rev() {
            total = total.saturating_add(*len);
            if total > self.max_bytes {
                remove(path);
            }
        }
    }
}

/// Another process may have been first.
fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        log::debug!("cannot remove {}: {error}", path.display());
    }
}

fn checksum(Key(key): Key, contents: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(key)
        .chain_update(contents)
        .finalize()
        .into()
}

/// Writes each part after its length.
fn encode(compiled: &Compiled) -> Vec<u8> {
    let names =
        (compiled.instances.iter()).flat_map(|instance| [&instance.name, &instance.mangled]);
    let texts = [&compiled.ptx, &compiled.log].into_iter().chain(names);
    let mut contents = Vec::new();
    for part in [compiled.cubin().unwrap_or_default()]
        .into_iter()
        .chain(texts.map(String::as_bytes))
    {
        contents.extend((part.len() as u64).to_le_bytes());
        contents.extend(part);
    }
    contents
}

fn decode(mut contents: &[u8]) -> Option<Compiled> {
    let mut parts = std::iter::from_fn(|| {
        let (len, rest) = contents.split_first_chunk()?;
        let part;
        (part, contents) =
            rest.split_at_checked(usize::try_from(u64::from_le_bytes(*len)).ok()?)?;
        Some(part.to_vec())
    });
    let cubin = Some(parts.next()?).filter(|cubin| !cubin.is_empty());
    let mut text = || String::from_utf8(parts.next()?).ok();
    let (ptx, log) = (text()?, text()?);
    let instances = std::iter::from_fn(|| {
        Some(Instance {
            name: text()?,
            mangled: text()?,
        })
    });
    Some(Compiled {
        ptx,
        cubin,
        log,
        instances: instances.collect(),
        is_from_cache: true,
    })
}
