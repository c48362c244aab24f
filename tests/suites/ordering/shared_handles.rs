//! Memory with many owners, each of which may write.

use super::support::{LEN, Rig, SLOW, cost, host_read};
use crate::common::{assert_refused, graph_of};
use cuda_safe::{
    Arg, CopyBatch, CopyOptions, Error, KernelArg, LaunchConfig, Result, SharedBuffer, SourceOrder,
};
use cuda_safe_tests::{TestResult, tests};
use std::{mem, thread};

tests![
    parts_and_casts_name_the_right_bytes_and_outlive_the_whole,
    threads_write_their_own_pages_with_no_wait_between_them.sim_only(),
    threads_that_write_the_same_page_take_turns,
    two_handles_to_the_same_bytes_are_ordered,
    a_copy_between_overlapping_handles_is_refused,
    a_source_is_not_read_ahead_of_a_write_through_another_handle,
    every_call_that_conflicts_with_a_guard_is_refused,
    a_forgotten_guard_stays_in_force_when_its_buffer_is_shared,
    a_batch_moves_to_another_thread,
    the_opt_out_of_a_part_leaves_the_rest_ordered.sim_only(),
    cells_of_one_buffer_are_ordered_between_threads_and_none_is_of_a_host_slice,
    a_shared_buffer_splits_and_gives_guards_like_a_pinned_one,
];

fn parts_and_casts_name_the_right_bytes_and_outlive_the_whole() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let arena = stream.upload(&Vec::from_iter(0..16u8))?.into_shared();
    let words = arena.slice(4..)?.cast::<u32>()?.slice(1..)?;
    assert_eq!((words.len(), words.as_raw()), (2, arena.as_raw() + 8));
    assert_refused(arena.slice(1..5)?.cast::<u32>(), &["not aligned"]);
    assert_refused(arena.slice(..6)?.cast::<u32>(), &["whole number"]);
    assert_refused(words.slice(..3), &["0..3", "length of 2"]);
    assert!(arena.slice(16..)?.is_empty());

    stream.fill(words.region_mut(1..)?, u32::MAX)?;
    arena.close()?;
    let _successor = stream.zeroed::<u8>(16)?;
    assert_eq!(
        stream.download(&words.cast::<u8>()?)?,
        [8, 9, 10, 11, 255, 255, 255, 255]
    );
    Ok(())
}

fn threads_write_their_own_pages_with_no_wait_between_them() -> TestResult {
    let rig = Rig::primary()?;
    let streams = rig.streams::<4>()?;
    let arena = rig.gpu.stream.zeroed::<u32>(64 * LEN)?.into_shared();
    rig.context().synchronize()?;
    let work = |index: usize| {
        (index..64).step_by(4).try_for_each(|page| {
            let page_of = arena.slice(page * LEN..(page + 1) * LEN)?;
            rig.slow_fill(&streams[index], page_of.region_mut(..)?, page as u32)
        })
    };
    let spent = cost(|| {
        thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|index| scope.spawn(move || work(index)));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap())
        })
    })?;
    assert_eq!((spent.waits, spent.blocks), (0, 0));
    let expected = Vec::from_iter((0..64 * LEN).map(|at| (at / LEN) as u32));
    assert_eq!(rig.gpu.stream.download(&arena)?, expected);
    Ok(())
}

fn threads_that_write_the_same_page_take_turns() -> TestResult {
    let rig = Rig::primary()?;
    let (saxpy, ones) = (
        rig.gpu.kernel("saxpy_u32")?,
        rig.gpu.stream.upload(&[1u32; LEN])?,
    );
    let sums = rig.context().zeroed_pinned::<u32>(LEN)?.into_shared();
    let add = || {
        let (stream, mut own) = (rig.context().new_stream()?, sums.clone());
        (0..50).try_for_each(|_| {
            let args = (&mut own, &ones, 1u32, LEN as u64, 20_000u64);
            // SAFETY: both buffers have `LEN` elements.
            unsafe { stream.launch(&saxpy, LaunchConfig::new(1, 32), args) }
        })
    };
    thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(add));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!(host_read(&sums.region(..)?.read()?), [200; LEN]);
    Ok(())
}

fn two_handles_to_the_same_bytes_are_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let words = first.zeroed::<u32>(LEN)?.into_shared();
    let (bytes, mut seen) = (words.cast::<u8>()?, first.zeroed::<u32>(LEN)?);
    // The shared region is still alive when its bytes change.
    let before = words.region(..)?;
    rig.slow_copy(&first, &mut seen, before)?;
    second.fill(bytes.region_mut(..)?, 1)?;
    assert_eq!(first.download(before)?, [0x0101_0101; LEN]);
    assert_eq!(second.download(&seen)?, [0; LEN]);
    Ok(())
}

fn a_copy_between_overlapping_handles_is_refused() -> TestResult {
    let rig = Rig::primary()?;
    let stream = &rig.gpu.stream;
    let all = stream.upload(&[1u32, 2, 3, 4, 5, 6])?.into_shared();
    let (mut head, tail) = (all.slice(..3)?, all.slice(2..5)?);
    assert_refused(stream.copy(&mut head, &tail), &["overlaps"]);
    assert_refused(head.region_mut(..)?.copy_from(&tail), &["overlaps"]);
    assert_refused(CopyBatch::new().push(&mut head, &tail), &["overlaps"]);
    let mut batch = CopyBatch::new();
    batch.push(head.region_mut(2..)?, all.region(5..)?)?;
    batch.push(tail.region_mut(..1)?, all.region(..1)?)?;
    assert_refused(stream.copy_batch(&batch), &["would race"]);
    assert_eq!(stream.download(&all)?, [1, 2, 3, 4, 5, 6]);
    Ok(())
}

fn a_source_is_not_read_ahead_of_a_write_through_another_handle() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let source = rig.context().zeroed_pinned::<u32>(LEN)?.into_shared();
    let (borrowed, mut copy) = (source.region(..)?, first.zeroed::<u32>(LEN)?);
    for (writer, value) in [(&first, 1), (&second, 2)] {
        rig.slow_fill(writer, &mut source.clone(), value)?;
        first.copy_with(
            &mut copy,
            borrowed,
            CopyOptions::driver_only().source_order(SourceOrder::Any),
        )?;
        assert_eq!(first.download(&copy)?, [value; LEN]);
    }
    Ok(())
}

fn every_call_that_conflicts_with_a_guard_is_refused() -> TestResult {
    let rig = Rig::primary()?;
    let [captured, stream] = rig.streams()?;
    let pool = rig.context().zeroed_pinned::<u32>(2 * LEN)?.into_shared();
    let (page, other) = (pool.slice(..LEN)?, pool.slice(LEN..)?);
    let device = stream.upload(&[7u32; LEN])?;
    let graph = graph_of(&captured, |stream| stream.fill(page.region_mut(..)?, 7))?;
    let fill = rig.gpu.kernel("fill_u32")?;
    let all = || page.region_mut(..);
    let writes: [&dyn Fn() -> Result<()>; 13] = [
        &|| stream.fill(all()?, 7),
        &|| stream.copy(all()?, &device),
        &|| stream.copy(all()?, &[7; LEN]),
        &|| all()?.copy_from(&device),
        &|| all()?.fill(7),
        &|| rig.slow_fill(&stream, all()?, 7),
        &|| rig.slow_fill(&stream, Arg(all()?), 7),
        &|| {
            let args: [&dyn KernelArg; 4] = [&all()?, &7u32, &(LEN as u64), &0u64];
            // SAFETY: the region has `LEN` elements.
            unsafe { stream.launch(&fill, LaunchConfig::new(1, 32), &args[..]) }
        },
        &|| {
            let mut batch = CopyBatch::new();
            batch.push(all()?, &device)?;
            stream.copy_batch(&batch)
        },
        &|| stream.lend(all()?, drop),
        &|| stream.loan(all()?).map(drop),
        &|| all()?.write().map(drop),
        &|| stream.replay(&graph),
    ];
    let guard = pool.region(LEN - 1..LEN)?.read()?;
    for (index, write) in writes.iter().enumerate() {
        assert!(matches!(write(), Err(Error::HostGuard)), "call {index}");
    }
    // The guard's own slice as the source, too.
    assert!(matches!(
        stream.copy(page.region_mut(LEN - 1..)?, &guard),
        Err(Error::HostGuard)
    ));
    stream.copy(other.region_mut(..)?, &page)?;
    stream.synchronize()?;
    assert_eq!(host_read(&guard), [0]);
    drop(guard);

    let guard = page.region_mut(..1)?.write()?;
    assert!(matches!(stream.download(&pool), Err(Error::HostGuard)));
    assert!(matches!(page.region(..)?.try_read(), Err(Error::HostGuard)));
    drop(guard);
    writes.iter().try_for_each(|write| write())?;
    assert_eq!(stream.download(&page)?, [7; LEN]);
    Ok(())
}

fn a_forgotten_guard_stays_in_force_when_its_buffer_is_shared() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, mut pinned) = (&rig.gpu.stream, rig.context().zeroed_pinned::<u32>(2)?);
    stream.fill(&mut pinned, 1)?;
    mem::forget(pinned.region(..1)?.read()?);
    let mut shared = pinned.into_shared();
    assert!(matches!(stream.fill(&mut shared, 2), Err(Error::HostGuard)));
    stream.fill(shared.region_mut(1..)?, 3)?;
    assert_eq!(stream.download(&shared)?, [1, 3]);
    Ok(())
}

fn a_batch_moves_to_another_thread() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let (cache, mut host) = (first.upload(&[1u32, 2, 3, 4])?.into_shared(), [0u32; 2]);
    let mut batch = CopyBatch::new();
    batch.push(cache.region_mut(2..)?, cache.region(..2)?)?;
    batch.push(&mut host, cache.region(..2)?)?;
    assert_eq!(batch.len(), 2);
    let stream = &second;
    thread::scope(|scope| {
        scope
            .spawn(move || stream.copy_batch(&batch))
            .join()
            .unwrap()
    })?;
    assert_eq!((host, first.download(&cache)?), ([1, 2], vec![1, 2, 1, 2]));
    Ok(())
}

fn the_opt_out_of_a_part_leaves_the_rest_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let arena = first.zeroed::<u32>(4)?.into_shared();
    let (mine, theirs) = (arena.slice(..2)?, arena.slice(2..)?);
    let waits = |part: &SharedBuffer<u32>| {
        first.lend(part.region_mut(..)?, drop)?;
        cost(|| second.lend(part, drop)).map(|spent| spent.waits)
    };
    let check = |_| Result::<_>::Ok([waits(&mine.slice(1..)?)?, waits(&theirs)?, waits(&arena)?]);
    // SAFETY: the loans touch nothing.
    let inside = unsafe { cuda_safe::without_ordering(&mine, check) }?;
    assert_eq!(inside, [0, 1, 1]);
    assert_eq!(waits(&mine)?, 1);
    Ok(())
}

fn cells_of_one_buffer_are_ordered_between_threads_and_none_is_of_a_host_slice() -> TestResult {
    let rig = Rig::primary()?;
    let [first, second] = rig.streams()?;
    let mut buffer = first.upload(&[1u32, 0, 0])?;
    let (cells, mut batch) = (buffer.view_mut([3])?.into_cell()?, CopyBatch::new());
    batch.push(cells.slice(2..)?, cells.slice(1..2)?)?;
    rig.gpu.spin(&first, SLOW)?;
    first.copy(cells.slice(1..2)?, cells.slice(..1)?)?;
    let elsewhere = move || {
        second
            .copy_batch(&batch)
            .and_then(|()| second.download(cells))
    };
    assert_eq!(
        thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?,
        [1; 3]
    );

    let mut host = [0u32; 2];
    let refused = cuda_safe::ViewMut::from_slice(&mut host, [2])?.into_cell();
    assert!(matches!(refused, Err(Error::InvalidArgument(_))));
    Ok(())
}

fn a_shared_buffer_splits_and_gives_guards_like_a_pinned_one() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, whole) = (
        &rig.gpu.stream,
        rig.context().zeroed_pinned::<u32>(3)?.into_shared(),
    );
    let (head, mut tail) = whole.split_at(1)?;
    let mut guard = head.write()?;
    rig.gpu.spin(stream, SLOW)?;
    stream.fill(&mut tail, 2)?;
    guard.fill(1);
    assert!(matches!(whole.read(), Err(Error::HostGuard)));
    drop(guard);
    assert_eq!(host_read(&whole.read()?), [1, 2, 2]);
    assert!(matches!(whole.split_at(4), Err(Error::OutOfBounds(_))));
    let on_device = stream.upload(&whole)?.into_shared();
    assert!(tail.is_pinned() && !on_device.is_pinned());
    assert_refused(on_device.read(), &["only on pinned memory"]);
    Ok(())
}
