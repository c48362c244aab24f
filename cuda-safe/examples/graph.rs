//! Records a step of several kernels once, with a temporary buffer, and replays it for each input.

use cuda_safe::{Device, DeviceBuffer, Result};

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let stream = context.new_stream()?;
    let module = context.load_ptx(include_str!("kernels/saxpy.ptx"))?;
    let saxpy = module.function("saxpy")?;
    let times = |factor: f32, x: &DeviceBuffer<f32>| -> Result<DeviceBuffer<f32>> {
        let (mut y, n) = (stream.zeroed(x.len())?, x.len());
        // SAFETY: these are the kernel's parameters, and both buffers hold `n` elements.
        unsafe { stream.launch(&saxpy, saxpy.config_for(n)?, (&mut y, x, factor, n)) }?;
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
