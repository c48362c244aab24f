//! Batches and copies with attributes.

use std::ptr::null_mut;

use cuda_safe_tests::{TestResult, driver_version, tests};
use cuda_sys::*;

use super::support::*;

tests![
    each_release_has_its_own_symbols,
    legacy_stream_is_refused_and_the_per_thread_one_is_not,
    refusal_in_a_capture_leaves_it_usable,
    zero_extent_is_refused,
    flat_batch_copies_each_member,
    small_pageable_source_is_read_during_the_call.isolated(),
    large_pageable_source_is_read_after_the_call.isolated(),
    large_pageable_source_is_read_at_once_on_an_idle_stream,
    pinned_source_makes_the_call_block.isolated(),
    any_order_races_with_an_unfinished_writer.sim_only(),
    members_of_a_batch_race_with_each_other.sim_only(),
];

const DURING_CALL: CUmemcpySrcAccessOrder =
    CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
const ANY: CUmemcpySrcAccessOrder = CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
const SUCCESS: CUresult = CUresult::CUDA_SUCCESS;
const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;

type Call = fn(CUDA_MEMCPY3D_BATCH_OP, CUstream) -> TestResult<CUresult>;

/// The calls of this driver that make one 3D copy with attributes.
fn calls() -> TestResult<Vec<Call>> {
    need(&symbol::cuMemcpy3DBatchAsync)?;
    let mut calls: Vec<Call> = vec![|copy, stream| batch(&mut [copy], stream)];
    if symbol::cuMemcpy3DWithAttributesAsync.is_available() {
        calls.push(|mut copy, stream| {
            Ok(status!(cuMemcpy3DWithAttributesAsync(&mut copy, 0, stream)))
        });
    }
    Ok(calls)
}

fn each_release_has_its_own_symbols() -> TestResult {
    for symbol in [
        &symbol::cuCtxCreate_v2,
        &symbol::cuLaunchKernelEx,
        &symbol::cuCtxGetId,
        &symbol::cuFuncGetParamInfo,
        &symbol::cuEventElapsedTime_v2,
        &symbol::cuMemcpyBatchAsync,
        &symbol::cuMemcpy3DBatchAsync,
        &symbol::cuMemcpyBatchAsync_v2,
        &symbol::cuMemcpy3DBatchAsync_v2,
        &symbol::cuMemcpyWithAttributesAsync,
        &symbol::cuMemcpy3DWithAttributesAsync,
    ] {
        assert_eq!(
            symbol.is_available(),
            symbol.since() <= driver_version(),
            "{}",
            symbol.name()
        );
    }
    Ok(())
}

fn legacy_stream_is_refused_and_the_per_thread_one_is_not() -> TestResult {
    let (_gpu, from) = (Gpu::new()?, upload(&[3])?);
    for call in calls()? {
        let to = alloc(1)?;
        let copy = row(to, from, 1, IN_STREAM_ORDER);
        assert_eq!(call(copy, null_mut())?, INVALID_VALUE);
        assert_eq!(call(copy, CU_STREAM_LEGACY)?, INVALID_VALUE);
        assert_eq!(call(copy, CU_STREAM_PER_THREAD)?, SUCCESS);
        assert_eq!(read(to, 1, CU_STREAM_PER_THREAD)?, [3]);
    }
    Ok(())
}

fn refusal_in_a_capture_leaves_it_usable() -> TestResult {
    let (_gpu, stream, from) = (Gpu::new()?, stream()?, upload(&[3])?);
    for call in calls()? {
        let to = alloc(1)?;
        call!(cuStreamBeginCapture_v2(stream, LOCAL));
        let refusal = call(row(to, from, 1, IN_STREAM_ORDER), stream)?;
        assert_eq!(refusal, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        copy(to, from, 1, stream)?;
        replay_once(stream)?;
        assert_eq!(read(to, 1, stream)?, [3]);
    }
    Ok(())
}

fn zero_extent_is_refused() -> TestResult {
    let (_gpu, stream, to, from) = (Gpu::new()?, stream()?, alloc(1)?, alloc(1)?);
    for call in calls()? {
        assert_eq!(
            call(row(to, from, 0, IN_STREAM_ORDER), stream)?,
            INVALID_VALUE
        );
    }
    Ok(())
}

fn flat_batch_copies_each_member() -> TestResult {
    need(&symbol::cuMemcpyBatchAsync)?;
    let (_gpu, stream, from) = (Gpu::new()?, stream()?, upload(&[1, 2, 3])?);
    let mut attributes = CUmemcpyAttributes {
        srcAccessOrder: IN_STREAM_ORDER,
        ..Default::default()
    };
    let (mut sources, mut sizes) = ([from + 8, from], [4, 8]);
    let (sources, sizes) = (sources.as_mut_ptr(), sizes.as_mut_ptr());
    let to = alloc(3)?;
    call!(cuMemcpyBatchAsync(
        [to, to + 4].as_mut_ptr(),
        sources,
        sizes,
        2,
        &mut attributes,
        &mut 0,
        1,
        &mut 0,
        stream
    ));
    assert_eq!(read(to, 3, stream)?, [3, 1, 2]);
    if symbol::cuMemcpyBatchAsync_v2.is_available() {
        call!(cuMemcpyBatchAsync_v2(
            [to + 8, to].as_mut_ptr(),
            sources,
            sizes,
            2,
            &mut attributes,
            &mut 0,
            1,
            stream
        ));
        assert_eq!(read(to, 3, stream)?, [1, 2, 3]);
    }
    if symbol::cuMemcpyWithAttributesAsync.is_available() {
        call!(cuMemcpyWithAttributesAsync(
            to,
            from + 4,
            8,
            &mut attributes,
            stream
        ));
        assert_eq!(read(to, 3, stream)?, [2, 3, 3]);
    }
    Ok(())
}

/// For each call, whether words written to a pageable source after a `DURING_API_CALL` copy reach the GPU.
fn later_words_arrive(words: usize, is_busy: bool) -> TestResult<Vec<bool>> {
    let (gpu, stream, to) = (Gpu::new()?, stream()?, alloc(words)?);
    let try_with = |call: Call| {
        let mut source = vec![1; words];
        if is_busy {
            gpu.occupy(stream)?;
        }
        assert_eq!(
            call(row(to, address_of(&source), words, DURING_CALL), stream)?,
            SUCCESS
        );
        std::hint::black_box(&mut source).fill(2);
        Ok(read(to, words, stream)?.contains(&2))
    };
    calls()?.into_iter().map(try_with).collect()
}

fn small_pageable_source_is_read_during_the_call() -> TestResult {
    assert!(!later_words_arrive(16 << 10, true)?.contains(&true));
    Ok(())
}

/// The driver breaks its promise here.
fn large_pageable_source_is_read_after_the_call() -> TestResult {
    assert!(!later_words_arrive(256 << 10, true)?.contains(&false));
    Ok(())
}

fn large_pageable_source_is_read_at_once_on_an_idle_stream() -> TestResult {
    assert!(!later_words_arrive(256 << 10, false)?.contains(&true));
    Ok(())
}

fn pinned_source_makes_the_call_block() -> TestResult {
    let (gpu, stream, to) = (Gpu::new()?, stream()?, alloc(256 << 10)?);
    let source = pinned(&vec![1; 256 << 10])?;
    for call in calls()? {
        let end = gpu.occupy(stream)?;
        assert_eq!(
            call(
                row(to, address_of(source), source.len(), DURING_CALL),
                stream
            )?,
            SUCCESS
        );
        call!(cuEventQuery(end));
    }
    Ok(())
}

fn any_order_races_with_an_unfinished_writer() -> TestResult {
    let (_gpu, stream, to, from) = (Gpu::new()?, stream()?, alloc(1)?, alloc(1)?);
    for order in [ANY, DURING_CALL] {
        fill(from, 1, 1, stream)?;
        assert_eq!(batch(&mut [row(to, from, 1, order)], stream)?, SUCCESS);
        expect_fault("race");

        call!(cuStreamSynchronize(stream));
        assert_eq!(batch(&mut [row(to, from, 1, order)], stream)?, SUCCESS);
        expect_no_fault();
    }
    Ok(())
}

fn members_of_a_batch_race_with_each_other() -> TestResult {
    let (_gpu, stream, base) = (Gpu::new()?, stream()?, alloc(3)?);
    let word = |to: u64, from: u64| row(base + 4 * to, base + 4 * from, 1, IN_STREAM_ORDER);
    assert_eq!(batch(&mut [word(1, 0), word(2, 0)], stream)?, SUCCESS);
    expect_no_fault();
    for mut members in [[word(1, 0), word(2, 1)], [word(2, 0), word(2, 1)]] {
        assert_eq!(batch(&mut members, stream)?, SUCCESS);
        expect_fault("race");
    }
    Ok(())
}
