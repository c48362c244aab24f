//! The caller's code never runs in the middle of one of our operations.

use super::support::{LEN, Rig};
use crate::common::graph_of;
use cuda_safe::{DeviceBuffer, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUresult;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

tests![
    a_logger_may_use_the_streams_and_memory_that_it_hears_of
        .isolated()
        .may_leak(),
    a_refused_callback_may_use_its_stream_as_it_is_dropped.sim_only(),
];

/// Uses both streams and the buffer whenever it is called.
struct Meddler {
    streams: [Stream; 2],
    buffer: DeviceBuffer<u32>,
    lines: AtomicUsize,
}

impl log::Log for Meddler {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
        if !IS_INSIDE.replace(true) {
            for stream in &self.streams {
                assert_eq!(stream.download(&self.buffer).unwrap(), [7; LEN]);
            }
            self.lines.fetch_add(1, Ordering::Relaxed);
            IS_INSIDE.set(false);
        }
    }

    fn flush(&self) {}
}

fn a_logger_may_use_the_streams_and_memory_that_it_hears_of() -> TestResult {
    let rig = Rig::primary()?;
    let ([a, b], [recorder]) = (rig.streams()?, rig.streams()?);
    let (buffer, mut out) = (a.upload(&[7u32; LEN])?, a.zeroed::<u32>(LEN)?);
    let graph = graph_of(&recorder, |stream| stream.copy(&mut out, &buffer))?;
    let meddler = Box::leak(Box::new(Meddler {
        streams: [a, b],
        buffer,
        lines: AtomicUsize::new(0),
    }));
    let Meddler {
        streams: [a, b],
        buffer,
        lines,
    } = &*meddler;
    log::set_logger(meddler).map_err(anyhow::Error::msg)?;
    log::set_max_level(log::LevelFilter::Trace);

    type Operation<'a> = &'a dyn Fn(&mut DeviceBuffer<u32>) -> cuda_safe::Result<()>;
    let waits: [Operation<'_>; 5] = [
        &|out| b.copy(out, buffer),
        &|out| rig.slow_copy(b, out, buffer),
        &|out| b.lend((out, buffer), drop),
        &|out| b.download(&*out).map(drop),
        &|_| b.replay(&graph),
    ];
    for (index, wait) in waits.iter().enumerate() {
        a.fill(&mut out, 1)?;
        let before = lines.load(Ordering::Relaxed);
        wait(&mut out)?;
        assert!(lines.load(Ordering::Relaxed) > before, "operation {index}");
    }
    Ok(())
}

fn a_refused_callback_may_use_its_stream_as_it_is_dropped() -> TestResult {
    struct Fills(Arc<Stream>, Arc<AtomicUsize>);
    impl Drop for Fills {
        fn drop(&mut self) {
            self.1.store(
                self.0.zeroed::<u8>(3).map_or(0, |made| made.len()),
                Ordering::Relaxed,
            );
        }
    }
    let rig = Rig::primary()?;
    let (stream, len) = (
        Arc::new(rig.context().new_stream()?),
        Arc::new(AtomicUsize::new(0)),
    );
    for failing in ["cuLaunchHostFunc", "cuEventRecord"] {
        stream
            .zeroed::<u8>(1)
            .and_then(|mut pending| stream.fill(&mut pending, 1))?;
        let fills = Fills(stream.clone(), len.clone());
        sim().fail_nth_of(failing, 1, CUresult::CUDA_ERROR_UNKNOWN.0);
        assert!(stream.call_on_host(move || drop(fills)).is_err());
        assert_eq!(len.swap(0, Ordering::Relaxed), 3, "{failing}");
    }
    Ok(())
}
