//! Replays that say which parts they touch, and uploads ahead of a replay.

use crate::common::{Gate, assert_refused, graph_of};
use crate::rig::{LEN, Rig, follows};
use cuda_safe::{Error, Graph, Partial, Result, SharedBuffer, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::ops::Range;

tests![
    other_pages_stay_free_and_the_named_ones_are_ordered.sim_only(),
    a_swap_finishes_while_a_replay_of_other_pages_is_held_up.isolated(),
    whole_and_partial_replays_alternate.sim_only(),
    the_rest_of_an_allocation_is_claimed_as_it_was_captured.sim_only(),
    an_output_is_claimed_whole_since_a_temporary_may_have_had_its_place.sim_only(),
    views_and_several_allocations_are_narrowed_in_any_order.sim_only(),
    only_the_parts_count_beside_an_open_capture,
    only_a_guard_on_a_part_or_memory_that_the_graph_lacks_is_refused,
    a_graph_is_uploaded_without_running,
];

fn page(index: usize) -> Range<usize> {
    index * LEN..(index + 1) * LEN
}

/// Returns a graph that claims four pages, and copies page 0 to page 1.
fn decoder(rig: &Rig, pages: &SharedBuffer<u32>) -> Result<Graph> {
    graph_of(&rig.gpu.stream, |stream| {
        stream.lend(pages.region_mut(..4 * LEN)?, drop)?;
        rig.slow_copy(stream, pages.region_mut(page(1))?, pages.region(page(0))?)
    })
}

fn decode(stream: &Stream, graph: &Graph, pages: &SharedBuffer<u32>) -> Result<()> {
    let parts = Partial::new(pages.region_mut(..4 * LEN)?)
        .reads([page(0)])?
        .writes([page(1)])?;
    // SAFETY: the graph touches just those pages.
    unsafe { stream.replay_partial(graph, &[parts]) }
}

/// Returns whether a new stream's read or write of a page waits for `stream`.
fn waits(stream: &Stream, pages: &SharedBuffer<u32>, index: usize, writes: bool) -> Result<bool> {
    let other = stream.context().new_stream()?;
    // Otherwise its drop could see the work finish, which orders that before all later work.
    sim().pause();
    match writes {
        true => other.fill(pages.region_mut(page(index))?, 0),
        false => other.upload(pages.region(page(index))?).map(drop),
    }?;
    let waits = follows(&other, stream);
    drop(other);
    sim().resume();
    Ok(waits)
}

fn other_pages_stay_free_and_the_named_ones_are_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, swap, writer], pages) = (
        rig.streams()?,
        rig.gpu.stream.zeroed(4 * LEN)?.into_shared(),
    );
    let graph = decoder(&rig, &pages)?;
    rig.slow_fill(&writer, pages.region_mut(page(0))?, 5)?;
    rig.slow_fill(&swap, pages.region_mut(page(3))?, 6)?;
    decode(&stream, &graph, &pages)?;
    assert!(follows(&stream, &writer) && !follows(&stream, &swap));
    for (index, writes, expected) in [
        (2, true, false),
        (0, false, false),
        (1, false, true),
        (0, true, true),
    ] {
        assert_eq!(waits(&stream, &pages, index, writes)?, expected, "{index}");
    }
    assert_eq!(swap.download(pages.region(page(1))?)?, [5; LEN]);
    Ok(())
}

fn a_swap_finishes_while_a_replay_of_other_pages_is_held_up() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, swap], pages) = (
        rig.streams()?,
        rig.gpu.stream.upload(&[3; 4 * LEN])?.into_shared(),
    );
    let graph = decoder(&rig, &pages)?;
    stream.replay(&graph)?;
    swap.fill(pages.region_mut(page(0))?, 4)?;
    rig.context().synchronize()?;
    let gate = Gate::on(&stream)?;
    decode(&stream, &graph, &pages)?;
    assert_eq!(swap.download(pages.region(page(2))?)?, [3; LEN]);
    drop(gate);
    assert_eq!(swap.download(pages.region(page(1))?)?, [4; LEN]);
    Ok(())
}

fn whole_and_partial_replays_alternate() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream], pages) = (
        rig.streams()?,
        rig.gpu.stream.zeroed(4 * LEN)?.into_shared(),
    );
    let graph = decoder(&rig, &pages)?;
    for looks_between in [true, false] {
        stream.replay(&graph)?;
        assert!(!looks_between || waits(&stream, &pages, 2, true)?);
        decode(&stream, &graph, &pages)?;
        stream.synchronize()?;
        decode(&stream, &graph, &pages)?;
        assert!(!waits(&stream, &pages, 2, true)?);
        stream.replay(&graph)?;
        assert!(waits(&stream, &pages, 3, false)?);
    }
    Ok(())
}

fn the_rest_of_an_allocation_is_claimed_as_it_was_captured() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, arena) = (
        &rig.gpu.stream,
        rig.gpu.stream.zeroed::<u32>(5 * LEN)?.into_shared(),
    );
    let graph = graph_of(stream, |stream| {
        stream.lend(arena.region_mut(..)?, drop)?;
        stream.fill(arena.region_mut(page(0))?, 1)
    })?;
    stream.synchronize()?;
    let [one, three] = [1, 3].map(|index| arena.region_mut(page(index)).map(Partial::new));
    // SAFETY: the graph touches neither page.
    unsafe { stream.replay_partial(&graph, &[three?, one?]) }?;
    for index in 0..5 {
        assert_eq!(
            waits(stream, &arena, index, true)?,
            index % 2 == 0,
            "{index}"
        );
    }
    Ok(())
}

fn an_output_is_claimed_whole_since_a_temporary_may_have_had_its_place() -> TestResult {
    let [stream] = Rig::primary()?.streams()?;
    let (graph, output) = stream.capture(|_| {
        let place = stream.zeroed::<u32>(2 * LEN)?.as_raw();
        stream.record_event()?;
        // SAFETY: nothing is read before it is written.
        let output = unsafe { stream.uninit::<u32>(2 * LEN) }?.into_shared();
        assert_eq!(output.as_raw(), place);
        stream.fill(output.region_mut(page(0))?, 1).map(|()| output)
    })?;
    let parts = Partial::new(output.region_mut(..)?).writes([page(0)])?;
    // SAFETY: the one operation that is given the output writes just that page.
    unsafe { stream.replay_partial(&graph, &[parts]) }?;
    assert!(waits(&stream, &output, 1, true)?);
    Ok(())
}

fn views_and_several_allocations_are_narrowed_in_any_order() -> TestResult {
    let [stream] = Rig::primary()?.streams()?;
    let new = || stream.zeroed::<u32>(4 * LEN).map(|it| it.into_shared());
    let [a, b, other] = [new()?, new()?, new()?];
    let column = |of| SharedBuffer::view_mut(of, [4, LEN])?.slice((.., ..1));
    let graph = graph_of(&stream, |stream| {
        stream.lend((column(&a)?, column(&b)?), drop)?;
        stream.fill(other.region_mut(..)?, 1)
    })?;
    stream.synchronize()?;
    for [first, second] in [[&a, &b], [&b, &a]] {
        let untouched = [column(first)?, column(second)?].map(Partial::new);
        // SAFETY: the graph touches neither buffer.
        unsafe { stream.replay_partial(&graph, &untouched) }?;
        assert!(!waits(&stream, &a, 0, true)? && !waits(&stream, &b, 0, true)?);
    }
    Ok(())
}

fn only_the_parts_count_beside_an_open_capture() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, captured] = rig.streams()?;
    let pages = stream.zeroed(4 * LEN)?.into_shared();
    let graph = decoder(&rig, &pages)?;
    let _capture = captured.begin_capture()?;
    captured.fill(pages.region_mut(page(2))?, 1)?;
    decode(&stream, &graph, &pages)?;
    captured.fill(pages.region_mut(page(0))?, 1)?;
    assert_refused(
        decode(&stream, &graph, &pages),
        &["not part of the capture"],
    );
    Ok(())
}

fn only_a_guard_on_a_part_or_memory_that_the_graph_lacks_is_refused() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, pages) = (
        &rig.gpu.stream,
        rig.context().zeroed_pinned(4 * LEN)?.into_shared(),
    );
    let (graph, other) = (
        decoder(&rig, &pages)?,
        stream.zeroed(4 * LEN)?.into_shared(),
    );
    assert_refused(decode(stream, &graph, &other), &["does not use the memory"]);
    let (used, free) = pages.split_at(2 * LEN)?;
    let guard = free.read()?;
    assert!(matches!(stream.replay(&graph), Err(Error::HostGuard)));
    decode(stream, &graph, &pages)?;
    let _guards = (guard, used.read()?);
    assert!(matches!(
        decode(stream, &graph, &pages),
        Err(Error::HostGuard)
    ));
    Ok(())
}

fn a_graph_is_uploaded_without_running() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, other], mut data) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    let graph = graph_of(&stream, |stream| rig.slow_fill(stream, &mut data, 1))?;
    other.prepare_replay(&graph)?;
    assert!(!is_simulated() || sim().count("cuGraphUpload") == 1);
    assert_eq!(stream.download(&data)?, [0; LEN]);
    stream.replay(&graph)?;
    assert_eq!(other.download(&data)?, [1; LEN]);
    Ok(())
}
