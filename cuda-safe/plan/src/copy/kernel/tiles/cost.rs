//! Estimating a copy's time over that of a flat one.
//!
//! The figures are fitted to the times of many tiles for each of 800 permutations, on an H200. Most count how many
//! bytes could be copied in the time that something takes.

use super::rows::Rows;
use super::shape::{Problem, Shape};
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

pub(super) fn cost(problem: &Problem, shape: &Shape, rows: &Rows, placed: Placed) -> f32 {
    let bytes = (shape.units() * problem.unit as usize) as f32;
    let waste = problem.tiles(shape) * bytes / problem.bytes() as f32;
    let memory =
        memory(problem, shape) + 0.5 * (waste - 1.0) + 0.04 * placed.shared_bytes as f32 / 32768.0;
    let work = waste * work(problem, shape, rows, placed) / bytes;
    // The larger counts, and the other a little.
    (memory.powi(4) + work.powi(4)).sqrt().sqrt()
}

/// Memory wants long runs and whole sectors.
fn memory(problem: &Problem, shape: &Shape) -> f32 {
    let [dst, src] = [DST, SRC].map(|side| problem.run(shape, side));
    let between_ends = match shape.overlap {
        Some((at, _)) => problem.axes[at].len as f32 * problem.axes[at].strides[DST] as f32,
        None => dst.bytes as f32,
    };
    let [dst_partial, src_partial] =
        [&dst, &src].map(|run| 1.0 - run.alignment as f32 / ALIGNMENT as f32);
    0.96 + 2.0 / dst.bytes as f32
        + (8.0 + 3.5 * src_partial) / src.bytes as f32
        + 44.0 * dst_partial / between_ends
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
    let tables = 300.0 + 12.0 * src_rows + 2.0 * dst_rows + 0.08 * placed.shared_bytes as f32;
    if !rows.is_packed {
        return tables + 580.0 * warps + 2.2 * shape.units() as f32;
    }
    // The turns of all warps, with those that some idle through, and the gathers in them.
    let turns = dst_rows / rows.group as f32 * rows.columns[DST] as f32 / rows.writers() as f32
        + warps / 2.0;
    let loads = if rows.group > 1 && !rows.has_even_groups() {
        2.0
    } else {
        1.0
    };
    let gathers = turns * loads * WORD as f32 / unit;
    let is_shifted = rows.alignment[DST] < WORD;
    let shifts = if is_shifted {
        turns * rows.group as f32
    } else {
        0.0
    };
    let loose_ends = if is_shifted && shape.overlap.is_none() {
        dst_rows
    } else {
        0.0
    };
    // Whole chunks may be read around a row only if the source has no gaps.
    let is_ragged = rows.alignment[SRC] < CHUNK && problem.dense_source().is_none();
    let ragged_ends = if is_ragged {
        4.0 * src_rows / unit
    } else {
        0.0
    };
    let store_passes = match placed.grain {
        BANK => (rows.columns[SRC] as f32 / 8.0).clamp(
            if rows.alignment[SRC] < CHUNK {
                2.0
            } else {
                1.0
            },
            4.0,
        ),
        _ => 1.0,
    };
    tables
        + 146.0 * warps * rows.loads as f32
        + 0.04 * store_passes * src_rows * rows.bytes[SRC] as f32
        + 0.5 * rows.bytes[DST] as f32 / unit
        + (4.8 + 6.1 * placed.passes) * gathers
        + 25.0 * shifts
        + 59.0 * (loose_ends + ragged_ends)
}
