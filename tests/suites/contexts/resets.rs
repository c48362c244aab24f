//! Handles that outlive a reset.

use std::pin::pin;
use std::task::{self, Waker};
use std::time::Duration;

use cuda_safe::{
    Context, CopyBatch, Device, Error, Indirect, LaunchConfig, Result, TensorMapOptions,
};
use cuda_safe_tests::{TestResult, count, is_simulated, sim, tests};

use super::exchanged::EVERY_KIND;
use super::handles::{Handle, one_of_each};
use super::kinds::GRAPH;
use super::operations::{Scene, use_what_a_context_keeps};
use super::support::*;
use crate::common::{Gpu, assert_refused, eventually, graph_of, poll_once};

tests![
    stale_handles_of_every_type_fail_and_spare_their_successors
        .isolated()
        .timeout(900),
    another_librarys_reset_is_noticed_on_every_release.isolated(),
    stale_buffer_does_not_free_its_successor.isolated(),
    what_a_stale_context_kept_is_not_taken_from_its_successor.isolated(),
    a_batch_from_a_stale_buffer_to_its_successor_is_stale.sim_only(),
    listing_linking_and_mapping_are_refused_in_a_stale_context.sim_only(),
    a_reset_by_another_library_is_noticed.isolated(),
    mipmaps_are_refused_once_another_library_has_reset_one_away
        .isolated()
        .may_leak(),
    memory_of_another_context_survives_the_streams_that_used_it.isolated(),
    borrows_guards_and_futures_survive_a_reset.isolated(),
    a_reset_waits_while_an_awaited_guard_is_polled.sim_only(),
    a_reset_waits_for_a_call_of_another_context_that_is_making_room.sim_only(),
    free_memory_returns_to_its_starting_level.exclusive(),
    pool_memory_and_retains_are_given_back_with_no_new_context.sim_only(),
    a_graph_that_names_a_reset_context_is_stale.sim_only(),
    a_reset_is_refused_without_context_ids
        .sim_only()
        .env("CUDA_SIM_HIDE", "cuCtxGetId"),
    a_reset_is_refused_in_a_capture.sim_only(),
    a_reset_is_noticed_after_the_other_library_has_started_again.isolated(),
];

/// Resets the first GPU. Each caller is alone in its process, on one thread, and has left no work of
/// another context pending on the primary one's memory.
fn reset() -> Result<()> {
    // SAFETY: as above.
    unsafe { Device::get(0)?.reset() }
}

/// Uses stale handles on their own site and on a live one, and then drops or closes them.
fn bury(stale: Vec<Handle>, sites: [&Gpu; 2], close: bool) -> Result<()> {
    for mut handle in stale {
        assert!(!handle.context().is_alive());
        for site in sites {
            assert_stale(handle.name(), handle.check(site));
            assert_stale(handle.name(), handle.queue(site, 0));
        }
        if close {
            handle.close()?;
        }
    }
    Ok(())
}

fn stale_handles_of_every_type_fail_and_spare_their_successors() -> TestResult {
    skip_without_reset()?;
    let populate = |round: usize| -> Result<(Gpu, Vec<Handle>)> {
        let site = primary_site(0)?;
        // A capture compiles the built-in kernels, which would double the time of a real round.
        let wanted = |name| name != GRAPH || is_simulated() || round % 20 < 2;
        let kinds = EVERY_KIND.iter().filter(|kind| wanted(kind.name()));
        let handles = kinds
            .map(|kind| kind.make(&site, round as u32 + 1))
            .collect::<Result<_>>()?;
        Ok((site, handles))
    };
    let (mut old_site, mut old) = populate(0)?;
    for round in 1..=count(10, 200) {
        reset()?;
        let (site, mut new) = populate(round)?;
        assert_ne!(site.context, old_site.context);
        bury(old, [&old_site, &site], round % 2 == 0)?;
        old_site = site;
        for handle in &mut new {
            handle.check(&old_site)?;
            handle.queue(&old_site, 0)?;
        }
        old = new;
    }
    Ok(())
}

fn stale_buffer_does_not_free_its_successor() -> TestResult {
    skip_without_reset()?;
    let allocate = || {
        Device::get(0)?
            .primary_context()?
            .new_stream()?
            .zeroed_plain::<u32>(4)
    };
    let old = allocate()?;
    reset()?;
    let mut new = allocate()?;
    // A real driver does the same, but promises nothing.
    assert!(new.as_raw() == old.as_raw() || !is_simulated());
    new.region_mut(..)?.fill(7)?;
    drop(old);
    let _would_take_its_place = allocate()?;
    assert_eq!(new.context().new_stream()?.download(&new)?, [7; 4]);
    Ok(())
}

fn what_a_stale_context_kept_is_not_taken_from_its_successor() -> TestResult {
    skip_without_reset()?;
    let second = Device::get(0)?.create_context()?;
    let used = || -> Result<_> {
        let mut scene = Scene::new(Device::get(0)?.primary_context()?, second.clone())?;
        use_what_a_context_keeps(&mut scene)?;
        Ok((scene.contents()?, scene))
    };
    let (expected, old) = used()?;
    reset()?;
    let (_, _keeps_the_successor) = used()?;
    drop(old);
    assert_eq!(used()?.0, expected);
    Ok(())
}

fn listing_linking_and_mapping_are_refused_in_a_stale_context() -> TestResult {
    skip_without_reset()?;
    let site = primary_site(0)?;
    let buffer = site.stream.zeroed::<u32>(4)?;
    let map = || buffer.view([4])?.tensor_map([4], TensorMapOptions::new());
    let made_before = map()?;
    reset()?;
    assert_stale("the kernels", site.module.kernel_names());
    assert_stale("the linker", site.context.link_ptx([PTX]));
    assert_stale("a new map", map());
    let live = primary_site(0)?;
    let args = (
        &mut live.stream.zeroed::<u32>(1)?,
        7u32,
        Indirect(&made_before),
    );
    // SAFETY: the kernel writes the buffer's first element.
    let launched = unsafe {
        live.stream
            .launch(&live.kernel("put")?, LaunchConfig::new(1, 1), args)
    };
    assert_stale("an old map", launched);
    Ok(())
}

fn a_batch_from_a_stale_buffer_to_its_successor_is_stale() -> TestResult {
    skip_without_reset()?;
    let new_stream = || Device::get(0)?.primary_context()?.new_stream();
    let old = new_stream()?.zeroed_plain::<u32>(4)?;
    reset()?;
    let stream = new_stream()?;
    let mut new = stream.zeroed_plain::<u32>(4)?;
    assert_eq!(new.as_raw(), old.as_raw(), "they seem to overlap");
    let mut batch = CopyBatch::new();
    batch.push(&mut new, &old)?;
    assert_stale("the batch", stream.copy_batch(&batch));
    Ok(())
}

fn a_reset_by_another_library_is_noticed() -> TestResult {
    let (device, old_site) = (Device::get(0)?, primary_site(0)?);
    let old = one_of_each(&old_site, 1)?;
    // SAFETY: nothing else runs in this process.
    unsafe { raw!(cuDevicePrimaryCtxReset_v2(device.as_raw())) };
    assert!(!old_site.context.is_alive());
    let theirs = Foreign::retain(device);
    assert_eq!(theirs.raw, old_site.context.as_raw());
    let site = site(theirs.within(Context::current)?.expect("it is current"))?;
    assert!(site.context.is_alive() && site.context != old_site.context);
    assert_stale("a guard", old_site.context.make_current());
    assert_stale(
        "peer access",
        site.context.enable_peer_access(&old_site.context),
    );
    Ok(bury(old, [&old_site, &site], false)?)
}

/// The driver would corrupt its heap in either call.
fn mipmaps_are_refused_once_another_library_has_reset_one_away() -> TestResult {
    skip_without_reset()?;
    let device = Device::get(0)?;
    let mipmap = |context: &Context| context.new_stream()?.zeroed_mipmap::<u8, 2>([4, 4], 2);
    let (lost, bystander) = (
        mipmap(&device.primary_context()?)?,
        mipmap(&device.create_context()?)?,
    );
    // SAFETY: nothing else runs in this process.
    unsafe { raw!(cuDevicePrimaryCtxReset_v2(device.as_raw())) };
    drop(lost);
    let stream = device.primary_context()?.new_stream()?;
    assert_refused(
        mipmap(stream.context()),
        &["mipmapped array", "Device::reset"],
    );
    assert_eq!(stream.download(bystander.level(1)?)?, [0; 4]);
    assert!(matches!(bystander.close(), Err(Error::DriverDefect(_))));
    assert_eq!(
        stream.download(&stream.zeroed_array::<u8, 1>([2])?)?,
        [0; 2]
    );
    Ok(())
}

fn memory_of_another_context_survives_the_streams_that_used_it() -> TestResult {
    skip_without_reset()?;
    let (doomed, home) = (primary_site(0)?, site(Device::get(0)?.create_context()?)?);
    let visited = || -> Result<Vec<Handle>> {
        let mut handles = one_of_each(&home, 1)?;
        handles.retain(|handle| handle.roams());
        handles
            .iter_mut()
            .try_for_each(|handle| handle.queue(&doomed, 2))?;
        Ok(handles)
    };
    let (used, dropped) = (visited()?, visited()?);
    // Behind the library's back, so that it still takes the work for unfinished.
    for site in [&doomed, &home] {
        let _guard = site.context.make_current()?;
        // SAFETY: a context is current.
        unsafe { raw!(cuCtxSynchronize()) };
    }
    reset()?;
    assert!(home.context.is_alive());
    let successors = primary_site(0)?;
    dropped.into_iter().try_for_each(|handle| handle.close())?;
    for mut handle in used {
        handle.check(&home)?;
        handle.queue(&successors, 3)?;
        handle.check(&home)?;
    }
    Ok(())
}

fn borrows_guards_and_futures_survive_a_reset() -> TestResult {
    skip_without_reset()?;
    let gpu = Gpu::new(Device::get(0)?.primary_context()?)?;
    let (mut pinned, buffer) = (
        gpu.context.zeroed_pinned::<u32>(4096)?,
        gpu.stream.zeroed::<u32>(4)?,
    );
    gpu.stream.fill(&mut pinned, 7)?;
    let (slice, view) = (pinned.read()?, buffer.view([2, 2])?);
    let guard = gpu.context.make_current()?;
    gpu.spin(&gpu.stream, Duration::from_millis(20))?;
    let mut completion = pin!(gpu.stream.completion());
    let first_poll = completion
        .as_mut()
        .poll(&mut task::Context::from_waker(Waker::noop()));

    reset()?;
    if first_poll.is_pending() {
        block_on(completion)?;
    }
    let stream = Device::get(0)?.primary_context()?.new_stream()?;
    assert_stale("a view", stream.download(view));
    assert_eq!(stream.download(&stream.upload(&slice[..])?)?, [7; 4096]);
    drop(guard);
    assert!(current().is_null());
    Ok(())
}

/// Resets the GPU while the simulator is paused, and checks that the driver hears of it only once work has gone on.
fn assert_reset_waits_for_the_gpu() -> TestResult {
    std::thread::scope(|scope| {
        let resetting = scope.spawn(reset);
        std::thread::sleep(Duration::from_millis(50));
        let early = sim().count("cuDevicePrimaryCtxReset_v2");
        sim().resume();
        resetting.join().unwrap()?;
        assert_eq!(early, 0);
        Ok(())
    })
}

fn a_reset_waits_while_an_awaited_guard_is_polled() -> TestResult {
    skip_without_reset()?;
    let gpu = Gpu::new(Device::get(0)?.primary_context()?)?;
    let mut pinned = gpu.context.zeroed_pinned::<u32>(4)?;
    sim().pause();
    gpu.stream.copy(&mut pinned, &gpu.stream.zeroed(4)?)?;
    let mut guard = pin!(pinned.region(..)?.read_async());
    assert!(poll_once(guard.as_mut()).is_pending());
    assert_reset_waits_for_the_gpu()?;
    assert_stale("a guard", block_on(guard));
    Ok(())
}

fn a_reset_waits_for_a_call_of_another_context_that_is_making_room() -> TestResult {
    skip_without_reset()?;
    let device = Device::get(0)?;
    let (stream, other) = (
        device.primary_context()?.new_stream()?,
        device.create_context()?,
    );
    sim().pause();
    drop(stream.zeroed::<u32>(4)?);
    sim().reset_calls();
    let short = cuda_sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY.0;
    sim().fail_nth_of("cuStreamCreateWithPriority", 1, short);
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| other.new_stream().map(drop));
        eventually(|| sim().blocking_calls() > 0);
        assert_reset_waits_for_the_gpu()?;
        Ok(asking.join().unwrap()?)
    })
}

fn free_memory_returns_to_its_starting_level() -> TestResult {
    /// Large enough to stand out from what the driver keeps for itself.
    const BYTES: usize = 64 << 20;
    let device = Device::get(0)?;
    let witness = device.create_context()?;
    let round = |obtain: fn(Device) -> Result<Context>, resets: bool| -> Result<usize> {
        let site = site(obtain(device)?)?;
        let _handles = one_of_each(&site, 1)?;
        drop(site.stream.zeroed::<u8>(2 * BYTES)?);
        let _large = (
            site.stream.zeroed::<u8>(BYTES)?,
            site.stream.zeroed_plain::<u8>(BYTES)?,
        );
        let while_in_use = witness.free_memory()?;
        if resets && can_reset() {
            reset()?;
        }
        Ok(while_in_use)
    };
    // The driver keeps some memory from the first use of each feature.
    round(Device::primary_context, false)?;
    let start = witness.free_memory()?;
    // This keeps the primary context, so that its end cannot hide a leak.
    let theirs = Foreign::retain(device);
    assert!(round(Device::primary_context, false)? + 2 * BYTES <= start);
    let with_theirs = witness.free_memory()?;
    round(Device::primary_context, false)?;
    assert!(witness.free_memory()? + BYTES / 2 > with_theirs);
    drop(theirs);
    round(Device::primary_context, true)?;
    round(Device::create_context, false)?;
    let end = witness.free_memory()?;
    assert!(
        end + BYTES / 2 > start,
        "{start} bytes were free, and {end} are"
    );
    Ok(())
}

fn pool_memory_and_retains_are_given_back_with_no_new_context() -> TestResult {
    skip_without_reset()?;
    for kind in EVERY_KIND.iter() {
        let handle = kind.make(&primary_site(0)?, 1)?;
        reset()?;
        on_new_thread(|| handle.close())?;
        assert_nothing_is_left(kind.name());
    }
    Ok(())
}

fn a_graph_that_names_a_reset_context_is_stale() -> TestResult {
    skip_without_reset()?;
    let (doomed, home) = (primary_site(0)?, site(Device::get(0)?.create_context()?)?);
    let (input, mut output) = (
        doomed.stream.zeroed_plain::<u32>(4)?,
        home.stream.upload(&[7; 4])?,
    );
    let graph = graph_of(&home.stream, |stream| stream.copy(&mut output, &input))?;
    reset()?;
    assert_stale("a replay", home.stream.replay(&graph));
    graph.close()?;
    assert_eq!(home.stream.download(&output)?, [7; 4]);
    Ok(())
}

fn a_reset_is_refused_without_context_ids() -> TestResult {
    let site = primary_site(0)?;
    let handles = one_of_each(&site, 1)?;
    assert_refused(
        reset(),
        &["a reset needs a CUDA 12.0 driver", "create_context"],
    );
    assert_eq!(sim().count("cuDevicePrimaryCtxReset_v2"), 0);
    Ok(handles.iter().try_for_each(|handle| handle.check(&site))?)
}

fn a_reset_is_refused_in_a_capture() -> TestResult {
    let site = primary_site(0)?;
    let outcome = graph_of(&site.stream, |_| reset());
    assert!(matches!(outcome, Err(Error::Capture(_))), "{outcome:?}");
    assert!(site.context.is_alive());
    Ok(())
}

fn another_librarys_reset_is_noticed_on_every_release() -> TestResult {
    let transposes = |site: &Gpu| -> TestResult {
        let src = site.stream.upload(&[0u32, 1, 2, 3, 4, 5, 6, 7])?;
        let turned = site
            .stream
            .upload(src.view([2, 2, 2])?.permute([2, 1, 0])?)?;
        assert_eq!(site.stream.download(&turned)?, [0, 4, 2, 6, 1, 5, 3, 7]);
        Ok(())
    };
    let old = primary_site(0)?;
    transposes(&old)?;
    old.context.synchronize()?;
    // SAFETY: this thread is the only one, and all work has finished.
    unsafe { raw!(cuDevicePrimaryCtxReset_v2(old.context.device().as_raw())) };
    let new = primary_site(0)?;
    assert_ne!(new.context, old.context);
    assert_stale("the old stream", old.stream.zeroed::<u8>(1));
    drop(old);
    transposes(&new)
}

/// Before 12.0 the new context has the old one's handle, and no id.
fn a_reset_is_noticed_after_the_other_library_has_started_again() -> TestResult {
    type Notice = fn(&Context, &Foreign) -> Result<Context>;
    let first_calls: [Notice; 4] = [
        |old, _| {
            assert!(!old.is_alive());
            old.device().primary_context()
        },
        |old, _| old.device().primary_context(),
        |_, theirs| Ok(theirs.within(Context::current)?.expect("it is current")),
        // SAFETY: they hold the context.
        |_, theirs| unsafe { Context::from_raw(theirs.raw) },
    ];
    // No mipmap can be made once such a reset has taken one, and a partition would keep it from happening.
    let kinds = || {
        EVERY_KIND
            .iter()
            .filter(|kind| kind.name() != "mipmap" && !kind.name().contains("partition"))
    };
    let populate = |site: &Gpu, stamp| -> Result<Vec<_>> {
        kinds().map(|kind| kind.make(site, stamp)).collect()
    };
    for first_call in first_calls {
        let (device, old_site) = (Device::get(0)?, primary_site(0)?);
        let old = populate(&old_site, 1)?;
        old_site.context.synchronize()?;
        // SAFETY: nothing else runs in this process.
        unsafe { raw!(cuDevicePrimaryCtxReset_v2(device.as_raw())) };
        let theirs = Foreign::retain(device);
        // SAFETY: a context is current. These take the first addresses, and end with it.
        theirs.within(|| (0..4).for_each(|_| unsafe { raw!(cuMemAlloc_v2(&mut 0, 1)) }));
        let site = site(first_call(&old_site.context, &theirs)?)?;
        assert!(site.context.is_alive() && site.context != old_site.context);
        let new = populate(&site, 2)?;
        // Closing leaves nothing to a thread of ours, which the next reset would run into.
        bury(old, [&old_site, &site], true)?;
        new.into_iter()
            .try_for_each(|handle| handle.check(&site).and_then(|()| handle.close()))?;
    }
    Ok(())
}
