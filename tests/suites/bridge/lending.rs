//! A library's handle on the bridge's own stream.

use super::support::{FORMS, LEN, Library, Rig, buffers};
use crate::common::{graph_of, graph_over};
use crate::rig::{Cost, cost};
use cuda_safe::{Context, DeviceBuffer, Error};
use cuda_safe_cudarc::Bridge;
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use cudarc::driver::{DevicePtr, DeviceSlice};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

// cudarc leaves its context current, which other tests of the process would find.
tests![
    a_call_is_ordered_against_other_streams.isolated(),
    a_call_in_a_capture_is_replayed_in_order.isolated(),
    a_call_that_may_move_in_a_capture_follows_its_conflicts.isolated(),
    a_call_in_the_body_of_a_loop_is_repeated.isolated(),
    a_call_places_no_event_and_never_blocks.sim_only(),
    every_kind_of_memory_arrives_with_its_address_and_length,
    only_an_ordered_loan_lets_our_own_work_go_on.isolated(),
    the_closure_has_the_context_on_any_thread_and_cannot_call_us,
    what_was_queued_before_a_panic_is_ordered.isolated(),
];

fn a_call_is_ordered_against_other_streams() -> TestResult {
    let rig = Rig::primary()?;
    let ([other], bridge) = (rig.streams()?, Bridge::new(&rig.gpu.stream)?);
    let (library, [mut from, mut to]) = (Library::on(bridge.cuda_stream())?, buffers(&other));
    for (value, form) in (1..).zip(FORMS) {
        rig.slow_fill(&other, &mut from, value)?;
        form.copy(&bridge, &library, (&mut to, &from))?;
        other.fill(&mut from, 0)?;
        assert_eq!(other.download(&to)?, [value; LEN], "{form:?}");
    }
    Ok(())
}

fn a_call_in_a_capture_is_replayed_in_order() -> TestResult {
    let rig = Rig::primary()?;
    let ([other], bridge) = (rig.streams()?, Bridge::new(&rig.gpu.stream)?);
    let (library, [mut from, mut to]) = (Library::on(bridge.cuda_stream())?, buffers(&other));
    for (value, form) in (1..).zip(FORMS) {
        let graph = graph_over([bridge.stream(), &other], |[_, other]| {
            let [mut first, mut second] = buffers(other);
            rig.slow_copy(other, &mut first, &from)?;
            form.copy(&bridge, &library, (&mut second, &first))?;
            other.copy(&mut to, &second)
        })?;
        rig.slow_fill(&other, &mut from, value)?;
        bridge.stream().replay(&graph)?;
        assert_eq!(other.download(&to)?, [value; LEN], "{form:?}");

        let alone = |_: &_| form.copy(&bridge, &library, (&mut to, &from));
        let graph = graph_of(bridge.stream(), alone)?;
        rig.slow_fill(&other, &mut from, 10 * value)?;
        bridge.stream().replay(&graph)?;
        assert_eq!(other.download(&to)?, [10 * value; LEN], "{form:?}");
    }
    Ok(())
}

fn a_call_that_may_move_in_a_capture_follows_its_conflicts() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let library = Library::on(bridge.cuda_stream())?;
    let [mut from, mut to, mut unrelated, mut last] = buffers(stream);
    bridge.workspace()?;
    for (value, form) in (1..).zip(FORMS) {
        let (graph, ()) = stream.capture(|capture| {
            // SAFETY: all of it touches only what it is given.
            unsafe { capture.trust_claims() };
            rig.slow_fill(stream, &mut from, value)?;
            stream.fill(&mut unrelated, 9)?;
            form.copy(&bridge, &library, (&mut to, &from))?;
            stream.fill(&mut from, 0)?;
            stream.copy(&mut last, &to)
        })?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&last)?, [value; LEN], "{form:?}");
    }
    Ok(())
}

fn a_call_in_the_body_of_a_loop_is_repeated() -> TestResult {
    if !driver_is_at_least(12, 4) {
        skip!("loops need driver 12.4");
    }
    let bridge = Bridge::new(&Rig::primary()?.gpu.stream)?;
    let (stream, library) = (bridge.stream(), Library::on(bridge.cuda_stream())?);
    let goes_on = stream.upload(&[1u32])?;
    bridge.workspace()?;
    for form in FORMS {
        let mut numbers = stream.upload(&Vec::from_iter(0..LEN as u32))?;
        let graph = graph_of(stream, |stream| {
            stream.repeat_while(&goes_on, 3).body(|| {
                let [mut before] = buffers(stream);
                form.copy(&bridge, &library, (&mut before, &numbers))?;
                stream.copy(numbers.region_mut(..LEN - 1)?, before.region(1..)?)
            })
        })?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(numbers.region(..2)?)?, [3, 4], "{form:?}");
    }
    Ok(())
}

fn a_call_places_no_event_and_never_blocks() -> TestResult {
    let bridge = Bridge::new(&Rig::primary()?.gpu.stream)?;
    let library = Library::on(bridge.cuda_stream())?;
    let [from, mut to] = buffers(bridge.stream());
    bridge.workspace()?;
    for form in FORMS {
        let copy = || form.copy(&bridge, &library, (&mut to, &from));
        assert_eq!(cost(copy)?, Cost::default(), "{form:?}");
    }
    Ok(())
}

fn every_kind_of_memory_arrives_with_its_address_and_length() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let (plain, shared) = (
        stream.zeroed::<f32>(3)?,
        stream.zeroed::<u16>(9)?.into_shared(),
    );
    let mut pinned = rig.context().zeroed_pinned::<u8>(5)?;
    let expected = [
        (plain.as_raw(), 3),
        (shared.as_raw(), 2),
        (shared.as_raw() + 8, 5),
    ];
    let memory = (
        (Some(&plain), None::<&DeviceBuffer<u8>>),
        vec![shared.region_mut(..2)?, shared.region_mut(4..)?],
        &mut pinned,
    );
    let on = bridge.cuda_stream();
    // SAFETY: nothing is queued.
    unsafe {
        bridge.lend(memory, |((plain, absent), parts, pinned)| {
            let plain = plain.map(|it| (it.device_ptr(on).0, it.len()));
            let parts = parts.iter().map(|it| (it.device_ptr(on).0, it.len()));
            assert_eq!(Vec::from_iter(plain.into_iter().chain(parts)), expected);
            assert!(absent.is_none() && pinned.len() == 5 && pinned.stream() == on);
        })
    }?;
    Ok(())
}

fn only_an_ordered_loan_lets_our_own_work_go_on() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let library = Library::on(bridge.cuda_stream())?;
    let [from, to] = buffers(stream).map(DeviceBuffer::into_shared);
    // Every guard writes it, and that must not make two of them conflict.
    bridge.workspace()?;
    // SAFETY: the library stays within the slices, and queues at once.
    let mut loan = unsafe { bridge.ordered_loan((to.region_mut(..)?, &from)) }?;
    stream.fill(from.region_mut(..)?, 8)?;
    let (mut written, read) = loan.slices();
    library.copy(&mut written, &read)?;
    assert_eq!(stream.download(&to)?, [8; LEN]);
    // SAFETY: nothing is queued.
    let _group = unsafe { (bridge.loan(&from)?, bridge.loan(to.region_mut(..)?)?) };
    assert!(matches!(stream.download(&to), Err(Error::Lent)));
    Ok(())
}

fn the_closure_has_the_context_on_any_thread_and_cannot_call_us() -> TestResult {
    let bridge = Bridge::new(&Rig::primary()?.gpu.stream)?;
    let [data] = buffers(bridge.stream());
    let lend = || {
        let current = || cudarc::driver::result::ctx::get_current();
        // SAFETY: nothing is queued.
        let inside = unsafe { bridge.lend(&data, |_| (current(), bridge.stream().is_done())) }?;
        assert_eq!(inside.0?, Some(bridge.cuda_stream().context().cu_ctx()));
        assert!(matches!(inside.1, Err(Error::Reentrant(_))));
        assert_eq!(Context::current()?, None);
        anyhow::Ok(())
    };
    thread::scope(|scope| scope.spawn(lend).join().unwrap())
}

fn what_was_queued_before_a_panic_is_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let ([other], bridge) = (rig.streams()?, Bridge::new(&rig.gpu.stream)?);
    let (library, [mut to]) = (Library::on(bridge.cuda_stream())?, buffers(&other));
    let from = other.upload(&[2u32; LEN])?;
    // SAFETY: the library stays within the slices, and queues at once.
    let lend = || unsafe {
        bridge.lend((&mut to, &from), |(mut to, from)| {
            std::panic::resume_unwind(Box::new(library.copy(&mut to, &from).is_ok()))
        })
    };
    let payload = catch_unwind(AssertUnwindSafe(lend)).expect_err("the panic goes on");
    assert_eq!(payload.downcast_ref(), Some(&true));
    assert_eq!(other.download(&to)?, [2; LEN]);
    Ok(bridge.stream().fill(&mut to, 0)?)
}
