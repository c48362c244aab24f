//! Calls of device functions, and of `printf`, `assert` and `malloc`.

use super::{check, load};
use cuda_safe::sys::CUresult;
use cuda_safe::{CompileOptions, Error, LaunchConfig};
use cuda_safe_tests::{TestResult, child, tests};

tests![
    functions_are_called_and_return,
    a_debug_build_gives_the_same,
    printf_and_a_failed_assert_print.faults(),
    prints_and_then_fails.scenario(),
];

const SOURCE: &str = include_str!("calls.cuh");

fn check_all(options: &CompileOptions) -> TestResult {
    let module = load(SOURCE, options)?;
    let check =
        |name, expected: fn(u32) -> u32| check(&module, name, LaunchConfig::new(1, 64), expected);
    check("recursion", |t| [0, 1, 1, 2, 3, 5, 8, 13][t as usize % 8])?;
    check("structs", |t| 1000 * (t % 5 + 1) + 2 * t + 1 - 2 - 300)?;
    check("pointers", |t| t + t % 3 + 102)?;
    check("tables", |t| {
        [2 * t + u32::from(b'b'), t * t + u32::from(b'y')][t as usize % 2] + 7
    })?;
    check("virtuals", |t| if t % 3 == 0 { 0 } else { t * t })?;
    check("barriers", |t| 3 * (63 - (t ^ 1)))?;
    check("heap", |t| t / 2 + 100)?;
    check("cases", |t| {
        [
            8,
            7 * t,
            t ^ 99,
            t + 200,
            1000 / t.max(1),
            t,
            t.reverse_bits(),
            t,
        ][t as usize % 8]
    })
}

fn functions_are_called_and_return() -> TestResult {
    check_all(&CompileOptions::new())
}

fn a_debug_build_gives_the_same() -> TestResult {
    check_all(&CompileOptions::new().option("-G"))
}

fn prints_and_then_fails() -> TestResult {
    let module = load(SOURCE, &CompileOptions::new().name("calls.cu"))?;
    let config = LaunchConfig::new(1, 8);
    check(&module, "prints", config, |t| if t == 1 { 7 } else { t })?;
    let stream = module.context().new_stream()?;
    let mut words = stream.upload(&Vec::from_iter(0..8u32))?;
    // SAFETY: each thread reads its own word.
    unsafe { stream.launch(&module.function("asserts")?, config, (&mut words,)) }?;
    let ended = stream.synchronize();
    assert!(
        matches!(
            ended,
            Err(Error::Fault {
                code: CUresult::CUDA_ERROR_ASSERT,
                ..
            })
        ),
        "{ended:?}"
    );
    Ok(())
}

fn printf_and_a_failed_assert_print() -> TestResult {
    // This skips where the child would.
    load("", &CompileOptions::new())?;
    let output = child(prints_and_then_fails).output()?;
    assert!(output.status.success(), "{output:?}");
    let printed = "<-1     7|ff  |010 4464 -1099511627776 B %>\n\
                   <2.50 1.000000e+10 1e-05   -0.500 xyz|    cu|   2 0x10>\n";
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(printed),
        "{output:?}"
    );
    let failed = format!(
        "calls.cu:{}: void asserts(unsigned int *): block: [0,0,0], thread: [5,0,0] Assertion `out[threadIdx.x] != 5` failed.\n",
        SOURCE.lines().count()
    );
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(&failed),
        "{output:?}"
    );
    Ok(())
}
