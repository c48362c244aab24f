//! Heat diffusion on a 3D field that two contexts share, checked against the CPU.
//!
//! `--graph` captures the loop and replays it. `--small` is a size for the simulator.
//!
//! Two contexts on one GPU take turns of about 2 ms, so there the time per step is mostly that.

mod cpu;
mod gpu;

use anyhow::{Result, bail, ensure};
use cuda_safe::{Graph, Stream, View, ViewMut};
use std::time::Instant;

fn main() -> Result<()> {
    let (mut shape, mut steps, mut as_graph) = ([256; 3], 100, false);
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--small" => (shape, steps) = ([10, 12, 16], 8),
            "--graph" => as_graph = true,
            _ => bail!("unknown argument {argument}; usage: halo [--small] [--graph]"),
        }
    }

    let contexts = gpu::contexts()?;
    for (half, context) in ["left", "right"].iter().zip(&contexts) {
        let device = context.device();
        println!(
            "{half} half: device {}, {}",
            device.ordinal(),
            device.name()?
        );
    }
    let mut streams = gpu::streams(&contexts)?;
    let mut cells = cpu::initial(shape);
    let expected = cpu::diffuse(&cells, shape, steps);
    let mut field =
        gpu::Field::upload(View::from_slice(&cells, shape)?, [&streams[0], &streams[2]])?;

    // Two steps leave each buffer in the role that it had, so they can be replayed.
    let mut two_steps = |streams: &[Stream; 4]| {
        field.step(streams.each_ref())?;
        field.step(streams.each_ref())
    };
    let graph = match as_graph {
        true => Some(Graph::capture(streams.each_mut(), &mut two_steps)?),
        false => None,
    };
    let mut run = |steps: usize| {
        for _ in 0..steps / 2 {
            match &graph {
                Some(graph) => streams[0].replay(graph)?,
                None => two_steps(&streams)?,
            }
        }
        streams.iter().try_for_each(Stream::synchronize)
    };

    // The first steps load code, and are not timed.
    run(2)?;
    let start = Instant::now();
    run(steps - 2)?;
    let each = start.elapsed() / (steps - 2) as u32;

    field.download(
        ViewMut::from_slice(&mut cells, shape)?,
        [&streams[0], &streams[2]],
    )?;
    let error = cpu::max_error(&cells, &expected);
    let how = if as_graph {
        "as a graph"
    } else {
        "on four streams"
    };
    println!("{steps} steps of {shape:?} {how}: {each:.1?} per step, largest error {error:.1e}");
    ensure!(error <= cpu::TOLERANCE, "the result differs from the CPU's");
    Ok(())
}
