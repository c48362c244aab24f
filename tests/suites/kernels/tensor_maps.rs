//! Tensor maps, as arguments of a kernel that copies tiles through shared memory.

use crate::common::{Gpu, assert_refused};
use cuda_safe::{
    Error, Function, KernelArg, LaunchConfig, Layout, Result, Stream, TensorMap, TensorMapOptions,
    View, ViewMut,
};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use std::time::Duration;

tests![
    tiles_move_between_parts_of_buffers,
    a_store_passes_the_end_of_a_row_so_a_writable_view_has_whole_pieces,
    elements_outside_the_view_read_as_zero_or_nan,
    a_swizzle_shuffles_a_tile_in_shared_memory,
    a_launch_is_ordered_like_the_views_of_its_maps,
    a_replay_is_ordered_like_the_views_of_its_maps,
    a_store_through_a_shared_borrow_of_a_map_is_ordered,
    a_view_that_breaks_a_rule_is_refused,
    an_old_driver_is_told_the_release_that_it_needs,
    an_old_gpu_is_told_the_capability_that_it_needs
        .sim_only()
        .env("CUDA_SIM_CAPABILITY", "8.0"),
    a_small_map_stays_in_its_memory_on_capability_10
        .sim_only()
        .env("CUDA_SIM_CAPABILITY", "10.0"),
    a_small_map_stays_in_its_memory_on_capability_12
        .sim_only()
        .env("CUDA_SIM_CAPABILITY", "12.1"),
    an_axis_has_at_most_2_to_the_31_elements,
];

/// Each block has one thread, and copies one tile of 4-byte elements. The oldest compiler that we use for
/// kernels does not have these instructions.
const COPY_TILES: &str = "
    .version 8.0
    .target sm_90
    .address_size 64
    .visible .entry copy_tiles(
        .param .align 64 .b8 to[128], .param .align 64 .b8 from[128], .param .u32 rows, .param .u32 columns
    ) {
        .shared .align 1024 .b8 tile[1024];
        .shared .align 8 .b64 barrier;
        .reg .pred %arrived;
        .reg .b32 %rows, %columns, %x, %y, %bytes, %tile, %barrier;
        .reg .b64 %to, %from, %state;
        mov.b64 %to, to;
        cvta.param.u64 %to, %to;
        mov.b64 %from, from;
        cvta.param.u64 %from, %from;
        ld.param.u32 %rows, [rows];
        ld.param.u32 %columns, [columns];
        mov.u32 %x, %ctaid.x;
        mul.lo.u32 %x, %x, %columns;
        mov.u32 %y, %ctaid.y;
        mul.lo.u32 %y, %y, %rows;
        mul.lo.u32 %bytes, %rows, %columns;
        shl.b32 %bytes, %bytes, 2;
        mov.u32 %tile, tile;
        mov.u32 %barrier, barrier;
        mbarrier.init.shared.b64 [%barrier], 1;
        fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 %state, [%barrier], %bytes;
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%tile], [%from, {%x, %y}], [%barrier];
    WAIT:
        mbarrier.try_wait.parity.shared.b64 %arrived, [%barrier], 0;
        @!%arrived bra WAIT;
        fence.proxy.async;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%to, {%x, %y}], [%tile];
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;
        ret;
    }";

const TILE: [usize; 2] = [2, 4];

fn plain() -> TensorMapOptions {
    TensorMapOptions::new()
}

fn set_up() -> TestResult<(Gpu, Function)> {
    let gpu = Gpu::primary()?;
    if !driver_is_at_least(12, 0) || gpu.context.device().compute_capability()? < (9, 0) {
        skip!("needs CUDA 12.0 and compute capability 9.0");
    }
    let kernel = gpu.context.load_ptx(COPY_TILES)?.function("copy_tiles")?;
    Ok((gpu, kernel))
}

/// Copies as many tiles as cover `shape`.
///
/// # Safety
/// The arguments are maps of two axes with this tile, of at most 256 elements of 4 bytes, and the first
/// may be written.
unsafe fn copy_tiles(
    (stream, kernel): (&Stream, &Function),
    (to, from): (impl KernelArg, impl KernelArg),
    shape: [usize; 2],
    tile: [usize; 2],
) -> Result<()> {
    let grid = [1, 0].map(|axis| shape[axis].div_ceil(tile[axis]) as u32);
    let args = (to, from, tile[0] as u32, tile[1] as u32);
    // SAFETY: the maps keep the kernel within their views, and the tile fits in its shared memory.
    unsafe { stream.launch(kernel, LaunchConfig::new(grid, 1), args) }
}

/// Has `store` copy the lower right of a grid of 4 by 12 into another, whose upper left 3 by 8 must get it.
fn check_a_corner(
    store: impl FnOnce(
        (&Stream, &Function),
        ViewMut<'_, u32, 2>,
        &TensorMap<View<'_, u32, 2>>,
    ) -> Result<()>,
) -> TestResult {
    let (Gpu { stream, .. }, kernel) = set_up()?;
    let (source, mut out) = (
        stream.upload(&Vec::from_iter(0..48u32))?,
        stream.upload(&[99u32; 48])?,
    );
    let from = source
        .view([4, 12])?
        .slice((1.., 4..))?
        .tensor_map(TILE, plain().l2_promotion(128))?;
    store((&stream, &kernel), out.view_mut([4, 12])?, &from)?;
    let expected = (0..48).map(|at| {
        if at / 12 < 3 && at % 12 < 8 {
            at as u32 + 16
        } else {
            99
        }
    });
    assert_eq!(stream.download(&out)?, Vec::from_iter(expected));
    Ok(())
}

fn tiles_move_between_parts_of_buffers() -> TestResult {
    check_a_corner(|on, out, from| {
        let mut to = out.slice((..3, ..8))?.tensor_map(TILE, plain())?;
        // SAFETY: the maps are as described.
        unsafe { copy_tiles(on, (&mut to, from), from.view().shape(), TILE) }
    })
}

fn a_store_passes_the_end_of_a_row_so_a_writable_view_has_whole_pieces() -> TestResult {
    check_a_corner(|on, mut out, from| {
        let refused = out.reborrow().slice((..3, ..5))?.tensor_map(TILE, plain());
        assert_refused(refused, &["past this view's rows of 20 bytes"]);
        let cell = out.reborrow().slice((..3, ..5))?.into_cell()?;
        assert_refused(cell.tensor_map(TILE, plain()), &["rows of 20 bytes"]);
        let to = out.as_view().slice((..3, ..5))?.tensor_map(TILE, plain())?;
        // SAFETY: the first map may be written, since this closure alone has the whole buffer, and one stream uses it.
        unsafe { copy_tiles(on, (&to, from), from.view().shape(), TILE) }
    })
}

fn elements_outside_the_view_read_as_zero_or_nan() -> TestResult {
    let (Gpu { stream, .. }, kernel) = set_up()?;
    let (source, mut out) = (stream.upload(&[1.0f32; 8])?, stream.upload(&[9.0f32; 8])?);
    let is_zero: fn(f32) -> bool = |value| value == 0.0;
    for (options, is_filler) in [(plain(), is_zero), (plain().fill_nan(), f32::is_nan)] {
        let from = source
            .view(TILE)?
            .slice((..1, ..3))?
            .tensor_map(TILE, options)?;
        let mut to = out.view_mut(TILE)?.tensor_map(TILE, plain())?;
        // SAFETY: the maps are as described.
        unsafe { copy_tiles((&stream, &kernel), (&mut to, &from), TILE, TILE) }?;
        let found = stream.download(&out)?;
        assert!(
            found[..3] == [1.0; 3] && found[3..].iter().copied().all(is_filler),
            "{found:?}"
        );
    }
    Ok(())
}

fn a_swizzle_shuffles_a_tile_in_shared_memory() -> TestResult {
    let (Gpu { stream, .. }, kernel) = set_up()?;
    let (source, mut out) = (
        stream.upload(&Vec::from_iter(0..256u32))?,
        stream.zeroed::<u32>(256)?,
    );
    for span in [32, 64, 128] {
        let tile = [1024 / span, span / 4];
        let from = source.view(tile)?.tensor_map(tile, plain().swizzle(span))?;
        let mut to = out.view_mut(tile)?.tensor_map(tile, plain())?;
        // SAFETY: the maps are as described.
        unsafe { copy_tiles((&stream, &kernel), (&mut to, &from), tile, tile) }?;
        // The number of a piece of 16 bytes is mixed with that of its line of 128.
        let expected = (0..256).map(|at| at ^ (at / 32 % (span as u32 / 16) * 4));
        assert_eq!(stream.download(&out)?, Vec::from_iter(expected), "{span}");
    }
    Ok(())
}

/// Other streams write the source before and after a slow copy, and read its result.
fn check_ordering(is_captured: bool, is_shared: bool) -> TestResult {
    const SLOW: Duration = Duration::from_millis(5);
    let (gpu, kernel) = set_up()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    let (mut source, mut out) = (other.zeroed::<u32>(8)?, other.zeroed::<u32>(8)?);
    let copy = |to: ViewMut<'_, u32, 2>, from: View<'_, u32, 2>| {
        let (mut to, from) = (
            to.tensor_map(TILE, plain())?,
            from.tensor_map(TILE, plain())?,
        );
        // SAFETY: the maps are as described, and the kernel's store can be seen in its PTX.
        unsafe {
            match is_shared {
                true => copy_tiles((stream, &kernel), (&to, &from), TILE, TILE),
                false => copy_tiles((stream, &kernel), (&mut to, &from), TILE, TILE),
            }
        }
    };
    let graph =
        is_captured.then(|| stream.capture(|_| copy(out.view_mut(TILE)?, source.view(TILE)?)));
    let graph = graph.transpose()?;
    for (late, value) in [(&other, 1), (stream, 2)] {
        gpu.spin(late, SLOW)?;
        other.fill(&mut source, value)?;
        match &graph {
            Some((graph, ())) => stream.replay(graph)?,
            None => copy(out.view_mut(TILE)?, source.view(TILE)?)?,
        }
        other.fill(&mut source, 99)?;
        assert_eq!(gpu.context.new_stream()?.download(&out)?, [value; 8]);
    }
    Ok(())
}

fn a_launch_is_ordered_like_the_views_of_its_maps() -> TestResult {
    check_ordering(false, false)
}

fn a_replay_is_ordered_like_the_views_of_its_maps() -> TestResult {
    check_ordering(true, false)
}

fn a_store_through_a_shared_borrow_of_a_map_is_ordered() -> TestResult {
    check_ordering(false, true)
}

fn a_view_that_breaks_a_rule_is_refused() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let buffer = stream.zeroed::<u32>(64)?;
    let grid = buffer.view([4, 16])?;
    for (view, tile, options, cause) in [
        (grid.slice((.., 1..))?, TILE, plain(), "starts 4 after"),
        (grid.slice((..0, ..))?, TILE, plain(), "not [0, 16]"),
        (grid.permute([1, 0])?, TILE, plain(), "a stride of 16"),
        (
            buffer.view(Layout::strided([4, 4], [5, 1]))?,
            TILE,
            plain(),
            "axis 0 is 20",
        ),
        (
            View::from_slice(&[0; 8], TILE)?,
            TILE,
            plain(),
            "ordinary host memory",
        ),
        (grid, [0, 4], plain(), "not [0, 4]"),
        (grid, [257, 4], plain(), "not [257, 4]"),
        (grid, [2, 3], plain(), "have 12"),
        (grid, [2, 16], plain().swizzle(32), "row of 64 bytes"),
        (grid, TILE, plain().swizzle(16), "not 16"),
        (grid, TILE, plain().l2_promotion(32), "not 32"),
        (grid, TILE, plain().fill_nan(), "u32 has no NaN"),
    ] {
        assert_refused(view.tensor_map(tile, options), &[cause]);
    }
    assert_refused(buffer.view([2; 6])?.tensor_map([4; 6], plain()), &["not 6"]);
    let wide = buffer.region(..)?.cast::<[u32; 4]>()?;
    assert_refused(
        wide.view([16])?.tensor_map([1], plain()),
        &["[u32; 4] has 16"],
    );
    Ok(())
}

fn an_old_driver_is_told_the_release_that_it_needs() -> TestResult {
    if driver_is_at_least(12, 0) {
        skip!("needs a driver before 12.0");
    }
    let buffer = Gpu::primary()?.stream.zeroed::<u32>(8)?;
    let refused = buffer.view(TILE)?.tensor_map(TILE, plain());
    assert!(matches!(refused, Err(Error::Unsupported { .. })));
    assert_refused(refused, &["a tensor map needs a CUDA 12.0 driver"]);
    Ok(())
}

fn an_old_gpu_is_told_the_capability_that_it_needs() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("needs CUDA 12.0");
    }
    let buffer = Gpu::primary()?.stream.zeroed::<u32>(8)?;
    assert_refused(
        buffer.view(TILE)?.tensor_map(TILE, plain()),
        &["capability 9.0 and this GPU has 8.0"],
    );
    Ok(())
}

fn a_small_map_stays_in_its_memory_on_capability_10() -> TestResult {
    tiles_move_between_parts_of_buffers()
}

/// What counts is how much lies behind the address, and not the size of the buffer.
fn a_small_map_stays_in_its_memory_on_capability_12() -> TestResult {
    let (Gpu { stream, .. }, kernel) = set_up()?;
    let shape = [256, 256];
    // The source comes last, so that nothing lies behind it.
    let (mut out, source) = (
        stream.zeroed::<u32>(1 << 16)?,
        stream.upload(&vec![7u32; 1 << 16])?,
    );
    let from = source
        .view(shape)?
        .slice((254.., ..))?
        .tensor_map(TILE, plain())?;
    let mut to = out.view_mut(shape)?.tensor_map(TILE, plain())?;
    // SAFETY: the maps are as described.
    unsafe { copy_tiles((&stream, &kernel), (&mut to, &from), TILE, TILE) }?;
    assert_eq!(stream.download(out.region(..5)?)?, [7, 7, 7, 7, 0]);
    Ok(())
}

fn an_axis_has_at_most_2_to_the_31_elements() -> TestResult {
    let buffer = set_up()?.0.stream.zeroed::<u32>(4)?;
    let map = |rows| {
        buffer
            .view(Layout::strided([rows, 4], [0, 1]))?
            .tensor_map(TILE, plain())
    };
    assert_refused(map((1 << 31) + 1), &["1 to 2^31 elements"]);
    Ok(())
}
