//! Cutting a tile into rows, once for each side.

use super::shape::{Problem, Shape};
use super::{
    CHUNK, CHUNKS, DST, IN_FLIGHT, LONGEST_ROW, MOST_THREADS, SHARED_BYTES, SRC, TILE_AXES, WARP,
    WORD, sparseness,
};
use arrayvec::ArrayVec;

/// An axis of a tile, or a part of one that a row ends in.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    pub(super) len: u32,
    pub(super) strides: [i64; 2],
    pub(super) is_in_row: [bool; 2],
}

type Factors = ArrayVec<Factor, TILE_AXES>;

pub(super) struct Rows {
    /// Whether several units go in one access, which needs rows without gaps.
    pub(super) is_packed: bool,
    /// In the destination's order.
    pub(super) factors: Factors,
    pub(super) count: [u32; 2],
    pub(super) bytes: [u32; 2],
    /// What divides the length of a row and every row's address, up to [`CHUNK`].
    pub(super) alignment: [u32; 2],
    /// The threads that share a row.
    pub(super) columns: [u32; 2],
    /// The rows of the source that each thread loads from.
    pub(super) loads: u32,
    pub(super) threads: u32,
}

impl Rows {
    /// Returns `None` if such a tile does not fit a block, or its rows are too short to be packed.
    pub(super) fn new(problem: &Problem, shape: &Shape, is_packed: bool) -> Option<Self> {
        let (unit, mut alignment) = (problem.unit, [0; 2]);
        let mut factors = ArrayVec::new();
        for (at, (axis, &len)) in problem.axes.iter().zip(&shape.extents).enumerate() {
            let (strides, is_in_row, repeat) = (axis.strides, [false; 2], shape.repeat(at, axis));
            if len > 1 {
                factors
                    .try_push(Factor {
                        len,
                        strides,
                        is_in_row,
                    })
                    .ok()?;
            }
            alignment = [DST, SRC].map(|side| alignment[side] | repeat.offsets(strides[side]));
        }
        let corner = [problem.addresses[DST], source_corner(problem, shape)];
        let (units, src) = (
            shape.units() as u32,
            take_row(&mut factors, SRC, unit, is_packed),
        );
        let dst = match shape.overlap {
            None => take_row(&mut factors, DST, unit, is_packed),
            Some(_) => take_run(&mut factors, problem.run(shape, DST).bytes) / unit,
        };
        let (row, bytes) = ([dst, src], [dst * unit, src * unit]);
        let alignment = [DST, SRC].map(|side| {
            let others = factors.iter().filter(|factor| !factor.is_in_row[side]);
            let all = alignment[side] | corner[side] | u64::from(bytes[side] | CHUNK);
            1 << others
                .fold(all, |all, factor| all | factor.strides[side] as u64)
                .trailing_zeros()
        });
        let (columns, loads) = match is_packed {
            true if bytes[DST].min(bytes[SRC]) < CHUNK => return None,
            true => (
                [
                    bytes[DST] / WORD,
                    (bytes[SRC] + CHUNK - alignment[SRC]).div_ceil(CHUNK),
                ],
                CHUNKS / unit,
            ),
            false => (row, IN_FLIGHT / unit.max(4)),
        };
        let count = row.map(|row| units / row);
        let threads = (count[SRC].div_ceil(loads) * columns[SRC]).max(columns[DST]);
        let this = Self {
            is_packed,
            factors,
            count,
            bytes,
            alignment,
            columns,
            loads,
            threads: threads.next_multiple_of(WARP),
        };
        (threads <= MOST_THREADS && this.most_shared_bytes() <= SHARED_BYTES).then_some(this)
    }

    /// Returns a bound on what the tile and its tables take of shared memory.
    pub(super) fn most_shared_bytes(&self) -> u32 {
        let Self { count, bytes, .. } = *self;
        let rows = count[SRC].next_multiple_of(self.loads);
        let columns = if self.is_packed {
            5 * bytes[DST] + 128
        } else {
            0
        };
        // Each row has its padding and its entry in a table.
        rows * (bytes[SRC] + 32) + 16 * count[DST] + columns + 64
    }
}

/// Returns the lowest address of the first tile's source.
pub(super) fn source_corner(problem: &Problem, shape: &Shape) -> u64 {
    let axes = problem.axes.iter().zip(&shape.extents);
    axes.fold(problem.addresses[SRC], |address, (axis, &extent)| {
        address.wrapping_add_signed(axis.strides[SRC].min(0) * (i64::from(extent) - 1))
    })
}

/// Sorts the factors for the destination, and makes its whole run of `bytes` a row. Returns those.
fn take_run(factors: &mut Factors, bytes: u64) -> u32 {
    factors.sort_by_key(|factor| factor.strides[DST]);
    let within = factors
        .iter_mut()
        .filter(|factor| factor.strides[DST] < bytes as i64);
    within.for_each(|factor| factor.is_in_row[DST] = true);
    bytes as u32
}

/// Sorts the factors for one side, and marks those of its row. Returns the row's units.
fn take_row(factors: &mut Factors, side: usize, unit: u32, is_packed: bool) -> u32 {
    factors.sort_by_key(|factor| sparseness(factor.strides[side]));
    // Short rows of the source spread over the banks. Those of the destination have costly ends.
    let (good, most) = match is_packed {
        true => ([1024, 256][side] / unit, LONGEST_ROW as u32 / unit),
        false => ([128, 64][side], 256),
    };
    let mut have = 1;
    for at in 0..factors.len() {
        let whole = factors[at];
        if is_packed && whole.strides[side].unsigned_abs() != u64::from(have * unit) {
            break;
        }
        let badness = |&len: &u32| {
            let is_ragged =
                is_packed && len < whole.len && !(have * len * unit).is_multiple_of(CHUNK);
            let (ratio, bits) = (
                (have * len * 16 / good).max(good * 16 / (have * len)),
                u32::from(is_ragged),
            );
            ratio << (2 * bits)
        };
        let small = (1..).take_while(|len| len * len <= whole.len);
        let divisors = small
            .filter(|&len| whole.len.is_multiple_of(len))
            .flat_map(|len| [len, whole.len / len]);
        let len = divisors
            .filter(|len| have * len <= most)
            .min_by_key(badness)
            .unwrap_or(1);
        let rest = Factor {
            len: whole.len / len,
            strides: whole.strides.map(|stride| stride * i64::from(len)),
            ..whole
        };
        if len == 1 || (rest.len > 1 && factors.try_insert(at + 1, rest).is_err()) {
            break;
        }
        (factors[at].len, factors[at].is_in_row[side]) = (len, true);
        have *= len;
        if rest.len > 1 {
            break;
        }
    }
    have
}
