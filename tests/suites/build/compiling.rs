//! `Build` itself, with both compilers. xtask runs it from crates outside the workspace too.

use super::{assert_has, refusal};
use crate::common::Gpu;
use cuda_safe::typed::Loaded;
use cuda_safe_compile::{Build, Built, Compiler, Error, KernelFile};
use cuda_safe_tests::{TestResult, driver_is_at_least, is_simulated, skip, tests};
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;

tests![
    nvrtc_gives_code_for_each_architecture.any_release(),
    nvcc_gives_code_for_each_architecture.timeout(120),
    nvcc_gives_the_same_methods_as_nvrtc
        .any_release()
        .timeout(120),
    nvcc_takes_a_file_of_any_name_and_encoding
        .any_release()
        .timeout(120),
    committed_output_is_compiled_again_only_after_a_change.any_release(),
    committed_output_needs_no_compiler
        .any_release()
        .env("CUDA_SAFE_NVRTC", "absent"),
    a_pinned_release_takes_no_other.any_release(),
    a_kernel_that_cannot_be_mapped_says_why_and_leaves_the_others.any_release(),
    a_negative_template_argument_keeps_its_sign_in_the_name.any_release(),
    without_the_checks_no_span_is_safe.any_release(),
    a_struct_must_be_listed_with_all_its_fields.any_release(),
    settings_that_could_be_code_or_lose_a_file_are_refused.any_release(),
];

const PUT: &str = "#include <cuda_safe.cuh>\nextern \"C\" __global__ void put(cuda_safe::Span<int> out) { out[0] = VALUE; }\n";

/// Returns what a build gives, or skips the test if this machine lacks the compiler.
macro_rules! run {
    ($build:expr) => {
        match $build.run() {
            Err(Error::NoCompiler(_)) => skip!("needs nvcc and NVRTC"),
            result => result,
        }
    };
}

/// A folder with sources, and with `out` for the output.
struct Project(TempDir);

impl Project {
    fn with(name: &str, source: impl AsRef<[u8]>) -> std::io::Result<Self> {
        let project = Self(tempfile::tempdir()?);
        fs::write(project.path(name), source).map(|()| project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self) -> KernelFile {
        KernelFile::new(self.path("k.cu"))
    }

    fn build(&self, compiler: Compiler, file: KernelFile) -> Build {
        Build::new()
            .file(file)
            .compiler(compiler)
            .committed(self.path("out"))
    }

    fn output(&self, name: &str) -> std::io::Result<String> {
        fs::read_to_string(self.path("out").join(name))
    }
}

fn gives_code_for_each_architecture(compiler: Compiler) -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let (major, minor) = context.device().compute_capability()?;
    if !((8, 0)..=(9, 0)).contains(&(major, minor)) {
        skip!("needs a GPU that every compiler knows");
    }
    let project = Project::with("k.cu", PUT.replace("VALUE", "__CUDA_ARCH__"))?;
    let own = format!("sm_{major}{minor}");
    run!(
        project
            .build(compiler, project.file())
            .architecture("compute_75")
            .architecture(&own)
    )?;
    let read = |name: &str| fs::read(project.path("out").join(name));
    let [ptx, cubin, old] = [
        &format!("k.{own}.ptx"),
        &format!("k.{own}.cubin"),
        "k.compute_75.ptx",
    ]
    .map(read);
    let (ptx, cubin, old) = (ptx?, cubin?, old?);
    let order =
        format!("\"k.{own}.cubin\")),\n            (include_bytes!(\"k.compute_75.ptx\"), &[]),");
    assert_has(&project.output("k.rs")?, &order);

    // PTX that the driver refuses is passed over. A GPU takes the cubin beside it, which the simulator cannot.
    let too_new = String::from_utf8(ptx.clone())?.replacen(".version ", ".version 9", 1);
    let own = (100 * major + 10 * minor) as i32;
    let with_cubin = if is_simulated() { 750 } else { own };
    for (first, cubin, expected) in [
        (&*ptx, &[][..], own),
        (too_new.as_bytes(), &[], 750),
        (too_new.as_bytes(), &cubin, with_cubin),
    ] {
        // SAFETY: the compiler wrote the cubin, from that PTX but for its version.
        let loaded = unsafe {
            Loaded::new(
                &context,
                &[(first, cubin), (&old, &[])],
                &[("put", None, [false; 3])],
            )
        }?;
        let mut out = stream.zeroed::<i32>(1)?;
        let span = cuda_safe::typed::memory::<cuda_safe::typed::SpanOf<i32>>(&mut out);
        // SAFETY: this is the kernel's parameter.
        unsafe { loaded.launch(0, &stream, 1, (span,)) }?;
        assert_eq!(stream.download(&out)?, [expected]);
    }
    Ok(())
}

fn nvrtc_gives_code_for_each_architecture() -> TestResult {
    gives_code_for_each_architecture(Compiler::Nvrtc)
}

fn nvcc_gives_code_for_each_architecture() -> TestResult {
    if !driver_is_at_least(13, 0) {
        skip!("needs a driver that is as new as nvcc 13.0");
    }
    gives_code_for_each_architecture(Compiler::Nvcc)
}

fn nvcc_gives_the_same_methods_as_nvrtc() -> TestResult {
    let project = Project::with("kinds.cu", include_str!("kinds.cu"))?;
    fs::write(project.path("particles.cu"), include_str!("particles.cu"))?;
    let kinds = (KernelFile::new(project.path("kinds.cu"))
        .instantiate("fill<float, 2>")
        .instantiate("fill<int, 3>"))
    .block("reverse", [8, 1, 1], 32)
    .mark_unsafe("tuned");
    let particles = KernelFile::new(project.path("particles.cu"))
        .map_struct("Step", "super::Step", ["time", "type"])
        .map_struct(
            "physics::Particle",
            "super::Particle",
            ["position", "mass", "last"],
        );
    let Built { warnings, .. } = run!(project.build(Compiler::Nvcc, kinds).file(particles))?;
    assert!(
        matches!(&warnings[..], [only] if only.contains("`unmapped`")),
        "{warnings:#?}"
    );
    let committed = [
        include_str!("generated/kinds.rs"),
        include_str!("generated/particles.rs"),
    ];
    for (name, committed) in ["kinds.rs", "particles.rs"].into_iter().zip(committed) {
        let fresh = project.output(name)?;
        let lines = fresh.lines().zip(committed.lines());
        lines
            .filter(|(line, _)| !line.contains("include_bytes"))
            .for_each(|(a, b)| assert_eq!(a, b));
    }
    Ok(())
}

fn nvcc_takes_a_file_of_any_name_and_encoding() -> TestResult {
    let text = format!("\u{feff}#include \"value.h\"\n{PUT}// \\");
    let name = "it's `a` $HOME, \u{e9}.cu";
    let project = Project::with(
        name,
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    )?;
    fs::write(project.path("value.h"), "#define VALUE 1")?;
    let build = project.build(Compiler::Nvcc, KernelFile::new(project.path(name)));
    assert_eq!(run!(build)?.compiled, ["it_s_a_HOME"]);
    assert_has(&project.output("it_s_a_HOME.rs")?, "pub fn put(");
    fs::write(project.path("value.h"), "#define VALUE 2")?;
    assert_has(&refusal(build.check()), "value.h has changed");
    Ok(())
}

fn committed_output_is_compiled_again_only_after_a_change() -> TestResult {
    let source = format!("#include \"value.h\"\n{PUT}");
    let project = Project::with("k.cu", &source)?;
    fs::write(project.path("value.h"), "#define VALUE 1\n")?;
    let build = project.build(Compiler::Nvrtc, project.file());
    assert_has(&refusal(build.check()), "has not been built");
    assert_eq!(run!(build)?.compiled, ["k"]);
    fs::write(project.path("k.cu"), source.replace('\n', "\r\n"))?;
    assert!(build.run()?.compiled.is_empty());

    for (name, text) in [
        ("value.h", "#define VALUE 2"),
        ("out/k.compute_75.ptx", "edited"),
    ] {
        fs::write(project.path(name), text)?;
        assert_has(
            &refusal(build.check()),
            &format!("{} has changed", name.trim_start_matches("out/")),
        );
        assert_eq!(build.run()?.compiled, ["k"]);
        build.check()?;
    }
    let other = build.architecture("compute_80");
    assert_has(&refusal(other.check()), "the settings have changed");
    other.run()?;
    assert!(project.output("k.compute_75.ptx").is_err());

    fs::write(
        project.path("k.cu"),
        format!("#define NAME \"value.h\"\n#include NAME\n{PUT}"),
    )?;
    assert_has(&refusal(other.run()), "cannot be committed");
    Ok(())
}

fn committed_output_needs_no_compiler() -> TestResult {
    let project = Project::with("particles.cu", include_str!("particles.cu"))?;
    fs::create_dir(project.path("out"))?;
    fs::write(
        project.path("out/particles.rs"),
        include_str!("generated/particles.rs"),
    )?;
    fs::write(
        project.path("out/particles.sha256"),
        include_str!("generated/particles.sha256"),
    )?;
    fs::write(
        project.path("out/particles.compute_50.ptx"),
        include_str!("generated/particles.compute_50.ptx"),
    )?;
    let file = KernelFile::new(project.path("particles.cu"))
        .map_struct("Step", "super::Step", ["time", "type"])
        .map_struct(
            "physics::Particle",
            "super::Particle",
            ["position", "mass", "last"],
        );
    let build = project
        .build(Compiler::Nvrtc, file)
        .release(11, 8)
        .architecture("compute_50");
    assert!(build.run()?.compiled.is_empty());

    fs::write(project.path("particles.cu"), "// edited")?;
    let message = refusal(build.run());
    assert_has(
        &message,
        "particles.cu has changed, and there is no NVRTC of CUDA 11.8",
    );
    assert_has(&message, "pip install");
    Ok(())
}

fn a_pinned_release_takes_no_other() -> TestResult {
    let project = Project::with("k.cu", PUT)?;
    let build = Build::new()
        .file(project.file())
        .release(10, 2)
        .committed(project.path("out"));
    let message = refusal(build.run());
    for part in [
        "no compiler of CUDA 10.2",
        "CUDA_SAFE_NVCC",
        "CUDA_SAFE_NVRTC",
    ] {
        assert_has(&message, part);
    }
    Ok(())
}

fn a_kernel_that_cannot_be_mapped_says_why_and_leaves_the_others() -> TestResult {
    const SOURCE: &str = r#"
        template <class T, int N> struct View { int len; T* data; };
        template <class T> struct Span { T* data; };
        struct Holder { float* data; };
        struct Hidden {};
        __global__ void hidden(Hidden) {}
        #define Hidden 1
        namespace inner { extern "C" __global__ void in_namespace(int) {} }
        __global__ void own_view(View<float, 1>) {}
        __global__ void own_span(Span<float>) {}
        __global__ void holder(Holder) {}
        __global__ void good(int) {}"#;
    let project = Project::with("k.cu", SOURCE)?;
    let file = project.file().map_struct("Holder", "Holder", ["data"]);
    let warnings = run!(project.build(Compiler::Nvrtc, file))?
        .warnings
        .join("\n");
    for part in [
        "`hidden` has no method",
        "declare it outside any namespace",
        "not the one of <cuda_safe.cuh>",
        "`Span<float>` has no Rust type",
        "in its field `data`, `float*` is not plain data",
    ] {
        assert_has(&warnings, part);
    }
    let rust = project.output("k.rs")?;
    assert_eq!(
        (
            rust.matches("pub fn ").count(),
            rust.contains("pub fn good(")
        ),
        (1, true)
    );
    Ok(())
}

fn a_negative_template_argument_keeps_its_sign_in_the_name() -> TestResult {
    let project = Project::with("k.cu", "template <int By> __global__ void shift() {}\n")?;
    let file = project.file().instantiate("shift<-1>");
    run!(project.build(Compiler::Nvrtc, file))?;
    assert_has(&project.output("k.rs")?, "fn shift_minus_1(");
    Ok(())
}

fn without_the_checks_no_span_is_safe() -> TestResult {
    // What counts is the macro at the time of the #include.
    let project = Project::with("k.cu", format!("{PUT}#undef CUDA_SAFE_UNCHECKED"))?;
    let build = project
        .build(Compiler::Nvrtc, project.file())
        .option("-DVALUE=1");
    run!(build.option("-DCUDA_SAFE_UNCHECKED"))?;
    assert_has(&project.output("k.rs")?, "pub unsafe fn put(");
    assert!(!project.output("k.compute_75.ptx")?.contains("trap"));
    Ok(())
}

fn a_struct_must_be_listed_with_all_its_fields() -> TestResult {
    let project = Project::with(
        "k.cu",
        "struct S { int len; float* data; }; __global__ void k(S) {}",
    )?;
    let file = project.file().map_struct("S", "S", ["len"]);
    assert_has(
        &refusal(run!(project.build(Compiler::Nvrtc, file))),
        "with all its fields",
    );
    Ok(())
}

fn settings_that_could_be_code_or_lose_a_file_are_refused() -> TestResult {
    let project = Project::with("k.cu", PUT.replace("VALUE", "1"))?;
    let build = |file| project.build(Compiler::Nvrtc, file);
    for (build, part) in [
        (build(project.file().module("a-b")), "a name for a module"),
        (
            build(project.file().instantiate("f<int>; // ")),
            "the name of a kernel",
        ),
        (
            build(project.file().map_struct("S", "S\"", ["a"])),
            "the name of a Rust type",
        ),
        (
            build(project.file().map_struct("S", "S", ["a", "a"])),
            "a further field",
        ),
        (
            build(project.file().block("put", [0, 1, 1], 0)),
            "1 to 1,024 threads",
        ),
        (
            build(project.file()).file("other/k.cu"),
            "two files would be the module `k`",
        ),
        (
            build(project.file()).architecture("90"),
            "not an architecture",
        ),
        (
            build(KernelFile::new(project.path("absent.cu"))),
            "absent.cu",
        ),
    ] {
        assert_has(&refusal(build.run()), part);
    }
    assert_has(
        &refusal(run!(build(project.file().mark_unsafe("putt")))),
        "no method \"putt\"; it has: put",
    );
    assert_eq!(
        build(project.file().module("loop")).run()?.compiled,
        ["loop_"]
    );
    fs::write(project.path("out/k.rs"), "// mine")?;
    assert_has(&refusal(build(project.file()).run()), "would be lost");
    assert_eq!(project.output("k.rs")?, "// mine");
    Ok(())
}
