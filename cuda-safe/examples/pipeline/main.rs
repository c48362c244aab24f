//! Streams data through the GPU from pinned memory and back, double-buffered, and checks it.
//!
//! `--small` is a size for the simulator.

mod stages;

use anyhow::{Result, bail, ensure};
use cuda_safe::Device;
use stages::Pipeline;
use std::time::Instant;

fn main() -> Result<()> {
    let (chunks, chunk, rounds) = match std::env::args().nth(1).as_deref() {
        None => (32, 2 << 20, 1024),
        Some("--small") => (6, 500, 5),
        Some(other) => bail!("unknown argument {other}; usage: pipeline [--small]"),
    };

    let context = Device::get(0)?.primary_context()?;
    let streams = [
        context.new_stream()?,
        context.new_stream()?,
        context.new_stream()?,
    ];
    let mut pipeline = Pipeline::new(&streams[0], chunk, rounds)?;
    let mut input = context.zeroed_pinned::<u32>(chunks * chunk)?;
    let mut output = context.zeroed_pinned::<u32>(chunks * chunk)?;

    let mut seeds = 0..;
    for (how, streams) in [
        ("one stream", [&streams[0]; 3]),
        ("three streams", streams.each_ref()),
    ] {
        for (element, seed) in input.write()?.iter_mut().zip(&mut seeds) {
            *element = seed;
        }
        let start = Instant::now();
        pipeline.run(streams, &mut output, &input)?;
        // Reading pinned memory waits for the copies that write it.
        let result = output.read()?;
        println!(
            "{chunks} chunks of {chunk} on {how}: {:.2?}",
            start.elapsed()
        );
        ensure!(
            pipeline.check(&result, &input.read()?),
            "the result differs from the CPU's"
        );
    }
    println!("both results are right");
    Ok(())
}
