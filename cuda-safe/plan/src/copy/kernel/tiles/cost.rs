//! Estimating a copy's time over that of a flat one.
//!
//! The figures are fitted to the times of many tiles for each of 800 permutations, on an H200. Most count how many
//! bytes could be copied in the time that something takes.

use super::rows::Rows;
use super::shape::{Axis, Problem, Shape};
use super::{ALIGNMENT, BANK, CHUNK, DST, SRC, WARP, WORD};

/// What is known of a tile only once it has been laid out in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) shared_bytes: u32,
    pub(super) grain: u32,
    /// Through the banks, for each gather.
    pub(super) passes: f32,
}

impl Placed {
    pub(super) fn guess(rows: &Rows) -> Self {
        Self {
            shared_bytes: rows.count[SRC] * (rows.bytes[SRC] + 2 * CHUNK) + CHUNK * rows.count[DST],
            grain: CHUNK,
            passes: 1.5,
        }
    }
}

/// What a multiprocessor has of shared memory, and what each block takes beyond its own.
const ALL_SHARED_BYTES: u32 = 228 << 10;
const RESERVED: u32 = 1 << 10;

pub(super) fn cost(problem: &Problem, shape: &Shape, rows: &Rows, placed: Placed) -> f32 {
    let bytes = (shape.units() * problem.unit as usize) as f32;
    let waste = problem.tiles(shape) * bytes / problem.bytes() as f32;
    // Registers limit the threads on a multiprocessor.
    let threads = if rows.is_packed && problem.unit == 1 {
        1024
    } else {
        1536
    };
    let blocks = (threads / rows.threads)
        .min(ALL_SHARED_BYTES / (placed.shared_bytes + RESERVED))
        .max(1);
    // Loads wait in what shared memory leaves of the cache.
    let crowding = (blocks * placed.shared_bytes) as f32 / ALL_SHARED_BYTES as f32;
    let memory = memory(problem, shape, rows) + 0.22 * (waste - 1.0) + 0.11 * crowding;
    // With few blocks or threads, there are times when all of them wait.
    let waits = 0.5 / blocks as f32 + 45.0 / (blocks * rows.threads) as f32;
    let work = waste * work(problem, shape, rows, placed) / bytes + waits;
    // The larger counts, and the other a little.
    (memory.powi(4) + work.powi(4)).sqrt().sqrt()
}

/// Memory wants long runs and whole sectors.
fn memory(problem: &Problem, shape: &Shape, rows: &Rows) -> f32 {
    let [dst, src] = [DST, SRC].map(|side| problem.run(shape, side));
    let partial = |alignment: u64| 1.0 - alignment as f32 / ALIGNMENT as f32;
    let ends = match shape.overlap {
        Some((at, _)) => {
            37.0 * partial(dst.alignment)
                / (problem.axes[at].len as f32 * problem.axes[at].strides[DST] as f32)
        }
        None if rows.alignment[DST] < CHUNK => {
            37.0 * partial(dst.alignment) / dst.bytes as f32
                + 15.0 * partial(rows.alignment[DST].into()) / rows.bytes[DST] as f32
        }
        None => 37.0 * partial(dst.alignment) / dst.bytes as f32,
    };
    0.92 + 1.0 / dst.bytes as f32 + 7.0 / src.bytes as f32 + ends
}

/// Returns what a multiprocessor does for one tile.
fn work(problem: &Problem, shape: &Shape, rows: &Rows, placed: Placed) -> f32 {
    let [unit, dst_rows, src_rows, warps] = [
        problem.unit,
        rows.count[DST],
        rows.count[SRC],
        rows.threads / WARP,
    ]
    .map(|count| count as f32);
    let is_cut = |&(axis, &extent): &(&Axis, &u32)| (extent as usize) < axis.len;
    let grid_axes = problem
        .axes
        .iter()
        .zip(&shape.extents)
        .filter(is_cut)
        .count();
    let tables = 100.0 + 70.0 * warps * grid_axes as f32 + 10.0 * src_rows + 7.0 * dst_rows;
    if !rows.is_packed {
        return tables + 420.0 * warps + 1.4 * shape.units() as f32;
    }
    // The turns of all warps, with those that some idle through, and the gathers in them.
    let groups = rows.count[DST] / rows.group;
    let turns = (groups * rows.columns[DST]) as f32 / rows.writers() as f32 + warps / 2.0;
    let loads = if rows.group > 1 && !rows.has_even_groups() {
        2.0
    } else {
        1.0
    };
    let gathers = turns * loads * WORD as f32 / unit;
    let stores = (groups.div_ceil(rows.written_at_once()) * rows.group) as f32 * warps;
    let has_loose_ends = rows.alignment[DST] < WORD && shape.overlap.is_none();
    // Whole chunks may be read around a row only if the source has no gaps.
    let is_ragged = rows.alignment[SRC] < CHUNK && problem.dense_source().is_none();
    let least_passes = if rows.alignment[SRC] < CHUNK {
        2.0
    } else {
        1.0
    };
    let store_passes = match placed.grain {
        BANK => (rows.columns[SRC] as f32 / 8.0).clamp(least_passes, 4.0),
        _ => 1.0,
    };
    let each_byte = 0.044 * store_passes
        + 0.08 * f32::from(rows.has_spare)
        + 0.025 * f32::from(shape.overlap.is_some());
    tables
        + 64.0 * warps * rows.loads as f32
        + each_byte * src_rows * rows.bytes[SRC] as f32
        + 1.3 * rows.bytes[DST] as f32 / unit
        + (4.0 + 4.7 * placed.passes) * gathers
        + 14.0 * stores
        + 33.0 * f32::from(has_loose_ends) * dst_rows
        + 240.0 * f32::from(is_ragged) * src_rows / unit
}
