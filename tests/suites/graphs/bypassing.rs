//! Work on a capturing thread that is not captured, and would run ahead of what is.

use crate::common::block_on;
use crate::rig::{LEN, Rig};
use cuda_safe::dlpark::versioned::Dlpack;
use cuda_safe::{Arg, CopyBatch, Error, GraphPool, Refused, Result, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::sync::Arc;

tests![
    a_stream_that_was_not_added_cannot_use_what_the_capture_does,
    work_that_does_not_conflict_runs_at_once,
    the_host_cannot_read_ahead_of_the_capture,
    captured_memory_cannot_be_exported_or_given_away,
    a_growable_buffer_cannot_change_under_the_capture,
    the_globals_of_a_captured_kernel_count_as_its_memory,
    another_capture_of_the_thread_cannot_conflict_either,
    only_a_graph_that_conflicts_cannot_be_replayed,
    the_refusals_end_with_the_capture_however_that_ends,
];

/// Checks that a call was refused for bypassing a capture, and queued no copy, fill or launch.
#[track_caller]
pub fn assert_bypasses<T>(call: impl FnOnce() -> Result<T>) {
    let queues = [
        "cuMemcpy",
        "cuMemset",
        "cuLaunch",
        "cuGraphLaunch",
        "cuMemMap",
    ];
    let is_work = |call: &&str| queues.iter().any(|name| call.starts_with(name));
    if is_simulated() {
        sim().reset_calls();
    }
    match call().map(drop) {
        Err(Error::Capture(why)) if why.contains("add_stream") => {}
        other => panic!("the call gave {other:?}"),
    }
    if is_simulated() {
        assert_eq!(sim().log().into_iter().find(is_work), None);
    }
}

fn a_stream_that_was_not_added_cannot_use_what_the_capture_does() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, outside] = rig.streams()?;
    let (mut input, mut x) = (stream.upload(&[7u32; LEN])?, stream.zeroed::<u32>(LEN)?);
    let (mut y, mut array) = (stream.zeroed::<u32>(LEN)?, stream.zeroed_array([LEN])?);
    let (graph, ()) = stream.capture(|capture| {
        stream.copy(&mut x, &input)?;
        assert_bypasses(|| outside.copy(&mut y, &x));
        assert_bypasses(|| outside.copy(&mut array, &x));
        assert_bypasses(|| outside.fill(&mut x, 1));
        assert_bypasses(|| outside.fill(&mut input, 1));
        assert_bypasses(|| outside.copy(&mut input, &[1; LEN]));
        assert_bypasses(|| outside.upload(&x));
        assert_bypasses(|| rig.slow_copy(&outside, &mut y, &x));
        assert_bypasses(|| rig.slow_fill(&outside, Arg(&mut input), 1));
        assert_bypasses(|| outside.lend(&x, |_| ()));
        assert_bypasses(|| outside.loan(&mut input));
        assert_bypasses(|| {
            let mut batch = CopyBatch::new();
            batch.push(&mut y, &x)?;
            outside.copy_batch(&batch)
        });
        capture.add_stream(&outside)?;
        outside.copy(&mut y, &x)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&y)?, [7; LEN]);
    Ok(())
}

fn work_that_does_not_conflict_runs_at_once() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, outside] = rig.streams()?;
    let (input, mut matrix) = (stream.upload(&[7u32; 2])?, stream.zeroed::<u32>(6)?);
    // SAFETY: the replay comes after the only other use.
    let mut unordered = unsafe { outside.zeroed::<u32>(1)?.without_ordering() };
    let (graph, ()) = stream.capture(|_| {
        stream.copy(matrix.view_mut([2, 3])?.slice((.., ..1))?, &input)?;
        assert_eq!(outside.download(&input)?, [7; 2]);
        outside.fill(matrix.view_mut([2, 3])?.slice((.., 2..))?, 1)?;
        assert_eq!(outside.download(matrix.region(1..3)?)?, [0, 1]);
        assert_bypasses(|| outside.download(matrix.region(1..4)?));
        stream.fill(&mut unordered, 1)?;
        outside.fill(&mut unordered, 2)
    })?;
    outside.replay(&graph)?;
    assert_eq!(stream.download(&matrix)?, [7, 0, 1, 7, 0, 1]);
    Ok(())
}

fn the_host_cannot_read_ahead_of_the_capture() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, outside], context) = (rig.streams()?, rig.context());
    let (mut from, mut to) = (
        context.zeroed_pinned::<u32>(2)?,
        context.zeroed_pinned::<u32>(3)?,
    );
    from.write()?.fill(7);
    let (graph, ()) = stream.capture(|_| {
        stream.copy(to.region_mut(..2)?, &from)?;
        assert_bypasses(|| to.read());
        assert_bypasses(|| to.region(..)?.try_read());
        assert_bypasses(|| block_on(to.region(..)?.read_async()));
        assert_bypasses(|| from.write());
        assert_bypasses(|| from.region_mut(..)?.try_write());
        assert_bypasses(|| block_on(from.region_mut(..)?.write_async()));
        assert_bypasses(|| outside.download(&to));
        assert_bypasses(|| from.region_mut(..)?.copy_from(&[1, 1]));
        assert_bypasses(|| from.region_mut(..)?.fill(1));
        assert_eq!(*from.read()?, [7; 2]);
        to.region_mut(2..)?.write().map(|mut last| last.fill(1))
    })?;
    stream.replay(&graph)?;
    assert_eq!(*to.read()?, [7, 7, 1]);
    Ok(())
}

fn captured_memory_cannot_be_exported_or_given_away() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, outside] = rig.streams()?.map(Arc::new);
    let (mut plain, shared) = (
        stream.zeroed_plain::<u32>(1)?,
        stream.zeroed::<u32>(1)?.into_shared(),
    );
    let (mut raw, mut tensor) = (stream.zeroed::<u32>(1)?, stream.zeroed::<u32>(1)?);
    let (mut growable, mut pinned) = (
        stream.zeroed_growable::<u32>(1, 1)?,
        rig.context().pin(vec![0u32])?,
    );
    let _capture = stream.begin_capture()?;
    let all = (
        &mut plain,
        &shared,
        &mut raw,
        &mut tensor,
        &mut growable,
        &mut pinned,
    );
    stream.lend(all, |_| ())?;
    // SAFETY: none of them succeeds.
    unsafe {
        assert_bypasses(|| plain.export_ipc());
        assert_bypasses(|| growable.export_fds());
        assert_bypasses(|| -> Result<Dlpack> { shared.to_dlpack([1], outside.clone()) });
    }
    assert_bypasses(|| -> Result<Dlpack> {
        tensor
            .into_dlpack([1], outside.clone())
            .map_err(Refused::into_error)
    });
    assert_bypasses(|| raw.into_raw().map_err(Refused::into_error));
    assert_bypasses(|| pinned.unpin::<Vec<u32>>().map_err(Refused::into_error));
    Ok(())
}

fn a_growable_buffer_cannot_change_under_the_capture() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, outside] = rig.streams()?;
    let mut buffer = stream.zeroed_growable::<u32>(LEN, 1 << 20)?;
    let _capture = stream.begin_capture()?;
    stream.fill(&mut buffer, 1)?;
    buffer.grow(&outside, 2 * LEN)?;
    buffer.shrink(LEN)?;
    assert_bypasses(|| buffer.shrink(1));
    rig.slow_fill(&stream, &mut buffer, 2)?;
    assert_bypasses(|| buffer.grow(&outside, 1 << 20));
    assert_eq!(buffer.len(), LEN);
    Ok(())
}

fn the_globals_of_a_captured_kernel_count_as_its_memory() -> TestResult {
    let rig = Rig::primary()?;
    let ([stream, outside], counter) = (rig.streams()?, || rig.gpu.module.global::<u32>("counter"));
    let (mut x, mut y) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    stream.capture(|_| {
        rig.slow_fill(&stream, &mut x, 1)?;
        assert_bypasses(|| outside.download(&counter()?));
        assert_bypasses(|| outside.fill(counter()?, 1));
        rig.slow_fill(&outside, &mut y, 2)?;
        stream.fill(counter()?, 1)?;
        assert_bypasses(|| rig.slow_fill(&outside, &mut y, 3));
        Ok::<_, Error>(())
    })?;
    assert_eq!(stream.download(&y)?, [2; LEN]);
    Ok(())
}

fn another_capture_of_the_thread_cannot_conflict_either() -> TestResult {
    let rig = Rig::primary()?;
    let [left, right, third] = rig.streams()?;
    let (mut x, mut y) = (left.upload(&[1u32])?, left.zeroed::<u32>(1)?);
    let (first, second) = (left.begin_capture()?, right.begin_capture()?);
    left.fill(&mut x, 7)?;
    assert_bypasses(|| right.copy(&mut y, &x));
    second.add_stream(&third)?;
    assert_bypasses(|| third.copy(&mut y, &x));
    let first = first.end()?;
    right.copy(&mut y, &x)?;
    let second = second.end()?;
    left.replay(&first).and(left.replay(&second))?;
    assert_eq!(left.download(&y)?, [7]);
    Ok(())
}

fn only_a_graph_that_conflicts_cannot_be_replayed() -> TestResult {
    let (rig, pool) = (Rig::primary()?, GraphPool::new());
    let [stream, outside] = rig.streams()?;
    let (mut x, mut y) = (stream.zeroed::<u32>(LEN)?, stream.zeroed::<u32>(LEN)?);
    let step = |stream: &Stream, result: &mut _, mib: usize| {
        let capture = stream.begin_capture()?;
        capture.share_temporaries(&pool);
        let temporary = stream.zeroed::<u32>(mib << 18)?;
        (rig.slow_copy(stream, result, temporary.region(..LEN)?)).map(|()| capture)
    };
    let of_x = step(&stream, &mut x, 4)?.end()?;
    let of_y = step(&stream, &mut y, 4)?.end()?;
    // The second size maps the pool's pages again.
    for mib in [4, 6] {
        let _capture = step(&stream, &mut x, mib)?;
        assert_bypasses(|| outside.replay(&of_x));
        outside.replay(&of_y)?;
    }
    Ok(outside.replay(&of_x)?)
}

fn the_refusals_end_with_the_capture_however_that_ends() -> TestResult {
    let rig = Rig::primary()?;
    let (outside, mut x) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(1)?);
    let endings: [fn(Stream); 2] = [
        |stream| stream.abort_capture().unwrap(),
        |stream| std::thread::spawn(|| drop(stream)).join().unwrap(),
    ];
    for end in endings {
        let [stream] = rig.streams()?;
        let _capture = stream.begin_capture()?;
        stream.fill(&mut x, 1)?;
        assert_bypasses(|| outside.download(&x));
        end(stream);
        assert_eq!(outside.download(&x)?, [0]);
    }
    Ok(())
}
