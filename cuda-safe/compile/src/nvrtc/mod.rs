//! Compiling CUDA C++ at run time.

mod advice;
mod arguments;
mod cache;
mod dot_products;
mod includes;
mod library;
mod options;
mod probing;
mod program;
mod search;
mod toolkit;
mod version;

pub(crate) use includes::for_each_token;
pub use library::Nvrtc;
pub(crate) use library::toolkit_roots;
pub use options::{CompileOptions, Target};

use crate::code::Ptx;
use crate::code::symbols::{self, Instance};
use crate::message::brief;
use crate::text::{self, TEXT};
use crate::{Error, Result};
use arguments::Parsed;
use cache::KeyBuilder;
use includes::Sources;
use program::Program;
use std::fmt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// What NVRTC made of a source. It belongs to no context, and can be loaded in many.
// `cuda-safe` loads the cubin unchecked, so there must be no way to make one of other bytes.
#[derive(Clone)]
pub struct Compiled {
    ptx: String,
    cubin: Option<Vec<u8>>,
    log: String,
    instances: Vec<Instance>,
    is_from_cache: bool,
}

impl Nvrtc {
    /// Compiles CUDA C++. NVIDIA's headers, such as `<cuda_fp16.h>`, need no option, and `<stdint.h>` and
    /// its neighbours are built in.
    ///
    /// # Errors
    /// [`Error::Compile`], with the compiler's log. [`Error::InvalidArgument`] for a NUL byte in any of
    /// the texts, or one of more than 256 MiB. [`Error::NoCompiler`] for a GPU that is too old for this NVRTC.
    /// [`Error::OutOfMemory`] if the process has less than 512 MiB of address space left.
    #[doc(alias = "nvrtcCompileProgram")]
    pub fn compile(
        &self,
        source: impl AsRef<str>,
        target: Target<'_>,
        options: &CompileOptions,
    ) -> Result<Compiled> {
        self.compile_text(source.as_ref().as_bytes(), target, options)
    }

    /// Like [`compile`](Self::compile), from a file, however it was saved. Its path replaces the options'
    /// name, and an `#include "..."` looks beside the file that has it.
    ///
    /// # Errors
    /// Those of [`compile`](Self::compile), and [`Error::Io`] if the file cannot be read.
    pub fn compile_file(
        &self,
        path: impl AsRef<Path>,
        target: Target<'_>,
        options: &CompileOptions,
    ) -> Result<Compiled> {
        let path = path.as_ref();
        let file = text::read(path, TEXT)?;
        self.compile_text(&text::decode(&file), target, &options.for_file(path))
    }

    /// Returns the user's files that a source may include, unless only the compiler can tell.
    pub(crate) fn included_files(
        &self,
        source: &[u8],
        options: &CompileOptions,
    ) -> Result<Option<Vec<PathBuf>>> {
        let parsed = Parsed::new(options)?;
        Ok(Sources::gather(source, options, &parsed, &self.include_folders).files())
    }

    pub(crate) fn compile_text(
        &self,
        source: &[u8],
        target: Target<'_>,
        options: &CompileOptions,
    ) -> Result<Compiled> {
        TEXT.check(source.len() as u64)?;
        (options.headers.values()).try_for_each(|text| TEXT.check(text.len() as u64))?;
        let parsed = Parsed::new(options)?;
        let gather = || Sources::gather(source, options, &parsed, &self.include_folders);
        let sources = gather();
        let standard = sources.standard_folder()?;
        let toolkit = self.include_folders.iter().map(PathBuf::as_path);
        let folders = standard.iter().map(TempDir::path).chain(toolkit);
        let arguments = parsed.arguments(target, &self.architectures, folders)?;
        let run_between = |start: &str, end: &str| {
            let run_with = |definitions: &str| {
                let ends = [start, &[definitions, end].concat()];
                Compiled::new(&Program::new(self, &sources, ends, options)?, &arguments)
            };
            match run_with("") {
                first if dot_products::are_missing(&first) => run_with(dot_products::DEFINITIONS),
                first => first,
            }
        };
        let run = || {
            program::on_a_large_stack(|| match options.has_own_probes {
                true => run_between("", ""),
                false => probing::compile(sources.kernels(), &options.instances, run_between),
            })
        };
        let Some(cache) = &options.cache else {
            return run();
        };
        let key_of = |sources: &Sources<'_>| {
            if let Some(option) = parsed.unknown {
                return Err(format!(
                    "the option {:?} may read other files",
                    brief(option)
                ));
            }
            let mut key = KeyBuilder::new();
            key.add(&self.identity);
            key.add_list(&arguments);
            key.add_list(&Vec::from_iter(&options.instances));
            sources
                .add_to(&mut key, &parsed, &self.include_folders)
                .map(|()| key.finish())
        };
        let key = match key_of(&sources) {
            Ok(key) => key,
            Err(reason) => {
                log::warn!("cannot cache compiled code: {reason}");
                return run();
            }
        };
        if let Some(compiled) = cache.get(key) {
            return Ok(compiled);
        }
        let compiled = run()?;
        // NVRTC read the files by itself, and one may have been saved meanwhile.
        if key_of(&gather()) == Ok(key) {
            cache.put(key, &compiled);
        }
        Ok(compiled)
    }
}

impl Compiled {
    fn new(program: &Program<'_>, arguments: &[Vec<u8>]) -> Result<Self> {
        let log = program.compile(arguments)?;
        let (ptx, cubin) = (program.ptx()?, program.cubin()?);
        if ptx.is_empty() {
            let reason = "NVRTC gave no PTX; leave out options such as -dlto".into();
            return Err(Error::Compile { reason, log });
        }
        Ok(Self {
            ptx,
            cubin: (!cubin.is_empty()).then_some(cubin),
            log,
            instances: program.instances()?,
            is_from_cache: false,
        })
    }

    /// Returns the compiler's warnings and remarks. It is empty if there were none.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// Returns the PTX, which `Context::load_ptx` takes in a later run. It has each kernel's
    /// [signature](crate::signature).
    pub fn ptx(&self) -> &str {
        &self.ptx
    }

    /// Returns the PTX in the driver's form, with the names that were instantiated.
    ///
    /// # Errors
    /// Those of [`Ptx::new`].
    pub fn to_ptx(&self) -> Result<Ptx> {
        let mut ptx = Ptx::new(&self.ptx)?;
        ptx.instances.clone_from(&self.instances);
        Ok(ptx)
    }

    /// Returns the machine code. There is none if the GPU is newer than NVRTC, or if the options
    /// named a `compute_` architecture.
    pub fn cubin(&self) -> Option<&[u8]> {
        self.cubin.as_deref()
    }

    /// Returns the name that the PTX and the cubin have for one given to [`CompileOptions::instantiate`].
    #[doc(alias = "nvrtcGetLoweredName")]
    pub fn mangled_name(&self, name: &str) -> Option<&str> {
        symbols::mangled(&self.instances, name)
    }

    /// Returns whether this came from the [cache](CompileOptions::cache), with no run of the compiler.
    pub fn is_from_cache(&self) -> bool {
        self.is_from_cache
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled")
            .field("ptx_bytes", &self.ptx.len())
            .field("cubin_bytes", &self.cubin().map(<[u8]>::len))
            .field("log", &self.log)
            .finish()
    }
}
