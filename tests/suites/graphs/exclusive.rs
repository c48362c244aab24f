//! What may and may not happen while a capture is open.

use crate::common::{PTX, assert_refused, attribute_calls, graph_of, graph_over};
use crate::rig::{LEN, Lender, Rig, host_read, succeeds};
use cuda_safe::{Error, Graph, Result};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use cuda_sys::CUstreamCaptureMode;
use std::num::ParseIntError;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

tests![
    another_thread_waits_for_a_lend_in_a_capture_of_one_stream,
    an_error_or_a_panic_ends_the_capture_cleanly,
    refused_calls_say_why_and_leave_the_capture_intact,
    default_streams_cannot_be_captured,
    the_callers_own_error_comes_back,
    other_threads_feed_a_capture_that_allows_them,
    events_do_not_cross_the_edge_of_a_capture,
    drops_inside_a_capture_neither_break_it_nor_join_it,
    others_may_use_memory_whose_stream_is_being_captured,
    a_stream_that_another_library_captures_is_refused,
    pool_memory_of_another_gpu_needs_access_to_be_captured.sim_only(),
];

fn an_error_or_a_panic_ends_the_capture_cleanly() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let mut data = a.zeroed::<u32>(LEN)?;
    let endings: [fn() -> Result<()>; 2] =
        [|| Err(Error::HostGuard), || resume_unwind(Box::new(()))];
    for (value, ending) in (1..).zip(endings) {
        rig.slow_fill(&b, &mut data, value)?;
        let ended = catch_unwind(AssertUnwindSafe(|| {
            graph_over([&a, &b], |[a, b]| {
                a.fill(&mut data, 98)?;
                // This leaves the fork unjoined.
                b.fill(&mut data, 99)?;
                ending()
            })
        }));
        assert!(matches!(
            (value, ended),
            (1, Ok(Err(Error::HostGuard))) | (2, Err(_))
        ));
        assert_eq!([a.download(&data)?, b.download(&data)?], [[value; LEN]; 2]);
    }
    let graph = graph_over([&b, &a], |[_, a]| a.fill(&mut data, 3))?;
    a.replay(&graph)?;
    assert_eq!(b.download(&data)?, [3; LEN]);
    Ok(())
}

fn refused_calls_say_why_and_leave_the_capture_intact() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream], context, outside) = (rig.streams()?, rig.context(), &rig.gpu.stream);
    let (mut data, other) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    let (mut pinned, event) = (context.zeroed_pinned::<u32>(LEN)?, stream.record_event()?);
    let earlier = graph_of(&stream, |stream| stream.fill(&mut data, 1))?;
    let graph = graph_of(&stream, |stream| {
        stream.fill(data.region_mut(..8)?, 2)?;
        let refusals = [
            (stream.copy(&mut data, &[0; LEN]), "PinnedBuffer"),
            (stream.download(&data).map(drop), "host slice"),
            (stream.zeroed_plain::<u32>(1).map(drop), "allocate"),
            (stream.zeroed_array::<u32, 1>([4]).map(drop), "allocate"),
            (stream.begin_capture().map(drop), "captured already"),
            (
                stream.copy_with(&mut data, &other, attribute_calls()),
                "options",
            ),
            (stream.call_on_host(|| ()), "callback"),
            (stream.replay(&earlier), "replayed"),
            (stream.is_done().map(drop), "queried"),
            (stream.synchronize(), "blocking"),
            (outside.synchronize(), "not part of the capture"),
            (outside.copy(&mut data, &other), "not part of the capture"),
            (context.synchronize(), "blocking"),
            (event.synchronize(), "blocking"),
            (data.region_mut(..)?.copy_from(&other), "blocking"),
            (data.region_mut(..)?.fill(0), "blocking"),
            (pinned.read().map(drop), "blocking"),
            (pinned.write().map(drop), "blocking"),
            (context.zeroed_pinned::<u32>(1).map(drop), "capture"),
            (context.load_ptx(PTX).map(drop), "capture"),
        ];
        for (index, (outcome, reason)) in refusals.into_iter().enumerate() {
            assert!(
                matches!(outcome, Err(Error::Capture(_))),
                "call {index} gave {outcome:?}"
            );
            assert_refused(outcome, &[reason]);
        }
        stream.fill(data.region_mut(8..)?, 2)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [2; LEN]);
    Ok(())
}

fn default_streams_cannot_be_captured() -> TestResult {
    let rig = Rig::primary()?;
    let [own] = rig.streams()?;
    for stream in [
        rig.context().legacy_stream()?,
        rig.context().per_thread_stream()?,
    ] {
        assert_refused(
            graph_over([&own, &stream], |_| Ok(())),
            &["default stream", "new_stream"],
        );
        assert_eq!(own.download(&stream.upload(&[1u32])?)?, [1]);
    }
    Ok(())
}

fn the_callers_own_error_comes_back() -> TestResult {
    let stream = Rig::primary()?.gpu.stream;
    let parse = |text: &str| stream.capture(|_| anyhow::Ok(stream.zeroed::<u32>(text.parse()?)?));
    assert_eq!(parse("3")?.1.len(), 3);
    assert!(parse("three").is_err_and(|error| error.is::<ParseIntError>()));
    let _capture = stream.begin_capture()?;
    assert!(parse("3").is_err_and(|error| matches!(error.downcast(), Ok(Error::Capture(_)))));
    // SAFETY: no other library is capturing.
    let joined = unsafe { stream.join_capture(None, || anyhow::Ok("three".parse::<u32>()?)) };
    assert!(joined.is_err_and(|error| error.is::<ParseIntError>()));
    Ok(())
}

fn other_threads_feed_a_capture_that_allows_them() -> TestResult {
    let [first, second, outside] = Rig::primary()?.streams()?;
    let data = first.zeroed::<u32>(2)?.into_shared();
    // Here the `?` alone tells the closure's error type.
    let record = || -> Result<Graph> {
        let (graph, ()) = first.capture(|capture| {
            capture.allow_other_threads();
            capture.add_stream(&second)?;
            let feeders = [(0, first.clone()), (1, second.clone())].map(|(at, stream)| {
                let (part, outside) = (data.slice(at..=at).unwrap(), outside.clone());
                thread::spawn(move || {
                    let mut temporary = stream.zeroed::<u32>(1 << 20)?;
                    stream.fill(&mut temporary, 7 + at as u32)?;
                    stream.copy(part.region_mut(..)?, temporary.region(..1)?)?;
                    assert_refused(outside.download(&part), &["add_stream"]);
                    assert_refused(stream.abort_capture(), &["another thread"]);
                    Result::<()>::Ok(())
                })
            });
            for feeder in feeders {
                feeder.join().unwrap()?;
            }
            Ok(())
        })?;
        Ok(graph)
    };
    let graph = record()?;
    assert_eq!(outside.download(&data)?, [0, 0]);
    outside.replay(&graph)?;
    assert_eq!(first.download(&data)?, [7, 8]);
    Ok(())
}

fn events_do_not_cross_the_edge_of_a_capture() -> TestResult {
    let rig = Rig::primary()?;
    let ([a, b], outside) = (rig.streams()?, &rig.gpu.stream);
    let (before, mut escaped) = (outside.record_event()?, None);
    graph_over([&a, &b], |[a, b]| {
        let inside = escaped.insert(a.record_event()?);
        assert_refused(a.wait(&before), &["edge of a capture"]);
        let elsewhere = thread::scope(|scope| scope.spawn(|| outside.wait(inside)).join());
        assert_refused(
            elsewhere.expect("it does not panic"),
            &["edge of a capture"],
        );
        b.wait(inside)
    })?;
    let escaped = escaped.expect("the closure ran");
    assert_refused(a.wait(&escaped), &["edge of a capture"]);
    assert_refused(escaped.synchronize(), &["never completes"]);
    assert_refused(escaped.is_done(), &["never completes"]);
    Ok(())
}

fn drops_inside_a_capture_neither_break_it_nor_join_it() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, spare] = rig.streams()?;
    let (used, mut result) = (stream.upload(&[7u32; LEN])?, stream.zeroed::<u32>(LEN)?);
    let (mut pooled, mut plain) = (stream.zeroed::<u32>(LEN)?, stream.zeroed_plain::<u32>(LEN)?);
    let (mut pinned, array) = (
        rig.context().zeroed_pinned::<u32>(LEN)?,
        stream.zeroed_array::<u32, 1>([4])?,
    );
    let (module, old) = (rig.context().load_ptx(PTX)?, graph_of(&spare, |_| Ok(()))?);
    rig.slow_fill(&stream, &mut pooled, 1)?;
    rig.slow_copy(&stream, &mut plain, &pooled)?;
    stream.copy(&mut pinned, &plain)?;
    let event = stream.record_event()?;

    let frees = [
        "cuMemFree_v2",
        "cuMemHostUnregister",
        "cuArrayDestroy",
        "cuModuleUnload",
        "cuGraphExecDestroy",
    ];
    let freed = |times| !is_simulated() || frees.iter().all(|name| sim().count(name) == times);
    let graph = graph_of(&stream, |stream| {
        stream.copy(&mut result, &used)?;
        drop((used, pooled, plain, array, module, old, event, spare));
        pinned.close()?;
        assert!(freed(0), "frees that may synchronize are put off");
        Ok(())
    })?;
    assert!(freed(1));
    for _ in 0..2 {
        let _successors = [stream.zeroed::<u32>(LEN)?, stream.zeroed(LEN)?];
        stream.replay(&graph)?;
        assert_eq!(stream.download(&result)?, [7; LEN]);
    }
    Ok(())
}

fn others_may_use_memory_whose_stream_is_being_captured() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (mut data, mut result) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    let (mut doomed, mut pinned) = (
        stream.zeroed::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    // None of these has an event after it yet.
    rig.slow_fill(&stream, &mut data, 1)?;
    rig.slow_copy(&stream, &mut pinned, &data)?;
    rig.slow_copy(&stream, &mut doomed, &data)?;
    let graph = graph_of(&stream, |stream| {
        stream.copy(&mut result, &data)?;
        let meanwhile = || {
            drop(doomed);
            assert_refused(rig.context().synchronize(), &["capture"]);
            assert_eq!(other.download(&data)?, [1; LEN]);
            assert_eq!(host_read(&pinned.read()?), [1; LEN]);
            assert_eq!(other.download(&result)?, [0; LEN]);
            rig.slow_fill(&other, &mut data, 2)
        };
        thread::scope(|scope| scope.spawn(meanwhile).join()).unwrap()
    })?;
    stream.replay(&graph)?;
    assert_eq!(other.download(&result)?, [2; LEN]);
    Ok(())
}

fn a_stream_that_another_library_captures_is_refused() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, lender) = Lender::lend(rig.context())?;
    let mut data = stream.zeroed::<u32>(LEN)?;
    rig.slow_fill(&stream, &mut data, 1)?;
    let (_current, mut graph) = (rig.context().make_current()?, std::ptr::null_mut());
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the stream is alive.
    succeeds(unsafe { cuda_sys::cuStreamBeginCapture_v2(stream.as_raw(), mode) });
    assert_refused(stream.fill(&mut data, 2), &["another library is capturing"]);
    assert_eq!(rig.gpu.stream.download(&data)?, [1; LEN]);
    // SAFETY: the stream is alive, and the graph is ours.
    unsafe {
        succeeds(cuda_sys::cuStreamEndCapture(stream.as_raw(), &mut graph));
        succeeds(cuda_sys::cuGraphDestroy(graph));
    }
    assert_eq!(stream.download(&data)?, [1; LEN]);
    drop((stream, lender));
    Ok(())
}

fn pool_memory_of_another_gpu_needs_access_to_be_captured() -> TestResult {
    let rig = Rig::primary()?;
    let ([near], far) = (
        rig.streams()?,
        cuda_safe::Device::get(1)?.primary_context()?.new_stream()?,
    );
    let (pooled, mut plain) = (far.upload(&[1u32; LEN])?, far.zeroed_plain::<u32>(LEN)?);
    let mut data = near.zeroed::<u32>(LEN)?;
    far.fill(&mut plain, 2)?;
    assert_refused(
        graph_of(&near, |near| near.copy(&mut data, &pooled)),
        &["peer access"],
    );
    let of_plain = graph_of(&near, |near| near.copy(&mut data, &plain))?;
    rig.context().enable_peer_access(far.context())?;
    let of_pooled = graph_of(&near, |near| near.copy(&mut data, &pooled))?;
    for (graph, value) in [(of_pooled, 1), (of_plain, 2)] {
        near.replay(&graph)?;
        assert_eq!(far.download(&data)?, [value; LEN]);
    }
    Ok(())
}

fn another_thread_waits_for_a_lend_in_a_capture_of_one_stream() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream], data) = (
        rig.streams()?,
        rig.gpu.stream.zeroed::<u32>(1)?.into_shared(),
    );
    let (filled, is_filled) = std::sync::mpsc::channel();
    stream.capture(|capture| -> Result<()> {
        capture.allow_other_threads();
        let fill = || filled.send(data.region_mut(..).and_then(|all| stream.fill(all, 1)));
        let got_in = std::thread::scope(|scope| {
            stream.lend(data.region_mut(..)?, |_| {
                scope.spawn(fill);
                is_filled
                    .recv_timeout(std::time::Duration::from_millis(50))
                    .is_ok()
            })
        })?;
        assert!(!got_in);
        Ok(())
    })?;
    Ok(is_filled.recv()??)
}
