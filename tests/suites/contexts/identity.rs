//! Which handles are the same context, and what keeps each alive.

use std::collections::HashSet;
use std::pin::pin;
use std::task::{self, Waker};
use std::thread;
use std::time::Duration;

use cuda_safe::{Context, Device, Error};
use cuda_safe_tests::{TestResult, is_simulated, skip, tests};

use super::handles::one_of_each;
use super::support::{Foreign, can_reset, current, raw, site};
use crate::common::{Gpu, assert_refused, eventually, threads_named};

tests![
    every_way_to_one_context_gives_equal_handles,
    a_new_context_is_not_the_one_that_had_its_address.isolated(),
    the_current_context_is_kept_alive_by_its_handle.isolated(),
    a_foreign_context_must_be_adopted_and_is_never_destroyed,
    a_dropped_future_leaves_a_borrowed_context_alone.isolated(),
    dropping_our_hold_leaves_another_librarys_memory_valid.isolated(),
];

fn every_way_to_one_context_gives_equal_handles() -> TestResult {
    let (primary, created) = (Gpu::primary()?.context, Gpu::second()?.context);
    assert_eq!(Context::current()?, None);
    assert_eq!(primary, Device::get(0)?.primary_context()?);
    assert_ne!(primary, created);
    #[expect(clippy::mutable_key_type, reason = "a context's id never changes")]
    let mut all = HashSet::new();
    for context in [primary, created] {
        let _guard = context.make_current()?;
        // SAFETY: `context` keeps it alive.
        let adopted = unsafe { Context::from_raw(context.as_raw()) }?;
        for same in [
            adopted,
            Context::current()?.expect("the guard made it current"),
        ] {
            assert_eq!(
                (&same, same.id(), same.device()),
                (&context, context.id(), context.device())
            );
            all.insert(same);
        }
        assert_eq!(context.id().is_some(), can_reset());
    }
    assert_eq!(all.len(), 2);
    // SAFETY: null is refused before it is used.
    assert_refused(
        unsafe { Context::from_raw(std::ptr::null_mut()) },
        &["null"],
    );
    Ok(())
}

fn a_new_context_is_not_the_one_that_had_its_address() -> TestResult {
    let device = Device::get(0)?;
    let old = device.create_context()?;
    let (old_id, address) = (old.id(), old.as_raw());
    old.pool().set_limit(1)?;
    old.close()?;
    let new = device.create_context()?;
    if new.as_raw() != address {
        assert!(!is_simulated(), "the simulator reuses addresses");
        skip!("the driver gave the new context another address");
    }
    assert!(old_id.is_none() || new.id() != old_id);
    assert_ne!(new.pool().limit()?, 1, "it inherited the old one's state");
    assert!(current().is_null());
    Ok(())
}

fn the_current_context_is_kept_alive_by_its_handle() -> TestResult {
    let device = Device::get(0)?;
    let of_another_library = Foreign::retain(device).within(Context::current)?;
    let of_a_guard = device
        .create_context()?
        .make_current()
        .and_then(|_guard| Context::current())?;
    for context in [of_another_library, of_a_guard] {
        let stream = context.expect("it was current").new_stream()?;
        assert!(stream.context().is_alive());
        assert_eq!(stream.download(&stream.upload(&[7])?)?, [7]);
    }
    Ok(())
}

fn a_foreign_context_must_be_adopted_and_is_never_destroyed() -> TestResult {
    let foreign = Foreign::create(Device::get(0)?);
    let is_refused = || matches!(foreign.within(Context::current), Err(Error::ForeignContext));
    assert!(is_refused());
    for _ in 0..2 {
        // SAFETY: `foreign` outlives all that is made here.
        let site = site(unsafe { Context::from_raw(foreign.raw) }?)?;
        assert!(
            is_refused(),
            "safe code got a handle that the lender's promise does not cover"
        );
        for handle in one_of_each(&site, 7)? {
            handle.check(&site)?;
        }
    }
    Ok(())
}

fn dropping_our_hold_leaves_another_librarys_memory_valid() -> TestResult {
    let device = Device::get(0)?;
    let ours = site(device.primary_context()?)?;
    let theirs = Foreign::retain(device);
    let (mut address, mut found) = (0, 0u32);
    // SAFETY: a context is current, and the allocation has room for the element.
    theirs.within(|| unsafe {
        raw!(cuMemAlloc_v2(&mut address, 4));
        raw!(cuMemcpyHtoD_v2(address, [7u32].as_ptr().cast(), 4));
    });
    drop((one_of_each(&ours, 1)?, ours));
    // SAFETY: their retain has kept the allocation.
    theirs.within(|| unsafe {
        raw!(cuMemcpyDtoH_v2((&raw mut found).cast(), address, 4));
        raw!(cuMemFree_v2(address));
    });
    assert_eq!(found, 7);
    Ok(())
}

fn a_dropped_future_leaves_a_borrowed_context_alone() -> TestResult {
    let foreign = Foreign::create(Device::get(0)?);
    // SAFETY: `foreign` outlives the stream, the future and this handle.
    let stream = unsafe { Context::from_raw(foreign.raw) }?.new_stream()?;
    stream.call_on_host(|| thread::sleep(Duration::from_millis(200)))?;
    {
        let mut future = pin!(stream.completion());
        assert!(
            future
                .as_mut()
                .poll(&mut task::Context::from_waker(Waker::noop()))
                .is_pending()
        );
        thread::sleep(Duration::from_millis(50));
    }
    drop((stream, foreign));
    eventually(|| threads_named("cuda-safe-await") == 0);
    Ok(())
}
