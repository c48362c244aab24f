//! Kernels as people write them. A GPU passes the same tests, and so checks the simulator's interpreter.

mod arithmetic;
mod calls;
mod cooperation;
mod gaps;

use super::compiling::compiler;
use cuda_safe::{CompileOptions, LaunchConfig, Module};
use cuda_safe_tests::{TestResult, skip};

cuda_safe_tests::suite![arithmetic, calls, cooperation, gaps];

fn load(source: &str, options: &CompileOptions) -> TestResult<Module> {
    let context = compiler()?;
    if context.device().compute_capability()? < (9, 0) {
        skip!("needs compute capability 9.0");
    }
    // With PTX alone, a GPU runs the very text that the simulator would. NVRTC 11.8 can also crash in
    // assembling the arithmetic.
    let options = options.clone().option("-arch=compute_90");
    Ok(context.load_compiled(&context.compile(source, &options)?)?)
}

/// The words of a buffer, of which each holds its index at first.
const WORDS: u32 = 4096;

/// Runs a kernel that takes the buffer, and checks each thread's word against `expected` of its index.
#[track_caller]
fn check(
    module: &Module,
    name: &str,
    config: LaunchConfig,
    expected: impl Fn(u32) -> u32,
) -> TestResult {
    let stream = module.context().new_stream()?;
    let mut words = stream.upload(&Vec::from_iter(0..WORDS))?;
    // SAFETY: each of these kernels takes one pointer, and stays within `WORDS`.
    unsafe { stream.launch(&module.function(name)?, config, (&mut words,)) }?;
    let threads = config.grid()[0] * config.block()[0];
    let expected: Vec<_> = (0..threads).map(expected).collect();
    assert_eq!(
        stream.download(&words)?[..expected.len()],
        expected,
        "{name}"
    );
    Ok(())
}
