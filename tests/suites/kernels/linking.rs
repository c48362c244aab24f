//! Linking units of relocatable code.

use super::compiling::{compiler, run_for};
use super::support::FIXED_BLOCK;
use crate::common::{Gpu, assert_refused};
use cuda_safe::{CompileOptions, Error, LaunchConfig};
use cuda_safe_tests::{TestResult, sim, tests};

tests![
    compiled_units_share_functions_and_variables,
    units_of_ptx_link_however_they_were_saved,
    a_name_that_is_defined_twice_or_never_is_named,
    a_bad_unit_is_refused,
    one_name_for_two_instances_is_refused,
    a_unit_of_a_later_compiler_names_both_releases,
    a_kernel_that_was_never_linked_names_what_it_lacks,
    so_it_does_where_the_driver_notices_only_at_the_lookup.sim_only(),
];

const START: &str = ".version 7.0\n.target sm_52\n.address_size 64\n";
const DEFINES: &str = "
    .visible .func (.param .b32 result) answer() {
        .reg .b32 %r;
        mov.u32 %r, 42;
        st.param.b32 [result], %r;
        ret;
    }";
const CALLS: &str = "
    .extern .func (.param .b32 result) answer();
    .visible .entry ask(.param .u64 out) {
        .reg .b32 %r;
        .reg .b64 %a;
        {
            .param .b32 result;
            call.uni (result), answer, ();
            ld.param.b32 %r, [result];
        }
        ld.param.u64 %a, [out];
        st.u32 [%a], %r;
        ret;
    }";

fn unit(body: &str) -> String {
    [START, body].concat()
}

fn compiled_units_share_functions_and_variables() -> TestResult {
    const LIBRARY: &str = "
        __device__ int offset = 100;
        static __device__ int own = 20;
        __device__ int shifted(int x) { return x + offset + own++; }";
    const KERNELS: &str = "
        extern __device__ int offset;
        static __device__ int own = 3;
        __device__ int shifted(int x);
        template <class T> __global__ void put(T* out) { out[0] = shifted(own++), out[1] = offset; }";
    let (context, options) = (compiler()?, CompileOptions::new().option("-rdc=true"));
    let library = context.compile(LIBRARY, &options)?;
    // With the second, the units have no cubins in common.
    for options in [options.clone(), options.option("-arch=compute_75")] {
        let kernels = context.compile(KERNELS, &options.instantiate("put<int>"))?;
        let module = context.link_compiled([&kernels, &library])?;
        assert_eq!(module.kernel_names()?, ["put<int>"]);
        context
            .new_stream()?
            .fill(module.global::<i32>("offset")?, 500)?;
        assert_eq!(
            run_for::<i32, 2>(&module.function("put<int>")?)?,
            [523, 500]
        );
        assert_refused(
            context.link_compiled([&kernels]),
            &["did not link", "-rdc=true"],
        );
    }
    Ok(())
}

fn units_of_ptx_link_however_they_were_saved() -> TestResult {
    let on_windows = format!("\u{feff}{}", unit(DEFINES).replace('\n', "\r\n"));
    let module = (Gpu::primary()?.context).link_ptx([&unit(CALLS), &on_windows, FIXED_BLOCK])?;
    assert_eq!(module.kernel_names()?, ["ask", "fixed"]);
    assert_eq!(run_for::<u32, 1>(&module.function("ask")?)?, [42]);
    assert_eq!(
        module.function("fixed")?.config_for(256)?,
        LaunchConfig::new(2, 128)
    );
    Ok(())
}

fn a_name_that_is_defined_twice_or_never_is_named() -> TestResult {
    let context = Gpu::primary()?.context;
    for units in [&[CALLS][..], &[CALLS, DEFINES, DEFINES]] {
        let linked = context.link_ptx(units.iter().copied().map(unit));
        assert!(matches!(linked, Err(Error::Compile { .. })));
        assert_refused(linked, &["answer"]);
    }
    context
        .link_ptx([CALLS, DEFINES].map(unit))?
        .function("ask")?;
    Ok(())
}

fn a_bad_unit_is_refused() -> TestResult {
    let (context, good) = (Gpu::primary()?.context, unit(DEFINES));
    let with = |bad: &str| context.link_ptx([&good, bad]);
    assert_refused(context.link_ptx([""; 0]), &["no unit"]);
    assert_refused(with(""), &["unit 1", "empty"]);
    assert_refused(with("\x7fELF"), &["unit 1", "cubin"]);
    assert_refused(
        with(&FIXED_BLOCK.replace("7.0", "99.0")),
        &["unit 1", "PTX version 99.0 is too new"],
    );
    assert!(matches!(
        with(&unit(".visible .entry {")),
        Err(Error::Compile { .. })
    ));
    Ok(())
}

fn one_name_for_two_instances_is_refused() -> TestResult {
    const SOURCE: &str =
        "using real = REAL; template <class T> __global__ void put(T* out) { *out = 1; }";
    let context = compiler()?;
    let options = CompileOptions::new()
        .option("-rdc=true")
        .instantiate("put<real>");
    let unit = |real| context.compile(SOURCE, &options.clone().option(format!("-DREAL={real}")));
    let units = [unit("float")?, unit("double")?];
    assert_refused(context.link_compiled(&units), &["put<real>", "two units"]);
    Ok(())
}

fn a_unit_of_a_later_compiler_names_both_releases() -> TestResult {
    let later = FIXED_BLOCK.replace("7.0", "99.0");
    let later = format!("//\n// Cuda compilation tools, release 42.1, V42.1.7\n{later}");
    let driver = format!("CUDA {} driver", cuda_safe_tests::driver_version());
    assert_refused(
        Gpu::primary()?.context.link_ptx([later]),
        &["CUDA 42.1", &driver],
    );
    Ok(())
}

fn a_kernel_that_was_never_linked_names_what_it_lacks() -> TestResult {
    const SOURCE: &str = r#"
        __device__ int helper(int);
        extern "C" __global__ void k(int* out) { *out = helper(1); }"#;
    let context = compiler()?;
    let compiled = context.compile(SOURCE, &CompileOptions::new().option("-rdc=true"))?;
    let loaded = context.load_compiled(&compiled);
    assert_refused(loaded.and_then(|module| module.function("k")), &["helper"]);
    Ok(())
}

fn so_it_does_where_the_driver_notices_only_at_the_lookup() -> TestResult {
    let declared = ".extern .func (.param .b32 result) helper(.param .b32 x);";
    let module = Gpu::primary()?
        .context
        .load_ptx([FIXED_BLOCK, declared].concat())?;
    sim().fail_nth_of(
        "cuModuleGetFunction",
        1,
        cuda_sys::CUresult::CUDA_ERROR_NOT_FOUND.0,
    );
    assert_refused(
        module.function("fixed"),
        &["does not define helper;", "link_compiled"],
    );
    assert_refused(module.function("other"), &["it has fixed"]);
    Ok(())
}
