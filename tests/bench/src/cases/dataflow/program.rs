//! A list of launches, copies and fills over a set of buffers, which both sides capture.

use std::fmt;

use anyhow::Result;
use cuda_safe::SharedBuffer;

use super::{Bench, RawSpan, race, threads};
use crate::contest::{Rounds, Times};
use crate::raw::{self, RawGraph, cu, parameter};

/// What a step does. The numbers are those of the buffers that it reads.
#[derive(Clone, Copy)]
pub enum Work {
    /// The kernel `combine`.
    Combine([usize; 3]),
    /// The kernel `copy_piece`, which takes whole buffers as `f64`.
    Piece { src: usize, stride: u32 },
    /// A flat copy.
    Copy(usize),
    /// A fill with this value.
    Fill(u32),
}

/// One operation.
#[derive(Clone, Copy)]
pub struct Step {
    /// What it does.
    pub work: Work,
    /// The buffer that it writes, which it does not read.
    pub dst: usize,
    /// How many elements it writes, from the buffer's start on.
    pub len: usize,
}

impl Step {
    /// Returns the buffers that it reads.
    fn sources(&self) -> &[usize] {
        match &self.work {
            Work::Combine(sources) => sources,
            Work::Piece { src, .. } | Work::Copy(src) => std::slice::from_ref(src),
            Work::Fill(_) => &[],
        }
    }

    /// Returns what kind of operation it is.
    fn kind(&self) -> &'static str {
        match self.work {
            Work::Combine(_) | Work::Piece { .. } => "launch",
            Work::Copy(_) => "copy",
            Work::Fill(_) => "fill",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, sources) = (self.kind(), self.sources());
        write!(f, "{kind} {}: {} <- {sources:?}", self.len, self.dst)
    }
}

/// The work of one graph.
pub struct Program {
    /// How many buffers there are.
    pub buffers: usize,
    /// The `u32`s of each.
    pub words: usize,
    /// In the order in which they are written.
    pub steps: Vec<Step>,
}

impl Program {
    /// Captures it both ways, on the same memory, and times it.
    pub fn measure(&self, bench: &Bench, rounds: Rounds) -> Result<Times> {
        let Bench { stream, kernels } = bench;
        let buffers = (0..self.buffers).map(|_| Ok(stream.zeroed(self.words)?.into_shared()));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let (ours, ()) = stream.capture(|_| self.queue(bench, &buffers))?;
        // SAFETY: only this stream uses the buffers, and the graph is dropped before them.
        let theirs = unsafe { RawGraph::capture(stream, || self.queue_raw(bench, &buffers)) }?;

        let reset = || {
            for (seed, buffer) in (0..).zip(&buffers) {
                kernels.noise(stream, self.words, buffer.region_mut(..)?, seed, !0, 0)?;
            }
            Ok(())
        };
        // The buffers have up to 8 GiB, so they are compared by their hashes.
        let digests = || {
            let mut digests = stream.zeroed::<u64>(buffers.len())?;
            for (at, buffer) in buffers.iter().enumerate() {
                let config = threads(self.words.min(1 << 16));
                kernels.digest(stream, config, digests.region_mut(at..=at)?, buffer)?;
            }
            Ok(stream.download(&digests)?)
        };
        let (ours, theirs) = (|| bench.run(&ours), || theirs.run(stream));
        race(ours, theirs, rounds, reset, digests)
    }

    /// Queues the steps through the library.
    fn queue(&self, bench: &Bench, buffers: &[SharedBuffer<u32>]) -> Result<()> {
        let Bench { stream, kernels } = bench;
        for &Step { work, dst, len } in &self.steps {
            let (dst, read) = (&buffers[dst], |at: usize| buffers[at].region(..len));
            match work {
                Work::Combine([a, b, c]) => {
                    let y = dst.region_mut(..len)?;
                    kernels.combine(stream, threads(len), y, read(a)?, read(b)?, read(c)?)
                }
                Work::Piece { src, stride } => {
                    let (dst, src) = (dst.region_mut(..)?.cast()?, buffers[src].cast()?);
                    kernels.copy_piece(stream, threads(len), dst, &src, len as u32, stride)
                }
                Work::Copy(src) => stream.copy(dst.region_mut(..len)?, read(src)?),
                Work::Fill(value) => stream.fill(dst.region_mut(..len)?, value),
            }?;
        }
        Ok(())
    }

    /// Queues them through the driver.
    ///
    /// # Safety
    /// The buffers must be the program's, and only this stream may use them.
    unsafe fn queue_raw(&self, bench: &Bench, buffers: &[SharedBuffer<u32>]) -> Result<()> {
        let (stream, on) = (&bench.stream, bench.stream.as_raw());
        let (combine, copy_piece) = (bench.function("combine")?, bench.function("copy_piece")?);
        let address = |at: usize| buffers[at].as_raw();
        for &Step { work, dst, len } in &self.steps {
            // SAFETY: these are the kernels' parameters, and `queue` has accepted the same lengths.
            unsafe {
                match work {
                    Work::Combine([a, b, c]) => {
                        let spans: [RawSpan; 4] =
                            [dst, a, b, c].map(|at| [address(at), len as u64]);
                        let spans = spans.each_ref().map(parameter);
                        raw::launch(stream, &combine, threads(len), spans)
                    }
                    Work::Piece { src, stride } => {
                        let spans = [dst, src].map(|at| [address(at), self.words as u64 / 2]);
                        let ([dst, src], count) = (spans.each_ref().map(parameter), len as u32);
                        let parameters = [dst, src, parameter(&count), parameter(&stride)];
                        raw::launch(stream, &copy_piece, threads(len), parameters)
                    }
                    Work::Copy(src) => cu!(cuMemcpyAsync(address(dst), address(src), 4 * len, on)),
                    Work::Fill(value) => cu!(cuMemsetD32Async(address(dst), value, len, on)),
                }
            }?;
        }
        Ok(())
    }

    /// Returns the most steps in a row of which each conflicts with the one before.
    fn depth(&self) -> usize {
        let (mut written, mut used) = (vec![0; self.buffers], vec![0; self.buffers]);
        for step in &self.steps {
            let inputs = step.sources().iter().map(|&at| written[at]);
            let depth = 1 + inputs.fold(used[step.dst], usize::max);
            written[step.dst] = depth;
            for &at in step.sources().iter().chain([&step.dst]) {
                used[at] = used[at].max(depth);
            }
        }
        used.into_iter().max().unwrap_or(0)
    }
}

/// Sums it up. Each kind of step is counted by its elements: under 64 Ki, under 256 Ki, under 1 Mi, under 4 Mi, and more.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (buffers, steps, depth) = (self.buffers, self.steps.len(), self.depth());
        write!(f, "{buffers} buffers, {steps} steps, {depth} deep")?;
        for kind in ["launch", "copy", "fill"] {
            let mut counts = [0; 5];
            for step in self.steps.iter().filter(|step| step.kind() == kind) {
                counts[[16, 18, 20, 22].partition_point(|bits| step.len >= 1 << bits)] += 1;
            }
            if counts != [0; 5] {
                write!(f, ", {kind} {counts:?}")?;
            }
        }
        Ok(())
    }
}
