//! Conflicts between streams, by every way that there is to reach memory.

use super::support::{LEN, Lender, Rig, SLOW, follows, host_read, host_write, succeeds};
use cuda_safe::{CopyOptions, Device, Engine, LaunchConfig, Stream, TextureOptions, View, ViewMut};
use cuda_safe_tests::{TestResult, driver_is_at_least, is_simulated, sim, skip, tests};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

tests![
    a_dropped_buffer_outlasts_its_slow_reader,
    a_write_waits_for_the_slow_and_the_fast_reader,
    halves_do_not_wait_and_the_whole_waits_for_both,
    a_stream_may_be_dropped_with_work_pending,
    the_per_thread_stream_is_ordered_across_threads,
    another_context_waits_for_the_default_streams,
    a_host_write_waits_for_a_slow_upload,
    staged_copies_are_ordered,
    a_loan_that_panics_still_counts,
    a_global_has_one_tracker_however_it_is_reached,
    a_mipmap_has_one_tracker_however_it_is_reached,
    modules_arrays_and_textures_outlast_their_last_use,
    a_reset_elsewhere_loses_no_wait_and_touches_no_dead_handle.sim_only(),
    the_exchange_runs_during_the_interior_kernel
        .real_only()
        .exclusive(),
];

fn a_dropped_buffer_outlasts_its_slow_reader() -> TestResult {
    let (rig, second) = (Rig::primary()?, Rig::second()?);
    let a = rig.context().new_stream()?;
    for reader in [&rig, &second] {
        for allocate in [Stream::zeroed::<u32>, Stream::zeroed_plain] {
            let b = &reader.gpu.stream;
            let (mut original, mut seen) = (allocate(&a, LEN)?, b.zeroed::<u32>(LEN)?);
            a.fill(&mut original, 1)?;
            reader.slow_copy(b, &mut seen, &original)?;
            drop(original);
            let mut successor = allocate(&a, LEN)?;
            a.fill(&mut successor, 2)?;
            a.synchronize()?;
            assert_eq!(b.download(&seen)?, [1; LEN]);
        }
    }
    Ok(())
}

fn a_write_waits_for_the_slow_and_the_fast_reader() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b, c] = rig.streams()?;
    let (mut data, mut slow) = (c.upload(&[1u32; LEN])?, a.zeroed::<u32>(LEN)?);
    rig.slow_copy(&a, &mut slow, &data)?;
    let fast = b.upload(&data)?;
    c.fill(&mut data, 2)?;
    assert!(!is_simulated() || (follows(&c, &a) && follows(&c, &b)));
    assert_eq!(c.download(&data)?, [2; LEN]);
    assert_eq!([a.download(&slow)?, b.download(&fast)?], [[1; LEN]; 2]);
    Ok(())
}

fn halves_do_not_wait_and_the_whole_waits_for_both() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b, c] = rig.streams()?;
    let mut data = c.zeroed::<u32>(2 * LEN)?;
    let (low, high) = data.region_mut(..)?.split_at(LEN)?;
    rig.slow_fill(&a, low, 1)?;
    rig.slow_fill(&b, high, 2)?;
    assert!(!is_simulated() || !(follows(&a, &b) || follows(&b, &a)));
    assert_eq!(c.download(&data)?, [[1; LEN], [2; LEN]].concat());
    Ok(())
}

fn a_stream_may_be_dropped_with_work_pending() -> TestResult {
    let rig = Rig::primary()?;
    let (borrowed, lender) = Lender::lend(rig.context())?;
    for (stream, lender) in [
        (rig.context().new_stream()?, None),
        (borrowed, Some(lender)),
    ] {
        let (mut data, mut unread) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
        rig.slow_fill(&stream, &mut data, 4)?;
        rig.slow_fill(&stream, &mut unread, 5)?;
        let blocks = || is_simulated().then(|| sim().blocking_calls());
        let before = blocks();
        drop((stream, lender, unread));
        assert_eq!(blocks(), before);
        // It may get the old one's handle.
        assert_eq!(rig.context().new_stream()?.download(&data)?, [4; LEN]);
    }
    Ok(())
}

fn the_per_thread_stream_is_ordered_across_threads() -> TestResult {
    let rig = Rig::primary()?;
    let stream = rig.context().per_thread_stream()?;
    for reader in [
        &stream,
        &rig.context().per_thread_stream()?,
        &rig.gpu.stream,
    ] {
        let mut data = stream.zeroed::<u32>(LEN)?;
        thread::scope(|scope| scope.spawn(|| rig.slow_fill(&stream, &mut data, 6)).join())
            .unwrap()?;
        assert_eq!(reader.download(&data)?, [6; LEN]);
    }
    Ok(())
}

fn another_context_waits_for_the_default_streams() -> TestResult {
    let (rig, second) = (Rig::primary()?, Rig::second()?);
    let (context, reader) = (rig.context(), &second.gpu.stream);
    for stream in [context.per_thread_stream()?, context.legacy_stream()?] {
        let (mut data, mut copy) = (stream.zeroed::<u32>(LEN)?, reader.zeroed::<u32>(LEN)?);
        rig.slow_fill(&stream, &mut data, 6)?;
        reader.copy(&mut copy, &data)?;
        assert_eq!(reader.download(&copy)?, [6; LEN]);

        rig.gpu.spin(&stream, SLOW)?;
        let spun = stream.record_event()?;
        reader.wait(&spun)?;
        reader.synchronize()?;
        assert!(spun.is_done()?);
    }
    Ok(())
}

fn a_host_write_waits_for_a_slow_upload() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let (mut pinned, mut data) = (
        rig.context().zeroed_pinned::<u32>(LEN)?,
        stream.zeroed::<u32>(LEN)?,
    );
    pinned.write()?.fill(1);
    rig.gpu.spin(stream, SLOW)?;
    stream.copy(&mut data, &pinned)?;
    host_write(&mut pinned.write()?).fill(2);
    rig.slow_copy(stream, &mut pinned, &data)?;
    assert_eq!(host_read(&pinned.read()?), [1; LEN]);
    Ok(())
}

fn staged_copies_are_ordered() -> TestResult {
    // Every other element of each axis, which would take the driver many calls.
    const CUBE: [usize; 3] = [64; 3];
    let layout = cuda_safe::Layout::strided(CUBE, [2 * 65 * 65, 2 * 65, 2]);
    let rig = Rig::primary()?;
    let [slow, staged] = rig.streams()?;
    let mut host = vec![1u32; 2 * 65 * 65 * 64];
    let (mut data, mut seen) = (slow.zeroed::<u32>(64 * 64 * 64)?, slow.zeroed::<u32>(LEN)?);
    let source = View::from_slice(&host, layout)?;
    assert_eq!(
        staged.copy_engine(data.view_mut(CUBE)?, source, None)?,
        Engine::Staged
    );
    for before in [0, 1] {
        rig.slow_copy(&slow, &mut seen, data.region(..LEN)?)?;
        staged.copy(data.view_mut(CUBE)?, source)?;
        assert_eq!(slow.download(&seen)?, [before; LEN]);
    }
    rig.slow_fill(&slow, data.region_mut(..LEN)?, 9)?;
    staged.copy(ViewMut::from_slice(&mut host, layout)?, data.view(CUBE)?)?;
    assert_eq!(host[..2 * LEN], [9, 1].repeat(LEN));
    Ok(())
}

fn a_loan_that_panics_still_counts() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let mut data = a.zeroed::<u32>(LEN)?;
    rig.gpu.spin(&a, SLOW)?;
    let lent = catch_unwind(AssertUnwindSafe(|| {
        a.lend(&mut data, |pointer| {
            // SAFETY: the buffer is lent for work on this stream.
            succeeds(unsafe { cuda_sys::cuMemsetD32Async(pointer as u64, 8, LEN, a.as_raw()) });
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(lent.is_err());
    assert_eq!(b.download(&data)?, [8; LEN]);
    Ok(())
}

fn a_global_has_one_tracker_however_it_is_reached() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let (count, counter) = (rig.gpu.kernel("count")?, || {
        rig.gpu.module.global::<u32>("counter")
    });
    rig.gpu.spin(&a, SLOW)?;
    a.fill(counter()?, 10)?;
    assert_eq!(b.download(&counter()?)?, [10]);

    rig.gpu.spin(&a, SLOW)?;
    a.fill(counter()?, 20)?;
    // SAFETY: the kernel takes a count and a time, and no other kernel uses the global.
    unsafe {
        b.launch(
            &count,
            LaunchConfig::new(1, 1),
            (3u64, SLOW.as_nanos() as u64),
        )
    }?;
    assert_eq!(a.download(&counter()?)?, [23]);
    Ok(())
}

fn a_mipmap_has_one_tracker_however_it_is_reached() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let (write, config) = (
        rig.gpu.kernel("surface_write_2d")?,
        LaunchConfig::new(1, 32),
    );
    let (ones, twos) = (a.upload(&[1u32; LEN])?, a.upload(&[2u32; LEN])?);
    let mut mipmap = a.zeroed_mipmap::<u32, 2>([16, 16], 2)?;
    let mut surface = mipmap.surface(1)?;
    rig.gpu.spin(&a, SLOW)?;
    a.copy(mipmap.level_mut(1)?, &ones)?;
    assert_eq!(b.download(mipmap.level(1)?)?, [1; LEN]);
    // SAFETY: the level and the buffer both have 8 by 8 elements.
    unsafe {
        a.launch(
            &write,
            config,
            (&mut surface, &twos, 8u32, 8u32, SLOW.as_nanos() as u64),
        )
    }?;
    assert_eq!(b.download(mipmap.level(1)?)?, [2; LEN]);
    Ok(())
}

fn modules_arrays_and_textures_outlast_their_last_use() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    for first in 0..3 {
        let module = rig.context().load_ptx(crate::common::PTX)?;
        let (read, mut seen) = (module.function("texture_2d")?, b.zeroed::<f32>(LEN)?);
        let mut array = a.zeroed_array::<f32, 2>([8, 8])?;
        let texture = array.texture(TextureOptions::new())?;
        rig.gpu.spin(&a, SLOW)?;
        a.copy(&mut array, &a.upload(&[1.5f32; LEN])?)?;
        let args = (&mut seen, &texture, 8u32, 8u32, SLOW.as_nanos() as u64);
        // SAFETY: the texture and the buffer both have 8 by 8 elements.
        unsafe { b.launch(&read, LaunchConfig::new(1, 32), args) }?;
        let mut handles: [Box<dyn Send>; 3] =
            [Box::new((module, read)), Box::new(array), Box::new(texture)];
        handles.rotate_left(first);
        drop(handles);
        assert_eq!(a.download(&seen)?, [1.5; LEN]);
    }
    Ok(())
}

fn a_reset_elsewhere_loses_no_wait_and_touches_no_dead_handle() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("a reset needs CUDA 12.0");
    }
    let (rig, device) = (Rig::primary()?, Device::get(1)?);
    let ([a, b], doomed) = (rig.streams()?, device.primary_context()?.new_stream()?);
    let (mut data, mut seen) = (a.upload(&[1u32; LEN])?, a.zeroed::<u32>(LEN)?);
    let (dropped, mut theirs) = (a.zeroed::<u32>(LEN)?, doomed.zeroed::<u32>(LEN)?);
    rig.slow_copy(&a, &mut seen, &data)?;
    doomed.copy(&mut theirs, &dropped)?;
    // This write stands for the read before it, and dies with its context.
    doomed.copy(&mut data, &theirs)?;
    // SAFETY: no other thread or library uses the device.
    unsafe { device.reset() }?;
    dropped.close()?;
    b.fill(&mut data, 2)?;
    assert_eq!(b.download(&data)?, [2; LEN]);
    assert_eq!(a.download(&seen)?, [1; LEN]);
    Ok(())
}

fn the_exchange_runs_during_the_interior_kernel() -> TestResult {
    const N: usize = 66;
    let rig = Rig::primary()?;
    let [compute, exchange] = rig.streams()?;
    let (mut field, ones) = (
        compute.zeroed::<u32>(N * N * N)?,
        compute.upload(&vec![1u32; N * N * N])?,
    );
    let mut neighbour = exchange.upload(&vec![7u32; 2 * N * N])?;
    let interior = || [1..N - 1, 1..N - 1, 1..N - 1];
    // Each engine's first round may load kernels, which may wait for the GPU.
    for (round, driver_only) in [false, true, false, true].into_iter().enumerate() {
        let copy = |dst: ViewMut<'_, u32, 3>, src: View<'_, u32, 3>| match driver_only {
            true => exchange.copy_with(dst, src, CopyOptions::driver_only()),
            false => exchange.copy(dst, src),
        };
        let start = compute.record_timing_event()?;
        let views = (
            field.view_mut([N; 3])?.slice(interior())?,
            ones.view([N; 3])?.slice(interior())?,
        );
        rig.affine(&compute, views, [1, 0], 10 * SLOW)?;
        let computed = compute.record_timing_event()?;

        start.synchronize()?;
        let (to, from) = neighbour.region_mut(..)?.split_at(N * N)?;
        copy(
            field.view_mut([N; 3])?.slice((.., .., ..1))?,
            from.as_region().view([N, N, 1])?,
        )?;
        copy(
            to.view_mut([N, N, 1])?,
            field.view([N; 3])?.slice((.., .., N - 1..))?,
        )?;
        let exchanged = exchange.record_timing_event()?;

        let row = exchange.download(field.view([N; 3])?.slice((1..2, 1..2, ..2))?)?;
        assert_eq!(row, [7, round as u32 + 1], "a read of both waits for both");
        let (exchanged, computed) = (
            exchanged.elapsed_since(&start)?,
            computed.elapsed_since(&start)?,
        );
        println!("the exchange ended after {exchanged:?}, and the interior after {computed:?}");
        assert!(round < 2 || (!exchanged.is_zero() && exchanged < computed));
    }
    Ok(())
}
