//! Closures that run on the host, in stream order.

use super::support::{LEN, Rig, eventually, host_read};
use crate::common::{assert_refused, block_on};
use cuda_safe::{Device, Error, Result, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::sync::{Arc, mpsc};

tests![
    callbacks_run_in_stream_order,
    a_panic_in_a_callback_is_caught,
    every_kind_of_wait_returns_a_callbacks_panic_once,
    a_panic_is_left_for_a_wait_that_comes_after_it,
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
    assert_refused(stream.synchronize(), &["callback", "no message"]);
    assert_eq!(stream.download(&stream.upload(&[1u32])?)?, [1]);
    assert_eq!(ran.try_recv(), Ok(()));
    Ok(())
}

fn queue_panic(stream: &Stream) -> Result<()> {
    stream.call_on_host(|| std::panic::resume_unwind(Box::new(String::from("no such token"))))
}

fn every_kind_of_wait_returns_a_callbacks_panic_once() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let (stream, pinned) = (context.new_stream()?, context.zeroed_pinned::<u32>(LEN)?);
    let (data, pinned) = (stream.zeroed::<u32>(LEN)?, pinned.into_shared());
    let until_done = |is_done: &dyn Fn() -> Result<bool>| loop {
        if is_done()? {
            return Ok(());
        }
    };
    let written = || {
        stream.fill(pinned.region_mut(..)?, 1)?;
        pinned.region(..)
    };
    let waits: [&dyn Fn() -> Result<()>; 10] = [
        &|| stream.synchronize(),
        &|| context.synchronize(),
        &|| until_done(&|| stream.is_done()),
        &|| stream.download(&data).map(drop),
        &|| stream.record_event()?.synchronize(),
        &|| {
            stream
                .record_event()
                .and_then(|it| until_done(&|| it.is_done()))
        },
        &|| block_on(stream.completion()),
        &|| written()?.read().map(drop),
        &|| block_on(written()?.read_async()).map(drop),
        &|| written().and_then(|it| until_done(&|| Ok(it.try_read()?.is_some()))),
    ];
    for (index, wait) in waits.into_iter().enumerate() {
        // Behind a gate, so that the work is still unfinished when the wait begins.
        stream.call_on_host(|| std::thread::sleep(std::time::Duration::from_millis(5)))?;
        queue_panic(&stream)?;
        let outcome = wait();
        assert!(
            matches!(&outcome, Err(Error::CallbackPanicked(text)) if text == "no such token"),
            "wait {index} gave {outcome:?}"
        );
        wait()?;
    }
    Ok(())
}

fn a_panic_is_left_for_a_wait_that_comes_after_it() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (earlier, mut plain) = (stream.record_event()?, stream.zeroed_plain::<u32>(LEN)?);
    queue_panic(&stream)?;
    stream.fill(&mut plain, 1)?;
    // This drop waits for the stream, and has nobody to tell.
    drop(plain);
    earlier.synchronize()?;
    other.synchronize()?;
    assert_refused(stream.close(), &["no such token"]);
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
