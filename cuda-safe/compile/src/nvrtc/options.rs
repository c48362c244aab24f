//! What the compiler is told. Pure.

#![forbid(unsafe_code)]

use super::cache::Cache;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

/// What to compile for. An architecture among the [options](CompileOptions::option) replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target<'a> {
    /// An architecture by NVRTC's name: `sm_90` for PTX and machine code, or `compute_75` for PTX alone.
    Named(&'a str),
    /// A GPU by its compute capability. It gets machine code where NVRTC can make that, and else the
    /// newest PTX that it runs.
    Gpu {
        /// The 8 of 8.6.
        major: u32,
        /// The 6 of 8.6.
        minor: u32,
    },
}

/// The options and headers of a compilation.
///
/// ```
/// # use cuda_safe_compile::CompileOptions;
/// let options = CompileOptions::new()
///     .name("blur.cu")
///     .option("--use_fast_math")
///     .header("radius.h", "#define RADIUS 2")
///     .include_dir("kernels/include");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct CompileOptions {
    name: Option<PathBuf>,
    headers: Vec<(String, String)>,
    options: Vec<String>,
    include_dirs: Vec<PathBuf>,
    pub(super) instances: Vec<String>,
    pub(super) cache: Option<Cache>,
}

impl CompileOptions {
    /// Returns the defaults: C++17, and no cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the file name under which the log reports the source.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into().into());
        self
    }

    /// Adds one of NVRTC's options, such as `-DSIZE=4` or `--std=c++20`. An architecture, such as
    /// `-arch=sm_90a`, replaces the GPU's.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Makes `#include "name"` give `text`. It replaces an earlier header of that name.
    ///
    /// `cuda_safe.cuh`, which declares the struct for a view, is always there.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let name = name.into();
        self.headers.retain(|(earlier, _)| *earlier != name);
        self.headers.push((name, text.into()));
        self
    }

    /// Returns each header's name and text. Ours is among them, unless the caller has replaced it.
    pub(super) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        const OURS: (&str, &str) = ("cuda_safe.cuh", include_str!("../../include/cuda_safe.cuh"));
        let theirs = self.headers.iter().map(|(name, text)| (&**name, &**text));
        theirs.clone().chain(
            theirs
                .map(|(name, _)| name)
                .all(|name| name != OURS.0)
                .then_some(OURS),
        )
    }

    /// Adds a folder in which `#include` looks. It comes before the standard headers and NVIDIA's, which
    /// need no option.
    pub fn include_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.include_dirs.push(folder.as_ref().into());
        self
    }

    /// Compiles a kernel by its name in C++, such as `add<float>` or `image::blur`, and makes
    /// `Module::function` take that name. For a variable and
    /// `Module::global`, give its address, as in `&table<float>`.
    #[doc(alias("nvrtcAddNameExpression", "template"))]
    pub fn instantiate(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        if !self.instances.contains(&name) {
            self.instances.push(name);
        }
        self
    }

    /// Keeps results in `folder`, and takes one from there if the source, the files that it includes,
    /// the options, the GPU's architecture and the compiler are all the same.
    ///
    /// Processes may share the folder. Those results that were used longest ago are removed to keep
    /// it within `max_bytes`. Its contents are loaded as code, so nobody whom you do not trust may be
    /// able to write there. A damaged entry is compiled again, and a folder that cannot be written only
    /// logs a warning. So does a program with an `#include` of a macro, which is never cached.
    pub fn cache(mut self, folder: impl AsRef<Path>, max_bytes: u64) -> Self {
        // An empty path cannot be listed.
        let folder = Path::new(".").join(folder);
        self.cache = Some(Cache { folder, max_bytes });
        self
    }

    pub(super) fn for_file(&self, path: &Path) -> Self {
        Self {
            name: Some(path.into()),
            ..self.clone()
        }
    }

    pub(super) fn source_name(&self) -> &Path {
        self.name.as_deref().unwrap_or(Path::new("source.cu"))
    }

    /// Returns the values of an option, in any of the ways that NVRTC takes them.
    fn values(&self, names: [&'static str; 2]) -> impl Iterator<Item = &str> {
        let options = self.options.iter().map(|option| option.trim());
        options
            .clone()
            .enumerate()
            .filter_map(move |(index, option)| {
                match names.iter().find_map(|name| option.strip_prefix(name))? {
                    "" => options.clone().nth(index + 1),
                    rest => Some(rest.strip_prefix('=').unwrap_or(rest).trim_start()),
                }
            })
    }

    /// Returns the caller's include folders, in the order in which they are searched.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let named = self.values(["-I", "--include-path"]).map(PathBuf::from);
        named.chain(self.include_dirs.iter().cloned()).collect()
    }

    /// Returns the headers that options put before the source.
    pub(super) fn pre_includes(&self) -> impl Iterator<Item = &str> {
        self.values(["-include", "--pre-include"])
    }

    pub(super) fn looks_beside_the_source(&self) -> bool {
        let is_off = |option: &String| option.trim().trim_start_matches('-') == "no-source-include";
        !self.options.iter().any(is_off)
    }

    /// Returns the command line for `target`, given the architectures that NVRTC knows.
    pub(super) fn arguments(
        &self,
        target: Target<'_>,
        known: &[u32],
        toolkit: &[PathBuf],
    ) -> Result<Vec<Vec<u8>>> {
        let has = |names: [&str; 2]| {
            let name_of = |option: &'_ String| {
                option
                    .trim_start()
                    .split(['=', ' '])
                    .next()
                    .is_some_and(|name| names.contains(&name))
            };
            self.options.iter().any(name_of)
        };
        let mut arguments: Vec<Vec<u8>> = self.options.iter().cloned().map(Vec::from).collect();
        // The default from CUDA 12 on, and before that too old for our header.
        if !has(["-std", "--std"]) {
            arguments.push("--std=c++17".into());
        }
        if !has(["-arch", "--gpu-architecture"]) {
            arguments.push(format!("--gpu-architecture={}", architecture(target, known)?).into());
        }
        let include =
            |dir: &PathBuf| [b"--include-path=", dir.as_os_str().as_encoded_bytes()].concat();
        arguments.extend(self.include_dirs.iter().chain(toolkit).map(include));
        Ok(arguments)
    }
}

fn architecture(target: Target<'_>, known: &[u32]) -> Result<String> {
    let gpu = match target {
        Target::Named(name) => return Ok(name.into()),
        Target::Gpu { major, minor } => major.saturating_mul(10).saturating_add(minor),
    };
    match known.iter().filter(|&&known| known <= gpu).max() {
        Some(&same) if same == gpu => Ok(format!("sm_{gpu}")),
        Some(older) => Ok(format!("compute_{older}")),
        None => Err(Error::NoCompiler(format!(
            "this NVRTC no longer supports the GPU's sm_{gpu}; set {} to an older one",
            super::search::VARIABLE
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::{CompileOptions, Target};

    fn line(options: &CompileOptions, gpu: u32) -> String {
        let (major, minor) = (gpu / 10, gpu % 10);
        match options.arguments(Target::Gpu { major, minor }, &[75, 80, 90], &[]) {
            Ok(arguments) => String::from_utf8(arguments.join(&b' ')).unwrap(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_target_is_the_gpu_or_the_newest_ptx_that_it_runs() {
        let options = CompileOptions::new();
        assert_eq!(line(&options, 80), "--std=c++17 --gpu-architecture=sm_80");
        assert_eq!(
            line(&options, 89),
            "--std=c++17 --gpu-architecture=compute_80"
        );
        assert_eq!(
            line(&options, 120),
            "--std=c++17 --gpu-architecture=compute_90"
        );
        assert!(line(&options, 70).contains("no longer supports the GPU's sm_70"));
    }

    #[test]
    fn a_named_architecture_and_dialect_replace_the_defaults() {
        for named in [
            "-arch=sm_90a",
            "--gpu-architecture=compute_75",
            "-arch sm_80",
        ] {
            let options = CompileOptions::new().option(named).option("-std=c++20");
            assert_eq!(line(&options, 70), format!("{named} -std=c++20"));
        }
    }
}
