//! Graphs that are given a buffer which grows afterwards.

use crate::common::assert_refused;
use crate::rig::{LEN, Rig, cost, succeeds};
use cuda_safe::{Arg, Destination, GrowableBuffer, Partial, Result, Stream};
use cuda_safe_tests::{TestResult, tests};

tests![
    a_replay_is_ordered_on_all_that_the_buffer_has_become,
    a_graph_that_reads_the_buffer_waits_for_its_growth,
    a_graph_of_a_part_or_a_copy_claims_no_more,
    shrinking_waits_for_a_replay_and_stops_at_the_captured_length,
    outside_a_capture_growing_waits_for_no_launch.sim_only(),
];

type Write<'a> = dyn Fn(&mut GrowableBuffer<u32>) -> Result<()> + 'a;

fn a_replay_is_ordered_on_all_that_the_buffer_has_become() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let _current = rig.context().make_current()?;
    let set = |raw: *mut u32| {
        // SAFETY: the buffer has so many elements at each replay.
        succeeds(unsafe { cuda_sys::cuMemsetD32Async(raw as u64, 7, LEN, stream.as_raw()) })
    };
    let ways: [&Write<'_>; 5] = [
        &|buffer| rig.slow_fill(&stream, buffer, 7),
        &|buffer| rig.slow_fill(&stream, Arg((Some(buffer),)), 7),
        &|mut buffer| rig.slow_fill(&stream, buffer.as_destination(), 7),
        &|buffer| stream.lend(buffer, set),
        &|buffer| stream.loan(buffer).map(|loan| set(*loan.raw())),
    ];
    for (way, write) in ways.into_iter().enumerate() {
        // The driver checks the range of a fill as it is captured, so that needs its page.
        for len in usize::from(way > 2)..2 {
            let mut buffer = stream.zeroed_growable(len, LEN)?;
            let (graph, ()) = stream.capture(|_| write(&mut buffer))?;
            buffer.grow(&other, LEN)?;
            assert!(graph.uses(buffer.region(LEN - 1..)?), "way {way}");
            stream.replay(&graph)?;
            assert_eq!(other.download(buffer.region(1..)?)?, [7; LEN - 1]);
        }
    }
    Ok(())
}

fn a_graph_that_reads_the_buffer_waits_for_its_growth() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (mut buffer, mut seen) = (
        stream.zeroed_growable::<u32>(0, LEN)?,
        stream.zeroed::<u32>(LEN)?,
    );
    let (graph, ()) = stream.capture(|_| rig.slow_copy(&stream, &mut seen, &buffer))?;
    buffer.grow(&other, LEN)?;
    rig.slow_fill(&other, &mut buffer, 7)?;
    stream.replay(&graph)?;
    other.fill(&mut buffer, 8)?;
    // The graph keeps it, though it had no element then.
    drop(buffer);
    assert_eq!(other.download(&seen)?, [7; LEN]);
    stream.replay(&graph)?;
    assert_eq!(other.download(&seen)?, [8; LEN]);
    Ok(())
}

fn a_graph_of_a_part_or_a_copy_claims_no_more() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let mut buffer = stream.zeroed_growable::<u32>(LEN, 2 * LEN)?;
    let (graph, ()) = stream.capture(|_| {
        stream.fill(&mut buffer, 1)?;
        rig.slow_fill(stream, buffer.region_mut(..)?, 2)?;
        rig.slow_fill(stream, Partial::new(&mut buffer).writes(Some(0..LEN))?, 3)
    })?;
    buffer.grow(stream, 2 * LEN)?;
    assert!(graph.uses(&buffer) && !graph.uses(buffer.region(LEN..)?));
    Ok(())
}

fn shrinking_waits_for_a_replay_and_stops_at_the_captured_length() -> TestResult {
    const PAGE: usize = 1 << 19;
    let rig = Rig::primary()?;
    let (stream, mut seen) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let mut buffer = stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?;
    let second_page = buffer.as_raw() + 4 * PAGE as u64;
    let (graph, ()) = stream.capture(|_| {
        let _whole = stream.loan(&buffer)?;
        rig.slow_copy(stream, &mut seen, second_page)
    })?;
    buffer.grow(stream, 2 * PAGE)?;
    stream.fill(&mut buffer, 7)?;
    stream.synchronize()?;
    stream.replay(&graph)?;
    assert_refused(buffer.shrink(PAGE - 1), &["cannot shrink", "graph"]);
    buffer.shrink(PAGE)?;
    assert_eq!(buffer.held_bytes()?, 4 * PAGE);
    assert_eq!(stream.download(&seen)?, [7; LEN]);
    Ok(())
}

fn outside_a_capture_growing_waits_for_no_launch() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other]: [Stream; 2] = rig.streams()?;
    let mut buffer = stream.zeroed_growable::<u32>(LEN, 2 * LEN)?;
    rig.slow_fill(&stream, &mut buffer, 1)?;
    rig.slow_fill(&stream, Arg(&mut buffer), 2)?;
    stream.lend(&mut buffer, drop)?;
    assert_eq!(cost(|| buffer.grow(&other, 2 * LEN))?.waits, 0);
    Ok(())
}
