//! Executable graphs: what an update may change, uploads, and priorities.

use std::ptr::null_mut;

use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::*;

use super::support::*;

tests![
    an_update_keeps_the_kinds_of_nodes_and_their_edges,
    kernel_nodes_take_the_priority_of_their_stream,
    an_upload_runs_nothing,
    an_upload_follows_the_replays_before_it.sim_only(),
    a_replay_outlives_its_graph,
];

type Why = CUgraphExecUpdateResult;

const USE_PRIORITIES: u64 =
    CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0 as u64;

fn instantiate(graph: CUgraph, flags: u64) -> TestResult<CUgraphExec> {
    let executable = get!(cuGraphInstantiateWithFlags(graph, flags));
    call!(cuGraphDestroy(graph));
    Ok(executable)
}

fn an_update_keeps_the_kinds_of_nodes_and_their_edges() -> TestResult {
    let (gpu, on, words) = (Gpu::new()?, stream()?, alloc(3)?);
    // A fill and a kernel, and then a third node that depends on those that `after` picks.
    let graph = |value: u32, is_kernel: bool, after: &[usize]| {
        capture(on, || {
            let by_kernel = |at| gpu.launch(c"fill_u32", on, &[at, value.into(), 1, 0]);
            let firsts = [
                node_after(on, &[], || fill(words, value, 1, on))?,
                node_after(on, &[], || by_kernel(words + 4))?,
            ];
            set_dependencies(on, &Vec::from_iter(after.iter().map(|&it| firsts[it])))?;
            if is_kernel {
                by_kernel(words + 8)
            } else {
                fill(words + 8, value, 1, on)
            }
        })
    };
    let executable = instantiate(graph(1, false, &[0, 1])?, 0)?;
    assert_eq!(update(executable, graph(2, false, &[0, 1])?)?, None);
    let refusals = [
        update(executable, graph(3, true, &[0, 1])?)?,
        update(executable, graph(4, false, &[0])?)?,
    ];
    let expected = [
        Why::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED,
        Why::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
    ];
    assert_eq!(refusals, expected.map(Some));
    assert_eq!(update(executable, graph(2, false, &[1, 0])?)?, None);
    call!(cuGraphLaunch(executable, on));
    assert_eq!(read(words, 3, on)?, [2; 3]);
    call!(cuGraphExecDestroy(executable));
    Ok(())
}

fn kernel_nodes_take_the_priority_of_their_stream() -> TestResult {
    let gpu = Gpu::new()?;
    let graph = |priority: i32| {
        let on = get!(cuStreamCreateWithPriority(1, priority));
        capture(on, || {
            let node = node_after(on, &[], || gpu.launch(c"spin", on, &[0]))?;
            let mut value = CUlaunchAttributeValue::default();
            call!(cuGraphKernelNodeGetAttribute(
                node,
                CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
                &mut value
            ));
            // SAFETY: the driver has written this member.
            assert_eq!(unsafe { value.priority }, priority);
            Ok(())
        })
    };
    for flags in [0, USE_PRIORITIES] {
        let executable = instantiate(graph(-1)?, flags)?;
        let refusal = (flags != 0).then_some(Why::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED);
        assert_eq!(update(executable, graph(0)?)?, refusal);
        call!(cuGraphExecDestroy(executable));
    }
    Ok(())
}

fn an_upload_runs_nothing() -> TestResult {
    let (_gpu, on, word) = (Gpu::new()?, stream()?, upload(&[1])?);
    let executable = instantiate(capture(on, || fill(word, 2, 1, on))?, 0)?;
    call!(cuGraphUpload(executable, on));
    assert_eq!(read(word, 1, on)?, [1]);
    call!(cuGraphLaunch(executable, on));
    assert_eq!(read(word, 1, on)?, [2]);
    call!(cuGraphExecDestroy(executable));
    Ok(())
}

fn an_upload_follows_the_replays_before_it() -> TestResult {
    let (_gpu, on, other, word) = (Gpu::new()?, stream()?, stream()?, upload(&[1])?);
    let executable = instantiate(capture(on, || fill(word, 2, 1, on))?, 0)?;
    call!(cuGraphLaunch(executable, on));
    call!(cuGraphUpload(executable, other));
    assert!(sim().pending() > 0);
    assert_eq!(read(word, 1, other)?, [2]);
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    call!(cuGraphUpload(executable, on) => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    call!(cuStreamEndCapture(on, &mut null_mut()) => CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    Ok(())
}

fn a_replay_outlives_its_graph() -> TestResult {
    let (gpu, on, word) = (Gpu::new()?, stream()?, upload(&[1])?);
    call!(cuStreamBeginCapture_v2(on, LOCAL));
    gpu.launch(c"fill_u32", on, &[word, 2, 1, 5_000_000])?;
    replay_once(on)?;
    assert_eq!(read(word, 1, on)?, [2]);
    Ok(())
}
