//! Cutting a copy into tiles. `tiles.cuh` says what the kernels do with them.
//!
//! `shape` proposes extents for a tile, `rows` cuts such a tile into rows on each side, and `argument`
//! lays it out in shared memory. The proposal with the lowest `cost` runs.

mod argument;
mod rows;
mod shape;
#[cfg(test)]
mod tests;

use super::{Kernel, Launch, Outer, WARP, unit_bits};
pub(crate) use argument::Tiles;
use rows::Rows;
use shape::{Extents, Problem};

// These have the same values in `tiles.cuh`.
const MOST_THREADS: u32 = 512;
const TILE_AXES: usize = 16;
const GRID_AXES: usize = 28;
const CHUNK: u32 = 16;
const CHUNKS: u32 = 8;
const IN_FLIGHT: u32 = 64;
/// The bytes in a store of packed units.
const WORD: u32 = 8;

/// A plan depends on its addresses only modulo this.
pub(crate) const ALIGNMENT: u64 = 32;

/// What every GPU gives a block without being asked.
const SHARED_BYTES: u32 = 48 << 10;

/// Where a pair holds the destination's value, and the source's.
const DST: usize = 0;
const SRC: usize = 1;

/// Orders strides by their size, with 0 last: an axis that repeats is no part of a dense row.
fn sparseness(stride: i64) -> u64 {
    stride.unsigned_abs().wrapping_sub(1)
}

/// Estimates the time for a byte.
fn cost(problem: &Problem, extents: &Extents, rows: &Rows) -> f32 {
    let bytes = (rows.bytes[DST] * rows.count[DST]) as f32;
    let runs = [DST, SRC].map(|side| problem.run(extents, side) as f32);
    let tables = (rows.count[DST] + rows.count[SRC]) as f32;
    let gaps = if rows.is_packed || problem.unit >= 4 {
        0.0
    } else {
        1.0
    };
    problem.overlap(extents).sqrt()
        * (1.0 + 24.0 / runs[DST] + 16.0 / runs[SRC] + (400.0 + 4.0 * tables) / bytes + gaps)
}

/// Plans a copy on a device with `sms` multiprocessors. `None` means that it has too many tiles for a grid.
pub(crate) fn plan(
    dst: u64,
    src: u64,
    width: usize,
    axes: &[Outer],
    sms: u32,
) -> Option<Launch<Tiles>> {
    let bits = unit_bits(dst, src, width, axes);
    let problem = Problem::new([dst, src], width, axes, 1 << bits);
    // A small copy gets small tiles, so that it reaches every multiprocessor.
    let most = (problem.bytes() / (4 * sms as usize)).clamp(4 << 10, 36 << 10);
    let mut best = None::<(f32, Extents, Rows)>;
    let mut consider = |extents: Extents| {
        let packed = (bits < 2).then(|| Rows::new(&problem, &extents, true));
        if let Some(rows) = packed
            .flatten()
            .or_else(|| Rows::new(&problem, &extents, false))
        {
            let cost = cost(&problem, &extents, &rows);
            if best.as_ref().is_none_or(|best| cost < best.0) {
                best = Some((cost, extents, rows));
            }
        }
        best.is_some()
    };
    problem.propose(most, &mut consider);
    let (_, extents, rows) = best?;
    let kernels = match rows.is_packed {
        true => Kernel::TILES,
        false => Kernel::TILES_WITH_GAPS,
    };
    argument::launch(kernels[bits as usize], &problem, &extents, rows)
}
