//! What it costs a kernel to check its indices, timed on the GPU.

use anyhow::{Result, ensure};
use cuda_safe::{DeviceBuffer, LaunchConfig};

use super::Goal::Within;
use super::Outcome;
use crate::cold::ColdTimer;
use crate::contest::{Contest, Times};
use crate::rig::Rig;
use crate::{checked, unchecked};

/// One side's launch, which writes this buffer.
type Launch<'a> = &'a dyn Fn(&mut DeviceBuffer<f64>) -> cuda_safe::Result<()>;

/// Times `y += a * x`, a matrix times a vector, and a 7-point stencil. All their inputs are ones.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, [side, rows]) = (&rig.stream, rig.size([384, 8192], [4, 8]));
    // SAFETY: the kernels index only their spans and views, and those of `without` have no safe method.
    let (with, without) = unsafe {
        (
            checked::Kernels::load(&rig.context)?,
            unchecked::Kernels::load(&rig.context)?,
        )
    };
    let mut ones = stream.zeroed((rows * rows).max((side + 2usize).pow(3)))?;
    stream.fill(&mut ones, 1.0)?;

    let (len, shape) = (side.pow(3), [side; 3]);
    let x = ones.region(..len)?;
    let axpy = measure(
        rig,
        len,
        3.0,
        [
            &|y| with.axpy(stream, len, y, x, 3.0),
            // SAFETY: `x` is as long as `y`.
            &|y| unsafe { without.axpy(stream, len, y, x, 3.0) },
        ],
    )?;

    let (matrix, x) = (ones.view([rows, rows])?, ones.region(..rows)?);
    let warps = LaunchConfig::new(rows / 4, [32, 4]);
    let matvec = measure(
        rig,
        rows,
        rows as f64,
        [
            &|y| with.matvec(stream, warps, y, matrix, x),
            // SAFETY: `y` has an element for each row, and `x` for each column.
            &|y| unsafe { without.matvec(stream, warps, y, matrix, x) },
        ],
    )?;

    let grown = ones.view([side + 2; 3])?;
    let stencil = measure(
        rig,
        len,
        1.0,
        [
            &|out| with.stencil(stream, shape, out.view_mut(shape)?, grown),
            // SAFETY: the input has one more cell on every side, and there is a block for each plane.
            &|out| unsafe { without.stencil(stream, shape, out.view_mut(shape)?, grown) },
        ],
    )?;
    Ok(Outcome {
        more: vec![
            ("matvec", matvec, &[("unchecked", Within(1.05))]),
            ("stencil", stencil, &[("unchecked", Within(1.15))]),
        ],
        ..axpy.into()
    })
}

/// Times the checked launch and the unchecked one, each of which turns `len` zeros into `expected`.
fn measure(rig: &Rig, len: usize, expected: f64, launches: [Launch<'_>; 2]) -> Result<Times> {
    let (stream, timer) = (&rig.stream, &ColdTimer::new(rig)?);
    let mut out = stream.zeroed(len)?;
    for launch in launches {
        stream.fill(&mut out, 0.0)?;
        launch(&mut out)?;
        ensure!(
            stream.download(&out)?.iter().all(|&cell| cell == expected),
            "the result is wrong"
        );
    }
    let mut contest = Contest::new(&mut out);
    for (name, launch) in ["ours", "unchecked"].into_iter().zip(launches) {
        contest.add(name, move |out| timer.time(|| Ok(launch(out)?)));
    }
    contest.run(rig.rounds(0.3, 21))
}
