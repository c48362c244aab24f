//! One rank's part of the field, which is split along x, its fastest axis.
//!
//! ```text
//! ghost | face | interior | face | ghost
//! ```
//!
//! Where there is no neighbour, the ghost is the field's border and never changes.

use crate::cpu::RATE;
use anyhow::Result;
use cuda_safe::{Context, DeviceBuffer, Function, PinnedBuffer, Stream, View};
use mpi::point_to_point::send_receive_into;
use mpi::topology::{Process, SimpleCommunicator};
use mpi::traits::Communicator;
use std::ops::Range;

const PTX: &str = include_str!("../../../../cuda-safe/examples/halo/diffuse.ptx");

/// A side that has a neighbour.
struct Side<'a> {
    neighbour: Process<'a>,
    face: usize,
    ghost: usize,
    outgoing: PinnedBuffer<f64>,
    incoming: PinnedBuffer<f64>,
}

struct Cells {
    kernel: Function,
    now: DeviceBuffer<f64>,
    next: DeviceBuffer<f64>,
    shape: [usize; 3],
}

pub struct Slab<'a> {
    cells: Cells,
    sides: Vec<Side<'a>>,
    interior: Stream,
    faces: Stream,
}

impl<'a> Slab<'a> {
    /// Uploads this rank's share of `field`.
    pub fn new(
        context: &Context,
        field: View<f64, 3>,
        ranks: &'a SimpleCommunicator,
    ) -> Result<Self> {
        let ([nz, ny, nx], rank) = (field.shape(), ranks.rank());
        let width = (nx - 2) / ranks.size() as usize;
        let first = rank as usize * width;
        let part = field.slice((.., .., first..first + width + 2))?;

        let mut sides = Vec::new();
        for (neighbour, face, ghost) in [(rank - 1, 1, 0), (rank + 1, width, width + 1)] {
            if (0..ranks.size()).contains(&neighbour) {
                sides.push(Side {
                    neighbour: ranks.process_at_rank(neighbour),
                    face,
                    ghost,
                    outgoing: context.zeroed_pinned(nz * ny)?,
                    incoming: context.zeroed_pinned(nz * ny)?,
                });
            }
        }
        // Odd ranks start on the right, so that each pair of neighbours meets in the same turn.
        if rank % 2 == 1 {
            sides.reverse();
        }
        let interior = context.new_stream()?;
        let cells = Cells {
            kernel: context.load_ptx(PTX)?.function("diffuse")?,
            now: interior.upload(part)?,
            next: interior.upload(part)?,
            shape: part.shape(),
        };
        let faces = context.new_stream_with_priority(*context.stream_priorities()?.start())?;
        Ok(Self {
            cells,
            sides,
            interior,
            faces,
        })
    }

    /// Makes one step. The faces are packed, exchanged and unpacked while the interior runs.
    pub fn step(&mut self) -> Result<()> {
        let (shape, cells) = (self.cells.shape, &mut self.cells);
        let last = shape[2] - 1;
        cells.diffuse(&self.faces, 1..2)?;
        cells.diffuse(&self.faces, last - 1..last)?;
        cells.diffuse(&self.interior, 2..last - 1)?;

        for side in &mut self.sides {
            let face = cells
                .next
                .view(shape)?
                .slice((.., .., side.face..=side.face))?;
            self.faces.copy(&mut side.outgoing, face)?;
        }
        for side in &mut self.sides {
            // The guards wait for this step's pack and the last one's unpack, and not for the interior.
            send_receive_into(
                &side.outgoing.read()?[..],
                &side.neighbour,
                &mut side.incoming.write()?[..],
                &side.neighbour,
            );
            let ghost = cells
                .next
                .view_mut(shape)?
                .slice((.., .., side.ghost..=side.ghost))?;
            self.faces.copy(ghost, &side.incoming)?;
        }
        std::mem::swap(&mut cells.now, &mut cells.next);
        Ok(())
    }

    /// Returns the [`inner_columns`] of the present step.
    pub fn columns(&self) -> Result<Vec<f64>> {
        inner_columns(&self.interior, self.cells.now.view(self.cells.shape)?)
    }
}

/// Returns all columns but the first and the last, with x slowest, so that ranks' parts join end to end.
pub fn inner_columns(stream: &Stream, cells: View<f64, 3>) -> Result<Vec<f64>> {
    let inner = cells.slice((.., .., 1..cells.shape()[2] - 1))?;
    Ok(stream.download(inner.permute([2, 0, 1])?)?)
}

impl Cells {
    /// Computes the next step of the columns `x`.
    fn diffuse(&mut self, stream: &Stream, x: Range<usize>) -> Result<()> {
        let shape @ [nz, ny, _] = self.shape;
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
        Ok(unsafe { stream.launch(&self.kernel, config, (next, now, RATE)) }?)
    }
}
