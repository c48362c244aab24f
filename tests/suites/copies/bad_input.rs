//! Bad input is refused with its numbers, before anything is queued.

use super::support::assert_calls;
use crate::common::{Gpu, assert_refused, attribute_calls, graph_of};
use cuda_safe::{Error, Layout, View, ViewMut};
use cuda_safe_tests::{TestResult, tests};
use std::ops::Range;

tests![
    shapes_must_match,
    ranges_and_layouts_must_fit,
    sizes_that_overflow_are_refused,
    a_mutable_view_cannot_overlap_itself,
    overlap_is_exact_for_ranges_and_for_boxes_of_one_shape,
    zero_elements_is_success_with_no_work,
    host_slices_and_blocking_calls_are_refused_in_a_capture,
];

fn shapes_must_match() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (stream.zeroed::<u32>(24)?, stream.zeroed::<u32>(24)?);
    assert_calls(&[], || {
        let outcome = stream.copy(dst.view_mut([3, 4, 1])?, src.view([3, 4, 2])?);
        assert!(matches!(outcome, Err(Error::ShapeMismatch { .. })));
        assert_refused(
            outcome,
            &["cannot copy shape [3, 4, 2] into shape [3, 4, 1]"],
        );
        assert_refused(
            stream.copy(dst.view_mut([4, 6])?, src.view([6, 4])?),
            &["[6, 4]", "[4, 6]"],
        );
        assert_refused(
            stream.copy(dst.view_mut([4, 6])?, src.view([1, 4, 6])?),
            &["[1, 4, 6]"],
        );
        assert_refused(
            stream.copy(&mut dst, src.view([5, 4])?),
            &["[5, 4]", "[24]"],
        );
        assert_refused(
            stream.copy(dst.view_mut([0, 2])?, src.view([2, 0])?),
            &["[2, 0]", "[0, 2]"],
        );
        assert_refused(dst.region_mut(1..)?.copy_from(&src), &["[24]", "[23]"]);
        // Elements of different sizes do not compile, so they meet through a cast.
        assert_refused(
            src.region(..3)?.cast::<u64>(),
            &["12 bytes", "8-byte elements"],
        );
        assert_refused(src.region(1..3)?.cast::<u64>(), &["not aligned to 8"]);
        Ok(())
    })
}

fn ranges_and_layouts_must_fit() -> TestResult {
    let buffer = Gpu::primary()?.stream.zeroed::<u16>(24)?;
    let view = buffer.view([4, 6])?;
    assert_refused(buffer.region(20..25), &["20..25", "24"]);
    assert_refused(buffer.region(Range { start: 5, end: 3 }), &["5..3"]);
    assert_refused(
        buffer.region(..=usize::MAX),
        &["0..18446744073709551616", "24"],
    );
    assert_refused(buffer.region(..)?.split_at(25), &["25", "24"]);
    assert_refused(buffer.view([5, 5]), &["[5, 5]", "needs 25", "has 24"]);
    assert_refused(
        buffer.view(Layout::pitched([4, 4], 7)),
        &["[7, 1]", "needs 25"],
    );
    assert_refused(
        buffer.view(Layout::pitched([2, 6], 5)),
        &["pitch of 5", "width of 6"],
    );
    assert_refused(
        View::from_slice(&[0u8; 3], Layout::fortran([2, 2])),
        &["needs 4", "has 3"],
    );
    assert_refused(view.slice((.., 2..7)), &["2..7", "axis 1", "[4, 6]"]);
    assert_refused(view.split_at(2, 0), &["no axis 2"]);
    assert_refused(view.split_at(0, 5), &["0..5", "length of 4"]);
    assert_refused(view.step_by([1, 0]), &["[1, 0]", "at least 1"]);
    assert_refused(view.permute([1, 1]), &["[1, 1]", "once"]);
    assert_refused(view.permute([0, 2]), &["[0, 2]", "once"]);
    Ok(())
}

fn sizes_that_overflow_are_refused() -> TestResult {
    const MAX: usize = usize::MAX;
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.upload(&[1u32, 2, 3, 4])?;
    for layout in [
        Layout::from([1 << 32, 1 << 32]),
        Layout::from([MAX, MAX]),
        Layout::fortran([MAX / 4 + 2, 1]),
        Layout::pitched([2, 1], MAX),
        Layout::strided([2, 2], [MAX, 2]),
        Layout::strided([3, 1], [1 << 63, 1]),
        Layout::strided([2, 1], [1 << 62, 1]),
        Layout::strided([1 << 40, 1 << 40], [0, 0]),
    ] {
        assert_refused(buffer.view(layout), &["overflows"]);
        assert_refused(buffer.view_mut(layout), &["overflows"]);
    }
    assert_refused(stream.zeroed_pitched::<u32, 2>([2, MAX]), &["overflows"]);

    // A stride or a step that is never taken may be anything.
    let row = buffer.view(Layout::strided([1, 4], [MAX, 1]))?;
    assert_eq!(stream.download(row.slice((.., 1..))?)?, [2, 3, 4]);
    assert_eq!(stream.download(row.step_by([MAX, MAX])?)?, [1]);
    assert_eq!(stream.download(row.slice((1.., ..))?)?, []);
    let endless = buffer.view(Layout::strided([1 << 60], [0]))?;
    assert!(matches!(
        stream.download(endless),
        Err(Error::OutOfMemory { .. })
    ));
    assert!(matches!(
        stream.upload(endless),
        Err(Error::OutOfMemory { .. })
    ));
    Ok(())
}

fn a_mutable_view_cannot_overlap_itself() -> TestResult {
    let (mut buffer, mut host) = (Gpu::primary()?.stream.zeroed::<u8>(64)?, [0u8; 64]);
    for strides in [[0, 1], [1, 0], [1, 1], [3, 1], [2, 3]] {
        let (layout, numbers) = (Layout::strided([4, 4], strides), format!("{strides:?}"));
        assert_refused(
            buffer.view_mut(layout),
            &["overlap itself", "[4, 4]", &numbers],
        );
        assert_refused(
            ViewMut::from_slice(&mut host, layout),
            &["overlap itself", &numbers],
        );
        buffer.view(layout)?;
    }
    Ok(())
}

fn overlap_is_exact_for_ranges_and_for_boxes_of_one_shape() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (mut buffer, mut host) = (
        stream.zeroed::<u32>(64)?,
        stream.context().zeroed_pinned(64)?,
    );
    let line = buffer.view_mut([64])?.into_cell()?;
    assert_calls(&[], || {
        let outcome = stream.copy(line.slice(2..6)?, line.slice(5..9)?);
        assert_refused(
            outcome,
            &["destination (bytes 8..24)", "source (bytes 20..36)"],
        );
        assert_refused(
            stream.copy_with(line, line, attribute_calls()),
            &["overlaps"],
        );
        TestResult::Ok(())
    })?;
    stream.copy(line.slice(2..6)?, line.slice(6..10)?)?;

    for cube in [buffer.view_mut([4; 3])?, host.view_mut([4; 3])?] {
        let cube = cube.into_cell()?;
        let corner = |(z, y, x)| cube.slice((z..z + 2, y..y + 3, x..x + 1));
        for to in ndarray::indices((3, 2, 4)) {
            for from in ndarray::indices((3, 2, 4)) {
                let meet = to.0.abs_diff(from.0) < 2 && to.2 == from.2;
                let outcome = stream.copy_engine(corner(to)?, corner(from)?, None);
                assert_eq!(
                    matches!(outcome, Err(Error::Overlap(_))),
                    meet,
                    "{to:?} {from:?}"
                );
            }
        }
        assert_refused(stream.copy(cube, cube.permute([2, 1, 0])?), &["overlaps"]);
    }
    Ok(())
}

fn zero_elements_is_success_with_no_work() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let (mut buffer, mut array) = (stream.zeroed::<u32>(8)?, stream.zeroed_array([2, 2])?);
    assert_calls(&[], || {
        let (mut empty, pinned) = (stream.zeroed::<u32>(0)?, context.zeroed_pinned(0)?);
        let mut pitched = stream.zeroed_pitched::<u32, 2>([0, 5])?;
        stream.copy(&mut empty, &pinned)?;
        stream.copy(&mut pitched, &empty)?;
        stream.copy_with(
            array.region_mut((.., 2..))?,
            buffer.view([2, 0])?,
            attribute_calls(),
        )?;
        stream.fill(array.region_mut((..0, ..))?, 1)?;
        stream.fill(&mut empty, 1)?;
        buffer.view_mut([0, usize::MAX])?.fill(1)?;
        buffer.region_mut(8..)?.copy_from(&[])?;
        assert_eq!(stream.download(&stream.upload(&empty)?)?, []);
        Ok(())
    })
}

fn host_slices_and_blocking_calls_are_refused_in_a_capture() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (stream.upload(&[1, 2])?, stream.zeroed::<u32>(2)?);
    let mut array = stream.zeroed_array::<u32, 1>([2])?;
    let graph = graph_of(&stream, |stream| {
        assert_calls(&[], || {
            assert_refused(
                stream.copy(&mut dst, &[3, 4]),
                &["host slice", "PinnedBuffer"],
            );
            assert_refused(stream.download(&src), &["host slice"]);
            assert_refused(stream.fill(&mut [0, 0], 1), &["capture"]);
            assert_refused(stream.fill(&mut array, 1), &["captured"]);
            assert_refused(dst.region_mut(..)?.copy_from(&src), &["capture"]);
            assert_refused(dst.region_mut(..)?.fill(1), &["capture"]);
            cuda_safe::Result::Ok(())
        })?;
        stream.copy(&mut dst, &src)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&dst)?, [1, 2]);
    Ok(())
}
