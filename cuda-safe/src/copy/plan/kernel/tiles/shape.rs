//! How far a tile reaches along each axis.

use super::{ALIGNMENT, DST, Outer, SRC, sparseness};
use smallvec::SmallVec;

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
pub(super) type Extents = SmallVec<[u32; 8]>;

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

    /// Offers tiles of up to `most` bytes, the largest first. `take` says whether any has been of use,
    /// and until then they get smaller.
    pub(super) fn propose(&self, most: usize, take: &mut impl FnMut(Extents) -> bool) {
        let mut all = SmallVec::<[(usize, Extents); 16]>::new();
        'sizes: for run in (4..16).map(|bits| 1 << bits) {
            for runs in [[run, run], [2 * run, run], [run, 2 * run]] {
                let extents = self.extents(runs);
                let bytes =
                    (extents.iter()).fold(self.unit as usize, |all, &extent| all * extent as usize);
                if bytes > most && runs[DST] == runs[SRC] && !all.is_empty() {
                    break 'sizes;
                }
                if (bytes <= most || all.is_empty()) && all.iter().all(|known| known.1 != extents) {
                    all.push((bytes, extents));
                }
            }
        }
        all.sort_unstable_by_key(|(bytes, _)| !bytes);
        let mut least = 0;
        for (bytes, extents) in all {
            if bytes < least {
                return;
            }
            if take(extents) && least == 0 {
                least = bytes / 4;
            }
        }
        if least == 0 {
            take(Extents::from_elem(1, self.axes.len()));
        }
    }

    /// Returns the smallest tile that spans about so many bytes of each side's densest axes.
    fn extents(&self, runs: [usize; 2]) -> Extents {
        let mut extents = Extents::from_elem(1, self.axes.len());
        for side in [DST, SRC] {
            let (mut have, want) = (1, runs[side] / self.unit as usize);
            let mut axes = self.in_order(side);
            while let Some((at, axis)) = axes.next() {
                let need = (want + have / 2) / have;
                if need <= 1 {
                    break;
                }
                let outer = (axes.clone()).fold(self.addresses[side], |all, (_, axis)| {
                    all | axis.strides[side] as u64
                });
                let is_awkward = self.is_awkward(have, axis.len.min(need + need / 2), axis.len);
                let need = if is_awkward {
                    512 / (have * self.unit as usize)
                } else {
                    need
                };
                let extent = cut(
                    axis.len,
                    need,
                    axis.strides[side].unsigned_abs(),
                    outer,
                    have == 1,
                );
                extents[at] = extents[at].max(extent as u32);
                if (extents[at] as usize) < axis.len && !is_awkward {
                    break;
                }
                have *= extents[at] as usize;
            }
        }
        extents
    }

    /// Returns whether a whole axis would be too long for a row, and has no divisor that makes a good one.
    fn is_awkward(&self, have: usize, reach: usize, len: usize) -> bool {
        let bytes = have * self.unit as usize;
        reach == len && bytes * len > 1024 && bytes << len.trailing_zeros() < 128
    }

    /// Returns how many bytes of a tile follow each other on one side.
    pub(super) fn run(&self, extents: &Extents, side: usize) -> u64 {
        self.in_order(side)
            .fold(self.unit.into(), |bytes, (at, axis)| {
                match axis.strides[side].unsigned_abs() == bytes {
                    true => bytes * u64::from(extents[at]),
                    false => bytes,
                }
            })
    }

    /// Returns how often a unit is moved on average, as the last tiles step back.
    pub(super) fn overlap(&self, extents: &Extents) -> f32 {
        let each = self.axes.iter().zip(extents);
        each.map(|(axis, &extent)| {
            axis.len.next_multiple_of(extent as usize) as f32 / axis.len as f32
        })
        .product()
    }

    /// Returns the source's bytes, if it has no gaps.
    pub(super) fn dense_source(&self) -> Option<std::ops::Range<u64>> {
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
fn cut(len: usize, need: usize, stride: u64, outer: u64, is_first: bool) -> usize {
    let tiles = (len + need / 2) / need;
    if tiles <= 1 {
        return len;
    }
    let is_many = tiles >= 16;
    let even = if is_many { need } else { len.div_ceil(tiles) };
    // A row of whole words has fewer loose ends, wherever it starts.
    let least = if is_first { 3 } else { 0 };
    let aligned = (outer | (stride * len as u64) | ALIGNMENT)
        .trailing_zeros()
        .max(least);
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
