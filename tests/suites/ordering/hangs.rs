//! Nobody waits for work, or for a thread, that they do not need. A test here fails by hanging.

use super::support::{LEN, Rig, eventually, host_read};
use crate::common::{Gate, Gpu, threads_named};
use cuda_safe::{Device, Result, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::sync::{Barrier, mpsc};
use std::thread;

// A callback that blocks holds up the real driver's other callbacks.
tests![
    a_guard_does_not_wait_for_later_callbacks.isolated(),
    a_guard_does_not_wait_for_a_later_callback_of_another_stream.isolated(),
    a_guard_does_not_wait_for_a_callback_once_its_own_event_is_reused.isolated(),
    a_drop_and_a_download_do_not_wait_for_a_later_callback.isolated(),
    two_threads_lend_halves_of_a_buffer_and_meet_inside,
    a_context_that_is_dropped_inside_a_loan_holds_nobody_up.isolated(),
    a_full_queue_holds_up_only_its_own_stream
        .sim_only()
        .env("CUDA_SIM_QUEUE_DEPTH", "8"),
    a_download_that_blocks_holds_up_only_its_own_half.isolated(),
    a_stalled_stream_holds_up_only_its_own_frees.isolated(),
    a_drop_that_blocks_holds_up_no_free_of_a_later_callback.sim_only(),
    trimming_does_not_wait_for_a_later_callback.isolated(),
];

fn a_guard_does_not_wait_for_later_callbacks() -> TestResult {
    let rig = Rig::primary()?;
    // The second count is more than a stream has events.
    for callbacks in [1, 300] {
        let (stream, mut pinned) = (
            rig.context().new_stream()?,
            rig.context().zeroed_pinned(LEN)?,
        );
        rig.slow_fill(&stream, &mut pinned, 7)?;
        let _gates = (0..callbacks)
            .map(|_| Gate::on(&stream))
            .collect::<Result<Vec<_>>>()?;
        assert_eq!(host_read(&pinned.read()?), [7; LEN]);
    }
    Ok(())
}

fn a_guard_does_not_wait_for_a_callback_once_its_own_event_is_reused() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut pinned) = (&rig.gpu.stream, rig.context().zeroed_pinned(LEN)?);
    let mut other = stream.zeroed::<u32>(1)?;
    rig.slow_fill(stream, &mut pinned, 7)?;
    let ((reached, has_reached), (_gate, opened)) = (mpsc::channel(), mpsc::channel::<()>());
    stream.call_on_host(move || reached.send(()).map(|()| opened.recv()).map_or((), drop))?;
    has_reached.recv()?;
    // SAFETY: `stream` outlives it. Each operation through such a handle records an event.
    let borrowed = unsafe { Stream::from_raw(rig.context(), stream.as_raw()) }?;
    (0..300).try_for_each(|_| borrowed.lend(&mut other, drop))?;
    assert_eq!(host_read(&pinned.read()?), [7; LEN]);
    Ok(())
}

fn a_guard_does_not_wait_for_a_later_callback_of_another_stream() -> TestResult {
    let rig = Rig::primary()?;
    let ([a, b], mut pinned) = (rig.streams()?, rig.context().zeroed_pinned(LEN)?);
    let mut later = b.zeroed::<u32>(LEN)?;
    rig.slow_fill(&a, &mut pinned, 7)?;
    let _gate = Gate::on(&b)?;
    b.fill(&mut later, 1)?;
    a.fill(&mut later, 2)?;
    assert_eq!(host_read(&pinned.read()?), [7; LEN]);
    Ok(())
}

fn a_drop_and_a_download_do_not_wait_for_a_later_callback() -> TestResult {
    let rig = Rig::primary()?;
    let ([a, b], mut pinned) = (rig.streams()?, rig.context().zeroed_pinned::<u32>(LEN)?);
    let mut buffer = a.zeroed::<u32>(LEN)?;
    rig.slow_fill(&a, &mut buffer, 7)?;
    a.copy(&mut pinned, &buffer)?;
    let _gate = Gate::on(&a)?;
    assert_eq!(b.download(&buffer)?, [7; LEN]);
    assert_eq!(host_read(&pinned.write()?), [7; LEN]);
    Ok(buffer.close()?)
}

/// As the ranks of a collective do.
fn two_threads_lend_halves_of_a_buffer_and_meet_inside() -> TestResult {
    let rig = Rig::primary()?;
    let ([a, b], barrier) = (rig.streams()?, Barrier::new(2));
    let mut buffer = a.zeroed::<u32>(2 * LEN)?;
    for streams in [[&a, &b], [&a, &a]] {
        let halves = <[_; 2]>::from(buffer.region_mut(..)?.split_at(LEN)?);
        let leaders = thread::scope(|scope| {
            let lend =
                |(stream, half): (&Stream, _)| stream.lend(half, |_| barrier.wait().is_leader());
            let ranks = Vec::from_iter(
                streams
                    .into_iter()
                    .zip(halves)
                    .map(|rank| scope.spawn(move || lend(rank))),
            );
            ranks
                .into_iter()
                .map(|rank| rank.join().unwrap())
                .collect::<Result<Vec<_>>>()
        })?;
        assert_ne!(leaders[0], leaders[1]);
    }
    Ok(())
}

fn a_context_that_is_dropped_inside_a_loan_holds_nobody_up() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut lent, mut other) = (
        gpu.stream.zeroed::<u32>(LEN)?,
        gpu.stream.zeroed::<u32>(LEN)?,
    );
    let (visitor, second) = (Device::get(0)?.create_context()?, gpu.context.new_stream()?);
    visitor.new_stream()?.fill(&mut other, 1)?;
    gpu.stream.lend(&mut lent, |_| {
        drop(visitor);
        thread::scope(|scope| {
            scope
                .spawn(|| second.fill(other.region_mut(1..)?, 2))
                .join()
                .unwrap()
        })
    })??;
    assert_eq!(second.download(other.region(..2)?)?, [1, 2]);
    Ok(())
}

fn a_full_queue_holds_up_only_its_own_stream() -> TestResult {
    let rig = Rig::primary()?;
    let ([full, free], weights) = (rig.streams()?, rig.gpu.stream.upload(&[7u32; LEN])?);
    let (mut theirs, mut ours) = (full.zeroed::<u32>(LEN)?, free.zeroed::<u32>(LEN)?);
    rig.context().synchronize()?;
    thread::scope(|scope| {
        let _gate = Gate::on(&full)?;
        sim().reset_calls();
        let blocked =
            scope.spawn(|| (0..20).try_for_each(|_| rig.slow_copy(&full, &mut theirs, &weights)));
        eventually(|| sim().blocking_calls() > 0);
        rig.slow_copy(&free, &mut ours, &weights)?;
        assert_eq!(free.download(&ours)?, [7; LEN]);
        drop(free.upload(&weights)?);
        assert!(!blocked.is_finished());
        Ok(())
    })
}

fn a_download_that_blocks_holds_up_only_its_own_half() -> TestResult {
    let rig = Rig::primary()?;
    let [slow, fast] = rig.streams()?;
    let mut buffer = slow.upload(&[1u32; 2 * LEN])?;
    let ((low, mut high), (started, has_started)) =
        (buffer.region_mut(..)?.split_at(LEN)?, mpsc::channel());
    slow.synchronize()?;
    // The driver sets things up for a first call, which would wait for the callback.
    fast.fill(&mut high, 7)?;
    slow.download(&low)?;
    thread::scope(|scope| {
        let gate = Gate::on(&slow)?;
        let blocked = scope.spawn(|| started.send(()).map(|()| slow.download(&low)));
        has_started.recv()?;
        for _ in 0..100 {
            fast.fill(&mut high, 7)?;
            fast.synchronize()?;
            thread::yield_now();
        }
        // The driver would hold these up if the download waited inside it.
        rig.context().new_stream()?.record_event()?;
        assert!(!blocked.is_finished());
        drop(gate);
        assert_eq!(blocked.join().unwrap()??, [1; LEN]);
        Ok(())
    })
}

fn a_stalled_stream_holds_up_only_its_own_frees() -> TestResult {
    const BYTES: usize = 8 << 20;
    let rig = Rig::primary()?;
    let ([stalled, a, b], pool) = (rig.streams()?, rig.context().pool());
    let use_on_both = |first: &Stream, second: &Stream| {
        // SAFETY: nothing reads it.
        let mut buffer = unsafe { first.uninit::<u8>(BYTES) }?;
        first.fill(buffer.region_mut(..4)?, 1)?;
        second.fill(buffer.region_mut(4..8)?, 2)
    };
    use_on_both(&a, &b)?;
    let _gate = Gate::on(&stalled)?;
    // More sets of users than a context has streams for frees.
    // A real GPU has so few queues that some of these would share one with the stalled stream.
    let others = (0..if is_simulated() { 40 } else { 0 })
        .map(|_| rig.context().new_stream())
        .collect::<Result<Vec<_>>>()?;
    for other in &others {
        let mut small = other.zeroed::<u8>(2)?;
        stalled.fill(small.region_mut(1..)?, 1)?;
        other.fill(small.region_mut(..1)?, 1)?;
    }
    use_on_both(&a, &stalled)?;
    for _ in 0..100 {
        use_on_both(&a, &b)?;
        a.synchronize()?;
        b.synchronize()?;
    }
    let reserved = pool.usage()?.reserved();
    assert!(
        reserved <= 20 * BYTES,
        "the pool has grown to {reserved} bytes"
    );
    Ok(())
}

fn a_drop_that_blocks_holds_up_no_free_of_a_later_callback() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, stalled], pinned) = (rig.streams()?, rig.context().zeroed_pinned::<u32>(LEN)?);
    let (pinned, start) = (pinned.into_shared(), Gate::on(&stream)?);
    let (last_handle, buffer) = (pinned.clone(), stream.zeroed::<u8>(1 << 20)?);
    stream.call_on_host(move || drop(last_handle))?;
    stream.call_on_host(move || drop(buffer))?;
    // Callbacks take turns, so the one that stalls comes last.
    stalled.wait(&stream.record_event()?)?;
    let gate = Gate::on(&stalled)?;
    stalled.fill(pinned.region_mut(..)?, 1)?;
    drop((pinned, start));
    eventually(|| {
        stream
            .synchronize()
            .and(rig.context().pool().usage())
            .unwrap()
            .used()
            == 0
    });
    drop(gate);
    eventually(|| threads_named("cuda-safe-drop") == 0);
    Ok(())
}

fn trimming_does_not_wait_for_a_later_callback() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let buffer = stream.zeroed::<u8>(1 << 20)?;
    let _gate = Gate::on(&stream)?;
    drop(buffer);
    context.pool().trim()?;
    assert_eq!(context.pool().usage()?.reserved(), 0);
    Ok(())
}
