//! Compiles `shim.c` with the symbols of one release.

use std::fs;
use std::path::Path;

use crate::functions::Function;
use crate::{Result, version};

pub fn build(release: &str, functions: &[Function], deps: &Path, out: &Path) -> Result<()> {
    let version = version(release)?;
    let mut source =
        format!("#define VERSION {version}\n#define BUILD {out:?}\n#define DEPS {deps:?}\n");
    source += include_str!("shim.c");
    for function in functions
        .iter()
        .filter(|function| function.since <= version)
    {
        source += &format!("EXPORT({})\n", function.name);
    }
    let file = out.join(format!("shim-{release}.c"));
    fs::write(&file, source)?;

    let compiler = cc::Build::new()
        .opt_level(0)
        .debug(false)
        .try_get_compiler()?;
    let status = compiler
        .to_command()
        // Once it is loaded, a library that opens the driver by this name gets it too, as cudarc does.
        .arg("-Wl,-soname,libcuda.so")
        .args(["-shared", "-fPIC", "-Wl,-z,nodelete", "-o"])
        .arg(out.join(format!("libcuda-sim-{release}.so")))
        .arg(file)
        .arg("-ldl")
        .status()?;
    if !status.success() {
        return Err(format!("the C compiler failed on the shim for {release}: {status}").into());
    }
    Ok(())
}
