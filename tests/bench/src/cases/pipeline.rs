//! The loop of the example `pipeline`, against the same loop with events placed by hand.

#[path = "../../../../cuda-safe/examples/pipeline/stages.rs"]
mod stages;

use anyhow::{Result, ensure};
use cuda_safe::{Function, PinnedBuffer, Stream};

use super::Outcome;
use crate::contest::{Contest, wall};
use crate::raw::{self, Event, cu, parameter};
use crate::rig::{Rig, mix};
use stages::{A, C, Pipeline};

/// Times a pass over 32 chunks of 8 MiB. All contenders use the same memory and streams.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let (chunks, chunk, rounds) = rig.size((32, 2 << 20, 1024), (5, 100, 3));
    let context = &rig.context;
    let streams = [
        context.new_stream()?,
        context.new_stream()?,
        context.new_stream()?,
    ];
    let mut input = context.zeroed_pinned::<u32>(chunks * chunk)?;
    for (element, index) in input.write()?.iter_mut().zip(0..) {
        *element = mix(index) as u32;
    }
    let events = || {
        anyhow::Ok([
            Event::new(context)?,
            Event::new(context)?,
            Event::new(context)?,
        ])
    };
    let events = [events()?, events()?];
    let wait = || Ok(streams.iter().try_for_each(Stream::synchronize)?);
    let mut state = (
        Pipeline::new(&streams[0], chunk, rounds)?,
        context.zeroed_pinned(input.len())?,
    );
    // SAFETY: the module has no variable.
    let kernel = unsafe { state.0.kernels.module() }.function("advance")?;

    let mut contest = Contest::new(&mut state);
    for (name, streams) in [
        ("ours", streams.each_ref()),
        ("one_stream", [&streams[0]; 3]),
    ] {
        let input = &input;
        contest.add(name, move |(pipeline, output)| {
            wall(1, || {
                pipeline.run(streams, output, input)?;
                wait()
            })
        });
    }
    contest.add("driver", |(pipeline, output)| {
        wall(1, || {
            // SAFETY: every turn starts and ends with the streams idle, and the lengths are equal.
            unsafe { by_hand(&kernel, pipeline, &streams, &events, output, &input) }?;
            wait()
        })
    });
    contest.check(
        |(_, output)| {
            output.write()?.fill(0);
            wait()
        },
        |(pipeline, output)| {
            ensure!(
                pipeline.check(&output.read()?, &input.read()?),
                "the result is wrong"
            );
            Ok(())
        },
    )?;
    Ok(contest.run(rig.rounds(2.5, 31))?.into())
}

/// Queues what [`Pipeline::run`] does, with an event for each slot and stage.
///
/// # Safety
/// `output` must be as long as `input`, and nothing else may use any of the memory until the
/// streams are done.
unsafe fn by_hand(
    kernel: &Function,
    pipeline: &mut Pipeline,
    [upload, compute, download]: &[Stream; 3],
    events: &[[Event; 3]; 2],
    output: &mut PinnedBuffer<u32>,
    input: &PinnedBuffer<u32>,
) -> Result<()> {
    let len = pipeline.slots[0].0.len();
    let (config, bytes) = (kernel.config_for(len)?, 4 * len);
    let (to, from) = (output.write()?.as_mut_ptr(), input.read()?.as_ptr());
    let scalars = [A, C, pipeline.rounds];
    let [a, c, rounds] = scalars.each_ref().map(parameter);
    for index in 0..input.len() / len {
        let (before, after) = &pipeline.slots[index % 2];
        let (before, after) = (before.as_raw(), after.as_raw());
        let [uploaded, computed, downloaded] = &events[index % 2];
        // SAFETY: the chunk is in bounds, and each stage waits for its input and for the last
        // reader of its output.
        unsafe {
            computed.hold(upload)?;
            cu!(cuMemcpyHtoDAsync_v2(
                before,
                from.add(index * len).cast(),
                bytes,
                upload.as_raw()
            ))?;
            uploaded.record(upload)?;

            uploaded.hold(compute)?;
            downloaded.hold(compute)?;
            let spans = [after, before].map(|address| [address, len as u64]);
            let parameters = [parameter(&spans[0]), parameter(&spans[1]), a, c, rounds];
            raw::launch(compute, kernel, config, parameters)?;
            computed.record(compute)?;

            computed.hold(download)?;
            cu!(cuMemcpyDtoHAsync_v2(
                to.add(index * len).cast(),
                after,
                bytes,
                download.as_raw()
            ))?;
            downloaded.record(download)?;
        }
    }
    Ok(())
}
