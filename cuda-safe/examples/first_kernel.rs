//! A first kernel: `y = a * x + y` on the GPU. Its source is `kernels/saxpy.cu`.

use cuda_safe::{Device, Result};

/// Runs the example.
pub fn main() -> Result<()> {
    let device = Device::get(0)?;
    let context = device.primary_context()?;
    let stream = context.new_stream()?;
    let module = context.load_ptx(include_str!("kernels/saxpy.ptx"))?;
    let saxpy = module.function("saxpy")?;

    let n = 1000;
    let counting: Vec<f32> = (0..n).map(|i| i as f32).collect();
    let x = stream.upload(&counting)?;
    let mut y = stream.upload(&vec![1.0f32; n])?;

    // SAFETY: the kernel takes (float*, const float*, float, size_t), and both buffers hold `n`.
    unsafe { stream.launch(&saxpy, saxpy.config_for(n)?, (&mut y, &x, 2.0f32, n)) }?;

    // A download waits for the kernel.
    let result = stream.download(&y)?;
    let expected: Vec<f32> = counting.iter().map(|x| 2.0 * x + 1.0).collect();
    assert_eq!(result, expected);
    println!("{:?} and so on, from {}", &result[..4], device.name()?);
    Ok(())
}
