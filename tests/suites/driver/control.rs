//! The simulator's control handle.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::*;

use super::support::*;

tests![
    calls_are_counted_and_logged.sim_only(),
    nth_call_fails_without_its_effect.sim_only(),
    failed_free_is_not_a_leak.sim_only(),
    leaks_are_listed_by_kind.sim_only(),
    work_runs_only_when_something_needs_it.sim_only(),
    pause_holds_work_until_another_thread_resumes.sim_only(),
    marks_show_who_waited.sim_only(),
    waiting_host_function_holds_up_only_its_stream.sim_only(),
    backlog_stays_bounded.sim_only(),
    threads_share_the_driver.sim_only(),
];

const FAILURE: u32 = CUresult::CUDA_ERROR_UNKNOWN.0;

fn calls_are_counted_and_logged() -> TestResult {
    let (_gpu, stream, address) = (Gpu::new()?, stream()?, alloc(1)?);
    sim().reset_calls();
    fill(address, 1, 1, stream)?;
    fill(address, 2, 1, stream)?;
    assert_eq!(sim().blocking_calls(), 0);
    call!(cuStreamSynchronize(stream));
    assert_eq!(
        sim().log(),
        [
            "cuMemsetD32Async",
            "cuMemsetD32Async",
            "cuStreamSynchronize"
        ]
    );
    assert_eq!(
        (
            sim().count("cuMemsetD32Async"),
            sim().total_calls(),
            sim().blocking_calls()
        ),
        (2, 3, 1)
    );
    Ok(())
}

fn nth_call_fails_without_its_effect() -> TestResult {
    let (_gpu, address) = (Gpu::new()?, alloc(1)?);
    sim().fail_nth(2, 9999);
    fill(address, 1, 1, null_mut())?;
    assert_eq!(sim().failed(), None);
    assert_eq!(
        status!(cuMemsetD32Async(address, 2, 1, null_mut())),
        CUresult(9999)
    );
    assert_eq!(sim().failed(), Some("cuMemsetD32Async"));
    assert_eq!(read(address, 1, null_mut())?, [1]);

    sim().fail_nth(1, FAILURE);
    assert_eq!(sim().disarm(), None);
    fill(address, 1, 1, null_mut())
}

fn failed_free_is_not_a_leak() -> TestResult {
    let (_gpu, address) = (Gpu::new()?, alloc(1)?);
    sim().fail_nth_of("cuMemFree_v2", 1, FAILURE);
    call!(cuCtxSynchronize());
    call!(cuMemFree_v2(address) => CUDA_ERROR_UNKNOWN);
    assert_eq!(sim().leaks().get("device memory"), None);

    call!(cuMemFree_v2(address));
    assert_eq!(alloc(1)?, address);
    assert_eq!(sim().leaks()["device memory"], 1);

    call!(cuDevicePrimaryCtxRetain(&mut null_mut(), 0));
    sim().fail_nth(1, FAILURE);
    call!(cuDevicePrimaryCtxRelease_v2(0) => CUDA_ERROR_UNKNOWN);
    assert_eq!(sim().leaks().get("primary retain"), None);
    Ok(())
}

fn leaks_are_listed_by_kind() -> TestResult {
    let (_gpu, mut word) = (Gpu::new()?, 0_u32);
    order(stream()?, stream()?)?;
    let address = pooled(1)?;
    call!(cuMemHostRegister_v2((&raw mut word).cast(), 4, 0));
    call!(cuDevicePrimaryCtxRetain(&mut null_mut(), 0));
    let expected = [
        ("context", 1),
        ("event", 1),
        ("module", 1),
        ("pool memory", 1),
        ("primary retain", 1),
        ("registered host range", 1),
        ("stream", 2),
    ];
    assert_eq!(sim().leaks(), expected.into());
    call!(cuMemFree_v2(address));
    call!(cuDevicePrimaryCtxRelease_v2(0));
    Ok(())
}

fn work_runs_only_when_something_needs_it() -> TestResult {
    let (gpu, needed, unneeded) = (Gpu::new()?, stream()?, stream()?);
    gpu.occupy(unneeded)?;
    let event = gpu.occupy(needed)?;
    gpu.occupy(needed)?;
    call!(cuEventSynchronize(event));
    assert_eq!(sim().pending(), 2);
    sim().drain();
    assert_eq!(sim().pending(), 0);
    Ok(())
}

fn pause_holds_work_until_another_thread_resumes() -> TestResult {
    let gpu = Gpu::new()?;
    sim().pause();
    let event = gpu.occupy(stream()?)?;
    for _ in 0..100 {
        call!(cuEventQuery(event) => CUDA_ERROR_NOT_READY);
    }
    sim().reset_calls();
    let resumer = thread::spawn(|| {
        while sim().blocking_calls() == 0 {
            thread::yield_now();
        }
        sim().resume();
    });
    call!(cuEventSynchronize(event));
    resumer.join().expect("the thread does not panic");
    Ok(())
}

fn marks_show_who_waited() -> TestResult {
    let (gpu, a, b) = (Gpu::new()?, stream()?, stream()?);
    let run = |stream| gpu.occupy(stream).map(|_| sim().mark(stream));
    let (first, beside) = (run(a)?, run(b)?);
    order(a, b)?;
    let after = run(b)?;
    assert!(!first.happens_before(&beside) && !beside.happens_before(&first));
    assert!(first.happens_before(&after) && !after.happens_before(&first));
    Ok(())
}

fn waiting_host_function_holds_up_only_its_stream() -> TestResult {
    /// # Safety
    /// `gate` is a boxed receiver, which this takes.
    unsafe extern "C" fn wait(gate: *mut c_void) {
        // SAFETY: the test passes a boxed receiver, and the driver calls this once.
        let _ = unsafe { Box::from_raw(gate.cast::<Receiver<()>>()) }.recv();
    }
    let (_gpu, held, free, address) = (Gpu::new()?, stream()?, stream()?, alloc(2)?);
    let (key, gate) = channel::<()>();
    call!(cuLaunchHostFunc(
        held,
        Some(wait),
        Box::into_raw(Box::new(gate)).cast()
    ));
    fill(address, 1, 1, held)?;
    fill(address + 4, 2, 1, free)?;
    assert_eq!(read(address + 4, 1, free)?, [2]);
    for _ in 0..100 {
        call!(cuStreamQuery(held) => CUDA_ERROR_NOT_READY);
    }
    drop(key);
    assert_eq!(read(address, 2, held)?, [1, 2]);
    Ok(())
}

fn backlog_stays_bounded() -> TestResult {
    let (_gpu, streams, address) = (Gpu::new()?, [stream()?, stream()?], alloc(1)?);
    let event = get!(cuEventCreate(0));
    for step in 0..100_000 {
        let stream = streams[step as usize % 2];
        call!(cuStreamWaitEvent(stream, event, 0));
        fill(address, step, 1, stream)?;
        call!(cuEventRecord(event, stream));
        assert!(sim().pending() <= 2048);
    }
    assert_eq!(read(address, 1, streams[1])?, [99_999]);
    Ok(())
}

fn threads_share_the_driver() -> TestResult {
    let gpu = Gpu::new()?;
    let context = gpu.context.expose_provenance();
    let work = move || -> TestResult {
        call!(cuCtxSetCurrent(context as CUcontext));
        for value in 0..200 {
            let address = get!(cuMemAllocAsync(64, CU_STREAM_PER_THREAD));
            fill(address, value, 16, CU_STREAM_PER_THREAD)?;
            assert_eq!(read(address, 16, CU_STREAM_PER_THREAD)?, [value; 16]);
            call!(cuMemFreeAsync(address, CU_STREAM_PER_THREAD));
        }
        Ok(())
    };
    let threads = [(); 8].map(|()| thread::spawn(work));
    threads
        .into_iter()
        .try_for_each(|thread| thread.join().expect("the thread's checks hold"))
}
