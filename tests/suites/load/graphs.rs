//! Thousands of graphs, updates behind a busy GPU, and captures that overlap.

use super::server::{Busy, Calls, assert_flat, drained, server};
use super::{MIB, reserve};
use crate::common::{Gpu, Watched, assert_refused, eventually};
use cuda_safe::{Capture, Device, DeviceBuffer, Graph, GraphPool, Result, Stream};
use cuda_safe_tests::{TestResult, count, is_simulated, sim, skip, tests};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

tests![
    thousands_of_graphs_cost_the_same_each.isolated(),
    captures_of_rising_sizes_in_one_pool_leave_nothing.isolated(),
    an_update_waits_for_the_memory_that_is_on_its_way_out
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    a_trim_waits_for_the_temporaries_of_earlier_updates.isolated(),
    a_free_waits_only_for_the_captures_that_were_open.isolated(),
    frees_go_on_while_captures_overlap_without_end.isolated(),
    a_reset_does_not_wait_for_this_threads_capture.isolated(),
];

fn thousands_of_graphs_cost_the_same_each() -> TestResult {
    assert_flat(200, Calls::All, |gpu, requests| {
        let (stream, weights) = (&gpu.stream, gpu.stream.upload(&[7u32; 4])?);
        let capture = |_| stream.capture(|_| stream.upload(&stream.upload(&weights)?));
        let all = (0..requests).map(capture).collect::<Result<Vec<_>>>()?;
        all.iter().try_for_each(|(graph, _)| stream.replay(graph))?;
        assert_eq!(stream.download(&all[requests - 1].1)?, [7; 4]);
        Ok(())
    })
}

fn captures_of_rising_sizes_in_one_pool_leave_nothing() -> TestResult {
    let gpu = server()?;
    let (before, pool) = (drained(&gpu)?, GraphPool::new());
    let mut seen = gpu.stream.zeroed::<u8>(1)?;
    for size in 1..=32 {
        let capture = gpu.stream.begin_capture()?;
        capture.share_temporaries(&pool);
        step(&gpu.stream, &mut seen, size * MIB, size as u8)?;
        gpu.stream.replay(&capture.end()?)?;
        assert_eq!(gpu.stream.download(&seen)?, [size as u8]);
    }
    let held = gpu.context.memory_report()?.graphs();
    assert!((32 * MIB..=48 * MIB).contains(&held), "{held} bytes");
    drop((pool, seen));
    assert_eq!(drained(&gpu)?, before);
    Ok(())
}

/// Passes `value` to `seen` through a temporary of so many bytes.
fn step(stream: &Stream, seen: &mut DeviceBuffer<u8>, bytes: usize, value: u8) -> Result<()> {
    let mut temporary = reserve(stream, bytes)?;
    stream.fill(temporary.region_mut(..1)?, value)?;
    stream.copy(seen, temporary.region(..1)?)
}

/// Replays a graph and updates it, again and again, and returns it with what it writes.
fn update_in_a_loop(gpu: &Gpu, bytes: usize, rounds: u8) -> Result<(Graph, DeviceBuffer<u8>)> {
    let (stream, mut seen) = (&gpu.stream, gpu.stream.zeroed::<u8>(1)?);
    let (mut graph, ()) = stream.capture(|_| step(stream, &mut seen, bytes, 1))?;
    for round in 1..=rounds {
        stream.replay(&graph)?;
        let capture = stream.begin_capture()?;
        step(stream, &mut seen, bytes, round)?;
        graph.update(capture)?;
    }
    Ok((graph, seen))
}

fn an_update_waits_for_the_memory_that_is_on_its_way_out() -> TestResult {
    let (gpu, is_over) = (server()?, AtomicBool::new(false));
    let (graph, seen) = thread::scope(|scope| {
        // The GPU goes on only while the host is waiting for it.
        sim().reset_calls();
        sim().pause();
        scope.spawn(|| {
            let mut waits = 0;
            while !is_over.load(Ordering::SeqCst) {
                if std::mem::replace(&mut waits, sim().blocking_calls()) < waits {
                    sim().drain();
                    thread::sleep(Duration::from_millis(5));
                }
                thread::sleep(Duration::from_millis(1));
            }
            sim().resume();
        });
        let updated = update_in_a_loop(&gpu, 100 * MIB, 6);
        is_over.store(true, Ordering::SeqCst);
        updated
    })?;
    gpu.stream.replay(&graph)?;
    assert_eq!(gpu.stream.download(&seen)?, [6]);
    Ok(())
}

fn a_trim_waits_for_the_temporaries_of_earlier_updates() -> TestResult {
    let gpu = server()?;
    let busy = Busy::new(&gpu)?;
    let _graph = update_in_a_loop(&gpu, 32 * MIB, 20)?;
    let report = gpu.context.memory_report()?;
    assert!(
        !is_simulated() || report.outgoing() == 20 * 32 * MIB,
        "{report}"
    );
    drop(busy);
    gpu.context.pool().trim()?;
    let report = gpu.context.memory_report()?;
    assert_eq!((report.graphs(), report.outgoing()), (32 * MIB, 0));
    Ok(())
}

/// Makes one of each thing whose free waits for captures. Two of them hold `owner`.
fn disturbing(gpu: &Gpu, owner: &Arc<()>) -> Result<impl Send + use<>> {
    let (context, stream) = (&gpu.context, &gpu.stream);
    let (mut plain, lender) = (stream.zeroed_plain::<u8>(MIB)?, stream.zeroed::<u8>(4)?);
    let (graph, ()) = stream.capture(|_| stream.fill(&mut plain, 1))?;
    stream.replay(&graph)?;
    stream.synchronize()?;
    let (address, lender) = (lender.as_raw(), (lender, owner.clone()));
    // SAFETY: the lender's work has finished, and nothing else has the vector.
    let (mut adopted, pinned) = unsafe {
        (
            DeviceBuffer::from_owner(context, address, 4, lender)?,
            context.pin_mapping(Watched(vec![0; 4], owner.clone())),
        )
    };
    stream.fill(&mut adopted, 1u8)?;
    Ok((
        (graph, plain, adopted, pinned.map_err(|it| it.into_error())?),
        stream.zeroed_array::<f32, 1>([4])?,
        context.load_ptx(crate::common::PTX)?,
    ))
}

/// Begins a capture that fills a buffer.
fn filling(stream: &Stream) -> Result<(Capture, DeviceBuffer<u32>)> {
    let (mut buffer, capture) = (stream.zeroed(1)?, stream.begin_capture()?);
    stream.fill(&mut buffer, 7).map(|()| (capture, buffer))
}

fn assert_intact(stream: &Stream, (capture, buffer): (Capture, DeviceBuffer<u32>)) -> Result<()> {
    stream.replay(&capture.end()?)?;
    assert_eq!(stream.download(&buffer)?, [7]);
    Ok(())
}

fn a_free_waits_only_for_the_captures_that_were_open() -> TestResult {
    let (gpu, owner) = (server()?, Arc::new(()));
    let streams = [gpu.context.new_stream()?, gpu.context.new_stream()?];
    let things = disturbing(&gpu, &owner)?;
    let first = filling(&streams[0])?;
    drop(things);
    let second = filling(&streams[1])?;
    thread::sleep(Duration::from_millis(20));
    assert_eq!(Arc::strong_count(&owner), 3);
    assert!(gpu.context.memory_report()?.outgoing() >= MIB);

    assert_intact(&streams[0], first)?;
    eventually(|| Arc::strong_count(&owner) == 1);
    eventually(|| (gpu.context.memory_report()).is_ok_and(|it| it.outgoing() + it.plain() == 0));
    assert_intact(&streams[1], second)?;
    drained(&gpu).map(drop).map_err(Into::into)
}

fn frees_go_on_while_captures_overlap_without_end() -> TestResult {
    let (gpu, owner) = (server()?, Arc::new(()));
    let (before, begun, is_over) = (drained(&gpu)?, AtomicUsize::new(0), AtomicBool::new(false));
    let things = (0..count(20, 50)).map(|_| disturbing(&gpu, &owner));
    let things = things.collect::<Result<Vec<_>>>()?;
    // Each capture ends only once a later one has begun.
    let capture_again_and_again = || -> Result<()> {
        let stream = gpu.context.new_stream()?;
        while !is_over.load(Ordering::SeqCst) {
            let (open, number) = (filling(&stream)?, begun.fetch_add(1, Ordering::SeqCst));
            eventually(|| {
                begun.load(Ordering::SeqCst) > number + 1 || is_over.load(Ordering::SeqCst)
            });
            assert_intact(&stream, open)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(capture_again_and_again));
        eventually(|| begun.load(Ordering::SeqCst) >= 4);
        drop(things);
        let are_freed = || Arc::strong_count(&owner) == 1;
        let waited = std::panic::catch_unwind(|| eventually(are_freed));
        is_over.store(true, Ordering::SeqCst);
        assert!(waited.is_ok(), "the frees waited for later captures");
        threads.into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    assert_eq!(drained(&gpu)?, before);
    Ok(())
}

fn a_reset_does_not_wait_for_this_threads_capture() -> TestResult {
    if !cuda_sys::symbol::cuCtxGetId.is_available() {
        skip!("a reset needs CUDA 12.0");
    }
    let device = Device::get(0)?;
    for context in [device.primary_context()?, device.create_context()?] {
        let (stream, own) = (context.new_stream()?, context.pin(vec![1u8; 4])?);
        let kept = context.zeroed_pinned::<u8>(4)?;
        context.pinned_pool().set_limit(0)?;
        let capture = stream.begin_capture()?;
        drop((own, kept));
        // SAFETY: no other thread of ours exists.
        let reset = || unsafe { device.reset() };
        if context == device.primary_context()? {
            assert_refused(reset(), &["end the capture"]);
            drop(capture);
            reset()?;
            assert!(!context.is_alive());
        } else {
            reset()?;
            drop(capture);
        }
    }
    eventually(crate::common::drops_are_over);
    Ok(())
}
