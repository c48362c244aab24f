//! Long runs, in which nothing may grow.

use super::support::{LEN, Rig};
use crate::allocations::{count_allocations, live_bytes};
use crate::common::graph_of;
use cuda_safe::Result;
use cuda_safe_tests::{TestResult, count, is_simulated, sim, tests};

tests![
    a_million_operations_on_one_buffer_cost_the_same_throughout
        .timeout(300)
        .any_release(),
    operations_on_ever_new_ranges_stop_growing_at_the_limit.any_release(),
    ten_times_the_buffers_regions_streams_or_nodes_cost_no_more.sim_only(),
    // How many dropped streams a real GPU has yet to finish depends on its load.
    short_lived_streams_leave_nothing_behind.sim_only(),
    replays_keep_memory_flat,
];

/// Runs `step` in ten rounds. After the first, none may keep more memory, or allocate or call the
/// driver more often, than the second does.
fn assert_flat(steps: usize, mut step: impl FnMut(usize) -> Result<()>) -> TestResult {
    let each = steps / 10;
    let mut rounds = Vec::with_capacity(10);
    for round in 0..10 {
        let calls = || {
            if is_simulated() {
                sim().total_calls() as usize
            } else {
                0
            }
        };
        let before = calls();
        let (outcome, allocations) =
            count_allocations(|| (round * each..(round + 1) * each).try_for_each(&mut step));
        outcome?;
        rounds.push((live_bytes(), allocations, calls() - before));
    }
    let (bytes, allocations, calls) = rounds[1];
    // Rounds end at different points between two merges, or two sweeps of dropped streams.
    let about = |figure: usize| figure + figure / 20 + 16;
    let flat = |round: &(isize, usize, usize)| {
        round.0 <= bytes + (16 << 10) && round.1 <= about(allocations) && round.2 <= about(calls)
    };
    assert!(
        rounds[2..].iter().all(flat),
        "(bytes, allocations, calls): {rounds:?}"
    );
    Ok(())
}

/// A loan is tracked like any operation, and leaves the driver only the events.
fn a_million_operations_on_one_buffer_cost_the_same_throughout() -> TestResult {
    let rig = Rig::primary()?;
    let streams = rig.streams::<3>()?;
    let mut buffer = streams[0].zeroed::<u8>(3)?;
    let _current = rig.context().make_current()?;
    assert_flat(count(1_000_000, 1_000_000), |step| {
        let (turn, stream) = (step / 1000, &streams[step / 1000 % 3]);
        match step % 2 {
            0 => stream.lend(buffer.region_mut(turn % 2..=turn % 2)?, drop),
            _ => stream.lend(buffer.region(1..)?, drop),
        }
    })
}

/// No access stands for an earlier one, and the host never sees one finish, so they must be merged.
/// Memory then swings between the limit and twice that.
fn operations_on_ever_new_ranges_stop_growing_at_the_limit() -> TestResult {
    const ROUND: usize = 1 << 17;
    let stream = Rig::primary()?.gpu.stream;
    let mut buffer = stream.zeroed::<u8>(4 * ROUND)?;
    let mut peaks = [0; 4];
    for at in 0..4 * ROUND {
        stream.lend(buffer.region_mut(at..=at)?, drop)?;
        peaks[at / ROUND] = live_bytes().max(peaks[at / ROUND]);
    }
    assert!(
        peaks[3] <= peaks[1] + peaks[1] / 10 && peaks[3] < 8 << 20,
        "{peaks:?}"
    );
    Ok(())
}

/// The driver calls and the allocations of 1,000 steps, once each of `size` things has had its turns.
fn cost_of(size: usize, mut step: impl FnMut(usize) -> Result<()>) -> Result<(u64, usize)> {
    (0..(70 * size).max(1000)).try_for_each(|turn| step(turn % size))?;
    sim().reset_calls();
    let (outcome, allocations) =
        count_allocations(|| (0..1000).try_for_each(|turn| step(turn % size)));
    outcome.map(|()| (sim().total_calls(), allocations))
}

fn ten_times_the_buffers_regions_streams_or_nodes_cost_no_more() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, weights) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let buffers = |size| {
        (0..size)
            .map(|_| stream.zeroed::<u32>(LEN))
            .collect::<Result<Vec<_>>>()
    };
    let cases: [(&str, &dyn Fn(usize) -> Result<_>); 4] = [
        ("buffers", &|size| {
            let mut all = buffers(size)?;
            cost_of(size, |at| stream.copy(&mut all[at], &weights))
        }),
        ("regions", &|size| {
            let mut arena = stream.zeroed::<u32>(size * LEN)?;
            cost_of(size, |at| {
                stream.copy(arena.region_mut(at * LEN..(at + 1) * LEN)?, &weights)
            })
        }),
        ("streams", &|size| {
            let streams = (0..size)
                .map(|_| rig.context().new_stream())
                .collect::<Result<Vec<_>>>()?;
            cost_of(size, |at| streams[at].lend(&weights, drop))
        }),
        ("nodes", &|size| {
            let (own, mut all) = (rig.context().new_stream()?, buffers(size)?);
            let graph = graph_of(&own, |on| {
                all.iter_mut().try_for_each(|each| on.copy(each, &weights))
            })?;
            cost_of(1, |_| {
                own.fill(&mut all[0], 1).and_then(|()| own.replay(&graph))
            })
        }),
    ];
    for (name, case) in cases {
        let (few, many) = (case(20)?, case(200)?);
        // The index of an arena's regions is rebuilt now and then.
        assert!(
            many.0 <= few.0 && many.1 <= few.1 + 100,
            "{name}: {few:?} became {many:?}"
        );
    }
    Ok(())
}

fn short_lived_streams_leave_nothing_behind() -> TestResult {
    let rig = Rig::primary()?;
    let table = rig.gpu.stream.zeroed::<u32>(LEN)?;
    // A reader replaces no other stream's access, so each has to be seen to finish.
    assert_flat(count(2_000, 2_000), |_| {
        let stream = rig.context().new_stream()?;
        stream.upload(&table).map(drop)
    })
}

fn replays_keep_memory_flat() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let (mut a, mut b) = (first.zeroed::<u32>(LEN)?, first.zeroed::<u32>(LEN)?);
    let graph = graph_of(&first, |stream| {
        stream.fill(&mut a, 3)?;
        stream.copy(&mut b, &a)
    })?;
    assert_flat(count(2_000, 2_000), |step| {
        [&first, &second][step % 2].replay(&graph)
    })?;
    assert_eq!(first.download(&b)?, [3; LEN]);
    Ok(())
}
