//! Extents, pitches and offsets beyond 16 and 32 bits.

use super::rows::Kind::{Device, Host, Pinned};
use super::rows::{Route, Rows};
use super::support::{MIB, assert_same, noise};
use crate::common::{Gpu, attribute_calls};
use cuda_safe::{CopyBatch, CopyOptions, DeviceBuffer, Engine, Layout, Stream, ViewCell};
use cuda_safe_tests::{TestResult, is_simulated, tests};

tests![
    tall_copies_are_right,
    deep_copies_are_right,
    offsets_and_pitches_past_4_gib_are_right
];

const GIB: usize = 1 << 30;

fn all_options() -> [Option<CopyOptions>; 3] {
    [
        None,
        Some(CopyOptions::driver_only()),
        Some(attribute_calls()),
    ]
}

/// Copies `rows` on each engine that can take them.
fn on_every_route(rows: Rows) -> TestResult {
    let (gpu, other) = (Gpu::primary()?, Gpu::second()?);
    let own = |dst, src| Route::new(&gpu.stream, dst, src);
    let between = Route {
        src: (Device, &other.stream),
        ..own(Device, Device)
    };
    let mut routes = vec![own(Device, Device), between];
    if !is_simulated() {
        routes.extend([own(Device, Pinned), own(Host, Device)]);
    }
    for route in routes {
        for options in all_options() {
            rows.check(Route { options, ..route })?;
        }
    }
    Ok(())
}

// The simulator has no limits that more rows would find, and it tracks each row.
fn tall_copies_are_right() -> TestResult {
    let height = if is_simulated() { 20_000 } else { MIB + 1 };
    on_every_route(Rows::pitched(height, 3, 5, 7))
}

fn deep_copies_are_right() -> TestResult {
    let shape = [1, if is_simulated() { 5_000 } else { 100_000 }, 2];
    on_every_route(Rows {
        shape,
        width: 4,
        dst: (0, [0, 24, 8]),
        src: (4, [0, 48, 12]),
    })
}

/// One test has all the cases, so that only one such buffer exists at a time.
fn offsets_and_pitches_past_4_gib_are_right() -> TestResult {
    let (gpu, other) = (Gpu::primary()?, Gpu::second()?);
    // SAFETY: each part below writes the bytes that it reads.
    let mut huge = unsafe { gpu.stream.uninit::<u8>(4 * GIB + 512 * MIB) }?;
    for stream in [&gpu.stream, &other.stream] {
        // Within the driver's limit, just beyond it, and beyond 32 bits.
        for (rows, pitch) in [
            (3, 2 * GIB - 64),
            (3, 2 * GIB + 1),
            (2, 3 * GIB),
            (2, 4 * GIB + 8),
        ] {
            for options in all_options() {
                for inner in [1, 2] {
                    far_rows(stream, &mut huge, [rows, inner, 8 / inner], pitch, options)?;
                }
            }
        }
    }
    far_pieces(&gpu.stream, &mut huge)?;
    if !is_simulated() {
        long_rows([&gpu.stream, &other.stream], &mut huge)?;
        more_elements_than_31_bits_count(&gpu.stream, &mut huge)?;
    }
    huge.close()?;
    Ok(gpu.context.pool().trim()?)
}

fn copy<const N: usize>(
    stream: &Stream,
    dst: ViewCell<'_, u8, N>,
    src: ViewCell<'_, u8, N>,
    options: Option<CopyOptions>,
) -> cuda_safe::Result<()> {
    match options {
        Some(options) => stream.copy_with(dst, src, options),
        None => stream.copy(dst, src),
    }
}

/// Writes, reads and fills slices that are `pitch` apart, and looks at each with flat copies.
fn far_rows(
    stream: &Stream,
    huge: &mut DeviceBuffer<u8>,
    shape @ [depth, _, width]: [usize; 3],
    pitch: usize,
    options: Option<CopyOptions>,
) -> TestResult {
    let (data, what) = (noise::<u8>(shape.iter().product()), (shape, pitch, options));
    let around = |slice: usize| slice * pitch..slice * pitch + 32;
    for slice in 0..depth {
        stream.copy(huge.region_mut(around(slice))?, &[0xa5; 32])?;
    }
    let (mut src, mut back) = (stream.upload(&data)?, stream.zeroed(data.len())?);
    let layout = Layout::strided(shape, [pitch, 8, 1]);
    let far = huge.region_mut(8..)?.view_mut(layout)?.into_cell()?;
    copy(stream, far, src.view_mut(shape)?.into_cell()?, options)?;
    copy(stream, back.view_mut(shape)?.into_cell()?, far, options)?;
    assert_same(&stream.download(&back)?, &data, what);
    assert_same(&stream.download(far)?, &data, what);
    stream.fill(far.slice((.., .., ..1))?, 7)?;
    for (slice, data) in data.chunks(data.len() / depth).enumerate() {
        let mut expected = [0xa5; 32];
        for (row, data) in expected[8..].chunks_mut(8).zip(data.chunks(width)) {
            row[..width].copy_from_slice(data);
            row[0] = 7;
        }
        assert_same(
            &stream.download(huge.region(around(slice))?)?,
            &expected,
            (what, slice),
        );
    }
    Ok(())
}

/// Pieces of a batch that are 4 GiB apart must not be taken for the same bytes.
fn far_pieces(stream: &Stream, huge: &mut DeviceBuffer<u8>) -> TestResult {
    let (data, len) = (noise::<u8>(400), huge.len());
    let (src, cells) = (stream.upload(&data)?, huge.view_mut([len])?.into_cell()?);
    let starts = [0, 4 * GIB, 2 * GIB - 50, len - 100];
    let mut batch = CopyBatch::new();
    for (index, start) in starts.into_iter().enumerate() {
        batch.push(
            cells.slice(start..start + 100)?,
            src.region(100 * index..100 * index + 100)?,
        )?;
    }
    stream.copy_batch(&batch)?;
    for (start, data) in starts.into_iter().zip(data.chunks(100)) {
        assert_same(
            &stream.download(cells.slice(start..start + 100)?)?,
            data,
            start,
        );
    }
    Ok(())
}

/// Fills more than 4 GiB, and copies one row that is longer than any pitch.
fn long_rows(streams: [&Stream; 2], huge: &mut DeviceBuffer<u8>) -> TestResult {
    const ROW: usize = 2 * GIB + 100;
    let (len, [stream, _]) = (huge.len(), streams);
    stream.fill(huge.region_mut(..)?.cast::<u64>()?, 0x0807_0605_0403_0201)?;
    assert_eq!(stream.download(huge.region(len - 4..)?)?, [5, 6, 7, 8]);
    let cells = huge.view_mut([len])?.into_cell()?;
    let data = noise::<u8>(200);
    for (stream, options) in streams
        .into_iter()
        .flat_map(|s| all_options().map(|o| (s, o)))
    {
        stream.fill(cells.slice(1..)?, 9)?;
        stream.copy(cells.slice(ROW - 200..ROW)?, &data)?;
        let end = 2 * ROW + 1;
        copy(
            stream,
            cells.slice(ROW + 1..end)?,
            cells.slice(..ROW)?,
            options,
        )?;
        assert_same(
            &stream.download(cells.slice(end - 200..end)?)?,
            &data,
            options,
        );
        assert_eq!(stream.download(cells.slice(ROW..ROW + 3)?)?, [9, 1, 9]);
        assert_eq!(stream.download(cells.slice(end..end + 1)?)?, [9]);
        assert_eq!(stream.download(cells.slice(len - 1..)?)?, [9]);
    }
    Ok(())
}

fn more_elements_than_31_bits_count(stream: &Stream, huge: &mut DeviceBuffer<u8>) -> TestResult {
    const SHAPE: [usize; 2] = [17_000_000, 257];
    let data = noise::<u8>(2 * SHAPE[1]);
    let (src, row) = (
        stream.upload(&data)?,
        Vec::from_iter(data.iter().step_by(2).copied()),
    );
    stream.fill(&mut *huge, 0)?;
    let (mut to, from) = (
        huge.view_mut(SHAPE)?,
        src.view(Layout::strided(SHAPE, [0, 2]))?,
    );
    assert_eq!(stream.copy_engine(&mut to, from, None)?, Engine::Kernel);
    stream.copy(&mut to, from)?;
    // A sample of the rows, which ends with the last.
    let sample = to.as_view().slice((999.., ..))?.step_by([1_000, 1])?;
    assert_same(
        &stream.download(sample)?,
        &row.repeat(SHAPE[0] / 1_000),
        "sample",
    );
    assert_eq!(
        stream.download(huge.region(SHAPE[0] * SHAPE[1]..)?.slice(..4)?)?,
        [0; 4]
    );
    Ok(())
}
