//! Arithmetic, bit for bit where it is specified, and closely where it is approximate.

use super::{check, load};
use cuda_safe::{CompileOptions, LaunchConfig};
use cuda_safe_tests::{TestResult, tests};

tests![
    exact_arithmetic_gives_the_bits_that_a_gpu_gave.any_release(),
    approximate_functions_are_close.any_release(),
    dot_products_compile_with_every_nvrtc,
];

const THREADS: usize = 1024;

/// Words at the edges of the integers and of each kind of float.
const EDGES: [u32; 16] = [
    0,
    1,
    0x8000_0000,
    0xffff_ffff,
    0x7fff_ffff,
    0x7f80_0000,
    0xff80_8000,
    0x3f80_3c00,
    0x7c00_fc00,
    0x7bff_0001,
    0x0001_8001,
    0x7f7f_ffff,
    0x7ff0_0000,
    0x3c00_3f80,
    0x807f_80ff,
    0x0000_0020,
];

/// A step of a simple hash. The recorded digests depend on it, so it must not come from a crate that may change.
fn mix(state: u64, value: u64) -> u64 {
    let product = (state ^ value)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

/// Three operands for each thread. Every fourth thread has edges, and between them they have every pair.
fn operands() -> Vec<u64> {
    let operand = |index: usize| {
        let (thread, random) = (index / 3, mix(mix(0, index as u64), 0));
        let edge = [thread / 4 % 16, thread / 64, random as usize % 16][index % 3];
        if thread % 4 == 3 {
            u64::from(EDGES[edge]) << 32
        } else {
            random
        }
    };
    (0..3 * THREADS).map(operand).collect()
}

/// The bits of each expression for each thread.
fn evaluate<'a>(expressions: impl Iterator<Item = &'a str>) -> TestResult<Vec<u64>> {
    let statements: Vec<_> = expressions
        .map(|each| format!("*out = bits({each}); out += {THREADS};\n"))
        .collect();
    let source = format!(
        "{}\nextern \"C\" __global__ void __launch_bounds__({THREADS}) all(const Bits* in, Bits* out) {{
            in += 3 * threadIdx.x; out += threadIdx.x; OPERANDS\n{} }}",
        include_str!("arithmetic.cuh"),
        statements.concat()
    );
    let module = load(&source, &CompileOptions::new())?;
    let stream = module.context().new_stream()?;
    let (operands, mut out) = (
        stream.upload(&operands())?,
        stream.zeroed::<u64>(statements.len() * THREADS)?,
    );
    let config = LaunchConfig::new(1, THREADS as u32);
    // SAFETY: each thread reads its three operands, and writes its word of each statement's part.
    unsafe { stream.launch(&module.function("all")?, config, (&operands, &mut out)) }?;
    Ok(stream.download(&out)?)
}

fn exact_arithmetic_gives_the_bits_that_a_gpu_gave() -> TestResult {
    let lines = include_str!("arithmetic.txt")
        .lines()
        .filter(|line| !line.starts_with('#'));
    let lines: Vec<_> = lines.filter_map(|line| line.split_once(' ')).collect();
    let results = evaluate(lines.iter().map(|line| line.1))?;
    let mut wrong = 0;
    for ((recorded, expression), values) in lines.iter().zip(results.chunks(THREADS)) {
        let digest = format!("{:08x}", values.iter().copied().fold(0, mix) >> 32);
        if digest != *recorded {
            println!("{digest} {expression} gave {values:x?}");
            wrong += 1;
        }
    }
    assert_eq!(wrong, 0, "the operands are {:x?}", operands());
    Ok(())
}

/// An expression of `s`, what it approximates, and the relative error that it may have.
type Approximation = (&'static str, fn(f64) -> f64, f64);

const APPROXIMATIONS: &[Approximation] = &[
    ("pow(s, 2.5)", |s| s.powf(2.5), 1e-15),
    ("exp(s) + log(s)", |s| s.exp() + s.ln(), 1e-14),
    ("sin(s * 1e20) + 2", |s| (s * 1e20).sin() + 2.0, 1e-15),
    (
        "cbrt(s) * atan2(s, 3.0)",
        |s| s.cbrt() * s.atan2(3.0),
        1e-15,
    ),
    (
        "rsqrt(s) + fmod(s, 0.375)",
        |s| s.sqrt().recip() + s % 0.375,
        1e-15,
    ),
    ("tgamma(s + 1) / tgamma(s)", |s| s, 1e-14),
    ("erf(s) + erfc(s)", |_| 1.0, 1e-15),
    ("powf(s, 1.5f) + tanhf(s)", |s| s.powf(1.5) + s.tanh(), 1e-6),
    (
        "cosf(s * 1048576) + 2",
        |s| (s * 1_048_576.0).cos() + 2.0,
        1e-6,
    ),
    (
        "__expf(s) + __fdividef(1, s)",
        |s| s.exp() + s.recip(),
        1e-5,
    ),
    ("float(hexp(__half(s)))", f64::exp, 2e-3),
    (
        "float(hsqrt(__half(s))) + float(hrcp(__half(s)))",
        |s| s.sqrt() + s.recip(),
        2e-3,
    ),
    ("float(h2exp2(__float2half2_rn(s)).y)", f64::exp2, 2e-3),
    (
        "float(hlog(__half(s + 2))) + float(hsin(__half(s)))",
        |s| (s + 2.0).ln() + s.sin(),
        5e-3,
    ),
    ("float(__hdiv(__half(1.0f), __half(s)))", f64::recip, 2e-3),
    ("float(hexp(__nv_bfloat16(s)))", f64::exp, 1e-2),
];

fn approximate_functions_are_close() -> TestResult {
    // Every type holds these values of `s` exactly.
    let wrap = |each: &Approximation| {
        format!(
            "[](double s) -> double {{ return {}; }}((threadIdx.x % 64 + 8) / 8.0)",
            each.0
        )
    };
    let expressions: Vec<_> = APPROXIMATIONS.iter().map(wrap).collect();
    let results = evaluate(expressions.iter().map(String::as_str))?;
    for ((expression, function, error), values) in
        APPROXIMATIONS.iter().zip(results.chunks(THREADS))
    {
        for (eighths, &bits) in (8..72).zip(values) {
            let s = f64::from(eighths) / 8.0;
            let (got, wanted) = (f64::from_bits(bits), function(s));
            assert!(
                (got / wanted - 1.0).abs() <= *error,
                "{expression} is {got} for {s}, not {wanted}"
            );
        }
    }
    Ok(())
}

fn dot_products_compile_with_every_nvrtc() -> TestResult {
    const SOURCE: &str = r#"extern "C" __global__ void dots(unsigned* out) {
        unsigned t = out[threadIdx.x];
        int sum = __dp4a(make_char4(-1, 2, 3, t), make_char4(5, -1, 1, -2), 1000);
        sum = __dp2a_lo(make_short2(t, -300), make_char4(3, 1, 9, 9), sum);
        out[t] = __dp2a_hi(t + 0x20000, 0x05ff0909u, __dp4a(t * 0x01010101, 0x04030201u, unsigned(sum)));
    } // The last line has no end."#;
    let as_ptx = load(SOURCE, &CompileOptions::new())?;
    let context = as_ptx.context();
    let assembled = context.load_compiled(&context.compile(SOURCE, &CompileOptions::new())?)?;
    for module in [&as_ptx, &assembled] {
        check(module, "dots", LaunchConfig::new(1, 32), |t| 706 + 266 * t)?;
    }
    Ok(())
}
