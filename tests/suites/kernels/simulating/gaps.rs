//! What the simulator lacks gives an error that says so, and leaves the device usable.

use crate::common::Gpu;
use cuda_safe::{Error, Function, LaunchConfig, Result, sys};
use cuda_safe_tests::{TestResult, child, sim, tests};

tests![
    a_missing_instruction_fails_the_launch_that_reaches_it.sim_only(),
    a_missing_instruction_fails_a_replay.sim_only(),
    a_launch_that_runs_later_fails_the_wait_for_it.sim_only(),
    a_launch_that_nobody_waits_for_fails_the_process.sim_only(),
    leaves_a_stopped_launch_behind.scenario(),
    a_missing_driver_function_or_argument_says_so.sim_only(),
    a_crash_is_no_gap_and_names_its_kernel.sim_only(),
    forgets_its_shared_memory.scenario(),
];

const PTX: &str = ".version 7.0
.target sm_80
.address_size 64
.visible .entry multiply(.param .u32 runs) {
    .reg .b32 %r;
    .reg .pred %p;
    ld.param.u32 %r, [runs];
    setp.ne.u32 %p, %r, 0;
    @%p movmatrix.sync.aligned.m8n8.trans.b16 %r, %r;
}";

fn kernel(gpu: &Gpu) -> Result<Function> {
    gpu.context.load_ptx(PTX)?.function("multiply")
}

fn launch(gpu: &Gpu, kernel: &Function, runs: u32) -> Result<()> {
    // SAFETY: the kernel takes one number, and touches no memory.
    unsafe { gpu.stream.launch(kernel, LaunchConfig::new(1, 32), (runs,)) }
}

const MESSAGE: &str = "not simulated: `movmatrix.sync.aligned.m8n8.trans.b16` in the kernel `multiply`, on line 9 of its PTX";

#[track_caller]
fn assert_stopped_and_usable(gpu: &Gpu, outcome: Result<()>) -> TestResult {
    let error = outcome.unwrap_err();
    assert!(
        matches!(error, Error::NotSimulated(_)) && !error.is_fatal(),
        "{error}"
    );
    assert_eq!(error.to_string(), format!("{MESSAGE}; run this on a GPU"));
    assert_eq!(gpu.stream.download(&gpu.stream.upload(&[7u8])?)?, [7]);
    Ok(gpu.context.synchronize()?)
}

fn a_missing_instruction_fails_the_launch_that_reaches_it() -> TestResult {
    let gpu = Gpu::primary()?;
    let kernel = kernel(&gpu)?;
    launch(&gpu, &kernel, 0)?;
    assert_stopped_and_usable(&gpu, launch(&gpu, &kernel, 1))
}

fn a_missing_instruction_fails_a_replay() -> TestResult {
    let gpu = Gpu::primary()?;
    let kernel = kernel(&gpu)?;
    let (graph, ()) = gpu.stream.capture(|_| launch(&gpu, &kernel, 1))?;
    assert_stopped_and_usable(&gpu, gpu.stream.replay(&graph))
}

fn a_launch_that_runs_later_fails_the_wait_for_it() -> TestResult {
    let gpu = Gpu::primary()?;
    let kernel = kernel(&gpu)?;
    sim().pause();
    launch(&gpu, &kernel, 1)?;
    sim().resume();
    assert_stopped_and_usable(&gpu, gpu.stream.synchronize())
}

fn leaves_a_stopped_launch_behind() -> TestResult {
    let gpu = Gpu::primary()?;
    let kernel = kernel(&gpu)?;
    sim().pause();
    launch(&gpu, &kernel, 1)?;
    sim().resume();
    std::process::exit(0)
}

fn a_launch_that_nobody_waits_for_fails_the_process() -> TestResult {
    let output = child(leaves_a_stopped_launch_behind).output()?;
    assert_eq!(output.status.code(), Some(70));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(MESSAGE),
        "{output:?}"
    );
    Ok(())
}

fn a_missing_driver_function_or_argument_says_so() -> TestResult {
    let gpu = Gpu::primary()?;
    let _current = gpu.context.make_current()?;
    // SAFETY: the call would write one address.
    let missing = unsafe { sys::cuMemAllocManaged(&mut 0, 8, 1) }.unwrap_err();
    let message = "not simulated: the driver function cuMemAllocManaged; run this on a GPU";
    assert_eq!(missing.to_string(), message);

    let (event, mut text) = (gpu.stream.record_event()?, std::ptr::null());
    // SAFETY: the handles are alive, and the text is a C string that stays.
    let text = unsafe {
        let code = sys::cuStreamWaitEvent(gpu.stream.as_raw(), event.as_raw(), 1)?;
        let _ = sys::cuGetErrorString(code, &mut text)?;
        std::ffi::CStr::from_ptr(text)
    };
    assert_eq!(text, c"not simulated: waiting for an event with flags");
    Ok(())
}

fn forgets_its_shared_memory() -> TestResult {
    const PTX: &str = ".version 7.0
.target sm_80
.address_size 64
.extern .shared .align 4 .b8 tile[];
.visible .entry blur() { st.shared.u32 [tile+8], 1; }";
    let gpu = Gpu::primary()?;
    let kernel = gpu.context.load_ptx(PTX)?.function("blur")?;
    // SAFETY: the simulator stops it at its one access.
    let launched = unsafe { gpu.stream.launch(&kernel, LaunchConfig::new(1, 1), ()) };
    let ended = launched.and_then(|()| gpu.stream.synchronize());
    assert!(matches!(ended, Err(Error::Fault { .. })));
    Ok(())
}

fn a_crash_is_no_gap_and_names_its_kernel() -> TestResult {
    let output = child(forgets_its_shared_memory).output()?;
    let line = "kernel `blur`: access at byte 8 of shared memory, of which the block has 0 bytes";
    let is_named = String::from_utf8_lossy(&output.stderr).contains(line);
    assert!(output.status.success() && is_named, "{output:?}");
    Ok(())
}
