//! Timing single operations.

use super::support::{Bench, LEN, stall, traced};
use crate::common::{assert_refused, graph_of};
use cuda_safe::Result;
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use std::time::Duration;

tests![
    an_operations_time_leaves_out_its_waits,
    the_times_of_several_operations_add_up_and_timings_nest,
    a_captured_operation_is_timed_by_each_replay,
    a_graph_keeps_the_events_of_a_timing_that_was_dropped,
    a_timing_of_nothing_or_of_a_loops_body_is_refused,
    a_timing_in_a_traced_graph_is_not_called_another_librarys,
];

fn an_operations_time_leaves_out_its_waits() -> TestResult {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        ..
    } = Bench::new()?;
    stall(&gpu, &compute)?;
    compute.fill(&mut field, 1)?;
    let start = halo.record_timing_event()?;
    let (timing, ()) = halo.time(|| halo.fill(field.region_mut(..1)?, 2))?;
    let (with_wait, own) = (
        halo.record_timing_event()?.elapsed_since(&start)?,
        timing.elapsed()?,
    );
    assert!(
        !own.is_zero() && 5 * own < with_wait,
        "{own:?} of {with_wait:?}"
    );
    Ok(())
}

fn the_times_of_several_operations_add_up_and_timings_nest() -> TestResult {
    let Bench {
        gpu,
        compute,
        mut field,
        ..
    } = Bench::new()?;
    let (all, (one, ())) = compute.time(|| {
        stall(&gpu, &compute)?;
        compute.time(|| compute.fill(&mut field, 1))
    })?;
    assert!(all.elapsed()? > 10 * one.elapsed()?);
    Ok(())
}

fn a_captured_operation_is_timed_by_each_replay() -> TestResult {
    let Bench {
        gpu,
        compute,
        mut field,
        mut ghost,
        kernels,
        ..
    } = Bench::new()?;
    let (graph, (slow, quick)) = compute.capture(|_| -> Result<_> {
        let (slow, ()) = compute.time(|| stall(&gpu, &compute))?;
        compute.fill(&mut ghost, 2)?;
        let (quick, ()) = compute.time(|| kernels.add(&compute, LEN, &mut field, &ghost))?;
        Ok((slow, quick))
    })?;
    assert_refused(quick.elapsed(), &["replay its graph"]);
    for _ in 0..2 {
        compute.replay(&graph)?;
        let (slow, quick) = (slow.elapsed()?, quick.elapsed()?);
        assert!(
            !quick.is_zero() && slow > 10 * quick,
            "{slow:?} and {quick:?}"
        );
    }
    assert_eq!(compute.download(&field)?, [4; LEN]);
    Ok(())
}

fn a_graph_keeps_the_events_of_a_timing_that_was_dropped() -> TestResult {
    let Bench {
        compute, mut field, ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| on.time(|| on.fill(&mut field, 7)).map(drop))?;
    compute.replay(&graph)?;
    assert_eq!(compute.download(&field)?, [7; LEN]);
    Ok(())
}

fn a_timing_of_nothing_or_of_a_loops_body_is_refused() -> TestResult {
    let Bench {
        compute,
        halo,
        mut field,
        ghost,
        ..
    } = Bench::new()?;
    let (elsewhere, ()) = compute.time(|| halo.fill(&mut field, 1))?;
    assert_refused(elsewhere.elapsed(), &["no work on that stream"]);
    if !driver_is_at_least(12, 4) {
        skip!("loops need a 12.4 driver");
    }
    let in_body = graph_of(&compute, |on| {
        on.run_if(ghost.region(..1)?)
            .body(|| on.time(|| on.fill(&mut field, 1)).map(drop))
    });
    assert_refused(in_body, &["inside a loop or a branch cannot be timed"]);
    Ok(())
}

fn a_timing_in_a_traced_graph_is_not_called_another_librarys() -> TestResult {
    let Bench {
        gpu,
        compute,
        mut field,
        ..
    } = Bench::new()?;
    let (graph, timing) = compute.capture(|_| -> Result<_> {
        let (timing, ()) = compute.time(|| compute.fill(&mut field, 1))?;
        gpu.spin(&compute, Duration::ZERO)?;
        Ok(timing)
    })?;
    let trace = traced(|| compute.replay(&graph))?;
    assert!(!timing.elapsed()?.is_zero() && !trace.waits().is_empty());
    for sentence in trace.waits().iter().map(|it| trace.explain(it)) {
        assert!(!sentence.contains("library"), "{sentence}");
    }
    Ok(())
}
