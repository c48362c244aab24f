//! Source files, and the headers that they include.

use super::compiling::{compiler, run_for};
use super::support::Scratch;
use crate::common::assert_refused;
use cuda_safe::{CompileOptions, Compiled, Context, Error};
use cuda_safe_tests::{TestResult, skip, tests};

tests![
    nvidias_headers_need_no_set_up,
    a_missing_header_says_how_to_supply_it,
    a_file_includes_relative_to_each_includer.any_release(),
    files_compile_however_they_were_saved.any_release(),
    a_converted_first_header_hides_no_namesake.any_release(),
    a_deep_source_compiles_on_a_small_stack
        .isolated()
        .any_release(),
    a_files_errors_name_it_and_the_line.any_release(),
    a_text_compiles_as_its_file_would.any_release(),
    a_converted_header_is_found_whatever_its_folder_is_called.any_release(),
    a_header_above_the_limit_is_refused_unread_where_it_is_reached.any_release(),
    host_code_is_refused_in_a_few_lines.any_release(),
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

pub(super) fn compile_with_nvidias_headers(
    context: &Context,
    source: &str,
) -> TestResult<Compiled> {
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

fn a_text_compiles_as_its_file_would() -> TestResult {
    let context = compiler()?;
    let options =
        CompileOptions::new().header("a.h", "\u{feff}// old\r#undef ONES\r#define ONES 3\r\x1a");
    let source =
        format!("#define ONES 1\n#include <a.h>\n// old\r#define VALUE 20 + ONES\n{STORE}");
    assert_eq!(value(&context, &context.compile(source, &options)?)?, 23);
    Ok(())
}

fn a_converted_header_is_found_whatever_its_folder_is_called() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    for folder in ["5\" disk", "\"a\" -> b", "two\nlines", "caf\u{e9}"] {
        let write = |name, text: &str| scratch.write(&format!("{folder}/{name}"), text);
        write("tens.h", "#define TENS 20")?;
        write(
            "marked.h",
            "\u{feff}#if __has_include(\"tens.h\")\n#include \"tens.h\"\n#endif",
        )?;
        let file = write(
            "main.cu",
            &format!("#include \"marked.h\"\n#define VALUE TENS\n{STORE}"),
        )?;
        let compiled = context.compile_file(file, &CompileOptions::new())?;
        assert_eq!(value(&context, &compiled)?, 20);
    }
    Ok(())
}

fn a_header_above_the_limit_is_refused_unread_where_it_is_reached() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    std::fs::File::create(scratch.0.join("huge.h"))?.set_len((256 << 20) + 1)?;
    let options = CompileOptions::new().include_dir(&scratch.0);
    for (source, option) in [
        ("#include <huge.h>", "-G"),
        ("", "-include=huge.h"),
        ("#include NAME", "-DNAME=\"huge.h\""),
    ] {
        let refused = context.compile(source, &options.clone().option(option));
        assert!(matches!(refused, Err(Error::InvalidArgument(_))));
        assert_refused(refused, &["huge.h", "256 MiB"]);
    }
    context.compile("#if 0\n#include <huge.h>\n#endif", &options)?;
    Ok(())
}

fn host_code_is_refused_in_a_few_lines() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let functions = String::from_iter((0..90).map(|number| format!("void f{number}();\n")));
    let error = context
        .compile(functions, &CompileOptions::new())
        .unwrap_err();
    let message = error.to_string();
    assert!(message.contains("takes no host code") && message.contains("source.cu(1)"));
    assert!(message.len() < 1500, "{message}");
    assert!(matches!(error, Error::Compile { log, .. } if log.contains("source.cu(90)")));

    scratch.write("cub/cub.cuh", "#include <iostream>")?;
    let options = CompileOptions::new().include_dir(&scratch.0);
    let message = context
        .compile("#include <cub/cub.cuh>", &options)
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("block_reduce.cuh") && !message.contains("cuda/std"),
        "{message}"
    );
    assert_refused(
        context.compile("#include <iostream>", &options),
        &["takes no host code"],
    );
    Ok(())
}
