//! Finding and running nvcc.

use super::compiler::{Image, Job};
use super::{failed_to, write};
use crate::error::invalid;
use crate::text::{self, BINARY, TEXT};
use crate::{Error, Result};
use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, mem};
use tempfile::TempDir;

/// Names the program, and so switches the search off.
pub(super) const VARIABLE: &str = "CUDA_SAFE_NVCC";

pub(super) struct Nvcc {
    pub(super) program: PathBuf,
    pub(super) release: (u32, u32),
    /// It is the same for all runs, since the symbols of a static kernel depend on the file's path.
    scratch: TempDir,
}

impl Nvcc {
    /// Returns each that runs, the best first. Only one that the variable names can be an error.
    pub(super) fn all() -> impl Iterator<Item = Result<Self, String>> {
        let named = env::var_os(VARIABLE).filter(|file| !file.is_empty());
        let path = env::var_os("PATH").unwrap_or_default();
        let roots = crate::nvrtc::toolkit_roots().into_iter();
        let folders = (env::split_paths(&path).filter(|folder| folder.is_absolute()))
            .chain(roots.flat_map(|root| ["bin", "cu13/bin"].map(|folder| root.join(folder))));
        let files = folders.map(|folder| folder.join(format!("nvcc{}", env::consts::EXE_SUFFIX)));
        let files = Vec::from_iter(files.filter(|file| named.is_none() && file.is_file()));
        let found = files.into_iter().map(Self::open).filter(Result::is_ok);
        named
            .map(|file| Self::open(file.into()))
            .into_iter()
            .chain(found)
    }

    fn open(program: PathBuf) -> Result<Self, String> {
        let failed = |why: String| format!("cannot use {} as nvcc: {why}", program.display());
        let output = Command::new(&program).arg("--version").output();
        let output = output.map_err(|error| failed(error.to_string()))?;
        let release = release(&String::from_utf8_lossy(&output.stdout));
        Ok(Self {
            release: release.ok_or_else(|| failed("it does not tell its release".into()))?,
            scratch: TempDir::with_prefix("cuda-safe-")
                .map_err(|error| failed(error.to_string()))?,
            program,
        })
    }

    pub(super) fn compile(&self, job: Job<'_>) -> Result<Image> {
        let scratch = self.scratch.path();
        let [unit, ptx, cubin, rule, ours] =
            ["unit.cu", "unit.ptx", "unit.cubin", "unit.d", "include"]
                .map(|name| scratch.join(name));
        let (mut text, beside) = start_of_unit(job)?;
        text.extend(b"\n\n#line 1 \"KernelFile::instantiate\"\n");
        for (index, name) in job.file.instances.iter().enumerate() {
            text.extend(format!("void* cuda_safe_instance_{index} = (void*) &{name};\n").bytes());
        }
        write(&unit, &[&text, job.end.as_bytes()].concat())?;
        write(
            &ours.join("cuda_safe.cuh"),
            include_bytes!("../../include/cuda_safe.cuh"),
        )?;

        let command = |input: &Path, mode: &str, output: &Path| {
            let mut command = Command::new(&self.program);
            command
                .arg(format!("-arch={}", job.architecture))
                .args(&job.settings.options);
            command.arg(mode).arg(input).arg("-o").arg(output);
            command
        };
        let mut to_ptx = command(&unit, "-ptx", &ptx);
        let names_dialect = |option: &String| option.trim_start_matches('-').starts_with("std");
        if !job.settings.options.iter().any(names_dialect) {
            to_ptx.arg("-std=c++17");
        }
        for folder in beside
            .iter()
            .chain(&job.settings.include_dirs)
            .chain([&ours])
        {
            to_ptx.arg(include_option(folder)?);
        }
        let mut log = self.run(to_ptx.args(["-MMD", "-MF"]).arg(&rule), job)?;
        let has_cubin = job.architecture.starts_with("sm_");
        if has_cubin {
            log += &self.run(&mut command(&ptx, "-cubin", &cubin), job)?;
        }

        let read_text =
            |file| text::read(file, TEXT).map(|it| String::from_utf8_lossy(&it).into_owned());
        let named = prerequisites(&read_text(&rule)?);
        // The folder of this header, which nvcc always includes, has all of NVIDIA's.
        let runtime = named.iter().find(|file| file.ends_with("cuda_runtime.h"));
        let nvidias = runtime.and_then(|file| file.parent());
        let is_users = |file: &&PathBuf| {
            !file.starts_with(scratch)
                && !nvidias.is_some_and(|it| file.starts_with(it))
                && file.is_file()
        };
        Ok(Image {
            architecture: job.architecture.into(),
            ptx: read_text(&ptx)?,
            cubin: has_cubin.then(|| text::read(&cubin, BINARY)).transpose()?,
            log,
            headers: Some(named.iter().filter(is_users).cloned().collect()),
        })
    }

    /// Returns what it wrote.
    fn run(&self, command: &mut Command, job: Job<'_>) -> Result<String> {
        let output = command.output().map_err(failed_to("run", &self.program))?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() {
            return Ok(log);
        }
        let ((major, minor), file) = (self.release, job.file.path.display());
        let reason = format!("nvcc {major}.{minor} did not compile {file}");
        Err(Error::Compile { reason, log })
    }
}

/// Returns C++ that stands for the user's file, and a folder that it needs to be searched.
///
/// nvcc gives its arguments to a shell, so the file's name is never one of them.
fn start_of_unit(job: Job<'_>) -> Result<(Vec<u8>, Option<PathBuf>)> {
    let given = &job.file.path;
    let file = path::absolute(given).map_err(failed_to("find", given))?;
    let name = file
        .to_str()
        .filter(|name| !name.contains(['"', '\n', '\r']));
    Ok(match (text::decode(job.saved), name) {
        (Cow::Borrowed(_), Some(name)) => (format!("#include \"{name}\"").into(), None),
        // Away from its place, the text has lost its neighbours.
        (text, _) => {
            let line = format!(
                "#line 1 \"{}\"\n",
                given
                    .to_string_lossy()
                    .replace(['"', '\\', '\n', '\r'], "/")
            );
            let folder = given.with_file_name(".");
            ([line.as_bytes(), &text].concat(), Some(folder))
        }
    })
}

fn include_option(folder: &Path) -> Result<OsString> {
    let text = folder.to_string_lossy();
    if text.contains(['"', '$', '`', ',', '\n']) || (cfg!(unix) && text.contains('\\')) {
        return Err(invalid!(
            "nvcc cannot search {text:?}, whose name has a character that it or its shell would act on; \
             rename the folder, or use NVRTC"
        ));
    }
    let mut option = OsString::from("-I");
    option.push(Path::new(".").join(folder));
    Ok(option)
}

fn release(version: &str) -> Option<(u32, u32)> {
    let (major, rest) = version.split_once(", release ")?.1.split_once('.')?;
    Some((major.parse().ok()?, rest.split_once(',')?.0.parse().ok()?))
}

/// Returns the files after the colon of a rule for `make`. nvcc writes each on a line of its own.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let mut is_first = true;
    let file = |line: &str| {
        let line = match mem::take(&mut is_first) {
            true => line.split_once(" : ").map_or("", |parts| parts.1),
            false => line,
        };
        line.trim_end_matches('\\')
            .trim()
            .replace("\\ ", " ")
            .into()
    };
    rule.lines().map(file).collect()
}
