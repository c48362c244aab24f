//! Timing on the GPU, with a cold cache.

use anyhow::Result;
use cuda_safe::{DeviceBuffer, Function, LaunchConfig, Stream};

use crate::raw::{self, Event, parameter};
use crate::rig::Rig;

/// Returns the flush's blocks, threads, 16-byte words and passes. It reads 256 MiB, often enough
/// that the timed work is queued long before it ends.
pub fn flush_size(rig: &Rig) -> [u32; 4] {
    rig.size([1024, 256, 16 << 20, 4], [1, 4, 8, 2])
}

/// Times work by events, behind a cache flush.
pub struct ColdTimer<'a> {
    /// Where the work runs.
    stream: &'a Stream,
    /// The flush.
    kernel: Function,
    /// See [`flush_size`].
    size: [u32; 4],
    /// What it reads.
    zeros: DeviceBuffer<[u32; 4]>,
    /// The start and the end of the work.
    events: [Event; 2],
}

impl<'a> ColdTimer<'a> {
    /// Returns a timer for the rig's stream.
    pub fn new(rig: &'a Rig) -> Result<Self> {
        let size = flush_size(rig);
        Ok(Self {
            stream: &rig.stream,
            kernel: rig.module.function("flush")?,
            size,
            zeros: rig.stream.zeroed(size[2] as usize)?,
            events: [Event::timing(&rig.context)?, Event::timing(&rig.context)?],
        })
    }

    /// Returns the nanoseconds of the second of two runs. The first takes the GPU over from PyTorch.
    pub fn time(&self, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
        let ([start, end], [blocks, threads, count, passes]) = (&self.events, self.size);
        let config = LaunchConfig::new(blocks, threads);
        let values = [self.zeros.as_raw(), count.into(), passes.into()];
        let mut once = || {
            // SAFETY: these are the kernel's parameters, and only this stream uses `zeros`.
            unsafe {
                raw::launch(
                    self.stream,
                    &self.kernel,
                    config,
                    values.each_ref().map(parameter),
                )
            }?;
            start.record(self.stream)?;
            work()?;
            end.record(self.stream)?;
            end.since(start)
        };
        once()?;
        once()
    }
}
