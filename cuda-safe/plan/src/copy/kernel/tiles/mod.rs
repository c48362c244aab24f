//! Cutting a copy into tiles. `tiles.cuh` says what the kernels do with them.
//!
//! `shape` proposes extents for a tile, `rows` cuts such a tile into rows on each side, and `argument`
//! lays it out in shared memory. The proposal with the lowest `cost` runs.

mod argument;
mod rows;
mod shape;
#[cfg(test)]
mod tests;

use super::{Kernel, Launch, Outer, SECTOR, WARP, unit_bits};
pub use argument::Tiles;
use rows::Rows;
use shape::{Problem, Shape};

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
pub const ALIGNMENT: u64 = SECTOR as u64;

/// The most bytes in a row of packed units, or of tiles that overlap.
const LONGEST_ROW: u64 = 1536;

/// What every GPU gives a block without being asked.
const SHARED_BYTES: u32 = 48 << 10;

/// Where a pair holds the destination's value, and the source's.
const DST: usize = 0;
const SRC: usize = 1;

/// Orders strides by their size, with 0 last: an axis that repeats is no part of a dense row.
fn sparseness(stride: i64) -> u64 {
    stride.unsigned_abs().wrapping_sub(1)
}

/// Estimates a copy's time over that of a flat one. The figures come from timing the tiles of 1,900 random
/// permutations on an H100. Most count how many bytes could be copied in the time that something takes.
fn cost(problem: &Problem, shape: &Shape, rows: &Rows) -> f32 {
    let [dst, src] = [DST, SRC].map(|side| problem.run(shape, side));
    let bytes = (rows.bytes[DST] * rows.count[DST]) as f32;
    let waste = problem.tiles(shape) * bytes / problem.bytes() as f32;

    // Memory wants long runs and whole sectors. What tiles read twice comes from the cache.
    let between_ends = match shape.overlap {
        Some((at, _)) => problem.axes[at].len as f32 * problem.axes[at].strides[DST] as f32,
        None => dst.bytes as f32,
    };
    let partial_sectors = (1.0 - dst.alignment as f32 / ALIGNMENT as f32) / between_ends;
    let runs = 3.0 / dst.bytes as f32 + 5.0 / src.bytes as f32;
    let memory = 1.0 + 0.05 * waste + runs + 80.0 * partial_sectors;

    // The multiprocessors work for each unit, each row, each column that is packed, and each tile.
    let units = match (problem.unit, rows.is_packed) {
        (1, true) => 0.75,
        (2, true) => 0.65,
        (unit @ ..4, _) => 2.0 / unit as f32,
        (unit, _) => 2.7 / unit as f32,
    };
    let has_loose_ends = rows.is_packed && rows.alignment[DST] < WORD && shape.overlap.is_none();
    let tables = if has_loose_ends { 50 } else { 5 } * rows.count[DST]
        + 7 * rows.count[SRC]
        + 3 * u32::from(rows.is_packed) * rows.bytes[DST] / problem.unit;
    let work = waste * (units + (300 + tables) as f32 / bytes);

    // The larger counts, and the other a little.
    (memory.powi(6) + work.powi(6)).powf(1.0 / 6.0)
}

/// Plans a copy on a device with `sms` multiprocessors. `None` means that it has too many tiles for a grid.
pub fn plan(dst: u64, src: u64, width: usize, axes: &[Outer], sms: u32) -> Option<Launch<Tiles>> {
    let bits = unit_bits(dst, src, width, axes);
    let problem = Problem::new([dst, src], width, axes, 1 << bits);
    // A small copy gets small tiles, so that it reaches every multiprocessor.
    let most = (problem.bytes() / (4 * sms as usize)).clamp(4 << 10, 40 << 10);
    let mut best = None::<(f32, &Shape, Rows)>;
    let shapes = problem.shapes(most);
    for shape in &shapes {
        if best
            .as_ref()
            .is_some_and(|best| shape.units() < best.1.units() / 4)
        {
            break;
        }
        let packed = (bits < 2).then(|| Rows::new(&problem, shape, true));
        if let Some(rows) = packed
            .flatten()
            .or_else(|| Rows::new(&problem, shape, false))
        {
            let cost = cost(&problem, shape, &rows);
            if best.as_ref().is_none_or(|best| cost < best.0) {
                best = Some((cost, shape, rows));
            }
        }
    }
    let (_, shape, rows) = best?;
    let kernels = match rows.is_packed {
        true => Kernel::TILES,
        false => Kernel::TILES_WITH_GAPS,
    };
    argument::launch(kernels[bits as usize], &problem, shape, rows)
}
