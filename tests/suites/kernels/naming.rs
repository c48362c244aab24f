//! Kernels by their names in C++, and the list of a module's kernels.

use super::compiling::{compiler, run_for};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{CompileOptions, Error};
use cuda_safe_tests::{TestResult, tests};

tests![
    a_template_is_found_by_its_cpp_name,
    a_name_that_is_no_kernel_is_refused,
    a_module_lists_its_kernels,
    a_missing_kernel_shows_the_nearest_names,
];

pub(super) const TEMPLATES: &str = "
    template <class T> __device__ T table[2];
    template <class T, int N> __global__ void put(T* out) { *out = table<T>[1] + T(N) / 2; }
    namespace image { __global__ void blur(int* out) { *out = 9; } }";

fn a_template_is_found_by_its_cpp_name() -> TestResult {
    let context = compiler()?;
    let names = [
        "put<float, 3>",
        "put<int, 3>",
        "put<int, 3>",
        "image::blur",
        "&table<int>",
    ];
    let options = (names.into_iter()).fold(CompileOptions::new(), CompileOptions::instantiate);
    let compiled = context.compile(TEMPLATES, &options)?;
    let module = context.load_compiled(&compiled)?;
    assert_eq!(
        module.kernel_names()?,
        ["image::blur", "put<float, 3>", "put<int, 3>"]
    );
    assert_eq!(run_for::<f32, 1>(&module.function("put<float,3>")?)?, [1.5]);
    assert_eq!(run_for::<i32, 1>(&module.function("image::blur")?)?, [9]);

    context
        .new_stream()?
        .copy(module.global::<i32>("table<int>")?, &[0, 40])?;
    let put = module.function("put<int, 3>")?;
    assert_eq!(
        (put.name(), run_for::<i32, 1>(&put)?),
        ("put<int, 3>", [41])
    );
    assert_refused(
        module.function("put<double, 3>"),
        &["put<float, 3>", "CompileOptions::instantiate"],
    );

    let mangled = compiled.mangled_name("put<float, 3>").unwrap();
    assert_eq!(
        run_for::<f32, 1>(&context.load_ptx(compiled.ptx())?.function(mangled)?)?,
        [1.5]
    );
    assert_eq!(compiled.mangled_name("put<char, 3>"), None);
    Ok(())
}

fn a_name_that_is_no_kernel_is_refused() -> TestResult {
    let context = compiler()?;
    let compile = |name| context.compile(TEMPLATES, &CompileOptions::new().instantiate(name));
    assert_refused(compile("absent<float>"), &["absent"]);
    assert_refused(compile("put\0"), &["a name to instantiate has a NUL"]);
    for name in ["put<float>", "1 + 1", ""] {
        assert!(
            matches!(compile(name), Err(Error::Compile { .. })),
            "{name:?}"
        );
    }
    Ok(())
}

fn ptx_of(kernels: &[&str]) -> String {
    let entries = kernels
        .iter()
        .map(|name| format!(".visible .entry {name}() {{ ret; }}\n"));
    ".version 7.0\n.target sm_52\n.address_size 64\n// .entry comment()\n.visible .global .u32 cell;\n".to_owned()
        + &String::from_iter(entries)
}

fn a_module_lists_its_kernels() -> TestResult {
    let context = Gpu::primary()?.context;
    let module = context.load_ptx(ptx_of(&["zero", "_Z3addPf", "b$1"]))?;
    assert_eq!(module.kernel_names()?, ["_Z3addPf", "b$1", "zero"]);
    let empty = context.load_ptx(ptx_of(&[]))?;
    assert!(empty.kernel_names()?.is_empty());
    assert_refused(
        empty.function("zero"),
        &["no kernel named \"zero\", nor any other"],
    );
    Ok(())
}

fn a_missing_kernel_shows_the_nearest_names() -> TestResult {
    let names = [
        "abs",
        "and",
        "cast_f16",
        "cast_f32",
        "softmax_f32",
        "sum",
        "_ZN2ns3addIfEEvPT_",
    ];
    let module = Gpu::primary()?.context.load_ptx(ptx_of(&names))?;
    for (wanted, nearest) in [
        ("Sotfmax_f32", names[4]),
        ("cast_f31", names[3]),
        ("ns::add<float>", names[6]),
        ("add", names[6]),
    ] {
        assert_refused(
            module.function(wanted),
            &[&format!("the nearest of its 7 are {nearest}, ")],
        );
    }
    Ok(())
}
