//! Heat diffusion on a 3D field that two contexts share, checked against the CPU.
//!
//! The same work then runs in one context, since two contexts on one GPU spend most of their time
//! taking turns. `--graph` captures the loop and replays it. `--small` is a size for the simulator.
//! `--timeline FILE` traces two steps in one context, prints their summary, and saves them as `.svg` or `.json`.

mod cpu;
mod gpu;

use anyhow::{Context as _, Result, bail, ensure};
use cuda_safe::trace::{self, Trace};
use cuda_safe::{Context, Stream, View, ViewMut};
use std::time::{Duration, Instant};

/// What the command line asks for.
struct Job {
    shape: [usize; 3],
    steps: usize,
    as_graph: bool,
    timeline: Option<String>,
}

fn main() -> Result<()> {
    let (mut shape, mut steps, mut as_graph) = ([256; 3], 100, false);
    let (mut arguments, mut timeline) = (std::env::args().skip(1), None);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--small" => (shape, steps) = ([10, 12, 16], 8),
            "--graph" => as_graph = true,
            "--timeline" => timeline = Some(arguments.next().context("--timeline needs a file")?),
            _ => bail!(
                "unknown argument {argument}; usage: halo [--small] [--graph] [--timeline FILE]"
            ),
        }
    }
    let job = Job {
        shape,
        steps,
        as_graph,
        timeline,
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
        let (each, trace) = diffuse(&job, contexts.map(Context::clone), &mut cells)?;
        let error = cpu::max_error(&cells, &expected);
        println!("  in {title}: {each:.1?} per step, largest error {error:.1e}");
        ensure!(error <= cpu::TOLERANCE, "the result differs from the CPU's");
        Ok(trace)
    };
    if left != right {
        report("two contexts", [&left, &right])?;
    }
    let trace = report("one context", [&left, &left])?;
    println!("{}", explanation(&left, &right));
    if let Some((file, trace)) = job.timeline.as_ref().zip(trace) {
        trace
            .save(file)
            .with_context(|| format!("cannot write {file}"))?;
        println!("\nTwo steps in one context:\n{trace}\n");
        println!(
            "Their timeline is in {}",
            std::path::absolute(file)?.display()
        );
    }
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

/// Advances `cells` with a half in each context, and returns the time of a step, and a trace if one is wanted.
fn diffuse(
    job: &Job,
    contexts: [Context; 2],
    cells: &mut [f64],
) -> Result<(Duration, Option<Trace>)> {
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
    let mut run = |steps: usize| -> Result<()> {
        for _ in 0..steps / 2 {
            match &graph {
                Some(graph) => streams[0].replay(graph)?,
                None => two_steps(&streams)?,
            }
        }
        for stream in &streams {
            stream.synchronize()?;
        }
        Ok(())
    };

    // The first steps load code, and the last may be traced. Neither are timed.
    run(2)?;
    let start = Instant::now();
    run(job.steps - 4)?;
    let each = start.elapsed() / (job.steps - 4) as u32;
    let (trace, last) = match job.timeline {
        Some(_) => {
            let (trace, last) = trace::record(|| run(2));
            (Some(trace), last)
        }
        None => (None, run(2)),
    };
    last?;

    let whole = ViewMut::from_slice(cells, job.shape)?;
    field.download(whole, [&streams[0], &streams[2]])?;
    Ok((each, trace))
}
