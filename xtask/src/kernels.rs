//! `cargo xtask kernels`: compiles each `.cu` file to the PTX or the Rust module that is committed beside it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cuda_safe_compile::{Build, CompileOptions, Compiler, KernelFile, Nvrtc, Target};

use crate::{fetch, workspace};

/// The compiler of the oldest release that we support: a driver refuses PTX newer than itself.
const NVRTC: (&str, &str) = ("nvidia-cuda-nvrtc-cu11", "11.8.89");
/// The wheels with the headers of that release.
const HEADERS: [(&str, &str); 3] = [
    ("nvidia-cuda-runtime-cu11", "11.8.89"),
    ("nvidia-cuda-cccl-cu11", "11.8.89.post1"),
    ("nvidia-cuda-nvcc-cu11", "11.8.89"),
];
/// How its file's name starts, on Linux and on Windows.
const COMPILER: [&str; 2] = ["libnvrtc.so", "nvrtc64"];
/// Names the library to `cuda-safe-compile`.
const VARIABLE: &str = "CUDA_SAFE_NVRTC";

/// Returns the settings of a file that has a Rust module in the folder `generated` beside it, in place of plain PTX.
fn with_methods(name: &str) -> Option<KernelFile> {
    let file = KernelFile::new(name);
    Some(match name {
        "cuda-safe/examples/kernels/axpy.cu"
        | "cuda-safe/examples/kernels/between.cu"
        | "cuda-safe/examples/halo/diffuse.cu"
        | "cuda-safe/examples/pipeline/advance.cu"
        | "tests/bench/src/checked.cu"
        | "tests/bench/src/dataflow.cu"
        | "tests/suites/ordering/mix.cu"
        | "tests/suites/graphs/steps.cu"
        | "tests/bench/src/unchecked.cu" => file,
        "cuda-safe/examples/kernels/sum.cu" => file.block("sum", [256, 1, 1], 0),
        "tests/clients/poisson/src/cg.cu" => {
            file.block("choose_step", [256, 1, 1], 0)
                .block("judge_step", [256, 1, 1], 0)
        }
        "tests/suites/build/kinds.cu" => (file
            .instantiate("fill<float, 2>")
            .instantiate("fill<int, 3>"))
        .block("reverse", [8, 1, 1], 32)
        .mark_unsafe("tuned"),
        "tests/suites/build/particles.cu" => file
            .map_struct("Step", "super::Step", ["time", "type"])
            .map_struct(
                "physics::Particle",
                "super::Particle",
                ["position", "mass", "last"],
            ),
        "tests/clients/llama/src/kernels.cu" => llama(file),
        _ => return None,
    })
}

/// Compiles each template of the Llama engine for both its types.
fn llama(mut file: KernelFile) -> KernelFile {
    for (element, suffix) in [("float", "float"), ("__nv_bfloat16", "nv_bfloat16")] {
        for name in ["embed", "linear", "rotate", "store", "add", "swiglu"] {
            file = file.instantiate(format!("{name}<{element}>"));
        }
        for name in ["rms_norm", "attend", "argmax"] {
            file = file.instantiate(format!("{name}<{element}>"));
            file = file.block(format!("{name}_{suffix}"), [32, 1, 1], 0);
        }
    }
    file
}

/// Compiles every `.cu` file to the `.ptx` beside it, or to a module in the folder `generated` there.
///
/// The target is compute_50, unless the file has a line such as `// arch: compute_90`. A module can have several.
#[derive(clap::Args)]
pub struct Args {
    /// Writes nothing, and fails if a file is out of date.
    #[arg(long)]
    check: bool,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    // SAFETY: this task has no other thread.
    unsafe { env::set_var(VARIABLE, nvrtc_file()?) };
    let (nvrtc, root) = (Nvrtc::find()?, workspace::root());
    // With paths that start there, the output has none of this machine.
    env::set_current_dir(root)?;
    let listing = workspace::output(Command::new("git").current_dir(root).args([
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
        "*.cu",
    ]))?;
    let mut failures = Vec::new();
    // NVRTC numbers the calls in its comments through the whole process, and git lists new files first.
    for name in BTreeSet::from_iter(listing.split_terminator('\0')) {
        // Git still lists a file whose removal is not staged.
        if Path::new(name).exists()
            && let Err(error) = update(nvrtc, name, args.check)
        {
            failures.push(format!("{name}: {error:#}"));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Fails if a committed file is not what its `.cu` file compiles to.
pub fn check() -> Result<()> {
    // The task changes its process's environment.
    workspace::output(Command::new(env::current_exe()?).args(["kernels", "--check"])).map(drop)
}

/// Gives the programs that we start the pinned NVRTC and its headers, unless the user has named another.
pub fn offer_nvrtc() -> Result<()> {
    offer(VARIABLE, nvrtc_file)
}

/// Likewise for nvcc.
pub fn offer_nvcc() -> Result<()> {
    offer("CUDA_SAFE_NVCC", fetch::nvcc)
}

/// Sets `variable` to a file, unless it is set.
fn offer(variable: &str, file: fn() -> Result<PathBuf>) -> Result<()> {
    if env::var_os(variable).is_none() {
        // SAFETY: xtask has no other thread while it prepares a run.
        unsafe { env::set_var(variable, file()?) };
    }
    Ok(())
}

/// The file of the pinned NVRTC.
fn nvrtc_file() -> Result<PathBuf> {
    // In one folder, as pip installs them, which is where the library looks for the headers.
    let wheel = fetch::cached(&format!("nvrtc-and-headers-{}", NVRTC.1), |dir| {
        let mut wheels = [NVRTC].into_iter().chain(HEADERS);
        wheels.try_for_each(|(package, version)| fetch::unpack_wheel(package, version, dir))
    })?;
    fetch::find(&wheel, &|name| COMPILER.iter().any(|p| name.starts_with(p)))
        .with_context(|| format!("no {} in {}", COMPILER[0], wheel.display()))
}

/// Brings the output of one source up to date, or with `check` fails if it is not.
fn update(nvrtc: &Nvrtc, path: &str, check: bool) -> Result<()> {
    let source = Path::new(path);
    let text = fs::read_to_string(source)?;
    let name = source
        .file_name()
        .context("no file name")?
        .to_string_lossy();
    let folder = source.parent().context("no folder")?;
    let arch = text
        .lines()
        .find_map(|line| line.strip_prefix("// arch:"))
        .map_or("compute_50", str::trim);
    if let Some(file) = with_methods(path) {
        // The hashes alone would miss a change to the generator, or to `cuda_safe.cuh`.
        let fresh = tempfile::tempdir()?;
        let build = Build::new().compiler(Compiler::Nvrtc).release(11, 8);
        let build = arch.split(' ').fold(build, Build::architecture);
        let built = build.file(file).committed(fresh.path()).run()?;
        built
            .warnings
            .iter()
            .filter(|_| !check)
            .for_each(|line| eprintln!("{line}"));
        return fs::read_dir(fresh.path())?.try_for_each(|entry| {
            let entry = entry?;
            let target = folder.join("generated").join(entry.file_name());
            store(&target, &fs::read_to_string(entry.path())?, check)
        });
    }
    // With a bare name, the PTX has no path of this machine.
    let options = CompileOptions::new().name(&*name).include_dir(folder);
    let compiled = nvrtc.compile(&text, Target::Named(arch), &options)?;
    compiled.log().lines().for_each(|line| eprintln!("{line}"));

    let mut ptx = format!("// @generated by cargo xtask kernels from {name}\n\n");
    let banner = |line: &&str| line.is_empty() || line.starts_with("//");
    for line in compiled.ptx().lines().skip_while(banner) {
        // A signature is read from a comment too, for which the driver allocates nothing.
        if line.starts_with(".global") && line.contains("cuda_safe_probe") {
            ptx.push_str("// ");
        }
        ptx.push_str(line.trim_end());
        ptx.push('\n');
    }

    store(&source.with_extension("ptx"), &ptx, check)
}

/// Writes a file unless it has that text, or with `check` fails in place of that.
fn store(target: &Path, text: &str, check: bool) -> Result<()> {
    // Git may check text out with Windows line ends.
    if fs::read_to_string(target).is_ok_and(|old| old.lines().eq(text.lines())) {
        return Ok(());
    }
    ensure!(
        !check,
        "its output is out of date; run `cargo xtask kernels`"
    );
    fs::create_dir_all(target.with_file_name(""))?;
    fs::write(target, text)?;
    println!("wrote {}", target.display());
    Ok(())
}
