//! The inside of replayed graphs.

use super::support::{Bench, LEN, STALL, assert_causal, listed, named, stall, traced, why};
use crate::common::{Gpu, Log, graph_of, graph_over};
use cuda_safe::trace::{self, Cause, Kind};
use cuda_safe::{Error, Graph, LaunchConfig, Result, sys};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, skip, tests};

tests![
    a_graph_from_before_the_trace_shows_its_operations_and_the_causes_of_its_edges,
    a_stream_that_runs_its_own_work_in_a_graph_is_not_waiting,
    independent_operations_of_one_captured_stream_have_no_edge,
    a_graph_can_be_updated_between_traced_replays,
    a_graph_of_two_contexts_is_traced_in_both,
    another_librarys_nodes_and_dependent_launches_are_traced,
    a_loop_is_one_operation_and_replays_as_before_afterwards,
    a_loop_whose_handle_was_given_out_is_traced_as_a_whole.isolated(),
    a_replay_that_does_not_fit_is_dropped_and_still_runs,
    a_loop_after_work_on_two_streams_is_one_operation,
    a_full_trace_does_not_read_a_graph_again_at_each_replay.sim_only(),
];

fn a_graph_from_before_the_trace_shows_its_operations_and_the_causes_of_its_edges() -> TestResult {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        mut ghost,
        kernels,
    } = Bench::new()?;
    let (ones, mut line) = (compute.upload(&[1u32; LEN])?, 0);
    let graph = graph_over([&compute, &halo], |_| {
        stall(&gpu, &compute)?;
        line = line!();
        kernels.add(&compute, 88, field.region_mut(8..96)?, ones.region(..88)?)?;
        halo.copy(ghost.region_mut(..16)?, field.region(..16)?)
    })?;
    graph.set_name("step");
    compute.replay(&graph)?;
    let trace = traced(|| compute.replay(&graph).and(compute.replay(&graph)))?;
    compute.replay(&graph)?;
    assert_eq!(halo.download(ghost.region(7..9)?)?, [0, 4]);

    let once = [
        "step on `compute`",
        "add on `compute`",
        "copy on the GPU on `halo`",
    ];
    assert_eq!(listed(&trace), [once, once].concat());
    assert_eq!(
        named(&trace, "add").place.map(|it| it.line()),
        Some(line + 1)
    );
    for it in trace
        .operations()
        .iter()
        .filter(|it| it.kind != Kind::Replay)
    {
        let replay = &trace.operations()[it.replay.unwrap()];
        assert!(
            replay.start <= it.start && it.end <= replay.end,
            "{it:?}\n{replay:?}"
        );
    }
    let conflicts = Vec::from_iter(trace.waits().iter().filter(|it| it.cause != Cause::Edge));
    let expected = "`halo` waited for `add` on `compute`, which wrote `field[8..96]` (352 B), \
                    before a copy on the GPU could read `field[0..16]` (64 B)";
    assert_eq!(
        Vec::from_iter(conflicts.iter().map(|it| why(&trace, it))),
        [expected; 2]
    );
    assert!(
        conflicts[1].duration() > 5 * named(&trace, "copy on the GPU").duration(),
        "{trace}"
    );
    assert_causal(&trace);
    Ok(())
}

fn a_stream_that_runs_its_own_work_in_a_graph_is_not_waiting() -> TestResult {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let graph = graph_over([&compute, &halo], |_| {
        compute.fill(&mut field, 1)?;
        stall(&gpu, &halo)?;
        halo.copy(&mut ghost, &field)
    })?;
    let trace = traced(|| compute.replay(&graph))?;
    assert_eq!(trace.waits().len(), STALL + 1);
    assert!(!trace.to_string().contains("waited"), "{trace}");
    Ok(())
}

fn independent_operations_of_one_captured_stream_have_no_edge() -> TestResult {
    let Bench {
        compute,
        mut field,
        mut ghost,
        kernels,
        ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| {
        on.fill(&mut field, 1)?;
        on.fill(&mut ghost, 2)?;
        kernels.add(on, LEN, &mut field, &ghost)
    })?;
    let trace = traced(|| compute.replay(&graph))?;
    let mut edges = Vec::from_iter(trace.waits().iter().map(|it| it.awaited.zip(it.delayed)));
    edges.sort_unstable();
    assert_eq!(edges, [Some((1, 3)), Some((2, 3))]);
    assert_eq!(compute.download(&field)?, [3; LEN]);
    Ok(())
}

fn a_graph_can_be_updated_between_traced_replays() -> TestResult {
    let Bench {
        compute, mut field, ..
    } = Bench::new()?;
    let mut graph = graph_of(&compute, |on| on.fill(field.region_mut(..1)?, 1))?;
    let handle = graph.as_raw();
    let trace = traced(|| {
        compute.replay(&graph)?;
        let capture = compute.begin_capture()?;
        compute.fill(field.region_mut(1..3)?, 2)?;
        graph.update(capture)?;
        compute.replay(&graph)
    })?;
    assert_eq!(
        Vec::from_iter(trace.operations().iter().filter_map(|it| it.bytes)),
        [4, 8]
    );
    assert_eq!(
        (compute.download(field.region(..4)?)?, graph.as_raw()),
        (vec![1, 2, 2, 0], handle)
    );
    Ok(())
}

fn a_graph_of_two_contexts_is_traced_in_both() -> TestResult {
    let (mut near, mut far) = (Bench::new()?, Bench::of(Gpu::second()?)?);
    let graph = graph_over([&near.compute, &far.halo], |[first, second]| {
        first.fill(&mut near.field, 5)?;
        second.copy(&mut far.ghost, &near.field)?;
        far.kernels.add(second, LEN, &mut far.field, &far.ghost)
    })?;
    let trace = traced(|| near.compute.replay(&graph).and(near.compute.replay(&graph)))?;
    assert_eq!(
        ["fill", "add"].map(|it| named(&trace, it).stream.context),
        [0, 1]
    );
    assert_causal(&trace);
    assert_eq!(far.halo.download(&far.field)?, [10; LEN]);
    Ok(())
}

fn another_librarys_nodes_and_dependent_launches_are_traced() -> TestResult {
    let Bench {
        gpu,
        compute,
        mut field,
        ghost,
        ..
    } = Bench::new()?;
    let (_current, address) = (gpu.context.make_current()?, ghost.as_raw());
    let set = |to| {
        // SAFETY: each buffer has these bytes, and nothing else is using it.
        let outcome = unsafe { sys::cuMemsetD8Async(to, 1, 4, compute.as_raw()) };
        Error::check("memset", outcome)
    };
    let (spin, one) = (gpu.kernel("spin")?, LaunchConfig::new(1, 1));
    let graph = graph_of(&compute, |on| {
        on.lend(&mut field, |raw| set(raw as u64).and(set(raw as u64 + 4)))??;
        on.lend(&field, drop)?;
        set(address)?;
        // SAFETY: the kernel touches no memory, so it need not wait.
        unsafe {
            on.launch(&spin, one, (0u64,))
                .and(on.launch(&spin, one.dependent(), (0u64,)))
        }
    })?;
    let trace = traced(|| compute.replay(&graph))?;
    let kinds = Vec::from_iter(trace.operations().iter().map(|it| it.kind));
    assert_eq!(
        kinds,
        [
            Kind::Replay,
            Kind::Loan,
            Kind::Other,
            Kind::Kernel,
            Kind::Kernel
        ]
    );
    assert_eq!(trace.waits().len(), 3);
    Ok(())
}

/// Returns a graph that adds the flag to the field in each of three rounds, and then copies the field.
fn looping(bench: &mut Bench) -> Result<Graph> {
    let Bench {
        compute,
        field,
        ghost,
        kernels,
        ..
    } = bench;
    let mut flag = compute.zeroed::<u32>(1)?;
    graph_of(compute, |on| {
        on.fill(&mut flag, 1)?;
        on.repeat_while(&flag, 3)
            .body(|| kernels.add(on, 1, field.region_mut(..1)?, &flag))?;
        on.copy(&mut *ghost, &*field)
    })
}

fn a_loop_is_one_operation_and_replays_as_before_afterwards() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("loops need a 12.4 driver");
    }
    let mut bench = Bench::new()?;
    let (graph, on) = (looping(&mut bench)?, &bench.compute);
    for _ in 0..2 {
        on.replay(&graph)?;
        let trace = traced(|| on.replay(&graph).and(on.replay(&graph)))?;
        let once = [Kind::Replay, Kind::Fill, Kind::Loop, Kind::Copy];
        assert_eq!(
            Vec::from_iter(trace.operations().iter().map(|it| it.kind)),
            [once, once].concat()
        );
        let expected = "`compute` waited for a loop on `compute`, which wrote `field[0..1]`";
        assert!(
            trace
                .waits()
                .iter()
                .any(|it| why(&trace, it).starts_with(expected)),
            "{trace:?}"
        );
    }
    assert!(!graph.as_raw().is_null());
    on.replay(&graph)?;
    assert_eq!(on.download(bench.ghost.region(..1)?)?, [21]);
    Ok(())
}

fn a_loop_whose_handle_was_given_out_is_traced_as_a_whole() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("loops need a 12.4 driver");
    }
    let mut bench = Bench::new()?;
    let (graph, on) = (looping(&mut bench)?, &bench.compute);
    let (handle, log) = (graph.as_raw(), Log::start(log::LevelFilter::Warn));
    let trace = traced(|| on.replay(&graph).and(on.replay(&graph)))?;
    assert_eq!(listed(&trace), ["replay on `compute`"; 2]);
    assert!(
        matches!(&log.take()[..], [line] if line.contains("only as a whole") && line.contains("as_raw"))
    );
    assert_eq!(
        (on.download(bench.ghost.region(..1)?)?, graph.as_raw()),
        (vec![6], handle)
    );
    Ok(())
}

fn a_replay_that_does_not_fit_is_dropped_and_still_runs() -> TestResult {
    let Bench {
        compute,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| {
        on.fill(&mut field, 1).and(on.copy(&mut ghost, &field))
    })?;
    let (trace, replayed) =
        trace::record_up_to(6, || compute.replay(&graph).and(compute.replay(&graph)));
    replayed?;
    assert_eq!(
        (
            trace.operations().len(),
            trace.waits().len(),
            trace.dropped()
        ),
        (3, 1, 4)
    );
    assert_eq!(compute.download(&ghost)?, [1; LEN]);
    Ok(())
}

fn a_loop_after_work_on_two_streams_is_one_operation() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("loops need a 12.4 driver");
    }
    let Bench {
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let graph = graph_over([&compute, &halo], |_| {
        compute.fill(&mut field, 1)?;
        halo.fill(&mut ghost, 2)?;
        compute
            .repeat_while(field.region(..1)?, 3)
            .body(|| compute.copy(&mut field, &ghost))
    })?;
    let trace = traced(|| compute.replay(&graph))?;
    assert_eq!(
        Vec::from_iter(trace.operations().iter().map(|it| it.kind)),
        [Kind::Replay, Kind::Fill, Kind::Fill, Kind::Loop]
    );
    assert_causal(&trace);
    assert_eq!(compute.download(&field)?, [2; LEN]);
    Ok(())
}

fn a_full_trace_does_not_read_a_graph_again_at_each_replay() -> TestResult {
    let Bench {
        compute, mut field, ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| on.fill(&mut field, 1))?;
    let (_, calls) = trace::record_up_to(0, || -> Result<_> {
        compute.replay(&graph)?;
        sim().reset_calls();
        compute.replay(&graph)?;
        Ok(sim().count("cuGraphGetNodes"))
    });
    assert_eq!(calls?, 0);
    Ok(())
}
