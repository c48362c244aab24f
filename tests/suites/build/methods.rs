//! What generated methods take, and what their kernels then get.

use super::kernels;
use cuda_safe::typed::Vouched;
use cuda_safe::{
    Arg, DeviceBuffer, Indirect, LaunchConfig, Partial, TensorMapOptions, TextureOptions, View,
};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};

tests![
    a_count_gives_a_thread_for_each_element,
    a_shape_gives_one_thread_for_each_element_in_blocks_that_suit_the_kernel,
    each_scalar_arrives_with_its_value,
    vectors_and_views_arrive_with_their_elements,
    none_is_a_null_pointer_with_no_elements,
    templates_overloads_and_keywords_get_methods,
    a_declared_block_comes_with_its_shared_memory,
    textures_and_surfaces_arrive_as_their_wrappers,
    a_tensor_map_arrives,
    vouched_parts_and_tables_are_passed,
    methods_are_ordered_between_streams_and_in_graphs,
    a_plain_launch_gives_a_span_as_a_pair,
    only_kernels_that_cannot_be_checked_are_unsafe.any_release(),
];

fn one() -> LaunchConfig {
    LaunchConfig::new(1, 1)
}

fn a_count_gives_a_thread_for_each_element() -> TestResult {
    let (stream, kernels) = kernels()?;
    for len in [0, 1, 1025] {
        // No literal has a suffix.
        let (x, mut y) = (
            stream.upload(&vec![3.0; len])?,
            stream.upload(&vec![1.0; len + 1])?,
        );
        kernels.axpy(&stream, len, y.region_mut(..len)?, &x, 2.0)?;
        assert_eq!(stream.download(&y)?, [vec![7.0; len], vec![1.0]].concat());
    }
    Ok(())
}

fn a_shape_gives_one_thread_for_each_element_in_blocks_that_suit_the_kernel() -> TestResult {
    let (stream, kernels) = kernels()?;
    let mut x = stream.zeroed(9 * 33)?;
    kernels.bump_rows(&stream, [9, 33], x.view_mut([9, 33])?)?;
    assert_eq!(stream.download(&x)?, [1; 9 * 33]);
    kernels.bump_in_small_blocks(&stream, [9, 33], x.view_mut([9, 33])?)?;
    assert_eq!(stream.download(&x)?, [2; 9 * 33]);
    Ok(())
}

fn each_scalar_arrives_with_its_value() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (mut out, half) = (stream.zeroed(7)?, half::f16::from_f32(0.5));
    kernels.scalars(
        &stream,
        one(),
        &mut out,
        true,
        -2,
        3usize << 32,
        4u64,
        1,
        half,
        [0.0, 0.0, 6.0],
    )?;
    assert_eq!(
        stream.download(&out)?,
        [1.0, -2.0, 12884901888.0, 4.0, 1.0, 0.5, 6.0]
    );
    Ok(())
}

fn vectors_and_views_arrive_with_their_elements() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (vectors, mut sums) = (
        stream.upload(&[[1.0, 2.0, 3.0, 4.0], [5.0; 4]])?,
        stream.zeroed(2)?,
    );
    kernels.sum_lanes(&stream, 2, &mut sums, &vectors)?;
    assert_eq!(stream.download(&sums)?, [10.0, 20.0]);

    let (matrix, mut out) = (
        stream.upload(&Vec::from_iter(0..9 * 33))?,
        stream.zeroed(9 * 33)?,
    );
    let expected = Vec::from_iter((0..9 * 33).map(|at| at % 9 * 33 + at / 9));
    kernels.transpose(
        &stream,
        [33, 9],
        out.view_mut([33, 9])?,
        matrix.view([9, 33])?,
    )?;
    assert_eq!(stream.download(&out)?, expected);
    let column = cuda_safe::DynView::from(matrix.view([9, 33])?.slice((.., 1..2))?);
    kernels.flatten(&stream, [9], out.region_mut(..9)?, column)?;
    assert_eq!(stream.download(out.region(..3)?)?, [1, 34, 67]);
    Ok(())
}

fn none_is_a_null_pointer_with_no_elements() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (six, mut lengths, mut out) = (
        stream.upload(&[4; 6])?,
        stream.zeroed(2)?,
        stream.zeroed(1)?,
    );
    kernels.lengths(
        &stream,
        one(),
        &mut lengths,
        Some(&six),
        Some(six.view([2, 3])?),
    )?;
    assert_eq!(stream.download(&lengths)?, [6usize, 3]);
    kernels.lengths(
        &stream,
        one(),
        &mut lengths,
        None::<&DeviceBuffer<_>>,
        None::<View<_, 2>>,
    )?;
    assert_eq!(stream.download(&lengths)?, [0, 0]);
    let scalar = cuda_safe::DynView::from(six.region(..1)?.view([0usize; 0])?);
    for (maybe, expected) in [(Some(scalar), 1), (None, 0)] {
        kernels.count(&stream, one(), &mut lengths, maybe)?;
        assert_eq!(stream.download(&lengths)?[0], expected);
    }
    for (maybe, expected) in [(Some(&six), 4), (None, -1)] {
        // SAFETY: the kernel uses the first element of each, and tests for null.
        unsafe { kernels.pointers(&stream, one(), &mut out, maybe) }?;
        assert_eq!(stream.download(&out)?, [expected]);
    }
    Ok(())
}

fn templates_overloads_and_keywords_get_methods() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (mut floats, mut ints) = (stream.zeroed(1)?, stream.zeroed(3)?);
    kernels.fill_float_2(&stream, 1, &mut floats)?;
    kernels.names_twice_float(&stream, one(), &mut floats)?;
    kernels.fill_int_3(&stream, 3, &mut ints)?;
    kernels.names_twice_int(&stream, one(), &mut ints)?;
    kernels.r#match(&stream, one(), ints.region_mut(1..)?, 7, 10, 0)?;
    let last = ints.region_mut(2..)?;
    kernels.load_(
        &stream,
        one(),
        last,
        1,
        2,
        3,
        4,
        5,
        6,
        7,
        8,
        9,
        10,
        11,
        12,
        13,
        14,
        15,
        16,
    )?;
    assert_eq!(
        (stream.download(&floats)?, stream.download(&ints)?),
        (vec![4.0], vec![6, 17, 136])
    );
    Ok(())
}

fn a_declared_block_comes_with_its_shared_memory() -> TestResult {
    let (stream, kernels) = kernels()?;
    let mut x = stream.upload(&Vec::from_iter(0..16))?;
    kernels.reverse(&stream, 16, &mut x)?;
    kernels.reverse(&stream, LaunchConfig::new(1, 8).shared_memory(32), &mut x)?;
    assert_eq!(
        stream.download(&x)?,
        Vec::from_iter((0..8).chain((8..16).rev()))
    );
    Ok(())
}

fn textures_and_surfaces_arrive_as_their_wrappers() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (mut from, mut to) = (
        stream.zeroed_array::<f32, 2>([1, 2])?,
        stream.zeroed_array::<f32, 2>([1, 2])?,
    );
    stream.copy(&mut from, &[3.0, 4.0])?;
    let (texture, mut surface) = (from.texture(TextureOptions::new())?, to.surface()?);
    kernels.copy_image(&stream, LaunchConfig::new(1, 2), &mut surface, &texture)?;
    assert_eq!(stream.download(&to)?, [3.0, 4.0]);
    let of_itself = kernels.copy_image(
        &stream,
        one(),
        &mut surface,
        &to.texture(TextureOptions::new())?,
    );
    super::assert_has(&super::refusal(of_itself), "overlap");
    Ok(())
}

fn a_tensor_map_arrives() -> TestResult {
    let (stream, kernels) = kernels()?;
    if !driver_is_at_least(12, 0) || stream.context().device().compute_capability()? < (9, 0) {
        skip!("needs tensor maps");
    }
    let (data, mut out) = (stream.zeroed::<f32>(16 * 16)?, stream.zeroed(1)?);
    let map = data
        .view([16, 16])?
        .tensor_map([4, 4], TensorMapOptions::new())?;
    // SAFETY: the kernel only looks at the map's own bytes.
    unsafe { kernels.mapped(&stream, one(), &mut out, &map) }?;
    assert_eq!(stream.download(&out)?, [1]);
    Ok(())
}

fn vouched_parts_and_tables_are_passed() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (mut all, mut target) = (stream.zeroed::<i32>(4)?, stream.zeroed::<i32>(1)?);
    // SAFETY: the kernel writes just the element with the index that it is given.
    let part = unsafe { Vouched::new(Partial::new(&mut all).writes(Some(3..4))?) };
    kernels.poke(&stream, one(), part, 3)?;
    assert_eq!(stream.download(&all)?, [0, 0, 0, 1]);

    let table = stream.upload(&[target.as_raw()])?;
    // SAFETY: the kernel writes the first element at the table's first address.
    unsafe {
        kernels.through_table(
            &stream,
            one(),
            Vouched::new((&table, Indirect(&mut target))),
        )
    }?;
    assert_eq!(stream.context().new_stream()?.download(&target)?, [5]);
    Ok(())
}

fn methods_are_ordered_between_streams_and_in_graphs() -> TestResult {
    let (stream, kernels) = kernels()?;
    let other = stream.context().new_stream()?;
    let (mut x, mut y) = (stream.zeroed(64)?, stream.zeroed(64)?);
    let (graph, ()) = other.capture(|_| kernels.axpy(&other, 64, &mut y, &x, 1.0))?;
    kernels.fill_float_2(&stream, 64, &mut x)?;
    other.replay(&graph)?;
    kernels.axpy(&stream, 64, &mut x, &y, 3.0)?;
    assert_eq!(other.download(&x)?, [8.0; 64]);
    Ok(())
}

fn a_plain_launch_gives_a_span_as_a_pair() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (x, mut y) = (stream.upload(&[3.0f32])?, stream.zeroed::<f32>(1)?);
    let spans = (Arg((&mut y, 1usize)), Arg((&x, x.len())), 2.0f32);
    // SAFETY: no variable is written, and each span has its buffer's length.
    unsafe { stream.launch(&kernels.module().function("axpy")?, one(), spans) }?;
    assert_eq!(stream.download(&y)?, [6.0]);
    Ok(())
}

fn only_kernels_that_cannot_be_checked_are_unsafe() -> TestResult {
    let text = include_str!("generated/kinds.rs");
    let methods = text.split("pub unsafe fn ").skip(3);
    let names = Vec::from_iter(methods.filter_map(|rest| rest.split('(').next()));
    let expected = [
        "mapped",
        "masked",
        "pointers",
        "raw_handle",
        "through_table",
        "tuned",
        "undeclared_block",
    ];
    assert_eq!(names, expected);
    super::assert_has(text, "the kernel `unmapped` has no method");
    Ok(())
}
