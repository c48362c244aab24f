//! What a trace says of each operation.

use super::support::{Bench, LEN, STALL, listed, named, stall, traced};
use cuda_safe::trace::{self, Kind};
use cuda_safe::{CopyBatch, LaunchConfig};
use cuda_safe_tests::{TestResult, sim, tests};
use std::thread;
use std::time::Duration;

tests![
    each_operation_has_its_kind_its_bytes_and_the_callers_line,
    an_operation_that_is_refused_is_not_in_the_trace,
    streams_that_run_side_by_side_overlap_and_one_stream_does_not.exclusive(),
    a_trace_has_the_work_of_other_threads,
    traces_nest,
    a_full_trace_keeps_its_beginning_and_says_what_it_dropped,
    a_long_trace_uses_its_events_again.sim_only().any_release(),
    nothing_is_recorded_once_a_trace_has_ended_or_panicked.sim_only(),
];

fn each_operation_has_its_kind_its_bytes_and_the_callers_line() -> TestResult {
    let Bench {
        gpu,
        compute: on,
        mut field,
        mut ghost,
        kernels,
        ..
    } = Bench::new()?;
    let (spin, one, mut lines) = (gpu.kernel("spin")?, LaunchConfig::new(1, 1), Vec::new());
    let (mut pinned, mut host) = (gpu.context.zeroed_pinned::<u32>(LEN)?, [0u32; 8]);
    macro_rules! here {
        ($call:expr) => {{
            lines.push(line!());
            let _ = $call?;
        }};
    }
    let trace = traced(|| {
        here!(kernels.add(&on, LEN, &mut field, &ghost));
        // SAFETY: the kernel touches no memory.
        here!(unsafe { on.launch(&spin, one, (0u64,)) });
        here!(on.fill(field.region_mut(..10)?, 1));
        here!(on.copy(&mut ghost, &field));
        here!(on.copy(
            ghost.region_mut(..16)?,
            field.view([16, 16])?.slice((.., ..1))?
        ));
        here!(on.copy(&mut pinned, &field));
        here!(on.copy(&mut host, field.region(..8)?));
        here!(on.upload(&host));
        here!(on.zeroed::<u8>(100));
        let mut batch = CopyBatch::new();
        batch.push(&mut ghost, &field)?;
        here!(on.copy_batch(&batch));
        drop(batch);
        here!(on.lend(&field, |_| vec![0]));
        here!(on.loan(&field));
        here!(on.call_on_host(|| ()).map(|()| vec![0]));
        here!(field.region_mut(..2)?.fill(3));
        Ok(())
    })?;
    let found = (trace.operations().iter()).map(|it| (it.kind, &*it.name, it.bytes));
    let expected = [
        (Kind::Kernel, "add", None),
        (Kind::Kernel, "spin", None),
        (Kind::Fill, "fill", Some(40)),
        (Kind::Copy, "copy on the GPU", Some(1024)),
        (Kind::Copy, "copy on the GPU", Some(64)),
        (Kind::Copy, "copy to the host", Some(1024)),
        (Kind::Copy, "copy to the host", Some(32)),
        (Kind::Copy, "copy to the GPU", Some(32)),
        (Kind::Fill, "fill", Some(100)),
        (Kind::Copy, "batch of copies", Some(1024)),
        (Kind::Loan, "loan", None),
        (Kind::Loan, "loan", None),
        (Kind::Callback, "callback", None),
        (Kind::Fill, "fill", Some(8)),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    for (it, line) in trace.operations().iter().zip(lines) {
        let place = it.place.unwrap();
        assert_eq!((place.file(), place.line()), (file!(), line), "{it:?}");
    }
    let on_one_stream = &trace.operations()[..expected.len() - 1];
    for pair in on_one_stream.windows(2) {
        assert!(
            pair[0].end <= pair[1].start + Duration::from_micros(2),
            "{pair:?}"
        );
    }
    assert_eq!(trace.operations()[3].engine, Some("Driver"));
    assert!(!named(&trace, "add").duration().is_zero());
    Ok(())
}

fn an_operation_that_is_refused_is_not_in_the_trace() -> TestResult {
    let Bench { gpu, compute, .. } = Bench::new()?;
    let (spin, too_deep) = (gpu.kernel("spin")?, LaunchConfig::new(1, [1, 1, 65]));
    // SAFETY: the kernel touches no memory.
    let (trace, launched) = trace::record(|| unsafe { compute.launch(&spin, too_deep, (0u64,)) });
    assert!(launched.is_err());
    assert_eq!(trace.to_string(), "No operations were traced.");
    Ok(())
}

fn streams_that_run_side_by_side_overlap_and_one_stream_does_not() -> TestResult {
    let Bench {
        gpu, compute, halo, ..
    } = Bench::new()?;
    let alone = traced(|| stall(&gpu, &compute))?;
    assert!(alone.overlap() < alone.busy() / 100, "{alone}");
    let both = traced(|| stall(&gpu, &compute).and(stall(&gpu, &halo)))?;
    assert!(
        both.overlap() > both.busy() / 4 && both.busy() <= both.span(),
        "{both}"
    );
    Ok(())
}

fn a_trace_has_the_work_of_other_threads() -> TestResult {
    let Bench {
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let trace = traced(|| {
        compute.fill(&mut field, 1)?;
        thread::scope(|scope| {
            let worker = thread::Builder::new().name("worker".into());
            let work = worker.spawn_scoped(scope, || halo.fill(&mut ghost, 2));
            work.unwrap().join().unwrap()
        })
    })?;
    assert_eq!(listed(&trace), ["fill on `compute`", "fill on `halo`"]);
    let threads = Vec::from_iter(trace.operations().iter().map(|it| &*it.thread == "worker"));
    assert_eq!(threads, [false, true]);
    Ok(())
}

fn traces_nest() -> TestResult {
    let Bench {
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let outer = traced(|| {
        compute.fill(&mut field, 1)?;
        let inner = traced(|| halo.fill(&mut ghost, 2))?;
        assert_eq!(listed(&inner), ["fill on `halo`"]);
        compute.fill(&mut field, 3)
    })?;
    assert_eq!(
        listed(&outer),
        ["fill on `compute`", "fill on `halo`", "fill on `compute`"]
    );
    Ok(())
}

fn a_full_trace_keeps_its_beginning_and_says_what_it_dropped() -> TestResult {
    let Bench {
        gpu,
        compute,
        mut field,
        ..
    } = Bench::new()?;
    let (trace, queued) =
        trace::record_up_to(3, || compute.fill(&mut field, 1).and(stall(&gpu, &compute)));
    queued?;
    assert_eq!((trace.operations().len(), trace.dropped()), (3, STALL - 2));
    assert_eq!(listed(&trace), ["fill on `compute`"]);
    let said = "The trace was full at 3 operations and waits, and dropped the next 18.";
    assert!(trace.to_string().contains(said), "{trace}");
    Ok(())
}

fn a_long_trace_uses_its_events_again() -> TestResult {
    let Bench {
        compute, mut field, ..
    } = Bench::new()?;
    sim().reset_calls();
    let trace = traced(|| {
        (0..40).try_for_each(|round| {
            (0..100).try_for_each(|_| compute.fill(field.region_mut(..1)?, round))?;
            compute.synchronize()
        })
    })?;
    assert_eq!(trace.operations().len(), 4000);
    assert!(
        trace
            .operations()
            .is_sorted_by(|a, b| a.end <= b.start + Duration::from_nanos(10))
    );
    assert!(sim().count("cuEventCreate") < 2100);
    Ok(())
}

fn nothing_is_recorded_once_a_trace_has_ended_or_panicked() -> TestResult {
    let Bench {
        compute, mut field, ..
    } = Bench::new()?;
    traced(|| compute.fill(&mut field, 1))?;
    let panics = || trace::record(|| std::panic::resume_unwind(Box::new(())));
    assert!(std::panic::catch_unwind(panics).is_err());
    sim().reset_calls();
    compute.fill(&mut field, 2)?;
    assert_eq!(sim().count("cuEventRecord"), 0);
    Ok(())
}
