//! The headers that the library supplies.

use super::compiling::{compiler, run_for};
use super::including::{STORE, compile_with_nvidias_headers, value};
use super::support::Scratch;
use cuda_safe::CompileOptions;
use cuda_safe_tests::{TestResult, tests};

tests![
    the_standard_headers_have_the_hosts_values.any_release(),
    the_standard_headers_agree_with_libcudacxx.any_release(),
    the_users_own_standard_header_wins.any_release(),
    the_users_own_header_wins_also_behind_a_macro.any_release(),
    mixed_and_integer_arguments_are_computed_in_double.any_release(),
    each_inclusion_of_assert_looks_at_ndebug.any_release(),
    the_types_that_nvcc_brings_along_are_there.any_release(),
];

fn the_standard_headers_have_the_hosts_values() -> TestResult {
    use std::f64::consts::*;
    let doubles = [
        ("M_E", E),
        ("M_LOG2E", LOG2_E),
        ("M_LOG10E", LOG10_E),
        ("M_LN2", LN_2),
        ("M_LN10", LN_10),
        ("M_PI", PI),
        ("M_PI_2", FRAC_PI_2),
        ("M_PI_4", FRAC_PI_4),
        ("M_1_PI", FRAC_1_PI),
        ("M_2_PI", FRAC_2_PI),
        ("M_2_SQRTPI", FRAC_2_SQRT_PI),
        ("M_SQRT2", SQRT_2),
        ("M_SQRT1_2", FRAC_1_SQRT_2),
        ("DBL_MAX", f64::MAX),
        ("DBL_MIN", f64::MIN_POSITIVE),
        ("DBL_EPSILON", f64::EPSILON),
        ("DBL_TRUE_MIN", f64::from_bits(1)),
        ("FLT_MAX", f32::MAX.into()),
        ("FLT_MIN", f32::MIN_POSITIVE.into()),
        ("FLT_EPSILON", f32::EPSILON.into()),
        ("FLT_TRUE_MIN", f32::from_bits(1).into()),
    ];
    let mut source = String::new();
    for name in
        "assert float inttypes limits math stdbool stddef stdint stdio stdlib string".split(' ')
    {
        source += &format!("#include <c{name}>\n#include \"{name}.h\"\n");
    }
    for (name, number) in doubles {
        source += &format!("static_assert({name} == {number:e}, \"{name}\");\n");
    }
    for bits in [8, 16, 32, 64] {
        let (max, bytes) = (u64::MAX >> (64 - bits), bits / 8);
        source += &format!(
            "static_assert(sizeof(std::int{bits}_t) == {bytes} && int{bits}_t(-1) < 0);
             static_assert(uint{bits}_t(-1) == {max}ULL && UINT{bits}_MAX == {max}ULL);
             static_assert(INT{bits}_MAX == {max}ULL / 2 && INT{bits}_MIN + INT{bits}_MAX == -1);\n"
        );
    }
    source += r#"
        #if UINT64_C(1) << 40 < INT_MAX || SIZE_MAX < ULONG_MAX || CHAR_BIT != 8
        #error the preprocessor can use them
        #endif
        struct Pair { char a; std::uintptr_t b; };
        static_assert(offsetof(Pair, b) == 8 && sizeof(nullptr_t) == sizeof(std::nullptr_t));
        __constant__ float special[] = {-INFINITY, NAN};
        extern "C" __global__ void store(float* out) {
            out[0] = special[0], out[1] = special[1], out[2] = std::sqrt(out[2] + 4.0f);
        }"#;
    let context = compiler()?;
    let compiled = context.compile(source, &CompileOptions::new())?;
    assert_eq!(compiled.log(), "");
    let [low, nan, root] =
        run_for::<f32, 3>(&context.load_compiled(&compiled)?.function("store")?)?;
    assert!(low == f32::NEG_INFINITY && nan.is_nan() && root == 2.0);
    Ok(())
}

fn the_standard_headers_agree_with_libcudacxx() -> TestResult {
    const OURS: &str = "#include <cstdint>\n#include <cstddef>\n#include <climits>\n";
    const NVIDIAS: &str = "#include <cuda/std/cstdint>\n#include <cuda/std/cstddef>\n";
    const VALUE: &str =
        "#define VALUE sizeof(std::int64_t) + sizeof(cuda::std::int16_t) + INT8_MAX\n";
    let context = compiler()?;
    for source in [[OURS, NVIDIAS, VALUE, STORE], [NVIDIAS, OURS, VALUE, STORE]] {
        let compiled = compile_with_nvidias_headers(&context, &source.concat())?;
        assert_eq!(value(&context, &compiled)?, 137);
    }
    Ok(())
}

fn the_users_own_standard_header_wins() -> TestResult {
    let (context, scratch, new) = (compiler()?, Scratch::new()?, CompileOptions::new);
    scratch.write("include/stdint.h", "#define VALUE 1")?;
    let folder = scratch.0.join("include");
    let source = format!("#include <stdint.h>\n{STORE}");
    for options in [
        new().header("stdint.h", "#define VALUE 1"),
        new().include_dir(&folder),
        new().option(format!("-I{}", folder.display())),
    ] {
        assert_eq!(value(&context, &context.compile(&source, &options)?)?, 1);
    }

    // In quotes the name means the neighbour, and in angle brackets still the standard header.
    scratch.write(
        "util/math.h",
        "#include <math.h>\n#define VALUE (unsigned)(100 * M_PI)",
    )?;
    scratch.write("util/all.h", "#include \"math.h\"")?;
    let file = scratch.write("main.cu", format!("#include \"util/all.h\"\n{STORE}"))?;
    assert_eq!(value(&context, &context.compile_file(file, &new())?)?, 314);

    let file = scratch.write("include/main.cu", format!("#include NAME\n{STORE}"))?;
    let compiled = context.compile_file(file, &new().option("-DNAME=\"stdint.h\""))?;
    assert_eq!(value(&context, &compiled)?, 1);
    Ok(())
}

fn the_users_own_header_wins_also_behind_a_macro() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let compile = |start: &str| {
        let file = scratch.write("main.cu", format!("{start}\n{STORE}"))?;
        value(
            &context,
            &context.compile_file(file, &CompileOptions::new())?,
        )
    };
    scratch.write("sub/all.h", "#include \"math.h\"")?;
    scratch.write("sub/math.h", "#include <math.h>\n#define VALUE (int)M_PI")?;
    assert_eq!(compile("#define NAME \"sub/all.h\"\n#include NAME")?, 3);
    for name in ["cuda_safe.cuh", "cuda_safe/stdint.h", "cuda_runtime.h"] {
        scratch.write(name, "#define VALUE 4\nstruct int64_t {};")?;
        assert_eq!(compile(&format!("#include \"{name}\""))?, 4);
    }
    Ok(())
}

fn mixed_and_integer_arguments_are_computed_in_double() -> TestResult {
    let mut source = String::from(
        "#define T float
         #define A 1
         #include <cmath>
         template <class X, class Y> constexpr bool same = false;
         template <class X> constexpr bool same<X, X> = true;
         #define GIVES(type, ...) static_assert(same<decltype(__VA_ARGS__), type>, #__VA_ARGS__);
         GIVES(double, std::pow(1.f, 2)) GIVES(double, std::fma(1.f, 1.f, 1)) GIVES(double, std::ldexp(1, 1))
         GIVES(double, std::remquo(1.f, 1, nullptr)) GIVES(long, std::lround(1))
         GIVES(bool, std::signbit(1.f)) GIVES(bool, std::isnan(1))
         namespace open { using namespace std; GIVES(float, pow(1.f, 1.f)) GIVES(double, pow(1, 1)) }\n",
    );
    for scope in ["", "std::"] {
        for name in "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder".split(' ') {
            source += &format!("GIVES(float, {scope}{name}(1.f, 1.f))\n");
            for arguments in [
                "1, 1.f", "1.f, 1LL", "1.f, 1.", "1., 1.f", "1, 1u", "1., 1.",
            ] {
                source += &format!("GIVES(double, {scope}{name}({arguments}))\n");
            }
        }
        for name in "sqrt exp log2 fabs floor sin tgamma".split(' ') {
            source +=
                &format!("GIVES(double, {scope}{name}(1)) GIVES(float, {scope}{name}(1.f))\n");
        }
    }
    source += r#"
        extern "C" __global__ void store(double* out) {
            float x = out[0] + 39;
            out[0] = std::pow(10, x), out[1] = std::fmax(x, 16777217), out[2] = sqrt((int)x + 10);
        }"#;
    let context = compiler()?;
    let compiled = context.compile(source, &CompileOptions::new())?;
    assert_eq!(compiled.log(), "");
    let [power, larger, root] =
        run_for::<f64, 3>(&context.load_compiled(&compiled)?.function("store")?)?;
    assert!((power / 1e39 - 1.0).abs() < 1e-14, "{power}");
    assert_eq!((larger, root), (16_777_217.0, 7.0));
    Ok(())
}

fn each_inclusion_of_assert_looks_at_ndebug() -> TestResult {
    const SOURCE: &str = r#"
        #define NDEBUG
        #include <assert.h>
        __device__ void off(unsigned* out) { assert(*out += 1); }
        #undef NDEBUG
        #include <cassert>
        extern "C" __global__ void store(unsigned* out) { off(out); assert(*out += 20); }"#;
    let (context, new) = (compiler()?, CompileOptions::new);
    for (start, options) in [("", new()), ("#undef NDEBUG", new().option("-DNDEBUG"))] {
        let compiled = context.compile([start, SOURCE].concat(), &options)?;
        assert_eq!(value(&context, &compiled)?, 20);
    }
    Ok(())
}

fn the_types_that_nvcc_brings_along_are_there() -> TestResult {
    let context = compiler()?;
    for start in [
        "#include <cstdlib>\n#define VALUE sizeof(uint) + sizeof(ushort) + 6",
        "#include <cuda_runtime.h>\n#define VALUE sizeof(uint) + sizeof(int64_t)",
        "#if 0\n#include <cuda_runtime.h>\n#endif\ntypedef char int64_t[12];\n#define VALUE sizeof(int64_t)",
    ] {
        let compiled = compile_with_nvidias_headers(&context, &format!("{start}\n{STORE}"))?;
        assert_eq!(value(&context, &compiled)?, 12);
    }
    Ok(())
}
