//! What the tests of traces share.

use crate::common::Gpu;
use cuda_safe::trace::{self, Operation, Trace, Wait, Waiter};
use cuda_safe::{DeviceBuffer, Result, Stream};
use std::time::Duration;

pub(super) mod steps {
    include!("../graphs/generated/steps.rs");
}

/// The elements of a buffer.
pub(super) const LEN: usize = 256;

/// Two idle streams and two buffers with names, and kernels that have been launched once.
pub(super) struct Bench {
    pub(super) gpu: Gpu,
    pub(super) compute: Stream,
    pub(super) halo: Stream,
    pub(super) field: DeviceBuffer<u32>,
    pub(super) ghost: DeviceBuffer<u32>,
    pub(super) kernels: steps::Kernels,
}

impl Bench {
    pub(super) fn new() -> Result<Self> {
        Self::of(Gpu::primary()?)
    }

    pub(super) fn of(gpu: Gpu) -> Result<Self> {
        let (compute, halo) = (gpu.context.new_stream()?, gpu.context.new_stream()?);
        let (mut field, ghost) = (compute.zeroed(LEN)?, compute.zeroed(LEN)?);
        compute.set_name("compute");
        halo.set_name("halo");
        field.set_name("field");
        ghost.set_name("ghost");
        // SAFETY: they index only their spans.
        let kernels = unsafe { steps::Kernels::load(&gpu.context) }?;
        kernels.add(&compute, LEN, &mut field, &ghost)?;
        gpu.spin(&compute, Duration::ZERO)?;
        compute.synchronize()?;
        Ok(Self {
            gpu,
            compute,
            halo,
            field,
            ghost,
            kernels,
        })
    }
}

/// The launches of a `stall`.
pub(super) const STALL: usize = 20;

/// Keeps a stream busy for long, also by the simulator's clock, which counts launches.
pub(super) fn stall(gpu: &Gpu, stream: &Stream) -> Result<()> {
    (0..STALL).try_for_each(|_| gpu.spin(stream, Duration::from_millis(2)))
}

/// Returns the whole trace of work that succeeds.
pub(super) fn traced(work: impl FnOnce() -> Result<()>) -> Result<Trace> {
    let (trace, outcome) = trace::record(work);
    outcome?;
    assert_eq!((trace.dropped(), trace.untimed()), (0, 0), "{trace}");
    Ok(trace)
}

/// Returns each operation but those of a stall, as its name and its stream.
pub(super) fn listed(trace: &Trace) -> Vec<String> {
    let all = trace.operations().iter().filter(|it| &*it.name != "spin");
    all.map(|it| format!("{} on {}", it.name, it.stream))
        .collect()
}

#[track_caller]
pub(super) fn named<'a>(trace: &'a Trace, name: &str) -> &'a Operation {
    let found = trace.operations().iter().find(|it| &*it.name == name);
    found.unwrap_or_else(|| panic!("no {name} in {trace}"))
}

pub(super) fn stream_waits(trace: &Trace) -> Vec<&Wait> {
    let all = trace.waits().iter();
    all.filter(|it| matches!(it.waiter, Waiter::Stream(_)))
        .collect()
}

/// Returns the sentence for a wait, without its time.
pub(super) fn why(trace: &Trace, wait: &Wait) -> String {
    let sentence = trace.explain(wait);
    let (who, rest) = sentence.split_once(" waited ").unwrap();
    format!("{who} waited for {}", rest.split_once(" for ").unwrap().1)
}

/// Checks that no operation starts before one that it has waited for has ended, but for the resolution of events.
#[track_caller]
pub(super) fn assert_causal(trace: &Trace) {
    for wait in trace.waits() {
        if let Some((earlier, later)) = wait.awaited.zip(wait.delayed) {
            let [earlier, later] = [earlier, later].map(|it| &trace.operations()[it]);
            let slack = Duration::from_micros(2);
            assert!(earlier.end <= later.start + slack, "{earlier:?}\n{later:?}");
        }
    }
}
