//! Stream capture.

use std::ptr::null_mut;
use std::thread;

use cuda_safe_tests::{TestResult, tests};
use cuda_sys::*;

use super::support::*;

tests![
    capture_forks_over_two_contexts,
    peer_calls_cannot_be_captured,
    unjoined_fork_fails_the_capture,
    blocking_call_invalidates_the_capture,
    captured_event_cannot_be_queried,
    capture_cannot_wait_for_outside_work.isolated(),
    legacy_stream_cannot_be_used_beside_a_blocking_capture,
    mode_decides_who_may_allocate.isolated(),
    unordered_branches_race_at_replay.sim_only(),
];

/// Ends a capture that has failed, and checks that the stream works again.
fn end_with(stream: CUstream, expected: CUresult) -> TestResult {
    let mut graph = null_mut();
    assert_eq!(status!(cuStreamEndCapture(stream, &mut graph)), expected);
    assert!(graph.is_null());
    call!(cuStreamSynchronize(stream));
    Ok(())
}

const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

fn capture_forks_over_two_contexts() -> TestResult {
    let (b, on_b, middle) = (Gpu::new()?, stream()?, alloc(4)?);
    let (a, on_a, from, to) = (
        Gpu::new()?,
        stream()?,
        upload(&[1, 2, 3, 4])?,
        upload(&[0; 4])?,
    );
    call!(cuStreamBeginCapture_v2(on_a, LOCAL));
    order(on_a, on_b)?;
    b.enter()?;
    copy(middle, from, 4, on_b)?;
    order(on_b, on_a)?;
    a.enter()?;
    call!(cuMemcpy3DAsync_v2(
        &boxed((to, 4, 2), (middle, 8, 2), [4, 2, 1]),
        on_a
    ));
    replay_once(on_a)?;
    assert_eq!(read(to, 4, on_a)?, [1, 3, 0, 0]);
    Ok(())
}

fn peer_calls_cannot_be_captured() -> TestResult {
    let (a, from) = (Gpu::new()?, alloc(4)?);
    let (b, stream, to) = (Gpu::new()?, stream()?, alloc(4)?);
    for is_flat in [true, false] {
        call!(cuStreamBeginCapture_v2(stream, LOCAL));
        let refusal = match is_flat {
            true => status!(cuMemcpyPeerAsync(
                to, b.context, from, a.context, 16, stream
            )),
            false => status!(cuMemcpy3DPeerAsync(
                &peer_rows((to, &b), (from, &a), 4),
                stream
            )),
        };
        assert_eq!(refusal, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        let _ = status!(cuStreamEndCapture(stream, &mut null_mut()));
    }
    Ok(())
}

fn unjoined_fork_fails_the_capture() -> TestResult {
    let (_gpu, origin, fork, address) = (Gpu::new()?, stream()?, stream()?, alloc(1)?);
    call!(cuStreamBeginCapture_v2(origin, LOCAL));
    order(origin, fork)?;
    fill(address, 1, 1, fork)?;
    end_with(origin, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
}

fn blocking_call_invalidates_the_capture() -> TestResult {
    let (_gpu, stream, address) = (Gpu::new()?, stream()?, alloc(1)?);
    call!(cuStreamBeginCapture_v2(stream, LOCAL));
    call!(cuStreamSynchronize(stream) => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    let mut state = CUstreamCaptureStatus::default();
    call!(cuStreamIsCapturing(stream, &mut state));
    assert_eq!(
        state,
        CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED
    );
    call!(cuMemsetD32Async(address, 1, 1, stream) => CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    end_with(stream, INVALIDATED)
}

fn captured_event_cannot_be_queried() -> TestResult {
    let (_gpu, stream) = (Gpu::new()?, stream()?);
    call!(cuStreamBeginCapture_v2(
        stream,
        CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
    ));
    let event = record(stream)?;
    call!(cuEventQuery(event) => CUDA_ERROR_CAPTURED_EVENT);
    end_with(stream, INVALIDATED)
}

fn capture_cannot_wait_for_outside_work() -> TestResult {
    let (gpu, inside, outside) = (Gpu::new()?, stream()?, stream()?);
    let event = gpu.occupy(outside)?;
    call!(cuStreamBeginCapture_v2(inside, LOCAL));
    call!(cuStreamWaitEvent(inside, event, 0) => CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    end_with(inside, INVALIDATED)
}

fn legacy_stream_cannot_be_used_beside_a_blocking_capture() -> TestResult {
    let (_gpu, blocking, address) = (Gpu::new()?, get!(cuStreamCreate(0)), alloc(1)?);
    call!(cuStreamBeginCapture_v2(blocking, LOCAL));
    call!(cuStreamIsCapturing(CU_STREAM_LEGACY, &mut Default::default()) => CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    call!(cuMemsetD32Async(address, 1, 1, CU_STREAM_LEGACY) => CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    end_with(blocking, INVALIDATED)
}

fn mode_decides_who_may_allocate() -> TestResult {
    let (gpu, stream) = (Gpu::new()?, stream()?);
    let context = gpu.context.expose_provenance();
    let allocate = move || -> TestResult<bool> {
        call!(cuCtxSetCurrent(context as CUcontext));
        Ok(status!(cuMemAlloc_v2(&mut 0, 4)) == CUresult::CUDA_SUCCESS)
    };
    let relaxed = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    for (mode, expected) in [
        (GLOBAL, [false, false]),
        (LOCAL, [true, false]),
        (relaxed, [true, true]),
    ] {
        call!(cuStreamBeginCapture_v2(stream, mode));
        let elsewhere = thread::spawn(allocate)
            .join()
            .expect("the thread does not panic")?;
        assert_eq!([elsewhere, allocate()?], expected, "{mode:?}");
        let ended = status!(cuStreamEndCapture(stream, &mut null_mut()));
        assert_eq!(ended == INVALIDATED, mode != relaxed);
    }
    Ok(())
}

fn unordered_branches_race_at_replay() -> TestResult {
    let (_gpu, origin, fork, address) = (Gpu::new()?, stream()?, stream()?, alloc(2)?);
    let capture_fills_at = |offset| {
        call!(cuStreamBeginCapture_v2(origin, LOCAL));
        order(origin, fork)?;
        fill(address, 1, 1, origin)?;
        fill(address + offset, 2, 1, fork)?;
        order(fork, origin)?;
        replay_once(origin)
    };
    capture_fills_at(4)?;
    expect_no_fault();
    capture_fills_at(0)?;
    expect_fault("race");
    Ok(())
}
