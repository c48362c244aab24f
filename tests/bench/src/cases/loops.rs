//! What a launch costs the host in the loops of real programs.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context as _, Result, anyhow};
use cuda_safe::Stream;

use super::Outcome;
use super::add::{Add, LEN};
use super::calls::{self, BURST, Words, words};
use crate::checked;
use crate::contest::{Contest, wall};
use crate::raw::{self, cu};
use crate::rig::{PTX, Rig};

/// Returns the time of each of `count` steps of `pass`, and then waits for `stream`.
fn each_of(count: usize, stream: &Stream, pass: impl FnMut() -> Result<()>) -> Result<f64> {
    let time = wall(1, pass)?;
    stream.synchronize()?;
    Ok(time / count as f64)
}

/// Returns the weights of each layer, and what they add up to.
fn layers(rig: &Rig) -> (Vec<Vec<u32>>, Vec<u32>) {
    let weights = Vec::from_iter((0..rig.size(200, 5)).map(|layer| words(layer, LEN as u32)));
    let total = |at: usize| {
        weights
            .iter()
            .fold(0u32, |sum, layer| sum.wrapping_add(layer[at]))
    };
    let sums = (0..LEN).map(total).collect();
    (weights, sums)
}

/// Each launch reads the last one's output, and weights of its own.
pub fn chain(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, add) = (&rig.stream, Add(rig.module.function("add")?));
    chain_of(
        rig,
        |sum, a, b| add.ours(stream, (sum, a, b)),
        // SAFETY: only this stream uses the buffers.
        |addresses| unsafe { add.raw(stream, addresses) },
    )
}

/// [`chain`] through a generated method. Both sides launch a kernel that takes spans.
pub fn typed(rig: &Rig, _: &str) -> Result<Outcome> {
    // SAFETY: the kernels index only their spans and views, which check each index.
    let (stream, kernels) = (&rig.stream, unsafe {
        checked::Kernels::load(&rig.context)
    }?);
    // SAFETY: the module has no variable.
    let add = unsafe { kernels.module() }.function("add")?;
    chain_of(
        rig,
        |sum, a, b| Ok(kernels.add(stream, Add::config(), sum, a, b)?),
        |addresses| {
            let spans = addresses.map(|address| [address, LEN as u64]);
            // SAFETY: these are the kernel's spans, and only this stream uses the buffers.
            unsafe {
                raw::launch(
                    stream,
                    &add,
                    Add::config(),
                    spans.each_ref().map(raw::parameter),
                )
            }
        },
    )
}

/// Times a chain whose launches `ours` and `driver` make, from a sum and its two terms.
fn chain_of(
    rig: &Rig,
    ours: impl Fn(&mut Words, &Words, &Words) -> Result<()>,
    driver: impl Fn([u64; 3]) -> Result<()>,
) -> Result<Outcome> {
    let stream = &rig.stream;
    let (values, expected) = layers(rig);
    let weights = values.iter().map(|layer| stream.upload(layer));
    let weights = weights.collect::<Result<Vec<_>, _>>()?;
    let outputs = (0..=weights.len()).map(|_| stream.zeroed(LEN));
    let mut outputs = outputs.collect::<Result<Vec<Words>, _>>()?;
    let [raw_weights, raw_outputs] =
        [&weights, &outputs].map(|all| Vec::from_iter(all.iter().map(Words::as_raw)));

    let count = weights.len();
    let mut contest = Contest::new(&mut outputs);
    contest.add("ours", |outputs| {
        each_of(count, stream, || {
            weights.iter().enumerate().try_for_each(|(layer, weights)| {
                let (before, after) = outputs.split_at_mut(layer + 1);
                ours(&mut after[0], &before[layer], weights)
            })
        })
    });
    contest.add("driver", |_| {
        each_of(count, stream, || {
            let mut layers = raw_outputs.windows(2).zip(&raw_weights);
            layers.try_for_each(|(pair, &weights)| driver([pair[1], pair[0], weights]))
        })
    });
    contest.check(
        |outputs| Ok(stream.fill(&mut outputs[count], 0)?),
        |outputs| calls::verify(stream, &outputs[count], &expected),
    )?;
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}

/// Like [`chain`], with all outputs in one buffer and all weights in another.
pub fn arena(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, add) = (&rig.stream, Add(rig.module.function("add")?));
    let (values, expected) = layers(rig);
    let (count, weights) = (values.len(), stream.upload(&values.concat())?);
    let mut outputs: Words = stream.zeroed((count + 1) * LEN)?;
    let (raw_weights, raw_outputs) = (weights.as_raw(), outputs.as_raw());

    let mut contest = Contest::new(&mut outputs);
    contest.add("ours", |outputs| {
        each_of(count, stream, || {
            (0..count * LEN).step_by(LEN).try_for_each(|at| {
                let (input, output) = outputs.region_mut(at..at + 2 * LEN)?.split_at(LEN)?;
                add.ours(stream, (output, &input, weights.region(at..at + LEN)?))
            })
        })
    });
    contest.add("driver", |_| {
        let step = size_of::<[u32; LEN]>() as u64;
        each_of(count, stream, || {
            (0..count as u64)
                .map(|layer| layer * step)
                .try_for_each(|at| {
                    // SAFETY: these are regions of the two buffers, which only this stream uses.
                    unsafe {
                        add.raw(
                            stream,
                            [raw_outputs + at + step, raw_outputs + at, raw_weights + at],
                        )
                    }
                })
        })
    });
    contest.check(
        |outputs| Ok(stream.fill(outputs, 0)?),
        |outputs| calls::verify(stream, outputs.region(count * LEN..)?, &expected),
    )?;
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}

/// `launch`, after many other streams have used the module and finished.
pub fn idle(rig: &Rig, _: &str) -> Result<Outcome> {
    let add = Add(rig.context.load_ptx(PTX)?.function("add")?);
    let input: Words = rig.stream.zeroed(LEN)?;
    let visit = |_| {
        let stream = rig.context.new_stream()?;
        let mut sum: Words = stream.zeroed(LEN)?;
        add.ours(&stream, (&mut sum, &input, &input))
            .map(|()| stream)
    };
    let _others = (0..rig.size(1000, 5))
        .map(visit)
        .collect::<Result<Vec<_>>>()?;
    rig.context.synchronize()?;
    calls::launch_of(rig, &add.0, false)
}

/// Each step allocates its output, launches, and drops its input.
pub fn temporaries(rig: &Rig, _: &str) -> Result<Outcome> {
    let (stream, add) = (&rig.stream, Add(rig.module.function("add")?));
    let values = words(1, LEN as u32);
    let expected = Vec::from_iter(values.iter().map(|word| word.wrapping_mul(BURST + 1)));
    let (weights, mut result) = (stream.upload(&values)?, stream.zeroed::<u32>(LEN)?);
    let pool = rig.context.pool().as_raw()?.context("it needs a pool")?;
    let (steps, bytes, on) = (BURST as usize, size_of::<[u32; LEN]>(), stream.as_raw());

    // A stream whose raw handle has been given out is asked about captures before each free.
    let unexposed = rig.context.new_stream()?;

    let mut contest = Contest::new(&mut result);
    contest.add("ours", |result| {
        let stream = &unexposed;
        let mut input = stream.upload(&weights)?;
        let time = each_of(steps, stream, || {
            (0..steps).try_for_each(|_| {
                // SAFETY: the launch writes every element.
                let mut output: Words = unsafe { stream.uninit(LEN) }?;
                add.ours(stream, (&mut output, &input, &weights))?;
                input = output;
                Ok(())
            })
        });
        stream.copy(result, &input)?;
        stream.synchronize()?;
        time
    });
    // SAFETY: each allocation has the bytes that are used, and is freed once, after its last use.
    contest.add("driver", |result| unsafe {
        let (mut input, weights) = (0, weights.as_raw());
        cu!(cuMemAllocFromPoolAsync(&mut input, bytes, pool, on))?;
        cu!(cuMemcpyDtoDAsync_v2(input, weights, bytes, on))?;
        let time = each_of(steps, stream, || {
            (0..steps).try_for_each(|_| {
                let mut output = 0;
                cu!(cuMemAllocFromPoolAsync(&mut output, bytes, pool, on))?;
                add.raw(stream, [output, input, weights])?;
                cu!(cuMemFreeAsync(std::mem::replace(&mut input, output), on))
            })
        });
        cu!(cuMemcpyDtoDAsync_v2(result.as_raw(), input, bytes, on))?;
        cu!(cuMemFreeAsync(input, on))?;
        raw::synchronize(stream).and(time)
    });
    contest.check(
        |result| Ok(stream.fill(result, 0)?),
        |result| calls::verify(stream, &*result, &expected),
    )?;
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}

/// Threads with a stream each, which share a module and weights that they only read.
pub fn threads(rig: &Rig, _: &str) -> Result<Outcome> {
    let (count, context) = (rig.size(16, 3), &rig.context);
    let (add, values) = (Add(rig.module.function("add")?), words(1, LEN as u32));
    let weights = rig.stream.upload(&values)?;
    rig.stream.synchronize()?;
    let (barrier, is_ours, is_over) = (
        Barrier::new(count + 1),
        AtomicBool::new(true),
        AtomicBool::new(false),
    );
    let set_up = |_| -> Result<_> {
        let stream = context.new_stream()?;
        Ok(([stream.zeroed(LEN)?, stream.zeroed(LEN)?], stream))
    };
    let workers = (0..count)
        .map(set_up)
        .collect::<Result<Vec<([Words; 2], _)>>>()?;

    // A worker that fails still keeps step with the others.
    let work = |([mut next, mut last], stream): ([Words; 2], Stream)| {
        let (guard, mut launches) = (context.make_current(), 0u32);
        let mut outcome = Ok(());
        loop {
            barrier.wait();
            if is_over.load(Ordering::Relaxed) {
                let expected =
                    Vec::from_iter(values.iter().map(|word| word.wrapping_mul(launches)));
                return guard
                    .map_err(Into::into)
                    .and(outcome)
                    .and_then(|()| calls::verify(&stream, &last, &expected));
            }
            let (is_ours, mut raw) = (
                is_ours.load(Ordering::Relaxed),
                [&next, &last, &weights].map(Words::as_raw),
            );
            outcome = outcome.and((0..BURST / 2).try_for_each(|_| {
                if is_ours {
                    add.ours(&stream, (&mut next, &last, &weights))?;
                    return add.ours(&stream, (&mut last, &next, &weights));
                }
                (0..2).try_for_each(|_| {
                    // SAFETY: two buffers are this stream's, and nothing writes the weights.
                    unsafe { add.raw(&stream, raw) }.map(|()| raw.swap(0, 1))
                })
            }));
            launches = launches.wrapping_add(BURST);
            barrier.wait();
            outcome = outcome.and(stream.synchronize().map_err(Into::into));
            barrier.wait();
        }
    };
    let turn = |ours: bool| {
        is_ours.store(ours, Ordering::Relaxed);
        let time = wall(1, || {
            barrier.wait();
            barrier.wait();
            Ok(())
        });
        barrier.wait();
        Ok(time? / (count as f64 * f64::from(BURST)))
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter(workers.into_iter().map(|state| scope.spawn(|| work(state))));
        let mut nothing = ();
        let mut contest = Contest::new(&mut nothing);
        contest.add("ours", |()| turn(true));
        contest.add("driver", |()| turn(false));
        let times = contest.run(rig.rounds(3.0, 101));
        is_over.store(true, Ordering::Relaxed);
        barrier.wait();
        for worker in workers {
            worker.join().map_err(|_| anyhow!("a thread panicked"))??;
        }
        Ok(times?.into())
    })
}
