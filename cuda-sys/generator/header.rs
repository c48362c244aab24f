//! Reads `cuda.h` and `cudaTypedefs.h`, and finds in their text what bindgen does not report.

use super::api::{Release, SymbolName};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

pub struct Header {
    pub path: PathBuf,
    pub text: String,
    pub release: Release,
    /// Each `PFN_` typedef's name, less that prefix.
    typedefs: Vec<String>,
}

impl Header {
    /// The two files that [`Header::read`] opens, given `cuda.h` or its folder.
    pub fn files(path: &Path) -> [PathBuf; 2] {
        let header = if path.is_dir() {
            path.join("cuda.h")
        } else {
            path.to_owned()
        };
        let typedefs = header.with_file_name("cudaTypedefs.h");
        [header, typedefs]
    }

    pub fn read(path: &Path) -> Result<Self> {
        let [path, typedefs] = Self::files(path);
        let text = read_text(&path)?;
        let release = macros(&text)
            .find(|(name, _)| *name == "CUDA_VERSION")
            .and_then(|(_, value)| value.parse().ok())
            .map(Release)
            .context("it does not define CUDA_VERSION, so it is not the driver's cuda.h")?;
        let typedefs = read_text(&typedefs)
            .context("cudaTypedefs.h must lie beside cuda.h")?
            .lines()
            .filter(|line| line.trim_start().starts_with("typedef"))
            .filter_map(|line| Some(line.split_once("PFN_")?.1.split_once(')')?.0.trim().into()))
            .collect();
        Ok(Self {
            path,
            text,
            release,
            typedefs,
        })
    }

    /// Each macro's name and replacement.
    pub fn macros(&self) -> impl Iterator<Item = (&str, &str)> {
        macros(&self.text)
    }

    /// The releases that brought the forms of this function, oldest first. A typedef's name holds
    /// the release but not the symbol, so the nth release goes with the nth form.
    pub fn releases_of(&self, function: &SymbolName<'_>) -> Vec<Release> {
        let mut releases: Vec<_> = self
            .typedefs
            .iter()
            .filter(|name| name.starts_with(function.base))
            .map(|name| SymbolName::split(name))
            // A few typedefs of some releases have no number.
            .filter(|name| name.is_form_of(function) && name.number >= 1000)
            .map(|name| Release(name.number))
            .collect();
        releases.sort();
        releases.dedup();
        releases
    }
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn macros(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let directive = line.trim_start().strip_prefix('#')?.trim_start();
        let definition = directive.strip_prefix("define")?.trim_start();
        let (name, rest) = definition.split_once(char::is_whitespace)?;
        let value = rest.split("/*").next()?.split("//").next()?;
        Some((name, value.trim()))
    })
}
