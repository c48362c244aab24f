//! A decode step, while other threads swap pages of the same cache out and in.

use std::ops::Range;
use std::sync::Barrier;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use cuda_safe::sys::CUmemcpyFlags;
use cuda_safe::{CopyBatch, Graph, LaunchConfig, Partial, SharedBuffer, Stream};

use super::Outcome;
use crate::contest::{Contest, wall};
use crate::raw::{self, RawGraph, cu, parameter};
use crate::rig::{Rig, mix};

/// A way to do the step.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// Through the library.
    Ours,
    /// With the driver's batch call, and these flags.
    Batch(u32),
    /// With a driver's call for each page.
    Loop,
}

/// The pages that one thread moves.
struct Swap {
    /// Its stream.
    stream: Stream,
    /// Where they go.
    dst: SharedBuffer<u32>,
    /// Where they are.
    src: SharedBuffer<u32>,
    /// The elements of each, on both sides.
    pages: Vec<[Range<usize>; 2]>,
}

impl Swap {
    /// Builds the list and queues the copies.
    fn queue(&self, way: Way) -> Result<()> {
        if way == Way::Ours {
            let mut batch = CopyBatch::new();
            for [to, from] in self.pages.iter().cloned() {
                batch.push(self.dst.region_mut(to)?, self.src.region(from)?)?;
            }
            return Ok(self.stream.copy_batch(&batch)?);
        }
        let (dst, src, bytes) = (
            self.dst.as_raw(),
            self.src.as_raw(),
            4 * self.pages[0][0].len(),
        );
        let mut pairs = (self.pages.iter())
            .map(|[to, from]| (dst + 4 * to.start as u64, src + 4 * from.start as u64));
        // SAFETY: the pages are distinct, nothing else in the step uses them, and each step is waited for.
        unsafe {
            let Way::Batch(flags) = way else {
                return pairs.try_for_each(|(to, from)| {
                    cu!(cuMemcpyAsync(to, from, bytes, self.stream.as_raw()))
                });
            };
            let (dsts, srcs) = pairs.unzip();
            raw::copy_batch(&self.stream, dsts, srcs, bytes, flags)
        }
    }
}

/// The kernels of a step, which each side has captured once.
struct Decode {
    /// The driver's graph. It comes first, since ours keeps the memory and the kernel of both.
    theirs: RawGraph,
    /// Ours, which was given the whole cache.
    ours: Graph,
    /// Their stream.
    stream: Stream,
    /// How many kernels there are.
    layers: u32,
    /// The whole cache.
    cache: SharedBuffer<u32>,
    /// The pages that they use. The first is written.
    pages: Vec<Range<usize>>,
}

impl Decode {
    /// Captures the layers, each of which reads weights of zeros, and finds its pages in a table.
    fn capture(rig: &Rig, cache: SharedBuffer<u32>, pages: Vec<Range<usize>>) -> Result<Self> {
        let (stream, kernel) = (rig.context.new_stream()?, rig.module.function("decode")?);
        let config = LaunchConfig::new(rig.size(1056, 1), rig.size(256, 32));
        let (layers, len) = (rig.size(32, 2), rig.size(17 << 20, 8));
        let (count, words) = (pages.len() as u32, pages[0].len() as u32);
        let weights = stream.zeroed::<[u32; 4]>(len)?;
        let numbers = pages.iter().map(|page| page.start as u32 / words);
        let table = stream.upload(&Vec::from_iter(numbers))?;

        let (ours, ()) = stream.capture(|_| {
            (0..layers).try_for_each(|_| {
                let args = (cache.region_mut(..)?, &table, count, words, &weights, len);
                // SAFETY: these are the kernel's parameters, and the table has pages of the cache.
                unsafe { stream.launch(&kernel, config, args) }
            })
        })?;
        let addresses = [cache.as_raw(), table.as_raw(), weights.as_raw()];
        let args = [
            parameter(&addresses[0]),
            parameter(&addresses[1]),
            parameter(&count),
            parameter(&words),
            parameter(&addresses[2]),
            parameter(&len),
        ];
        // SAFETY: as above, and nothing else in a step uses those pages.
        let theirs = unsafe {
            RawGraph::capture(&stream, || {
                (0..layers).try_for_each(|_| raw::launch(&stream, &kernel, config, args))
            })
        }?;
        Ok(Self {
            theirs,
            ours,
            stream,
            layers,
            cache,
            pages,
        })
    }

    /// Queues a replay. Ours lists its pages anew, as a server must whose requests change.
    fn queue(&self, way: Way) -> Result<()> {
        if way != Way::Ours {
            return self.theirs.launch(&self.stream);
        }
        let touched = Partial::new(self.cache.region_mut(..)?)
            .reads(self.pages[1..].iter().cloned())?
            .writes(self.pages.first().cloned())?;
        // SAFETY: the kernel reads the pages of the table, and writes the first.
        Ok(unsafe { self.stream.replay_partial(&self.ours, &[touched]) }?)
    }
}

/// With pages of 32 KiB.
pub fn small(rig: &Rig, _: &str) -> Result<Outcome> {
    measure(rig, rig.size(8 << 10, 8))
}

/// With pages of 2 MiB.
pub fn large(rig: &Rig, _: &str) -> Result<Outcome> {
    measure(rig, rig.size(512 << 10, 64))
}

/// Times a step with pages of so many words.
fn measure(rig: &Rig, words: usize) -> Result<Outcome> {
    let (context, stream, count) = (&rig.context, &rig.stream, rig.size(32 << 20, 256) / words);
    let values = Vec::from_iter((0..3 * count * words).map(|at| mix(at as u64) as u32));
    let cache = stream.upload(&values)?.into_shared();
    let pool = context.zeroed_pinned::<u32>(values.len())?.into_shared();
    stream.copy(pool.region_mut(..)?, &cache)?;
    // A third of the cache is swapped out, a third swapped in, and a third used by the step.
    let [of_cache, of_pool] = [1, 2].map(|seed| {
        let mut pages = Vec::from_iter((0..3 * count).map(|page| page * words..(page + 1) * words));
        pages.sort_by_key(|page| mix(seed + page.start as u64));
        pages
    });
    let swap = |dst: (&SharedBuffer<u32>, &[Range<usize>]),
                src: (&SharedBuffer<u32>, &[Range<usize>])| {
        context.new_stream().map(|stream| Swap {
            stream,
            dst: dst.0.clone(),
            src: src.0.clone(),
            pages: (dst.1.iter().zip(src.1).take(count))
                .map(|(to, from)| [to.clone(), from.clone()])
                .collect(),
        })
    };
    let swaps = [
        swap((&pool, &of_pool), (&cache, &of_cache))?,
        swap((&cache, &of_cache[count..]), (&pool, &of_pool[count..]))?,
    ];
    let decode = Decode::capture(rig, cache.clone(), of_cache[2 * count..].to_vec())?;
    context.synchronize()?;

    let step = |way: Way| {
        let start = Barrier::new(3);
        thread::scope(|scope| {
            let swapping = swaps.each_ref().map(|swap| {
                scope.spawn(|| {
                    let current = context.make_current();
                    start.wait();
                    let _current = current?;
                    swap.queue(way)
                        .and_then(|()| Ok(swap.stream.synchronize()?))
                })
            });
            let mut swapping = swapping.into_iter();
            start.wait();
            wall(1, || {
                decode.queue(way)?;
                decode.stream.synchronize()?;
                swapping.try_for_each(|thread| {
                    thread.join().map_err(|_| anyhow!("a thread panicked"))?
                })
            })
        })
    };
    let mut nothing = ();
    let mut contest = Contest::new(&mut nothing);
    let overlap = CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0;
    let by_hand = [
        ("driver_batch", Way::Batch(0)),
        ("driver_overlap", Way::Batch(overlap)),
        ("driver_loop", Way::Loop),
    ];
    for (name, way) in [("ours", Way::Ours)].into_iter().chain(by_hand) {
        contest.add(name, move |()| step(way));
    }
    let written = decode.pages[0].start;
    let moved = || {
        swaps
            .iter()
            .flat_map(|swap| swap.pages.iter().map(move |pages| (swap, pages)))
    };
    contest.check(
        |()| {
            moved()
                .try_for_each(|(swap, [to, _])| stream.fill(swap.dst.region_mut(to.clone())?, 0))?;
            stream.fill(cache.region_mut(written..=written)?, 0)?;
            Ok(stream.synchronize()?)
        },
        |()| {
            let found = [stream.download(&pool)?, stream.download(&cache)?];
            let arrived = |(swap, found): (&Swap, &Vec<u32>)| {
                (swap.pages.iter().cloned()).all(|[to, from]| found[to] == values[from])
            };
            let read = decode.pages[1..].iter().map(|page| values[page.start]);
            let sum = read.fold(0, u32::wrapping_add).wrapping_mul(decode.layers);
            ensure!(
                swaps.iter().zip(&found).all(arrived) && found[1][written] == sum,
                "the result is wrong"
            );
            Ok(())
        },
    )?;
    contest.add("decode_alone", |()| {
        wall(1, || {
            decode
                .queue(Way::Loop)
                .and_then(|()| raw::synchronize(&decode.stream))
        })
    });
    let mut times = contest.run(rig.rounds(1.5, 15))?;
    let best = by_hand
        .map(|(name, _)| times[name])
        .into_iter()
        .fold(f64::MAX, f64::min);
    times.insert("driver", best);
    Ok(times.into())
}
