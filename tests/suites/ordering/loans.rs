//! Lending memory through a guard.

use super::support::{LEN, Lender, Rig, SLOW, host_read, succeeds};
use crate::common::{assert_refused, graph_of, graph_over};
use cuda_safe::{Error, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::{mem, thread};

tests![
    work_that_is_queued_at_the_end_of_a_group_is_ordered,
    a_conflict_is_an_error_on_every_thread_and_the_rest_goes_on,
    a_forgotten_loan_neither_frees_nor_hangs.may_leak(),
    a_stream_with_an_open_loan_cannot_be_captured,
    a_loan_in_a_capture_is_replayed,
    a_loan_may_end_inside_a_closure_that_forbids_calls,
    a_loan_that_ends_in_another_librarys_capture_leaves_it_empty.isolated(),
];

/// Copies `LEN` elements as another library would, after a delay.
pub(super) fn foreign_copy(
    rig: &Rig,
    stream: &Stream,
    to: *mut u32,
    from: *const u32,
) -> TestResult {
    rig.gpu.spin(stream, SLOW)?;
    let _current = stream.context().make_current()?;
    // SAFETY: the callers have lent `LEN` elements on each side, on this stream.
    succeeds(unsafe { cuda_sys::cuMemcpyAsync(to as u64, from as u64, 4 * LEN, stream.as_raw()) });
    Ok(())
}

fn work_that_is_queued_at_the_end_of_a_group_is_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let ([other], (stream, _lender)) = (rig.streams()?, Lender::lend(rig.context())?);
    let (mut sent, mut received) = (other.zeroed::<u32>(LEN)?, other.zeroed::<u32>(2 * LEN)?);
    rig.slow_fill(&other, &mut sent, 1)?;
    let (left, right) = received.region_mut(..)?.split_at(LEN)?;
    let (first, second) = (stream.loan((left, &sent))?, stream.loan((right, &sent))?);
    for (to, from) in [*first.raw(), *second.raw()] {
        foreign_copy(&rig, &stream, to, from)?;
    }
    drop((first, second));
    other.fill(&mut sent, 2)?;
    assert_eq!(other.download(&received)?, [1; 2 * LEN]);
    drop(stream);
    Ok(())
}

fn a_conflict_is_an_error_on_every_thread_and_the_rest_goes_on() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let pool = rig.context().zeroed_pinned::<u32>(3)?.into_shared();
    let graph = graph_of(&other, |other| other.fill(pool.region_mut(..1)?, 9))?;
    let loan = stream.loan((pool.region(..1)?, pool.region_mut(1..2)?))?;
    let check = || {
        for on in [&stream, &other] {
            assert!(matches!(
                on.fill(pool.region_mut(..1)?, 1),
                Err(Error::Lent)
            ));
            assert!(matches!(on.download(pool.region(1..)?), Err(Error::Lent)));
            assert!(matches!(on.lend(&pool, drop), Err(Error::Lent)));
            assert!(matches!(on.loan(&pool), Err(Error::Lent)));
            assert!(matches!(on.replay(&graph), Err(Error::Lent)));
            on.copy(pool.region_mut(2..)?, pool.region(..1)?)?;
        }
        assert_refused(
            pool.region(..)?.read(),
            &["lent to another library", "drop the Loan"],
        );
        pool.region(..1)?.read().map(drop)
    };
    check()?;
    thread::scope(|scope| scope.spawn(check).join().unwrap())?;
    drop(loan);
    stream.replay(&graph)?;
    assert_eq!(*pool.region(..)?.read()?, [9, 0, 0]);
    Ok(())
}

fn a_forgotten_loan_neither_frees_nor_hangs() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (from, mut to) = (
        stream.upload(&[3u32; LEN])?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    let loan = stream.loan((&mut to, &from))?;
    let raw = *loan.raw();
    mem::forget(loan);
    // A mutable borrow does not end it, as it would a guard of the host.
    assert!(matches!(to.write(), Err(Error::Lent)));
    assert!(matches!(other.fill(&mut to, 1), Err(Error::Lent)));
    from.close()?;
    to.close()?;
    let _successors = (
        stream.zeroed::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    foreign_copy(&rig, &stream, raw.0, raw.1)?;
    stream.synchronize()?;
    // SAFETY: the pages have been leaked at the address that the GPU sees, and the copy has finished.
    let leaked = unsafe { std::slice::from_raw_parts(raw.0, LEN) };
    assert_eq!(host_read(leaked), [3; LEN]);
    stream.close()?;
    assert!(!is_simulated() || sim().count("cuMemFreeAsync") == 0);
    Ok(())
}

fn a_stream_with_an_open_loan_cannot_be_captured() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream], data) = (rig.streams()?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    // SAFETY: `stream` outlives it.
    let twin = unsafe { Stream::from_raw(rig.context(), stream.as_raw()) }?;
    let loan = twin.loan(&data)?;
    assert_refused(graph_of(&stream, |_| Ok(())), &["open loan"]);
    drop(loan);
    graph_of(&stream, |_| Ok(()))?;
    Ok(())
}

fn a_loan_in_a_capture_is_replayed() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let [mut from, mut to, mut last] = [(); 3].map(|()| first.zeroed::<u32>(LEN).unwrap());
    let graph = graph_over([&first, &second], |[first, second]| {
        let loan = first.loan((&mut to, &from))?;
        foreign_copy(&rig, first, loan.raw().0, loan.raw().1).map_err(Error::other)?;
        drop(loan);
        second.copy(&mut last, &to)
    })?;
    rig.slow_fill(&second, &mut from, 4)?;
    first.replay(&graph)?;
    assert_eq!(second.download(&last)?, [4; LEN]);
    Ok(())
}

fn a_loan_may_end_inside_a_closure_that_forbids_calls() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (from, to) = (
        stream.upload(&[6u32; LEN])?,
        stream.zeroed::<u32>(2 * LEN)?.into_shared(),
    );
    let loans = [0, LEN].map(|at| stream.loan((to.region_mut(at..at + LEN).unwrap(), &from)));
    let [first, second] = loans.map(Result::unwrap);
    for (to, from) in [*first.raw(), *second.raw()] {
        foreign_copy(&rig, &stream, to, from)?;
    }
    other.lend(&from, |_| drop(first))?;
    graph_of(&other, |_| {
        drop(second);
        Ok(())
    })?;
    assert_eq!(other.download(&to)?, [6; 2 * LEN]);
    Ok(())
}

fn a_loan_that_ends_in_another_librarys_capture_leaves_it_empty() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, _lender) = Lender::lend(rig.context())?;
    let (from, mut to) = (stream.upload(&[8u32; LEN])?, stream.zeroed::<u32>(LEN)?);
    let loan = stream.loan((&mut to, &from))?;
    foreign_copy(&rig, &stream, loan.raw().0, loan.raw().1)?;
    let (_current, mut graph) = (rig.context().make_current()?, std::ptr::null_mut());
    let mode = cuda_sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the stream is alive, and the graph is that of this capture.
    unsafe {
        succeeds(cuda_sys::cuStreamBeginCapture_v2(stream.as_raw(), mode));
        drop(loan);
        succeeds(cuda_sys::cuStreamEndCapture(stream.as_raw(), &mut graph));
        succeeds(cuda_sys::cuGraphDestroy(graph));
    }
    assert_eq!(rig.gpu.stream.download(&to)?, [8; LEN]);
    drop(stream);
    Ok(())
}
