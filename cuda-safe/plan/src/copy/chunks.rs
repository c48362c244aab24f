//! Cutting a copy into parts that each fit a bounce buffer.

use super::End;
use crate::layout::{Axis, Geometry};
use smallvec::SmallVec;

pub struct Chunks {
    start: Geometry,
    /// The bytes of a run, and then the axes in the order in which the buffer holds them.
    axes: SmallVec<[Axis; 6]>,
    /// The axis that is cut, and how much of it a chunk has. Those before it are whole.
    cut: usize,
    step: usize,
}

impl Chunks {
    /// Cuts `geometry` into chunks of at most `limit` bytes. The buffer follows one `end`, which thereby
    /// gets the longest runs.
    pub fn new(geometry: &Geometry, limit: usize, end: End) -> Self {
        let mut start = Geometry::flat(geometry.dst, geometry.src, 1);
        let mut axes = SmallVec::<[Axis; 6]>::from_slice(&geometry.axes);
        for axis in axes.iter_mut().filter(|axis| end.stride(axis) < 0) {
            start.advance(*axis, axis.0 - 1);
            (axis.1, axis.2) = (-axis.1, -axis.2);
        }
        // An axis that repeats goes last.
        axes.sort_by_key(|axis| end.stride(axis).unsigned_abs().wrapping_sub(1));
        axes.insert(0, (geometry.width, 1, 1));
        let (mut cut, mut inner) = (0, 1);
        while cut + 1 < axes.len() && inner * axes[cut].0 <= limit {
            inner *= axes[cut].0;
            cut += 1;
        }
        Self {
            start,
            axes,
            cut,
            step: limit / inner,
        }
    }

    fn per_line(&self) -> usize {
        self.axes[self.cut].0.div_ceil(self.step)
    }

    pub fn count(&self) -> usize {
        self.axes[self.cut + 1..]
            .iter()
            .fold(self.per_line(), |count, axis| count * axis.0)
    }

    /// Returns where a chunk starts, and its axes.
    fn locate(&self, index: usize) -> (Geometry, SmallVec<[Axis; 6]>) {
        let mut start = self.start.clone();
        let first = index % self.per_line() * self.step;
        start.advance(self.axes[self.cut], first);
        let mut rest = index / self.per_line();
        for &axis in &self.axes[self.cut + 1..] {
            start.advance(axis, rest % axis.0);
            rest /= axis.0;
        }
        let mut axes = SmallVec::<[Axis; 6]>::from_slice(&self.axes[..=self.cut]);
        axes[self.cut].0 = self.step.min(axes[self.cut].0 - first);
        (start, axes)
    }

    pub fn get(&self, index: usize) -> Geometry {
        let (start, axes) = self.locate(index);
        Geometry::collapse(start.dst, start.src, axes[0].0, axes[1..].iter().copied())
    }

    /// Returns the two legs of a chunk: from the source into the buffer at `via`, and from there to
    /// the destination.
    pub fn legs(&self, index: usize, via: u64) -> (Geometry, Geometry) {
        let (start, axes) = self.locate(index);
        let width = axes[0].0;
        let packed = || {
            axes[1..].iter().scan(width, |bytes, &axis| {
                Some((axis, std::mem::replace(bytes, *bytes * axis.0) as isize))
            })
        };
        (
            Geometry::collapse(
                via,
                start.src,
                width,
                packed().map(|(axis, packed)| (axis.0, packed, axis.2)),
            ),
            Geometry::collapse(
                start.dst,
                via,
                width,
                packed().map(|(axis, packed)| (axis.0, axis.1, packed)),
            ),
        )
    }
}
