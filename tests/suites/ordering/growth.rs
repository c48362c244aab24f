//! Long runs, in which nothing may grow.

use super::support::{LEN, Rig};
use crate::allocations::{count_allocations, live_bytes};
use cuda_safe::{Graph, Result};
use cuda_safe_tests::{TestResult, count, is_simulated, sim, tests};

tests![
    a_million_operations_on_one_buffer_cost_the_same_throughout.timeout(300),
    operations_on_ever_new_boxes_cost_the_same_throughout,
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
fn operations_on_ever_new_boxes_cost_the_same_throughout() -> TestResult {
    let (rig, steps) = (Rig::primary()?, count(30_000, 100_000));
    let streams = rig.streams::<3>()?;
    let mut buffer = streams[0].zeroed::<u8>(steps)?;
    assert_flat(steps, |at| {
        let stream = &streams[at / 100 % 3];
        match at % 4 {
            0 => stream.lend(buffer.region_mut(at..=at)?, drop),
            _ => stream.lend(buffer.region(at.saturating_sub(200)..=at)?, drop),
        }
    })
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
    let [mut first, second] = rig.streams()?;
    let (mut a, mut b) = (first.zeroed::<u32>(LEN)?, first.zeroed::<u32>(LEN)?);
    let graph = Graph::capture(&mut first, |stream| {
        stream.fill(&mut a, 3)?;
        stream.copy(&mut b, &a)
    })?;
    assert_flat(count(2_000, 2_000), |step| {
        [&first, &second][step % 2].replay(&graph)
    })?;
    assert_eq!(first.download(&b)?, [3; LEN]);
    Ok(())
}
