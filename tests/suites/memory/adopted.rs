//! Device memory that is freed by dropping its owner.

use super::{OnDrop, settle};
use crate::common::{
    Gate, Gpu, assert_refused, drops_are_over, eventually, graph_of, threads_named,
};
use cuda_safe::{Context, Device, DeviceBuffer, Result, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::{CUresult, CUstreamCaptureMode as Mode};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

tests![
    the_owner_goes_after_the_last_use_without_blocking.isolated(),
    an_idle_owner_goes_at_once,
    closing_waits_for_the_owner,
    a_graph_keeps_the_owner,
    a_stalled_stream_holds_up_only_its_own_owners.isolated(),
    an_owner_may_call_us_or_panic.isolated(),
    a_bad_address_drops_the_owner,
    the_context_outlives_the_owner.sim_only(),
    an_owner_waits_for_our_capture.isolated(),
    an_owner_leaves_another_librarys_capture_alone.sim_only(),
    an_owner_is_leaked_if_its_work_is_unknown
        .sim_only()
        .may_leak(),
    another_gpu_copies_adopted_virtual_memory.sim_only(),
];

const OK: CUresult = CUresult::CUDA_SUCCESS;

/// Adopts four sevens. The receiver hears when they have been freed.
fn adopt(stream: &Stream) -> Result<(DeviceBuffer<u32>, Receiver<()>)> {
    let (freed, heard): (Sender<()>, _) = mpsc::channel();
    Ok((
        adopt_with(stream, move || freed.send(()).unwrap_or_default())?,
        heard,
    ))
}

fn adopt_with(stream: &Stream, then: impl FnMut() + Send + 'static) -> Result<DeviceBuffer<u32>> {
    let lender = stream.upload(&[7u32; 4])?;
    stream.synchronize()?;
    // SAFETY: the lender's work has finished, and it knows nothing of ours, so it would free early.
    unsafe {
        DeviceBuffer::from_owner(stream.context(), lender.as_raw(), 4, (lender, OnDrop(then)))
    }
}

fn is_freed(heard: &Receiver<()>) -> bool {
    heard.recv_timeout(Duration::from_secs(30)).is_ok()
}

fn the_owner_goes_after_the_last_use_without_blocking() -> TestResult {
    let (stream, others) = (
        Gpu::primary()?.stream,
        [Gpu::primary()?.stream, Gpu::second()?.stream],
    );
    for other in others {
        let ((buffer, heard), mut seen) = (adopt(&stream)?, other.zeroed(4)?);
        other.copy(&mut seen, &buffer)?;
        other.fill(&mut seen, 0)?;
        other.synchronize()?;
        let gate = Gate::on(&other)?;
        other.copy(&mut seen, &buffer)?;
        drop(buffer);
        assert!(heard.recv_timeout(Duration::from_millis(20)).is_err());
        // Later work on that stream is not waited for.
        let later = Gate::on(&other)?;
        drop(gate);
        assert!(is_freed(&heard));
        drop(later);
        assert_eq!(other.download(&seen)?, [7; 4]);
    }
    settle();
    Ok(())
}

fn an_idle_owner_goes_at_once() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (buffer, heard) = adopt(&stream)?;
    assert_eq!(stream.download(&buffer)?, [7; 4]);
    drop(buffer);
    assert!(heard.try_recv().is_ok());
    Ok(())
}

fn closing_waits_for_the_owner() -> TestResult {
    let gpu = Gpu::primary()?;
    let ((buffer, heard), other) = (adopt(&gpu.stream)?, gpu.context.new_stream()?);
    gpu.spin(&other, Duration::from_millis(30))?;
    let seen = other.upload(&buffer)?;
    buffer.close()?;
    assert!(heard.try_recv().is_ok());
    assert_eq!(other.download(&seen)?, [7; 4]);
    Ok(())
}

fn a_graph_keeps_the_owner() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let ((buffer, heard), mut seen) = (adopt(&stream)?, stream.zeroed(4)?);
    let graph = graph_of(&stream, |stream| stream.copy(&mut seen, &buffer))?;
    drop(buffer);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&seen)?, [7; 4]);
    assert!(heard.try_recv().is_err());
    drop(graph);
    assert!(is_freed(&heard));
    settle();
    Ok(())
}

fn a_stalled_stream_holds_up_only_its_own_owners() -> TestResult {
    let gpu = Gpu::primary()?;
    let streams = [gpu.context.new_stream()?, gpu.context.new_stream()?];
    let (mut first, mut second) = (adopt(&gpu.stream)?, adopt(&gpu.stream)?);
    gpu.stream.fill(&mut first.0, 1)?;
    gpu.spin(&streams[1], Duration::from_millis(30))?;
    streams[1].fill(&mut second.0, 1)?;
    // The driver runs all host callbacks on one thread, so there is only one gate.
    let gate = Gate::on(&streams[0])?;
    streams[0].fill(&mut first.0, 2)?;
    drop((first.0, second.0));
    assert!(is_freed(&second.1) && first.1.try_recv().is_err());
    drop(gate);
    assert!(is_freed(&first.1));
    settle();
    Ok(())
}

fn an_owner_may_call_us_or_panic() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, (told, heard)) = (&gpu.stream, mpsc::channel());
    let calls_us = || {
        let (context, told) = (gpu.context.clone(), told.clone());
        move || {
            let works = || context.new_stream()?.download(&[3u8]);
            told.send((Context::current().ok(), works().ok())).unwrap();
        }
    };
    drop(adopt_with(stream, calls_us())?);
    let mut late = [
        adopt_with(stream, || panic!("on purpose"))?,
        adopt_with(stream, calls_us())?,
    ];
    stream.fill(&mut late[0], 1)?;
    let gate = Gate::on(stream)?;
    late.iter_mut()
        .try_for_each(|buffer| stream.fill(buffer, 1))?;
    drop((late, gate));
    for _ in 0..2 {
        assert_eq!(
            heard.recv_timeout(Duration::from_secs(30))?,
            (Some(None), Some(vec![3]))
        );
    }
    settle();
    Ok(())
}

fn a_bad_address_drops_the_owner() -> TestResult {
    let (context, owner) = (Gpu::primary()?.context, Arc::new(()));
    // SAFETY: the address is refused.
    assert_refused(
        unsafe { DeviceBuffer::<u32>::from_owner(&context, 2, 1, owner.clone()) },
        &["aligned to 4"],
    );
    assert_eq!(Arc::strong_count(&owner), 1);
    Ok(())
}

/// Like `adopt`, with an owner that holds no handle of ours. The receiver hears whether its free worked.
fn adopt_raw(context: &Context) -> TestResult<(DeviceBuffer<u32>, Receiver<bool>)> {
    let (_current, mut address) = (context.make_current()?, 0);
    let ((freed, heard), raw) = (mpsc::channel(), context.as_raw().expose_provenance());
    // SAFETY: the context is current. The owner frees once, and the simulator checks its handles.
    unsafe {
        assert_eq!(cuda_sys::cuMemAlloc_v2(&mut address, 16)?, OK);
        let owner = OnDrop(move || {
            let _ = cuda_sys::cuCtxPushCurrent_v2(std::ptr::with_exposed_provenance_mut(raw));
            let code = cuda_sys::cuMemFree_v2(address);
            let _ = cuda_sys::cuCtxPopCurrent_v2(&mut null_mut());
            let _ = freed.send(code.is_ok_and(|code| code == OK));
        });
        Ok((DeviceBuffer::from_owner(context, address, 4, owner)?, heard))
    }
}

/// Drops a buffer from `adopt_raw` whose last use waits for the gate.
fn drop_behind_gate(stream: &Stream) -> TestResult<(Receiver<bool>, Gate)> {
    let ((mut buffer, heard), gate) = (adopt_raw(stream.context())?, Gate::on(stream)?);
    stream.fill(&mut buffer, 1)?;
    Ok((heard, gate))
}

fn the_context_outlives_the_owner() -> TestResult {
    let (other, context) = (Gpu::primary()?.stream, Device::get(0)?.create_context()?);
    let ((mut buffer, heard), mut seen) = (adopt_raw(&context)?, other.zeroed(4)?);
    other.copy(&mut buffer, &[5; 4])?;
    let gate = Gate::on(&other)?;
    other.copy(&mut seen, &buffer)?;
    drop((context, buffer));
    assert_eq!(sim().count("cuCtxDestroy_v2"), 0);
    drop(gate);
    assert!(heard.recv()? && other.download(&seen)? == [5; 4]);
    settle();
    assert_eq!(sim().count("cuCtxDestroy_v2"), 1);
    Ok(())
}

fn an_owner_waits_for_our_capture() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let ((idle, idle_heard), (mut busy, busy_heard)) = (adopt(&stream)?, adopt(&stream)?);
    let (captured, mut buffer) = (context.new_stream()?, stream.zeroed::<u8>(1)?);
    stream.fill(&mut busy, 0)?;
    stream.synchronize()?;
    let gate = Gate::on(&stream)?;
    stream.fill(&mut busy, 1)?;
    let capture = captured.begin_capture()?;
    captured.fill(&mut buffer, 1)?;
    drop((idle, busy, gate));
    assert!(busy_heard.recv_timeout(Duration::from_millis(50)).is_err());
    assert!(idle_heard.try_recv().is_err());
    capture.end()?;
    assert!(is_freed(&idle_heard) && is_freed(&busy_heard));
    settle();
    Ok(())
}

fn an_owner_leaves_another_librarys_capture_alone() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let (heard, gate) = drop_behind_gate(&stream)?;
    let (_current, mut theirs, mut graph) = (context.make_current()?, null_mut(), null_mut());
    // SAFETY: the context is current, and each handle is destroyed once.
    unsafe {
        assert_eq!(cuda_sys::cuStreamCreate(&mut theirs, 1)?, OK);
        assert_eq!(
            cuda_sys::cuStreamBeginCapture_v2(theirs, Mode::CU_STREAM_CAPTURE_MODE_GLOBAL)?,
            OK
        );
        drop(gate);
        assert!(heard.recv()?);
        assert_eq!(cuda_sys::cuStreamEndCapture(theirs, &mut graph)?, OK);
        assert_eq!(cuda_sys::cuGraphDestroy(graph)?, OK);
        assert_eq!(cuda_sys::cuStreamDestroy_v2(theirs)?, OK);
    }
    settle();
    Ok(())
}

fn an_owner_is_leaked_if_its_work_is_unknown() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (heard, gate) = drop_behind_gate(&stream)?;
    eventually(|| threads_named("cuda-safe-watch") == 1);
    eventually(|| {
        sim().fail_nth_of("cuEventQuery", 1, 999);
        drops_are_over()
    });
    sim().disarm();
    drop(gate);
    assert_eq!(heard.try_recv(), Err(mpsc::TryRecvError::Empty));
    Ok(stream.synchronize()?)
}

fn another_gpu_copies_adopted_virtual_memory() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let far = Device::get(1)?.primary_context()?.new_stream()?;
    far.context().enable_peer_access(&context)?;
    let mut lender = stream.zeroed_growable::<u32>(4, 4)?;
    stream.copy(&mut lender, &[1, 2, 3, 4])?;
    stream.synchronize()?;
    // SAFETY: the lender's work has finished.
    let buffer = unsafe { DeviceBuffer::<u32>::from_owner(&context, lender.as_raw(), 4, lender) }?;
    let turned = far.upload(buffer.view([2, 2])?.permute([1, 0])?)?;
    assert_eq!(far.download(&turned)?, [1, 3, 2, 4]);
    Ok(())
}
