//! When the host waits for a stream, and when it need not.

use super::support::{LEN, Rig, cost, succeeds};
use crate::common::graph_of;
use cuda_safe::{CopyBatch, Device, Result, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use std::panic::{self, AssertUnwindSafe};
use std::thread;

tests![
    an_idle_stream_is_not_synchronized_again.sim_only(),
    synchronize_waits_for_work_queued_through_the_raw_handle.sim_only(),
    a_raw_handle_given_out_in_a_capture_counts_too.sim_only(),
    synchronize_waits_for_events_that_were_recorded_or_awaited.sim_only(),
    the_end_of_a_thread_waits_for_its_per_thread_stream.sim_only(),
    a_panicking_logger_leaves_no_work_on_a_host_slice.sim_only(),
];

fn blocks(stream: &Stream) -> Result<u64> {
    Ok(cost(|| stream.synchronize())?.blocks)
}

fn an_idle_stream_is_not_synchronized_again() -> TestResult {
    let rig = Rig::primary()?;
    let [stream] = rig.streams()?;
    assert_eq!(blocks(&stream)?, 0);
    let mut data = stream.zeroed::<u32>(LEN)?;
    for value in 0..3 {
        rig.slow_fill(&stream, &mut data, value)?;
        assert_eq!([blocks(&stream)?, blocks(&stream)?], [1, 0]);
    }
    drop(data);
    assert_eq!(blocks(&stream)?, 1, "the free is work too");
    Ok(())
}

fn synchronize_waits_for_work_queued_through_the_raw_handle() -> TestResult {
    let rig = Rig::primary()?;
    let [stream] = rig.streams()?;
    let (data, raw) = (stream.zeroed::<u32>(LEN)?, stream.as_raw());
    let _current = rig.context().make_current()?;
    for value in 0..2 {
        stream.synchronize()?;
        // SAFETY: the buffer has `LEN` elements, and nothing else uses it until the stream is idle.
        succeeds(unsafe { cuda_sys::cuMemsetD32Async(data.as_raw(), value, LEN, raw) });
        assert_eq!((blocks(&stream)?, sim().pending()), (1, 0));
    }
    Ok(())
}

fn a_raw_handle_given_out_in_a_capture_counts_too() -> TestResult {
    let rig = Rig::primary()?;
    let [stream] = rig.streams()?;
    let (mut data, mut raw) = (stream.zeroed::<u32>(LEN)?, std::ptr::null_mut());
    graph_of(&stream, |stream| {
        raw = stream.as_raw();
        stream.fill(&mut data, 1)
    })?;
    stream.synchronize()?;
    let _current = rig.context().make_current()?;
    // SAFETY: the buffer has `LEN` elements, and nothing else uses it until the stream is idle.
    succeeds(unsafe { cuda_sys::cuMemsetD32Async(data.as_raw(), 2, LEN, raw) });
    assert_eq!((blocks(&stream)?, sim().pending()), (1, 0));
    Ok(())
}

fn synchronize_waits_for_events_that_were_recorded_or_awaited() -> TestResult {
    let rig = Rig::primary()?;
    let [busy, idle] = rig.streams()?;
    let alone = idle.record_event()?;
    assert!(blocks(&idle)? == 1 && alone.is_done()?);
    let mut data = busy.zeroed::<u32>(LEN)?;
    rig.slow_fill(&busy, &mut data, 1)?;
    let filled = busy.record_event()?;
    idle.wait(&filled)?;
    assert!(blocks(&idle)? == 1 && filled.is_done()?);
    Ok(())
}

fn the_end_of_a_thread_waits_for_its_per_thread_stream() -> TestResult {
    let rig = Rig::primary()?;
    let stream = rig.context().per_thread_stream()?;
    let mut data = stream.zeroed::<u32>(LEN)?;
    let pending_after = |work: &mut (dyn FnMut() -> Result<()> + Send)| -> Result<usize> {
        // Unlike the end of the scope, a join waits for the thread-locals.
        thread::scope(|scope| scope.spawn(work).join()).unwrap()?;
        Ok(sim().pending())
    };
    assert_eq!(
        pending_after(&mut || rig.slow_fill(&stream, &mut data, 1))?,
        0
    );
    // A mere query leaves the thread's stream waiting for this one's.
    rig.slow_fill(&stream, &mut data, 2)?;
    assert_eq!(pending_after(&mut || stream.is_done().map(drop))?, 0);
    Ok(())
}

struct Panics;

impl log::Log for Panics {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        panic::resume_unwind(Box::new(()));
    }

    fn flush(&self) {}
}

fn a_panicking_logger_leaves_no_work_on_a_host_slice() -> TestResult {
    if !cuda_sys::symbol::cuMemcpy3DBatchAsync.is_available() {
        cuda_safe_tests::skip!("only the batch calls of CUDA 12.8 log between two copies");
    }
    let context = Device::get(0)?.primary_context()?;
    let (near, far) = (
        context.new_stream()?,
        Device::get(1)?.primary_context()?.new_stream()?,
    );
    let (local, remote) = (near.upload(&[1u32; 4])?, far.upload(&[2u32; 4])?);
    let (mut copy, mut pinned) = (near.zeroed::<u32>(4)?, context.zeroed_pinned::<u32>(4)?);
    let (mut slice, mut batch) = (pinned.write()?, CopyBatch::new());
    // The first is queued on its own, before the line that announces the rest.
    batch.push(&mut slice[..], &remote)?;
    batch.push(&mut copy, &local)?;
    near.synchronize()?;
    far.synchronize()?;
    log::set_logger(&Panics).map_err(anyhow::Error::msg)?;
    log::set_max_level(log::LevelFilter::Trace);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| near.copy_batch(&batch)));
    log::set_max_level(log::LevelFilter::Off);
    drop(batch);
    assert!(outcome.is_err());
    assert_eq!((sim().pending(), &slice[..]), (0, &[2; 4][..]));
    Ok(())
}
