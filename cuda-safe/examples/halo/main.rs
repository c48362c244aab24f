//! Heat diffusion on a 3D field that two contexts share, checked against the CPU.
//!
//! The same work then runs in one context, since two contexts on one GPU spend most of their time
//! taking turns. `--graph` captures the loop and replays it. `--small` is a size for the simulator.

mod cpu;
mod gpu;

use anyhow::{Result, bail, ensure};
use cuda_safe::{Context, Stream, View, ViewMut};
use std::time::{Duration, Instant};

/// What the command line asks for.
struct Job {
    shape: [usize; 3],
    steps: usize,
    as_graph: bool,
}

fn main() -> Result<()> {
    let (mut shape, mut steps, mut as_graph) = ([256; 3], 100, false);
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--small" => (shape, steps) = ([10, 12, 16], 8),
            "--graph" => as_graph = true,
            _ => bail!("unknown argument {argument}; usage: halo [--small] [--graph]"),
        }
    }
    let job = Job {
        shape,
        steps,
        as_graph,
    };

    let [left, right] = gpu::contexts()?;
    for (half, device) in [("left", left.device()), ("right", right.device())] {
        let (ordinal, name) = (device.ordinal(), device.name()?);
        println!("{half} half: device {ordinal}, {name}");
    }
    let how = if as_graph {
        "as a graph"
    } else {
        "on four streams"
    };
    println!("{steps} steps of {shape:?} {how}");

    let initial = cpu::initial(shape);
    let expected = cpu::diffuse(&initial, shape, steps);
    let report = |title: &str, contexts: [&Context; 2]| {
        let mut cells = initial.clone();
        let each = diffuse(&job, contexts.map(Context::clone), &mut cells)?;
        let error = cpu::max_error(&cells, &expected);
        println!("  in {title}: {each:.1?} per step, largest error {error:.1e}");
        ensure!(error <= cpu::TOLERANCE, "the result differs from the CPU's");
        Ok(())
    };
    if left != right {
        report("two contexts", [&left, &right])?;
    }
    report("one context", [&left, &left])?;
    println!("{}", explanation(&left, &right));
    Ok(())
}

/// Says what sets the two times apart on this machine.
fn explanation(left: &Context, right: &Context) -> &'static str {
    if left == right {
        "This GPU allows only one context, so there is no time for two."
    } else if left.device() == right.device() {
        "A GPU runs one context at a time, so two take turns in every step. In one context the streams overlap."
    } else {
        "The two contexts have a GPU each, and exchange a face in every step. One context has only the first GPU."
    }
}

/// Advances `cells` with a half in each context, and returns the time of a step.
fn diffuse(job: &Job, contexts: [Context; 2], cells: &mut [f64]) -> Result<Duration> {
    let streams = gpu::streams(&contexts)?;
    let whole = View::from_slice(cells, job.shape)?;
    let mut field = gpu::Field::upload(whole, [&streams[0], &streams[2]])?;

    // Two steps leave each buffer in the role that it had, so they can be replayed.
    let mut two_steps = |streams: &[Stream; 4]| {
        field.step(streams.each_ref())?;
        field.step(streams.each_ref())
    };
    let graph = match job.as_graph {
        true => {
            let capture = streams[0].begin_capture()?;
            streams
                .iter()
                .try_for_each(|stream| capture.add_stream(stream))?;
            two_steps(&streams)?;
            Some(capture.end()?)
        }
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
    run(job.steps - 2)?;
    let each = start.elapsed() / (job.steps - 2) as u32;

    let whole = ViewMut::from_slice(cells, job.shape)?;
    field.download(whole, [&streams[0], &streams[2]])?;
    Ok(each)
}
