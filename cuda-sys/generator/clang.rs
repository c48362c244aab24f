//! Runs bindgen so that nothing of the machine shows in its output.

use super::header::Header;
use anyhow::{Context, Result, anyhow};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

/// With these, `cuda.h` also declares the older and the per-thread form of each function, under
/// its exported name. The second keeps internal enum values out.
pub const DEFINES: [&str; 2] = [
    "__CUDA_API_VERSION_INTERNAL",
    "__CUDA_API_VERSION_INTERNAL_ODR",
];

/// All that `cuda.h` takes from the C library. bindgen maps these names to Rust's own types.
const STAND_INS: &str = "\
typedef unsigned long size_t; typedef unsigned long uintptr_t; typedef long intptr_t;
typedef unsigned char uint8_t; typedef signed char int8_t;
typedef unsigned short uint16_t; typedef short int16_t;
typedef unsigned int uint32_t; typedef int int32_t;
typedef unsigned long long uint64_t; typedef long long int64_t;
#line 1 \"cuda.h\"
";

/// Loads libclang for this thread, and gives its file. bindgen itself would panic without one.
pub fn load() -> Result<PathBuf> {
    if !clang_sys::is_loaded() {
        clang_sys::load().map_err(|cause| anyhow!(cause)).context(
            "libclang cannot be loaded (install it, or name its folder in LIBCLANG_PATH)",
        )?;
    }
    let library = clang_sys::get_library().context("libclang did not stay loaded")?;
    Ok(library.path().to_owned())
}

/// Returns bindgen's Rust for the header.
pub fn run_bindgen(header: &Header) -> Result<String> {
    load()?;
    let mut source = String::from(STAND_INS);
    for line in header.text.lines() {
        let is_c_library = line.trim_start().starts_with('#') && line.contains("<std");
        source.push_str(if is_c_library { "" } else { line });
        source.push('\n');
    }
    let folder = header.path.parent().context("the header is in no folder")?;
    let builder = bindgen::builder()
        .header_contents("cuda-sys-input.h", &source)
        // The API has one layout on all 64-bit platforms, so any fixed one of them will do.
        .clang_args([
            "--target=x86_64-unknown-linux-gnu",
            "-xc",
            "-std=c11",
            "-nostdinc",
            "-w",
        ])
        .clang_args(DEFINES.map(|name| format!("-D{name}")))
        .clang_arg(format!("-I{}", folder.display()))
        .detect_include_paths(false)
        .default_enum_style(bindgen::EnumVariation::NewType {
            is_bitfield: false,
            is_global: false,
        })
        .formatter(bindgen::Formatter::None)
        .generate_comments(false)
        .layout_tests(false);
    // bindgen panics on a libclang that is too old, and on some C that it does not know.
    let bindings = panic::catch_unwind(AssertUnwindSafe(|| builder.generate()))
        .map_err(|_| anyhow!("bindgen panicked on it"))?
        .context("it does not parse")?;
    Ok(bindings.to_string())
}
