//! A stream for each request, one at a time and in bursts behind a busy GPU.

use super::server::{Busy, Calls, alive, assert_flat};
use crate::common::{block_on, poll_once, threads_named};
use cuda_safe::{CopyBatch, DeviceBuffer};
use cuda_safe_tests::{TestResult, is_simulated, tests};

// Each counts the threads of its process.
tests![
    requests_that_are_awaited_in_turn_share_a_thread.isolated(),
    a_burst_of_awaited_requests_takes_few_threads.isolated(),
    a_burst_of_awaited_guards_takes_one_thread.isolated(),
    requests_that_are_dropped_stream_first_keep_few_streams.isolated(),
    pinned_buffers_behind_a_busy_gpu_cost_the_same_each.isolated(),
    batches_behind_a_busy_gpu_hold_little_pinned_memory.isolated(),
    the_drops_of_many_streams_callbacks_share_few_threads.isolated(),
    adopted_buffers_of_many_streams_share_few_threads.isolated(),
];

const REQUESTS: usize = 50;
const LEN: usize = 16;

#[track_caller]
fn assert_threads(most: usize) {
    let threads = threads_named("cuda-safe-");
    assert!(threads <= most, "there are {threads} threads");
}

fn requests_that_are_awaited_in_turn_share_a_thread() -> TestResult {
    assert_flat(REQUESTS, Calls::ButPolling, |gpu, requests| {
        for request in 0..requests {
            let stream = gpu.context.new_stream()?;
            gpu.spin(&stream, std::time::Duration::from_micros(50))?;
            let data = stream.upload(&[request])?;
            block_on(stream.completion())?;
            assert_eq!(stream.download(&data)?, [request]);
            // A thread that has just woken a task may not be idle yet when the next is polled.
            assert_threads(8);
        }
        Ok(())
    })
}

fn a_burst_of_awaited_requests_takes_few_threads() -> TestResult {
    assert_flat(REQUESTS / 2, Calls::ButPolling, |gpu, requests| {
        let (busy, mut all) = (Busy::new(gpu)?, Vec::new());
        for request in 0..requests {
            let stream = busy.stream()?;
            let mut data = stream.zeroed(1)?;
            stream.fill(&mut data, request as u32)?;
            let mut done = Box::pin(stream.completion());
            let is_pending = poll_once(done.as_mut()).is_pending();
            all.push((is_pending.then_some(done), stream, data));
        }
        assert_threads(12);
        drop(busy);
        for (request, (done, stream, data)) in all.into_iter().enumerate().rev() {
            done.map_or(Ok(()), block_on)?;
            assert!(stream.is_done()?);
            assert_eq!(stream.download(&data)?, [request as u32]);
        }
        Ok(())
    })
}

fn a_burst_of_awaited_guards_takes_one_thread() -> TestResult {
    assert_flat(REQUESTS / 2, Calls::ButPolling, |gpu, requests| {
        let results = gpu.context.zeroed_pinned::<u32>(requests)?.into_shared();
        let (busy, mut all) = (Busy::new(gpu)?, Vec::new());
        for request in 0..requests {
            let stream = busy.stream()?;
            stream.fill(results.region_mut(request..=request)?, request as u32)?;
            let mut read = Box::pin(results.region(request..=request)?.read_async());
            all.extend(
                poll_once(read.as_mut())
                    .is_pending()
                    .then_some((request, read)),
            );
        }
        assert_threads(2);
        drop(busy);
        for (request, read) in all {
            assert_eq!(*block_on(read)?, [request as u32]);
        }
        Ok(())
    })
}

fn requests_that_are_dropped_stream_first_keep_few_streams() -> TestResult {
    assert_flat(REQUESTS, Calls::All, |gpu, requests| {
        let busy = Busy::new(gpu)?;
        for _ in 0..requests {
            let stream = busy.stream()?;
            let data = stream.zeroed::<u32>(LEN)?;
            drop(stream);
            drop(data);
        }
        // The server's own, and those for frees.
        assert!(!is_simulated() || alive("stream") <= 9);
        Ok(())
    })
}

fn pinned_buffers_behind_a_busy_gpu_cost_the_same_each() -> TestResult {
    assert_flat(REQUESTS, Calls::All, |gpu, requests| {
        let (sevens, busy) = (gpu.stream.upload(&[7u32; LEN])?, Busy::new(gpu)?);
        for _ in 0..requests {
            let mut reply = gpu.context.zeroed_pinned::<u32>(LEN)?;
            assert_eq!(*reply.read()?, [0; LEN]);
            busy.stream()?.copy(&mut reply, &sevens)?;
        }
        Ok(())
    })
}

fn batches_behind_a_busy_gpu_hold_little_pinned_memory() -> TestResult {
    const PAGES: usize = 64;
    let serve = |gpu: &crate::common::Gpu, requests| {
        let source = gpu.stream.upload(&Vec::from_iter(0..2 * PAGES as u32))?;
        let (busy, mut all) = (Busy::new(gpu)?, Vec::new());
        for _ in 0..requests {
            let stream = busy.stream()?;
            let mut cache = stream.zeroed::<u32>(PAGES)?;
            let (cells, mut batch) = (cache.view_mut([PAGES])?.into_cell()?, CopyBatch::new());
            for page in 0..PAGES {
                let from = 2 * (PAGES - 1 - page);
                batch.push(cells.slice(page..=page)?, source.region(from..=from)?)?;
            }
            stream.copy_batch(&batch)?;
            drop(batch);
            all.push(cache);
        }
        let pinned = gpu.context.memory_report()?.pinned_used();
        assert!(
            0 < pinned && pinned <= 64 << 20,
            "{pinned} bytes are pinned"
        );
        drop(busy);
        let expected = Vec::from_iter((0..PAGES as u32).rev().map(|page| 2 * page));
        for cache in [&all[0], &all[requests - 1]] {
            assert_eq!(gpu.stream.download(cache)?, expected);
        }
        Ok(())
    };
    assert_flat(REQUESTS / 2, Calls::All, serve)?;
    // Past the limit on lists, the driver makes the copies.
    serve(&super::server::server()?, 300)
}

fn the_drops_of_many_streams_callbacks_share_few_threads() -> TestResult {
    assert_flat(REQUESTS / 5, Calls::ButPolling, |gpu, requests| {
        let plain = (0..requests).map(|_| gpu.stream.zeroed_plain::<u32>(LEN));
        let mut plain = plain.collect::<Result<Vec<_>, _>>()?;
        // Each drop has to wait for this.
        gpu.spin(&gpu.stream, std::time::Duration::from_millis(100))?;
        (plain.iter_mut()).try_for_each(|buffer| gpu.stream.fill(buffer, 1))?;
        for buffer in plain {
            let stream = gpu.context.new_stream()?;
            let pooled = stream.zeroed::<u32>(LEN)?;
            stream.call_on_host(move || drop((buffer, pooled)))?;
            stream.synchronize()?;
            assert_threads(6);
        }
        Ok(())
    })
}

fn adopted_buffers_of_many_streams_share_few_threads() -> TestResult {
    assert_flat(REQUESTS / 2, Calls::ButPolling, |gpu, requests| {
        let lenders = (0..requests).map(|_| gpu.stream.zeroed::<u32>(LEN));
        let lenders = lenders.collect::<Result<Vec<_>, _>>()?;
        gpu.stream.synchronize()?;
        let busy = Busy::new(gpu)?;
        for lender in lenders {
            // SAFETY: the lender's work has finished, and it has no other user.
            let mut adopted =
                unsafe { DeviceBuffer::from_owner(&gpu.context, lender.as_raw(), LEN, lender) }?;
            busy.stream()?.fill(&mut adopted, 1u32)?;
        }
        assert_threads(6);
        let outgoing = gpu.context.memory_report()?.outgoing();
        assert!(!is_simulated() || outgoing == requests * 4 * LEN);
        Ok(())
    })
}
