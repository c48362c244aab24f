//! Cutting a copy into tiles. `tiles.cuh` says what the kernels do with them.
//!
//! `shape` proposes extents for a tile, `rows` cuts such a tile into rows on each side, and `argument` lays it
//! out in shared memory, in the ways that `banks` compares. The proposal with the lowest `cost` runs.

mod argument;
mod banks;
mod cost;
mod rows;
mod shape;
#[cfg(test)]
mod tests;

use super::{Kernel, Launch, Outer, SECTOR, WARP, unit_bits};
pub use argument::Tiles;
use banks::Staging;
use cost::{Placed, cost};
use rows::{Access, Rows};
use shape::{Problem, Shape};

// These have the same values in `tiles.cuh` and `packed.cuh`.
const MOST_THREADS: u32 = 512;
const TILE_AXES: usize = 16;
const GRID_AXES: usize = 28;
const CHUNK: u32 = 16;
const IN_FLIGHT: u32 = 64;
/// The bytes in a store of packed units.
const WORD: u32 = 8;

/// The bytes in a bank of shared memory.
const BANK: u32 = 4;

/// The lengths that are tried for packed rows. Short rows of the source spread over the banks, and long ones
/// need less padding.
const PACKED_ROWS: [[u32; 2]; 4] = [[256, 256], [256, 96], [256, 1024], [768, 256]];

/// Each so many bytes of a copy pay for the time that it takes to try one more tile in full, up to `FINALISTS`.
const WORTH_A_TRY: usize = 24 << 20;
const FINALISTS: usize = 4;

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

/// Returns whether a copy has runs of a whole chunk on both sides.
pub(super) fn can_pack(width: usize, axes: &[Outer]) -> bool {
    let has_chunk = |stride: fn(&Outer) -> isize| {
        let (mut run, mut joined) = (width, 0);
        while run < CHUNK as usize {
            let near = || {
                axes.iter()
                    .filter(|axis| (1..=run).contains(&stride(axis).unsigned_abs()))
            };
            // Any further axis reads some bytes again, and would end a row early.
            match near().find(|axis| stride(axis).unsigned_abs() == run) {
                Some(axis) if near().count() == joined + 1 => {
                    (run, joined) = (run * axis.0, joined + 1)
                }
                _ => return false,
            }
        }
        true
    };
    has_chunk(|axis| axis.1) && has_chunk(|axis| axis.2)
}

/// Returns the tiles that are worth a closer look, from the most promising on.
fn rank<'a>(
    problem: &Problem,
    shapes: &'a [Shape],
    accesses: &[Access],
) -> Vec<(f32, &'a Shape, Rows)> {
    let (mut all, mut best) = (Vec::new(), (f32::MAX, 0));
    for shape in shapes {
        if shape.units() < best.1 / 4 {
            break;
        }
        for rows in accesses
            .iter()
            .filter_map(|&access| Rows::new(problem, shape, access))
        {
            let placed = Placed::guess(&rows);
            let cost = cost(problem, shape, &rows, placed);
            if cost < best.0 && placed.shared_bytes < SHARED_BYTES / 2 {
                best = (cost, shape.units());
            }
            all.push((cost, shape, rows));
        }
    }
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all
}

/// Returns the best way to lay a tile out in shared memory, and its cost.
fn place(
    problem: &Problem,
    shape: &Shape,
    rows: &Rows,
    stagings: &[Staging],
) -> Option<(f32, Launch<Tiles>)> {
    let (kernels, stagings) = match rows.is_packed {
        true => (Kernel::TILES, stagings),
        false => (Kernel::TILES_WITH_GAPS, &stagings[..1]),
    };
    let kernel = kernels[problem.unit.ilog2() as usize];
    let all = stagings.iter().filter_map(|&staging| {
        let mut launch = argument::launch(kernel, problem, shape, rows, staging)?;
        let placed = Placed {
            shared_bytes: launch.shared_bytes,
            grain: staging.grain,
            passes: if rows.is_packed {
                launch.params.choose_order(rows, problem.unit)
            } else {
                1.0
            },
        };
        Some((cost(problem, shape, rows, placed), launch))
    });
    all.min_by(|a, b| a.0.total_cmp(&b.0))
}

/// Plans a copy on a device with `sms` multiprocessors. `None` means that it has too many tiles for a grid.
pub fn plan(dst: u64, src: u64, width: usize, axes: &[Outer], sms: u32) -> Option<Launch<Tiles>> {
    let unit = 1 << unit_bits(dst, src, width, axes);
    let problem = Problem::new([dst, src], width, axes, unit);
    // A small copy gets small tiles, so that it reaches every multiprocessor.
    let shapes = problem.shapes((problem.bytes() / (4 * sms as usize)).clamp(4 << 10, 40 << 10));
    let both = [Access::Packed(PACKED_ROWS[0]), Access::Units];
    let accesses = match unit {
        // The two kernels for these are in different modules, and `choose` has named one.
        1 | 2 if can_pack(width, axes) => &both[..1],
        4 => &both[..],
        _ => &both[1..],
    };
    let tries = (problem.bytes() / WORTH_A_TRY).min(FINALISTS);
    let stagings = if tries > 0 {
        &Staging::ALL
    } else {
        Staging::USUAL
    };
    let ranked = rank(&problem, &shapes, accesses);
    let finalists = ranked.iter().filter_map(|(_, shape, rows)| {
        let (mut best, mut tried) = (place(&problem, shape, rows, stagings), vec![rows.bytes]);
        for &lengths in PACKED_ROWS[1..]
            .iter()
            .filter(|_| rows.is_packed && tries > 0)
        {
            if let Some(rows) = Rows::new(&problem, shape, Access::Packed(lengths))
                && !tried.contains(&rows.bytes)
            {
                tried.push(rows.bytes);
                best = best
                    .into_iter()
                    .chain(place(&problem, shape, &rows, stagings))
                    .min_by(|a, b| a.0.total_cmp(&b.0));
            }
        }
        best
    });
    let best = finalists
        .take(tries.max(1))
        .min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(best.1)
}
