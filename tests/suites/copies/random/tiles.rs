//! Random permutations, until they have taken every path through the tile kernels.

use super::side::pick;
use crate::common::{Gpu, Log};
use crate::copies::rows::{Kind, Route, Rows, Side};
use crate::copies::support::{KIB, MIB};
use anyhow::ensure;
use cuda_safe::{Engine, Stream};
use cuda_safe_tests::{Rng, TestResult, count, is_simulated, rng};

/// Returns what the log says of each path of a packed kernel.
fn paths(unit: usize) -> Vec<String> {
    let gathers = match unit {
        4 => &["units"][..],
        _ => &["units", "even groups", "uneven groups"],
    };
    let writes = (gathers.iter())
        .flat_map(|gather| ["aligned", "shifted"].map(|rows| format!("{gather} to {rows} rows")));
    let others = [
        "whole chunks",
        "split chunks",
        "ragged source",
        "swapped halves",
        "spare thread",
        "overlap",
    ];
    writes
        .chain(others.map(String::from))
        .map(|path| format!("{path:?}"))
        .collect()
}

/// Nests the axes in this order, at times with gaps between them or away from an aligned address.
fn side(
    rng: &mut Rng,
    shape: [usize; 3],
    width: usize,
    unit: usize,
    inner_first: [usize; 3],
) -> Side {
    let (mut strides, mut next) = ([0; 3], width);
    for axis in inner_first {
        strides[axis] = next + usize::from(rng.u8(..12) == 0) * rng.usize(1..6) * unit;
        next = strides[axis] * shape[axis];
    }
    (
        usize::from(rng.u8(..3) == 0) * rng.usize(..32) * unit,
        strides,
    )
}

fn permutation(rng: &mut Rng, unit: usize, bytes: usize) -> Rows {
    let (width, mut shape) = (unit * pick(rng, &[1, 1, 1, 1, 1, 3, 19]), [2; 3]);
    while shape.iter().product::<usize>() * width < bytes {
        let axis = pick(rng, &[0, 0, 1, 2, 2, 2]);
        shape[axis] += rng.usize(1..=shape[axis].div_ceil(2));
    }
    for len in &mut shape {
        *len = len.next_multiple_of(pick(rng, &[1, 1, 4, 8]));
    }
    let turned = pick(rng, &[[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0]]);
    let [dst, src] = [[2, 1, 0], turned].map(|order| side(rng, shape, width, unit, order));
    Rows {
        shape,
        width,
        dst,
        src,
    }
}

fn check(stream: &Stream, rows: Rows) -> TestResult {
    let engine = rows.check(Route::new(stream, Kind::Device, Kind::Device))?;
    ensure!(engine == Engine::Kernel, "{rows:?} ran on {engine:?}");
    Ok(())
}

pub fn take_every_path() -> TestResult {
    let (log, stream, mut rng) = (
        Log::start(log::LevelFilter::Trace),
        Gpu::primary()?.stream,
        rng(),
    );
    for unit in [1, 2, 4] {
        let (mut missing, wanted) = (paths(unit), count(20, 400));
        for case in 0..wanted + 2_000 {
            if case >= wanted && missing.is_empty() {
                break;
            }
            // Up to 64 KiB, the simulator and a GPU of any size get the same tiles.
            let bytes = rng.usize(4 * KIB..24 * KIB);
            check(&stream, permutation(&mut rng, unit, bytes))?;
            let lines = log.take_messages(&format!("the tiles of \"tile_{unit}\""));
            missing.retain(|path| !lines.iter().any(|line| line.contains(path)));
        }
        ensure!(missing.is_empty(), "no copy by tile_{unit} had {missing:?}");
        // These have the largest tiles, and on a GPU those that only a longer search finds.
        for _ in 0..count(2, 8) {
            let bytes = if is_simulated() { 400 * KIB } else { 25 * MIB };
            check(&stream, permutation(&mut rng, unit, bytes))?;
        }
    }
    Ok(())
}
