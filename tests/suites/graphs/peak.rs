//! How much memory a graph's temporaries take, and the remapping that keeps that low.

use crate::common::{Gate, Gpu, assert_refused, drops_are_over, eventually};
use crate::rig::{LEN, Rig};
use cuda_safe::{Capture, Device, DeviceBuffer, GraphPool, Result, Stream};
use cuda_safe_tests::{TestResult, count, is_simulated, rng, sim, tests};

tests![
    a_graph_takes_little_more_than_its_code,
    so_does_one_of_random_code,
    and_one_of_many_buffers_that_end_just_inside_a_page,
    a_copy_through_a_temporary_does_not_wait_for_its_own_source,
    a_pool_serves_one_open_capture_at_a_time,
    remapped_memory_waits_for_its_last_user_on_another_stream,
    graphs_with_the_same_memory_at_other_addresses_take_turns,
    an_output_keeps_its_memory_to_itself,
    an_update_does_not_wait_to_unmap.isolated(),
    another_gpu_with_peer_access_reaches_large_temporaries.sim_only(),
];

const MIB: usize = 1 << 20;

/// Runs code that allocates, and keeps the most bytes that it has had at once.
struct Tally<'a> {
    stream: &'a Stream,
    peak: usize,
}

impl Tally<'_> {
    const UNIT: usize = 2 * MIB;

    /// Allocates so many units, while `live` are.
    fn step(&mut self, units: usize, live: &[&DeviceBuffer<u8>]) -> Result<DeviceBuffer<u8>> {
        // SAFETY: it is never read.
        let mut new = unsafe { self.stream.uninit(units * Self::UNIT) }?;
        self.stream.fill(new.region_mut(..4)?, 1)?;
        self.peak = self
            .peak
            .max(new.len() + live.iter().map(|buffer| buffer.len()).sum::<usize>());
        Ok(new)
    }

    /// Layers of attention and a gated feed-forward network, and then the logits.
    fn transformer(&mut self, scores: usize, logits: usize) -> Result<DeviceBuffer<u8>> {
        let mut x = self.step(2, &[])?;
        for _ in 0..8 {
            let normed = self.step(2, &[&x])?;
            let qkv = self.step(6, &[&x, &normed])?;
            drop(normed);
            let weights = self.step(scores, &[&x, &qkv])?;
            let mixed = self.step(2, &[&x, &qkv, &weights])?;
            drop((qkv, weights));
            x = self.step(2, &[&x, &mixed])?;
            drop(mixed);
            let gate = self.step(7, &[&x])?;
            let up = self.step(7, &[&x, &gate])?;
            let both = self.step(7, &[&x, &gate, &up])?;
            drop((gate, up));
            x = self.step(2, &[&x, &both])?;
        }
        self.step(logits, &[&x])
    }

    /// Each result is made from the one before.
    fn chain(&mut self, sizes: impl IntoIterator<Item = usize>) -> Result<DeviceBuffer<u8>> {
        let first = self.step(1, &[])?;
        (sizes.into_iter()).try_fold(first, |last, units| self.step(units, &[&last]))
    }
}

/// Returns the memory of a program's graph, over the most that the program has at once.
fn overhead(program: impl FnOnce(&mut Tally<'_>) -> Result<DeviceBuffer<u8>>) -> Result<f64> {
    let (
        Gpu {
            stream, context, ..
        },
        pool,
    ) = (Gpu::primary()?, GraphPool::new());
    let (mut tally, free) = (
        Tally {
            stream: &stream,
            peak: 0,
        },
        context.free_memory()?,
    );
    let (graph, ()) = stream.capture(|capture| {
        capture.share_temporaries(&pool);
        program(&mut tally).map(drop)
    })?;
    stream.replay(&graph)?;
    // On a GPU, other processes change what is free.
    assert!(!is_simulated() || (free - context.free_memory()?).abs_diff(pool.size()) <= 32 * MIB);
    stream.synchronize()?;
    Ok(pool.size() as f64 / tally.peak as f64)
}

fn a_graph_takes_little_more_than_its_code() -> TestResult {
    let all = [
        ("equal layers", overhead(|tally| tally.chain([16; 100]))?),
        (
            "a classifier",
            overhead(|tally| tally.chain([64, 64, 32, 32, 16, 16, 8, 8, 4, 1]))?,
        ),
        ("a prefill", overhead(|tally| tally.transformer(64, 16))?),
        ("a decode step", overhead(|tally| tally.transformer(1, 8))?),
        (
            "a large vocabulary",
            overhead(|tally| tally.transformer(1, 64))?,
        ),
        (
            "a generator",
            overhead(|tally| tally.chain([2, 2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 64, 3]))?,
        ),
        ("ever larger", overhead(|tally| tally.chain(1..40))?),
    ];
    println!("{all:.3?}");
    assert!(all.iter().all(|(_, ratio)| *ratio <= 1.25), "{all:?}");
    Ok(())
}

fn so_does_one_of_random_code() -> TestResult {
    let mut rng = rng();
    for _ in 0..count(10, 20) {
        let ratio = overhead(|tally| {
            let mut live = Vec::new();
            for _ in 0..60 {
                // SAFETY: it is never read.
                live.push(unsafe {
                    tally
                        .stream
                        .uninit::<u8>(rng.usize(1..64 * MIB) >> rng.u8(..4))
                }?);
                tally.peak = tally.peak.max(live.iter().map(DeviceBuffer::len).sum());
                live.retain(|_| rng.u8(..4) > 0);
            }
            tally.stream.zeroed(0)
        })?;
        assert!(ratio <= 1.25, "{ratio}");
    }
    Ok(())
}

fn and_one_of_many_buffers_that_end_just_inside_a_page() -> TestResult {
    for sizes in [[2, 2], [4, 4], [8, 8], [6, 6], [2, 5], [3, 9]] {
        let ratio = overhead(|tally| {
            let sizes = sizes.into_iter().cycle().take(100);
            // SAFETY: they are never read.
            let each = |halves| unsafe { tally.stream.uninit::<u8>(halves * MIB / 2 + 512) };
            let live = sizes.map(each).collect::<Result<Vec<_>>>()?;
            tally.peak = live.iter().map(DeviceBuffer::len).sum();
            tally.stream.zeroed(0)
        })?;
        assert!(ratio <= 1.25, "{sizes:?}: {ratio}");
    }
    Ok(())
}

/// The copy's temporary is cut from the source's segment, or made of that segment's free pages.
fn a_copy_through_a_temporary_does_not_wait_for_its_own_source() -> TestResult {
    let stream = Gpu::primary()?.stream;
    for (side, earlier) in [(64, 2 * 64 * 64), (1024, 3 * MIB / 2)] {
        let input = stream.upload(&Vec::from_iter(0..(side * side) as u32))?;
        let mut array = stream.zeroed_array::<u32, 2>([side, side])?;
        let (graph, ()) = stream.capture(|_| {
            drop(stream.zeroed::<u32>(earlier)?);
            let source = stream.upload(&input)?;
            stream.copy(&mut array, source.view([side, side])?.permute([1, 0])?)
        })?;
        stream.replay(&graph)?;
        let turned = (0..side * side).map(|at| (at % side * side + at / side) as u32);
        assert!(stream.download(&array)?.into_iter().eq(turned));
    }
    Ok(())
}

fn a_pool_serves_one_open_capture_at_a_time() -> TestResult {
    let ([first, second], pool) = (Rig::primary()?.streams()?, GraphPool::new());
    let (one, other) = (first.begin_capture()?, second.begin_capture()?);
    one.share_temporaries(&pool);
    other.share_temporaries(&pool);
    drop(first.zeroed::<u32>(LEN)?);
    assert_refused(second.zeroed::<u32>(LEN), &["another open capture"]);
    let (size, _graph) = (pool.size(), one.end()?);
    drop(second.zeroed::<u32>(LEN)?);
    second.replay(&other.end()?)?;
    assert_eq!(pool.size(), size);
    Ok(())
}

/// Allocates so many MiB. Only the first `LEN` elements are ever read, after they have been written.
fn large(stream: &Stream, mib: usize) -> Result<DeviceBuffer<u32>> {
    // SAFETY: as above.
    unsafe { stream.uninit(mib * MIB / 4) }
}

fn remapped_memory_waits_for_its_last_user_on_another_stream() -> TestResult {
    let (rig, pool) = (Rig::primary()?, GraphPool::new());
    let ([first, second, third], mut seen) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let (graph, ()) = first.capture(|capture| {
        capture.share_temporaries(&pool);
        capture
            .add_stream(&second)
            .and(capture.add_stream(&third))?;
        let mut early = large(&first, 4)?;
        first.fill(early.region_mut(..LEN)?, 1)?;
        rig.slow_copy(&second, &mut seen, early.region(..LEN)?)?;
        let address = early.as_raw();
        drop(early);
        let mut late = large(&first, 6)?;
        assert_ne!(late.as_raw(), address);
        third.fill(late.region_mut(..LEN)?, 2)
    })?;
    assert_eq!(pool.size(), 6 * MIB);
    first.replay(&graph)?;
    assert_eq!(first.download(&seen)?, [1; LEN]);
    Ok(())
}

fn graphs_with_the_same_memory_at_other_addresses_take_turns() -> TestResult {
    let (rig, pool) = (Rig::primary()?, GraphPool::new());
    let streams: [_; 3] = rig.streams()?;
    // The last one is cut from what the second has mapped, and so never names the first one's addresses.
    let graphs = streams.iter().zip([4, 6, 5]).map(|(stream, mib)| {
        let mut seen = stream.zeroed::<u32>(LEN)?;
        let (graph, ()) = stream.capture(|capture| {
            capture.share_temporaries(&pool);
            let mut scratch = large(stream, mib)?;
            stream.fill(scratch.region_mut(..LEN)?, mib as u32)?;
            rig.slow_copy(stream, &mut seen, scratch.region(..LEN)?)
        })?;
        Ok((graph, seen))
    });
    let graphs = graphs.collect::<Result<Vec<_>>>()?;
    assert_eq!(pool.size(), 6 * MIB);
    rig.context().synchronize()?;
    streams[0].replay(&graphs[0].0)?;
    let replay = || streams[2].replay(&graphs[2].0);
    match is_simulated() {
        true => assert_eq!(crate::rig::cost(replay)?.waits, 1),
        false => replay()?,
    }
    assert_eq!(streams[1].download(&graphs[0].1)?, [4; LEN]);
    assert_eq!(streams[1].download(&graphs[2].1)?, [5; LEN]);
    Ok(())
}

fn an_output_keeps_its_memory_to_itself() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (graph, [kept, mut remapped]) = stream.capture(|_| {
        drop(large(&stream, 8)?);
        let mut kept = large(&stream, 3)?;
        stream.fill(&mut kept, 1)?;
        let mut remapped = large(&stream, 10)?;
        stream.fill(&mut remapped, 2).map(|()| [kept, remapped])
    })?;
    assert!(stream.download(&remapped)?.iter().all(|&word| word == 0));
    stream.replay(&graph)?;
    drop(graph);
    stream.fill(&mut remapped, 3)?;
    assert!(stream.download(&kept)?.iter().all(|&word| word == 1));
    drop(kept);
    assert!(stream.download(&remapped)?.iter().all(|&word| word == 3));
    Ok(())
}

fn an_update_does_not_wait_to_unmap() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut seen = stream.zeroed::<u32>(LEN)?;
    let mut work = |value| {
        let mut scratch = large(&stream, 4)?;
        stream.fill(scratch.region_mut(..LEN)?, value)?;
        stream.copy(&mut seen, scratch.region(..LEN)?)
    };
    let (mut graph, ()) = stream.capture(|_| work(1))?;
    stream.replay(&graph).and_then(|()| stream.synchronize())?;
    let gate = Gate::on(&stream)?;
    stream.replay(&graph)?;
    let capture = stream.begin_capture()?;
    work(2)?;
    graph.update(capture)?;
    drop(gate);
    assert_eq!(stream.download(&seen)?, [1; LEN]);
    eventually(|| {
        !is_simulated() || (sim().leaks()["reserved addresses"] == 1 && drops_are_over())
    });
    Ok(())
}

fn another_gpu_with_peer_access_reaches_large_temporaries() -> TestResult {
    let (near, far) = (
        Gpu::primary()?.stream,
        Rig::new(Gpu::new(Device::get(1)?.primary_context()?)?)?,
    );
    let pool = GraphPool::new();
    let through_the_pool = |capture: &Capture| {
        capture.share_temporaries(&pool);
        large(&near, 4).map(|temporary| temporary.as_raw())
    };
    let (_, virtual_address) = near.capture(through_the_pool)?;
    far.context().enable_peer_access(near.context())?;
    assert_ne!(near.capture(through_the_pool)?.1, virtual_address);

    let (graph, output) = near.capture(|_| {
        let mut output = large(&near, 4)?;
        near.fill(output.region_mut(..LEN)?, 7).map(|()| output)
    })?;
    near.replay(&graph)?;
    let mut seen = far.gpu.stream.zeroed::<u32>(LEN)?;
    far.slow_copy(&far.gpu.stream, &mut seen, output.region(..LEN)?)?;
    assert_eq!(near.download(&seen)?, [7; LEN]);
    Ok(())
}
