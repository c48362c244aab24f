//! Replaying graphs.

use crate::common::{assert_refused, graph_of, graph_over};
use crate::rig::{LEN, Rig, SLOW, cost, host_read, host_write};
use cuda_safe::{Device, Error, Result, Stream};
use cuda_safe_tests::{TestResult, count, driver_is_at_least, sim, skip, tests};
use std::thread;
use std::time::Duration;

tests![
    a_capture_runs_nothing_and_each_replay_runs_it_all,
    forked_streams_are_ordered_inside_a_capture,
    a_capture_may_span_two_contexts,
    a_capture_refuses_memory_whose_context_was_reset.sim_only(),
    a_capture_waits_only_for_conflicts.sim_only(),
    a_replay_is_ordered_like_any_operation,
    a_replay_waits_and_is_waited_for_only_where_it_conflicts.sim_only(),
    a_replay_claims_only_its_boxes.sim_only(),
    a_graph_keeps_its_memory_and_kernels_alive,
    a_replay_that_conflicts_with_a_guard_is_refused,
    a_replay_in_another_context_is_refused,
    replays_on_other_threads_never_tear_a_read,
];

const ROW: [usize; 3] = [1, 1, LEN];

fn a_capture_runs_nothing_and_each_replay_runs_it_all() -> TestResult {
    let rig = Rig::primary()?;
    let [stream] = rig.streams()?;
    let (mut total, mut step) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    let graph = graph_of(&stream, |stream| {
        stream.fill(&mut step, 2)?;
        rig.affine(
            stream,
            (total.view_mut(ROW)?, step.view(ROW)?),
            [1, 1],
            Duration::ZERO,
        )
    })?;
    for replays in 0..3 {
        assert_eq!(stream.download(&total)?, [3 * replays; LEN]);
        stream.replay(&graph)?;
    }
    let empty = graph_of(&stream, |_| Ok(()))?;
    stream.replay(&empty)?;
    assert_eq!(stream.download(&total)?, [9; LEN]);
    Ok(())
}

/// Passes a value from `left` to `right` and back, and overwrites it behind a slow reader.
fn check_fork(left: &Rig, right: &Rig) -> TestResult {
    let ([a], [b]) = (left.streams()?, right.streams()?);
    let (mut here, mut there) = (a.zeroed::<u32>(LEN)?, b.zeroed::<u32>(LEN)?);
    let mut column = a.zeroed::<u32>(2 * LEN)?;
    let graph = graph_over([&a, &b], |[a, b]| {
        left.slow_fill(a, &mut here, 1)?;
        right.gpu.spin(b, SLOW)?;
        b.copy(&mut there, &here)?;
        a.fill(&mut here, 2)?;
        a.copy(
            column.view_mut([LEN, 2])?.slice((.., 1..))?,
            there.view([LEN, 1])?,
        )?;
        right.slow_fill(b, &mut there, 3)
    })?;
    for _ in 0..2 {
        a.replay(&graph)?;
        assert_eq!(
            [b.download(&there)?, b.download(&here)?],
            [[3; LEN], [2; LEN]]
        );
        assert_eq!(b.download(&column)?, [0, 1].repeat(LEN));
    }
    Ok(())
}

fn forked_streams_are_ordered_inside_a_capture() -> TestResult {
    let rig = Rig::primary()?;
    check_fork(&rig, &rig)
}

fn a_capture_may_span_two_contexts() -> TestResult {
    check_fork(&Rig::primary()?, &Rig::second()?)
}

fn a_capture_refuses_memory_whose_context_was_reset() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("a reset needs CUDA 12.0");
    }
    let (stream, device) = (Rig::primary()?.gpu.stream, Device::get(1)?);
    let stale = device.primary_context()?.zeroed_pinned::<u32>(LEN)?;
    let mut data = stream.zeroed::<u32>(LEN)?;
    // SAFETY: no other thread or library uses the device.
    unsafe { device.reset() }?;
    let (graph, refused) = stream.capture(|_| {
        stream.fill(&mut data, 7)?;
        anyhow::Ok(stream.copy(&mut data, &stale))
    })?;
    assert!(matches!(refused, Err(Error::ContextDestroyed)));
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [7; LEN]);
    Ok(())
}

fn a_capture_waits_only_for_conflicts() -> TestResult {
    let rig = Rig::primary()?;
    let streams = rig.streams::<2>()?;
    let mut data = rig.gpu.stream.zeroed::<u32>(2 * LEN)?;
    graph_over(streams.each_ref(), |streams| {
        // The wait for the initialization belongs to the replay.
        assert_eq!(
            cost(|| streams[0].fill(data.region_mut(..LEN)?, 1))?.waits,
            0
        );
        assert_eq!(
            cost(|| streams[1].fill(data.region_mut(LEN..)?, 2))?.waits,
            0
        );
        assert_eq!(cost(|| streams[0].fill(&mut data, 3))?.waits, 1);
        Ok(())
    })?;
    Ok(())
}

fn a_replay_is_ordered_like_any_operation() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, writer, reader] = rig.streams()?;
    let (mut input, mut output) = (writer.zeroed::<u32>(LEN)?, reader.zeroed::<u32>(LEN)?);
    let mut previous = reader.zeroed::<u32>(LEN)?;
    let graph = graph_of(&stream, |stream| rig.slow_copy(stream, &mut output, &input))?;
    for value in 1..3 {
        rig.gpu.spin(&writer, SLOW)?;
        rig.slow_fill(&writer, &mut input, value)?;
        rig.gpu.spin(&reader, 4 * SLOW)?;
        reader.copy(&mut previous, &output)?;
        stream.replay(&graph)?;
        writer.fill(&mut input, 99)?;
        assert_eq!(
            [reader.download(&output)?, reader.download(&previous)?],
            [[value; LEN], [value - 1; LEN]]
        );
    }
    Ok(())
}

fn a_replay_waits_and_is_waited_for_only_where_it_conflicts() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (mut used, mut unused) = (stream.zeroed::<u32>(LEN)?, other.zeroed::<u32>(LEN)?);
    let (graph, ()) = stream.capture(|_| rig.slow_fill(&stream, &mut used, 1))?;
    let mark = |stream: &Stream| sim().mark(stream.as_raw());
    rig.slow_fill(&other, &mut used, 2)?;
    let before = mark(&other);
    stream.replay(&graph)?;
    let replay = mark(&stream);
    rig.slow_fill(&other, &mut unused, 3)?;
    let beside = mark(&other);
    rig.slow_fill(&other, &mut used, 4)?;
    assert!(before.happens_before(&replay) && replay.happens_before(&mark(&other)));
    assert!(!replay.happens_before(&beside) && !beside.happens_before(&replay));
    Ok(())
}

fn a_replay_claims_only_its_boxes() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let mut field = stream.zeroed::<u32>(LEN)?;
    let graph = graph_of(&stream, |stream| {
        stream.fill(field.view_mut([8, 8])?.slice((.., 1..))?, 1)
    })?;
    stream.synchronize()?;
    let paid = cost(|| {
        stream.replay(&graph)?;
        other.fill(field.view_mut([8, 8])?.slice((.., ..1))?, 2)?;
        stream.replay(&graph)
    })?;
    assert_eq!((paid.waits, paid.blocks), (0, 0));
    Ok(())
}

fn a_graph_keeps_its_memory_and_kernels_alive() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let mut result = stream.zeroed::<u32>(LEN)?;
    let graph = {
        let own = Rig::primary()?;
        let [captured] = own.streams()?;
        let (pooled, mut plain) = (
            captured.upload(&[5u32; LEN])?,
            captured.zeroed_plain::<u32>(LEN)?,
        );
        let mut pinned = own.context().zeroed_pinned::<u32>(LEN)?;
        let mut array = captured.zeroed_array::<u32, 2>([8, 8])?;
        graph_over([&captured, &own.gpu.stream], |[a, b]| {
            a.copy(&mut pinned, &pooled)?;
            b.copy(&mut array, &pinned)?;
            a.copy(&mut plain, &array)?;
            let args = (&mut result, &plain, LEN as u64, SLOW.as_nanos() as u64);
            // SAFETY: both buffers have `LEN` elements.
            unsafe {
                b.launch(
                    &own.gpu.module.function("copy_u32")?,
                    cuda_safe::LaunchConfig::new(1, 32),
                    args,
                )
            }
        })?
    };
    let churn = (0..16).map(|_| {
        Ok((
            stream.upload(&[9u32; LEN])?,
            stream.zeroed_plain::<u32>(LEN)?,
        ))
    });
    let churn = churn.collect::<Result<Vec<_>>>()?;
    stream.replay(&graph)?;
    graph.close()?;
    assert_eq!(stream.download(&result)?, [5; LEN]);
    for (pooled, plain) in &churn {
        assert_eq!(
            [stream.download(pooled)?, stream.download(plain)?],
            [[9; LEN], [0; LEN]]
        );
    }
    Ok(())
}

fn a_replay_that_conflicts_with_a_guard_is_refused() -> TestResult {
    let rig = Rig::primary()?;
    let [stream] = rig.streams()?;
    let (mut input, mut output) = (
        rig.context().zeroed_pinned::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    let graph = graph_of(&stream, |stream| rig.slow_copy(stream, &mut output, &input))?;
    let refused = || matches!(stream.replay(&graph), Err(Error::HostGuard));

    let (first, second) = (output.read()?, output.read()?);
    assert!(refused());
    drop(first);
    assert!(refused(), "guards are counted");
    drop(second);
    assert!(output.write().map(|_guard| refused())?);
    assert!(input.write().map(|_guard| refused())?);

    host_write(&mut input.write()?).fill(4);
    input.read().and_then(|_guard| stream.replay(&graph))?;
    host_write(&mut input.write()?).fill(5);
    assert_eq!(host_read(&output.read()?), [4; LEN]);
    Ok(())
}

fn a_replay_in_another_context_is_refused() -> TestResult {
    let (rig, second) = (Rig::primary()?, Rig::second()?);
    let [stream] = rig.streams()?;
    let graph = graph_of(&stream, |stream| rig.gpu.spin(stream, Duration::ZERO))?;
    assert_refused(second.gpu.stream.replay(&graph), &["cannot be replayed in"]);
    Ok(())
}

/// A replay writes without a borrow, so only the trackers' locks keep it whole. The graphs and the
/// reader name the buffers in different orders.
fn replays_on_other_threads_never_tear_a_read() -> TestResult {
    let rig = Rig::primary()?;
    let mut streams = rig.streams::<2>()?;
    let mut buffers = [
        streams[0].zeroed::<u32>(LEN)?,
        streams[0].zeroed::<u32>(LEN)?,
    ];
    let mut graphs = Vec::new();
    for (index, stream) in streams.iter_mut().enumerate() {
        graphs.push(graph_of(stream, |stream| {
            stream.fill(&mut buffers[index], index as u32 + 1)?;
            stream.fill(&mut buffers[1 - index], index as u32 + 1)
        })?);
    }
    let (rounds, reader) = (count(200, 200), &rig.gpu.stream);
    let mut seen = rig.context().zeroed_pinned::<u32>(2 * LEN)?;
    thread::scope(|scope| {
        let pairs = streams.iter().zip(&graphs);
        let threads: Vec<_> = pairs
            .map(|(stream, graph)| {
                scope.spawn(move || (0..rounds).try_for_each(|_| stream.replay(graph)))
            })
            .collect();
        for round in 0..rounds {
            let (low, high) = seen.region_mut(..)?.split_at(LEN)?;
            let mut both = cuda_safe::CopyBatch::new();
            both.push(low, &buffers[round % 2])?;
            both.push(high, &buffers[1 - round % 2])?;
            reader.copy_batch(&both)?;
            drop(both);
            let seen = seen.read()?;
            assert_eq!(host_read(&seen), [seen[0]; 2 * LEN]);
        }
        threads
            .into_iter()
            .try_for_each(|thread| Ok(thread.join().unwrap()?))
    })
}
