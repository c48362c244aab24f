//! Cutting a tile into rows, once for each side.

use super::shape::{Problem, Shape};
use super::{
    BANK, CHUNK, DST, IN_FLIGHT, LONGEST_ROW, MOST_THREADS, SRC, TILE_AXES, WARP, WORD, sparseness,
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

/// How a tile's units are moved.
#[derive(Clone, Copy)]
pub(super) enum Access {
    /// One in each access.
    Units,
    /// Several, in rows without gaps of about so many bytes.
    Packed([u32; 2]),
}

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
    /// Whether a row of the destination goes on past a warp's last thread, which then only helps its neighbour.
    pub(super) has_spare: bool,
    /// How many of the destination's rows a thread gathers at once, from neighbouring units.
    pub(super) group: u32,
}

impl Rows {
    /// Returns `None` if such a tile needs more threads than a block has, or its rows are too short to be packed.
    pub(super) fn new(problem: &Problem, shape: &Shape, access: Access) -> Option<Self> {
        let is_packed = matches!(access, Access::Packed(_));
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
            take_row(&mut factors, SRC, unit, access),
        );
        let dst = match shape.overlap {
            None => take_row(&mut factors, DST, unit, access),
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
                    bytes[DST].div_ceil(WORD),
                    (bytes[SRC] + CHUNK - alignment[SRC]).div_ceil(CHUNK),
                ],
                if unit == 1 { 8 } else { 4 },
            ),
            false => (row, IN_FLIGHT / unit.max(4)),
        };
        let count = row.map(|row| units / row);
        let has_spare = is_packed && alignment[DST] < WORD && !WARP.is_multiple_of(columns[DST]);
        let writers = columns[DST].div_ceil(WARP - u32::from(has_spare)) * WARP;
        let threads = (count[SRC].div_ceil(loads) * columns[SRC]).max(writers);
        let mut this = Self {
            is_packed,
            factors,
            count,
            bytes,
            alignment,
            columns,
            loads,
            threads: threads.next_multiple_of(WARP),
            has_spare,
            group: 1,
        };
        if let Some(len) = this
            .across(unit)
            .filter(|len| is_packed && unit < BANK && len * unit > 2)
        {
            this.group = BANK / unit;
            this.count[DST] = count[DST] / len * len.next_multiple_of(this.group);
        }
        (threads <= MOST_THREADS).then_some(this)
    }

    /// Returns how many of the destination's rows start at neighbouring units of a row of the source.
    pub(super) fn across(&self, unit: u32) -> Option<u32> {
        let is_it = |factor: &&Factor| {
            factor.is_in_row == [false, true] && factor.strides[SRC] == unit.into()
        };
        self.factors.iter().find(is_it).map(|factor| factor.len)
    }

    /// Returns whether each group's units lie in one bank.
    pub(super) fn has_even_groups(&self) -> bool {
        let uneven =
            (self.factors.iter()).filter(|factor| factor.strides[SRC] % i64::from(BANK) != 0);
        self.group > 1 && self.alignment[SRC] >= BANK && uneven.count() == 1
    }

    pub(super) fn written_at_once(&self) -> u32 {
        self.threads / WARP * self.writers() / self.columns[DST]
    }

    /// Returns the threads of a warp that write.
    pub(super) fn writers(&self) -> u32 {
        WARP - u32::from(self.has_spare)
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
fn take_row(factors: &mut Factors, side: usize, unit: u32, access: Access) -> u32 {
    factors.sort_by_key(|factor| sparseness(factor.strides[side]));
    let (is_packed, good, most) = match access {
        Access::Packed(bytes) => (true, bytes[side] / unit, LONGEST_ROW as u32 / unit),
        Access::Units => (false, [128, 64][side], 256),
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
