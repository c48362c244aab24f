//! A first kernel: `y = a * x + y` on the GPU. Its source is `kernels/axpy.cu`.

use cuda_safe::{Device, Result};

// With a build script, this is `cuda_safe::include_kernels!(axpy)`. The examples have its output committed.
mod axpy {
    include!("kernels/generated/axpy.rs");
}

/// Runs the example.
pub fn main() -> Result<()> {
    let device = Device::get(0)?;
    let context = device.primary_context()?;
    let stream = context.new_stream()?;
    // SAFETY: the kernel indexes only its spans, which check each index.
    let kernels = unsafe { axpy::Kernels::load(&context) }?;

    let n = 1000;
    let counting: Vec<f32> = (0..n).map(|i| i as f32).collect();
    let x = stream.upload(&counting)?;
    let mut y = stream.upload(&vec![1.0; n])?;

    // A thread for each of the `n` elements.
    kernels.axpy(&stream, n, &mut y, &x, 2.0)?;

    // A download waits for the kernel.
    let result = stream.download(&y)?;
    let expected: Vec<f32> = counting.iter().map(|x| 2.0 * x + 1.0).collect();
    assert_eq!(result, expected);
    println!("{:?} and so on, from {}", &result[..4], device.name()?);
    Ok(())
}
