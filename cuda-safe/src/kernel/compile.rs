//! Compiling CUDA C++ for a context's GPU, and loading the result.

use crate::{Context, Error, Module, Result};
use cuda_safe_compile::{CompileOptions, Compiled, Nvrtc, Target};
use std::path::Path;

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
    /// [`Error::OutOfMemory`] if the process has less than 512 MiB of address space left.
    #[doc(alias("nvrtcCompileProgram", "compile_ptx"))]
    pub fn compile(&self, source: impl AsRef<str>, options: &CompileOptions) -> Result<Compiled> {
        let (nvrtc, target) = self.compiler()?;
        nvrtc
            .compile(source, target, options)
            .map_err(Error::from_compiler)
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
        let (nvrtc, target) = self.compiler()?;
        nvrtc
            .compile_file(path, target, options)
            .map_err(Error::from_compiler)
    }

    fn compiler(&self) -> Result<(&'static Nvrtc, Target<'static>)> {
        let (major, minor) = self.device().compute_capability()?;
        let nvrtc = Nvrtc::find_for_driver(crate::driver_version()?.major())
            .map_err(Error::from_compiler)?;
        Ok((nvrtc, Target::Gpu { major, minor }))
    }

    /// Loads what [`compile`](Self::compile) made: the cubin if it suits this GPU, and else the PTX.
    ///
    /// # Errors
    /// [`Error::Compile`] if the GPU is older than the code's, or the driver is too old for it.
    pub fn load_compiled(&self, compiled: &Compiled) -> Result<Module> {
        let ptx = compiled.to_ptx().map_err(Error::from_compiler)?;
        // SAFETY: NVRTC wrote the image, as the checksum of a cached one shows. Only the compiler
        // makes a `Compiled`, and nothing can change one.
        let load = |cubin| unsafe { self.load_cubin(cubin, &ptx) };
        match compiled.cubin().map(load) {
            None | Some(Err(Error::Compile { .. })) => self.load_text(&ptx),
            Some(loaded) => loaded,
        }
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
        let compiled = Vec::from_iter(units);
        let units = Result::<Vec<_>, _>::from_iter(compiled.iter().map(|unit| unit.to_ptx()))
            .map_err(Error::from_compiler)?;
        let cubins: Option<Vec<_>> = compiled.iter().map(|unit| unit.cubin()).collect();
        // SAFETY: NVRTC wrote each cubin, as in `load_compiled`.
        let link = |cubins: &[&[u8]]| unsafe { self.link(&units, cubins) };
        match cubins.as_deref().map(link) {
            None | Some(Err(Error::Compile { .. })) => link(&[]),
            Some(linked) => linked,
        }
    }
}
