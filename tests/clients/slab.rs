//! One rank's part of the `halo` example's field, which is split along x, its fastest axis. The clients `mpi` and
//! `nccl` differ only in how they exchange its faces.
//!
//! ```text
//! ghost | face | interior | face | ghost
//! ```
//!
//! Where there is no neighbour, the ghost is the field's border and never changes.

#[path = "../../cuda-safe/examples/halo/cpu.rs"]
mod cpu;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Destination, DeviceBuffer, Function, Source, Stream, View};
use std::ops::Range;

const PTX: &str = include_str!("../../cuda-safe/examples/halo/generated/diffuse.compute_50.ptx");

/// How many columns each rank computes.
const COLUMNS: usize = 5;
/// Enough for a rank's cells to affect those of its neighbour's neighbour.
const STEPS: usize = 8;
/// The shape of a face.
const FACE: [usize; 2] = [6, 7];
/// The cells of a face.
pub const FACE_LEN: usize = FACE[0] * FACE[1];

/// A side that has a neighbour.
#[derive(Clone, Copy)]
pub struct Side {
    pub neighbour: usize,
    face: usize,
    ghost: usize,
}

/// Returns the sides of a rank. Odd ranks start on the right, so that each pair of neighbours meets in the same turn.
pub fn sides(rank: usize, ranks: usize) -> Vec<Side> {
    let mut both = [
        (rank.wrapping_sub(1), 1, 0),
        (rank + 1, COLUMNS, COLUMNS + 1),
    ];
    both.rotate_left(rank % 2);
    let all = both.map(|(neighbour, face, ghost)| Side {
        neighbour,
        face,
        ghost,
    });
    all.into_iter()
        .filter(|side| side.neighbour < ranks)
        .collect()
}

pub struct Slab {
    kernel: Function,
    now: DeviceBuffer<f64>,
    next: DeviceBuffer<f64>,
    shape: [usize; 3],
    interior: Stream,
    /// Where the faces are computed, packed and unpacked, while the interior runs.
    faces: Stream,
}

impl Slab {
    fn new(context: &Context, part: View<f64, 3>) -> Result<Self> {
        let interior = context.new_stream()?;
        Ok(Self {
            kernel: context.load_ptx(PTX)?.function("diffuse")?,
            now: interior.upload(part)?,
            next: interior.upload(part)?,
            shape: part.shape(),
            faces: context.new_stream_with_priority(*context.stream_priorities()?.start())?,
            interior,
        })
    }

    /// Makes all steps, and returns the inner columns.
    fn solve(mut self, mut exchange: impl FnMut(&mut Self) -> Result<()>) -> Result<Vec<f64>> {
        let last = self.shape[2] - 1;
        for _ in 0..STEPS {
            self.diffuse(1..2, true)?;
            self.diffuse(last - 1..last, true)?;
            self.diffuse(2..last - 1, false)?;
            exchange(&mut self)?;
            std::mem::swap(&mut self.now, &mut self.next);
        }
        inner_columns(&self.interior, self.now.view(self.shape)?)
    }

    /// Computes the next step of the columns `x`.
    fn diffuse(&mut self, x: Range<usize>, is_face: bool) -> Result<()> {
        let (shape @ [nz, ny, _], stream) = (
            self.shape,
            if is_face { &self.faces } else { &self.interior },
        );
        let now = self
            .now
            .view(shape)?
            .slice((.., .., x.start - 1..x.end + 1))?;
        let next = self
            .next
            .view_mut(shape)?
            .slice((1..nz - 1, 1..ny - 1, x))?;
        let config = self.kernel.config_for(next.len())?;
        // SAFETY: a thread writes one cell of `next` and reads its neighbours, which `now` includes.
        Ok(unsafe { stream.launch(&self.kernel, config, (next, now, cpu::RATE)) }?)
    }

    /// Copies the new face of a side out.
    pub fn pack(&self, Side { face, .. }: Side, outgoing: impl Destination<f64>) -> Result<()> {
        Ok(self.faces.copy(
            outgoing,
            self.next.view(self.shape)?.slice((.., .., face..=face))?,
        )?)
    }

    /// Copies the new ghost of a side in.
    pub fn unpack(&mut self, Side { ghost, .. }: Side, incoming: impl Source<f64>) -> Result<()> {
        Ok(self.faces.copy(
            self.next
                .view_mut(self.shape)?
                .slice((.., .., ghost..=ghost))?,
            incoming,
        )?)
    }
}

/// Returns all columns but the first and the last, with x slowest, so that ranks' parts join end to end.
fn inner_columns(stream: &Stream, cells: View<f64, 3>) -> Result<Vec<f64>> {
    let inner = cells.slice((.., .., 1..cells.shape()[2] - 1))?;
    Ok(stream.download(inner.permute([2, 0, 1])?)?)
}

/// Solves one rank's part, with `exchange` once in each step. It fails unless that gives exactly the result of one
/// process, and within rounding that of the CPU.
pub fn solve_and_check(
    context: &Context,
    rank: usize,
    ranks: usize,
    exchange: impl FnMut(&mut Slab) -> Result<()>,
) -> Result<()> {
    let shape = [FACE[0], FACE[1], ranks * COLUMNS + 2];
    let (initial, first) = (cpu::initial(shape), rank * COLUMNS);
    let field = View::from_slice(&initial, shape)?;
    let mine =
        Slab::new(context, field.slice((.., .., first..first + COLUMNS + 2))?)?.solve(exchange)?;

    let whole = Slab::new(context, field)?.solve(|_| Ok(()))?;
    ensure!(
        mine == whole[first * FACE_LEN..][..COLUMNS * FACE_LEN],
        "the result differs from one process's"
    );
    let on_cpu = cpu::diffuse(&initial, shape, STEPS);
    let error = cpu::max_error(
        &whole,
        &inner_columns(&context.new_stream()?, View::from_slice(&on_cpu, shape)?)?,
    );
    ensure!(
        error <= cpu::TOLERANCE,
        "the result differs from the CPU's by {error:.1e}"
    );
    println!(
        "rank {rank} of {ranks}: {STEPS} steps of {shape:?} equal one process's, largest error {error:.1e}"
    );
    Ok(())
}
