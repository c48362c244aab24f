//! What only the simulator can see of the server.

use std::sync::Mutex;

use anyhow::{Context as _, Result};
use cuda_safe::Device;
use cuda_safe_sim::Sim;

use crate::pages::Swapper;
use crate::{SMALL, STREAMS, runtime, serve, start};

cuda_safe_sim::simulate!();

/// The simulator counts the calls of the whole process.
static ALONE: Mutex<()> = Mutex::new(());

fn simulator() -> Result<Sim> {
    Sim::attach().context("this test needs the simulator")
}

#[test]
fn each_stream_captures_the_one_shape_of_a_step_once() -> Result<()> {
    let (_alone, sim) = (ALONE.lock(), simulator()?);
    sim.reset_calls();
    runtime()?.block_on(serve(SMALL))?;
    assert_eq!(sim.count("cuStreamEndCapture"), STREAMS as u64);
    assert!(sim.count("cuGraphLaunch") > SMALL.requests as u64);
    Ok(())
}

#[test]
fn a_swap_waits_for_a_replay_only_if_that_uses_its_pages() -> Result<()> {
    let (_alone, sim) = (ALONE.lock(), simulator()?);
    let context = Device::get(0)?.primary_context()?;
    runtime()?.block_on(async {
        let (server, count) = (start(&context, SMALL).await?, SMALL.request_pages);
        let (decoder, swapping) = (&server.decoders[0], context.new_stream()?);
        let (swapping, swapper) = (swapping.as_raw(), Swapper::start(swapping));
        let decoding = server.resident(server.cache.take(count).await?)?;
        let other = server.cache.take(count).await?;
        let mut tokens = context.zeroed_pinned(2)?;
        context.synchronize()?;

        // Whatever waits for the replay also comes after this.
        decoder.stream.fill(&mut tokens, 0)?;
        let before_replay = sim.mark(decoder.stream.as_raw());
        decoder.step(&decoding, &mut tokens, 0)?;

        let _parked = swapper.swap(server.pool.take(count).await?, other).await?;
        assert!(!before_replay.happens_before(&sim.mark(swapping)));
        (swapper.swap(server.pool.take(count).await?, decoding.pages)).await?;
        assert!(before_replay.happens_before(&sim.mark(swapping)));
        swapper.stop().map(drop)
    })
}
