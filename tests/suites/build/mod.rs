//! The suite `build`: kernels that are built with the crate, and their methods.
//!
//! The modules in `generated` are committed, so that the methods also run where there is no Rust compiler.

mod compiling;
mod methods;
mod refusals;
mod structs;

mod kinds {
    include!("generated/kinds.rs");
}

cuda_safe_tests::suite![compiling, methods, refusals, structs];

/// Returns a stream of the primary context, and the kernels of `kinds.cu`.
fn kernels() -> cuda_safe::Result<(cuda_safe::Stream, kinds::Kernels)> {
    let gpu = crate::common::Gpu::primary()?;
    // SAFETY: those with safe methods index only spans, views, and shared memory of the size that is declared.
    Ok((gpu.stream, unsafe { kinds::Kernels::load(&gpu.context) }?))
}

/// Returns the message of a call that must fail.
fn refusal<T, E: ToString>(result: Result<T, E>) -> String {
    result.err().expect("it is refused").to_string()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
