//! Views whose rank is known only at run time.

use crate::common::{Gpu, assert_refused, refusal};
use cuda_safe::{DynLayout, DynView, DynViewMut, Layout};
use cuda_safe_tests::{TestResult, count, rng, tests};
use ndarray::{ArrayD, Axis, Slice};

tests![
    random_cuts_of_any_rank_match_ndarray,
    fixed_and_dynamic_ranks_convert_and_mix,
    bad_layouts_and_cuts_are_refused,
    a_huge_rank_works_and_gives_short_messages.timeout(20),
    a_mutable_view_is_written_without_a_stream,
    elements_of_any_size_are_copied_as_bytes,
];

fn random_cuts_of_any_rank_match_ndarray() -> TestResult {
    let (gpu, mut rng) = (Gpu::primary()?, rng());
    let stream = &gpu.stream;
    for _ in 0..count(150, 1000) {
        let rank = rng.usize(..=9);
        let shape = Vec::from_iter((0..rank).map(|_| rng.usize(1..=if rank > 5 { 2 } else { 4 })));
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| rng.u16(1..)));
        let (source, mut target) = (stream.upload(&values)?, stream.zeroed::<u16>(values.len())?);
        let mut src = source.region(..)?.dyn_view(&shape)?;
        let mut dst = target.region_mut(..)?.dyn_view_mut(&shape)?;
        let model = ArrayD::from_shape_vec(shape.clone(), values)?;
        let mut expected = ArrayD::zeros(shape.clone());
        let (mut from, mut to) = (model.view(), expected.view_mut());

        let mut steps = vec![1; rank];
        for (axis, &len) in shape.iter().enumerate() {
            let start = if rng.bool() { 0 } else { rng.usize(..len) };
            steps[axis] = rng.usize(1..=2);
            (src, dst) = (src.slice(axis, start..)?, dst.split_at(axis, start)?.1);
            let cut = Slice::from(start..).step_by(steps[axis] as isize);
            from.slice_axis_inplace(Axis(axis), cut);
            to.slice_axis_inplace(Axis(axis), cut);
        }
        let mut axes = Vec::from_iter(0..rank);
        rng.shuffle(&mut axes);
        let (src, dst) = (
            src.step_by(&steps)?.permute(&axes)?,
            dst.step_by(&steps)?.permute(&axes)?,
        );
        to.assign(&from);
        let from = from.permuted_axes(axes);
        assert_eq!((src.shape(), src.len()), (from.shape(), from.len()));
        assert_eq!(stream.download(&src)?, Vec::from_iter(from.iter().copied()));
        stream.copy(dst, src)?;
        assert_eq!(stream.download(&target)?, Vec::from_iter(expected));
    }
    Ok(())
}

fn fixed_and_dynamic_ranks_convert_and_mix() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, mut host) = (&gpu.stream, [0u8; 6]);
    let mut matrix = stream.upload(DynView::from_slice(
        &[1u8, 4, 2, 5, 3, 6],
        Layout::fortran([2, 3]),
    )?)?;
    let mut tensor = DynViewMut::from(matrix.view_mut([2, 3])?);
    assert_eq!(
        (tensor.strides(), tensor.context()),
        (&[3, 1][..], Some(&gpu.context))
    );
    stream.fill(tensor.reborrow().slice(1, 2..)?, 9)?;
    stream.copy(
        DynViewMut::from_slice(&mut host, vec![2, 3])?,
        tensor.as_view().with_rank::<2>()?,
    )?;
    assert_eq!(host, [1, 2, 9, 4, 5, 9]);
    assert!(stream.download(tensor.as_view().slice(0, 2..)?)?.is_empty());
    Ok(())
}

fn bad_layouts_and_cuts_are_refused() -> TestResult {
    let mut data = [0u32; 6];
    let view = DynView::from_slice(&data, [2, 3])?;
    assert_refused(view.clone().slice(2, ..), &["no axis 2"]);
    assert_refused(view.clone().slice(1, ..4), &["0..4", "axis 1"]);
    assert_refused(view.clone().permute(&[0, 1, 1]), &["each of the 2 axes"]);
    assert_refused(view.clone().step_by(&[1]), &["2 steps, not 1"]);
    assert_refused(view.clone().step_by(&[1, 0]), &["at least 1"]);
    assert_refused(view.with_rank::<3>(), &["3 axes"]);
    assert_refused(DynView::from_slice(&data, [7]), &["needs 7 elements"]);
    assert_refused(
        DynView::from_slice(&data[..0], &[][..]),
        &["needs 1 elements"],
    );
    assert_refused(DynView::from_slice(&data, [usize::MAX, 2]), &["overflows"]);
    assert_refused(
        DynView::from_slice(&data, Layout::pitched([2, 3], 2)),
        &["pitch"],
    );
    let repeated = DynLayout::strided(&[2, 3], &[0, 1])?;
    assert_eq!(DynView::from_slice(&data, &repeated)?.len(), 6);
    assert_refused(
        DynViewMut::from_slice(&mut data, repeated),
        &["overlap itself"],
    );
    Ok(())
}

fn a_huge_rank_works_and_gives_short_messages() -> TestResult {
    const RANK: usize = 300_000;
    let stream = Gpu::primary()?.stream;
    let (source, mut target) = (stream.upload(&[1, 2])?, stream.zeroed::<i32>(2)?);
    let (mut shape, twos, zeros) = (vec![1; RANK], vec![2; RANK], vec![0; RANK]);
    shape[0] = 2;
    let (region, backwards) = (source.region(..)?, Vec::from_iter((0..RANK).rev()));
    let view = || region.dyn_view(&shape);
    assert_eq!(stream.download(view()?.permute(&backwards)?)?, [1, 2]);
    let broadcast = DynLayout::strided(&shape, &zeros)?;
    for message in [
        refusal(DynLayout::strided(&shape, &[1])),
        refusal(region.dyn_view(&twos)),
        refusal(region.slice(..1)?.dyn_view(&shape)),
        refusal(view()?.slice(0, 3..)),
        refusal(view()?.slice(RANK, ..)),
        refusal(view()?.step_by(&zeros)),
        refusal(view()?.step_by(&[1])),
        refusal(view()?.permute(&zeros)),
        refusal(view()?.with_rank::<2>()),
        refusal(target.region_mut(..)?.dyn_view_mut(broadcast)),
        refusal(stream.copy(target.view_mut([1, 2])?, view()?)),
    ] {
        assert!(message.len() < 500, "{} bytes", message.len());
    }
    Ok(())
}

fn a_mutable_view_is_written_without_a_stream() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed::<u8>(6)?;
    let (mut left, mut right) = buffer
        .region_mut(..)?
        .dyn_view_mut([2, 3])?
        .split_at(1, 1)?;
    left.fill(9)?;
    right.copy_from(&[1, 2, 3, 4])?;
    assert_eq!(stream.download(&buffer)?, [9, 1, 2, 9, 3, 4]);
    Ok(())
}

fn elements_of_any_size_are_copied_as_bytes() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let bytes = Vec::from_iter(0..=u8::MAX);
    let (storage, turned) = (
        stream.upload(&bytes)?,
        DynLayout::strided(&[3, 2], &[1, 4])?,
    );
    for size in [1, 2, 3, 4, 8, 16] {
        let (mut target, spaced) = (
            stream.zeroed::<u8>(12 * size)?,
            DynLayout::strided(&[3, 2], &[4, 2])?,
        );
        let src = storage
            .region(5 * size..)?
            .dyn_view(turned.in_bytes(size))?;
        stream.copy(
            target
                .region_mut(size..)?
                .dyn_view_mut(spaced.in_bytes(size))?,
            src,
        )?;
        let elements =
            [5, 9, 6, 10, 7, 11].map(|at| [&vec![0; size], &bytes[at * size..][..size]].concat());
        assert_eq!(stream.download(&target)?, elements.concat());
    }
    let (all, mut target) = (storage.region(..)?, stream.zeroed::<u8>(24)?);
    let halves = target
        .region_mut(..)?
        .dyn_view_mut(DynLayout::from([3, 2]).in_bytes(2))?;
    assert_refused(
        stream.copy(halves, all.dyn_view(turned.in_bytes(4))?),
        &["[3, 2, 4]"],
    );
    assert_refused(
        all.dyn_view(DynLayout::from([65]).in_bytes(4)),
        &["needs 260"],
    );
    assert_refused(
        all.dyn_view(turned.in_bytes(usize::MAX / 2)),
        &["overflows"],
    );
    assert_refused(
        all.dyn_view(DynLayout::from(Layout::pitched([2, 3], 2)).in_bytes(4)),
        &["width of 3"],
    );
    Ok(())
}
