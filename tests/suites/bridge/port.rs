//! One program at each step of its port. `docs/from-cudarc.md` quotes this file.

use cuda_safe::{Device, DeviceBuffer};
use cuda_safe_cudarc::Bridge;
use cuda_safe_tests::{TestResult, tests};
use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut, LaunchConfig, PushKernelArg};

// cudarc synchronizes the context for its first stream, which would end the captures of other tests.
tests![each_step_of_a_port_gives_the_same_result.isolated()];

const PTX: &str = include_str!("../../../cuda-safe/examples/kernels/saxpy.ptx");

fn each_step_of_a_port_gives_the_same_result() -> TestResult {
    // Ours comes first, so that cudarc finds the driver that the tests have chosen.
    cuda_safe::driver_version()?;

    let theirs = CudaContext::new(0)?.new_stream()?;
    let module = theirs.context().load_module(PTX.into())?;
    let (saxpy, config) = (
        module.load_function("saxpy")?,
        LaunchConfig::for_num_elems(4),
    );
    let x = theirs.clone_htod(&[1f32; 4])?;
    let mut y = theirs.clone_htod(&[10f32; 4])?;
    let mut launch = theirs.launch_builder(&saxpy);
    launch.arg(&mut y).arg(&x).arg(&2f32).arg(&4usize);
    // SAFETY: these are the kernel's parameters, and both slices have four elements.
    unsafe { launch.launch(config) }?;
    assert_eq!(theirs.clone_dtoh(&y)?, [12.0; 4]);

    // SAFETY: no clone of our handle outlives `theirs`.
    let bridge = unsafe { Bridge::from_cudarc(&theirs) }?;
    let stream = bridge.stream();

    let mut y = stream.upload(&[10f32; 4])?;
    // SAFETY: as before, and the kernel is queued at once.
    unsafe {
        bridge.lend(&mut y, |mut y| {
            let (y, _queued) = y.device_ptr_mut(&theirs);
            let mut launch = theirs.launch_builder(&saxpy);
            launch.arg(&y).arg(&x).arg(&2f32).arg(&4usize);
            launch.launch(config)
        })
    }??;
    assert_eq!(stream.download(&y)?, [12.0; 4]);

    let (address, len) = (x.device_ptr(&theirs).0, x.len());
    theirs.synchronize()?;
    // SAFETY: cudarc's work on the slice has finished, and nothing else has it now.
    let x = unsafe { DeviceBuffer::<f32>::from_owner(stream.context(), address, len, x) }?;

    let context = Device::get(0)?.primary_context()?;
    let (stream, saxpy) = (
        context.new_stream()?,
        context.load_ptx(PTX)?.function("saxpy")?,
    );
    // SAFETY: both buffers have four elements.
    unsafe { stream.launch(&saxpy, saxpy.config_for(4)?, (&mut y, &x, 2f32, 4usize)) }?;
    assert_eq!(stream.download(&y)?, [14.0; 4]);

    Ok(x.close()?)
}
