//! The edges of a captured graph: reading them, setting them, and what a replay makes of them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::ptr::null_mut;

use cuda_safe_tests::{TestResult, tests};

use super::support::*;

tests![
    a_wait_adds_all_the_dependencies_of_its_event,
    a_graph_has_the_edges_that_were_set,
    nodes_that_were_set_aside_need_no_join,
    dependencies_are_set_only_in_a_capture,
    a_missing_edge_is_a_race_and_changes_the_result.sim_only(),
    a_missing_edge_is_found_among_thousands_of_nodes.sim_only(),
    a_dependency_is_a_live_node_of_the_same_graph.sim_only(),
];

fn a_wait_adds_all_the_dependencies_of_its_event() -> TestResult {
    let (_gpu, origin, fork, words) = (Gpu::new()?, stream()?, stream()?, alloc(3)?);
    let set_of = |stream| dependencies(stream).map(BTreeSet::from_iter);
    call!(cuStreamBeginCapture_v2(origin, LOCAL));
    assert_eq!(dependencies(origin)?, []);
    order(origin, fork)?;
    let a = node_after(fork, &[], || fill(words, 1, 1, fork))?;
    let b = node_after(fork, &[], || fill(words + 4, 2, 1, fork))?;
    call!(cuStreamUpdateCaptureDependencies(
        fork,
        [a].as_mut_ptr(),
        1,
        0
    ));
    assert_eq!(set_of(fork)?, [a, b].into());
    let c = node_after(origin, &[], || fill(words + 8, 3, 1, origin))?;
    order(fork, origin)?;
    order(fork, origin)?;
    assert_eq!(
        (set_of(origin)?, dependencies(origin)?.len()),
        ([a, b, c].into(), 3)
    );
    replay_once(origin)?;
    assert_eq!(read(words, 3, origin)?, [1, 2, 3]);
    Ok(())
}

fn a_graph_has_the_edges_that_were_set() -> TestResult {
    let (_gpu, on, words) = (Gpu::new()?, stream()?, alloc(4)?);
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    let node = |after: &[_]| node_after(on, after, || fill(words, 1, 1, on));
    let a = node(&[])?;
    let (b, c) = (node(&[a])?, node(&[a])?);
    let d = node(&[b, c])?;
    let (open, graph) = (capture_info(on)?.0, end_capture(on)?);
    assert_eq!(open, graph);

    let (mut from, mut to, mut count) = ([a; 5], [a; 5], 5);
    call!(cuGraphGetEdges(
        graph,
        from.as_mut_ptr(),
        to.as_mut_ptr(),
        &mut count
    ));
    let edges = BTreeSet::from_iter(from.into_iter().zip(to).take(count));
    assert_eq!(edges, [(a, b), (a, c), (b, d), (c, d)].into());

    let file = std::env::temp_dir().join(format!("edges-{}.dot", std::process::id()));
    let path = CString::new(file.as_os_str().as_encoded_bytes())?;
    call!(cuGraphDebugDotPrint(graph, path.as_ptr(), 0));
    call!(cuGraphDestroy(graph));
    let text = std::fs::read_to_string(&file)?;
    std::fs::remove_file(file)?;
    let number = |side: &str| side.split_once("_node_")?.1.split('"').next()?.parse().ok();
    let arrows = text.lines().filter_map(|line| line.split_once(" -> "));
    let drawn =
        Option::<BTreeSet<(u32, u32)>>::from_iter(arrows.map(|(a, b)| number(a).zip(number(b))));
    assert_eq!(
        drawn,
        Some([(0, 1), (0, 2), (1, 3), (2, 3)].into()),
        "{text}"
    );
    Ok(())
}

fn nodes_that_were_set_aside_need_no_join() -> TestResult {
    let (_gpu, on, words) = (Gpu::new()?, stream()?, alloc(2)?);
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    fill(words, 1, 1, on)?;
    node_after(on, &[], || fill(words + 4, 2, 1, on))?;
    replay_once(on)?;
    assert_eq!(read(words, 2, on)?, [1, 2]);
    Ok(())
}

fn dependencies_are_set_only_in_a_capture() -> TestResult {
    let (_gpu, on) = (Gpu::new()?, stream()?);
    call!(cuStreamUpdateCaptureDependencies(on, null_mut(), 0, 1) => CUDA_ERROR_ILLEGAL_STATE);
    Ok(())
}

fn a_missing_edge_is_a_race_and_changes_the_result() -> TestResult {
    let (_gpu, on) = (Gpu::new()?, stream()?);
    for has_edge in [true, false] {
        let words = upload(&[0, 0])?;
        call!(cuStreamBeginCapture_v2(on, LOCAL));
        let first = node_after(on, &[], || fill(words, 7, 1, on))?;
        node_after(on, &[first][..has_edge.into()], || {
            copy(words + 4, words, 1, on)
        })?;
        replay_once(on)?;
        assert_eq!(read(words, 2, on)?, [7, if has_edge { 7 } else { 0 }]);
        if has_edge {
            expect_no_fault()
        } else {
            expect_fault("race")
        }
    }
    Ok(())
}

fn a_missing_edge_is_found_among_thousands_of_nodes() -> TestResult {
    let (_gpu, on, words) = (Gpu::new()?, stream()?, alloc(8)?);
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    let mut ends = vec![Vec::new(); 8];
    for index in 0..8_000 {
        // One node writes the word of the chain beside its own.
        let (chain, word) = (index % 8, (index + usize::from(index == 7_999)) % 8);
        let work = || fill(words + 4 * word as u64, 1, 1, on);
        ends[chain] = vec![node_after(on, &ends[chain], work)?];
    }
    replay_once(on)?;
    call!(cuStreamSynchronize(on));
    expect_fault("race on bytes 0..4");
    Ok(())
}

fn a_dependency_is_a_live_node_of_the_same_graph() -> TestResult {
    let (_gpu, on, words) = (Gpu::new()?, stream()?, alloc(1)?);
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    let mut foreign = node_after(on, &[], || fill(words, 1, 1, on))?;
    let other = end_capture(on)?;
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    call!(cuStreamUpdateCaptureDependencies(on, &mut foreign, 1, 1) => CUDA_ERROR_INVALID_VALUE);
    call!(cuGraphDestroy(other));
    call!(cuStreamUpdateCaptureDependencies(on, &mut foreign, 1, 1) => CUDA_ERROR_INVALID_HANDLE);
    expect_fault("dead graph node");
    replay_once(on)
}
