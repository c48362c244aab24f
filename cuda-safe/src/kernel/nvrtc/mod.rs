//! Compiling CUDA C++ at run time.

mod cache;
mod dot_products;
mod includes;
mod library;
mod options;
mod program;
mod search;
mod toolkit;

pub use options::CompileOptions;

use super::link::Unit;
use super::names::{self, Instance, Names};
use super::{image, module};
use crate::driver::scope::report;
use crate::{Context, Error, Module, Result, driver};
use cache::KeyBuilder;
use includes::Sources;
use library::Nvrtc;
use program::Program;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// What [`Context::compile`] made of a source. It belongs to no context, and can be loaded in many.
#[derive(Clone)]
pub struct Compiled {
    ptx: String,
    cubin: Option<Vec<u8>>,
    log: String,
    instances: Vec<Instance>,
    is_from_cache: bool,
}

impl Context {
    /// Compiles CUDA C++ for this context's GPU with NVRTC, for [`load_compiled`](Self::load_compiled).
    ///
    /// The first call loads NVRTC: the file that the variable `CUDA_SAFE_NVRTC` names, or else that of
    /// CUDA 13, 12 or 11 on the library path, in the toolkit's folder or in the active Python environment.
    /// NVIDIA's headers, such as `<cuda_fp16.h>`, are found with it, and `<stdint.h>` and its neighbours
    /// are built in.
    ///
    /// ```no_run
    /// use cuda_safe::{CompileOptions, Device};
    ///
    /// const SOURCE: &str = r#"
    ///     extern "C" __global__ void scale(float* x, size_t n) {
    ///         size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    ///         if (i < n) x[i] *= FACTOR;
    ///     }"#;
    ///
    /// let context = Device::get(0)?.primary_context()?;
    /// let compiled = context.compile(SOURCE, &CompileOptions::new().option("-DFACTOR=3"))?;
    /// let scale = context.load_compiled(&compiled)?.function("scale")?;
    ///
    /// let stream = context.new_stream()?;
    /// let mut x = stream.upload(&[1.0f32, 2.0])?;
    /// // SAFETY: the kernel takes a pointer and a length, and stays within them.
    /// unsafe { stream.launch(&scale, scale.config_for(2)?, (&mut x, 2usize)) }?;
    /// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::NoCompiler`]. [`Error::Compile`], with the compiler's log.
    /// [`Error::InvalidArgument`] for a NUL byte in any of the texts, or one of more than 256 MiB.
    #[doc(alias("nvrtcCompileProgram", "compile_ptx"))]
    pub fn compile(&self, source: impl AsRef<str>, options: &CompileOptions) -> Result<Compiled> {
        self.compile_text(source.as_ref().as_bytes(), options)
    }

    /// Like [`compile`](Self::compile), from a file. Its path replaces the options' name, and an
    /// `#include "..."` looks beside the file that has it.
    ///
    /// Line ends, a byte-order mark, UTF-16 and a final NUL make no difference, in the file or in those
    /// that it includes.
    ///
    /// # Errors
    /// Those of [`compile`](Self::compile), and [`Error::Io`] if the file cannot be read.
    pub fn compile_file(
        &self,
        path: impl AsRef<Path>,
        options: &CompileOptions,
    ) -> Result<Compiled> {
        let path = path.as_ref();
        let file = module::read(path, image::TEXT)?;
        let text = includes::convert(&file).unwrap_or(file);
        self.compile_text(&text, &options.for_file(path))
    }

    fn compile_text(&self, source: &[u8], options: &CompileOptions) -> Result<Compiled> {
        image::TEXT.check(source.len() as u64)?;
        let (major, minor) = self.device().compute_capability()?;
        let nvrtc = Nvrtc::get(crate::driver_version()?)?;
        let arguments = options.arguments(
            major * 10 + minor,
            &nvrtc.architectures,
            &nvrtc.include_folders,
        )?;
        let gather = || Sources::gather(source, options, &nvrtc.include_folders);
        let sources = gather();
        let run_with =
            |end| Compiled::new(&Program::new(nvrtc, &sources, end, options)?, &arguments);
        let run = || {
            program::on_a_large_stack(|| match run_with("") {
                first if dot_products::are_missing(&first) => run_with(dot_products::DEFINITIONS),
                first => first,
            })
        };
        let Some(cache) = &options.cache else {
            return run();
        };
        let key_of = |sources: &Sources<'_>| {
            let mut key = KeyBuilder::new();
            key.add(&nvrtc.identity);
            key.add_list(&arguments);
            key.add_list(&options.instances);
            sources
                .add_to(&mut key, &nvrtc.include_folders)
                .map(|()| key.finish())
        };
        let key = match key_of(&sources) {
            Ok(key) => key,
            Err(reason) => {
                report!(Warn, "cannot cache compiled code: {reason}");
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

    /// Loads what [`compile`](Self::compile) made: the cubin if it suits this GPU, and else the PTX.
    ///
    /// # Errors
    /// [`Error::Compile`] if the GPU is older than the code's, or the driver is too old for it.
    pub fn load_compiled(&self, compiled: &Compiled) -> Result<Module> {
        // SAFETY: NVRTC wrote the image, as the checksum of a cached one shows, and nothing
        // can change a `Compiled`.
        let image = (compiled.cubin()).map(|cubin| unsafe { self.load_image(cubin) });
        let mut module = match image {
            None | Some(Err(Error::Compile { .. })) => self.load_ptx(compiled.ptx()),
            Some(loaded) => loaded,
        }?;
        module.names = Arc::new(Names::new([compiled.ptx()], compiled.instances.clone()));
        Ok(module)
    }

    /// Links what [`compile`](Self::compile) made with the option `-rdc=true` into one module, in which
    /// the units use each other's functions and variables. It takes their cubins if all suit this GPU,
    /// and else their PTX.
    ///
    /// # Errors
    /// As for [`link_ptx`](Self::link_ptx). [`Error::InvalidArgument`] if two units have instantiated
    /// different things under one name.
    #[doc(alias("rdc", "nvlink"))]
    pub fn link_compiled<'a>(
        &self,
        units: impl IntoIterator<Item = &'a Compiled>,
    ) -> Result<Module> {
        let units = Vec::from_iter(units);
        let all = Vec::from_iter(units.iter().flat_map(|unit| unit.instances.clone()));
        names::check_unambiguous(&all)?;
        let instances = || all.clone();
        let cubins = units.iter().map(|unit| {
            Some(Unit {
                ptx: unit.ptx(),
                cubin: Some(unit.cubin()?),
            })
        });
        // SAFETY: NVRTC wrote each cubin, and nothing can change a `Compiled`.
        let link = |cubins: Vec<_>| unsafe { self.link(&cubins, instances()) };
        match Option::from_iter(cubins).map(link) {
            None | Some(Err(Error::Compile { .. })) => {
                self.link_texts(units.iter().map(|unit| unit.ptx()), instances())
            }
            Some(linked) => linked,
        }
    }
}

impl Compiled {
    fn new(program: &Program, arguments: &[Vec<u8>]) -> Result<Self> {
        let log = program.compile(arguments)?;
        let (ptx, cubin) = (driver::text(&program.ptx()?), program.cubin()?);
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

    /// Returns the PTX, which [`Context::load_ptx`] takes in a later run.
    pub fn ptx(&self) -> &str {
        &self.ptx
    }

    /// Returns the machine code. There is none if the GPU is newer than NVRTC, or if the options
    /// named a `compute_` architecture.
    pub fn cubin(&self) -> Option<&[u8]> {
        self.cubin.as_deref()
    }

    /// Returns the name that the PTX and the cubin have for one given to [`CompileOptions::instantiate`].
    #[doc(alias = "nvrtcGetLoweredName")]
    pub fn mangled_name(&self, name: &str) -> Option<&str> {
        names::mangled(&self.instances, name)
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
