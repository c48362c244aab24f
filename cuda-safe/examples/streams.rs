//! Works on the two halves of a buffer at once, and reads the whole on a third stream. No event is placed.

use cuda_safe::{Device, Result};

mod axpy {
    include!("kernels/generated/axpy.rs");
}

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    // SAFETY: the kernel indexes only its spans, which check each index.
    let kernels = unsafe { axpy::Kernels::load(&context) }?;
    let workers = [context.new_stream()?, context.new_stream()?];
    let output = context.new_stream()?;

    let half = 512;
    let ones = output.upload(&vec![1.0f32; half])?;
    let mut y = output.zeroed::<f32>(2 * half)?;
    let (low, high) = y.region_mut(..)?.split_at(half)?;

    // Both kernels only read `ones`, and they write different elements, so neither waits for the other.
    kernels.axpy(&workers[0], half, low, &ones, 3.0)?;
    kernels.axpy(&workers[1], half, high, &ones, 4.0)?;

    // This copy reads what both write, so it waits for both, on the GPU. The host goes on.
    let mut result = context.zeroed_pinned::<f32>(2 * half)?;
    output.copy(&mut result, &y)?;

    // Only here does the host wait.
    let result = result.read()?;
    assert_eq!(result[..half], vec![3.0; half]);
    assert_eq!(result[half..], vec![4.0; half]);
    println!("two streams wrote a half each, and a third waited for both");
    Ok(())
}
