//! Keeps some of the GPU's multiprocessors for urgent work, so that long kernels cannot take them all.

use cuda_safe::{Device, Error, Result};

mod axpy {
    include!("kernels/generated/axpy.rs");
}

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    // SAFETY: the kernel indexes only its spans, which check each index.
    let kernels = unsafe { axpy::Kernels::load(&context) }?;

    let (urgent, bulk) = match context.split(1) {
        Ok((small, rest)) => (small.new_stream()?, rest.new_stream()?),
        // On an older driver, a higher priority is the nearest thing.
        Err(error @ Error::Unsupported { .. }) => {
            println!("using a priority instead: {error}");
            let highest = *context.stream_priorities()?.start();
            let urgent = context.new_stream_with_priority(highest)?;
            (urgent, context.new_stream()?)
        }
        Err(error) => return Err(error),
    };

    // The two streams share the context's memory and kernels, and are ordered like any others.
    let x = bulk.upload(&[1.0f32, 2.0])?;
    let mut y = bulk.zeroed::<f32>(2)?;
    for stream in [&bulk, &urgent] {
        kernels.axpy(stream, y.len(), &mut y, &x, 1.0)?;
    }
    assert_eq!(urgent.download(&y)?, [2.0, 4.0]);

    let (few, many) = (urgent.multiprocessors(), bulk.multiprocessors());
    println!("urgent work runs on {few} multiprocessors, and the rest on {many}");
    Ok(())
}
