//! Plain copies and fills.

use std::ptr::null_mut;

use cuda_safe_tests::{TestResult, tests};

use super::support::*;

tests![
    zero_bytes_are_refused_or_null,
    empty_box_is_a_success,
    odd_pitches_leave_the_gaps_alone,
    tall_and_deep_boxes_are_accepted,
    pitch_above_the_limit_is_refused.sim_only(),
    pitch_below_the_width_is_refused,
    pitched_fill_leaves_the_gaps_alone,
    pageable_source_is_read_by_the_call.isolated(),
    pinned_source_is_read_later.isolated(),
    blocking_upload_may_return_before_the_bytes_arrive.sim_only(),
    offsets_past_4_gib_are_right.sim_only(),
    fresh_memory_is_not_zero.sim_only(),
];

fn zero_bytes_are_refused_or_null() -> TestResult {
    let (_gpu, mut address) = (Gpu::new()?, 1);
    call!(cuMemAlloc_v2(&mut 0, 0) => CUDA_ERROR_INVALID_VALUE);
    call!(cuMemAllocAsync(&mut address, 0, null_mut()));
    assert_eq!(address, 0);
    Ok(())
}

fn empty_box_is_a_success() -> TestResult {
    let (_gpu, to, from) = (Gpu::new()?, upload(&[1])?, upload(&[2])?);
    for extent in [[0, 1, 1], [4, 0, 1], [4, 1, 0]] {
        call!(cuMemcpy3DAsync_v2(
            &boxed((to, 4, 1), (from, 4, 1), extent),
            null_mut()
        ));
    }
    assert_eq!(read(to, 1, null_mut())?, [1]);
    Ok(())
}

fn odd_pitches_leave_the_gaps_alone() -> TestResult {
    let words: Vec<u32> = (1..=32).map(|index| index * 0x0102_0305).collect();
    let bytes =
        |words: &[u32]| -> Vec<u8> { words.iter().flat_map(|word| word.to_ne_bytes()).collect() };
    let (_gpu, to, from) = (Gpu::new()?, upload(&[0; 32])?, upload(&words)?);
    call!(cuMemcpy3D_v2(&boxed(
        (to + 1, 7, 4),
        (from + 2, 11, 3),
        [5, 2, 3]
    )));

    let (source, mut expected) = (bytes(&words), [0; 128]);
    for (y, z) in (0..6).map(|row| (row % 2, row / 2)) {
        expected[1 + 7 * (y + 4 * z)..][..5].copy_from_slice(&source[2 + 11 * (y + 3 * z)..][..5]);
    }
    assert_eq!(bytes(&read(to, 32, null_mut())?), expected);
    Ok(())
}

fn tall_and_deep_boxes_are_accepted() -> TestResult {
    let (_gpu, stream) = (Gpu::new()?, stream()?);
    let words: Vec<u32> = (0..1 << 20).collect();
    let from = upload(&words)?;
    for [height, depth] in [[1 << 20, 1], [1, 100_000]] {
        let to = alloc(height * depth)?;
        call!(cuMemcpy3DAsync_v2(
            &boxed((to, 4, height), (from, 4, height), [4, height, depth]),
            stream
        ));
        assert!(read(to, height * depth, stream)? == words[..height * depth]);
    }
    Ok(())
}

/// The header calls this an error, though the real driver lets it pass.
fn pitch_above_the_limit_is_refused() -> TestResult {
    let (_gpu, to, from) = (Gpu::new()?, alloc(2)?, alloc(1 << 30)?);
    call!(cuMemcpy3D_v2(&boxed((to, 4, 2), (from, 3 << 30, 2), [4, 2, 1])) => CUDA_ERROR_INVALID_VALUE);
    call!(cuMemcpy3D_v2(&boxed(
        (to, 4, 2),
        (from, i32::MAX as usize, 2),
        [4, 2, 1]
    )));
    Ok(())
}

fn pitch_below_the_width_is_refused() -> TestResult {
    let (_gpu, to, from) = (Gpu::new()?, alloc(8)?, alloc(8)?);
    call!(cuMemcpy3D_v2(&boxed((to, 8, 2), (from, 4, 2), [8, 2, 1])) => CUDA_ERROR_INVALID_VALUE);
    Ok(())
}

fn pitched_fill_leaves_the_gaps_alone() -> TestResult {
    let (_gpu, address) = (Gpu::new()?, upload(&[0; 4])?);
    call!(cuMemsetD2D16Async(address + 2, 8, 0x1234, 2, 2, null_mut()));
    assert_eq!(
        read(address, 4, null_mut())?,
        [0x1234_0000, 0x1234, 0x1234_0000, 0x1234]
    );
    Ok(())
}

/// Uploads behind a kernel, overwrites the source at once, and returns what arrived.
fn upload_and_overwrite(gpu: &Gpu, source: &mut [u32]) -> TestResult<Vec<u32>> {
    let (stream, to) = (stream()?, alloc(source.len())?);
    gpu.occupy(stream)?;
    call!(cuMemcpyHtoDAsync_v2(
        to,
        source.as_ptr().cast(),
        size_of_val(source),
        stream
    ));
    source.fill(2);
    read(to, source.len(), stream)
}

fn pageable_source_is_read_by_the_call() -> TestResult {
    assert_eq!(upload_and_overwrite(&Gpu::new()?, &mut [1; 64])?, [1; 64]);
    Ok(())
}

fn pinned_source_is_read_later() -> TestResult {
    let gpu = Gpu::new()?;
    assert_eq!(
        upload_and_overwrite(&gpu, pinned(&[1; 1 << 16])?)?,
        [2; 1 << 16]
    );
    Ok(())
}

fn blocking_upload_may_return_before_the_bytes_arrive() -> TestResult {
    let (_gpu, address) = (Gpu::new()?, alloc(1)?);
    call!(cuMemcpyHtoD_v2(address, [1_u32].as_ptr().cast(), 4));
    assert_ne!(read(address, 1, stream()?)?, [1]);
    expect_fault("race");
    Ok(())
}

fn offsets_past_4_gib_are_right() -> TestResult {
    let (_gpu, address) = (Gpu::new()?, alloc(5 << 28)?);
    fill(address, 8, 5 << 28, null_mut())?;
    write(address + (4 << 30), &[1])?;
    assert_eq!(read(address + (4 << 30) - 4, 3, null_mut())?, [8, 1, 8]);
    assert_eq!(read(address, 1, null_mut())?, [8]);
    Ok(())
}

fn fresh_memory_is_not_zero() -> TestResult {
    let (_gpu, stream) = (Gpu::new()?, stream()?);
    let used = get!(cuMemAllocAsync(4, stream));
    fill(used, 0, 1, stream)?;
    call!(cuMemFreeAsync(used, stream));
    let reused = get!(cuMemAllocAsync(4, stream));
    assert_eq!(used, reused);
    for address in [reused, alloc(1)?] {
        assert!(f32::from_bits(read(address, 1, stream)?[0]).is_nan());
    }
    call!(cuMemFreeAsync(reused, stream));
    Ok(())
}
