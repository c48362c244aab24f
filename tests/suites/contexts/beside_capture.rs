//! Another library captures on a thread of its own, in the driver's global mode, as PyTorch does.

use std::ptr::null_mut;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use cuda_safe::{Context, Device, Error, Stream};
use cuda_safe_tests::{TestResult, tests};
use cuda_sys::{CUresult, CUstream, CUstream_flags, CUstreamCaptureMode};

use super::exchanged::EVERY_KIND;
use super::operations::{self, Operation, Scene};
use super::support::{raw, shared_sites};
use crate::common::{Gpu, host_read};

// A capture in this mode restricts every thread of the process.
tests![
    a_large_upload_loses_no_earlier_work.isolated(),
    every_copy_and_fill_works.isolated(),
    every_launch_and_graph_works.isolated(),
    every_query_and_setting_works.isolated(),
    every_handle_is_made_used_and_dropped.isolated(),
    another_context_begins_and_ends.isolated(),
    the_legacy_stream_is_refused_while_a_blocking_stream_captures.isolated(),
    the_captured_stream_can_be_borrowed_but_takes_no_work.isolated(),
    the_threads_own_capture_mode_is_left_as_it_was.isolated(),
];

const BLOCKING: CUstream_flags = CUstream_flags::CU_STREAM_DEFAULT;
const NON_BLOCKING: CUstream_flags = CUstream_flags::CU_STREAM_NON_BLOCKING;

/// Runs `ours` during such a capture, and fails if that has damaged it. `ours` gets its stream.
fn beside(
    context: &Context,
    flags: CUstream_flags,
    ours: impl FnOnce(CUstream) -> TestResult,
) -> TestResult {
    let ((begun, has_begun), (end, may_end)) = (mpsc::channel(), mpsc::channel::<()>());
    let theirs = move || -> TestResult {
        let _current = context.make_current()?;
        let (mut stream, mut address, mut graph) = (null_mut(), 0, null_mut());
        // SAFETY: a context is current, and each object is destroyed once, after its last use.
        unsafe {
            raw!(cuStreamCreate(&mut stream, flags.0));
            raw!(cuMemAlloc_v2(&mut address, 4));
            raw!(cuStreamBeginCapture_v2(
                stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL
            ));
            raw!(cuMemsetD32Async(address, 1, 1, stream));
            begun.send(stream as usize)?;
            may_end.iter().for_each(drop);
            let ended = cuda_sys::cuStreamEndCapture(stream, &mut graph)?;
            ensure!(
                ended == CUresult::CUDA_SUCCESS,
                "their capture ended with {ended}"
            );
            raw!(cuGraphDestroy(graph));
            raw!(cuMemFree_v2(address));
            raw!(cuStreamDestroy_v2(stream));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let (theirs, end) = (scope.spawn(theirs), end);
        let outcome = ours(has_begun.recv()? as CUstream);
        drop(end);
        outcome.and(theirs.join().expect("it does not panic"))
    })
}

fn a_large_upload_loses_no_earlier_work() -> TestResult {
    let gpu = Gpu::primary()?;
    let (sevens, mut pinned) = (
        gpu.stream.upload(&[7u32; 64])?,
        gpu.context.zeroed_pinned(64)?,
    );
    gpu.spin(&gpu.stream, Duration::from_millis(100))?;
    gpu.stream.copy(&mut pinned, &sevens)?;
    beside(&gpu.context, NON_BLOCKING, |_| {
        let large = gpu.stream.upload(&vec![3u8; 8 << 20])?;
        assert_eq!(host_read(&pinned.read()?), [7; 64]);
        assert_eq!(gpu.stream.download(large.region(large.len() - 1..)?)?, [3]);
        Ok(())
    })
}

fn every_operation_works(table: &[(&str, Operation)]) -> TestResult {
    const NEED_TWO_GPUS: [&str; 4] = [
        "between GPUs",
        "a fill on another GPU",
        "a device",
        "peer access",
    ];
    let [here, near] = shared_sites()?.map(|site| site.context);
    let has_two_gpus = Device::all()?.len() > 1;
    let result_of = |operation: Operation| {
        let mut scene = Scene::new(here.clone(), near.clone())?;
        operation(&mut scene)?;
        scene.check_earlier_work()?;
        scene.contents()
    };
    for &(name, operation) in table {
        // The driver has no way to wait for a whole context that spares a capture in it. Memory that was given
        // away is freed through the driver alone.
        let disturbs = [
            "waiting for a context",
            "giving memory away and borrowing it",
        ];
        if disturbs.contains(&name) || (!has_two_gpus && NEED_TWO_GPUS.contains(&name)) {
            continue;
        }
        // The first turn also sets up what the context keeps.
        let mut results = Vec::new();
        for flags in [NON_BLOCKING, BLOCKING] {
            beside(&here, flags, |_| {
                Ok(result_of(operation).map(|result| results.push(result))?)
            })
            .context(name.to_owned())?;
        }
        assert_eq!(results, vec![result_of(operation)?; 2], "{name}");
    }
    Ok(())
}

fn every_copy_and_fill_works() -> TestResult {
    every_operation_works(operations::COPIES)
}

fn every_launch_and_graph_works() -> TestResult {
    every_operation_works(operations::LAUNCHES)
}

fn every_query_and_setting_works() -> TestResult {
    every_operation_works(operations::QUERIES)
}

fn every_handle_is_made_used_and_dropped() -> TestResult {
    let [home, other] = shared_sites()?;
    for kind in EVERY_KIND.iter() {
        for flags in [NON_BLOCKING, BLOCKING] {
            if (kind.name(), flags) == ("legacy stream", BLOCKING) {
                continue;
            }
            let whole_life = |_| {
                let mut handle = kind.make(&home, 1)?;
                handle.queue(if handle.roams() { &other } else { &home }, 2)?;
                handle.check(&home)?;
                handle.queue(&home, 3)?;
                Ok(handle.close()?)
            };
            beside(&home.context, flags, whole_life).context(kind.name())?;
        }
    }
    Ok(())
}

fn another_context_begins_and_ends() -> TestResult {
    let gpu = Gpu::primary()?;
    beside(&gpu.context, BLOCKING, |_| {
        let mut scene = Scene::new(Device::get(0)?.create_context()?, gpu.context.clone())?;
        operations::use_what_a_context_keeps(&mut scene)?;
        let context = scene.here.context.clone();
        drop(scene);
        Ok(context.close()?)
    })
}

fn the_legacy_stream_is_refused_while_a_blocking_stream_captures() -> TestResult {
    let gpu = Gpu::primary()?;
    let (legacy, mut buffer) = (gpu.context.legacy_stream()?, gpu.stream.zeroed::<u32>(4)?);
    legacy.fill(&mut buffer, 1)?;
    beside(&gpu.context, BLOCKING, |_| {
        assert!(matches!(
            legacy.fill(&mut buffer, 2),
            Err(Error::Capture(_))
        ));
        assert!(matches!(legacy.synchronize(), Err(Error::Capture(_))));
        assert_eq!(gpu.stream.download(&buffer)?, [1; 4]);
        Ok(())
    })
}

fn the_captured_stream_can_be_borrowed_but_takes_no_work() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut buffer = gpu.stream.zeroed::<u32>(4)?;
    beside(&gpu.context, NON_BLOCKING, |theirs| {
        // SAFETY: their stream lives until this closure has returned.
        let borrowed = unsafe { Stream::from_raw(&gpu.context, theirs) }?;
        assert_eq!(borrowed.priority().unwrap_or_default(), 0);
        assert!(matches!(
            borrowed.fill(&mut buffer, 2),
            Err(Error::Capture(_))
        ));
        assert!(matches!(borrowed.is_done(), Err(Error::Capture(_))));
        assert!(matches!(borrowed.record_event(), Err(Error::Capture(_))));
        Ok(())
    })
}

fn the_threads_own_capture_mode_is_left_as_it_was() -> TestResult {
    let gpu = Gpu::primary()?;
    let local = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    let mut mode = local;
    // SAFETY: the pointer is valid for the call.
    unsafe { raw!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    gpu.stream.download(&gpu.stream.zeroed_plain::<u32>(4)?)?;
    // SAFETY: as above.
    unsafe { raw!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    assert_eq!(mode, local);
    Ok(())
}
