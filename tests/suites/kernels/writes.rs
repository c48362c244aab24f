//! What we say that a kernel writes, against what it writes when it runs.

use super::compiling::compiler;
use super::support::Scratch;
use crate::common::Gpu;
use cuda_safe::{Arg, CompileOptions, Context, LaunchConfig};
use cuda_safe_compile::code::{Access, Ptx, Symbols};
use cuda_safe_tests::{TestResult, count, is_simulated, rng, skip, tests};
use std::io::ErrorKind;
use std::process::Command;
use std::{env, fs, slice};

tests![
    we_say_what_the_kernels_of_nvrtc_write.any_release(),
    we_say_what_the_kernels_of_nvcc_write.any_release(),
];

/// Each kernel can reach these. All have four elements.
const PLACES: [&str; 7] = ["a", "b", "(&v(0))", "s.p", "s.q", "g0", "g1"];

/// Statements that write `W` and no more than read `R`, with how sure we must be of that write. `one` is 1, and `flag` is 0
/// in one run and 1 in another.
const WAYS: [(&str, Access); 19] = [
    ("W[one] += (R[one] & 1) + 1;", Access::Write),
    ("if (flag) W[0] += 1;", Access::Write),
    ("atomicAdd(W + one, (*R & 1) + 1);", Access::Write),
    ("bump(W);", Access::Write),
    ("*step(W, one) += (*step(R, one) & 1) + 1;", Access::Write),
    ("move(Pair{0, W, R});", Access::Write),
    ("move_by_reference(Pair{0, W, R});", Access::Write),
    (
        "*Cursor{W}.next() += (*Cursor{R}.next() & 1) + 1;",
        Access::Write,
    ),
    (
        "{ int *w = W, *r = R; repeat(one, [&](int i) { w[i] += (r[i] & 1) + 1; }); }",
        Access::Write,
    ),
    ("descend(W, one);", Access::Write),
    (
        "for (int* p = W; p != W + one + 1; p++) *p += 1;",
        Access::Write,
    ),
    (
        "for (int* p = R; p != R + one + 1; p++) W[p - R] += (*p & 1) + 1;",
        Access::Write,
    ),
    (
        "{ char *w = (char*)W, *r = (char*)R; for (char* p = r; p != r + one; p++) w[p - r] += (*p & 1) + 1; }",
        Access::Write,
    ),
    ("*(int*)(((size_t)W + 7) & ~(size_t)7) += 1;", Access::Write),
    ("*(flag ? W : X) += 1;", Access::MayWrite),
    (
        "{ int* all[2] = {W, X}; *all[flag] += 1; }",
        Access::Unknown,
    ),
    (
        "{ __shared__ int* volatile kept; kept = W; *kept += 1; }",
        Access::Unknown,
    ),
    (
        "{ void (*volatile f)(int*) = flag ? bump : bump_twice; f(W); }",
        Access::Unknown,
    ),
    (
        "{ Base base; Derived derived; Base* volatile it = flag ? &base : &derived; it->put(W); }",
        Access::Unknown,
    ),
];

/// A random kernel, with the least that we must say of each place.
struct Case {
    body: String,
    least: [Access; PLACES.len()],
}

/// Returns the source of all cases. Each way comes first in one of them.
fn cases() -> (String, Vec<Case>) {
    let (mut rng, mut source) = (rng(), String::from(include_str!("writes.cuh")));
    let cases = Vec::from_iter((0..count(40, 120).max(WAYS.len())).map(|index| {
        let (mut body, mut least) = (String::new(), [Access::None; PLACES.len()]);
        let others = Vec::from_iter((0..rng.usize(..3)).map(|_| rng.usize(..WAYS.len())));
        for (way, access) in [index % WAYS.len()].into_iter().chain(others).map(|way| WAYS[way]) {
            let mut statement = String::from(way);
            for letter in ["W", "X", "R"].into_iter().filter(|letter| way.contains(letter)) {
                let place = rng.usize(..PLACES.len());
                statement = statement.replace(letter, PLACES[place]);
                if letter != "R" {
                    least[place] = least[place].max(access);
                }
            }
            body.push_str(&statement);
        }
        source += &*format!(
            "extern \"C\" __global__ void k{index}(int* a, int* b, View<int, 1> v, Pair s, int one, int flag) {{ {body} }}\n"
        );
        Case { body, least }
    }));
    (source, cases)
}

fn compare(context: &Context, ptx: &str, cases: &[Case], option: &str) -> TestResult {
    let (module, stream) = (context.load_ptx(ptx)?, context.new_stream()?);
    let symbols = Symbols::of_ptx(slice::from_ref(&Ptx::new(ptx)?))?;
    for (index, Case { body, least }) in cases.iter().enumerate() {
        let name = format!("k{index}");
        let mut buffers = Vec::new();
        for _ in 0..5 {
            buffers.push(stream.zeroed::<i32>(4)?);
        }
        let globals = [module.global::<i32>("g0")?, module.global("g1")?];
        let before = [stream.download(&globals[0])?, stream.download(&globals[1])?];
        for flag in [0, 1] {
            let [a, b, v, p, q] = &mut buffers[..] else {
                unreachable!();
            };
            let args = (a, b, v.view_mut([4])?, Arg((0, p, q)), 1, flag);
            // SAFETY: no way goes past the fourth element.
            unsafe { stream.launch(&module.function(&name)?, LaunchConfig::new(1, 1), args) }?;
        }
        let mut is_written = Vec::new();
        for buffer in &buffers {
            is_written.push(stream.download(buffer)? != [0; 4]);
        }
        for (global, before) in globals.iter().zip(before) {
            is_written.push(stream.download(global)? != before);
        }

        let kernel = symbols.kernel(&name, None);
        let parameters = kernel.parameters().unwrap();
        let said = [(0, 0), (1, 0), (2, 0), (3, 8), (3, 16)]
            .map(|(index, offset)| parameters[index].access(offset));
        let of_global = |name| {
            kernel
                .globals()
                .find(|it| it.0 == name)
                .map_or(Access::None, |it| it.1)
        };
        let said = said.into_iter().chain(["g0", "g1"].map(of_global));
        let is_all_followed = !WAYS
            .iter()
            .any(|(way, access)| *access == Access::Unknown && body.contains(&way[..10]));
        for (place, said) in said.enumerate() {
            let allowed = match is_written[place] {
                true => least[place].max(Access::Unknown)..=Access::Write,
                // A global that is only read must not count as written. A parameter is left to its borrow.
                false if is_all_followed && place >= 5 && option != "-G" => {
                    Access::None..=Access::Read
                }
                false => Access::None..=Access::Unknown,
            };
            assert!(
                allowed.contains(&said),
                "{} is {said:?} and not in {allowed:?}, with {option}: {body}",
                PLACES[place]
            );
            assert_eq!(is_written[place], least[place] > Access::None, "{body}");
        }
    }
    Ok(())
}

fn we_say_what_the_kernels_of_nvrtc_write() -> TestResult {
    let (context, (source, cases)) = (compiler()?, cases());
    for option in ["-w", "-G"] {
        let options = CompileOptions::new()
            .option(option)
            .option("-arch=compute_75");
        compare(
            &context,
            context.compile(&source, &options)?.ptx(),
            &cases,
            option,
        )?;
    }
    Ok(())
}

fn we_say_what_the_kernels_of_nvcc_write() -> TestResult {
    let (context, scratch, (source, cases)) = (Gpu::primary()?.context, Scratch::new()?, cases());
    scratch.write(
        "cuda_safe.cuh",
        include_str!("../../../cuda-safe/compile/include/cuda_safe.cuh"),
    )?;
    scratch.write("all.cu", source)?;
    for option in ["-w", "-G"] {
        let mut nvcc = Command::new(env::var_os("CUDA_SAFE_NVCC").unwrap_or("nvcc".into()));
        nvcc.current_dir(&scratch.0)
            .args(["-ptx", "-arch=compute_75", "-I.", option, "all.cu"]);
        match nvcc.status() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                skip!("needs nvcc: set CUDA_SAFE_NVCC")
            }
            status => assert!(status?.success()),
        }
        // The simulator of an older release takes it too.
        let mut ptx = fs::read_to_string(scratch.0.join("all.ptx"))?;
        if is_simulated() {
            let version = format!(".version {}", Ptx::new(&ptx)?.version().unwrap());
            ptx = ptx.replacen(&version, ".version 7.8", 1);
        }
        compare(&context, &ptx, &cases, option)?;
    }
    Ok(())
}
