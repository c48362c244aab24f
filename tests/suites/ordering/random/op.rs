//! The operations that a random program queues, each with its meaning on the CPU.

use super::Site;
use super::part::{Memory, Part, with_part};
use crate::rig::succeeds;
use cuda_safe::{
    Arg, CopyBatch, CopyOptions, DynViewMut, Indirect, LaunchConfig, Partial, Result, Stream, View,
};
use std::collections::BTreeMap;
use std::time::Duration;

/// The live memories, by their number in the [`Model`].
pub type Memories = BTreeMap<usize, Memory>;

/// Destinations come first, and are never in the memory of a source.
#[derive(Clone, Debug)]
pub enum Op {
    Copy(Part, Part, Option<CopyOptions>),
    Fill(Part, u32),
    Affine(Part, Part, [u32; 2], Duration, Passing),
    /// The destinations are unit-step boxes of one memory.
    Batch(Vec<(Part, Part)>),
    /// Another library copies one row.
    Lend(Part, Part),
    /// The same, under two guards.
    Loan(Part, Part),
    /// A copy through a temporary.
    Via(Part, Part),
    /// An `Affine` from a temporary that starts as zero, and is spoiled afterwards.
    FromZeros(Part, [u32; 2], Duration),
    Spin(Duration),
}

/// How a kernel is given its two views.
#[derive(Clone, Copy, Debug)]
pub enum Passing {
    Views,
    Structs,
    /// As numbers, with the memory claimed beside them.
    Indirect,
    /// With a box, and a list of elements, in place of the views' own claims.
    Partial,
    /// To a generated method.
    Generated,
    /// The same, as a dependent launch.
    Dependent,
}

/// Returns the words of a view's struct.
fn words(
    stream: &Stream,
    view: View<'_, u32, 3>,
    whole: View<'_, u32, 3>,
    part: &Part,
) -> Result<[u64; 7]> {
    let base = stream.lend(whole.slice([0..0, 0..0, 0..0])?, |first| first as u64)?;
    let ([z, y, x], [dz, dy, dx]) = (view.shape(), view.strides());
    let first = base as usize + 4 * part.indices().next().expect("a part is not empty");
    Ok([first, z, y, x, dz, dy, dx].map(|word| word as u64))
}

impl Op {
    /// Returns the parts that it touches, and whether each is written.
    pub fn accesses(&self) -> Vec<(Part, bool)> {
        let both = |dst: &Part, src: &Part| [(*dst, true), (*src, false)];
        match self {
            Self::Copy(dst, src, _)
            | Self::Affine(dst, src, ..)
            | Self::Lend(dst, src)
            | Self::Loan(dst, src)
            | Self::Via(dst, src) => both(dst, src).into(),
            Self::Fill(dst, _) | Self::FromZeros(dst, ..) => vec![(*dst, true)],
            Self::Batch(pairs) => pairs.iter().flat_map(|(dst, src)| both(dst, src)).collect(),
            Self::Spin(_) => Vec::new(),
        }
    }

    pub fn queue(&self, site: &Site, stream: &Stream, memories: &mut Memories) -> Result<()> {
        if let Self::Spin(time) = self {
            return site.rig.gpu.spin(stream, *time);
        }
        let target = self.accesses()[0].0.memory;
        let mut written = memories.remove(&target).expect("the memory is alive");
        let queued = self.write(site, stream, &mut written, memories);
        memories.insert(target, written);
        queued
    }

    fn write(
        &self,
        Site { rig, generated }: &Site,
        stream: &Stream,
        written: &mut Memory,
        others: &Memories,
    ) -> Result<()> {
        let view = |part: &Part| others[&part.memory].view(part);
        match self {
            Self::Copy(dst, src, options) => {
                with_part!(to = written, dst, view_mut or texels_mut => {
                    with_part!(from = others[&src.memory], src, view or texels => match options {
                        Some(options) => stream.copy_with(to, from, *options),
                        None => stream.copy(to, from),
                    })
                })
            }
            Self::Fill(dst, value) => {
                with_part!(to = written, dst, view_mut or texels_mut => stream.fill(to, *value))
            }
            &Self::Affine(ref dst, ref src, factors, delay, passing) => {
                let from = view(src)?;
                let raw = match passing {
                    Passing::Indirect => words(stream, from, view(&Part::whole(src.memory))?, src)?,
                    _ => [0; 7],
                };
                let to = written.view_mut(dst)?;
                match passing {
                    Passing::Views => rig.affine(stream, (to, from), factors, delay),
                    Passing::Structs => {
                        rig.affine(stream, (Arg([to]), Arg(Some(&from))), factors, delay)
                    }
                    Passing::Indirect => {
                        rig.affine(stream, (to, Arg((raw, Indirect(from)))), factors, delay)
                    }
                    Passing::Generated | Passing::Dependent => {
                        let ([a, b], mut config) = (factors, LaunchConfig::new(2, 32));
                        if matches!(passing, Passing::Dependent) {
                            // SAFETY: the kernel begins with the wait.
                            config = unsafe { config.dependent() };
                        }
                        generated.mix(stream, config, to, from, a, b, delay.as_nanos() as u32)
                    }
                    Passing::Partial => {
                        let (layout, first) = (to.layout(), src.indices().next().unwrap_or(0));
                        let to = Partial::new(to).writes_box(layout, (.., .., ..))?;
                        let from = Partial::new(from)
                            .reads(src.indices().map(|at| at - first..at - first + 1))?;
                        rig.affine(stream, (to, from), factors, delay)
                    }
                }
            }
            Self::Batch(pairs) => {
                let whole = written.view_mut(&Part::whole(0))?.into_cell()?;
                let mut batch = CopyBatch::new();
                for (dst, src) in pairs {
                    let ranges =
                        [0, 1, 2].map(|axis| dst.start[axis]..dst.start[axis] + dst.shape[axis]);
                    batch.push(whole.slice(ranges)?, view(src)?)?;
                }
                stream.copy_batch(&batch)
            }
            Self::Lend(dst, src) => {
                stream.lend((written.view_mut(dst)?, view(src)?), |(to, from)| {
                    let bytes = dst.shape[2] * size_of::<u32>();
                    // SAFETY: both rows are lent for work on this stream.
                    succeeds(unsafe {
                        cuda_sys::cuMemcpyAsync(to as u64, from as u64, bytes, stream.as_raw())
                    });
                })
            }
            Self::Loan(dst, src) => {
                let _current = stream.context().make_current()?;
                let (to, from) = (
                    stream.loan(DynViewMut::from(written.view_mut(dst)?))?,
                    stream.loan(view(src)?)?,
                );
                let (to, from, bytes) = (
                    *to.raw() as u64,
                    *from.raw() as u64,
                    dst.shape[2] * size_of::<u32>(),
                );
                // SAFETY: both rows are lent for work on this stream.
                succeeds(unsafe { cuda_sys::cuMemcpyAsync(to, from, bytes, stream.as_raw()) });
                Ok(())
            }
            Self::Via(dst, src) => stream.copy(written.view_mut(dst)?, &stream.upload(view(src)?)?),
            Self::FromZeros(dst, factors, delay) => {
                let mut zeros = stream.zeroed::<u32>(dst.shape.iter().product())?;
                rig.affine(
                    stream,
                    (written.view_mut(dst)?, zeros.view(dst.shape)?),
                    *factors,
                    *delay,
                )?;
                stream.fill(&mut zeros, u32::MAX)
            }
            Self::Spin(_) => unreachable!("a spin writes nothing"),
        }
    }
}

/// Every memory that a program has had, as running it in sequence leaves them. Graphs keep
/// using those that the program has dropped.
#[derive(Default)]
pub struct Model(pub Vec<Vec<u32>>);

impl Model {
    /// Returns the new memory's number.
    pub fn add(&mut self, values: Vec<u32>) -> usize {
        self.0.push(values);
        self.0.len() - 1
    }

    pub fn read(&self, part: &Part) -> Vec<u32> {
        part.indices().map(|at| self.0[part.memory][at]).collect()
    }

    pub fn write(&mut self, part: &Part, values: impl IntoIterator<Item = u32>) {
        for (at, value) in part.indices().zip(values) {
            self.0[part.memory][at] = value;
        }
    }

    pub fn apply(&mut self, op: &Op) {
        match op {
            Op::Copy(dst, src, _) | Op::Lend(dst, src) | Op::Loan(dst, src) | Op::Via(dst, src) => {
                self.write(dst, self.read(src))
            }
            Op::Fill(dst, value) => self.write(dst, std::iter::repeat(*value)),
            Op::Affine(dst, src, [a, b], ..) => {
                let pairs = self.read(dst).into_iter().zip(self.read(src));
                self.write(
                    dst,
                    pairs.map(|(y, x)| y.wrapping_mul(*a).wrapping_add(x).wrapping_add(*b)),
                );
            }
            Op::Batch(pairs) => pairs
                .iter()
                .for_each(|(dst, src)| self.write(dst, self.read(src))),
            Op::FromZeros(dst, [a, b], _) => {
                self.write(
                    dst,
                    self.read(dst)
                        .into_iter()
                        .map(|y| y.wrapping_mul(*a).wrapping_add(*b)),
                );
            }
            Op::Spin(_) => {}
        }
    }
}
