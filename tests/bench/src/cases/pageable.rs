//! The whole field, to and from ordinary host memory.

use anyhow::{Result, ensure};

use super::Outcome;
use crate::block::{Block, same};
use crate::contest::{Contest, settled};
use crate::memory::{Memory, Route};
use crate::raw;
use crate::rig::Rig;

/// Uploading 1 GiB.
pub fn upload(rig: &Rig, name: &str) -> Result<Outcome> {
    measure(rig, name, Route::FromPageable)
}

/// Downloading 1 GiB into memory whose pages exist.
pub fn download(rig: &Rig, name: &str) -> Result<Outcome> {
    measure(rig, name, Route::ToPageable)
}

/// Returns our copy and the driver's, checked, each timed from the call to the end of a synchronize.
pub fn contest<'a, 'm, T: cuda_safe::Pod + Sync>(
    rig: &'a Rig,
    memory: &'a mut Memory<'m, T>,
    route: Route,
    block: Block,
) -> Result<Contest<'a, Memory<'m, T>>> {
    let (stream, call) = (&rig.stream, memory.driver(route, &block)?);
    let mut contest = Contest::new(memory);
    contest.add("ours", move |memory| {
        settled(|| {
            memory.ours(route, &block)?;
            Ok(memory.stream.synchronize()?)
        })
    });
    contest.add("driver", move |_| {
        settled(|| {
            // SAFETY: `Memory::driver` checked the bounds, and the next line waits for the copy.
            unsafe { call.queue(stream) }?;
            raw::synchronize(stream)
        })
    });
    contest.check(
        |memory| memory.spoil(route, &block),
        |memory| memory.verify(route, &block),
    )?;
    Ok(contest)
}

/// Times one direction.
fn measure(rig: &Rig, name: &str, route: Route) -> Result<Outcome> {
    let len = rig.side().pow(3);
    let stream = rig.context.new_stream()?;
    let mut memory = Memory::<f64>::new(rig, &stream, 0)?;
    let mut contest = contest(rig, &mut memory, route, Block::flat(len, 0, 0))?;
    contest.invite("cudarc", |memory| {
        let (stream, random) = (rig.cudarc()?, &memory.random[..len]);
        let mut field = stream.clone_htod(random)?;
        memory.scratch.fill(f64::NAN);
        stream.memcpy_dtoh(&field, &mut memory.scratch[..len])?;
        stream.synchronize()?;
        ensure!(same(&memory.scratch[..len], random), "its result is wrong");
        Ok(move |memory: &mut Memory<f64>| {
            settled(|| {
                match route {
                    Route::FromPageable => stream.memcpy_htod(random, &mut field),
                    _ => stream.memcpy_dtoh(&field, &mut memory.scratch[..len]),
                }?;
                Ok(stream.synchronize()?)
            })
        })
    });
    rig.torch.join(rig, name, &mut contest);
    Ok(contest.run(rig.rounds(3.0, 7))?.into())
}
