//! Closures that run on the host, in stream order.

use super::support::{LEN, Rig, eventually, host_read};
use cuda_safe::{Device, Error};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::sync::{Arc, mpsc};

tests![
    callbacks_run_in_stream_order,
    a_panic_in_a_callback_is_caught,
    calls_in_a_callback_are_refused,
    drops_in_a_callback_happen_after_it,
    the_simulator_runs_the_callbacks_of_all_streams_in_turn.sim_only(),
];

fn callbacks_run_in_stream_order() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut pinned) = (&rig.gpu.stream, rig.context().zeroed_pinned::<u32>(LEN)?);
    let (address, (sender, seen)) = (pinned.read()?.as_ptr().expose_provenance(), mpsc::channel());
    for value in 1..4 {
        let sender = sender.clone();
        rig.slow_fill(stream, &mut pinned, value)?;
        stream.call_on_host(move || {
            // SAFETY: the buffer outlives the stream's work, and that stream alone uses it.
            let first = unsafe { *std::ptr::with_exposed_provenance::<u32>(address) };
            sender.send(first).unwrap();
        })?;
    }
    stream.synchronize()?;
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(host_read(&pinned.read()?), [3; LEN]);
    Ok(())
}

fn a_panic_in_a_callback_is_caught() -> TestResult {
    struct PanicsAgain;
    impl Drop for PanicsAgain {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    let stream = Rig::primary()?.gpu.stream;
    let (sender, ran) = mpsc::channel();
    stream.call_on_host(|| std::panic::resume_unwind(Box::new(())))?;
    stream.call_on_host(|| std::panic::resume_unwind(Box::new(PanicsAgain)))?;
    stream.call_on_host(move || sender.send(()).unwrap())?;
    assert_eq!(stream.download(&stream.upload(&[1u32])?)?, [1]);
    assert_eq!(ran.try_recv(), Ok(()));
    Ok(())
}

fn calls_in_a_callback_are_refused() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (data, pinned) = (
        other.zeroed::<u32>(LEN)?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    let held = Arc::new((other.record_event()?, other, data, pinned));
    let (shared, (sender, outcomes)) = (held.clone(), mpsc::channel());
    stream.call_on_host(move || {
        let (event, other, data, pinned) = &*shared;
        let context = other.context();
        let outcomes = [
            Device::get(0).map(drop),
            context.device().name().map(drop),
            context.device().primary_context().map(drop),
            cuda_safe::Context::current().map(drop),
            context.make_current().map(drop),
            context.new_stream().map(drop),
            context.pool().usage().map(drop),
            context.synchronize(),
            other.zeroed::<u32>(1).map(drop),
            other.download(data).map(drop),
            other.lend(data, drop),
            other.call_on_host(|| ()),
            event.is_done().map(drop),
            pinned.read().map(drop),
        ];
        drop(shared);
        sender.send(outcomes).unwrap();
    })?;
    stream.synchronize()?;
    for (index, outcome) in outcomes.try_recv()?.into_iter().enumerate() {
        assert!(
            matches!(outcome, Err(Error::Reentrant(_))),
            "call {index} gave {outcome:?}"
        );
    }
    assert_eq!(held.1.download(&held.2)?, [0; LEN]);
    Ok(())
}

fn drops_in_a_callback_happen_after_it() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [other]) = (&rig.gpu.stream, rig.streams()?);
    let (pooled, mut plain) = (other.upload(&[1u32; LEN])?, other.zeroed_plain::<u32>(LEN)?);
    let (mut pinned, mut seen) = (
        rig.context().zeroed_pinned::<u32>(LEN)?,
        other.zeroed::<u32>(LEN)?,
    );
    other.copy(&mut plain, &pooled)?;
    other.copy(&mut pinned, &plain)?;
    rig.slow_copy(&other, &mut seen, &pinned)?;
    let handles = (other.record_event()?, other, pooled, plain, pinned);
    stream.call_on_host(move || drop(handles))?;
    assert_eq!(stream.download(&seen)?, [1; LEN]);
    if is_simulated() {
        let frees = ["cuMemFreeAsync", "cuMemFree_v2", "cuStreamDestroy_v2"];
        eventually(|| frees.iter().all(|name| sim().count(name) == 1));
        eventually(|| rig.context().pinned_pool().kept() > 0);
    }
    Ok(())
}

fn the_simulator_runs_the_callbacks_of_all_streams_in_turn() -> TestResult {
    let context = cuda_safe::Device::get(0)?.primary_context()?;
    let (sender, heard) = std::sync::mpsc::channel();
    for stream in [context.new_stream()?, context.new_stream()?] {
        let sender = sender.clone();
        stream.call_on_host(move || {
            sender.send("begins").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(20));
            sender.send("ends").unwrap();
        })?;
    }
    drop(sender);
    assert_eq!(Vec::from_iter(heard), ["begins", "ends", "begins", "ends"]);
    Ok(context.synchronize()?)
}
