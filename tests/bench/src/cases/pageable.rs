//! Flat copies to and from ordinary host memory.

use anyhow::{Result, ensure};

use super::{Goal, Outcome};
use crate::block::{Block, same};
use crate::contest::{Contest, Times, settled};
use crate::memory::{Memory, Route};
use crate::raw::{self, cu};
use crate::rig::Rig;

/// Uploading 1 GiB.
pub fn upload(rig: &Rig, name: &str) -> Result<Outcome> {
    measure(rig, name, Route::FromPageable)
}

/// Downloading 1 GiB into memory whose pages exist.
pub fn download(rig: &Rig, name: &str) -> Result<Outcome> {
    measure(rig, name, Route::ToPageable)
}

/// Downloading 1 MiB into a new vector, and 8 MiB.
pub fn download_vec(rig: &Rig, _: &str) -> Result<Outcome> {
    let [small, large] = rig
        .size([1 << 17, 1 << 20], [16, 128])
        .map(|len| into_vec(rig, len));
    Ok(Outcome {
        more: vec![("8", large?, &[("driver", Goal::Within(1.10))])],
        ..small?.into()
    })
}

/// Times downloads of `len` words, each of which replaces the last one's vector.
fn into_vec(rig: &Rig, len: usize) -> Result<Times> {
    let (stream, data) = (rig.context.new_stream()?, &rig.random()[..len]);
    let (buffer, mut last) = (stream.upload(data)?, Vec::new());
    stream.synchronize()?;
    let mut contest = Contest::new(&mut last);
    contest.add("ours", |last| {
        settled(|| Ok(stream.download(&buffer).map(|new| *last = new)?))
    });
    contest.add("driver", |last| {
        settled(|| {
            let (mut new, stream) = (Vec::<f64>::with_capacity(len), &rig.stream);
            // SAFETY: the vector has room for the buffer, which is idle, and is full after the synchronize.
            unsafe {
                cu!(cuMemcpyDtoHAsync_v2(
                    new.as_mut_ptr().cast(),
                    buffer.as_raw(),
                    8 * len,
                    stream.as_raw()
                ))?;
                raw::synchronize(stream)?;
                new.set_len(len);
            }
            *last = new;
            Ok(())
        })
    });
    contest.check(
        |last| {
            last.clear();
            Ok(())
        },
        |last| {
            ensure!(same(last, data), "the result is wrong");
            Ok(())
        },
    )?;
    contest.run(rig.rounds(0.4, 21))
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
    rig.torch.join(rig, "torch", name, &mut contest);
    Ok(contest.run(rig.rounds(3.0, 7))?.into())
}
