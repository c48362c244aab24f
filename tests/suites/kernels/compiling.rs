//! NVRTC, and the binary images that NVIDIA's compilers write.

use super::support::{FIXED_BLOCK, Scratch};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{CompileOptions, Compiled, Context, Error, Function, LaunchConfig, Module, Pod};
use cuda_safe_tests::{TestResult, is_simulated, sim, skip, tests};
use std::io::ErrorKind;
use std::process::Command;
use std::{fs, thread};

tests![
    compiled_code_runs_in_any_context_and_from_its_ptx,
    options_headers_and_include_folders_reach_the_compiler,
    the_log_has_warnings_on_success_and_errors_on_failure,
    bad_options_and_texts_are_refused,
    a_virtual_architecture_gives_ptx_alone,
    a_cubin_for_another_gpu_says_what_to_compile_for_and_falls_back_to_ptx,
    threads_compile_at_once,
    too_little_address_space_is_an_error_and_passes
        .sim_only()
        .any_release(),
    the_stack_limit_of_the_process_is_left_alone
        .sim_only()
        .any_release(),
    our_header_indexes_a_view_under_a_covering_launch,
    a_cubin_of_nvrtc_loads_whole_and_is_refused_truncated,
    a_fatbin_of_nvcc_loads_whole_and_is_refused_truncated,
    a_cubin_keeps_the_block_that_its_kernel_requires.real_only(),
    only_unsuitable_code_falls_back_to_ptx.sim_only(),
    a_wrong_path_to_nvrtc_is_an_error_with_no_fallback
        .env("CUDA_SAFE_NVRTC", "/absent/libnvrtc.so"),
    a_library_that_is_not_nvrtc_is_an_error
        .sim_only()
        .env("CUDA_SAFE_NVRTC", "libc.so.6"),
];

/// Shared memory and globals give a cubin the sections that take no room in the file.
const SOURCE: &str = r#"
    #ifndef FACTOR
    #define FACTOR 3
    #endif
    __device__ unsigned zeros[4096];
    __constant__ unsigned factor = FACTOR;
    extern "C" __global__ void scale(unsigned* x, size_t n) {
        __shared__ volatile unsigned staged[8192];
        size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
        if (i >= n) return;
        staged[threadIdx.x] = x[i] + zeros[i];
        x[i] = staged[threadIdx.x] * factor;
    }"#;

fn compile(context: &Context, source: &str, options: &CompileOptions) -> TestResult<Compiled> {
    match context.compile(source, options) {
        Err(Error::NoCompiler(_)) => skip!("needs NVRTC: set CUDA_SAFE_NVRTC"),
        compiled => Ok(compiled?),
    }
}

/// Returns a context, where there is an NVRTC.
pub(super) fn compiler() -> TestResult<Context> {
    let context = Gpu::primary()?.context;
    compile(&context, "", &CompileOptions::new())?;
    Ok(context)
}

/// Runs one thread of a kernel that takes a pointer to `N` zeros, and returns what it leaves there.
pub(super) fn run_for<T: Pod, const N: usize>(kernel: &Function) -> TestResult<[T; N]> {
    let stream = kernel.context().new_stream()?;
    let mut out = stream.zeroed::<[T; N]>(1)?;
    // SAFETY: each kernel that the tests pass stays within those elements.
    unsafe { stream.launch(kernel, LaunchConfig::new(1, 1), (&mut out,)) }?;
    Ok(stream.download(&out)?[0])
}

/// Returns the factor by which a module of `SOURCE` scales.
fn factor(module: &Module) -> TestResult<u32> {
    let (stream, scale) = (module.context().new_stream()?, module.function("scale")?);
    let mut x = stream.upload(&[1u32, 10])?;
    // SAFETY: the kernel stays within the length.
    unsafe { stream.launch(&scale, scale.config_for(2)?, (&mut x, 2usize)) }?;
    let scaled = stream.download(&x)?;
    assert_eq!(scaled[1], 10 * scaled[0]);
    Ok(scaled[0])
}

fn our_header_indexes_a_view_under_a_covering_launch() -> TestResult {
    const NUMBER: &str = r#"
        #include <cuda_safe.cuh>
        extern "C" __global__ void number(View<unsigned, 2> out) {
            unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
            if (y < out.shape[0] && x < out.shape[1]) out(y, x) = 10 * y + x + 1;
        }"#;
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let number = context
        .load_compiled(&compile(&context, NUMBER, &CompileOptions::new())?)?
        .function("number")?;
    let mut out = stream.zeroed::<u32>(3 * 3)?;
    let view = out.view_mut([3, 3])?.slice((1.., ..))?;
    let config = LaunchConfig::covering(view.shape(), [1, 2])?;
    // SAFETY: the kernel writes each element of the view once.
    unsafe { stream.launch(&number, config, (view,)) }?;
    assert_eq!(stream.download(&out)?, [0, 0, 0, 1, 2, 3, 11, 12, 13]);
    Ok(())
}

fn compiled_code_runs_in_any_context_and_from_its_ptx() -> TestResult {
    let (a, b) = (Gpu::primary()?.context, Gpu::second()?.context);
    let saved_on_windows = format!("\u{feff}{}", SOURCE.replace('\n', "\r\n"));
    let compiled = compile(&a, &saved_on_windows, &CompileOptions::new())?;
    assert_eq!(compiled.log(), "");
    for module in [
        a.load_compiled(&compiled)?,
        b.load_compiled(&compiled)?,
        a.load_ptx(compiled.ptx())?,
    ] {
        assert_eq!(factor(&module)?, 3);
    }
    Ok(())
}

fn options_headers_and_include_folders_reach_the_compiler() -> TestResult {
    let (context, scratch) = (Gpu::primary()?.context, Scratch::new()?);
    scratch.write("hundreds.h", "#define HUNDREDS 100")?;
    let options = CompileOptions::new()
        .option("-DONES=4")
        .header("factor.h", "#error replaced below")
        .header("tens.h", "#define TENS 20")
        .header(
            "factor.h",
            "#include <tens.h>\n#include <hundreds.h>\n#define FACTOR HUNDREDS + TENS + ONES",
        )
        .include_dir(&scratch.0);
    let compiled = compile(
        &context,
        &format!("#include \"factor.h\"\n{SOURCE}"),
        &options,
    )?;
    assert_eq!(factor(&context.load_compiled(&compiled)?)?, 124);
    Ok(())
}

fn the_log_has_warnings_on_success_and_errors_on_failure() -> TestResult {
    let (context, options) = (
        Gpu::primary()?.context,
        CompileOptions::new().name("mine.cu"),
    );
    let warned = compile(&context, "__global__ void f() { int idle; }", &options)?;
    assert!(
        warned.log().contains("mine.cu(1)") && warned.log().contains("idle"),
        "{warned:?}"
    );
    let failed = context.compile("\n__global__ void f() { unknown(); }", &options);
    assert!(matches!(failed, Err(Error::Compile { .. })));
    assert_refused(
        failed,
        &["NVRTC_ERROR_COMPILATION", "mine.cu(2)", "unknown"],
    );
    Ok(())
}

fn bad_options_and_texts_are_refused() -> TestResult {
    let (context, new) = (Gpu::primary()?.context, CompileOptions::new);
    compile(&context, "", &new())?;
    for (source, options, cause) in [
        ("", new().option("--frobnicate"), "frobnicate"),
        ("#include <absent.h>", new(), "absent.h"),
        ("ab\0", new(), "the source has a NUL at byte 2"),
        ("", new().option("-D\0"), "an option has a NUL"),
        ("", new().header("a.h", "\0"), "a header has a NUL"),
    ] {
        assert_refused(context.compile(source, &options), &[cause]);
    }
    Ok(())
}

fn a_virtual_architecture_gives_ptx_alone() -> TestResult {
    let context = Gpu::primary()?.context;
    let compiled = compile(
        &context,
        SOURCE,
        &CompileOptions::new().option("-arch=compute_75"),
    )?;
    assert!(compiled.cubin().is_none() && compiled.ptx().contains(".target sm_75"));
    assert_eq!(factor(&context.load_compiled(&compiled)?)?, 3);
    Ok(())
}

fn a_cubin_for_another_gpu_says_what_to_compile_for_and_falls_back_to_ptx() -> TestResult {
    let context = Gpu::primary()?.context;
    let (major, minor) = context.device().compute_capability()?;
    if major < 8 {
        skip!("needs compute capability 8.0");
    }
    let compiled = compile(
        &context,
        SOURCE,
        &CompileOptions::new().option("-arch=sm_75"),
    )?;
    // SAFETY: NVRTC wrote the image.
    let loaded = unsafe { context.load_image(compiled.cubin().unwrap()) };
    assert_refused(loaded, &[&format!("compile for sm_{major}{minor}")]);
    assert_eq!(factor(&context.load_compiled(&compiled)?)?, 3);
    Ok(())
}

fn threads_compile_at_once() -> TestResult {
    let context = &Gpu::primary()?.context;
    let work = |wanted: u32| {
        let options = CompileOptions::new().option(format!("-DFACTOR={wanted}"));
        let compiled = compile(context, SOURCE, &options)?;
        assert_eq!(factor(&context.load_compiled(&compiled)?)?, wanted);
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [5, 6, 7].map(|wanted| scope.spawn(move || work(wanted)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

/// `image` must be what one of NVIDIA's compilers made of `SOURCE` for this GPU.
fn check_image(context: &Context, image: &[u8]) -> TestResult {
    let scratch = Scratch::new()?;
    let (misaligned, file) = ([&[0], image].concat(), scratch.write("image", image)?);
    // SAFETY: a compiler wrote the image, and each argument is that or the start of it.
    let whole = unsafe {
        for len in 4..image.len() {
            assert_refused(context.load_image(&image[..len]), &["truncated"]);
        }
        [
            context.load_image(&misaligned[1..]),
            context.load_image_file(file),
        ]
    };
    for loaded in whole {
        if is_simulated() {
            // The simulator runs no machine code. That it was asked shows that the image was accepted.
            assert_refused(loaded, &["no code for this GPU"]);
        } else {
            assert_eq!(factor(&loaded?)?, 3);
        }
    }
    assert_refused(context.load_ptx(image), &["load_image"]);
    Ok(())
}

fn a_cubin_of_nvrtc_loads_whole_and_is_refused_truncated() -> TestResult {
    let context = Gpu::primary()?.context;
    for options in [
        CompileOptions::new(),
        CompileOptions::new().option("-lineinfo"),
    ] {
        match compile(&context, SOURCE, &options)?.cubin() {
            Some(cubin) => check_image(&context, cubin)?,
            None => skip!("needs an NVRTC that knows this GPU"),
        }
    }
    Ok(())
}

fn a_fatbin_of_nvcc_loads_whole_and_is_refused_truncated() -> TestResult {
    let (context, scratch) = (Gpu::primary()?.context, Scratch::new()?);
    let (major, minor) = context.device().compute_capability()?;
    let (source, fatbin) = (
        scratch.write("scale.cu", SOURCE)?,
        scratch.0.join("scale.fatbin"),
    );
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-fatbin", &format!("-arch=sm_{major}{minor}"), "-o"])
        .args([&fatbin, &source]);
    match nvcc.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => skip!("needs nvcc on PATH"),
        output => {
            let output = output?;
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
    check_image(&context, &fs::read(fatbin)?)
}

fn only_unsuitable_code_falls_back_to_ptx() -> TestResult {
    let context = Gpu::primary()?.context;
    let compiled = compile(&context, SOURCE, &CompileOptions::new())?;
    let code = cuda_sys::CUresult::CUDA_ERROR_UNKNOWN;
    sim().fail_nth_of("cuModuleLoadDataEx", 1, code.0);
    assert!(matches!(
        context.load_compiled(&compiled),
        Err(Error::Driver { .. })
    ));
    Ok(())
}

fn refuses_to_compile(parts: &[&str]) -> TestResult {
    let compiled = Gpu::primary()?
        .context
        .compile(SOURCE, &CompileOptions::new());
    assert!(matches!(compiled, Err(Error::NoCompiler(_))));
    assert_refused(compiled, parts);
    Ok(())
}

fn a_wrong_path_to_nvrtc_is_an_error_with_no_fallback() -> TestResult {
    refuses_to_compile(&["/absent/libnvrtc.so", "CUDA_SAFE_NVRTC"])
}

fn a_library_that_is_not_nvrtc_is_an_error() -> TestResult {
    refuses_to_compile(&["libc.so.6", "lacks nvrtcVersion"])
}

fn a_cubin_keeps_the_block_that_its_kernel_requires() -> TestResult {
    let (context, scratch) = (Gpu::primary()?.context, Scratch::new()?);
    let (major, minor) = context.device().compute_capability()?;
    let (source, cubin) = (
        scratch.write("fixed.ptx", FIXED_BLOCK)?,
        scratch.0.join("fixed.cubin"),
    );
    let arguments = ["-cubin", &format!("-arch=sm_{major}{minor}"), "-o"];
    match Command::new("nvcc")
        .args(arguments)
        .args([&cubin, &source])
        .status()
    {
        Err(error) if error.kind() == ErrorKind::NotFound => skip!("needs nvcc on PATH"),
        status => assert!(status?.success()),
    }
    // SAFETY: nvcc made the image.
    let fixed = unsafe { context.load_image_file(cubin) }?.function("fixed")?;
    assert_eq!(fixed.config_for(1 << 20)?, LaunchConfig::new(1 << 13, 128));
    Ok(())
}

/// Sets the soft limit of one of the process's resources, and returns the old one.
fn set_limit(resource: libc::__rlimit_resource_t, soft: u64) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::getrlimit(resource, &mut limit) }, 0);
    let old = std::mem::replace(&mut limit.rlim_cur, soft);
    // SAFETY: as above.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
    old
}

fn too_little_address_space_is_an_error_and_passes() -> TestResult {
    let context = compiler()?;
    let branches = "if (*x == 1) *x = 2; else ".repeat(2000);
    let deep = format!("__global__ void f(int* x) {{ {branches}; }}");
    let status = fs::read_to_string("/proc/self/status")?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:"));
    let used = size.unwrap().trim_end_matches("kB").trim().parse::<u64>()? << 10;
    // The second is enough for the compiler's stack, and not for its heap.
    for left in [200 << 20, 260 << 20] {
        let old = set_limit(libc::RLIMIT_AS, used + left);
        let compiled = context.compile(&deep, &CompileOptions::new());
        set_limit(libc::RLIMIT_AS, old);
        assert!(matches!(compiled, Err(Error::OutOfMemory { .. })));
    }
    context.compile(SOURCE, &CompileOptions::new())?;
    Ok(())
}

fn the_stack_limit_of_the_process_is_left_alone() -> TestResult {
    const LIMIT: u64 = 4 << 20;
    let context = compiler()?;
    set_limit(libc::RLIMIT_STACK, LIMIT);
    thread::scope(|scope| {
        let compiling = scope.spawn(|| context.compile(SOURCE, &CompileOptions::new()));
        while !compiling.is_finished() {
            assert_eq!(set_limit(libc::RLIMIT_STACK, LIMIT), LIMIT);
            thread::yield_now();
        }
        compiling.join().unwrap()
    })?;
    Ok(())
}
