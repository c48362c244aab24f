//! Records a step of several kernels once, with a temporary buffer, and replays it for each input.

use cuda_safe::{Device, DeviceBuffer, Result};

mod axpy {
    include!("kernels/generated/axpy.rs");
}

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let stream = context.new_stream()?;
    // SAFETY: the kernel indexes only its spans, which check each index.
    let kernels = unsafe { axpy::Kernels::load(&context) }?;
    let times = |factor: f32, x: &DeviceBuffer<f32>| -> Result<DeviceBuffer<f32>> {
        let mut y = stream.zeroed(x.len())?;
        kernels.axpy(&stream, x.len(), &mut y, x, factor)?;
        Ok(y)
    };

    // Nothing runs yet. The graph keeps the memory of `doubled`, although that is dropped here.
    let mut input = stream.zeroed::<f32>(3)?;
    let (graph, output) = stream.capture(|_| {
        let doubled = times(2.0, &input)?;
        times(5.0, &doubled)
    })?;

    // A graph always uses the same memory, so each new input is copied into it.
    for values in [[1.0, 2.0, 3.0], [0.5, 0.0, -4.0]] {
        stream.copy(&mut input, &values)?;
        stream.replay(&graph)?;
        let result = stream.download(&output)?;
        assert_eq!(result, values.map(|value| 10.0 * value));
        println!("{values:?} became {result:?}");
    }
    Ok(())
}
