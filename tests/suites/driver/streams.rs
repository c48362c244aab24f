//! Which calls block, the default streams, events, pools and host functions.

use std::ffi::c_void;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use cuda_safe_tests::{TestResult, tests};
use cuda_sys::*;

use super::support::*;

// Another test's kernel would be held up by, or hold up, one that keeps the GPU busy in the same process.
tests![
    destroying_a_busy_stream_returns_at_once.isolated(),
    freeing_plain_memory_waits_for_kernels.isolated(),
    freeing_pool_memory_does_not_wait.isolated(),
    polling_ends_in_success,
    legacy_stream_is_ordered_with_blocking_streams,
    elapsed_time_needs_two_timed_records,
    pool_keeps_freed_memory_until_trimmed,
    host_function_runs_while_the_host_only_waits,
];

fn destroying_a_busy_stream_returns_at_once() -> TestResult {
    let (gpu, stream) = (Gpu::new()?, stream()?);
    let end = gpu.occupy(stream)?;
    call!(cuStreamDestroy_v2(stream));
    call!(cuEventQuery(end) => CUDA_ERROR_NOT_READY);
    call!(cuEventSynchronize(end));
    Ok(())
}

fn freeing_plain_memory_waits_for_kernels() -> TestResult {
    let (gpu, address) = (Gpu::new()?, alloc(1 << 20)?);
    let end = gpu.occupy(stream()?)?;
    call!(cuMemFree_v2(address));
    call!(cuEventQuery(end));
    Ok(())
}

fn freeing_pool_memory_does_not_wait() -> TestResult {
    let (gpu, address) = (Gpu::new()?, pooled(256)?);
    let end = gpu.occupy(stream()?)?;
    call!(cuMemFree_v2(address));
    call!(cuEventQuery(end) => CUDA_ERROR_NOT_READY);
    Ok(())
}

fn polling_ends_in_success() -> TestResult {
    let (_gpu, stream, address) = (Gpu::new()?, stream()?, alloc(1)?);
    let words = pinned(&[0])?;
    fill(address, 3, 1, stream)?;
    copy(address_of(words), address, 1, stream)?;
    while status!(cuStreamQuery(stream)) == CUresult::CUDA_ERROR_NOT_READY {}
    assert_eq!(words, [3]);
    Ok(())
}

fn legacy_stream_is_ordered_with_blocking_streams() -> TestResult {
    let (_gpu, first, second) = (Gpu::new()?, alloc(1)?, alloc(1)?);
    fill(first, 4, 1, get!(cuStreamCreate(0)))?;
    copy(second, first, 1, CU_STREAM_LEGACY)?;
    assert_eq!(read(second, 1, CU_STREAM_PER_THREAD)?, [4]);
    Ok(())
}

fn elapsed_time_needs_two_timed_records() -> TestResult {
    let (gpu, stream) = (Gpu::new()?, stream()?);
    let start = record(stream)?;
    gpu.launch(c"spin", stream, &[10_000])?;
    let end = record(stream)?;
    let (unrecorded, untimed) = (get!(cuEventCreate(0)), get!(cuEventCreate(2)));
    call!(cuEventRecord(untimed, stream));
    call!(cuStreamSynchronize(stream));
    let milliseconds: f32 = get!(cuEventElapsedTime(start, end));
    assert!(milliseconds > 0.0);
    for event in [unrecorded, untimed] {
        call!(cuEventElapsedTime(&mut 0.0, start, event) => CUDA_ERROR_INVALID_HANDLE);
    }
    Ok(())
}

fn pool_keeps_freed_memory_until_trimmed() -> TestResult {
    use CUmemPool_attribute as Attribute;
    let (_gpu, stream) = (Gpu::new()?, stream()?);
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, 0),
        ..Default::default()
    };
    let (pool, mut keep) = (get!(cuMemPoolCreate(&properties)), u64::MAX);
    call!(cuMemPoolSetAttribute(
        pool,
        Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        (&raw mut keep).cast()
    ));
    let bytes = |attribute| -> TestResult<u64> {
        let mut bytes = 0_u64;
        call!(cuMemPoolGetAttribute(
            pool,
            attribute,
            (&raw mut bytes).cast()
        ));
        Ok(bytes)
    };

    let first: CUdeviceptr = get!(cuMemAllocFromPoolAsync(1 << 20, pool, stream));
    call!(cuMemFreeAsync(first, stream));
    let second: CUdeviceptr = get!(cuMemAllocFromPoolAsync(1 << 20, pool, stream));
    assert_eq!(first, second);
    assert_eq!(bytes(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?, 1 << 20);
    call!(cuMemFreeAsync(second, stream));
    // It takes a synchronization, and a query is none.
    // SAFETY: the stream is alive.
    while unsafe { cuStreamQuery(stream) }? == CUresult::CUDA_ERROR_NOT_READY {}
    call!(cuMemPoolTrimTo(pool, 0));
    assert!(bytes(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)? >= 1 << 20);
    call!(cuStreamSynchronize(stream));
    assert!(bytes(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)? >= 1 << 20);
    call!(cuMemPoolTrimTo(pool, 0));
    assert_eq!(bytes(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?, 0);
    call!(cuMemPoolDestroy(pool));
    Ok(())
}

fn host_function_runs_while_the_host_only_waits() -> TestResult {
    /// # Safety
    /// `sender` is a boxed sender, which this takes.
    unsafe extern "C" fn signal(sender: *mut c_void) {
        // SAFETY: the test passes a boxed sender, and the driver calls this once.
        let _ = unsafe { Box::from_raw(sender.cast::<Sender<()>>()) }.send(());
    }
    let (_gpu, stream, address) = (Gpu::new()?, stream()?, upload(&[6])?);
    let (words, (sender, receiver)) = (pinned(&[0])?, channel::<()>());
    copy(address_of(words), address, 1, stream)?;
    call!(cuLaunchHostFunc(
        stream,
        Some(signal),
        Box::into_raw(Box::new(sender)).cast()
    ));
    receiver.recv_timeout(Duration::from_secs(60))?;
    assert_eq!(words, [6]);
    Ok(())
}
