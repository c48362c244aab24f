//! The hashes by which committed output is known to be up to date.
//!
//! Each line of the file `<module>.sha256` has a hash, a role and a name. An input's name starts from the folder of
//! the source, so the crate can move.

use super::compiler::Settings;
use super::{KernelFile, failed_to, generate, write};
use crate::Result;
use crate::error::invalid;
use crate::text::{self, BINARY};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::path::{self, Component, Path, PathBuf};
use std::{fs, iter};

/// Raise it when today's `cuda-safe` no longer takes what was generated before. Any other change must leave committed
/// output valid, since a library's users choose the version of this crate.
const FORMAT: u32 = 2;

pub(super) struct Record {
    source: PathBuf,
    /// The real folder of the source.
    base: PathBuf,
    folder: PathBuf,
    module: String,
    settings: String,
    /// The hash of each file that was read.
    inputs: BTreeMap<PathBuf, String>,
}

impl Record {
    pub(super) fn new(file: &KernelFile, settings: &Settings, folder: &Path) -> Result<Self> {
        let source = in_real_folder(&file.path)?;
        Ok(Self {
            base: source.with_file_name(""),
            source,
            folder: folder.into(),
            module: file.module_name(),
            settings: hash(format!("{FORMAT} {settings:?} {}", file.fingerprint()).as_bytes()),
            inputs: BTreeMap::new(),
        })
    }

    /// Reads an input, and keeps its first hash. So an edit during the build makes the output outdated.
    pub(super) fn read(&mut self, file: &Path) -> Result<Vec<u8>> {
        let bytes = text::read(file, text::TEXT)?;
        self.inputs
            .entry(in_real_folder(file)?)
            .or_insert_with(|| hash(&bytes));
        Ok(bytes)
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.inputs.keys().map(PathBuf::as_path)
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.sha256", self.module))
    }

    /// Returns the hash, the role and the name in each line of the file.
    fn saved(&self) -> Vec<[String; 3]> {
        let line = |line: &str| {
            Vec::from_iter(line.splitn(3, ' ').map(String::from))
                .try_into()
                .unwrap_or_default()
        };
        fs::read_to_string(self.path())
            .unwrap_or_default()
            .lines()
            .map(line)
            .collect()
    }

    /// Returns all the files that the output rests on, or what has changed.
    pub(super) fn check(&self) -> Result<Vec<PathBuf>, String> {
        let outdated = |what: &str| {
            format!(
                "the output of {} in {} is out of date: {what}",
                self.source.display(),
                self.folder.display()
            )
        };
        let (saved, mut files) = (self.saved(), vec![self.path()]);
        // The settings come last, so that a file which was cut short is not believed.
        let Some(([settings, ..], lines)) = saved.split_last() else {
            return Err(outdated("it has not been built"));
        };
        if *settings != self.settings {
            return Err(outdated("the settings have changed"));
        }
        for [saved, role, name] in lines {
            let file = if role == "input" {
                &self.base
            } else {
                &self.folder
            }
            .join(name);
            if !text::read(&file, BINARY).is_ok_and(|bytes| hash(&bytes) == *saved) {
                return Err(outdated(&format!("{name} has changed")));
            }
            files.push(file);
        }
        Ok(files)
    }

    /// Writes these files and the record, and removes those of the last build that are left over.
    pub(super) fn write(&self, outputs: &[(String, &[u8])]) -> Result<()> {
        let rust = self.folder.join(format!("{}.rs", self.module));
        if fs::read(&rust).is_ok_and(|old| !old.is_empty() && !generate::is_generated(&old)) {
            return Err(invalid!(
                "{} was not generated, and would be lost; choose another folder, or rename the module",
                rust.display()
            ));
        }
        for [_, role, name] in self.saved() {
            let is_ours =
                name.starts_with(&format!("{}.", self.module)) && !name.contains(['/', '\\']);
            if role == "output" && is_ours && outputs.iter().all(|(new, _)| *new != name) {
                // One that stays does no harm.
                let _ = fs::remove_file(self.folder.join(name));
            }
        }
        let mut lines = String::new();
        for (file, hash) in &self.inputs {
            lines += &format!("{hash} input {}\n", relative(file, &self.base));
        }
        for (name, bytes) in outputs {
            write(&self.folder.join(name), bytes)?;
            lines += &format!("{} output {name}\n", hash(bytes));
        }
        lines += &format!("{} settings of the build\n", self.settings);
        write(&self.path(), lines.as_bytes())
    }
}

/// Git may check text out with Windows line ends, which so do not count.
fn hash(bytes: &[u8]) -> String {
    let (mut hasher, mut start) = (Sha256::new(), 0);
    for at in memchr::memmem::find_iter(bytes, b"\r\n").chain([bytes.len()]) {
        hasher.update(&bytes[start..at]);
        start = at + 1;
    }
    hasher
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The file itself may be a link, which a package replaces with a copy.
fn in_real_folder(file: &Path) -> Result<PathBuf> {
    let folder = path::absolute(file).and_then(|file| file.with_file_name("").canonicalize());
    Ok(folder
        .map_err(failed_to("read", file))?
        .join(file.file_name().unwrap_or_default()))
}

fn relative(file: &Path, base: &Path) -> String {
    let shared = iter::zip(file.components(), base.components())
        .take_while(|(a, b)| a == b)
        .count();
    if shared == 0 {
        return file.to_string_lossy().into();
    }
    let up = base.components().skip(shared).map(|_| Component::ParentDir);
    let parts = up.chain(file.components().skip(shared));
    Vec::from_iter(parts.map(|part| part.as_os_str().to_string_lossy())).join("/")
}
