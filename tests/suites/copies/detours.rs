//! Layouts that the engine between two places cannot take, and what they cost all the same.

use super::rows::{Kind, Route, Rows};
use super::support::{KIB, MIB, assert_same, noise, other_gpu};
use crate::common::{Gate, Gpu, graph_of};
use cuda_safe::{
    CopyBatch, CopyOptions, DeviceBuffer, Error, Layout, SourceOrder, Stream, View, ViewMut,
};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use cuda_sys::CUresult;
use ndarray::{Array2, ArrayView1, s};

tests![
    an_array_takes_any_layout_in_a_few_calls,
    an_array_takes_any_layout_in_a_capture,
    another_gpu_takes_any_layout_in_a_few_calls,
    options_take_any_layout_in_a_few_calls,
    a_host_view_takes_a_few_calls_without_pinned_memory.sim_only(),
    a_small_strided_upload_does_not_wait_for_its_stream.isolated(),
    a_copy_larger_than_its_buffer_goes_in_parts.real_only(),
    a_copy_gets_through_when_memory_is_short
        .sim_only()
        .env("CUDA_SIM_MEMORY", "64M"),
    the_copies_of_a_batch_share_one_buffer.sim_only(),
    a_batch_makes_do_with_a_small_buffer
        .sim_only()
        .env("CUDA_SIM_MEMORY", "64M"),
    a_batch_of_boxes_needs_no_pinned_memory
        .sim_only()
        .env("CUDA_SIM_REGISTER", "0"),
    a_small_upload_allocates_nothing_without_pools
        .sim_only()
        .env("CUDA_SIM_POOLS", "0"),
    lost_peer_writes_do_not_stop_a_read_into_plain_memory
        .sim_only()
        .env("CUDA_SIM_LOSE_PEER_WRITES", "opened"),
    many_columns_take_a_launch_or_two,
];

/// Checks that `work` makes at most so many copies and launches, where the driver can tell.
#[track_caller]
fn in_calls<R>(most: usize, work: impl FnOnce() -> R) -> R {
    if !is_simulated() {
        return work();
    }
    sim().reset_calls();
    let result = work();
    let mut calls = sim().log();
    calls.retain(|call| call.starts_with("cuMemcpy") || call.starts_with("cuLaunch"));
    assert!(calls.len() <= most, "{} calls", calls.len());
    result
}

fn matrix(shape: [usize; 2]) -> TestResult<Array2<u32>> {
    Ok(Array2::from_shape_vec(shape, noise(shape[0] * shape[1]))?)
}

fn turned(matrix: &Array2<u32>) -> Vec<u32> {
    matrix.t().iter().copied().collect()
}

fn an_array_takes_any_layout_in_a_few_calls() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, matrix([150, 130])?);
    let (mut array, mut buffer) = (
        stream.zeroed_array::<u32, 2>([130, 150])?,
        stream.upload(&host)?,
    );

    in_calls(2, || {
        stream.copy(&mut array, buffer.view([150, 130])?.permute([1, 0])?)
    })?;
    assert_same(&stream.download(&array)?, &turned(&host), "from the device");
    stream.fill(&mut buffer, 0)?;
    in_calls(2, || {
        stream.copy(buffer.view_mut([150, 130])?.permute([1, 0])?, &array)
    })?;
    assert_same(
        &stream.download(&buffer)?,
        host.as_slice().unwrap(),
        "to the device",
    );

    // The small one is packed by the CPU, and the large one by a kernel.
    for rows in [20, 130] {
        let (part, mut back) = (host.slice(s![..;-1, ..rows]), Array2::zeros([150, rows]));
        in_calls(3, || stream.copy(array.region_mut((..rows, ..))?, part.t()))?;
        in_calls(3, || {
            stream.copy(back.view_mut().reversed_axes(), array.region((..rows, ..))?)
        })?;
        assert_eq!(back, part);
    }

    let mut line = stream.zeroed_array::<u32, 1>([130 * 50])?;
    in_calls(2, || stream.copy(&mut line, array.region((.., ..50))?))?;
    assert_same(
        &stream.download(&line)?,
        &stream.download(array.region((.., ..50))?)?,
        "reshaped",
    );
    Ok(())
}

fn an_array_takes_any_layout_in_a_capture() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, matrix([50, 30])?);
    let (mut array, mut buffer) = (
        stream.zeroed_array::<u32, 2>([30, 50])?,
        stream.zeroed::<u32>(1_500)?,
    );
    let graph = graph_of(&stream, |stream| {
        stream.copy(&mut array, buffer.view([50, 30])?.permute([1, 0])?)
    })?;
    stream.copy(&mut buffer, &host)?;
    stream.replay(&graph)?;
    assert_same(&stream.download(&array)?, &turned(&host), "replayed");
    Ok(())
}

fn another_gpu_takes_any_layout_in_a_few_calls() -> TestResult {
    let (near, far, host) = (
        Gpu::primary()?.stream,
        other_gpu()?.new_stream()?,
        matrix([90, 70])?,
    );
    let (there, mut here) = (far.upload(&host)?, near.zeroed::<u32>(6_300)?);
    let (view, mut back) = (
        there.view([90, 70])?.permute([1, 0])?,
        far.zeroed::<u32>(6_300)?,
    );
    // The first write to another GPU's pool checks that it arrives.
    near.copy(&mut back, &here)?;

    in_calls(2, || near.copy(&mut here, view))?;
    assert_same(&near.download(&here)?, &turned(&host), "from there");
    in_calls(3, || near.copy(&mut back, view))?;
    assert_same(&far.download(&back)?, &turned(&host), "within there");
    in_calls(2, || {
        near.copy(&mut back, here.view([70, 90])?.permute([1, 0])?)
    })?;
    assert_same(&far.download(&back)?, host.as_slice().unwrap(), "to there");
    in_calls(2, || {
        near.copy(&mut here, there.view(Layout::strided([90, 70], [0, 1]))?)
    })?;
    assert_same(
        &near.download(&here)?,
        &host.row(0).to_vec().repeat(90),
        "one row",
    );
    Ok(())
}

fn options_take_any_layout_in_a_few_calls() -> TestResult {
    use Kind::{Device, Host, Pinned};
    let (stream, any) = (
        Gpu::primary()?.stream,
        CopyOptions::new().source_order(SourceOrder::Any),
    );
    for (dst, src) in [
        (Device, Device),
        (Device, Pinned),
        (Host, Device),
        (Device, Host),
    ] {
        let route = Route {
            options: Some(any),
            ..Route::new(&stream, dst, src)
        };
        // Three of the calls set the memory up, and read it back.
        in_calls(3 + 2, || Rows::transposed([130, 1, 140], 4).check(route))?;
    }
    Ok(())
}

/// The same path serves a thread that finds all staging buffers in use.
fn a_host_view_takes_a_few_calls_without_pinned_memory() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, noise::<u32>(2 * MIB));
    let (stepped, mut buffer) = (
        ArrayView1::from(&host).slice_move(s![..;-2]),
        stream.zeroed(MIB)?,
    );
    let host = Array2::from_shape_vec([2 * KIB, KIB], host.clone())?;
    let view = host.slice(s![..;-2, ..]);
    sim().fail_nth_of(
        "cuMemHostRegister_v2",
        1,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY.0,
    );
    in_calls(2, || stream.copy(&mut buffer, view))?;
    assert!(sim().disarm().is_some());
    assert!(stream.download(&buffer)?.iter().eq(view));

    let few = stepped.slice_move(s![..10_000]);
    in_calls(1, || stream.copy(buffer.region_mut(..10_000)?, few))?;
    assert!(stream.download(buffer.region(..10_000)?)?.iter().eq(few));
    Ok(())
}

fn a_small_strided_upload_does_not_wait_for_its_stream() -> TestResult {
    let (stream, mut host) = (Gpu::primary()?.stream, Vec::from_iter(0..128u8));
    let (mut flat, mut pitched) = (stream.zeroed::<u8>(64)?, stream.zeroed::<u8>(128)?);
    let (mut array, rows) = (
        stream.zeroed_array::<u8, 2>([4, 16])?,
        Layout::pitched([4, 16], 32),
    );
    let (wide, wide_rows) = (noise::<u8>(128 * KIB), Layout::pitched([128, 512], KIB));
    let mut larger = stream.zeroed::<u8>(64 * KIB)?;
    let mut upload = |host: &[u8]| {
        stream.copy(&mut larger, View::from_slice(&wide, wide_rows)?)?;
        stream.copy(&mut flat, View::from_slice(host, rows)?)?;
        stream.copy(pitched.view_mut(rows)?, View::from_slice(host, rows)?)?;
        stream.copy(&mut array, View::from_slice(host, rows)?)
    };
    // The driver loads kernels of its own at their first use, which waits.
    let gpu = Gpu::primary()?;
    gpu.spin(&stream, super::support::SLOW)?;
    upload(&[0; 128])?;
    stream.synchronize()?;

    let gate = Gate::on(&stream)?;
    upload(&host)?;
    assert!(!stream.is_done()?);
    let expected = Vec::from_iter(host.chunks(32).flat_map(|row| row[..16].to_vec()));
    host.fill(0);
    drop(gate);
    assert_eq!(stream.download(&flat)?, expected);
    assert_eq!(stream.download(pitched.view(rows)?)?, expected);
    assert_eq!(stream.download(&array)?, expected);
    let halves = wide.chunks(KIB).flat_map(|row| &row[..512]);
    assert!(stream.download(&larger)?.iter().eq(halves));
    Ok(())
}

fn a_small_upload_allocates_nothing_without_pools() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, noise::<u8>(64));
    let mut array = stream.zeroed_array::<u8, 2>([4, 16])?;
    let gpu = Gpu::primary()?;
    gpu.spin(&stream, super::support::SLOW)?;
    sim().reset_calls();
    stream.copy(&mut array, &host)?;
    assert_eq!(sim().count("cuMemAlloc_v2"), 0);
    assert_eq!(stream.download(&array)?, host);
    Ok(())
}

fn lost_peer_writes_do_not_stop_a_read_into_plain_memory() -> TestResult {
    let (near, far) = (Gpu::primary()?.stream, other_gpu()?.new_stream()?);
    let (host, _pooled) = (matrix([20, 30])?, near.zeroed::<u32>(4)?);
    let (there, mut plain) = (far.upload(&host)?, near.zeroed_plain::<u32>(600)?);
    assert!(far.context().enable_peer_access(near.context()).is_err());
    near.copy(&mut plain, there.view([20, 30])?.permute([1, 0])?)?;
    assert_same(&near.download(&plain)?, &turned(&host), "permuted");
    Ok(())
}

fn a_copy_larger_than_its_buffer_goes_in_parts() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, matrix([4_099, 4_201])?);
    let (buffer, mut back) = (stream.upload(host.t())?, Array2::zeros(host.raw_dim()));
    assert_same(&stream.download(&buffer)?, &turned(&host), "up");
    stream.copy(back.view_mut().reversed_axes(), &buffer)?;
    assert!(back == host);
    Ok(())
}

/// Takes what a simulated GPU has left. The last buffers have 64 KiB each.
fn all_memory(stream: &Stream) -> TestResult<Vec<DeviceBuffer<u8>>> {
    let mut hoard = Vec::new();
    for size in [4 * MIB, 64 * KIB] {
        loop {
            match stream.zeroed_plain::<u8>(size) {
                Err(Error::OutOfMemory { .. }) => break,
                other => hoard.push(other?),
            }
        }
    }
    Ok(hoard)
}

fn a_batch_makes_do_with_a_small_buffer() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, noise::<[u32; 4]>(260 * 300));
    let mut buffer = stream.zeroed_plain(host.len())?;
    stream.copy(&mut buffer, &host)?;
    let new = || stream.zeroed_array::<[u32; 4], 2>([300, 260]);
    let (mut arrays, room) = (
        [new()?, new()?, new()?],
        stream.zeroed_plain::<u8>(1100 * KIB)?,
    );
    let hoard = all_memory(&stream)?;
    drop(room);
    let mut batch = CopyBatch::new();
    for array in &mut arrays {
        batch.push(array, buffer.view([260, 300])?.permute([1, 0])?)?;
    }
    in_calls(3 * 6, || stream.copy_batch(&batch))?;
    drop((batch, hoard));
    let host = Array2::from_shape_vec([260, 300], host)?;
    assert!(stream.download(&arrays[2])?.iter().eq(host.t()));
    Ok(())
}

fn a_batch_of_boxes_needs_no_pinned_memory() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, matrix([50, 50])?);
    let (buffer, new) = (stream.upload(&host)?, || stream.zeroed::<u32>(2_500));
    let (mut outputs, mut batch) = ([new()?, new()?, new()?], CopyBatch::new());
    for output in &mut outputs {
        batch.push(output, buffer.view([50, 50])?.permute([1, 0])?)?;
    }
    in_calls(3, || stream.copy_batch(&batch))?;
    drop(batch);
    assert_same(&stream.download(&outputs[2])?, &turned(&host), "the last");
    Ok(())
}

fn a_copy_gets_through_when_memory_is_short() -> TestResult {
    let stream = Gpu::primary()?.stream;
    // With room for a part of the copy, and with none.
    for (shape, calls) in [([70, 80, 240], 40), ([70, 8, 240], 2)] {
        let len = shape.iter().product();
        let host = noise::<u8>(len);
        let mut buffer = stream.zeroed_plain::<u8>(len)?;
        let view = View::from_slice(&host, shape)?.permute([1, 0, 2])?;
        let mut expected = vec![0; len];
        ViewMut::from_slice(&mut expected, [len])?.copy_from(view)?;
        let mut hoard = all_memory(&stream)?;
        hoard.truncate(hoard.len() - 12 * usize::from(calls > 2));
        in_calls(calls, || stream.copy(&mut buffer, view))?;
        assert_same(&stream.download(&buffer)?, &expected, shape);
    }
    Ok(())
}

fn the_copies_of_a_batch_share_one_buffer() -> TestResult {
    let (stream, host) = (Gpu::primary()?.stream, matrix([20, 30])?);
    let buffer = stream.upload(&host)?;
    let mut arrays = (0..8)
        .map(|_| stream.zeroed_array::<u32, 2>([30, 20]))
        .collect::<Result<Vec<_>, _>>()?;
    let mut batch = CopyBatch::new();
    for array in &mut arrays {
        batch.push(array, buffer.view([20, 30])?.permute([1, 0])?)?;
    }
    in_calls(16, || stream.copy_batch(&batch))?;
    assert_eq!(sim().count("cuMemAllocFromPoolAsync"), 1);
    drop(batch);
    arrays.iter().try_for_each(|array| {
        assert_same(&stream.download(array)?, &turned(&host), "batched");
        Ok(())
    })
}

fn many_columns_take_a_launch_or_two() -> TestResult {
    let columns = if is_simulated() { 300 } else { 5_000 };
    let (stream, host) = (Gpu::primary()?.stream, matrix([6, columns])?);
    let (src, mut dst) = (stream.upload(&host)?, stream.zeroed::<u32>(6 * columns)?);
    let (from, to) = (
        src.view([6, columns])?,
        dst.view_mut([6, columns])?.into_cell()?,
    );
    let mut batch = CopyBatch::new();
    for at in 0..columns {
        batch.push(
            to.slice((.., at..=at))?,
            from.slice((.., columns - 1 - at..columns - at))?,
        )?;
    }
    in_calls(2, || stream.copy_batch(&batch))?;
    assert!(stream.download(to)?.iter().eq(host.slice(s![.., ..;-1])));

    batch.push(to.slice((5.., 77..78))?, from.slice((..1, ..1))?)?;
    assert!(matches!(stream.copy_batch(&batch), Err(Error::Overlap(_))));
    Ok(())
}
