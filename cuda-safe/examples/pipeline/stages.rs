//! Upload, kernel and download, each on a stream of its own and each busy with a different chunk.
//!
//! Nothing here orders anything. A stage waits until its chunk has arrived and its slot is free,
//! because the borrows say what it reads and writes.

use cuda_safe::{DeviceBuffer, PinnedBuffer, Result, Stream};

mod advance {
    include!("generated/advance.rs");
}

/// The generator that the kernel advances is `x = A * x + C`.
pub const A: u32 = 1664525;
/// See [`A`].
pub const C: u32 = 1013904223;

/// The kernel, and two slots on the GPU that the chunks take in turn.
pub struct Pipeline {
    /// The kernel `advance`.
    pub kernels: advance::Kernels,
    /// How many steps it advances each element by.
    pub rounds: u32,
    /// The input and the output of each slot.
    pub slots: [(DeviceBuffer<u32>, DeviceBuffer<u32>); 2],
}

impl Pipeline {
    /// Prepares for chunks of `chunk` elements.
    pub fn new(stream: &Stream, chunk: usize, rounds: u32) -> Result<Self> {
        let slot = || Result::Ok((stream.zeroed(chunk)?, stream.zeroed(chunk)?));
        Ok(Self {
            // SAFETY: the kernel indexes only its spans, which check each index.
            kernels: unsafe { advance::Kernels::load(stream.context()) }?,
            rounds,
            slots: [slot()?, slot()?],
        })
    }

    /// Queues the work for all of `input`, which is a whole number of chunks, and returns at once.
    pub fn run(
        &mut self,
        [upload, compute, download]: [&Stream; 3],
        output: &mut PinnedBuffer<u32>,
        input: &PinnedBuffer<u32>,
    ) -> Result<()> {
        let len = self.slots[0].0.len();
        for index in 0..input.len() / len {
            let chunk = index * len..(index + 1) * len;
            let (before, after) = &mut self.slots[index % 2];

            upload.copy(&mut *before, input.region(chunk.clone())?)?;
            (self.kernels).advance(compute, len, &mut *after, &*before, A, C, self.rounds)?;
            download.copy(output.region_mut(chunk)?, &*after)?;
        }
        Ok(())
    }

    /// Returns whether `output` is right for `input`. The CPU joins all the rounds into one.
    pub fn check(&self, output: &[u32], input: &[u32]) -> bool {
        let (a, c) = (0..self.rounds).fold((1u32, 0u32), |(a, c), _| {
            (a.wrapping_mul(A), c.wrapping_mul(A).wrapping_add(C))
        });
        let expected = input.iter().map(|x| x.wrapping_mul(a).wrapping_add(c));
        expected.eq(output.iter().copied())
    }
}
