//! The limits on idle memory, and sizes that keep rising.

use super::server::{Calls, assert_flat, server};
use super::{MIB, reserve};
use crate::common::{Gpu, block_on};
use cuda_safe::{Device, Result, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};

tests![
    a_new_limit_holds_at_once,
    a_trim_gives_back_what_a_mere_query_has_seen_freed,
    the_limit_holds_after_every_kind_of_wait.exclusive(),
    a_limit_is_no_reason_to_wait_for_another_stream.sim_only(),
    a_loop_within_the_limit_never_asks_about_it.sim_only(),
    the_contexts_of_a_gpu_share_the_default_limit
        .sim_only()
        .env("CUDA_SIM_MEMORY", "1G"),
    rising_sizes_of_device_memory_stay_within_the_limit.isolated(),
    rising_sizes_of_pinned_memory_reuse_their_blocks,
    rising_sizes_of_pinned_memory_stay_within_the_limit.isolated(),
    a_stalled_streams_pinned_blocks_hide_no_idle_one.isolated(),
];

const LIMIT: usize = 32 * MIB;

fn reserved(gpu: &Gpu) -> Result<usize> {
    Ok(gpu.context.pool().usage()?.reserved())
}

fn a_new_limit_holds_at_once() -> TestResult {
    let gpu = server()?;
    drop(reserve(&gpu.stream, 512 * MIB)?);
    gpu.stream.synchronize()?;
    assert!(reserved(&gpu)? >= 512 * MIB);
    gpu.context.pool().set_limit(LIMIT)?;
    assert!(reserved(&gpu)? <= LIMIT);
    Ok(())
}

fn poll_until_done(stream: &Stream) -> Result<()> {
    while !stream.is_done()? {}
    Ok(())
}

fn a_trim_gives_back_what_a_mere_query_has_seen_freed() -> TestResult {
    let gpu = server()?;
    let queries: [fn(&Stream) -> Result<()>; 2] = [poll_until_done, |stream| {
        let event = stream.record_event()?;
        while !event.is_done()? {}
        Ok(())
    }];
    for query in queries {
        drop(reserve(&gpu.stream, 64 * MIB)?);
        query(&gpu.stream)?;
        gpu.context.pool().trim()?;
        assert_eq!(reserved(&gpu)?, 0);
    }
    Ok(())
}

fn the_limit_holds_after_every_kind_of_wait() -> TestResult {
    let gpu = server()?;
    gpu.context.pool().set_limit(LIMIT)?;
    let waits: [fn(&Stream) -> Result<()>; 5] = [
        poll_until_done,
        Stream::synchronize,
        |stream| stream.record_event()?.synchronize(),
        |stream| block_on(stream.completion()),
        |stream| {
            let mut pinned = stream.context().zeroed_pinned::<u8>(1)?;
            stream.fill(&mut pinned, 1)?;
            pinned.read().map(drop)
        },
    ];
    for (index, wait) in waits.into_iter().enumerate() {
        // The free goes on its one user, on a stream for frees, and on a user that is not waited for again.
        for users in 1..=3 {
            let (other, mut buffer) = (gpu.context.new_stream()?, reserve(&gpu.stream, 512 * MIB)?);
            gpu.stream.fill(buffer.region_mut(..4)?, 1)?;
            if users > 1 {
                other.fill(buffer.region_mut(4..8)?, 2)?;
                gpu.stream.fill(buffer.region_mut(..4)?, 3)?;
            }
            if users == 3 {
                gpu.context.synchronize()?;
            }
            drop(buffer);
            if users < 3 {
                wait(&gpu.stream)?;
            }
            wait(&other)?;
            let held = reserved(&gpu)?;
            assert!(
                held <= LIMIT,
                "{held} bytes after wait {index}, case {users}"
            );
        }
    }
    Ok(())
}

fn a_limit_is_no_reason_to_wait_for_another_stream() -> TestResult {
    let gpu = server()?;
    let idle = gpu.context.new_stream()?;
    gpu.context.pool().set_limit(LIMIT)?;
    sim().pause();
    drop(gpu.stream.zeroed::<u8>(2 * LIMIT)?);
    sim().reset_calls();
    idle.synchronize()?;
    assert_eq!(sim().blocking_calls(), 0);
    sim().resume();
    gpu.stream.synchronize()?;
    assert!(reserved(&gpu)? <= LIMIT);
    Ok(())
}

fn a_loop_within_the_limit_never_asks_about_it() -> TestResult {
    let gpu = server()?;
    for round in 0..100 {
        if round == 1 {
            sim().reset_calls();
        }
        drop(reserve(&gpu.stream, MIB)?);
        gpu.stream.synchronize()?;
    }
    assert_eq!(sim().count("cuMemPoolGetAttribute"), 0);
    Ok(())
}

fn the_contexts_of_a_gpu_share_the_default_limit() -> TestResult {
    let all = [(); 4].map(|()| Gpu::new(Device::get(0)?.create_context()?));
    let all = all.into_iter().collect::<Result<Vec<_>>>()?;
    let elsewhere = Gpu::new(Device::get(1)?.create_context()?)?;
    for _ in 0..2 {
        for gpu in [&elsewhere].into_iter().chain(&all) {
            let buffers = [(); 4].map(|()| reserve(&gpu.stream, 60 * MIB));
            buffers.into_iter().try_for_each(|it| it.map(drop))?;
            gpu.stream.synchronize()?;
            assert_eq!(
                reserved(gpu)?,
                240 * MIB,
                "the one at work keeps its memory"
            );
            let together = all.iter().map(reserved).sum::<Result<usize>>()?;
            assert!(together <= 256 * MIB, "they keep {together} bytes");
        }
    }
    assert_eq!(reserved(&elsewhere)?, 240 * MIB);
    Ok(())
}

fn rising_sizes_of_device_memory_stay_within_the_limit() -> TestResult {
    assert_flat(20, Calls::ButPolling, |gpu, requests| {
        gpu.context.pool().set_limit(LIMIT)?;
        for request in 0..requests {
            drop(reserve(&gpu.stream, 2 * LIMIT + request * MIB)?);
            gpu.stream.synchronize()?;
            assert!(reserved(gpu)? <= LIMIT);
        }
        Ok(())
    })
}

fn rising_sizes_of_pinned_memory_reuse_their_blocks() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    for step in 0..12 {
        drop(context.zeroed_pinned::<u8>(64 * MIB + step * 8192)?);
    }
    assert!(context.pinned_pool().kept() <= (64 + 72) * MIB);
    assert!(!is_simulated() || sim().count("cuMemHostRegister_v2") <= 2);
    Ok(())
}

fn rising_sizes_of_pinned_memory_stay_within_the_limit() -> TestResult {
    assert_flat(20, Calls::ButPolling, |gpu, requests| {
        let pool = gpu.context.pinned_pool();
        pool.set_limit(2 * MIB)?;
        for request in 1..=requests {
            drop(gpu.context.zeroed_pinned::<u8>(request * 8192)?);
        }
        crate::common::eventually(|| pool.kept() <= 2 * MIB);
        Ok(())
    })
}

fn a_stalled_streams_pinned_blocks_hide_no_idle_one() -> TestResult {
    let gpu = server()?;
    let (context, ones) = (&gpu.context, gpu.stream.upload(&[1u8; 4096])?);
    let stuck = (0..40).map(|_| context.zeroed_pinned::<u8>(4096));
    let mut stuck = stuck.collect::<Result<Vec<_>>>()?;
    let gate = crate::common::Gate::on(&gpu.stream)?;
    (stuck.iter_mut()).try_for_each(|pinned| gpu.stream.copy(pinned, &ones))?;
    drop(stuck);
    let quick = context.new_stream()?;
    for _ in 0..500 {
        quick.copy(&mut context.zeroed_pinned::<u8>(4096)?, &ones)?;
        quick.synchronize()?;
    }
    let blocks = context.pinned_pool().kept() / 4096;
    drop(gate);
    assert!(blocks <= 120, "there are {blocks} blocks");
    Ok(())
}
