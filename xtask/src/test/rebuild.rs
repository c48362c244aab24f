//! Edits the kernels of a crate outside the workspace, and sees what cargo makes of each edit.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use cuda_safe_compile::Compiler;
use cuda_safe_runner::Shipped;

use super::outside::{SHARED_PROFILE, User};
use crate::workspace::{cargo, output, target_dir};

/// A kernel that depends on a header beside it, and on one in a folder with a space in its name.
const SOURCE: &str = r#"#include <cuda_safe.cuh>
#include "beside.cuh"
#include <far.cuh>
__global__ void put(cuda_safe::Span<int> out, int value) { out[0] = value * BESIDE + FAR; }
"#;

/// What only nvcc compiles.
const HOST_CODE: &str = "#include <cub/warp/warp_reduce.cuh>
#include <thrust/pair.h>
#include <vector>
int on_the_host(std::vector<int> all) { put<<<1, 1>>>({}, 1); return thrust::make_pair(all[0], 1).first; }
";

const PROGRAM: &str = r#"cuda_safe::include_kernels!(edited);
fn main() -> cuda_safe::Result<()> {
    let context = cuda_safe::Device::get(0)?.primary_context()?;
    let (stream, kernels) = (context.new_stream()?, unsafe { edited::Kernels::load(&context) }?);
    let mut out = stream.zeroed(1)?;
    kernels.put(&stream, cuda_safe::LaunchConfig::new(1, 1), &mut out, 10)?;
    print!("{}", stream.download(&out)?[0]);
    Ok(())
}
"#;

/// Replaces the crate's program, and builds it with `compiler` after each edit.
pub fn check(user: &User, compiler: Compiler, simulator: &Shipped) -> Result<()> {
    let write = |name: &str, text: &str| fs::write(user.dir.join(name), text);
    let build = || {
        let mut command = cargo();
        command.args(["build", "--bins", SHARED_PROFILE, "--color=never"]);
        let ran = command.current_dir(&user.dir).output()?;
        anyhow::Ok((ran.status.success(), String::from_utf8(ran.stderr)?))
    };
    let gives = |expected: &str| {
        let (is_built, log) = build()?;
        ensure!(is_built, "it does not build:\n{log}");
        let mut program = Command::new(target_dir().join("debug").join(user.name));
        let printed = output(program.env("CUDA_SYS_DRIVER", &simulator.path))?;
        ensure!(printed == expected, "it gives {printed} for {expected}");
        Ok(log)
    };

    let script = format!(
        "use cuda_safe_compile::*;\nfn main() -> Result<()> {{ Build::new().file(\"kernels/edited.cu\")\
         .include_dir(\"far away\").compiler(Compiler::{compiler:?}).run().map(drop) }}"
    );
    fs::create_dir_all(user.dir.join("far away"))?;
    write("build.rs", &script)?;
    write("src/main.rs", PROGRAM)?;
    write("kernels/beside.cuh", "#define BESIDE 2\n")?;
    write("far away/far.cuh", "#define FAR 3\n")?;
    let host_code = if compiler == Compiler::Nvcc {
        HOST_CODE
    } else {
        ""
    };
    write("kernels/edited.cu", &[SOURCE, host_code].concat())?;
    gives("23")?;
    let log = gives("23")?;
    ensure!(
        !log.contains("Compiling"),
        "it is built again for no reason:\n{log}"
    );

    write("kernels/edited.cu", &SOURCE.replace('+', "-"))?;
    gives("17")?;
    write(
        "far away/far.cuh",
        "#define FAR 4\n__device__ void idle() { int unused; }\n",
    )?;
    let log = gives("16")?;
    ensure!(
        log.contains("far.cuh(2): warning"),
        "the warning is lost:\n{log}"
    );
    write("kernels/beside.cuh", "\n\nnonsense;\n")?;
    let (is_built, log) = build()?;
    ensure!(
        !is_built && log.contains("beside.cuh(3): error"),
        "the error is lost:\n{log}"
    );
    Ok(())
}
