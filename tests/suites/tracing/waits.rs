//! The waits of streams and of the host, and their causes.

use super::support::{Bench, LEN, assert_causal, named, stall, stream_waits, traced, why};
use crate::common::Gpu;
use cuda_safe::Result;
use cuda_safe::trace::{self, Waiter};
use cuda_safe_tests::{TestResult, sim, tests};

tests![
    a_wait_names_both_operations_and_their_bytes_and_is_no_part_of_their_time,
    a_wait_that_covers_later_work_says_so,
    a_wait_for_an_event_names_the_work_before_it,
    the_hosts_waits_have_their_cause_and_their_line,
    the_times_of_two_contexts_are_on_one_clock,
    a_trace_adds_no_wait_and_never_blocks_the_host.sim_only(),
    a_download_that_waits_for_another_stream_does_not_blame_its_own,
];

fn a_wait_names_both_operations_and_their_bytes_and_is_no_part_of_their_time() -> TestResult {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        mut ghost,
        kernels,
    } = Bench::new()?;
    let trace = traced(|| {
        stall(&gpu, &compute)?;
        kernels.add(
            &compute,
            88,
            field.region_mut(8..96)?,
            ghost.region(100..188)?,
        )?;
        halo.copy(ghost.region_mut(..16)?, field.region(..16)?)
    })?;
    let [wait] = stream_waits(&trace)[..] else {
        panic!("{trace}")
    };
    assert_eq!(
        why(&trace, wait),
        "`halo` waited for `add` on `compute`, which wrote `field[8..96]` (352 B), \
         before a copy on the GPU could read `field[0..16]` (64 B)"
    );
    let copy = named(&trace, "copy on the GPU");
    assert!(
        wait.duration() > 5 * copy.duration() && wait.place == copy.place,
        "{trace}"
    );
    assert!(trace.to_string().contains(&trace.explain(wait)), "{trace}");
    assert_causal(&trace);
    Ok(())
}

fn a_wait_that_covers_later_work_says_so() -> TestResult {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let trace = traced(|| {
        compute.fill(&mut field, 1)?;
        stall(&gpu, &compute)?;
        halo.copy(&mut ghost, &field)
    })?;
    let sentence = why(&trace, stream_waits(&trace)[0]);
    assert!(
        sentence.starts_with("`halo` waited for a fill on `compute`"),
        "{sentence}"
    );
    assert!(
        sentence.ends_with("could read that; the wait also covered later work there, up to `spin`"),
        "{sentence}"
    );
    Ok(())
}

fn a_wait_for_an_event_names_the_work_before_it() -> TestResult {
    let Bench {
        compute,
        halo,
        mut field,
        ..
    } = Bench::new()?;
    let trace = traced(|| {
        compute.fill(&mut field, 1)?;
        halo.wait(&compute.record_event()?)
    })?;
    let expected = "`halo` waited for a fill on `compute`, through an event";
    assert_eq!(why(&trace, stream_waits(&trace)[0]), expected);
    Ok(())
}

fn the_hosts_waits_have_their_cause_and_their_line() -> TestResult {
    let Bench {
        gpu,
        compute,
        mut field,
        ..
    } = Bench::new()?;
    let mut result = gpu.context.zeroed_pinned::<u32>(LEN)?;
    result.set_name("result");
    let mut first = 0;
    let trace = traced(|| {
        compute.copy(&mut result, &field)?;
        first = line!();
        drop(result.region(..4)?.read()?);
        compute.fill(&mut field, 1)?;
        compute.synchronize()?;
        compute.record_event()?.synchronize()?;
        gpu.context.synchronize()
    })?;
    let found = trace.waits().iter().map(|wait| {
        assert!(matches!(wait.waiter, Waiter::Thread(_)) && wait.place.unwrap().file() == file!());
        let sentence = why(&trace, wait);
        (
            wait.place.unwrap().line() - first,
            sentence.split_once(" waited ").unwrap().1.to_owned(),
        )
    });
    let expected = [
        (
            1,
            "for a copy to the host on `compute`, which wrote `result[0..256]` (1.0 KiB), before it could read `result[0..4]` (16 B)",
        ),
        (3, "for a fill on `compute`"),
        (4, "for a fill on `compute`, through an event"),
        (5, "for a whole context"),
    ];
    assert_eq!(
        Vec::from_iter(found),
        expected.map(|(line, text)| (line, text.to_owned()))
    );
    Ok(())
}

fn the_times_of_two_contexts_are_on_one_clock() -> TestResult {
    let (mut near, mut far) = (Bench::new()?, Bench::of(Gpu::second()?)?);
    let trace = traced(|| {
        stall(&near.gpu, &near.compute)?;
        (0..3).try_for_each(|round| {
            near.compute.fill(&mut near.field, round)?;
            far.halo.copy(&mut far.ghost, &near.field)
        })
    })?;
    let copy = named(&trace, "copy between contexts");
    assert_eq!(
        [named(&trace, "fill"), copy].map(|it| it.stream.context),
        [0, 1]
    );
    assert!(
        stream_waits(&trace)
            .iter()
            .filter(|it| it.awaited.is_some())
            .count()
            >= 5,
        "{trace}"
    );
    assert_causal(&trace);
    Ok(())
}

fn a_trace_adds_no_wait_and_never_blocks_the_host() -> TestResult {
    let cost = || -> Result<_> {
        let Bench {
            compute,
            halo,
            mut field,
            mut ghost,
            ..
        } = Bench::new()?;
        sim().reset_calls();
        for round in 0..10 {
            compute.fill(field.region_mut(..100)?, round)?;
            halo.copy(ghost.region_mut(..10)?, field.region(95..105)?)?;
            halo.fill(field.region_mut(200..)?, round)?;
        }
        let calls = (sim().count("cuStreamWaitEvent"), sim().blocking_calls());
        Ok((calls, halo.download(&ghost)?))
    };
    assert_eq!(trace::record(cost).1?, cost()?);
    Ok(())
}

fn a_download_that_waits_for_another_stream_does_not_blame_its_own() -> TestResult {
    let Bench {
        gpu,
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let trace = traced(|| {
        halo.fill(&mut ghost, 1)?;
        stall(&gpu, &compute)?;
        compute.fill(&mut field, 2)?;
        halo.download(&field).map(drop)
    })?;
    let of_host = (trace.waits().iter()).filter(|it| matches!(it.waiter, Waiter::Thread(_)));
    let found = Vec::from_iter(of_host.map(|it| why(&trace, it)));
    let is_right = |it: &String| it.ends_with("for a copy to the host on `halo`");
    assert!(!found.is_empty() && found.iter().all(is_right), "{found:?}");
    Ok(())
}
