//! What is left of a capture's memory once its graph is gone.

use crate::common::{Gpu, eventually};
use crate::rig::{LEN, Rig};
use cuda_safe::{Context, Device, DeviceBuffer, GraphPool, Result, Stream};
use cuda_safe_tests::{TestResult, count, is_simulated, rng, sim, tests};

tests![
    a_result_holds_only_the_pages_that_it_lies_in.exclusive(),
    so_does_one_from_the_pool.sim_only(),
    giving_a_result_its_own_pages_takes_no_more_memory.sim_only(),
    results_keep_their_bytes_whatever_had_their_pages,
    a_pool_has_no_more_mappings_after_many_captures.sim_only(),
];

const MIB: usize = 1 << 20;

fn uninit(stream: &Stream, bytes: usize) -> Result<DeviceBuffer<u8>> {
    // SAFETY: the tests read only what they have written.
    unsafe { stream.uninit(bytes) }
}

/// Returns the GPU's free memory, with none idle in the pool.
fn free_memory(context: &Context) -> Result<usize> {
    context.synchronize()?;
    context.pool().trim()?;
    context.free_memory()
}

/// Returns the result of a graph that has run and been dropped. `before` allocates first, and what it returns is alive
/// meanwhile.
fn result_of<T>(
    stream: &Stream,
    bytes: usize,
    before: impl FnOnce() -> Result<T>,
) -> Result<DeviceBuffer<u8>> {
    let (graph, result) = stream.capture(|_| {
        let _live = before()?;
        let mut result = stream.zeroed::<u8>(bytes)?;
        stream
            .fill(result.region_mut(bytes - 1..)?, 7)
            .map(|()| result)
    })?;
    stream.replay(&graph).and_then(|()| stream.synchronize())?;
    assert_eq!(stream.download(result.region(bytes - 2..)?)?, [0, 7]);
    Ok(result)
}

fn a_result_holds_only_the_pages_that_it_lies_in() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let zeroed = |mib: usize| stream.zeroed::<u8>(mib * MIB);
    // The driver's own memory for graphs and for a pool must not count.
    let _first = result_of(&stream, 4, || Ok(()))?;
    let slack = if is_simulated() { 0 } else { 4 };
    let check = |mib: usize, result: &dyn Fn() -> Result<DeviceBuffer<u8>>| {
        let (free, result) = (free_memory(&context)?, result()?);
        eventually(|| free_memory(&context).is_ok_and(|now| now + (mib + slack) * MIB >= free));
        assert_eq!(stream.download(result.region(result.len() - 1..)?)?, [7]);
        TestResult::Ok(())
    };
    check(2, &|| result_of(&stream, 4, || zeroed(64)))?;
    check(10, &|| {
        result_of(&stream, 9 * MIB, || zeroed(128).map(drop))
    })?;
    // It lies in the middle of one mapping.
    check(10, &|| {
        result_of(&stream, 9 * MIB, || {
            zeroed(512)
                .map(drop)
                .and_then(|()| zeroed(32))
                .and_then(|first| Ok((first, zeroed(11)?)))
        })
    })?;
    // Its place was first that of a buffer with a segment of its own.
    check(4, &|| {
        result_of(&stream, 3 * MIB, || {
            zeroed(128).map(drop).and_then(|()| zeroed(8).map(drop))
        })
    })
}

fn so_does_one_from_the_pool() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let peer = Device::get(1)?.primary_context()?;
    peer.enable_peer_access(&context)?;
    for bytes in [4, 9 * MIB, 127 * MIB] {
        let _result = result_of(&stream, bytes, || stream.zeroed::<u8>(128 * MIB).map(drop))?;
        context.synchronize()?;
        assert!(context.pool().usage()?.used() < bytes + 2 * MIB);
    }
    Ok(())
}

fn giving_a_result_its_own_pages_takes_no_more_memory() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let free = free_memory(&context)?;
    let _all = stream.capture(|_| {
        drop(uninit(&stream, 128 * MIB)?);
        drop(uninit(&stream, 160 * MIB)?);
        (0..8)
            .map(|_| uninit(&stream, 18 * MIB))
            .collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(free - free_memory(&context)?, 160 * MIB);
    Ok(())
}

fn results_keep_their_bytes_whatever_had_their_pages() -> TestResult {
    let (rig, mut rng) = (Rig::primary()?, rng());
    let (stream, ones) = (&rig.gpu.stream, rig.gpu.stream.upload(&[1u32; LEN])?);
    for _ in 0..count(20, 20) {
        let (graph, mut results) = stream.capture(|_| {
            let mut live = Vec::new();
            for value in 2..14 {
                // SAFETY: only its two ends are read, after they have been written.
                let mut new = unsafe {
                    stream.uninit::<u32>(2 * LEN + (rng.usize(..24 * MIB) >> rng.u8(..6)))
                }?;
                stream.copy(new.region_mut(..LEN)?, &ones)?;
                stream.fill(new.region_mut(new.len() - LEN..)?, value)?;
                live.retain(|_| rng.u8(..3) > 0);
                live.push((new, value));
            }
            Ok::<_, cuda_safe::Error>(live)
        })?;
        stream.replay(&graph)?;
        drop(graph);
        rng.shuffle(&mut results);
        for (result, value) in results {
            assert_eq!(stream.download(result.region(..LEN)?)?, [1; LEN]);
            assert_eq!(
                stream.download(result.region(result.len() - LEN..)?)?,
                [value; LEN]
            );
        }
    }
    Ok(())
}

fn a_pool_has_no_more_mappings_after_many_captures() -> TestResult {
    let (stream, pool, mut rng) = (Gpu::primary()?.stream, GraphPool::new(), rng());
    let capture = |sizes: [usize; 3]| {
        stream.capture(|capture| {
            capture.share_temporaries(&pool);
            let [first, second, third] = sizes.map(|mib| move |stream| uninit(stream, mib * MIB));
            let (first, _second) = (first(&stream)?, second(&stream)?);
            drop(first);
            third(&stream).map(drop)
        })
    };
    for _ in 0..count(1000, 0) {
        capture([(); 3].map(|()| rng.usize(1..=32)))?;
        // Each mapping has a page or more of its own.
        let mappings = sim().count("cuMemMap") - sim().count("cuMemUnmap");
        assert!(mappings as usize <= pool.size() / (2 * MIB));
    }
    assert!(pool.size() <= 80 * MIB, "{pool:?}");
    Ok(())
}
