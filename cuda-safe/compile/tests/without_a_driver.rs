//! The compiler by itself. The suite `kernels` also runs what it makes.

use cuda_safe_compile::code::Symbols;
use cuda_safe_compile::{CompileOptions, Error, Nvrtc, Result, Target};

const KERNEL: &str = "template <class T> __global__ void put(T* out) { *out = 1; }";
const AMPERE: Target = Target::Named("sm_80");

/// Returns the compiler, or leaves the test on a machine that has none and names none.
macro_rules! nvrtc {
    () => {
        match Nvrtc::find() {
            Err(_) if std::env::var_os("CUDA_SAFE_NVRTC").is_none() => {
                eprintln!("skipped: needs NVRTC; set CUDA_SAFE_NVRTC");
                return Ok(());
            }
            found => found?,
        }
    };
}

#[test]
fn each_target_gives_its_own_code_also_from_one_cache() -> Result<()> {
    let (nvrtc, folder) = (nvrtc!(), tempfile::tempdir().unwrap());
    let options = CompileOptions::new()
        .instantiate("put<int>")
        .cache(&folder, 1 << 20);
    for is_from_cache in [false, true] {
        for (target, ptx, has_cubin) in [
            (AMPERE, ".target sm_80", true),
            (Target::Named("compute_75"), ".target sm_75", false),
            (Target::Gpu { major: 8, minor: 6 }, ".target sm_86", true),
        ] {
            let compiled = nvrtc.compile(KERNEL, target, &options)?;
            assert!(compiled.ptx().contains(ptx) && compiled.cubin().is_some() == has_cubin);
            assert_eq!(compiled.is_from_cache(), is_from_cache);
            let (ptx, (major, minor)) = (compiled.to_ptx()?, nvrtc.version());
            assert_eq!(ptx.kernels().next(), compiled.mangled_name("put<int>"));
            assert_eq!(ptx.cuda_release(), Some(&*format!("{major}.{minor}")));
        }
    }
    Ok(())
}

#[test]
fn an_unknown_architecture_is_refused() -> Result<()> {
    let compiled = nvrtc!().compile(KERNEL, Target::Named("hopper"), &CompileOptions::new());
    assert!(
        matches!(compiled, Err(Error::Compile { log, .. }) if log.contains("gpu-architecture"))
    );
    Ok(())
}

#[test]
fn a_file_that_is_absent_is_no_compiler() {
    // SAFETY: there is no such file, so nothing runs.
    let opened = unsafe { Nvrtc::open("/absent/libnvrtc.so") };
    assert!(matches!(opened, Err(Error::NoCompiler(reason)) if reason.contains("/absent")));
}

#[test]
fn ptx_and_cubins_tell_what_they_leave_undefined() -> Result<()> {
    const SOURCE: &str = r#"
        extern "C" { __device__ int twice(int); __device__ void ring(); extern __device__ int table[4]; }
        extern __shared__ int staged[];
        extern "C" __global__ void k(int* out) { ring(); printf("%d", twice(table[*out] + staged[0])); }"#;
    let compiled = nvrtc!().compile(SOURCE, AMPERE, &CompileOptions::new().option("-rdc=true"))?;
    let of_ptx = Symbols::of_ptx(&[compiled.to_ptx()?])?;
    for symbols in [of_ptx, Symbols::of_binary(compiled.cubin().unwrap())?] {
        let reason = symbols.explain_missing("kernel", "k", Some(vec!["k".into()]));
        assert!(reason.contains("define ring, table, twice;"), "{reason}");
    }
    Ok(())
}

/// If any step took quadratic time, this would run for hours.
#[test]
fn the_time_to_scan_a_source_is_linear() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a"), "\u{feff}").unwrap();
    // NVRTC stops at the first line.
    let mut source = String::from("#error stop\n");
    source += &"#include<a>\n".repeat(1 << 15);
    source += &"__has_include(<".repeat(1 << 17);
    source += &"\n\\\n0/*\n*/".repeat(1 << 16);
    let compiled = nvrtc!().compile(source, AMPERE, &CompileOptions::new().include_dir(&folder));
    assert!(matches!(compiled, Err(Error::Compile { log, .. }) if log.contains("stop")));
    Ok(())
}
