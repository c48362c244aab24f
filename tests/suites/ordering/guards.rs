//! The host's guards on ranges of pinned memory: blocking, tried and awaited.

use super::support::{LEN, Rig, SLOW, eventually, host_read, host_write};
use crate::common::{Gate, Gpu, assert_refused, block_on, graph_of, poll_once, threads_named};
use cuda_safe::{Device, Error, LaunchConfig, Result, SharedBuffer};
use cuda_safe_tests::{TestResult, tests};
use std::pin::pin;
use std::sync::mpsc;
use std::{mem, thread};

tests![
    an_idle_page_does_not_wait_for_a_copy_into_another.isolated(),
    each_form_waits_for_what_it_conflicts_with,
    disjoint_parts_of_one_buffer_have_guards_at_once,
    a_forgotten_guard_stays_in_force_on_its_range_with_the_ordering_on_or_off,
    a_failed_try_is_in_nobodys_way.isolated(),
    a_future_holds_its_place_from_its_creation_until_its_drop.isolated(),
    a_future_resolves_while_later_work_is_awaited.isolated(),
    a_future_resolves_while_its_stream_stays_far_behind.sim_only(),
    many_futures_share_one_thread.isolated(),
    guards_wait_for_another_threads_lend,
    a_fault_resolves_every_future_with_an_error.faults(),
    a_drop_does_not_hide_another_gpus_fault_from_a_guard.sim_only(),
    a_future_reports_a_fault_that_another_call_was_told_of_first.sim_only(),
    device_memory_and_captures_are_refused,
];

/// Returns pages of `LEN` elements. The first fill loads code, which would wait behind a gate.
fn pages<const N: usize>(rig: &Rig) -> Result<[SharedBuffer<u32>; N]> {
    let mut pool = rig.context().zeroed_pinned::<u32>(N * LEN)?.into_shared();
    rig.gpu.stream.fill(&mut pool, 0)?;
    rig.gpu.stream.synchronize()?;
    Ok(std::array::from_fn(|page| {
        pool.slice(page * LEN..(page + 1) * LEN).unwrap()
    }))
}

fn an_idle_page_does_not_wait_for_a_copy_into_another() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut pinned) = (
        &rig.gpu.stream,
        rig.context().zeroed_pinned::<u32>(2 * LEN)?,
    );
    let source = stream.upload(&[7u32; LEN])?;
    let gate = Gate::on(stream)?;
    stream.copy(pinned.region_mut(LEN..)?, &source)?;
    host_write(&mut pinned.region_mut(..LEN)?.write()?).fill(1);
    assert_eq!(host_read(&pinned.region(..LEN)?.read()?), [1; LEN]);
    assert!(pinned.region(..LEN)?.try_read()?.is_some());
    assert!(poll_once(pin!(pinned.region_mut(..LEN)?.write_async())).is_ready());
    assert!(pinned.region(LEN - 1..=LEN)?.try_read()?.is_none());
    assert!(pinned.region(LEN + 1..LEN + 1)?.read()?.is_empty());
    drop(gate);
    assert_eq!(host_read(&pinned.region(LEN..)?.read()?), [7; LEN]);
    Ok(())
}

fn each_form_waits_for_what_it_conflicts_with() -> TestResult {
    let (rig, other) = (Rig::primary()?, Rig::second()?);
    let ([mut page], mut seen) = (pages(&rig)?, rig.gpu.stream.zeroed::<u32>(LEN)?);
    for form in 0..3 {
        other.slow_fill(&other.gpu.stream, &mut page, form + 1)?;
        let (region, mut tried) = (page.region(..)?, None);
        let guard = match form {
            0 => region.read()?,
            1 => block_on(region.read_async())?,
            _ => {
                eventually(|| {
                    tried = region.try_read().unwrap();
                    tried.is_some()
                });
                tried.take().unwrap()
            }
        };
        assert_eq!(host_read(&guard), [form + 1; LEN]);
        drop((guard, tried));

        rig.slow_copy(&rig.gpu.stream, &mut seen, &page)?;
        let (region, mut tried) = (|| page.region_mut(..).unwrap(), None);
        let mut guard = match form {
            0 => region().write()?,
            1 => block_on(region().write_async())?,
            _ => {
                eventually(|| {
                    tried = region().try_write().unwrap();
                    tried.is_some()
                });
                tried.take().unwrap()
            }
        };
        host_write(&mut guard).fill(99);
        assert_eq!(rig.gpu.stream.download(&seen)?, [form + 1; LEN]);
    }
    Ok(())
}

fn disjoint_parts_of_one_buffer_have_guards_at_once() -> TestResult {
    let rig = Rig::primary()?;
    let mut pinned = rig.context().zeroed_pinned::<u32>(3 * LEN)?;
    let (first, rest) = pinned.region_mut(..)?.split_at(LEN)?;
    let (second, third) = rest.split_at(LEN)?;
    let (mut first, mut third) = (first.write()?, third.cast::<u8>()?.write()?);
    rig.slow_fill(&rig.gpu.stream, second, 2)?;
    host_write(&mut first).fill(1);
    third.fill(0xff);
    drop((first, third));
    assert_eq!(
        *pinned.read()?,
        [[1; LEN], [2; LEN], [u32::MAX; LEN]].concat()
    );
    Ok(())
}

fn a_forgotten_guard_stays_in_force_on_its_range_with_the_ordering_on_or_off() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    for is_ordered in [true, false] {
        let mut pinned = rig.context().zeroed_pinned::<u32>(2)?;
        if !is_ordered {
            // SAFETY: one stream uses it, and is waited for before the host reads.
            pinned = unsafe { pinned.without_ordering() };
        }
        let (graph, ()) = stream.capture(|_| stream.fill(&mut pinned, 9))?;
        mem::forget(pinned.region_mut(..1)?.write()?);
        for outcome in [
            stream.fill(&mut pinned, 1),
            rig.slow_fill(stream, &mut pinned, 1),
            stream.lend(&pinned, drop),
            stream.download(&pinned).map(drop),
            stream.replay(&graph),
            pinned.read().map(drop),
            pinned.write().map(drop),
        ] {
            assert!(matches!(outcome, Err(Error::HostGuard)), "{outcome:?}");
        }
        stream.fill(pinned.region_mut(1..)?, 2)?;
        stream.synchronize()?;
        assert_eq!(*pinned.region(1..)?.read()?, [2]);
    }
    // Its successor in the pool has no guard.
    Ok(rig.context().zeroed_pinned::<u32>(2)?.write().map(drop)?)
}

fn a_failed_try_is_in_nobodys_way() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [page]) = (&rig.gpu.stream, pages(&rig)?);
    let gate = Gate::on(stream)?;
    stream.fill(page.region_mut(..)?, 1)?;
    thread::scope(|scope| {
        let trying =
            || (0..2000).all(|_| page.region_mut(..).unwrap().try_write().unwrap().is_none());
        let trying = scope.spawn(trying);
        (0..100).try_for_each(|_| stream.fill(page.region_mut(..)?, 2))?;
        assert!(trying.join().unwrap());
        Result::<()>::Ok(())
    })?;
    drop(gate);
    assert_eq!(*page.region(..)?.read()?, [2; LEN]);
    Ok(())
}

fn a_future_holds_its_place_from_its_creation_until_its_drop() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [page]) = (&rig.gpu.stream, pages(&rig)?);
    let gate = Gate::on(stream)?;
    stream.fill(page.region_mut(..)?, 1)?;
    let mut future = Box::pin(page.region(..)?.read_async());
    assert!(matches!(
        stream.fill(page.region_mut(..)?, 2),
        Err(Error::HostGuard)
    ));
    assert!(poll_once(future.as_mut()).is_pending());
    drop(future);
    stream.fill(page.region_mut(..)?, 3)?;
    drop(gate);
    assert_eq!(*block_on(page.region(..)?.read_async())?, [3; LEN]);
    Ok(())
}

fn a_future_resolves_while_later_work_is_awaited() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [mut page]) = (&rig.gpu.stream, pages(&rig)?);
    rig.slow_fill(stream, &mut page, 1)?;
    let gate = Gate::on(stream)?;
    let mut later = pin!(stream.completion());
    assert!(poll_once(later.as_mut()).is_pending());
    assert_eq!(
        host_read(&block_on(page.region(..)?.read_async())?),
        [1; LEN]
    );
    assert!(poll_once(later.as_mut()).is_pending());
    drop(gate);
    Ok(block_on(later)?)
}

fn a_future_resolves_while_its_stream_stays_far_behind() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [mut page, mut other]) = (&rig.gpu.stream, pages(&rig)?);
    // The memory has now moved, so each use gets an event, and 256 of those fill the ring.
    for _ in 0..1000 {
        stream.fill(&mut other, 1)?;
    }
    drop(other.region(..)?.read()?);
    cuda_safe_tests::sim().pause();
    stream.fill(&mut page, 1)?;
    let future = page.region(..)?.read_async();
    for _ in 0..600 {
        stream.fill(&mut other, 2)?;
    }
    cuda_safe_tests::sim().resume();
    assert_eq!(host_read(&block_on(future)?), [1; LEN]);
    assert!(
        cuda_safe_tests::sim().pending() >= 600,
        "it waited for later work"
    );
    Ok(())
}

fn many_futures_share_one_thread() -> TestResult {
    let rig = Rig::primary()?;
    let (streams, pages) = (rig.streams::<2>()?, pages::<200>(&rig)?);
    let gate = Gate::on(&streams[0])?;
    streams[1].wait(&streams[0].record_event()?)?;
    let mut futures = Vec::new();
    for (index, page) in pages.iter().enumerate() {
        streams[index % 2].fill(page.region_mut(..)?, index as u32)?;
        let mut future = Box::pin(page.region(..)?.read_async());
        assert!(poll_once(future.as_mut()).is_pending());
        futures.push(future);
    }
    eventually(|| threads_named("cuda-safe-watch") > 0);
    assert_eq!(threads_named("cuda-safe-watch"), 1);
    drop(gate);
    for (index, future) in futures.into_iter().enumerate().rev() {
        assert_eq!(host_read(&block_on(future)?), [index as u32; LEN]);
    }
    eventually(|| threads_named("cuda-safe-watch") == 0);
    Ok(())
}

fn guards_wait_for_another_threads_lend() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [page]) = (&rig.gpu.stream, pages(&rig)?);
    let source = stream.upload(&[5u32; LEN])?;
    let ((entered, is_inside), (release, released)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        let lent = (page.region_mut(..)?, &source);
        let lender = scope.spawn(move || {
            stream.lend(lent, |(to, from)| {
                entered.send(()).unwrap();
                released.recv().unwrap_or(());
                // SAFETY: both have `LEN` elements, and are lent on this stream.
                unsafe { cuda_sys::cuMemcpyAsync(to as u64, from as u64, 4 * LEN, stream.as_raw()) }
            })
        });
        is_inside.recv()?;
        assert!(page.region(..)?.try_read()?.is_none());
        let mut future = pin!(page.region(..)?.read_async());
        assert!(poll_once(future.as_mut()).is_pending());
        let blocking = scope.spawn(|| page.region(..)?.read().map(|guard| guard[0]));
        thread::sleep(SLOW);
        release.send(())?;
        assert_eq!(host_read(&block_on(future)?), [5; LEN]);
        assert_eq!(blocking.join().unwrap()?, 5);
        assert!(lender.join().unwrap()?.is_ok());
        Ok(())
    })
}

fn a_fault_resolves_every_future_with_an_error() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, [first, second]) = (&rig.gpu.stream, pages(&rig)?);
    let (fault, gate) = (rig.gpu.kernel("fault")?, Gate::on(stream)?);
    // SAFETY: it only faults.
    unsafe { stream.launch(&fault, LaunchConfig::new(1, 1), ()) }?;
    stream.fill(first.region_mut(..)?, 1)?;
    stream.fill(second.region_mut(..)?, 1)?;
    let mut futures = [&first, &second].map(|page| Box::pin(page.region(..).unwrap().read_async()));
    assert!(
        futures
            .iter_mut()
            .all(|future| poll_once(future.as_mut()).is_pending())
    );
    drop(gate);
    for future in futures {
        assert!(matches!(block_on(future), Err(Error::Fault { .. })));
    }
    Ok(())
}

fn a_drop_does_not_hide_another_gpus_fault_from_a_guard() -> TestResult {
    let (rig, far) = (
        Rig::primary()?,
        Gpu::new(Device::get(1)?.primary_context()?)?,
    );
    let ([mut scratch], [mut result]) = (pages(&rig)?, pages(&rig)?);
    // SAFETY: it only faults.
    unsafe {
        far.stream
            .launch(&far.kernel("fault")?, LaunchConfig::new(1, 1), ())
    }?;
    far.stream.fill(&mut scratch, 7)?;
    far.stream.fill(&mut result, 7)?;
    cuda_safe_tests::sim().drain();
    drop(scratch);
    let _reused = pages::<1>(&rig)?;
    assert_eq!(rig.context().pinned_pool().kept(), 0);
    assert!(matches!(
        result.region(..)?.try_read(),
        Err(Error::Fault { .. })
    ));
    assert!(matches!(
        result.region(..)?.read(),
        Err(Error::Fault { .. })
    ));
    Ok(())
}

fn a_future_reports_a_fault_that_another_call_was_told_of_first() -> TestResult {
    let (rig, far) = (
        Rig::primary()?,
        Gpu::new(Device::get(1)?.primary_context()?)?,
    );
    let ([mut first], [mut awaited]) = (pages(&rig)?, pages(&rig)?);
    let (fault, gate) = (far.kernel("fault")?, Gate::on(&far.stream)?);
    // SAFETY: it only faults.
    unsafe { far.stream.launch(&fault, LaunchConfig::new(1, 1), ()) }?;
    far.stream.fill(&mut first, 7)?;
    far.stream.fill(&mut awaited, 7)?;
    let future = awaited.region(..)?.read_async();
    drop(gate);
    assert!(matches!(first.region(..)?.read(), Err(Error::Fault { .. })));
    assert!(matches!(block_on(future), Err(Error::Fault { .. })));
    Ok(())
}

fn device_memory_and_captures_are_refused() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream], [page]) = (rig.streams()?, pages(&rig)?);
    let mut device = stream.zeroed::<u32>(LEN)?;
    assert!(page.region(..)?.is_pinned() && !device.region(..)?.is_pinned());
    assert_refused(
        device.region(..)?.read(),
        &["only on pinned memory", "download"],
    );
    assert_refused(
        device.region_mut(..)?.try_write(),
        &["only on pinned memory"],
    );
    assert_refused(
        block_on(device.region(..)?.read_async()),
        &["only on pinned memory"],
    );
    graph_of(&stream, |_| {
        assert_refused(page.region(..)?.try_read(), &["during a capture"]);
        assert_refused(
            block_on(page.region(..)?.read_async()),
            &["during a capture"],
        );
        Ok(())
    })?;
    Ok(())
}
