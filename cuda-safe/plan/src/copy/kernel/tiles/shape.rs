//! How far a tile reaches along each axis.

use super::{ALIGNMENT, DST, LONGEST_ROW, Outer, SRC, sparseness};
use smallvec::SmallVec;
use std::ops::Range;

/// The bytes in a row that keep a warp busy, and fit any block.
const GOOD_ROW: Range<usize> = 128..1024;

/// An axis of single units, with its strides in bytes.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) strides: [i64; 2],
}

/// A copy in units of `unit` bytes.
pub(super) struct Problem {
    pub(super) addresses: [u64; 2],
    pub(super) axes: SmallVec<[Axis; 8]>,
    /// The axes of each side, from the densest on.
    orders: [SmallVec<[u8; 8]>; 2],
    pub(super) unit: u32,
}

/// A tile's length along each axis.
type Extents = SmallVec<[u32; 8]>;

pub(super) struct Shape {
    pub(super) extents: Extents,
    /// The axis in which the destination's rows end, and how far the tiles overlap along it.
    pub(super) overlap: Option<(usize, u32)>,
}

/// The bytes of a tile that follow each other on one side.
pub(super) struct Run {
    pub(super) bytes: u64,
    /// What divides the start and the end of every run, up to [`ALIGNMENT`].
    pub(super) alignment: u64,
    /// The axis that the tile cuts it short in.
    pub(super) cut: Option<usize>,
}

/// How tiles repeat along an axis.
pub(super) struct Repeat {
    pub(super) count: usize,
    /// From one tile to the next, and how far the last steps back.
    pub(super) step: usize,
    pub(super) back: usize,
}

impl Shape {
    pub(super) fn units(&self) -> usize {
        self.extents.iter().map(|&extent| extent as usize).product()
    }

    pub(super) fn repeat(&self, at: usize, axis: &Axis) -> Repeat {
        let extent = self.extents[at] as usize;
        let shared = self.overlap.filter(|overlap| overlap.0 == at);
        let step = extent - shared.map_or(0, |overlap| overlap.1 as usize);
        let steps = (axis.len - extent).div_ceil(step);
        Repeat {
            count: steps + 1,
            step,
            back: steps * step + extent - axis.len,
        }
    }
}

impl Repeat {
    /// Returns a number that has the low bits of every tile's offset.
    pub(super) fn offsets(&self, stride: i64) -> u64 {
        let both = (stride * self.step as i64) | (stride * self.back as i64);
        if self.count > 1 { both as u64 } else { 0 }
    }
}

impl Problem {
    pub(super) fn new(addresses: [u64; 2], width: usize, axes: &[Outer], unit: u32) -> Self {
        let row = (width / unit as usize, unit as isize, unit as isize);
        let axes = [row]
            .into_iter()
            .filter(|row| row.0 > 1)
            .chain(axes.iter().copied());
        let axes = SmallVec::<[_; 8]>::from_iter(axes.map(|(len, dst, src)| Axis {
            len,
            strides: [dst as i64, src as i64],
        }));
        let by_dst = SmallVec::from_iter(0..axes.len() as u8);
        let mut by_src = by_dst.clone();
        by_src.sort_by_key(|&axis| sparseness(axes[usize::from(axis)].strides[SRC]));
        Self {
            addresses,
            axes,
            orders: [by_dst, by_src],
            unit,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        (self.axes.iter()).fold(self.unit as usize, |bytes, axis| bytes * axis.len)
    }

    fn in_order(&self, side: usize) -> impl Iterator<Item = (usize, Axis)> + Clone {
        (self.orders[side].iter()).map(|&axis| (axis.into(), self.axes[usize::from(axis)]))
    }

    /// Returns tiles of up to `most` bytes, the largest first. The last is a single unit.
    pub(super) fn shapes(&self, most: usize) -> Vec<Shape> {
        let mut all = Vec::<Shape>::new();
        let bytes = |shape: &Shape| shape.units() * self.unit as usize;
        for src in (4..16).map(|bits| 1 << bits).chain([96, 192]) {
            // The destination gains more from long runs. Seven quarters leave room for an overlap.
            for dst in [2, 4, 6, 7, 8, 12, 16, 24, 32, 64].map(|quarters| src * quarters / 4) {
                let shapes = [false, true].map(|divides| Shape {
                    extents: self.extents([dst, src], divides),
                    overlap: None,
                });
                if shapes.iter().all(|shape| bytes(shape) > most) {
                    break;
                }
                for shape in shapes {
                    let is_known =
                        |known: &Shape| known.overlap.is_none() && known.extents == shape.extents;
                    if bytes(&shape) <= most && !all.iter().any(is_known) {
                        all.extend(
                            self.overlapping(&shape)
                                .filter(|shape| bytes(shape) <= most),
                        );
                        all.push(shape);
                    }
                }
            }
        }
        all.sort_by_key(|shape| !shape.units());
        all.push(Shape {
            extents: Extents::from_elem(1, self.axes.len()),
            overlap: None,
        });
        all
    }

    /// Returns the smallest tile that spans about so many bytes of each side's densest axes. If it `divides`, it
    /// also cuts an axis that is too long for a row and has no good divisor.
    fn extents(&self, runs: [usize; 2], divides: bool) -> Extents {
        let mut extents = Extents::from_elem(1, self.axes.len());
        for side in [DST, SRC] {
            let (mut have, want) = (1, runs[side] / self.unit as usize);
            let mut axes = self.in_order(side);
            while let Some((at, axis)) = axes.next() {
                let need = (want + have / 2) / have;
                if need <= 1 {
                    break;
                }
                let others = |all, (_, axis): (_, Axis)| all | axis.strides[side] as u64;
                let outer = axes.clone().fold(self.addresses[side], others);
                let extent = cut(axis.len, need, axis.strides[side].unsigned_abs(), outer);
                let own = if divides {
                    self.divisible(at, extent)
                } else {
                    extent
                };
                extents[at] = extents[at].max(own as u32);
                if extent < axis.len && (extents[at] as usize) < axis.len {
                    break;
                }
                have *= extents[at] as usize;
            }
        }
        extents
    }

    /// Returns an extent near this one that each side can cut into rows of a good length.
    fn divisible(&self, at: usize, extent: usize) -> usize {
        let Axis { len, strides } = self.axes[at];
        let is_awkward = |&stride: &usize| {
            let is_good = |row: usize| extent.is_multiple_of(row);
            (1..GOOD_ROW.start).contains(&stride)
                && stride * extent > GOOD_ROW.end
                && !(GOOD_ROW.start.div_ceil(stride)..=GOOD_ROW.end / stride)
                    .rev()
                    .any(is_good)
        };
        let strides = strides.map(|stride| stride.unsigned_abs() as usize);
        let Some(stride) = strides.into_iter().filter(is_awkward).min() else {
            return extent;
        };
        let row = GOOD_ROW.start.div_ceil(stride).next_power_of_two();
        if extent == len {
            len.div_ceil(2).next_multiple_of(row)
        } else {
            extent / row * row
        }
    }

    /// Returns the tile with a sector more in each of the destination's runs, if those are not aligned.
    fn overlapping(&self, shape: &Shape) -> Option<Shape> {
        let run = self.run(shape, DST);
        let at = run.cut.filter(|_| run.alignment < ALIGNMENT)?;
        let (axis, mut extents) = (self.axes[at], shape.extents.clone());
        let shared = (ALIGNMENT - u64::from(self.unit)).div_ceil(axis.strides[DST] as u64) as usize;
        let count = shape.repeat(at, &axis).count;
        let extent = (axis.len + (count - 1) * shared).div_ceil(count);
        extents[at] = extent as u32;
        let bytes = extent as u64 * axis.strides[DST] as u64;
        (shared < extent && extent < axis.len && (3 * ALIGNMENT..=LONGEST_ROW).contains(&bytes))
            .then_some(Shape {
                extents,
                overlap: Some((at, shared as u32)),
            })
    }

    pub(super) fn run(&self, shape: &Shape, side: usize) -> Run {
        let (mut bytes, mut cut, mut all) = (u64::from(self.unit), None, self.addresses[side]);
        for (at, axis) in self.in_order(side) {
            let (stride, extent) = (axis.strides[side], shape.extents[at]);
            if cut.is_none() && stride.unsigned_abs() == bytes {
                bytes *= u64::from(extent);
                cut = ((extent as usize) < axis.len).then_some(at);
                all |= shape.repeat(at, &axis).offsets(stride);
            } else {
                all |= stride as u64;
            }
        }
        Run {
            bytes,
            alignment: 1 << (all | bytes | ALIGNMENT).trailing_zeros(),
            cut,
        }
    }

    pub(super) fn tiles(&self, shape: &Shape) -> f32 {
        let counts = self
            .axes
            .iter()
            .enumerate()
            .map(|(at, axis)| shape.repeat(at, axis).count as f32);
        counts.product()
    }

    /// Returns the source's bytes, if it has no gaps.
    pub(super) fn dense_source(&self) -> Option<Range<u64>> {
        let (mut start, mut bytes) = (self.addresses[SRC], u64::from(self.unit));
        for (_, Axis { len, strides }) in self.in_order(SRC).filter(|axis| axis.1.strides[SRC] != 0)
        {
            if strides[SRC].unsigned_abs() != bytes {
                return None;
            }
            start = start.wrapping_add_signed(strides[SRC].min(0) * (len as i64 - 1));
            bytes *= len as u64;
        }
        Some(start..start + bytes)
    }
}

/// Returns an extent near `need` that wastes little at the axis's end, and keeps tiles as aligned as the
/// `outer` strides and the address leave them.
fn cut(len: usize, need: usize, stride: u64, outer: u64) -> usize {
    let tiles = (len + need / 2) / need;
    if tiles <= 1 {
        return len;
    }
    let is_many = tiles >= 16;
    let even = if is_many { need } else { len.div_ceil(tiles) };
    let aligned = (outer | (stride * len as u64) | ALIGNMENT).trailing_zeros();
    let mut step = aligned
        .saturating_sub(stride.trailing_zeros())
        .min(even.ilog2());
    // A long extent must divide into rows.
    if even >= 128 {
        step = step.max(even.ilog2() - if is_many { 2 } else { 4 });
    }
    match is_many {
        true => (even + (1 << step) / 2) >> step << step,
        false => even.next_multiple_of(1 << step).min(len),
    }
}
