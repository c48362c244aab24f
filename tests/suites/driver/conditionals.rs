//! Conditional nodes: loops and branches that a kernel decides on.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cuda_safe_tests::{TestResult, driver_is_at_least, is_simulated, sim, skip, tests};
use cuda_sys::*;

use super::support::*;

tests![
    a_loop_repeats_and_a_branch_does_not,
    a_body_forks_and_nests,
    a_graph_with_a_body_is_instantiated_once_and_never_cloned,
    an_update_reaches_into_a_body,
    a_body_has_no_host_node_and_no_other_context.isolated(),
    an_event_of_an_ended_capture_cannot_be_waited_for,
    a_failed_capture_of_a_body_breaks_the_graph.sim_only(),
    unordered_nodes_of_a_body_race.sim_only(),
    a_body_races_with_a_node_beside_it.sim_only(),
    an_endless_loop_is_a_fault.sim_only().any_release(),
    a_condition_is_set_before_it_is_tested.sim_only(),
    a_condition_is_set_only_in_its_graph.sim_only(),
];

/// Sets a condition to whether a counter is above zero, and counts it down.
const COUNT_DOWN: &str = "
    .version 7.0
    .target sm_50
    .address_size 64
    .extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
    .visible .entry count_down(.param .u64 condition, .param .u64 counter) {
        .reg .pred %p;
        .reg .b32 %r<3>;
        .reg .b64 %a<2>;
        ld.param.u64 %a0, [condition];
        ld.param.u64 %a1, [counter];
        ld.u32 %r0, [%a1];
        setp.ne.u32 %p, %r0, 0;
        selp.u32 %r1, 1, 0, %p;
        sub.u32 %r2, %r0, %r1;
        st.u32 [%a1], %r2;
        {
            .param .b64 first;
            .param .b32 second;
            st.param.b64 [first], %a0;
            st.param.b32 [second], %r1;
            call.uni cudaGraphSetConditional, (first, second);
        }
        ret;
    }";

const IF: CUgraphConditionalNodeType = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF;
const WHILE: CUgraphConditionalNodeType = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;

struct Rig {
    gpu: Gpu,
    on: CUstream,
    count_down: CUfunction,
    one: CUdeviceptr,
}

impl Rig {
    fn new() -> TestResult<Self> {
        if !driver_is_at_least(12, 4) {
            skip!("bodies with fills and copies need CUDA 12.4");
        }
        Ok(Rig {
            gpu: Gpu::new()?,
            on: stream()?,
            count_down: kernel(COUNT_DOWN, c"count_down")?,
            one: upload(&[1])?,
        })
    }

    fn add(&self, amount: u64, to: CUdeviceptr, on: CUstream) -> TestResult {
        self.gpu
            .launch(c"saxpy_u32", on, &[to, self.one, amount, 1, 0])
    }

    fn condition(&self, default: Option<u32>) -> TestResult<u64> {
        let (graph, flags) = (capture_info(self.on)?.0, default.is_some().into());
        Ok(get!(cuGraphConditionalHandleCreate(
            graph,
            self.gpu.context,
            default.unwrap_or(0),
            flags
        )))
    }

    /// Ends the capture, adds a node, and begins to capture its body. Returns the node and its graph.
    fn enter(
        &self,
        kind: CUgraphConditionalNodeType,
        handle: u64,
    ) -> TestResult<(CUgraph, CUgraphNode)> {
        let (after, graph) = (dependencies(self.on)?, end_capture(self.on)?);
        let mut parameters = CUgraphNodeParams {
            type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            ..Default::default()
        };
        parameters.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
            handle,
            type_: kind,
            size: 1,
            phGraph_out: null_mut(),
            ctx: self.gpu.context,
        };
        let first = after.first().map_or(null(), |_| after.as_ptr());
        let node = get!(cuGraphAddNode(graph, first, after.len(), &mut parameters));
        // SAFETY: the driver has pointed this member at one graph.
        let body = unsafe { *parameters.__bindgen_anon_1.conditional.phGraph_out };
        call!(cuStreamBeginCaptureToGraph(
            self.on,
            body,
            null(),
            null(),
            0,
            LOCAL
        ));
        Ok((graph, node))
    }

    /// Captures a conditional node with its body, and goes on behind it.
    fn node(
        &self,
        kind: CUgraphConditionalNodeType,
        handle: u64,
        body: impl FnOnce() -> TestResult,
    ) -> TestResult {
        let (graph, node) = self.enter(kind, handle)?;
        body()?;
        end_capture(self.on)?;
        call!(cuStreamBeginCaptureToGraph(
            self.on,
            graph,
            &node,
            null(),
            1,
            LOCAL
        ));
        Ok(())
    }

    /// Captures a body that runs while, or if, a counter is above zero.
    fn counted(
        &self,
        kind: CUgraphConditionalNodeType,
        counter: CUdeviceptr,
        body: impl FnOnce() -> TestResult,
    ) -> TestResult {
        let handle = self.condition(None)?;
        let test = || launch_with(self.count_down, self.on, &[], &[handle, counter]);
        test()?;
        self.node(kind, handle, || body().and_then(|()| test()))
    }

    fn replay(&self, work: impl FnOnce() -> TestResult) -> TestResult {
        call!(cuStreamBeginCapture_v2(self.on, LOCAL));
        work()?;
        replay_once(self.on)?;
        call!(cuStreamSynchronize(self.on));
        Ok(())
    }
}

fn a_loop_repeats_and_a_branch_does_not() -> TestResult {
    let rig = Rig::new()?;
    for (kind, count, rounds) in [(WHILE, 0, 0), (WHILE, 5, 5), (IF, 0, 0), (IF, 5, 1)] {
        let (counter, sums) = (upload(&[count])?, upload(&[0, 9])?);
        rig.replay(|| {
            rig.counted(kind, counter, || rig.add(1, sums, rig.on))?;
            copy(sums + 4, sums, 1, rig.on)
        })?;
        assert_eq!(read(sums, 2, rig.on)?, [rounds; 2], "{kind:?}");
    }
    Ok(())
}

fn a_body_forks_and_nests() -> TestResult {
    let (rig, fork) = (Rig::new()?, stream()?);
    let (outer, inner, sums) = (upload(&[3])?, alloc(1)?, upload(&[0; 3])?);
    rig.replay(|| {
        rig.counted(WHILE, outer, || {
            fill(inner, 4, 1, rig.on)?;
            rig.counted(WHILE, inner, || {
                order(rig.on, fork)?;
                rig.add(1, sums, rig.on)?;
                rig.add(2, sums + 4, fork)?;
                order(fork, rig.on)
            })?;
            copy(sums + 8, sums + 4, 1, rig.on)
        })
    })?;
    assert_eq!(read(sums, 3, rig.on)?, [12, 24, 24]);
    Ok(())
}

fn a_graph_with_a_body_is_instantiated_once_and_never_cloned() -> TestResult {
    let (rig, counter) = (Rig::new()?, upload(&[1])?);
    let graph = capture(rig.on, || rig.counted(IF, counter, || Ok(())))?;
    assert_ne!(
        status!(cuGraphClone(&mut null_mut(), graph)),
        CUresult::CUDA_SUCCESS
    );
    for _ in 0..2 {
        let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
        let second = status!(cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0));
        assert_ne!(second, CUresult::CUDA_SUCCESS);
        call!(cuGraphExecDestroy(executable));
    }
    call!(cuGraphDestroy(graph));
    Ok(())
}

fn an_update_reaches_into_a_body() -> TestResult {
    let (rig, counter, sum) = (Rig::new()?, upload(&[3])?, upload(&[0])?);
    let graph = |kind, amounts: &[u64]| {
        let body = || {
            amounts
                .iter()
                .try_for_each(|&amount| rig.add(amount, sum, rig.on))
        };
        capture(rig.on, || rig.counted(kind, counter, body))
    };
    let first = graph(WHILE, &[1])?;
    let executable = get!(cuGraphInstantiateWithFlags(first, 0));
    call!(cuGraphDestroy(first));
    assert_eq!(update(executable, graph(WHILE, &[10])?)?, None);
    call!(cuGraphLaunch(executable, rig.on));
    assert_eq!(read(sum, 1, rig.on)?, [30]);
    let refusals = [
        update(executable, graph(WHILE, &[1, 1])?)?,
        update(executable, graph(IF, &[1])?)?,
    ];
    assert!(refusals.iter().all(Option::is_some), "{refusals:?}");
    call!(cuGraphExecDestroy(executable));
    Ok(())
}

fn a_body_has_no_host_node_and_no_other_context() -> TestResult {
    extern "C" fn nothing(_: *mut c_void) {}
    let (far, far_stream) = (Gpu::new()?, stream()?);
    let (spin, rig) = (far.function(c"spin")?, Rig::new()?);
    for is_host in [true, false] {
        call!(cuStreamBeginCapture_v2(rig.on, LOCAL));
        let (graph, _) = rig.enter(IF, rig.condition(Some(1))?)?;
        // The driver may refuse at any of these steps.
        let mut steps = Vec::new();
        if is_host {
            steps.push(status!(cuLaunchHostFunc(rig.on, Some(nothing), null_mut())));
        } else {
            let (forked, mut arguments) = (record(rig.on)?, pointers(&[0]));
            far.enter()?;
            let joined = get!(cuEventCreate(0));
            steps.extend([
                status!(cuStreamWaitEvent(far_stream, forked, 0)),
                status!(cuLaunchKernel(
                    spin,
                    1,
                    1,
                    1,
                    1,
                    1,
                    1,
                    0,
                    far_stream,
                    arguments.as_mut_ptr(),
                    null_mut()
                )),
                status!(cuEventRecord(joined, far_stream)),
            ]);
            rig.gpu.enter()?;
            steps.push(status!(cuStreamWaitEvent(rig.on, joined, 0)));
        }
        let is_ok = |steps: &[CUresult]| steps.iter().all(|&it| it == CUresult::CUDA_SUCCESS);
        steps.push(status!(cuStreamEndCapture(rig.on, &mut null_mut())));
        if is_ok(&steps) {
            steps.push(status!(cuGraphInstantiateWithFlags(
                &mut null_mut(),
                graph,
                0
            )));
        }
        assert!(!is_ok(&steps), "host node: {is_host}");
    }
    Ok(())
}

fn an_event_of_an_ended_capture_cannot_be_waited_for() -> TestResult {
    let (rig, word) = (Rig::new()?, alloc(1)?);
    call!(cuStreamBeginCapture_v2(rig.on, LOCAL));
    fill(word, 1, 1, rig.on)?;
    let event = record(rig.on)?;
    rig.node(IF, rig.condition(Some(1))?, || fill(word, 2, 1, rig.on))?;
    call!(cuStreamWaitEvent(rig.on, event, 0) => CUDA_ERROR_INVALID_VALUE);
    call!(cuStreamEndCapture(rig.on, &mut null_mut()) => CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    // That has destroyed the graph.
    assert!(!is_simulated() || !format!("{:?}", sim().leaks()).contains("graph"));
    Ok(())
}

fn a_failed_capture_of_a_body_breaks_the_graph() -> TestResult {
    let rig = Rig::new()?;
    call!(cuStreamBeginCapture_v2(rig.on, LOCAL));
    let (graph, _) = rig.enter(IF, rig.condition(Some(1))?)?;
    call!(cuStreamSynchronize(rig.on) => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    call!(cuStreamEndCapture(rig.on, &mut null_mut()) => CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    call!(cuGraphDestroy(graph) => CUDA_ERROR_INVALID_VALUE);
    expect_fault("crashes the driver");
    Ok(())
}

fn unordered_nodes_of_a_body_race() -> TestResult {
    let (rig, counter, words) = (Rig::new()?, upload(&[2])?, upload(&[0; 3])?);
    rig.replay(|| {
        rig.counted(WHILE, counter, || {
            // The write follows only one of the two reads, and runs after both.
            let first = node_after(rig.on, &[], || copy(words + 4, words, 1, rig.on))?;
            let write = node_after(rig.on, &[first], || fill(words, 1, 1, rig.on))?;
            let second = node_after(rig.on, &[], || copy(words + 8, words, 1, rig.on))?;
            set_dependencies(rig.on, &[write, second])
        })
    })?;
    expect_fault("race on bytes 0..4");
    Ok(())
}

fn a_body_races_with_a_node_beside_it() -> TestResult {
    let (rig, counter, word) = (Rig::new()?, upload(&[1])?, upload(&[0])?);
    rig.replay(|| {
        rig.counted(WHILE, counter, || fill(word, 1, 1, rig.on))?;
        node_after(rig.on, &[], || fill(word, 2, 1, rig.on)).map(drop)
    })?;
    expect_fault("race");
    Ok(())
}

fn an_endless_loop_is_a_fault() -> TestResult {
    let rig = Rig::new()?;
    call!(cuStreamBeginCapture_v2(rig.on, LOCAL));
    rig.node(WHILE, rig.condition(Some(1))?, || Ok(()))?;
    replay_once(rig.on)?;
    call!(cuStreamSynchronize(rig.on) => CUDA_ERROR_LAUNCH_TIMEOUT);
    expect_fault("endless");
    Ok(())
}

fn a_condition_is_set_before_it_is_tested() -> TestResult {
    let (rig, counter) = (Rig::new()?, upload(&[1])?);
    rig.replay(|| rig.node(IF, rig.condition(None)?, || Ok(())))?;
    expect_fault("has not been set");
    call!(cuStreamBeginCapture_v2(rig.on, LOCAL));
    let handle = rig.condition(Some(0))?;
    launch_with(rig.count_down, rig.on, &[], &[handle, counter])?;
    set_dependencies(rig.on, &[])?;
    rig.node(IF, handle, || Ok(()))?;
    replay_once(rig.on)?;
    call!(cuStreamSynchronize(rig.on) => CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_fault("in a race");
    Ok(())
}

fn a_condition_is_set_only_in_its_graph() -> TestResult {
    let (rig, counter, mut handle) = (Rig::new()?, upload(&[1])?, 0);
    rig.replay(|| {
        handle = rig.condition(Some(0))?;
        rig.node(IF, handle, || Ok(()))
    })?;
    launch_with(rig.count_down, rig.on, &[], &[handle, counter])?;
    call!(cuStreamSynchronize(rig.on) => CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_fault("is not of this replay");
    Ok(())
}
