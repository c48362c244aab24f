//! The argument of the tile kernels, which has no padding. `tiles.cuh` describes the fields.

use super::super::division;
use super::banks::Staging;
use super::rows::{Factor, Rows, source_corner};
use super::shape::{Problem, Repeat, Shape};
use super::{
    ALIGNMENT, BANK, CHUNK, DST, GRID_AXES, Kernel, Launch, SHARED_BYTES, SRC, TILE_AXES, WORD,
    sparseness,
};
use arrayvec::ArrayVec;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Tiles {
    pub(super) sides: [Side; 2],
    pub(super) inner: [u64; 2],
    pub(super) pitch: u32,
    pub(super) skew: u32,
    pub(super) grain: u32,
    pub(super) swap: u32,
    pub(super) spare: u32,
    pub(super) across: u32,
    pub(super) is_even: u32,
    pub(super) edge_bits: u32,
    pub(super) columns: u32,
    pub(super) rank: u32,
    pub(super) grid: [GridAxis; GRID_AXES],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Side {
    pub(super) address: u64,
    pub(super) staged: u32,
    pub(super) bytes: u32,
    pub(super) columns: Divisor,
    pub(super) rows: u32,
    pub(super) rows_at_once: u32,
    pub(super) column_axes: u32,
    pub(super) axes: u32,
    pub(super) table: u32,
    unused: u32,
    pub(super) steps: [Step; TILE_AXES],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Step {
    pub(super) len: Divisor,
    pub(super) staged: u32,
    unused: u32,
    pub(super) stride: i64,
}

/// A length, and its inverse.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Divisor(pub(super) u32, pub(super) u32);

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct GridAxis {
    pub(super) len: u32,
    magic: u32,
    shift: u32,
    pub(super) trim: u32,
    pub(super) strides: [i64; 2],
    pub(super) back: [i64; 2],
}

impl Divisor {
    fn new(len: u32) -> Self {
        Self(len, (1u32 << 31).div_ceil(len))
    }
}

/// Tiles that are this many blocks apart no longer find each other's cache lines.
const FAR_APART: u32 = 256;

/// Runs of the source that are this long share few cache lines, and the destination's order is best.
const LONG_RUN: u64 = 400;

/// The values of `inner` for every tile, and for none.
const ALL: [u64; 2] = [0, u64::MAX];
const NONE: [u64; 2] = [0, 0];

/// A factor, and its stride in shared memory.
type Staged = ArrayVec<(Factor, u32), TILE_AXES>;

/// Returns `None` if the tile does not fit shared memory, or there are too many for a grid.
pub(super) fn launch(
    kernel: Kernel,
    problem: &Problem,
    shape: &Shape,
    rows: &Rows,
    staging: Staging,
) -> Option<Launch<Tiles>> {
    let mut params = Tiles::default();
    let tiles = params.set_grid(problem, shape)?;
    params.sides[DST].address = problem.addresses[DST];
    params.sides[SRC].address = source_corner(problem, shape);

    // Shared memory holds the source's rows, in the order in which the destination wants them.
    let mut staged = Staged::from_iter(rows.factors.iter().map(|&factor| (factor, 0)));
    staged.sort_by_key(|(factor, _)| match factor.is_in_row[SRC] {
        true => factor.strides[SRC].unsigned_abs(),
        false => u64::MAX,
    });
    let in_row = staged.partition_point(|(factor, _)| factor.is_in_row[SRC]);
    let (row, others) = staged.split_at_mut(in_row);
    nest(row, problem.unit);
    let mut shared_bytes = match rows.is_packed {
        true => params.stage_packed(others, problem, rows, staging),
        false => params.stage_units(others, problem.unit, rows),
    }
    .next_multiple_of(16);
    params.set_steps(SRC, &staged);
    // Threads on neighbouring rows then read neighbouring units.
    staged.sort_by_key(|(factor, _)| match factor.is_in_row[DST] {
        true => (false, factor.strides[DST] as u64, false),
        false => (
            true,
            sparseness(factor.strides[SRC]),
            !factor.is_in_row[SRC],
        ),
    });
    params.set_steps(DST, &staged);
    if rows.group > 1 {
        let side = &mut params.sides[DST];
        let Divisor(len, _) = side.steps[side.column_axes as usize].len;
        side.steps[side.column_axes as usize].len = Divisor::new(len.next_multiple_of(rows.group));
        (params.across, params.is_even) = (len, rows.has_even_groups().into());
    }

    let at_once = [rows.written_at_once(), rows.count[SRC].div_ceil(rows.loads)];
    for (at, side) in params.sides.iter_mut().enumerate() {
        (side.bytes, side.columns) = (rows.bytes[at], Divisor::new(rows.columns[at]));
        (side.rows, side.rows_at_once, side.table) = (rows.count[at], at_once[at], shared_bytes);
        shared_bytes += match (at, rows.is_packed) {
            (SRC, false) => 8 * at_once[SRC] * rows.loads,
            (SRC, true) => 16 * at_once[SRC] * (rows.loads + 1),
            // Idle threads read a group of four entries past the last.
            _ => 16 * (side.rows + 4),
        };
    }
    if rows.is_packed {
        params.columns = shared_bytes;
        shared_bytes += 2 * rows.columns[DST] * WORD / problem.unit;
    }
    (shared_bytes <= SHARED_BYTES).then_some(Launch {
        kernel,
        grid: [tiles, 1],
        threads: rows.threads,
        shared_bytes,
        params,
    })
}

/// Lays each factor out right after those before it.
fn nest(factors: &mut [(Factor, u32)], mut next: u32) {
    for (factor, stride) in factors {
        (*stride, next) = (next, next * factor.len);
    }
}

impl Tiles {
    /// Adds multiples of [`ALIGNMENT`] to the addresses.
    pub fn shift(&mut self, dst: u64, src: u64) {
        for (side, by) in self.sides.iter_mut().zip([dst, src]) {
            side.address = side.address.wrapping_add(by);
        }
        if ![ALL, NONE].contains(&self.inner) {
            self.inner = self.inner.map(|bound| bound.wrapping_add(src));
        }
    }

    /// Names the paths that a packed kernel takes, for the log.
    pub fn paths(&self) -> impl Iterator<Item = &'static str> + use<> {
        let writes = match (self.across > 0, self.is_even > 0, self.edge_bits > 0) {
            (false, _, false) => "units to aligned rows",
            (false, _, true) => "units to shifted rows",
            (true, true, false) => "even groups to aligned rows",
            (true, true, true) => "even groups to shifted rows",
            (true, false, false) => "uneven groups to aligned rows",
            (true, false, true) => "uneven groups to shifted rows",
        };
        let all = [
            (self.grain == CHUNK, "whole chunks"),
            (self.grain == BANK, "split chunks"),
            (self.grain > 0 && self.inner != ALL, "ragged source"),
            (self.grain > 0, writes),
            (self.swap > 0, "swapped halves"),
            (self.spare > 0, "spare thread"),
            (self.grid.iter().any(|axis| axis.trim > 0), "overlap"),
        ];
        all.into_iter()
            .filter_map(|(is_taken, name)| is_taken.then_some(name))
    }

    /// Returns the number of tiles, unless a grid cannot have them.
    fn set_grid(&mut self, problem: &Problem, shape: &Shape) -> Option<u32> {
        let (mut tiles, mut rank) = (1i32, 0);
        for (at, axis) in problem.axes.iter().enumerate() {
            let Repeat {
                count: len,
                step,
                back,
            } = shape.repeat(at, axis);
            if len > 1 {
                tiles = tiles.checked_mul(len.try_into().ok()?)?;
                let (magic, shift) = division(len as u64, 32);
                let overlaps = shape.overlap.is_some_and(|overlap| overlap.0 == at);
                *self.grid.get_mut(rank)? = GridAxis {
                    len: len as u32,
                    magic: magic as u32,
                    shift,
                    trim: if overlaps { ALIGNMENT as u32 - 1 } else { 0 },
                    strides: axis.strides.map(|stride| stride * step as i64),
                    back: axis.strides.map(|stride| stride * back as i64),
                };
                rank += 1;
            }
        }
        // Tiles that share cache lines on either side should run at about the same time.
        let grid = &mut self.grid[..rank];
        let next_in_source = (0..rank).min_by_key(|&at| sparseness(grid[at].strides[SRC]));
        if let Some(at @ 1..) = next_in_source
            && problem.run(shape, SRC).bytes < LONG_RUN
        {
            grid[1..=at].rotate_right(1);
            if grid[0].len > FAR_APART.max(grid[1].len) {
                grid.swap(0, 1);
            }
        }
        self.rank = rank as u32;
        Some(tiles as u32)
    }

    fn set_steps(&mut self, at: usize, staged: &Staged) {
        let side = &mut self.sides[at];
        side.axes = staged.len() as u32;
        for (step, &(factor, mut staged)) in side.steps.iter_mut().zip(staged) {
            side.column_axes += u32::from(factor.is_in_row[at]);
            // A reversed axis is read forwards, and written from its far end in shared memory.
            if at == DST && factor.strides[SRC] < 0 {
                side.staged += staged * (factor.len - 1);
                staged = staged.wrapping_neg();
            }
            *step = Step {
                len: Divisor::new(factor.len),
                staged,
                unused: 0,
                stride: factor.strides[at].abs(),
            };
        }
    }

    /// Places the source's rows an odd number of banks apart. Returns the bytes that they take.
    fn stage_units(&mut self, others: &mut [(Factor, u32)], unit: u32, rows: &Rows) -> u32 {
        let bank = unit.max(BANK);
        self.pitch = (rows.bytes[SRC].div_ceil(bank) | 1) * bank;
        nest(others, self.pitch);
        self.pitch * rows.count[SRC].next_multiple_of(rows.loads)
    }

    /// Places the source's rows so that each is aligned like its address, and its chunks reach no other.
    /// Returns the bytes that they take.
    fn stage_packed(
        &mut self,
        others: &mut [(Factor, u32)],
        problem: &Problem,
        rows: &Rows,
        Staging {
            grain,
            is_padded,
            extra,
        }: Staging,
    ) -> u32 {
        (self.grain, self.spare) = (grain, rows.has_spare.into());
        // With a smaller grain, the chunks of both neighbours may reach fully into the gap.
        let gap = (CHUNK - rows.alignment[SRC]) * if grain == CHUNK { 1 } else { 2 };
        // How many rows one row of the destination crosses, and the padding among those.
        let (mut span, mut crossed, mut padding) = (rows.bytes[SRC], 1, 0);
        self.skew = 31;
        for (at, (factor, stride)) in others.iter_mut().enumerate() {
            if !factor.is_in_row[DST] {
                span += std::mem::take(&mut padding);
            }
            let mut pitch = span + gap;
            pitch += (factor.strides[SRC].unsigned_abs() as u32).wrapping_sub(pitch) % grain;
            pitch += if at == 0 { extra * grain } else { 0 };
            if at == 0 && is_padded {
                pitch += if pitch.is_multiple_of(2 * grain) {
                    grain
                } else {
                    0
                };
                // After so many rows the banks repeat.
                self.skew = 16 + 7 - pitch.trailing_zeros();
            }
            (*stride, span) = (pitch, pitch * factor.len - gap);
            if factor.is_in_row[DST] {
                *stride += crossed << 16;
                crossed *= factor.len;
                padding = ((crossed - 1) >> (self.skew - 16)) * grain;
            }
        }

        if rows.alignment[SRC] == CHUNK {
            self.inner = ALL;
        } else if let Some(all) = problem.dense_source() {
            let along =
                |factor: &Factor| factor.strides[SRC].unsigned_abs() * u64::from(factor.len - 1);
            let reach = rows.factors.iter().map(along).sum::<u64>() + u64::from(problem.unit);
            let chunk = u64::from(CHUNK);
            let (first, end) = (all.start.next_multiple_of(chunk), all.end / chunk * chunk);
            if first + reach <= end {
                self.inner = [first, end - reach + 1];
            }
        }
        let is_trimmed = self.grid.iter().any(|axis| axis.trim > 0);
        if rows.alignment[DST] < WORD {
            let has_both_ends = !rows.bytes[DST].is_multiple_of(WORD) && !is_trimmed;
            self.edge_bits = WORD.ilog2() + u32::from(has_both_ends);
        }
        // The first row starts within the second chunk, and the last may end early in one.
        span + padding + 3 * CHUNK
    }
}
