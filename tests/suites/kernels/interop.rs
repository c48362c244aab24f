//! Living with another library, which the raw bindings play.

use super::support::{FAST, SLOW, foreign};
use crate::common::{Gpu, assert_refused, graph_of};
use cuda_safe::{Context, DeviceBuffer, Error, LaunchConfig, Stream, TextureOptions, View};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::{
    CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUDA_MEMCPY3D, CUmemorytype, CUstream_flags,
};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{ptr, thread};

tests![
    raw_handles_work_with_the_driver,
    raw_textures_and_graphs_work_with_the_driver,
    borrowed_handles_are_never_destroyed,
    unsuitable_raw_handles_are_refused,
    default_streams_are_ordered_like_any_other,
    one_per_thread_handle_keeps_its_order_across_threads,
    a_lent_write_waits_for_readers_and_is_waited_for,
    a_lent_read_waits_for_the_writer_and_holds_off_the_next,
    lent_reads_and_disjoint_writes_do_not_wait.sim_only(),
    lending_gives_the_first_element_of_each_kind_of_memory,
    calls_inside_a_loan_are_refused_and_drops_are_put_off,
    a_panic_inside_a_loan_leaves_its_work_ordered,
    lent_work_is_captured_in_a_graph,
];

const PAUSE: Duration = Duration::from_nanos(SLOW);

/// Sets `len` lent elements on `stream`.
///
/// # Safety
/// The pointer must be lent on that stream, for writing that many elements.
unsafe fn set(stream: &Stream, data: *mut u32, len: usize, value: u32) {
    // SAFETY: the caller vouches for the memory, and the stream is alive.
    unsafe { foreign!(cuMemsetD32Async(data as u64, value, len, stream.as_raw())) }
}

fn raw_handles_work_with_the_driver() -> TestResult {
    let gpu = Gpu::primary()?;
    let (buffer, mut array) = (
        gpu.stream.upload(&[7u32])?,
        gpu.stream.zeroed_array::<u32, 1>([1])?,
    );
    gpu.stream.fill(&mut array, 8)?;
    let (event, spin) = (gpu.stream.record_event()?, gpu.kernel("spin")?);
    let _current = gpu.context.make_current()?;
    let (mut context, mut device, mut function) = (ptr::null_mut(), -1, ptr::null_mut());
    let (mut value, mut texel) = (0u32, 0u32);
    let out_of_array = CUDA_MEMCPY3D {
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
        srcArray: array.as_raw(),
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        dstHost: (&raw mut texel).cast(),
        dstPitch: 4,
        dstHeight: 1,
        WidthInBytes: 4,
        Height: 1,
        Depth: 1,
        ..Default::default()
    };
    // SAFETY: all handles are alive, each pointer fits its result, and the event follows the writes.
    unsafe {
        foreign!(cuStreamGetCtx(gpu.stream.as_raw(), &mut context));
        foreign!(cuCtxGetDevice(&mut device));
        foreign!(cuModuleGetFunction(
            &mut function,
            gpu.module.as_raw(),
            c"spin".as_ptr()
        ));
        foreign!(cuEventSynchronize(event.as_raw()));
        foreign!(cuMemcpy3D_v2(&out_of_array));
        foreign!(cuMemcpyDtoH_v2((&raw mut value).cast(), buffer.as_raw(), 4));
    }
    assert_eq!(
        (context, device),
        (gpu.context.as_raw(), gpu.context.device().as_raw())
    );
    assert_eq!((function, value, texel), (spin.as_raw(), 7, 8));
    Ok(())
}

fn raw_textures_and_graphs_work_with_the_driver() -> TestResult {
    let gpu = Gpu::primary()?;
    let stream = gpu.context.new_stream()?;
    let (mut array, mut out) = (
        stream.zeroed_array::<f32, 1>([2])?,
        stream.zeroed::<f32>(2)?,
    );
    stream.copy(&mut array, &[1.0, 2.0])?;
    let (texture, read) = (
        array.texture(TextureOptions::new())?,
        gpu.kernel("texture_1d")?,
    );
    let args = (&mut out, texture.as_raw(), 2u32, FAST);
    // SAFETY: both have two elements, and the texture lives until the download has finished.
    let launch = |stream: &Stream| unsafe { stream.launch(&read, LaunchConfig::new(1, 2), args) };
    let graph = graph_of(&stream, launch)?;
    // SAFETY: the graph is alive, and all that it touches is only used on this stream.
    stream.lend(&mut out, |_| unsafe {
        foreign!(cuGraphLaunch(graph.as_raw(), stream.as_raw()))
    })?;
    assert_eq!(stream.download(&out)?, [1.0, 2.0]);
    Ok(())
}

fn borrowed_handles_are_never_destroyed() -> TestResult {
    let ours = Gpu::primary()?;
    let (mut context, mut stream, mut memory) = (ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: each pointer fits its result, and the memory has the four elements that are set.
    unsafe {
        foreign!(cuCtxCreate_v2(
            &mut context,
            0,
            ours.context.device().as_raw()
        ));
        foreign!(cuStreamCreate(
            &mut stream,
            CUstream_flags::CU_STREAM_NON_BLOCKING.0
        ));
        foreign!(cuMemAlloc_v2(&mut memory, 16));
        foreign!(cuMemsetD32Async(memory, 1, 4, stream));
        foreign!(cuStreamSynchronize(stream));
    }
    assert!(matches!(Context::current(), Err(Error::ForeignContext)));
    // SAFETY: the handles outlive this block, and nothing else uses the four elements meanwhile.
    unsafe {
        let borrowed = Context::from_raw(context)?;
        let (on_theirs, mut theirs) = (
            Stream::from_raw(&borrowed, stream)?,
            DeviceBuffer::<u32>::from_raw(&borrowed, memory, 4)?,
        );
        assert_eq!((on_theirs.as_raw(), theirs.as_raw()), (stream, memory));
        let mut sum = on_theirs.upload(&[10u32, 20])?;
        ours.run(
            &ours.stream,
            "saxpy_u32",
            (&mut sum, &theirs, 5u32, 2u64, SLOW),
        )?;
        on_theirs.copy(theirs.region_mut(2..)?, &sum)?;
    }
    let mut seen = [0u32; 4];
    // SAFETY: the handles are still the other library's, and the drop of `theirs` has waited.
    unsafe {
        foreign!(cuMemcpyDtoH_v2(seen.as_mut_ptr().cast(), memory, 16));
        foreign!(cuStreamSynchronize(stream));
        foreign!(cuMemFree_v2(memory));
        foreign!(cuStreamDestroy_v2(stream));
        foreign!(cuCtxDestroy_v2(context));
    }
    assert_eq!(seen, [1, 1, 15, 25]);
    Ok(())
}

fn unsuitable_raw_handles_are_refused() -> TestResult {
    let (a, b) = (Gpu::primary()?, Gpu::second()?);
    let buffer = a.stream.zeroed::<u32>(2)?;
    // SAFETY: each call is refused.
    unsafe {
        assert_refused(
            Stream::from_raw(&a.context, b.stream.as_raw()),
            &["does not belong"],
        );
        assert_refused(Context::from_raw(ptr::null_mut()), &["null"]);
        for (address, len) in [(0, 1), (buffer.as_raw() + 1, 1), (u64::MAX - 3, 2)] {
            assert_refused(
                DeviceBuffer::<u32>::from_raw(&a.context, address, len),
                &[&format!("{address:#x}")],
            );
        }
    }
    Ok(())
}

fn default_streams_are_ordered_like_any_other() -> TestResult {
    let gpu = Gpu::primary()?;
    // SAFETY: null names a stream that every context has.
    let null = unsafe { Stream::from_raw(&gpu.context, ptr::null_mut()) }?;
    let (legacy, per_thread) = (
        gpu.context.legacy_stream()?,
        gpu.context.per_thread_stream()?,
    );
    assert_eq!(
        (legacy.as_raw(), per_thread.as_raw()),
        (CU_STREAM_LEGACY, CU_STREAM_PER_THREAD)
    );
    for stream in [null, legacy, per_thread] {
        let (ones, mut sum) = (gpu.stream.upload(&[1u32; 2])?, stream.zeroed::<u32>(2)?);
        for (turn, delay) in [
            (&gpu.stream, SLOW),
            (&stream, SLOW),
            (&gpu.stream, FAST),
            (&stream, SLOW),
        ] {
            // SAFETY: both buffers have two elements.
            unsafe { gpu.run(turn, "saxpy_u32", (&mut sum, &ones, 1u32, 2u64, delay)) }?;
        }
        stream.close()?;
        assert_eq!(gpu.stream.download(&sum)?, [4; 2]);
    }
    Ok(())
}

fn one_per_thread_handle_keeps_its_order_across_threads() -> TestResult {
    let gpu = Gpu::primary()?;
    let stream = gpu.context.per_thread_stream()?;
    let mut data = stream.zeroed::<u32>(2)?;
    // SAFETY: the buffer has two elements.
    let fill = || unsafe { gpu.run(&stream, "fill_u32", (&mut data, 9u32, 2u64, SLOW)) };
    thread::scope(|scope| scope.spawn(fill).join().unwrap())?;
    assert_eq!(stream.download(&data)?, [9; 2]);
    Ok(())
}

fn a_lent_write_waits_for_readers_and_is_waited_for() -> TestResult {
    let gpu = Gpu::primary()?;
    let (ours, theirs) = (&gpu.stream, &gpu.context.new_stream()?);
    let (mut data, mut before) = (ours.upload(&[1u32; 4])?, ours.zeroed::<u32>(4)?);
    // SAFETY: both buffers have four elements.
    unsafe { gpu.run(ours, "copy_u32", (&mut before, &data, 4u64, SLOW)) }?;
    // SAFETY: four elements are lent on that stream.
    theirs.lend(&mut data, |data| unsafe { set(theirs, data, 4, 2) })?;
    assert_eq!(ours.download(&before)?, [1; 4]);

    gpu.spin(theirs, PAUSE)?;
    // SAFETY: as above.
    theirs.lend(&mut data, |data| unsafe { set(theirs, data, 4, 3) })?;
    assert_eq!(ours.download(&data)?, [3; 4]);
    Ok(())
}

fn a_lent_read_waits_for_the_writer_and_holds_off_the_next() -> TestResult {
    let gpu = Gpu::primary()?;
    let (ours, theirs) = (&gpu.stream, &gpu.context.new_stream()?);
    let (mut data, mut seen) = (ours.zeroed::<u32>(4)?, theirs.zeroed::<u32>(4)?);
    for (value, writer_delay, reader_delay) in [(1u32, SLOW, Duration::ZERO), (2, FAST, PAUSE)] {
        // SAFETY: the buffer has four elements.
        unsafe { gpu.run(ours, "fill_u32", (&mut data, value, 4u64, writer_delay)) }?;
        gpu.spin(theirs, reader_delay)?;
        // SAFETY: 16 bytes of each are lent on that stream.
        theirs.lend((&mut seen, &data), |(dst, src)| unsafe {
            foreign!(cuMemcpyDtoDAsync_v2(
                dst as u64,
                src as u64,
                16,
                theirs.as_raw()
            ));
        })?;
        ours.fill(&mut data, 0)?;
        assert_eq!(ours.download(&seen)?, [value; 4]);
    }
    Ok(())
}

fn lent_reads_and_disjoint_writes_do_not_wait() -> TestResult {
    let gpu = Gpu::primary()?;
    let (a, b) = (&gpu.stream, &gpu.context.new_stream()?);
    let (shared, mut data) = (a.zeroed::<u32>(2)?, a.zeroed::<u32>(4)?);
    let (head, tail) = data.region_mut(..)?.split_at(2)?;
    let mut marks = Vec::new();
    for (stream, half) in [(a, head), (b, tail)] {
        // SAFETY: two elements are lent on that stream.
        stream.lend((half, &shared), |(half, _)| unsafe {
            set(stream, half, 2, 1)
        })?;
        marks.push(sim().mark(stream.as_raw()));
    }
    assert!(!marks[0].happens_before(&marks[1]));
    Ok(())
}

fn lending_gives_the_first_element_of_each_kind_of_memory() -> TestResult {
    let (gpu, elsewhere) = (Gpu::primary()?, Gpu::second()?.context);
    let stream = &gpu.stream;
    let (buffer, pitched) = (
        stream.zeroed::<u32>(6)?,
        stream.zeroed_pitched::<u8, 2>([2, 2])?,
    );
    let (pinned, array) = (
        gpu.context.zeroed_pinned::<u8>(1)?,
        stream.zeroed_array::<u8, 1>([1])?,
    );
    let (corner, base) = (buffer.view([2, 3])?.slice((1.., 1..))?, buffer.as_raw());

    let _other = elsewhere.make_current()?;
    let loan = (
        vec![buffer.region(1..)?, buffer.region(2..)?],
        corner,
        &pitched,
        &pinned,
        &array,
    );
    stream.lend(loan, |(regions, corner, rows, host, handle)| {
        let mut current = ptr::null_mut();
        // SAFETY: the pointer fits the result.
        unsafe { foreign!(cuCtxGetCurrent(&mut current)) };
        assert_eq!((current, handle), (gpu.context.as_raw(), array.as_raw()));
        assert_eq!(
            [regions[0], regions[1], corner].map(|first| first as u64 - base),
            [4, 8, 16]
        );
        assert_eq!(
            (rows as u64, host as u64),
            (pitched.as_raw(), pinned.as_raw())
        );
    })?;
    assert_eq!(Context::current()?.as_ref(), Some(&elsewhere));
    assert_refused(
        stream.lend(View::from_slice(&[1], [1])?, drop),
        &["host memory"],
    );
    Ok(())
}

fn calls_inside_a_loan_are_refused_and_drops_are_put_off() -> TestResult {
    let gpu = Gpu::second()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    let (data, doomed) = (stream.upload(&[1u32])?, other.zeroed_plain::<u32>(1)?);
    let outcomes = stream.lend(&data, |_| {
        drop((doomed, other));
        [
            stream.download(&data).map(drop),
            stream.zeroed::<u8>(1).map(drop),
            stream.lend(&data, drop),
            stream.synchronize(),
            gpu.kernel("spin").map(drop),
        ]
    })?;
    for outcome in outcomes {
        assert!(matches!(outcome, Err(Error::Reentrant(_))), "{outcome:?}");
    }
    assert_eq!(stream.download(&data)?, [1]);
    Ok(())
}

fn a_panic_inside_a_loan_leaves_its_work_ordered() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, mut data) = (&gpu.stream, gpu.stream.zeroed::<u32>(2)?);
    let other = gpu.context.new_stream()?;
    assert_eq!(other.download(&data)?, [0; 2]);
    gpu.spin(stream, PAUSE)?;
    let fail = |data| {
        // SAFETY: two elements are lent on that stream.
        unsafe { set(stream, data, 2, 5) };
        std::panic::resume_unwind(Box::new("the other library failed"))
    };
    assert!(catch_unwind(AssertUnwindSafe(|| stream.lend::<_, ()>(&mut data, fail))).is_err());
    assert_eq!(other.download(&data)?, [5; 2]);
    Ok(())
}

fn lent_work_is_captured_in_a_graph() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let (other, mut data) = (context.new_stream()?, stream.zeroed::<u32>(2)?);
    let graph = graph_of(&stream, |stream| {
        // SAFETY: two elements are lent on that stream.
        stream.lend(&mut data, |data| unsafe { set(stream, data, 2, 4) })
    })?;
    assert_eq!(other.download(&data)?, [0; 2]);
    stream.replay(&graph)?;
    assert_eq!(other.download(&data)?, [4; 2]);
    Ok(())
}
