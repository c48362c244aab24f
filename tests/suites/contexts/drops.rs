//! Handles are used and dropped in any order, on any thread, whatever is current.

use cuda_safe::{Device, Error};
use cuda_safe_tests::{TestResult, count, rng, sim, tests};
use cuda_sys::CUresult;

use super::handles::one_of_each;
use super::kinds::KINDS;
use super::support::*;

tests![
    each_handle_is_made_used_and_dropped_on_different_threads,
    each_handle_works_while_another_context_is_current_and_leaves_it_so,
    each_handle_works_on_a_gpu_without_pools
        .sim_only()
        .env("CUDA_SIM_POOLS", "0"),
    each_handle_alone_keeps_its_context_alive.sim_only(),
    a_stream_outlives_its_device_and_context,
    handles_drop_in_any_order_with_work_pending,
    a_context_ends_although_anothers_memory_remembers_its_work.sim_only(),
    close_returns_the_failure_that_a_drop_keeps_from_later_calls.sim_only(),
];

fn each_handle_is_made_used_and_dropped_on_different_threads() -> TestResult {
    let [site, _] = shared_sites()?;
    for kind in KINDS.iter() {
        let mut handle = on_new_thread(|| kind.make(&site, 1))?;
        on_new_thread(|| handle.queue(&site, 2))?;
        on_new_thread(|| handle.check(&site))?;
        on_new_thread(|| handle.queue(&site, 3))?;
        on_new_thread(|| drop(handle));
    }
    Ok(())
}

fn each_handle_works_while_another_context_is_current_and_leaves_it_so() -> TestResult {
    let [site, other] = shared_sites()?;
    let guard = other.context.make_current()?;
    for kind in KINDS.iter() {
        let mut handle = kind.make(&site, 1)?;
        assert_eq!(handle.context(), &site.context);
        handle.queue(if handle.roams() { &other } else { &site }, 2)?;
        handle.check(&site)?;
        handle.close()?;
        assert_eq!(current(), other.context.as_raw(), "{}", kind.name());
    }
    drop(guard);
    assert!(current().is_null());
    Ok(())
}

fn each_handle_works_on_a_gpu_without_pools() -> TestResult {
    let site = primary_site(0)?;
    for handle in one_of_each(&site, 1)? {
        handle.check(&site)?;
    }
    assert_eq!(sim().count("cuMemPoolCreate"), 0);
    Ok(())
}

fn each_handle_alone_keeps_its_context_alive() -> TestResult {
    for kind in KINDS.iter() {
        for obtain in [Device::primary_context, Device::create_context] {
            let handle = kind.make(&site(obtain(Device::get(0)?)?)?, 1)?;
            handle.check(&site(handle.context().clone())?)?;
            drop(handle);
            assert_nothing_is_left(kind.name());
        }
    }
    Ok(())
}

fn a_stream_outlives_its_device_and_context() -> TestResult {
    let stream = Device::get(0)?.create_context()?.new_stream()?;
    assert_eq!(stream.download(&stream.upload(&[1, 2])?)?, [1, 2]);
    Ok(stream.close()?)
}

fn handles_drop_in_any_order_with_work_pending() -> TestResult {
    let mut rng = rng();
    for _ in 0..count(6, 3) {
        let sites = shared_sites()?;
        let mut handles = one_of_each(&sites[0], 1)?;
        for handle in handles.iter_mut().filter(|handle| handle.roams()) {
            handle.queue(&sites[1], 2)?;
        }
        drop(sites);
        rng.shuffle(&mut handles);
        let last = handles.pop().expect("there are handles");
        handles.into_iter().try_for_each(|handle| handle.close())?;
        last.check(&site(last.context().clone())?)?;
    }
    Ok(())
}

fn a_context_ends_although_anothers_memory_remembers_its_work() -> TestResult {
    let home = primary_site(0)?;
    for mut handle in one_of_each(&home, 1)?
        .into_iter()
        .filter(|handle| handle.roams())
    {
        let visitor = site(Device::get(0)?.create_context()?)?;
        handle.queue(&visitor, 2)?;
        sim().reset_calls();
        drop(visitor);
        assert_eq!(sim().count("cuCtxDestroy_v2"), 1, "{}", handle.name());
        handle.check(&home)?;
    }
    Ok(())
}

fn close_returns_the_failure_that_a_drop_keeps_from_later_calls() -> TestResult {
    let site = primary_site(0)?;
    let frees = [
        ("stream", "cuStreamDestroy_v2"),
        ("event", "cuEventDestroy_v2"),
        ("device buffer", "cuMemFreeAsync"),
        ("plain buffer", "cuMemFree_v2"),
        ("pitched buffer", "cuMemFreeAsync"),
        ("array", "cuArrayDestroy"),
        ("mipmap", "cuMipmappedArrayDestroy"),
        ("texture", "cuTexObjectDestroy"),
        ("surface", "cuSurfObjectDestroy"),
        ("module", "cuModuleUnload"),
        ("function", "cuModuleUnload"),
        ("graph", "cuGraphExecDestroy"),
    ];
    for (name, free) in frees {
        let kind = KINDS
            .iter()
            .find(|kind| kind.name() == name)
            .expect("it is listed");
        let (closed, dropped) = (kind.make(&site, 1)?, kind.make(&site, 2)?);
        let fail = || sim().fail_nth_of(free, 1, CUresult::CUDA_ERROR_UNKNOWN.0);
        fail();
        let error = closed.close().err();
        assert!(
            matches!(error, Some(Error::Driver { call, .. }) if call == free),
            "{name}: {error:?}"
        );
        fail();
        drop(dropped);
        assert_eq!(sim().disarm(), Some(free));
        kind.make(&site, 3)?.check(&site)?;
    }
    Ok(())
}
