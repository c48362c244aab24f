//! Whatever happens in the middle of a trace, it ends, and changes no result.

use super::support::{Bench, LEN, listed, traced};
use crate::common::{Gpu, graph_of};
use cuda_safe::sys::CUresult;
use cuda_safe::{Device, Error, LaunchConfig, Result, trace};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, skip, tests};

tests![
    a_context_that_ends_leaves_its_times.isolated(),
    a_reset_leaves_the_times_before_it_and_the_trace_goes_on.isolated(),
    a_fault_costs_times_and_the_trace_says_so.faults(),
    a_forked_child_gets_an_empty_trace.isolated(),
    a_failure_of_the_traces_own_calls_changes_no_result
        .sim_only()
        .any_release(),
];

fn fill_once(gpu: Gpu) -> Result<()> {
    gpu.stream.set_name("short");
    gpu.stream.zeroed::<u32>(4).and(gpu.stream.synchronize())
}

fn a_context_that_ends_leaves_its_times() -> TestResult {
    let trace = traced(|| fill_once(Gpu::new(Device::get(0)?.create_context()?)?))?;
    assert_eq!(listed(&trace), ["fill on `short`"]);
    Ok(())
}

fn a_reset_leaves_the_times_before_it_and_the_trace_goes_on() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("a reset needs a 12.0 driver");
    }
    let device = Device::get(0)?;
    let trace = traced(|| {
        let stale = device.primary_context()?;
        fill_once(Gpu::new(stale.clone())?)?;
        // SAFETY: no other thread uses the GPU, and no other library.
        unsafe { device.reset() }?;
        fill_once(Gpu::new(device.primary_context()?)?)
    })?;
    assert_eq!(listed(&trace), ["fill on `short`"; 2]);
    assert!(trace.operations()[0].stream.context != trace.operations()[1].stream.context);
    Ok(())
}

fn a_fault_costs_times_and_the_trace_says_so() -> TestResult {
    let gpu = Gpu::new(Device::get(0)?.primary_context()?)?;
    let (trace, outcome) = trace::record(|| {
        // SAFETY: the kernel stores to an address that is never mapped, so it changes no memory.
        unsafe {
            gpu.stream
                .launch(&gpu.kernel("fault")?, LaunchConfig::new(1, 1), &[][..])
        }
    });
    assert!(matches!(
        outcome.and(gpu.stream.synchronize()),
        Err(Error::Fault { .. })
    ));
    assert!(
        trace.untimed() == 1 && trace.to_string().contains("had no time"),
        "{trace}"
    );
    Ok(())
}

fn a_forked_child_gets_an_empty_trace() -> TestResult {
    let Bench {
        compute, mut field, ..
    } = Bench::new()?;
    // SAFETY: the harness's other thread is only waiting, and the child leaves with `_exit`.
    let fork = |()| unsafe { libc::fork() };
    let (trace, child) = trace::record(|| compute.fill(&mut field, 1).map(fork));
    let (child, mut status) = (child?, -1);
    if child == 0 {
        // SAFETY: this ends the child without running the parent's exit handlers.
        unsafe { libc::_exit((trace.operations().len() + trace.untimed()) as i32) };
    }
    // SAFETY: the pointer is valid for the call.
    let ended = unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!((ended, status), (child, 0));
    assert_eq!(listed(&trace), ["fill on `compute`"]);
    Ok(())
}

fn a_failure_of_the_traces_own_calls_changes_no_result() -> TestResult {
    let calls = [
        "cuEventCreate",
        "cuEventRecord",
        "cuEventElapsedTime_v2",
        "cuGraphGetNodes",
        "cuGraphNodeGetType",
        "cuGraphAddEventRecordNode",
        "cuGraphAddDependencies",
        "cuGraphExecEventRecordNodeSetEvent",
        "cuGraphInstantiateWithFlags",
    ];
    for call in calls {
        for nth in 1.. {
            let Bench {
                gpu,
                compute,
                mut field,
                mut ghost,
                kernels,
                ..
            } = Bench::of(Gpu::new(Device::get(0)?.create_context()?)?)?;
            compute.fill(&mut ghost, 1)?;
            let graph = graph_of(&compute, |on| match driver_is_at_least(12, 4) {
                true => on
                    .run_if(ghost.region(..1)?)
                    .body(|| kernels.add(on, LEN, &mut field, &ghost)),
                false => kernels.add(on, LEN, &mut field, &ghost),
            })?;
            // So that the ordering itself needs no event.
            gpu.context.synchronize()?;
            sim().fail_nth_of(call, nth, CUresult::CUDA_ERROR_UNKNOWN.0);
            let (_, replayed) =
                trace::record(|| compute.replay(&graph).and(compute.replay(&graph)));
            let has_failed = sim().disarm().is_some();
            replayed.and(compute.replay(&graph))?;
            assert_eq!(compute.download(&field)?, [3; LEN], "{call} {nth}");
            if !has_failed {
                assert!(
                    nth > 1 || !driver_is_at_least(12, 8),
                    "{call} is not called"
                );
                break;
            }
        }
    }
    Ok(())
}
