//! Compiling kernels in a build script, and generating the Rust that calls them.
//!
//! - **A method is a plain launch with typed arguments.** So it is ordered and checked by the same code, and adds only a comparison
//!   of its arguments' resources. What decides its types and its safety needs no driver, and is in this crate.
//! - **Types and layouts come from the compiler, as symbols in the PTX,** so there is no parser of C++, and nvcc and NVRTC share
//!   one path. Only the names of parameters are guessed from the source, where a wrong guess can do no harm.
//! - **The author lists a struct's fields, and both compilers check the list.** C++ cannot enumerate them, but a structured binding
//!   fails unless it has them all, so no pointer can hide.
//! - **A bad read stops the kernel by a predicated store to the null address, and only a bad write by a branch to `trap`.** A branch for
//!   each access makes a stencil wait for each load before it issues the next.
//! - **Committed output does not depend on our version.** A library's users choose that, and would otherwise need a compiler.

#![forbid(unsafe_code)]

mod compiler;
mod declarations;
mod file;
mod generate;
mod inspect;
mod mapping;
mod methods;
mod names;
mod nvcc;
mod record;
mod usage;

pub use compiler::Compiler;
pub use file::KernelFile;

use crate::error::invalid;
use crate::message::brief;
use crate::{Error, Result};
use compiler::{Architecture, Settings, Toolchain};
use record::Record;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Compiles `.cu` files in a build script, and generates a Rust module for each, with a method for each kernel.
///
/// ```no_run
/// // build.rs
/// cuda_safe_compile::Build::new().file("kernels/solver.cu").run()?;
/// # Ok::<(), cuda_safe_compile::Error>(())
/// ```
///
/// `cuda_safe::include_kernels!(solver)` then declares the module. The compiler is nvcc where there is one, and
/// NVRTC otherwise. Neither needs a GPU. Cargo runs the script again when a source or one of its headers changes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Build {
    files: Vec<KernelFile>,
    settings: Settings,
    committed: Option<PathBuf>,
}

/// What a [`Build`] has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Built {
    /// The compiler's warnings, and why a kernel has no method, line by line. Cargo shows them too.
    pub warnings: Vec<String>,
    /// The module of each file that was compiled. One whose committed output is up to date is not.
    pub compiled: Vec<String>,
}

impl Build {
    /// Returns a build with no file yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file, as a path or a [`KernelFile`]. Its module has the file's name without the extension,
    /// with an underscore between its words, and after a keyword.
    pub fn file(mut self, file: impl Into<KernelFile>) -> Self {
        self.files.push(file.into());
        self
    }

    /// Adds an architecture: `compute_80` for PTX, which any later GPU runs too, or `sm_80` for that and a cubin.
    /// Without one, it is `compute_75`.
    ///
    /// A driver refuses the PTX of a compiler that is newer than itself, but takes the cubin if both are of one
    /// major release. A cubin also loads faster.
    pub fn architecture(mut self, name: impl Into<String>) -> Self {
        self.settings.architectures.push(name.into());
        self
    }

    /// Adds a folder in which `#include` looks. `cuda_safe.cuh` and NVIDIA's headers need none.
    pub fn include_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.settings.include_dirs.push(folder.into());
        self
    }

    /// Adds one of the compiler's options. Both take those such as `-DSIZE=4`, `--use_fast_math` and `-lineinfo`.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.settings.options.push(option.into());
        self
    }

    /// Uses this compiler alone.
    pub fn compiler(mut self, compiler: Compiler) -> Self {
        self.settings.compiler = Some(compiler);
        self
    }

    /// Uses only a compiler of this CUDA release, such as 11.8.
    pub fn release(mut self, major: u32, minor: u32) -> Self {
        self.settings.release = Some((major, minor));
        self
    }

    /// Keeps the output in `folder`, for you to commit, in place of cargo's `OUT_DIR`. Declare each module with `mod`.
    ///
    /// Beside it goes a file with the hashes of the sources, the headers, the settings and the output. While
    /// those match, nothing is compiled or written, and so your crate's users need no compiler.
    pub fn committed(mut self, folder: impl Into<PathBuf>) -> Self {
        self.committed = Some(folder.into());
        self
    }

    /// Compiles, and writes the output.
    ///
    /// # Errors
    /// [`Error::NoCompiler`], which says how to get one. [`Error::Compile`], with the file and the line.
    /// [`Error::InvalidArgument`] for a setting that makes no sense. [`Error::Io`].
    pub fn run(&self) -> Result<Built> {
        let architectures = self.validate()?;
        let folder = self.committed.clone();
        let folder =
            (folder.or_else(|| env::var_os("OUT_DIR").map(PathBuf::from))).ok_or_else(|| {
                invalid!("outside a build script, name a folder with Build::committed")
            })?;
        let (mut built, mut toolchain) = (Built::default(), None);
        for file in &self.files {
            let mut record = Record::new(file, &self.settings, &folder)?;
            let outdated = match self.committed.as_ref().map(|_| record.check()) {
                Some(Ok(files)) => {
                    files.iter().for_each(|file| watch(file));
                    continue;
                }
                Some(Err(reason)) => format!("{reason}, and "),
                None => String::new(),
            };
            let toolchain = match &toolchain {
                Some(found) => found,
                None => toolchain.insert(
                    Toolchain::find(&self.settings)
                        .map_err(|reason| Error::NoCompiler(format!("{outdated}{reason}")))?,
                ),
            };
            let inspected =
                inspect::compile(toolchain, file, &self.settings, &architectures, &mut record)?;
            let methods = methods::of(file, &inspected)?;
            if self.committed.is_some() && !inspected.knows_its_headers {
                return Err(invalid!(
                    "the output of {} cannot be committed, since only NVRTC can tell what it includes; \
                     spell out each #include's name in place of a macro, or use nvcc",
                    file.path.display()
                ));
            }
            let module = file.module_name();
            let rust = generate::module(file, &inspected, &methods);
            let mut outputs = vec![(format!("{module}.rs"), rust.as_bytes())];
            outputs.extend(
                inspected
                    .images
                    .iter()
                    .flat_map(|image| image.files(&module)),
            );
            record.write(&outputs)?;

            record.inputs().for_each(watch);
            if !inspected.knows_its_headers {
                // Cargo runs a script every time if a file that it watches is missing.
                watch(&folder.join("never written"));
            }
            let missing = methods
                .missing
                .iter()
                .map(|why| format!("{}: {why}", file.path.display()));
            for text in inspected.logs.iter().cloned().chain(missing) {
                for line in text.lines().filter(|line| !line.trim().is_empty()) {
                    tell_cargo("warning", line);
                    built.warnings.push(line.into());
                }
            }
            built.compiled.push(module);
        }
        if self.committed.is_none() {
            (compiler::VARIABLES.iter()).for_each(|name| tell_cargo("rerun-if-env-changed", name));
        }
        Ok(built)
    }

    /// Fails unless the [committed](Self::committed) output is up to date. It needs no compiler and writes nothing,
    /// so it suits a test.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], which names what has changed.
    pub fn check(&self) -> Result<()> {
        self.validate()?;
        let folder = self.committed.as_ref();
        let folder =
            folder.ok_or_else(|| invalid!("only a build with Build::committed can be checked"))?;
        for file in &self.files {
            let files = Record::new(file, &self.settings, folder)?.check();
            let files = files
                .map_err(|reason| invalid!("{reason}; run the build, and commit what it writes"))?;
            files.iter().for_each(|file| watch(file));
        }
        Ok(())
    }

    /// Returns the architectures, the newest first.
    fn validate(&self) -> Result<Vec<Architecture>> {
        if self.files.is_empty() {
            return Err(invalid!("the build has no file; add one with Build::file"));
        }
        // Some file systems ignore case.
        let mut modules = HashSet::new();
        for file in &self.files {
            file.validate()?;
            if !modules.insert(file.module_name().to_lowercase()) {
                return Err(invalid!(
                    "two files would be the module `{}`; rename one with KernelFile::module",
                    brief(&file.module_name())
                ));
            }
        }
        Architecture::list(&self.settings.architectures)
    }
}

fn watch(file: &Path) {
    tell_cargo("rerun-if-changed", &file.to_string_lossy());
}

/// Does nothing outside a build script.
fn tell_cargo(key: &str, value: &str) {
    if env::var_os("OUT_DIR").is_some() && env::var_os("HOST").is_some() {
        // A second line would be a second instruction.
        println!("cargo::{key}={}", value.replace(['\n', '\r'], " "));
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    (folder.and_then(|()| fs::write(path, bytes))).map_err(failed_to("write", path))
}

fn failed_to(action: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    let what = format!("{action} {}", brief(&path.to_string_lossy()));
    |cause| Error::Io { what, cause }
}
