//! Making a context current for a scope.

use std::cell::RefCell;
use std::sync::mpsc;
use std::{mem, panic, thread};

use cuda_safe::{Context, ContextGuard, Device};
use cuda_safe_tests::{TestResult, rng, sim, tests};

use super::support::{current, on_new_thread};
use crate::common::Gpu;

tests![
    the_newest_remaining_guard_is_current_in_any_order_of_drops,
    a_guard_holds_on_its_own_thread_and_until_a_panic,
    a_forgotten_guard_keeps_its_context_alive
        .isolated()
        .may_leak(),
    guards_that_are_dropped_as_their_thread_ends_keep_their_order,
    a_guard_spares_each_call_its_push_and_pop.sim_only(),
];

fn the_newest_remaining_guard_is_current_in_any_order_of_drops() -> TestResult {
    let contexts = [Gpu::primary()?.context, Gpu::second()?.context];
    let (mut rng, mut guards) = (rng(), Vec::new());
    for step in 0..300 {
        if guards.is_empty() || (step < 200 && guards.len() < 6 && rng.bool()) {
            let context = &contexts[rng.usize(..2)];
            guards.push((context.as_raw(), context.make_current()?));
        } else {
            drop(guards.remove(rng.usize(..guards.len())));
        }
        assert_eq!(
            current(),
            guards
                .last()
                .map_or(std::ptr::null_mut(), |newest| newest.0)
        );
    }
    Ok(())
}

fn a_guard_holds_on_its_own_thread_and_until_a_panic() -> TestResult {
    let (outer, inner) = (Gpu::primary()?.context, Gpu::second()?.context);
    let _guard = outer.make_current()?;
    assert_eq!(on_new_thread(Context::current)?, None);
    let unwound = panic::catch_unwind(|| {
        let _guard = inner.make_current();
        panic::resume_unwind(Box::new(current() == inner.as_raw()))
    });
    assert_eq!(unwound.unwrap_err().downcast_ref(), Some(&true));
    assert_eq!(current(), outer.as_raw());
    Ok(())
}

fn a_forgotten_guard_keeps_its_context_alive() -> TestResult {
    let device = Device::get(0)?;
    let older = device.primary_context()?.make_current()?;
    mem::forget(device.create_context()?.make_current()?);
    let forgotten = current();
    drop(older);
    let context = Context::current()?.expect("the forgotten guard remains");
    assert_eq!(context.as_raw(), forgotten);
    let stream = context.new_stream()?;
    assert_eq!(stream.download(&stream.upload(&[7])?)?, [7]);
    Ok(())
}

fn a_guard_spares_each_call_its_push_and_pop() -> TestResult {
    let gpu = Gpu::primary()?;
    let mut buffer = gpu.stream.zeroed::<u32>(4)?;
    for (guarded, switches) in [(false, 1), (true, 0)] {
        let _guard = guarded.then(|| gpu.context.make_current()).transpose()?;
        sim().reset_calls();
        gpu.stream.fill(&mut buffer, 1)?;
        let counts = ["cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"].map(|call| sim().count(call));
        assert_eq!(counts, [switches; 2]);
    }
    Ok(())
}

fn guards_that_are_dropped_as_their_thread_ends_keep_their_order() -> TestResult {
    struct Kept(Vec<ContextGuard>, mpsc::Sender<usize>);
    impl Drop for Kept {
        fn drop(&mut self) {
            drop(self.0.remove(0));
            self.1.send(current() as usize).unwrap();
        }
    }
    thread_local!(static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) });
    let (oldest, newest) = (Gpu::primary()?.context, Gpu::second()?.context);
    let ((report, found), expected) = (mpsc::channel(), newest.as_raw() as usize);
    // Used first, so that it is destroyed after whatever the library keeps for the thread.
    let keep = move || {
        KEPT.with_borrow_mut(|kept| {
            *kept = Some(Kept(
                vec![oldest.make_current()?, newest.make_current()?],
                report,
            ));
            cuda_safe::Result::<()>::Ok(())
        })
    };
    thread::spawn(keep).join().unwrap()?;
    assert_eq!(found.recv()?, expected);
    Ok(())
}
