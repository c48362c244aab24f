//! A loop that goes on until a kernel clears a flag.

use anyhow::{Result, ensure};
use cuda_safe::DeviceBuffer;

use super::{Bench, RawSpan, race, threads};
use crate::cases::Outcome;
use crate::raw::{self, RawGraph, cu, parameter};
use crate::rig::Rig;

/// Times the loop on the device, against a host that replays a round and then looks at the flag.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let bench = Bench::new(rig)?;
    let Bench { stream, kernels } = &bench;
    let (len, limit) = rig.size((32768, 200), (16, 3));
    let config = threads(len);
    let x = stream.zeroed::<u32>(len)?.into_shared();
    let (mut y, mut z) = (stream.zeroed::<u32>(len)?, stream.zeroed::<u32>(len)?);
    let (mut rounds, mut goes_on) = (stream.zeroed::<u32>(1)?, stream.zeroed::<u32>(1)?);

    let (ours, ()) = stream.capture(|_| {
        stream.fill(&mut rounds, 0)?;
        stream.fill(&mut goes_on, 1)?;
        // It is the flag that ends the loop.
        stream.repeat_while(&goes_on, 10 * limit).body(|| {
            kernels.combine(stream, config, &mut y, &x, &x, &x)?;
            kernels.combine(stream, config, &mut z, &y, &y, &y)?;
            kernels.combine(stream, config, &mut y, &z, &z, &z)?;
            kernels.combine(stream, config, &mut z, &y, &y, &y)?;
            let x = x.region_mut(..)?;
            kernels.end_round(stream, config, x, &z, &mut rounds, &mut goes_on, limit)
        })
    })?;

    let span = |buffer: &DeviceBuffer<u32>| -> RawSpan { [buffer.as_raw(), buffer.len() as u64] };
    let (state, [y, z, count, flag]) = (
        [x.as_raw(), len as u64],
        [&y, &z, &rounds, &goes_on].map(span),
    );
    let (combine, end_round) = (bench.function("combine")?, bench.function("end_round")?);
    let (seen, on) = (rig.context.zeroed_pinned::<u32>(1)?, stream.as_raw());
    // SAFETY: these are the kernels' parameters. Only this stream uses the buffers, and the graph is dropped before them.
    let round = unsafe {
        RawGraph::capture(stream, || {
            for (dst, src) in [(&y, &state), (&z, &y), (&y, &z), (&z, &y)] {
                raw::launch(
                    stream,
                    &combine,
                    config,
                    [dst, src, src, src].map(parameter),
                )?;
            }
            let [dst, src, count, goes_on] = [&state, &z, &count, &flag].map(parameter);
            let parameters = [dst, src, count, goes_on, parameter(&limit)];
            raw::launch(stream, &end_round, config, parameters)?;
            cu!(cuMemcpyAsync(seen.as_raw(), flag[0], 4, on))
        })
    }?;
    let on_host = seen.read()?.as_ptr();
    // SAFETY: the buffers are alive, and the flag is read only once its copy has finished.
    let theirs = || unsafe {
        cu!(cuMemsetD32Async(count[0], 0, 1, on))?;
        loop {
            round.run(stream)?;
            if on_host.read_volatile() == 0 {
                return Ok(());
            }
        }
    };

    let reset = || Ok(kernels.noise(stream, len, x.region_mut(..)?, 0, !0, 0)?);
    let result = || Ok(stream.download(&x)?);
    let times = race(
        || bench.run(&ours),
        theirs,
        rig.rounds(1.0, 21),
        reset,
        result,
    )?;
    let done = stream.download(&rounds)?[0];
    ensure!(done == limit, "the loop ran {done} rounds, not {limit}");
    Ok(times.into())
}
