//! The cache of compiled code.

use super::compiling::{compiler, run_for};
use super::including::{STORE, value};
use super::naming::TEMPLATES;
use super::support::Scratch;
use cuda_safe::CompileOptions;
use cuda_safe_tests::{TestResult, child, tests};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};
use std::{env, fs};

tests![
    a_hit_is_the_same_as_a_compilation,
    any_change_to_the_input_is_a_miss.any_release(),
    a_header_that_appears_earlier_in_the_search_is_a_miss.any_release(),
    an_include_of_a_macro_is_never_stale.any_release(),
    nor_is_any_other_include_that_is_hard_to_follow.any_release(),
    a_header_that_a_hidden_test_finds_is_never_missed.any_release(),
    an_option_that_changes_the_search_is_never_stale
        .isolated()
        .any_release(),
    a_damaged_entry_is_a_miss_and_is_mended.any_release(),
    the_entries_used_longest_ago_make_room.any_release(),
    a_folder_that_cannot_be_written_only_costs_time.any_release(),
    processes_share_a_folder.any_release(),
    compiles_into_a_shared_folder.scenario(),
];

const ROOMY: u64 = 1 << 30;

fn source(number: u32) -> String {
    format!("#define VALUE {number}\n{STORE}")
}

fn entries(folder: &Path) -> TestResult<Vec<PathBuf>> {
    let files = fs::read_dir(folder)?.map(|file| Ok(file?.path()));
    files.collect()
}

fn a_hit_is_the_same_as_a_compilation() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let options = CompileOptions::new()
        .instantiate("put<int, 8>")
        .cache(scratch.0.join("new/cache"), ROOMY);
    let source = format!("#warning kept\n{TEMPLATES}");
    let (first, second) = (
        context.compile(&source, &options)?,
        context.compile(&source, &options)?,
    );
    assert!(!first.is_from_cache() && second.is_from_cache() && second.log().contains("kept"));
    assert!(
        (first.ptx(), first.cubin(), first.log()) == (second.ptx(), second.cubin(), second.log())
    );
    assert_eq!(
        run_for::<i32, 1>(&context.load_compiled(&second)?.function("put<int, 8>")?)?,
        [4]
    );
    Ok(())
}

fn any_change_to_the_input_is_a_miss() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let main = |sum: &str| {
        scratch.write(
            "main.cu",
            format!("#include \"a/outer.h\"\n#define VALUE {sum}\n{STORE}"),
        )
    };
    let file = main("INNER + FIRST + OPTION + GIVEN")?;
    scratch.write("a/outer.h", "#include \"inner.h\"\n#include <given.h>")?;
    let inner = scratch.write("a/inner.h", "#define INNER 1")?;
    let first = scratch.write("first.h", "#define FIRST 10")?;
    let options = |option: u32, given: u32| {
        CompileOptions::new()
            .cache(scratch.0.join("cache"), ROOMY)
            .option(format!("--pre-include={}", first.display()))
            .option(format!("-DOPTION={option}"))
            .header("given.h", format!("#define GIVEN {given}"))
    };
    let misses_once = |options: CompileOptions, expected: u32| -> TestResult {
        for is_hit in [false, true] {
            let compiled = context.compile_file(&file, &options)?;
            assert_eq!(
                (compiled.is_from_cache(), value(&context, &compiled)?),
                (is_hit, expected)
            );
        }
        Ok(())
    };
    misses_once(options(100, 1000), 1111)?;
    misses_once(options(200, 1000), 1211)?;
    misses_once(options(100, 2000), 2111)?;
    misses_once(options(100, 1000).option("-arch=compute_75"), 1111)?;
    misses_once(options(100, 1000).instantiate("store"), 1111)?;
    // Neither its size nor its time gives this change away.
    let time = inner.metadata()?.modified()?;
    fs::write(&inner, "#define INNER 2")?;
    fs::File::options()
        .write(true)
        .open(&inner)?
        .set_modified(time)?;
    misses_once(options(100, 1000), 1112)?;
    fs::write(&first, "#define FIRST 20")?;
    misses_once(options(100, 1000), 1122)?;
    main("INNER")?;
    misses_once(options(100, 1000), 2)
}

fn a_header_that_appears_earlier_in_the_search_is_a_miss() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let options = CompileOptions::new()
        .cache(scratch.0.join("cache"), ROOMY)
        .include_dir(scratch.0.join("early"))
        .include_dir(scratch.0.join("late"));
    let source = format!("#include <limits.h>\n#define VALUE CHAR_BIT\n{STORE}");
    assert_eq!(value(&context, &context.compile(&source, &options)?)?, 8);
    for (file, number) in [("late/limits.h", 9), ("early/limits.h", 10)] {
        scratch.write(file, format!("#define CHAR_BIT {number}"))?;
        assert_eq!(
            value(&context, &context.compile(&source, &options)?)?,
            number
        );
    }
    Ok(())
}

fn an_include_of_a_macro_is_never_stale() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let options = CompileOptions::new().cache(scratch.0.join("cache"), ROOMY);
    let file = scratch.write(
        "main.cu",
        format!("#define TEXT(x) #x\n#include TEXT(value.h)\n{STORE}"),
    )?;
    for number in [1, 2] {
        scratch.write("value.h", format!("#define VALUE {number}"))?;
        assert_eq!(
            value(&context, &context.compile_file(&file, &options)?)?,
            number
        );
    }
    Ok(())
}

fn nor_is_any_other_include_that_is_hard_to_follow() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let options = CompileOptions::new()
        .cache(scratch.0.join("cache"), ROOMY)
        .include_dir(scratch.0.join("early"))
        .include_dir(scratch.0.join("late"));
    scratch.write("early/next.h", "#include_next <next.h>")?;
    for (include, file) in [
        ("#include <next.h>", "late/next.h"),
        ("%:include <digraph.h>", "late/digraph.h"),
        ("#inc\\\nlude <split.h>", "late/split.h"),
        ("/* *\\\n/\n#include <after.h>\n/**/", "late/after.h"),
        ("// /\\\n*\n/\\\n/ /*\n#include <below.h>", "late/below.h"),
    ] {
        for number in [1, 2] {
            scratch.write(file, format!("#define VALUE {number}"))?;
            let compiled = context.compile(format!("{include}\n{STORE}"), &options)?;
            assert_eq!(value(&context, &compiled)?, number, "{include}");
        }
    }
    Ok(())
}

fn a_damaged_entry_is_a_miss_and_is_mended() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let [mine, other] = ["mine", "other"].map(|name| scratch.0.join(name));
    context.compile(source(2), &CompileOptions::new().cache(&other, ROOMY))?;
    let options = CompileOptions::new().cache(&mine, ROOMY);
    context.compile(source(1), &options)?;
    let entry = &entries(&mine)?[0];
    let whole = fs::read(entry)?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let (cut, longer) = (
        whole[..whole.len() - 1].to_vec(),
        [&whole[..], &[0; 8]].concat(),
    );
    for damaged in [
        Vec::new(),
        cut,
        longer,
        flipped,
        fs::read(&entries(&other)?[0])?,
    ] {
        fs::write(entry, damaged)?;
        let compiled = context.compile(source(1), &options)?;
        assert_eq!(
            (compiled.is_from_cache(), value(&context, &compiled)?),
            (false, 1)
        );
        assert!(context.compile(source(1), &options)?.is_from_cache());
    }
    Ok(())
}

fn the_entries_used_longest_ago_make_room() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let is_hit = |number, limit| -> TestResult<bool> {
        let options = CompileOptions::new().cache(&scratch.0, limit);
        Ok(context.compile(source(number), &options)?.is_from_cache())
    };
    assert!(!is_hit(1, ROOMY)? && !is_hit(2, ROOMY)?);
    let mut limit = 100;
    for entry in entries(&scratch.0)? {
        limit += entry.metadata()?.len();
        let yesterday = SystemTime::now() - Duration::from_secs(86_400);
        fs::File::options()
            .write(true)
            .open(entry)?
            .set_modified(yesterday)?;
    }
    let bystander = scratch.write("notes.txt", vec![0; 1 << 20])?;
    assert!(is_hit(1, limit)? && !is_hit(3, limit)?);
    assert_eq!(entries(&scratch.0)?.len(), 3);
    assert!(is_hit(1, limit)? && is_hit(3, limit)? && !is_hit(2, limit)?);
    assert!(!is_hit(4, 100)?);
    assert_eq!(entries(&scratch.0)?, [bystander]);
    Ok(())
}

fn a_folder_that_cannot_be_written_only_costs_time() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let options = CompileOptions::new().cache(scratch.write("a file", "")?, ROOMY);
    assert_eq!(value(&context, &context.compile(source(5), &options)?)?, 5);
    Ok(())
}

const FOLDER: &str = "CUDA_SAFE_TEST_CACHE";

fn processes_share_a_folder() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let start = |()| {
        let mut process = child(compiles_into_a_shared_folder);
        process
            .env(FOLDER, &scratch.0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    for process in [(); 3].map(start) {
        let output = process?.wait_with_output()?;
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(entries(&scratch.0)?.len(), 3);
    let options = CompileOptions::new().cache(&scratch.0, ROOMY);
    assert!(context.compile(source(2), &options)?.is_from_cache());
    Ok(())
}

fn compiles_into_a_shared_folder() -> TestResult {
    let (context, options) = (
        compiler()?,
        CompileOptions::new().cache(env::var(FOLDER)?, ROOMY),
    );
    for number in [0, 1, 2, 0, 1, 2] {
        assert_eq!(
            value(&context, &context.compile(source(number), &options)?)?,
            number
        );
    }
    Ok(())
}

fn a_header_that_a_hidden_test_finds_is_never_missed() -> TestResult {
    let (context, new) = (compiler()?, CompileOptions::new);
    for (test, options) in [
        ("#define HAS __has_include\n#if HAS(\"x.h\")", new()),
        ("#if HAS(\"x.h\")", new().option("-DHAS=__has_include")),
        ("#if __has_\\\ninclude(\"x.h\")", new()),
        (
            "#define CAT(a, b) a##b\n#if CAT(__has_, include)(\"x.h\")",
            new(),
        ),
        ("#include \"sub/has.h\"\n#if HAS", new()),
    ] {
        let scratch = Scratch::new()?;
        scratch.write("sub/has.h", "#define HAS __has_include(\"x.h\")")?;
        let source = format!("{test}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{STORE}");
        let file = scratch.write("main.cu", source)?;
        let options = options.cache(scratch.0.join("cache"), ROOMY);
        for number in [1, 2] {
            let compiled = context.compile_file(&file, &options)?;
            assert_eq!(value(&context, &compiled)?, number, "{test}");
            scratch.write("x.h", "")?;
        }
    }
    Ok(())
}

fn an_option_that_changes_the_search_is_never_stale() -> TestResult {
    let (context, scratch) = (compiler()?, Scratch::new()?);
    let before = env::current_dir()?;
    env::set_current_dir(&scratch.0)?;
    let new = || CompileOptions::new().cache("cache", ROOMY);
    for (start, options, file) in [
        (
            "",
            new().option("-no-source-include").option("-include=a.h"),
            "a.h",
        ),
        ("", new().option("-include=b\"c.h"), "b\"c.h"),
        ("#include <d.h>", new().include_dir("blank "), "blank /d.h"),
        (
            "??=include \"e.h\"",
            new().option("-std=c++14").option("-w"),
            "e.h",
        ),
    ] {
        for number in [1, 2] {
            scratch.write(file, format!("#define VALUE {number}"))?;
            let compiled = context.compile(format!("{start}\n{STORE}"), &options)?;
            assert_eq!(value(&context, &compiled)?, number, "{file}");
        }
    }
    Ok(env::set_current_dir(before)?)
}
