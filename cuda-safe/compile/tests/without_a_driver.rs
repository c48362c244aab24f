//! The compiler by itself. The suite `kernels` also runs what it makes.

use cuda_safe_compile::code::Symbols;
use cuda_safe_compile::signature::{self, Kind, Layout, Scalar, Signatures};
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

#[test]
fn every_kernel_has_its_signature_however_it_got_its_name() -> Result<()> {
    const SOURCE: &str = r#"
        #define MAKE(T) extern "C" __global__ void __launch_bounds__(32) of_##T(const T* x) {}
        MAKE(float)
        #if 0
        extern "C" __global__ void absent(int) {}
        #endif
        extern "C" { __global__ void __launch_bounds__(32) in_block(const float* __restrict__ x) {} }
        extern "C" __global__ void asked_for(const float* x) {}
        template <class T> __global__ void generic(const T* x) {}
        #define T float
        #define N 4
        #define type int
        #define layout 2"#;
    let (nvrtc, folder) = (nvrtc!(), tempfile::tempdir().unwrap());
    let options = CompileOptions::new()
        .instantiate("generic<float>")
        .instantiate("asked_for");
    for _ in ["compiled", "cached"] {
        let compiled = nvrtc.compile(SOURCE, AMPERE, &options.clone().cache(&folder, 1 << 20))?;
        let ptx = cuda_safe_compile::code::Ptx::new(compiled.ptx())?;
        assert_eq!((ptx.kernels().count(), compiled.log()), (4, ""));
        for kernel in ptx.kernels() {
            let signature = Signatures::of_ptx(&ptx).get(kernel).expect(kernel);
            assert_eq!(signature.parameters[0].to_string(), "const float*");
        }
        let bare = Symbols::of_binary(compiled.cubin().unwrap())?.kernel("in_block", Some(vec![8]));
        assert_eq!(
            bare.parameters().unwrap()[0].declared().unwrap().name,
            "const float*"
        );
    }
    Ok(())
}

#[test]
fn a_probe_tells_enums_from_structs_and_gives_their_layouts() -> Result<()> {
    const SOURCE: &str = "
        #include <cuda_safe.cuh>
        enum class Mode : short { On };
        namespace geo { struct Point { int id; double x; }; struct Hidden; }
        __global__ void k(Mode, geo::Point, View<const geo::Point, 2>, geo::Hidden*) {}";
    let nvrtc = nvrtc!();
    let compile = |end: &str| {
        nvrtc
            .compile([SOURCE, end].concat(), AMPERE, &CompileOptions::new())?
            .to_ptx()
    };
    let plain = compile("")?;
    let ptx = compile(&signature::probes(plain.kernels()))?;
    let signature = Signatures::of_ptx(&ptx)
        .get(ptx.kernels().next().unwrap())
        .unwrap();
    let [mode, point, view, hidden] = &signature.parameters[..] else {
        panic!("{signature:?}");
    };
    assert_eq!(
        (&*signature.name, &mode.kind),
        ("k", &Kind::Enum(Scalar::I16))
    );
    assert_eq!(
        (&*point.name, point.layout),
        ("geo::Point", Some(Layout { size: 16, align: 8 }))
    );
    assert!(matches!(&view.kind, Kind::View(of, 2) if of.is_const && of.layout == point.layout));
    assert_eq!(hidden.element().unwrap().layout, None);
    Ok(())
}

#[test]
fn probes_never_show_in_a_log_or_stop_a_compilation() -> Result<()> {
    const OPEN: &str = r#"extern "C" __global__ void k(int* out) { *out = 1;"#;
    let (nvrtc, old) = (nvrtc!(), CompileOptions::new().option("--std=c++11"));
    assert_eq!(nvrtc.compile([OPEN, "}"].concat(), AMPERE, &old)?.log(), "");
    let unclosed = nvrtc.compile(OPEN, AMPERE, &CompileOptions::new());
    assert!(matches!(unclosed, Err(Error::Compile { log, .. }) if !log.contains("probe")));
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
