//! The cost table, counted in driver calls.

use super::support::{Cost, LEN, Lender, Rig, cost, follows, host_read, host_write};
use cuda_safe::{DeviceBuffer, Result, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use std::time::Duration;

tests![
    one_stream_pays_one_event_for_initializing_and_nothing_after.sim_only(),
    readers_do_not_wait_for_each_other.sim_only(),
    thirty_two_disjoint_boxes_do_not_wait.sim_only(),
    boxes_wait_exactly_when_they_share_an_element.sim_only(),
    merging_many_boxes_loses_no_wait.sim_only(),
    a_conflict_costs_one_wait_and_never_blocks_the_host.sim_only(),
    the_host_waits_for_each_conflict_and_nothing_else.sim_only(),
    a_free_waits_for_every_reader_without_blocking_anyone.sim_only(),
    a_double_buffer_keeps_its_overlap.sim_only(),
    first_use_elsewhere_waits_only_for_the_initialization.sim_only(),
    memory_that_settles_on_a_stream_stops_recording.sim_only(),
    streams_of_others_are_never_recorded_on_late.sim_only(),
];

fn one_stream_pays_one_event_for_initializing_and_nothing_after() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let mut theirs = other.zeroed::<u32>(LEN)?;
    let mut pinned = rig.context().zeroed_pinned::<u32>(LEN)?;
    sim().reset_calls();
    let (mut a, mut b) = (stream.zeroed::<u32>(LEN)?, stream.upload(&[1u32; LEN])?);
    assert_eq!(sim().count("cuEventRecord"), 2);

    let _current = rig.context().make_current()?;
    sim().reset_calls();
    for round in 0..250 {
        stream.fill(a.region_mut(round % LEN..)?, 7)?;
        stream.copy(&mut b, &a)?;
        rig.slow_copy(&stream, &mut a, &b)?;
        stream.copy(&mut pinned, &a)?;
        // The other stream shares the module, and no memory.
        rig.slow_fill(&other, &mut theirs, 1)?;
    }
    let mut calls = sim().counts();
    // Checks of the context, which any call makes. Before 12.0, one of them is about an allocation.
    let has_ids = rig.context().id().is_some();
    calls.retain(|name, _| {
        !name.starts_with("cuCtxGet") && (has_ids || !name.starts_with("cuPointerGet"))
    });
    assert_eq!(calls.values().sum::<u64>(), 5 * 250, "{calls:?}");
    Ok(())
}

fn readers_do_not_wait_for_each_other() -> TestResult {
    let rig = Rig::primary()?;
    let (writer, readers) = (&rig.gpu.stream, rig.streams::<4>()?);
    let mut shared = writer.zeroed::<u32>(LEN)?;
    let outputs = readers.iter().map(|reader| reader.zeroed::<u32>(LEN));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    rig.slow_fill(writer, &mut shared, 1)?;
    let mut read_everywhere = || {
        let mut pairs = readers.iter().zip(&mut outputs);
        pairs.try_for_each(|(reader, output)| rig.slow_copy(reader, output, &shared))
    };
    assert_eq!(
        cost(&mut read_everywhere)?.waits,
        4,
        "each waits for the writer"
    );
    assert_eq!(cost(&mut read_everywhere)?.waits, 0);
    assert!(readers.iter().all(|reader| follows(reader, writer)));
    assert!(
        readers[1..]
            .iter()
            .all(|reader| !follows(reader, &readers[0]))
    );
    Ok(())
}

fn thirty_two_disjoint_boxes_do_not_wait() -> TestResult {
    let rig = Rig::primary()?;
    let streams = rig.streams::<32>()?;
    let mut field = rig.gpu.stream.zeroed::<u32>(4 * 8 * 8)?;
    let mut other = rig.gpu.stream.zeroed::<u32>(4 * 8 * 8)?;
    rig.gpu.stream.synchronize()?;
    let tile = |index: usize| [index / 16, index / 4 % 4, index % 4].map(|at| 2 * at..2 * at + 2);
    let paid = cost(|| {
        for (index, stream) in streams.iter().enumerate().cycle().take(10 * 32) {
            let mut here = field.view_mut([4, 8, 8])?.slice(tile(index))?;
            let mut there = other.view_mut([4, 8, 8])?.slice(tile(index))?;
            rig.affine(stream, (&mut here, &there), [1, 1], Duration::ZERO)?;
            stream.copy(&mut there, &here)?;
        }
        Ok(())
    })?;
    assert_eq!((paid.waits, paid.blocks), (0, 0));
    assert_eq!(cost(|| rig.gpu.stream.lend(&field, drop))?.waits, 32);
    assert_eq!(rig.gpu.stream.download(&field)?, [1023; 4 * 8 * 8]);
    Ok(())
}

fn boxes_wait_exactly_when_they_share_an_element() -> TestResult {
    let rig = Rig::primary()?;
    let [inside, outside] = rig.streams()?;
    for (name, ranges, waits) in [
        ("the low x face", [0..8, 0..8, 0..1], 0),
        ("the high x face", [0..8, 0..8, 7..8], 0),
        ("a y face", [0..8, 7..8, 0..8], 0),
        ("a z face", [0..1, 0..8, 0..8], 0),
        ("an x face two deep", [0..8, 0..8, 6..8], 1),
        ("a corner that touches", [6..8, 0..2, 6..8], 1),
        ("a corner that does not", [6..8, 0..1, 6..8], 0),
    ] {
        let mut field = inside.zeroed::<u32>(512)?;
        inside.synchronize()?;
        inside.fill(field.view_mut([8; 3])?.slice((1..7, 1..7, 1..7))?, 1)?;
        let paid = cost(|| outside.fill(field.view_mut([8; 3])?.slice(ranges)?, 2))?;
        assert_eq!(paid.waits, waits, "{name}");
        assert_eq!(follows(&outside, &inside), waits == 1, "{name}");
    }
    Ok(())
}

fn merging_many_boxes_loses_no_wait() -> TestResult {
    let rig = Rig::primary()?;
    let [early, busy, late] = rig.streams()?;
    let mut buffer = early.zeroed::<u32>(1000)?;
    early.synchronize()?;
    early.fill(buffer.region_mut(..1)?, 1)?;
    (1..1000).try_for_each(|at| busy.fill(buffer.region_mut(at..=at)?, 2))?;
    assert_eq!(late.download(buffer.region(..2)?)?, [1, 2]);
    Ok(())
}

fn a_conflict_costs_one_wait_and_never_blocks_the_host() -> TestResult {
    let (rig, second) = (Rig::primary()?, Rig::second()?);
    let far = cuda_safe::Device::get(1)?.primary_context()?;
    let access =
        |stream: &Stream, data: &mut DeviceBuffer<u32>, own: &mut DeviceBuffer<u32>, write| {
            if write {
                stream.copy(data, &*own)
            } else {
                stream.copy(own, &*data)
            }
        };
    for context in [rig.context(), second.context(), &far] {
        for writes in [(true, false), (false, true), (true, true)] {
            let (first, then) = (&rig.gpu.stream, context.new_stream()?);
            let (mut data, mut a, mut b) =
                (first.zeroed(LEN)?, first.zeroed(LEN)?, then.zeroed(LEN)?);
            first.synchronize()?;
            sim().pause();
            access(first, &mut data, &mut a, writes.0)?;
            let paid = cost(|| access(&then, &mut data, &mut b, writes.1))?;
            assert_eq!(
                (paid.waits, paid.blocks),
                (1, 0),
                "{writes:?} in {context:?}"
            );
            assert!(follows(&then, first));
            assert_eq!(
                cost(|| access(&then, &mut data, &mut b, writes.1))?.waits,
                0
            );
            sim().resume();
        }
    }
    Ok(())
}

fn the_host_waits_for_each_conflict_and_nothing_else() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let mut pinned = rig.context().zeroed_pinned::<u32>(LEN)?;
    let (mut on_a, mut on_b) = (a.zeroed::<u32>(LEN)?, b.zeroed::<u32>(LEN)?);
    a.copy(&mut on_a, &pinned)?;
    b.copy(&mut on_b, &pinned)?;
    assert_eq!(cost(|| pinned.read().map(drop))?, Cost::default());
    assert_eq!(
        cost(|| pinned
            .write()
            .map(|mut guard| host_write(&mut guard).fill(3)))?
        .blocks,
        2
    );

    a.copy(&mut pinned, &on_a)?;
    rig.gpu.spin(&a, Duration::from_secs(1))?;
    sim().reset_calls();
    assert_eq!(host_read(&pinned.read()?), [0; LEN]);
    assert_eq!(sim().blocking_calls(), 1);
    assert!(!a.is_done()?, "the host does not wait for later work");
    assert_eq!(cost(|| pinned.write().map(drop))?, Cost::default());
    Ok(())
}

fn a_free_waits_for_every_reader_without_blocking_anyone() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let (mut on_a, mut on_b) = (a.zeroed::<u32>(LEN)?, b.zeroed::<u32>(LEN)?);
    let (shared, alone) = (a.upload(&[5u32; LEN])?, a.zeroed::<u32>(LEN)?);
    sim().pause();
    assert_eq!(cost(|| alone.close())?, Cost::default());
    rig.slow_copy(&a, &mut on_a, &shared)?;
    rig.slow_copy(&b, &mut on_b, &shared)?;
    let paid = cost(|| shared.close())?;
    assert_eq!(
        (paid.waits, paid.blocks, sim().count("cuMemFreeAsync")),
        (2, 0, 1)
    );
    rig.slow_fill(&b, &mut on_b, 1)?;
    assert!(!follows(&b, &a));
    sim().resume();
    Ok(())
}

fn a_double_buffer_keeps_its_overlap() -> TestResult {
    let rig = Rig::primary()?;
    let [up, compute, down] = rig.streams()?;
    let source = rig.context().zeroed_pinned::<u32>(LEN)?;
    let mut sink = rig.context().zeroed_pinned::<u32>(LEN)?;
    let mut inputs = [up.zeroed::<u32>(LEN)?, up.zeroed(LEN)?];
    let mut outputs = [compute.zeroed::<u32>(LEN)?, compute.zeroed(LEN)?];
    let mut rounds = Vec::new();
    sim().reset_calls();
    for round in 0..300 {
        up.copy(&mut inputs[round % 2], &source)?;
        rig.slow_copy(&compute, &mut outputs[round % 2], &inputs[round % 2])?;
        down.copy(&mut sink, &outputs[round % 2])?;
        rounds.push([&up, &compute, &down].map(|stream| sim().mark(stream.as_raw())));
    }
    assert_eq!(sim().blocking_calls(), 0);
    for (round, window) in rounds.windows(3).enumerate() {
        let [now, next, after] = window else {
            unreachable!()
        };
        for stage in 0..2 {
            assert!(now[stage].happens_before(&now[stage + 1]));
            assert!(
                !now[stage + 1].happens_before(&next[stage]),
                "round {round}, stage {stage}"
            );
            assert!(now[stage + 1].happens_before(&after[stage]));
        }
    }
    Ok(())
}

fn first_use_elsewhere_waits_only_for_the_initialization() -> TestResult {
    let rig = Rig::primary()?;
    let [maker, user] = rig.streams()?;
    let (zeros, ones) = (maker.zeroed::<u32>(LEN)?, maker.upload(&[1u32; LEN])?);
    let array = maker.zeroed_array::<u32, 2>([8, 8])?;
    rig.gpu.spin(&maker, Duration::from_secs(1))?;
    let mut copy = user.upload(&zeros)?;
    user.copy(&mut copy, &ones)?;
    user.copy(&mut copy, &array)?;
    assert!(!follows(&user, &maker));
    Ok(())
}

fn memory_that_settles_on_a_stream_stops_recording() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let mut buffer = first.zeroed::<u32>(LEN)?;
    let mut fill =
        |times| cost(|| (0..times).try_for_each(|value| second.fill(&mut buffer, value)));
    assert_eq!(fill(64)?.records, 64);
    assert_eq!(fill(1000)?, Cost::default());
    Ok(())
}

fn streams_of_others_are_never_recorded_on_late() -> TestResult {
    let rig = Rig::primary()?;
    let (borrowed, _lender) = Lender::lend(rig.context())?;
    for stream in [
        borrowed,
        rig.context().legacy_stream()?,
        rig.context().per_thread_stream()?,
    ] {
        let mut pinned = rig.context().zeroed_pinned::<u32>(LEN)?;
        assert_eq!(
            cost(|| rig.slow_fill(&stream, &mut pinned, 1))?.records,
            1,
            "{stream:?}"
        );
        assert_eq!(cost(|| pinned.read().map(drop))?.records, 0, "{stream:?}");
    }
    Ok(())
}
