//! The built-in kernels, and what happens without them.

use super::rows::{Kind, Route, Rows};
use super::support::{MIB, assert_calls, assert_same, noise};
use crate::common::{Gate, Gpu, Log};
use cuda_safe::{CopyBatch, CopyOptions, Device, Engine, Error, Layout, Pod, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUresult;
use ndarray::{ArrayD, IxDyn};
use std::collections::BTreeSet;
use std::sync::Mutex;

tests![
    the_kernels_load_and_copy_every_layout.isolated(),
    kernels_reach_pinned_memory,
    a_large_misaligned_flat_copy_is_right.real_only(),
    more_axes_than_a_launch_takes_are_right,
    fills_are_right_for_wide_rows_and_large_elements,
    the_tests_reach_every_kernel.sim_only(),
    options_choose_between_the_driver_and_the_kernels,
    nothing_loads_after_all_kernels_have.sim_only(),
    kernels_that_were_loaded_ahead_do_not_wait_for_a_stalled_stream.isolated(),
    the_kernels_load_once_and_only_when_needed.sim_only(),
    a_small_box_takes_a_kernel_only_once_they_are_loaded.isolated(),
    the_driver_takes_over_when_the_kernels_do_not_load.sim_only(),
    a_batch_goes_to_the_driver_when_no_list_can_be_pinned.sim_only(),
];

/// Layouts that only a kernel copies well.
fn layouts() -> Vec<Rows> {
    let mut all = Vec::new();
    for unit in [1, 2, 4, 8, 16] {
        // A face, packed and unpacked; rows of several units; and tiles: square, ragged and thin.
        let face = Rows::pitched(4_099, unit, unit, 9 * unit);
        all.extend([
            face,
            face.reversed(),
            Rows::pitched(4_099, unit, unit, 40 * unit),
            Rows::pitched(4_099, unit, 40 * unit, unit),
            Rows::pitched(4_096, 3 * unit, 5 * unit, 7 * unit),
        ]);
        let shapes = [[64, 1, 64], [67, 3, 45], [13, 1, 300], [300, 2, 9]];
        all.extend(shapes.map(|shape| Rows::transposed(shape, unit)));
    }
    all.push(Rows::transposed([33, 2, 35], 12));
    for unit in [1, 2, 4] {
        let mut stepped = Rows::transposed([40, 3, 50], unit);
        stepped.src.1 = stepped.src.1.map(|stride| 2 * stride);
        all.push(stepped);
    }
    // Wide rows at every alignment. The slices are not whole rows apart, which the driver needs.
    for (index, width) in [192, 1_001, 4_095, 4_096, 4_097, 9_002]
        .into_iter()
        .enumerate()
    {
        let side = |start, pitch| (start, [16 * pitch + 3, 5 * pitch + 1, pitch]);
        let (dst, src) = (side(index, width + 1), side(7 * index % 16, width + 6));
        all.push(Rows {
            shape: [2, 3, 4],
            width,
            dst,
            src,
        });
    }
    // One row, repeated.
    all.extend([
        Rows::pitched(40, 1_000, 1_003, 0),
        Rows::pitched(900, 8, 8, 0),
    ]);
    all
}

fn the_kernels_load_and_copy_every_layout() -> TestResult {
    let (log, gpu) = (Log::start(log::LevelFilter::Trace), Gpu::primary()?);
    for rows in layouts() {
        let engine = rows.check(Route::new(&gpu.stream, Kind::Device, Kind::Device))?;
        assert_eq!(engine, Engine::Kernel, "{rows:?}");
    }
    // The driver would have given the right bytes too.
    assert_eq!(log.take_messages("did not load"), [""; 0]);
    Ok(())
}

fn kernels_reach_pinned_memory() -> TestResult {
    use Kind::{Device, Pinned};
    let gpu = Gpu::primary()?;
    let (face, turned) = (
        Rows::pitched(8_200, 8, 8, 72),
        Rows::transposed([40, 3, 50], 4),
    );
    for (rows, dst, src) in [
        (face, Pinned, Device),
        (face.reversed(), Device, Pinned),
        (turned, Pinned, Device),
        (turned, Device, Pinned),
        (turned, Pinned, Pinned),
    ] {
        assert_eq!(
            rows.check(Route::new(&gpu.stream, dst, src))?,
            Engine::Kernel
        );
    }
    Ok(())
}

fn a_large_misaligned_flat_copy_is_right() -> TestResult {
    let gpu = Gpu::primary()?;
    for (dst, src) in [(0, 1), (3, 0), (5, 14)] {
        let route = Route::new(&gpu.stream, Kind::Device, Kind::Device);
        assert_eq!(
            Rows::flat(17 * MIB + 5, dst, src).check(route)?,
            Engine::Kernel
        );
    }
    Ok(())
}

fn more_axes_than_a_launch_takes_are_right() -> TestResult {
    const SHAPE: [usize; 9] = [2, 3, 2, 2, 3, 2, 2, 3, 2];
    let stream = Gpu::primary()?.stream;
    let host = ArrayD::from_shape_vec(IxDyn(&SHAPE), noise::<u32>(SHAPE.iter().product()))?;
    let src = stream.upload(&host)?;
    let turned = src.view(SHAPE)?.permute([8, 7, 6, 5, 4, 3, 2, 1, 0])?;
    let expected = Vec::from_iter(host.t().iter().copied());
    assert_same(
        &stream.download(&stream.upload(turned)?)?,
        &expected,
        "copy",
    );

    let mut cube = stream.zeroed::<u16>(3usize.pow(8))?;
    stream.fill(cube.view_mut([3; 8])?.slice([..2; 8])?, 0x0102)?;
    let inside = |index: usize| (0..8).all(|axis| index / 3usize.pow(axis) % 3 < 2);
    let expected = Vec::from_iter((0..cube.len()).map(|index| u16::from(inside(index)) * 0x0102));
    assert_same(&stream.download(&cube)?, &expected, "fill");
    Ok(())
}

/// Fills three rows from the second element on. Returns the buffer and what it should be.
fn fill_rows<T: Pod>(stream: &Stream, width: usize, value: T) -> TestResult<[Vec<u8>; 2]> {
    let mut expected = noise::<T>(3 * (width + 3));
    let mut buffer = stream.upload(&expected)?;
    let rows = buffer
        .region_mut(1..)?
        .view_mut(Layout::pitched([3, width], width + 3))?;
    stream.fill(rows, value)?;
    expected
        .chunks_mut(width + 3)
        .for_each(|row| row[1..=width].fill(value));
    Ok([stream.download(&buffer)?, expected].map(|all| bytemuck::cast_slice(&all).to_vec()))
}

fn fills(stream: &Stream, widths: &[usize]) -> TestResult<Vec<[Vec<u8>; 2]>> {
    let mut all = Vec::new();
    for &width in widths {
        all.extend([
            fill_rows(stream, width, 7u8)?,
            fill_rows(stream, width, 0x0102u16)?,
            fill_rows(stream, width, [1u8, 2, 3])?,
            fill_rows(stream, width, 1.5f32)?,
            fill_rows(stream, width, -0.1f64)?,
            fill_rows(stream, width / 8, [1u64, 2, 3, 4, 5, 6])?,
        ]);
    }
    Ok(all)
}

fn fills_are_right_for_wide_rows_and_large_elements() -> TestResult {
    let all = fills(&Gpu::primary()?.stream, &[9, 192, 1_001, 4_100])?;
    for (index, [found, expected]) in all.iter().enumerate() {
        assert_same(found, expected, index);
    }
    Ok(())
}

/// Copies eight elements in four pieces.
fn small_batch(stream: &Stream) -> TestResult<Vec<u8>> {
    let (src, mut dst) = (stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8])?, stream.zeroed(8)?);
    let (cells, mut batch) = (dst.view_mut([8])?.into_cell()?, CopyBatch::new());
    for at in [0, 2, 4, 6] {
        batch.push(cells.slice(at..at + 2)?, src.region(6 - at..8 - at)?)?;
    }
    stream.copy_batch(&batch)?;
    Ok(stream.download(&dst)?)
}

fn the_tests_reach_every_kernel() -> TestResult {
    const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cuda-safe/kernels");
    let mut ptx = String::new();
    for file in std::fs::read_dir(SOURCES)? {
        let path = file?.path();
        // That one is for graphs.
        if !path.ends_with("condition.ptx") {
            ptx += &std::fs::read_to_string(path)?;
        }
    }
    static UNUSED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let stream = Gpu::primary()?.stream;
    for name in ptx
        .leak()
        .split(".entry ")
        .skip(1)
        .filter_map(|rest| rest.split('(').next())
    {
        UNUSED.lock().unwrap().insert(name);
        sim().register_kernel(name, move |_| {
            UNUSED.lock().unwrap().remove(name);
            Ok(())
        });
    }
    for rows in layouts() {
        rows.run(Route::new(&stream, Kind::Device, Kind::Device))?;
    }
    fills(&stream, &[9, 1_001])?;
    small_batch(&stream)?;
    // The modules `layouts` and `large` show that they reach these.
    let others = ["batch_boxes", "copy_huge"];
    assert_eq!(*UNUSED.lock().unwrap(), BTreeSet::from(others));
    Ok(())
}

fn options_choose_between_the_driver_and_the_kernels() -> TestResult {
    let gpu = Gpu::primary()?;
    let (face, turned) = (
        Rows::pitched(5_000, 8, 8, 72),
        Rows::transposed([70, 3, 80], 4),
    );
    for (options, by_kernel) in [
        (CopyOptions::driver_only(), [false, false]),
        (
            CopyOptions::default().source_order(cuda_safe::SourceOrder::Any),
            [true, true],
        ),
        (CopyOptions::new(), [true, true]),
    ] {
        for options in [options, options.overlap_with_compute()].map(Some) {
            let route = Route {
                options,
                ..Route::new(&gpu.stream, Kind::Device, Kind::Device)
            };
            let engines = [face.check(route)?, turned.check(route)?];
            assert_eq!(
                engines.map(|engine| engine == Engine::Kernel),
                by_kernel,
                "{options:?}"
            );
        }
    }
    Ok(())
}

fn nothing_loads_after_all_kernels_have() -> TestResult {
    let stream = Gpu::primary()?.stream;
    sim().fail_nth_of("cuModuleLoadData", 3, CUresult::CUDA_ERROR_UNKNOWN.0);
    assert!(matches!(
        stream.context().load_builtin_kernels(),
        Err(Error::Driver { .. })
    ));
    stream.context().load_builtin_kernels()?;
    sim().reset_calls();
    stream.context().load_builtin_kernels()?;
    for rows in layouts() {
        rows.run(Route::new(&stream, Kind::Device, Kind::Device))?;
    }
    fills(&stream, &[9, 1_001])?;
    small_batch(&stream)?;
    assert_eq!(
        ["cuModuleLoadData", "cuModuleGetFunction"].map(|call| sim().count(call)),
        [0, 0]
    );
    Ok(())
}

fn kernels_that_were_loaded_ahead_do_not_wait_for_a_stalled_stream() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    context.load_builtin_kernels()?;
    let (src, mut dst) = (
        stream.upload(&noise::<u16>(4_096))?,
        stream.zeroed::<u16>(4_096)?,
    );
    stream.synchronize()?;
    let gate = Gate::on(&stream)?;
    stream.copy(&mut dst, src.view([64, 64])?.permute([1, 0])?)?;
    assert!(!stream.is_done()?);
    drop(gate);
    assert_eq!(
        stream.download(dst.region(1..2)?)?,
        stream.download(src.region(64..65)?)?
    );
    Ok(())
}

fn the_kernels_load_once_and_only_when_needed() -> TestResult {
    let context = Device::get(0)?.primary_context()?;
    let stream = context.new_stream()?;
    let src = stream.upload(&noise::<f64>(4_096 * 4))?;
    let mut dst = stream.zeroed(4_096)?;
    stream.copy(&mut dst, src.region(..4_096)?)?;
    assert_eq!(sim().count("cuModuleLoadData"), 0);
    let face = src.view([4_096, 4])?.slice((.., 3..))?;
    for (loads, stream) in [(1, &stream), (0, &stream), (0, &context.new_stream()?)] {
        assert_calls(&["cuLaunchKernel"], || stream.copy(&mut dst, face))?;
        assert_eq!(sim().count("cuModuleLoadData"), loads);
    }
    Ok(())
}

fn the_driver_takes_over_when_the_kernels_do_not_load() -> TestResult {
    let (log, stream) = (
        Log::start(log::LevelFilter::Trace),
        Device::get(0)?.primary_context()?.new_stream()?,
    );
    sim().fail_nth_of("cuModuleLoadData", 1, CUresult::CUDA_ERROR_INVALID_PTX.0);
    for rows in layouts() {
        rows.check(Route::new(&stream, Kind::Device, Kind::Device))?;
    }
    let staged =
        Rows::transposed([70, 1, 80], 16).check(Route::new(&stream, Kind::Device, Kind::Host))?;
    assert_eq!(staged, Engine::Staged);
    for (index, [found, expected]) in fills(&stream, &[9, 1_001])?.iter().enumerate() {
        assert_same(found, expected, index);
    }
    assert_eq!(small_batch(&stream)?, [7, 8, 5, 6, 3, 4, 1, 2]);
    assert_eq!(
        ["cuModuleLoadData", "cuLaunchKernel"].map(|call| sim().count(call)),
        [1, 0]
    );
    assert_eq!(log.take_messages("did not load").len(), 1);
    Ok(())
}

fn a_batch_goes_to_the_driver_when_no_list_can_be_pinned() -> TestResult {
    let stream = Gpu::primary()?.stream;
    sim().fail_nth_of(
        "cuMemHostRegister_v2",
        1,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY.0,
    );
    assert_eq!(small_batch(&stream)?, [7, 8, 5, 6, 3, 4, 1, 2]);
    assert!(sim().disarm().is_some());
    Ok(())
}

fn a_small_box_takes_a_kernel_only_once_they_are_loaded() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (
        stream.upload(&Vec::from_iter(0..27u32))?,
        stream.zeroed::<u32>(8)?,
    );
    let corner = src.view([3, 3, 3])?.slice((1.., 1.., 1..))?;
    for engine in [Engine::Driver, Engine::Kernel] {
        assert_eq!(stream.copy_engine(&mut dst, corner, None)?, engine);
        stream.copy(&mut dst, corner)?;
        assert_eq!(stream.download(&dst)?, [13, 14, 16, 17, 22, 23, 25, 26]);
        stream.copy(&mut dst, corner.permute([2, 1, 0])?)?;
    }
    Ok(())
}
