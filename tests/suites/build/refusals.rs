//! What safe code can give a method that would break the promise made at loading.

use super::{assert_has, kernels, refusal};
use cuda_safe::{Error, LaunchConfig, Result, View};
use cuda_safe_tests::{TestResult, is_simulated, tests};

tests![
    a_written_argument_must_not_overlap_another,
    a_declared_block_is_the_only_one,
    a_shape_must_not_have_an_axis_that_the_kernel_ignores,
    elements_must_be_aligned_as_in_the_kernel,
    a_view_of_the_hosts_memory_is_refused,
    writing_past_a_span_stops_the_kernel.faults(),
    a_negative_index_stops_the_kernel.faults(),
    reading_past_one_axis_of_a_view_stops_the_kernel.faults(),
];

fn a_written_argument_must_not_overlap_another() -> TestResult {
    let (stream, kernels) = kernels()?;
    let all = stream.upload(&[1.0f32; 4])?.into_shared();
    let overlapping = kernels.axpy(&stream, 2, &mut all.slice(..2)?, &all.slice(1..3)?, 1.0);
    assert_has(
        &refusal(overlapping),
        "arguments 0 and 1 of axpy, counting from 0, overlap",
    );
    kernels.axpy(&stream, 2, &mut all.slice(..2)?, &all.slice(2..)?, 1.0)?;
    assert_eq!(stream.download(&all)?, [2.0, 2.0, 1.0, 1.0]);

    let mut square = stream.zeroed::<i32>(4)?.into_shared();
    let (clone, mut lengths) = (square.clone(), stream.zeroed(2)?);
    assert_has(
        &refusal(kernels.flatten(
            &stream,
            4,
            &mut square,
            cuda_safe::DynView::from(clone.view([4])?),
        )),
        "overlap",
    );
    // Two that are only read may.
    kernels.lengths(&stream, 1, &mut lengths, &square, clone.view([2, 2])?)?;
    let cell = square.view_mut([2, 2])?.into_cell()?;
    assert_has(
        &refusal(kernels.transpose(&stream, [2, 2], cell, cell)),
        "overlap",
    );
    Ok(())
}

fn a_declared_block_is_the_only_one() -> TestResult {
    let (stream, kernels) = kernels()?;
    let mut x = stream.upload(&[1, 2, 3, 4, 5, 6, 7, 8])?;
    for (block, bytes) in [([16, 1], 32), ([4, 2], 32), ([8, 1], 0), ([8, 1], 28)] {
        let config = LaunchConfig::new(1, block).shared_memory(bytes);
        assert_has(
            &refusal(kernels.reverse(&stream, config, &mut x)),
            "only in blocks of [8, 1, 1] with 32 bytes",
        );
    }
    assert_eq!(stream.download(&x)?[0], 1);
    Ok(())
}

fn a_shape_must_not_have_an_axis_that_the_kernel_ignores() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (x, mut y) = (stream.upload(&[1.0; 6])?, stream.zeroed(6)?);
    assert_has(
        &refusal(kernels.axpy(&stream, [2, 3], &mut y, &x, 1.0)),
        "never reads blockIdx.y",
    );
    assert_has(
        &refusal(kernels.axpy(&stream, [2, 1, 3], &mut y, &x, 1.0)),
        "never reads blockIdx.z",
    );
    kernels.axpy(&stream, [1, 6], &mut y, &x, 1.0)?;
    assert_eq!(stream.download(&y)?, [1.0; 6]);
    Ok(())
}

fn elements_must_be_aligned_as_in_the_kernel() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (floats, mut sums) = (stream.zeroed::<f32>(5)?, stream.zeroed(1)?);
    let shifted = kernels.sum_lanes(&stream, 1, &mut sums, floats.region(1..)?.cast()?);
    assert_has(&refusal(shifted), "`vectors` aligned to 16 bytes");
    Ok(stream.synchronize()?)
}

fn a_view_of_the_hosts_memory_is_refused() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (on_the_host, mut out) = (View::from_slice(&[1], [1, 1])?, stream.zeroed(1)?);
    assert_has(
        &refusal(kernels.peek(&stream, 1, &mut out, on_the_host, 0, 0)),
        "host memory",
    );
    Ok(())
}

/// Only the simulator can say which index it was.
fn assert_stopped(outcome: Result<()>, cause: &str) {
    assert!(matches!(outcome, Err(Error::Fault { .. })), "{outcome:?}");
    if is_simulated() {
        assert_has(&refusal(outcome), cause);
    }
}

/// The element that the index leads to exists, so nothing but the check can stop the kernel.
fn poke(index: i64) -> TestResult {
    let (stream, kernels) = kernels()?;
    let mut all = stream.zeroed(8)?;
    let launched = kernels.poke(
        &stream,
        LaunchConfig::new(1, 1),
        all.region_mut(1..4)?,
        index,
    );
    let cause = format!(
        "index {index} is out of bounds for length 3, in block [0, 0, 0], thread [0, 0, 0]"
    );
    assert_stopped(launched.and_then(|()| stream.synchronize()), &cause);
    Ok(())
}

fn writing_past_a_span_stops_the_kernel() -> TestResult {
    poke(3)
}

fn a_negative_index_stops_the_kernel() -> TestResult {
    poke(-1)
}

fn reading_past_one_axis_of_a_view_stops_the_kernel() -> TestResult {
    let (stream, kernels) = kernels()?;
    let (all, mut out, one) = (
        stream.upload(&[1, 2, 3, 4, 5, 6])?,
        stream.zeroed(1)?,
        LaunchConfig::new(1, 1),
    );
    kernels.peek(&stream, one, &mut out, all.view([3, 2])?, 2, 1)?;
    assert_eq!(stream.download(&out)?, [6]);
    let launched = kernels.peek(&stream, one, &mut out, all.view([3, 2])?, 0, 2);
    assert_stopped(
        launched.and_then(|()| stream.synchronize()),
        "index 2 is out of bounds for length 2",
    );
    Ok(())
}
