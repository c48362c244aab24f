//! The field on the GPU, split along x, its fastest axis, between two contexts.
//!
//! ```text
//! left    border | interior | face  | ghost
//! right                     | ghost | face  | interior | border
//! ```
//!
//! Nothing here orders anything. The views say which cells each operation reads and writes, and a
//! stream waits for another only where those meet.

use cuda_safe::sys::CUresult;
use cuda_safe::{Context, Device, DeviceBuffer, Error, Result, Stream, View, ViewMut};
use std::ops::Range;

use super::cpu::RATE;

mod diffuse {
    include!("generated/diffuse.rs");
}

/// Returns two contexts: on two GPUs where there are two, with peer access where it can be had. A GPU in
/// exclusive-process mode allows one context, which then has both halves.
pub fn contexts() -> Result<[Context; 2]> {
    let first = Device::get(0)?;
    let left = first.primary_context()?;
    let Some(&second) = Device::all()?.get(1) else {
        return match first.create_context() {
            Err(Error::Driver {
                code: CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE,
                ..
            }) => Ok([left.clone(), left]),
            right => Ok([left, right?]),
        };
    };
    let right = second.primary_context()?;
    for (from, to) in [(&left, &right), (&right, &left)] {
        if from.device().can_access_peer(to.device())? {
            from.enable_peer_access(to)?;
        }
    }
    Ok([left, right])
}

/// Returns each context's stream for the interior, and then its more urgent one for the face.
pub fn streams([left, right]: &[Context; 2]) -> Result<[Stream; 4]> {
    let urgent = |on: &Context| on.new_stream_with_priority(*on.stream_priorities()?.start());
    let streams = [
        left.new_stream()?,
        urgent(left)?,
        right.new_stream()?,
        urgent(right)?,
    ];
    let names = ["left interior", "left face", "right interior", "right face"];
    (streams.iter().zip(names)).for_each(|(stream, name)| stream.set_name(name));
    Ok(streams)
}

/// One context's part of the field. Its first and last columns are a border and a ghost.
pub struct Half {
    /// The kernel, loaded in this half's context.
    pub kernels: diffuse::Kernels,
    /// The present step.
    pub now: DeviceBuffer<f64>,
    /// Room for the next.
    pub next: DeviceBuffer<f64>,
    /// The shape of both buffers.
    pub shape: [usize; 3],
}

impl Half {
    /// Uploads `part`.
    fn new(side: &str, stream: &Stream, part: View<f64, 3>) -> Result<Self> {
        // Unlike pool memory, plain memory can be in a graph between GPUs that have no peer access.
        let mut now = stream.zeroed_plain(part.len())?;
        let mut next = stream.zeroed_plain(part.len())?;
        now.set_name(&format!("{side} even"));
        next.set_name(&format!("{side} odd"));
        stream.copy(&mut now, part)?;
        stream.copy(&mut next, &now)?;
        Ok(Self {
            // SAFETY: the kernel indexes only its views, which check each index.
            kernels: unsafe { diffuse::Kernels::load(stream.context()) }?,
            now,
            next,
            shape: part.shape(),
        })
    }

    /// Computes the next step of the columns `x`.
    fn diffuse(&mut self, stream: &Stream, x: Range<usize>) -> Result<()> {
        let [nz, ny, _] = self.shape;
        let now = self
            .now
            .view(self.shape)?
            .slice((.., .., x.start - 1..x.end + 1))?;
        let next = self
            .next
            .view_mut(self.shape)?
            .slice((1..nz - 1, 1..ny - 1, x))?;
        self.kernels.diffuse(stream, next.len(), next, now, RATE)
    }

    /// Returns column `x` of the next step.
    fn column(&mut self, x: usize) -> Result<ViewMut<'_, f64, 3>> {
        self.next.view_mut(self.shape)?.slice((.., .., x..=x))
    }
}

/// The left half and the right half.
pub struct Field(pub [Half; 2]);

impl Field {
    /// Splits `cells`, whose last axis has an even length, between the contexts of two streams.
    pub fn upload(cells: View<f64, 3>, [left, right]: [&Stream; 2]) -> Result<Self> {
        let middle = cells.shape()[2] / 2;
        Ok(Self([
            Half::new("left", left, cells.slice((.., .., ..middle + 1))?)?,
            Half::new("right", right, cells.slice((.., .., middle - 1..))?)?,
        ]))
    }

    /// Queues one step on [`streams`]. The faces are computed and exchanged while the interiors run.
    pub fn step(&mut self, streams: [&Stream; 4]) -> Result<()> {
        let [left_interior, left_face, right_interior, right_face] = streams;
        let [left, right] = &mut self.0;
        let last = left.shape[2] - 1;

        left.diffuse(left_face, last - 1..last)?;
        right.diffuse(right_face, 1..2)?;

        left.diffuse(left_interior, 1..last - 1)?;
        right.diffuse(right_interior, 2..last)?;

        left_face.copy(right.column(0)?, left.column(last - 1)?.as_view())?;
        right_face.copy(left.column(last)?, right.column(1)?.as_view())?;

        for half in [left, right] {
            std::mem::swap(&mut half.now, &mut half.next);
        }
        Ok(())
    }

    /// Joins the halves, without their ghosts, in `cells`.
    pub fn download(&self, cells: ViewMut<f64, 3>, streams: [&Stream; 2]) -> Result<()> {
        let [left, right] = &self.0;
        let middle = cells.shape()[2] / 2;
        let (low, high) = cells.split_at(2, middle)?;
        streams[0].copy(low, left.now.view(left.shape)?.slice((.., .., ..middle))?)?;
        streams[1].copy(high, right.now.view(right.shape)?.slice((.., .., 1..))?)
    }
}
