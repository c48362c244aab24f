//! A context under load, and the two checks that each shape of work must pass.

use crate::common::{Gpu, eventually, threads_named};
use cuda_safe::{Device, Event, Result, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim};
use std::collections::BTreeMap;
use std::time::Duration;

/// The calls that a poll makes. How many there are depends on the time that has passed.
const POLLING: [&str; 8] = [
    "cuEventQuery",
    "cuCtxGetId",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuCtxGetApiVersion",
    "cuCtxGetStreamPriorityRange",
    "cuThreadExchangeStreamCaptureMode",
];

/// Which driver calls count.
#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    All,
    /// For work that one of our threads polls for.
    ButPolling,
}

/// A context that no other test has used.
pub fn server() -> Result<Gpu> {
    let gpu = Gpu::new(Device::get(0)?.create_context()?)?;
    // These stay for as long as the context does.
    gpu.context.load_builtin_kernels()?;
    gpu.stream.download(&gpu.stream.zeroed::<u8>(1)?)?;
    Ok(gpu)
}

/// Keeps the GPU behind the host: the simulator until this is dropped, and a real one for a while.
pub struct Busy(Event);

impl Busy {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        if is_simulated() {
            sim().pause();
        }
        gpu.spin(&gpu.stream, Duration::from_millis(100))?;
        gpu.stream.record_event().map(Self)
    }

    /// Returns a new stream, whose work is held up too.
    pub fn stream(&self) -> Result<Stream> {
        let stream = self.0.context().new_stream()?;
        stream.wait(&self.0).map(|()| stream)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        if is_simulated() {
            sim().resume();
        }
    }
}

/// Returns how many of the simulator's objects of one kind are alive.
pub fn alive(kind: &str) -> usize {
    sim().leaks().get(kind).copied().unwrap_or(0)
}

/// Waits for all work, trims, and returns all that is left.
pub fn drained(gpu: &Gpu) -> Result<BTreeMap<&'static str, usize>> {
    gpu.context.synchronize()?;
    gpu.context.pinned_pool().trim()?;
    gpu.context.pool().trim()?;
    eventually(|| threads_named("cuda-safe-") == 0);
    let report = gpu.context.memory_report()?;
    let mut left = BTreeMap::from([
        ("pool bytes", report.pool_used() + report.pool_idle()),
        ("plain bytes", report.plain()),
        ("graph bytes", report.graphs()),
        ("growable bytes", report.growable()),
        ("outgoing bytes", report.outgoing()),
        ("pinned bytes", report.pinned_used() + report.pinned_idle()),
    ]);
    if is_simulated() {
        left.insert("free bytes", report.free());
        // A live stream keeps its events for reuse.
        left.extend(sim().leaks().into_iter().filter(|it| it.0 != "event"));
        let events = alive("event");
        assert!(events <= 300, "{events} events are left");
    }
    Ok(left)
}

/// Serves `requests`, and then ten times as many. The driver calls for each must stay the same, and nothing may
/// be left of either run.
pub fn assert_flat(
    requests: usize,
    calls: Calls,
    serve: impl Fn(&Gpu, usize) -> TestResult,
) -> TestResult {
    let gpu = server()?;
    let (before, mut each) = (drained(&gpu)?, Vec::new());
    for requests in [requests, 10 * requests] {
        if is_simulated() {
            sim().reset_calls();
        }
        serve(&gpu, requests)?;
        if is_simulated() {
            let mut counts = sim().counts();
            counts.retain(|name, _| calls == Calls::All || !POLLING.contains(name));
            each.push((
                counts.values().sum::<u64>() as f64 / requests as f64,
                counts,
            ));
        }
        assert_eq!(drained(&gpu)?, before, "after {requests} requests");
    }
    if let [(few, _), (many, counts)] = &each[..] {
        assert!(
            *many <= 1.15 * few,
            "each request took {few} calls, and then {many}: {counts:?}"
        );
    }
    Ok(())
}
