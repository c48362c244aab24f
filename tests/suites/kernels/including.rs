//! Source files, and the headers that they include.

use super::compiling::{compiler, run_for};
use super::support::Scratch;
use crate::common::assert_refused;
use cuda_safe::{CompileOptions, Compiled, Context, Error};
use cuda_safe_tests::{TestResult, skip, tests};

tests![
    nvidias_headers_need_no_set_up,
    the_standard_headers_have_the_hosts_values.any_release(),
    the_standard_headers_agree_with_libcudacxx.any_release(),
    the_users_own_standard_header_wins.any_release(),
    a_missing_header_says_how_to_supply_it,
    a_file_includes_relative_to_each_includer.any_release(),
    files_compile_however_they_were_saved.any_release(),
    a_converted_first_header_hides_no_namesake.any_release(),
    a_deep_source_compiles_on_a_small_stack
        .isolated()
        .any_release(),
    a_files_errors_name_it_and_the_line.any_release(),
];

/// Stores `VALUE`.
pub(super) const STORE: &str =
    "extern \"C\" __global__ void store(unsigned* out) { *out = VALUE; }\n";

/// Returns what a program with `STORE` stores. It must have compiled without a warning.
pub(super) fn value(context: &Context, compiled: &Compiled) -> TestResult<u32> {
    assert_eq!(compiled.log(), "");
    let [value] = run_for(&context.load_compiled(compiled)?.function("store")?)?;
    Ok(value)
}

fn compile_with_nvidias_headers(context: &Context, source: &str) -> TestResult<Compiled> {
    match context.compile(source, &CompileOptions::new()) {
        Err(error)
            if error
                .to_string()
                .contains("NVIDIA's headers were not found") =>
        {
            // The NVRTC that xtask fetches has them.
            let named = std::env::var("CUDA_SAFE_NVRTC").unwrap_or_default();
            assert!(!named.contains("nvrtc-and-headers"), "{error}");
            skip!("needs NVIDIA's headers")
        }
        compiled => Ok(compiled?),
    }
}

fn nvidias_headers_need_no_set_up() -> TestResult {
    let context = compiler()?;
    let source = format!(
        "#include <stdint.h>\n#include <cuda_fp16.h>\n#include <cuda_pipeline.h>\n\
         #define VALUE sizeof(__half2) + sizeof(uint64_t)\n{STORE}"
    );
    assert_eq!(
        value(&context, &compile_with_nvidias_headers(&context, &source)?)?,
        12
    );
    Ok(())
}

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

fn a_missing_header_says_how_to_supply_it() -> TestResult {
    let context = compiler()?;
    for (name, remedy) in [
        (
            "\"mine.h\"",
            ["\"mine.h\" was not found", "CompileOptions::header"],
        ),
        (
            "<type_traits>",
            ["no C++ library", "<cuda/std/type_traits>"],
        ),
        ("<cuda_fp1.h>", ["CUDA_HOME", "nvidia-cuda-runtime"]),
    ] {
        let failed = context.compile(format!("#include {name}"), &CompileOptions::new());
        assert_refused(
            failed,
            &[remedy[0], remedy[1], "CompileOptions::include_dir"],
        );
    }
    Ok(())
}

fn a_file_includes_relative_to_each_includer() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    scratch.write("src/n.h", "#define ONES 1")?;
    scratch.write("lib/n.h", "#define TENS 20")?;
    scratch.write(
        "lib/all.h",
        "#pragma once\n#include \"../lib/all.h\"\n#include \"n.h\"",
    )?;
    let source = "#include \"n.h\"\n#include \"../lib/all.h\"\n#define VALUE TENS + ONES\n";
    let file = scratch.write("src/main.cu", [source, STORE].concat())?;
    assert_eq!(
        value(
            &context,
            &context.compile_file(file, &CompileOptions::new())?
        )?,
        21
    );
    Ok(())
}

fn files_compile_however_they_were_saved() -> TestResult {
    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    }
    let forms: [fn(&str) -> Vec<u8>; 6] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("{text}\x1a\0").into(),
        |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
        |text| text.chars().map(|latin_1| latin_1 as u8).collect(),
    ];
    let (context, scratch) = (compiler()?, Scratch::new()?);
    // A plain file leads to a converted one, which is also reached by another name and leads on.
    scratch.write("plain.h", "#include \"sub/saved.h\"")?;
    scratch.write("sub/tens.h", "#define TENS 20")?;
    for save in forms {
        let once = "#pragma once\n// caf\u{e9}\n#include \"tens.h\"\nenum { ONES = 3 };\n";
        scratch.write("sub/saved.h", save(once))?;
        scratch.write(
            "sub/first.h",
            save("// first\n#define VALUE \\\n TENS + ONES\n"),
        )?;
        let source = format!("// \u{b5}s\n#include \"plain.h\"\n#include <saved.h>\n{STORE}");
        let file = scratch.write("main.cu", save(&source))?;
        let options = CompileOptions::new()
            .include_dir(scratch.0.join("sub"))
            .option("--pre-include=first.h");
        assert_eq!(value(&context, &context.compile_file(file, &options)?)?, 23);
    }
    Ok(())
}

fn a_converted_first_header_hides_no_namesake() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    scratch.write("first/config.h", "\u{feff}#define TENS 20")?;
    scratch.write("config.h", "#define VALUE TENS + 1")?;
    let file = scratch.write("main.cu", format!("#include \"config.h\"\n{STORE}"))?;
    let options = CompileOptions::new()
        .include_dir(scratch.0.join("first"))
        .option("--pre-include=config.h");
    assert_eq!(value(&context, &context.compile_file(file, &options)?)?, 21);
    Ok(())
}

fn a_deep_source_compiles_on_a_small_stack() -> TestResult {
    let context = compiler()?;
    let branches = String::from_iter(
        (1..3000).map(|case| format!("if (x == {case}) return {case} % 7; else ")),
    );
    let source = format!(
        "__device__ int pick(int x) {{ {branches} return 0; }}\n#define VALUE pick(12)\n{STORE}"
    );
    let compile = || context.compile(&source, &CompileOptions::new());
    let compiled = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        thread
            .spawn_scoped(scope, compile)
            .map(|thread| thread.join().unwrap())
    })??;
    assert_eq!(value(&context, &compiled)?, 5);
    Ok(())
}

fn a_files_errors_name_it_and_the_line() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let compile = |file| context.compile_file(file, &CompileOptions::new());
    scratch.write("broken.h", "\u{feff}\r\r#error here")?;
    assert_refused(
        compile(scratch.write("a.cu", "#include \"broken.h\"")?),
        &["broken.h(3)", "here"],
    );
    assert_refused(
        compile(scratch.write("b.cu", "\r\nunknown x;")?),
        &["b.cu(2)"],
    );
    assert_refused(compile(scratch.write("c.cu", "\x7fELF\0\x01")?), &["NUL"]);
    assert_refused(compile("/dev/zero".into()), &["256 MiB"]);
    let absent = compile(scratch.0.join("absent.cu"));
    assert!(matches!(absent, Err(Error::Io { .. })));
    assert_refused(absent, &["absent.cu"]);
    Ok(())
}
