//! Choosing a compiler, and running either in the same way.

use super::KernelFile;
use super::nvcc::{self, Nvcc};
use crate::error::invalid;
use crate::message::brief;
use crate::{CompileOptions, Nvrtc, Result, Target};
use std::cmp::Reverse;
use std::path::PathBuf;

/// The variables that choose a compiler, and do not change for other reasons.
pub(super) const VARIABLES: [&str; 4] =
    [nvcc::VARIABLE, "CUDA_SAFE_NVRTC", "CUDA_PATH", "CUDA_HOME"];

/// One of NVIDIA's two compilers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compiler {
    /// The program, which also takes files with host code, Thrust or CUB, and needs the host's C++ compiler. It is the
    /// file that the variable `CUDA_SAFE_NVCC` names, or else the first on the `PATH`, in the toolkit's folder or in the
    /// active Python environment.
    Nvcc,
    /// The library, as [`Nvrtc::find`] finds it.
    Nvrtc,
}

/// What a build says to the compiler.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) compiler: Option<Compiler>,
    pub(super) release: Option<(u32, u32)>,
    pub(super) architectures: Vec<String>,
    pub(super) options: Vec<String>,
    pub(super) include_dirs: Vec<PathBuf>,
}

/// A name such as `sm_90a` or `compute_75`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Architecture {
    newest_first: Reverse<u32>,
    pub(super) name: String,
}

impl Architecture {
    pub(super) fn list(names: &[String]) -> Result<Vec<Self>> {
        let parse = |name: &str| {
            let number = name.strip_prefix("sm_").or(name.strip_prefix("compute_"));
            let number = number.map(|it| it.strip_suffix(['a', 'f']).unwrap_or(it));
            match number
                .filter(|it| !it.starts_with('+'))
                .and_then(|it| it.parse().ok())
            {
                Some(number) => Ok(Self {
                    newest_first: Reverse(number),
                    name: name.into(),
                }),
                None => Err(invalid!(
                    "{:?} is not an architecture such as sm_90 or compute_75",
                    brief(name)
                )),
            }
        };
        let names = names
            .iter()
            .map(String::as_str)
            .chain(names.is_empty().then_some("compute_75"));
        let mut all = names.map(parse).collect::<Result<Vec<_>>>()?;
        all.sort();
        all.dedup();
        Ok(all)
    }
}

/// One run of a compiler.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub(super) file: &'a KernelFile,
    /// The file's bytes.
    pub(super) saved: &'a [u8],
    /// C++ that goes after them.
    pub(super) end: &'a str,
    pub(super) settings: &'a Settings,
    pub(super) architecture: &'a str,
}

/// What one gives.
pub(super) struct Image {
    pub(super) architecture: String,
    pub(super) ptx: String,
    pub(super) cubin: Option<Vec<u8>>,
    pub(super) log: String,
    /// The user's files that it includes, if they are known.
    pub(super) headers: Option<Vec<PathBuf>>,
}

impl Image {
    /// Returns the name and the contents of its PTX's file, and then of its cubin's.
    pub(super) fn files(&self, module: &str) -> impl Iterator<Item = (String, &[u8])> {
        let name = |extension| format!("{module}.{}.{extension}", self.architecture);
        let cubin = self.cubin.as_deref().map(|cubin| (name("cubin"), cubin));
        [(name("ptx"), self.ptx.as_bytes())]
            .into_iter()
            .chain(cubin)
    }
}

pub(super) enum Toolchain {
    Nvcc(Nvcc),
    Nvrtc(&'static Nvrtc),
}

impl Toolchain {
    /// The error says how to get one.
    pub(super) fn find(settings: &Settings) -> Result<Self, String> {
        let allows = |compiler| settings.compiler.is_none_or(|only| only == compiler);
        let suits = |found| settings.release.is_none_or(|wanted| wanted == found);
        let (mut others, mut remedies) = (String::new(), Vec::new());
        if allows(Compiler::Nvcc) {
            for nvcc in Nvcc::all() {
                let nvcc = nvcc?;
                let (major, minor) = nvcc.release;
                if suits(nvcc.release) {
                    return Ok(Self::Nvcc(nvcc));
                }
                others += &format!("\n{} is of CUDA {major}.{minor}", nvcc.program.display());
            }
            remedies.push(format!(
                "for nvcc, run `pip install nvidia-cuda-nvcc nvidia-cuda-cccl` in an active Python environment, \
                 or set {} to the program",
                nvcc::VARIABLE
            ));
        }
        if allows(Compiler::Nvrtc) {
            let major = settings.release.map_or(u32::MAX, |(major, _)| major);
            match Nvrtc::find_for_driver(major) {
                Ok(nvrtc) if suits(nvrtc.version()) => return Ok(Self::Nvrtc(nvrtc)),
                Ok(nvrtc) => others += &format!("\nthis machine has {nvrtc:?}"),
                // Only a file that the user has named is worth a line.
                Err(error) if error.to_string().lines().count() == 2 => {
                    others.extend([
                        "\n",
                        error.to_string().lines().last().unwrap_or_default().trim(),
                    ]);
                }
                Err(_) => {}
            }
            remedies.push(
                "for NVRTC, run `pip install nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12` in an active \
                 Python environment, or set CUDA_SAFE_NVRTC to the library's file"
                    .into(),
            );
        }
        let what = match settings.compiler {
            Some(Compiler::Nvcc) => "nvcc",
            Some(Compiler::Nvrtc) => "NVRTC",
            None => "compiler",
        };
        let release = settings
            .release
            .map(|(major, minor)| format!(" {major}.{minor}"));
        Err(format!(
            "there is no {what} of CUDA{}; install the CUDA toolkit, or\n- {}{others}",
            release.unwrap_or_default(),
            remedies.join("\n- ")
        ))
    }

    pub(super) fn compile(&self, job: Job<'_>) -> Result<Image> {
        let nvrtc = match self {
            Self::Nvcc(nvcc) => return nvcc.compile(job),
            Self::Nvrtc(nvrtc) => nvrtc,
        };
        let Job { file, settings, .. } = job;
        let mut options = CompileOptions::new().for_file(&file.path).with_own_probes();
        options = settings
            .options
            .iter()
            .fold(options, CompileOptions::option);
        options = settings
            .include_dirs
            .iter()
            .fold(options, CompileOptions::include_dir);
        options = file
            .instances
            .iter()
            .fold(options, CompileOptions::instantiate);
        let source = [&crate::text::decode(job.saved), job.end.as_bytes()].concat();
        let compiled = nvrtc.compile_text(&source, Target::Named(job.architecture), &options)?;
        Ok(Image {
            architecture: job.architecture.into(),
            ptx: format!("{}\n", compiled.ptx()),
            cubin: compiled.cubin().map(Vec::from),
            log: compiled.log().into(),
            headers: nvrtc.included_files(&source, &options)?,
        })
    }
}
