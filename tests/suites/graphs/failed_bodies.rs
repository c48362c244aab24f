//! Loops and branches whose capture fails or is abandoned.

use super::conditionals::start_or_skip;
use super::support::{numbers, raw_fill, raw_follow, start, steps::Kernels, values};
use crate::common::{Log, assert_refused};
use crate::rig::Lender;
use cuda_safe::{DeviceBuffer, Error, GraphPool, Stream};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use std::panic::{self, AssertUnwindSafe};

tests![
    a_body_that_fails_gives_no_graph_and_nothing_runs,
    a_capture_can_be_abandoned_inside_a_body,
    a_body_that_is_given_up_leaks_no_graph.isolated(),
    a_pools_buffer_from_a_failed_body_can_be_dropped_at_any_time,
    a_body_that_another_library_leaves_forked_is_no_crash
        .sim_only()
        .may_leak(),
    a_body_that_another_library_invalidates_is_no_crash.may_leak(),
];

/// Checks that a stream can be captured again, and that nothing has changed `data` from 0.
fn assert_usable(stream: &Stream, kernels: &Kernels, data: &mut DeviceBuffer<u32>) -> TestResult {
    let [one] = numbers(stream, [1]);
    let (graph, ()) = stream
        .capture(|_| (stream.run_if(&one)).body(|| kernels.add(stream, 1, &mut *data, &one)))?;
    stream.replay(&graph)?;
    assert_eq!(values(stream, [data]), [1]);
    Ok(stream.fill(data, 0)?)
}

fn a_body_that_fails_gives_no_graph_and_nothing_runs() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let (side, [flag, mut data]) = (stream.context().new_stream()?, numbers(&stream, [1, 0]));
    for way in 0..4 {
        let (capture, mut escaped) = (stream.begin_capture()?, (None, None));
        capture.add_stream(&side)?;
        let inner = || {
            side.fill(&mut data, 5)?;
            match way {
                0 => return stream.synchronize(),
                1 => panic::resume_unwind(Box::new(())),
                2 => escaped.0 = Some(stream.zeroed::<u32>(1)?),
                _ => escaped.1 = Some(stream.loan(&flag)?),
            }
            Ok(())
        };
        let nested = || {
            stream
                .run_if(&flag)
                .body(|| stream.run_if(&flag).body(inner))
        };
        let outcome = panic::catch_unwind(AssertUnwindSafe(nested));
        assert_eq!(outcome.is_err(), way == 1);
        let cause = ["capture", "", "cannot outlive it", "a loan must be dropped"][way];
        outcome
            .into_iter()
            .for_each(|it| assert_refused(it, &[cause]));
        assert_refused(stream.fill(&mut data, 6), &["has failed"]);
        assert_refused(capture.end(), &["has failed"]);
        if let Some(buffer) = &escaped.0 {
            assert_eq!(values(&stream, [buffer]), [0]);
        }
        drop(escaped);
        assert_usable(&side, &kernels, &mut data)?;
    }
    Ok(())
}

fn a_capture_can_be_abandoned_inside_a_body() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let [flag, mut data] = numbers(&stream, [1, 0]);
    for way in 0..3 {
        let (capture, side) = (stream.begin_capture()?, stream.context().new_stream()?);
        capture.add_stream(&side)?;
        let output = stream.zeroed::<u32>(1)?;
        let outcome = stream.repeat_while(&flag, 2).body(|| {
            side.fill(&mut data, 5)?;
            match way {
                0 => drop(capture),
                1 => assert_refused(capture.end(), &["cannot end inside"]),
                _ => drop((side, capture)),
            }
            Ok(())
        });
        assert_refused(outcome, &["aborted"]);
        assert_eq!(values(&stream, [&output]), [0]);
        assert_usable(&stream, &kernels, &mut data)?;
    }
    Ok(())
}

fn a_body_that_is_given_up_leaks_no_graph() -> TestResult {
    let (stream, _) = start_or_skip!();
    let (side, [flag, mut data]) = (stream.context().new_stream()?, numbers(&stream, [1, 0]));
    let log = Log::start(log::LevelFilter::Warn);
    for is_aborted in [false, true] {
        let capture = stream.begin_capture()?;
        capture.add_stream(&side)?;
        let outcome = stream.run_if(&flag).body(|| {
            side.fill(&mut data, 5)?;
            match is_aborted {
                true => stream.abort_capture(),
                false => Err(Error::other("the body has failed")),
            }
        });
        assert!(outcome.is_err() && capture.end().is_err());
        assert_eq!(log.take(), [""; 0]);
    }
    Ok(())
}

fn a_pools_buffer_from_a_failed_body_can_be_dropped_at_any_time() -> TestResult {
    let ((stream, _), pool) = (start_or_skip!(), GraphPool::new());
    let ([flag], mut escaped) = (numbers(&stream, [1]), None);
    let failed = stream.capture(|capture| {
        capture.share_temporaries(&pool);
        (stream.run_if(&flag)).body(|| stream.zeroed::<u32>(1).map(|it| escaped = Some(it)))
    });
    assert_refused(failed, &["cannot outlive it"]);
    let (graph, output) = stream.capture(|capture| {
        capture.share_temporaries(&pool);
        let copy = stream.upload(&flag)?;
        drop(escaped);
        stream.keep_output(&copy)
    })?;
    stream.replay(&graph)?;
    assert_eq!(values(&stream, [&output]), [1]);
    Ok(())
}

fn a_body_that_another_library_leaves_forked_is_no_crash() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let (theirs, _lender) = Lender::lend(stream.context())?;
    let ([flag, mut data], helper) = (numbers(&stream, [1, 0]), theirs.as_raw());
    let _current = stream.context().make_current()?;
    let fork = || {
        raw_follow(helper, stream.as_raw());
        raw_fill(&theirs, data.as_raw() as *mut u32);
        Ok(())
    };
    let captured = stream.capture(|_| stream.run_if(&flag).body(fork));
    assert_refused(captured, &["cuStreamEndCapture"]);
    drop(theirs);
    assert_usable(&stream, &kernels, &mut data)
}

fn a_body_that_another_library_invalidates_is_no_crash() -> TestResult {
    let (stream, kernels) = start_or_skip!();
    let [flag, mut data] = numbers(&stream, [1, 0]);
    let _current = stream.context().make_current()?;
    let spoil = || {
        // SAFETY: the stream is alive.
        let status = unsafe { cuda_sys::cuStreamSynchronize(stream.as_raw()) };
        assert_ne!(status, Ok(cuda_sys::CUresult::CUDA_SUCCESS));
    };
    for is_inside in [true, false] {
        let captured = stream.capture(|_| {
            stream
                .run_if(&flag)
                .body(|| stream.fill(&mut data, 5).map(|()| is_inside.then(spoil)))?;
            Ok::<_, Error>((!is_inside).then(spoil))
        });
        assert!(captured.is_err());
        assert_usable(&stream, &kernels, &mut data)?;
    }
    Ok(())
}
