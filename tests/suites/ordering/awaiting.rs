//! Futures, on an executor that knows nothing of CUDA.

use super::support::{LEN, Rig, SLOW, eventually, host_read};
use crate::common::{Gate, assert_refused, graph_of, threads_named};
use cuda_safe::{Error, LaunchConfig};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

tests![
    streams_and_events_resolve_after_their_work,
    a_pending_future_neither_polls_nor_wakes.sim_only(),
    a_cancelled_future_frees_nothing_early,
    a_fault_resolves_futures_with_an_error_whether_or_not_callbacks_run.faults(),
    a_captured_stream_cannot_be_awaited,
    futures_that_time_out_share_their_threads.isolated(),
    any_number_of_unfinished_events_can_be_awaited.isolated(),
    an_early_event_resolves_while_a_later_one_is_awaited.isolated(),
    drops_in_callbacks_share_one_thread.isolated(),
];

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Wakes {
    fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// Polls once, and once more after a wake, which must be the last.
fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let (wakes, mut future) = (Arc::new(Wakes::default()), pin!(future.into_future()));
    let waker = Waker::from(wakes.clone());
    for _ in 0..2 {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => eventually(|| wakes.count() > 0),
        }
    }
    panic!("the future woke its task before it was ready");
}

fn streams_and_events_resolve_after_their_work() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut pinned) = (&rig.gpu.stream, rig.context().zeroed_pinned::<u32>(LEN)?);
    block_on(stream.completion())?;
    rig.slow_fill(stream, &mut pinned, 1)?;
    let event = stream.record_event()?;
    block_on(event.clone())?;
    assert!(event.is_done()?);

    rig.slow_fill(stream, &mut pinned, 2)?;
    let completion = stream.completion();
    thread::spawn(|| block_on(completion)).join().unwrap()?;
    // SAFETY: the future has resolved, so the buffer is idle.
    let pinned = unsafe { pinned.without_ordering() };
    assert_eq!(host_read(&pinned.read()?), [2; LEN]);
    Ok(())
}

fn a_pending_future_neither_polls_nor_wakes() -> TestResult {
    let rig = Rig::primary()?;
    sim().pause();
    rig.gpu.spin(&rig.gpu.stream, SLOW)?;
    let mut future = pin!(rig.gpu.stream.completion());
    let mut poll = |wakes: &Arc<Wakes>| {
        future
            .as_mut()
            .poll(&mut Context::from_waker(&wakes.clone().into()))
    };
    let (old, new) = Default::default();
    sim().reset_calls();
    assert!(poll(&old).is_pending());
    eventually(|| sim().count("cuEventSynchronize") == 1);
    let calls = sim().total_calls();
    assert!(poll(&new).is_pending());
    thread::sleep(10 * SLOW);
    assert_eq!(
        (sim().total_calls(), old.count(), new.count()),
        (calls, 0, 0)
    );

    sim().resume();
    eventually(|| new.count() == 1);
    assert!(matches!(poll(&new), Poll::Ready(Ok(()))));
    assert_eq!(old.count(), 0, "only the latest waker is woken");
    Ok(())
}

fn a_cancelled_future_frees_nothing_early() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let (mut data, mut pinned) = (
        stream.zeroed::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    pinned.write()?.fill(3);
    let mut task = Box::pin(async {
        let pinned = pinned;
        rig.slow_copy(stream, &mut data, &pinned)?;
        stream.completion().await
    });
    // On a busy host the copy may be over already.
    if let Poll::Ready(outcome) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        outcome?;
    }
    drop(task);
    let successor = rig.context().zeroed_pinned::<u32>(LEN)?;
    assert_eq!(stream.download(&data)?, [3; LEN]);
    drop((successor, data, rig));
    // The thread that waited lets go of the context by itself.
    eventually(|| !is_simulated() || sim().leaks().is_empty());
    Ok(())
}

fn a_fault_resolves_futures_with_an_error_whether_or_not_callbacks_run() -> TestResult {
    static RAN: AtomicBool = AtomicBool::new(false);
    let rig = Rig::primary()?;
    let (stream, fault) = (&rig.gpu.stream, rig.gpu.kernel("fault")?);
    rig.gpu.spin(stream, 10 * SLOW)?;
    // SAFETY: the kernel's store goes to an address that is never mapped.
    unsafe { stream.launch(&fault, LaunchConfig::new(1, 1), ()) }?;
    let completion = stream.completion();
    let queued = stream.call_on_host(|| RAN.store(true, Ordering::SeqCst));
    assert!(matches!(queued, Ok(()) | Err(Error::Fault { .. })));
    for outcome in [block_on(completion), block_on(stream.completion())] {
        assert!(matches!(outcome, Err(Error::Fault { .. })), "{outcome:?}");
    }
    // A real driver may start it before it has noticed the fault.
    assert!(!RAN.load(Ordering::SeqCst) || !cuda_safe_tests::is_simulated());
    Ok(())
}

fn a_captured_stream_cannot_be_awaited() -> TestResult {
    let [stream] = Rig::primary()?.streams()?;
    graph_of(&stream, |stream| {
        assert_refused(block_on(stream.completion()), &["capture"]);
        Ok(())
    })?;
    Ok(block_on(stream.completion())?)
}

fn is_pending(future: impl IntoFuture) -> bool {
    (pin!(future.into_future()).poll(&mut Context::from_waker(Waker::noop()))).is_pending()
}

fn futures_that_time_out_share_their_threads() -> TestResult {
    let rig = Rig::primary()?;
    // SAFETY: each of these streams outlives its handles.
    let handle = |raw| unsafe { cuda_safe::Stream::from_raw(rig.context(), raw) };
    for raw in [
        rig.gpu.stream.as_raw(),
        cuda_sys::CU_STREAM_LEGACY,
        cuda_sys::CU_STREAM_PER_THREAD,
    ] {
        let gate = Gate::on(&handle(raw)?)?;
        for _ in 0..100 {
            assert!(
                is_pending(handle(raw)?.completion()) && is_pending(handle(raw)?.record_event()?)
            );
        }
        eventually(|| threads_named("cuda-safe-await") > 0);
        // One that has run out of futures may not be idle yet when the next is polled.
        assert!(threads_named("cuda-safe-await") <= 8);
        drop(gate);
        block_on(handle(raw)?.completion())?;
        eventually(|| threads_named("cuda-safe-await") == 0);
    }
    Ok(())
}

fn an_early_event_resolves_while_a_later_one_is_awaited() -> TestResult {
    let stream = Rig::primary()?.gpu.stream;
    let (first, early) = (Gate::on(&stream)?, stream.record_event()?);
    let (_second, mut late) = (Gate::on(&stream)?, pin!(stream.completion()));
    assert!(
        late.as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    eventually(|| threads_named("cuda-safe-await") > 0);
    drop(first);
    Ok(block_on(early)?)
}

fn drops_in_callbacks_share_one_thread() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, slow] = rig.streams()?;
    let mut all = Vec::new();
    for _ in 0..50 {
        all.push(rig.context().zeroed_pinned::<u32>(LEN)?);
    }
    // Each drop then has to wait.
    rig.gpu.spin(&slow, 20 * SLOW)?;
    all.iter_mut().try_for_each(|pinned| slow.fill(pinned, 1))?;
    let most = Arc::new(AtomicUsize::new(0));
    for pinned in all {
        let most = most.clone();
        stream.call_on_host(move || {
            most.fetch_max(threads_named("cuda-safe-drop"), Ordering::SeqCst);
            drop(pinned);
        })?;
    }
    stream.synchronize()?;
    eventually(|| threads_named("cuda-safe-drop") == 0);
    // There are two lanes, and one that has run out of work may still be ending as the next begins.
    assert!(most.load(Ordering::SeqCst) <= 4, "{most:?}");
    Ok(())
}

/// A real driver blocks the host at the 57th unfinished event on which a thread could sleep.
fn any_number_of_unfinished_events_can_be_awaited() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut pinned) = (&rig.gpu.stream, rig.context().zeroed_pinned::<u32>(LEN)?);
    rig.slow_fill(stream, &mut pinned, 1)?;
    let gate = Gate::on(stream)?;
    let early = (0..100)
        .map(|_| stream.record_event())
        .collect::<Result<Vec<_>, _>>()?;
    rig.slow_fill(stream, &mut pinned, 7)?;
    let (last, mut future) = (stream.record_event()?, pin!(stream.completion()));
    assert!(is_pending(future.as_mut()) && !early[99].is_done()?);
    drop(gate);
    early[99].synchronize()?;
    block_on(future)?;
    assert!(last.is_done()?);
    assert_eq!(host_read(&pinned.read()?), [7; LEN]);
    Ok(())
}
