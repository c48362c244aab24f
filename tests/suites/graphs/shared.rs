//! Capturing a stream that others have too.

use crate::common::{assert_refused, block_on, graph_of};
use crate::rig::{LEN, Lender, Rig, host_read};
use cuda_safe::{Error, Result, Stream};
use cuda_safe_tests::{TestResult, count, tests};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, thread};

tests![
    every_handle_of_this_thread_is_captured_and_other_threads_are_refused,
    other_streams_go_on_as_usual_on_the_same_thread,
    a_capture_ends_cleanly_however_it_is_given_up,
    dropping_a_stream_aborts_its_capture_on_any_thread,
    two_captures_of_one_thread_are_independent,
    a_stream_that_cannot_be_added_leaves_the_capture_intact,
    a_loan_must_end_before_its_capture,
    a_capture_may_be_dropped_inside_a_lend_on_its_stream,
    another_threads_work_is_run_or_refused_and_never_captured,
    what_cannot_be_captured_is_refused,
    a_call_on_its_way_when_its_capture_is_aborted_stays_out_of_the_next,
    a_loan_of_an_aborted_capture_keeps_the_next_from_beginning,
];

fn every_handle_of_this_thread_is_captured_and_other_threads_are_refused() -> TestResult {
    let rig = Rig::primary()?;
    let stream = Arc::new(rig.context().new_stream()?);
    // SAFETY: `stream` outlives it.
    let twin = unsafe { Stream::from_raw(rig.context(), stream.as_raw()) }?;
    let data = stream.zeroed::<u32>(3)?.into_shared();
    assert!(!stream.is_capturing()?);
    let capture = stream.begin_capture()?;
    stream.clone().fill(data.region_mut(..1)?, 1)?;
    twin.fill(data.region_mut(1..2)?, 2)?;
    let elsewhere = || {
        for handle in [&*stream, &twin] {
            assert!(handle.is_capturing()?);
            assert_refused(handle.fill(data.region_mut(2..)?, 3), &["another thread"]);
            assert_refused(handle.synchronize(), &["another thread"]);
            assert_refused(handle.begin_capture(), &["another thread"]);
            assert_refused(handle.abort_capture(), &["another thread"]);
        }
        Result::<()>::Ok(())
    };
    thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?;
    let graph = capture.end()?;
    assert!(!twin.is_capturing()? && !rig.context().legacy_stream()?.is_capturing()?);
    assert_eq!(stream.download(&data)?, [0; 3]);
    twin.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [1, 2, 0]);
    Ok(())
}

fn other_streams_go_on_as_usual_on_the_same_thread() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (mut data, mut pinned) = (
        stream.zeroed::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    let mut result = stream.zeroed::<u32>(LEN)?;
    rig.slow_fill(&stream, &mut data, 1)?;
    let capture = stream.begin_capture()?;
    stream.copy(&mut result, &data)?;
    other.copy(&mut pinned, &other.upload(&data)?)?;
    block_on(other.completion())?;
    assert_eq!(host_read(&pinned.read()?), [1; LEN]);
    drop((
        other.zeroed_plain::<u32>(1)?,
        rig.context().zeroed_pinned::<u8>(1)?,
    ));
    assert_refused(rig.context().synchronize(), &["during a capture"]);
    other.replay(&capture.end()?)?;
    assert_eq!(stream.download(&result)?, [1; LEN]);
    Ok(())
}

fn a_capture_ends_cleanly_however_it_is_given_up() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, forked], mut data) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(1)?);
    for way in 0..5 {
        let mut begin = || {
            let capture = stream.begin_capture()?;
            capture.add_stream(&forked)?;
            forked.fill(&mut data, 99).map(|()| capture)
        };
        match way {
            0 => drop(begin()?),
            1 => {
                mem::forget(begin()?);
                assert!(stream.is_capturing()?);
                forked.abort_capture()?;
            }
            2 => {
                let capture = begin()?;
                stream.abort_capture()?;
                assert_refused(capture.add_stream(&forked), &["aborted"]);
                // The stale handle must leave the next capture alone.
                let next = stream.begin_capture()?;
                assert_refused(capture.end(), &["aborted"]);
                next.end()?;
            }
            3 => assert_refused(
                stream.capture(|_| Result::<()>::Err(Error::other("mine"))),
                &["mine"],
            ),
            _ => {
                let panics = || stream.capture(|_| -> Result<()> { resume_unwind(Box::new(())) });
                assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
            }
        }
        stream.abort_capture()?;
        assert_eq!(stream.download(&data)?, [way]);
        forked.fill(&mut data, way + 1)?;
        rig.context().synchronize()?;
    }
    Ok(())
}

fn dropping_a_stream_aborts_its_capture_on_any_thread() -> TestResult {
    let rig = Rig::primary()?;
    let mut data = rig.gpu.stream.zeroed::<u32>(1)?;
    for (which, elsewhere) in [(0, false), (1, false), (0, true), (1, true)] {
        let mut streams = Vec::from(rig.streams::<2>()?);
        let capture = streams[0].begin_capture()?;
        capture.add_stream(&streams[1])?;
        streams[1].fill(&mut data, 99)?;
        match streams.remove(which) {
            stream if elsewhere => thread::spawn(|| stream.close()).join().unwrap()?,
            stream => stream.close()?,
        }
        assert_eq!(streams[0].download(&data)?, [0]);
        rig.context().synchronize()?;
        assert_refused(capture.end(), &["aborted", "drop of one of its streams"]);
    }
    let (stream, lender) = Lender::lend(rig.context())?;
    mem::forget(stream.begin_capture()?);
    drop((stream, lender));
    Ok(rig.context().synchronize()?)
}

fn two_captures_of_one_thread_are_independent() -> TestResult {
    let rig = Rig::primary()?;
    let ([left, right], data) = (
        rig.streams()?,
        rig.gpu.stream.zeroed::<u32>(2)?.into_shared(),
    );
    let (first, second) = (left.begin_capture()?, right.begin_capture()?);
    left.fill(data.region_mut(..1)?, 1)?;
    right.fill(data.region_mut(1..)?, 2)?;
    assert_refused(left.wait(&right.record_event()?), &["edge of a capture"]);
    let (first, second) = (first.end()?, second.end()?);
    left.replay(&second)?;
    assert_eq!(right.download(&data)?, [0, 2]);
    right.replay(&first)?;
    assert_eq!(left.download(&data)?, [1, 2]);
    Ok(())
}

fn a_stream_that_cannot_be_added_leaves_the_capture_intact() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, taken, lending], mut data) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(1)?);
    let (unrelated, _other) = (lending.zeroed::<u32>(1)?, taken.begin_capture()?);
    let _loan = lending.loan(&unrelated)?;
    let (graph, ()) = stream.capture(|capture| {
        capture.add_stream(&stream)?;
        assert_refused(stream.begin_capture(), &["captured already"]);
        assert_refused(capture.add_stream(&taken), &["captured already"]);
        assert_refused(capture.add_stream(&lending), &["open loan"]);
        assert_refused(
            capture.add_stream(&rig.context().per_thread_stream()?),
            &["default stream"],
        );
        stream.fill(&mut data, 1)
    })?;
    lending.replay(&graph)?;
    assert_eq!(lending.download(&data)?, [1]);
    Ok(())
}

fn a_loan_must_end_before_its_capture() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, data) = (
        &rig.gpu.stream,
        rig.gpu.stream.zeroed::<u32>(1)?.into_shared(),
    );
    let capture = stream.begin_capture()?;
    let loan = stream.loan(&data)?;
    assert!(matches!(
        stream.fill(data.region_mut(..)?, 1),
        Err(Error::Lent)
    ));
    assert_refused(capture.end(), &["loan", "before"]);
    drop(loan);
    let (graph, ()) = stream.capture(|_| stream.fill(data.region_mut(..)?, 2))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&data)?, [2]);
    Ok(())
}

fn a_capture_may_be_dropped_inside_a_lend_on_its_stream() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut data) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(1)?);
    let capture = stream.begin_capture()?;
    stream.lend(&mut data, |raw| {
        assert!(matches!(capture.end(), Err(Error::Reentrant(_))));
        // SAFETY: the element is lent on this stream.
        crate::rig::succeeds(unsafe {
            cuda_sys::cuMemsetD32Async(raw as u64, 9, 1, stream.as_raw())
        });
    })?;
    assert_eq!(stream.download(&data)?, [0]);
    Ok(())
}

fn another_threads_work_is_run_or_refused_and_never_captured() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, counter) = (&rig.gpu.stream, rig.gpu.kernel("saxpy_u32")?);
    let (one, [mut theirs, mut ours]) = (
        stream.upload(&[1u32])?,
        [stream.zeroed::<u32>(1)?, stream.zeroed(1)?],
    );
    let add = |to: &mut cuda_safe::DeviceBuffer<u32>| {
        // SAFETY: both buffers have one element.
        unsafe {
            stream.launch(
                &counter,
                cuda_safe::LaunchConfig::new(1, 1),
                (to, &one, 1u32, 1u64, 0u64),
            )
        }
    };
    let (is_over, rounds) = (AtomicBool::new(false), count(100, 300) as u32);
    let accepted = thread::scope(|scope| {
        let other = scope.spawn(|| {
            let tries =
                std::iter::from_fn(|| (!is_over.load(Ordering::Relaxed)).then(|| add(&mut theirs)));
            let is_accepted = |tried: &Result<()>| {
                assert!(
                    matches!(tried, Ok(()) | Err(Error::Capture(_))),
                    "{tried:?}"
                );
                thread::yield_now();
                tried.is_ok()
            };
            tries.filter(is_accepted).count() as u32
        });
        let replayed =
            (0..rounds).try_for_each(|_| stream.replay(&stream.capture(|_| add(&mut ours))?.0));
        is_over.store(true, Ordering::Relaxed);
        replayed.map(|()| other.join().unwrap())
    })?;
    assert_eq!(
        [stream.download(&theirs)?, stream.download(&ours)?],
        [[accepted], [rounds]]
    );
    Ok(())
}

fn what_cannot_be_captured_is_refused() -> TestResult {
    let rig = Rig::primary()?;
    let ([taken], (stream, _lender)) = (rig.streams()?, Lender::lend(rig.context())?);
    let (mut data, earlier) = (stream.zeroed::<u32>(1)?, graph_of(&taken, |_| Ok(()))?);
    let mut pending = Box::pin(stream.completion());
    let (graph, ()) = stream.capture(|_| {
        assert_refused(stream.download(&data), &["host slice"]);
        assert_refused(stream.synchronize(), &["blocking"]);
        assert_refused(stream.is_done(), &["queried"]);
        assert_refused(stream.call_on_host(|| ()), &["callback"]);
        assert_refused(stream.replay(&earlier), &["replayed"]);
        assert_refused(block_on(stream.completion()), &["never completes"]);
        block_on(&mut pending)?;
        stream.fill(&mut data, 1)
    })?;
    stream.replay(&graph)?;
    block_on(stream.completion())?;
    assert_eq!(stream.download(&data)?, [1]);
    drop(stream);
    Ok(())
}

fn a_call_on_its_way_when_its_capture_is_aborted_stays_out_of_the_next() -> TestResult {
    const COPIES: usize = 5_000;
    let rig = Rig::primary()?;
    let (stream, mut batch) = (&rig.gpu.stream, cuda_safe::CopyBatch::new());
    let (src, dst) = (
        stream.upload(&[7u32; COPIES])?,
        stream.zeroed::<u32>(2 * COPIES)?.into_shared(),
    );
    // Planning it takes long enough for the other thread to get in.
    for at in (0..COPIES).rev() {
        batch.push(dst.region_mut(2 * at..=2 * at)?, src.region(at..=at)?)?;
    }
    for delay in [0, 100, 300, 1000, 3000].map(std::time::Duration::from_micros) {
        let ([second], capture) = (rig.streams()?, stream.begin_capture()?);
        capture.add_stream(&second)?;
        let (returned, has_returned) = std::sync::mpsc::channel::<()>();
        let next = thread::scope(|scope| {
            let other = scope.spawn(move || {
                thread::sleep(delay);
                drop(second);
                stream.capture(|_| Ok(has_returned.recv()))
            });
            let queued = stream.copy_batch(&batch);
            assert!(
                matches!(queued, Ok(()) | Err(Error::Capture(_))),
                "{queued:?}"
            );
            drop(returned);
            other.join().expect("it does not panic")
        });
        stream.fill(dst.region_mut(..)?, 0)?;
        match next {
            // The batch came after the abort, and was running.
            Err(Error::Capture(_)) => continue,
            next => stream.replay(&next?.0)?,
        }
        assert_eq!(stream.download(&dst)?, [0; 2 * COPIES]);
    }
    Ok(())
}

fn a_loan_of_an_aborted_capture_keeps_the_next_from_beginning() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut data) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(1)?);
    let (capture, loan) = (stream.begin_capture()?, stream.loan(&mut data)?);
    drop(capture);
    assert_refused(stream.begin_capture(), &["open loan"]);
    drop(loan);
    Ok(stream.capture(|_| stream.fill(&mut data, 1)).map(drop)?)
}
