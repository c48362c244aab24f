//! The pool that keeps freed memory.

use super::support::{FAST, SLOW, foreign};
use crate::common::Gpu;
use cuda_safe::{Context, Device, Error, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUmemPool_attribute as Attribute;
use std::ptr;

tests![
    freed_memory_is_kept_and_reused_until_it_is_trimmed,
    memory_above_the_limit_is_given_back,
    the_default_limit_counts_only_idle_bytes
        .sim_only()
        .env("CUDA_SIM_MEMORY", "1G"),
    the_devices_default_pool_is_left_alone,
    allocating_and_dropping_do_not_block_the_host.sim_only(),
    idle_memory_is_trimmed_before_memory_counts_as_short
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    a_true_shortage_is_typed_and_the_context_goes_on
        .sim_only()
        .env("CUDA_SIM_MEMORY", "256M"),
    a_device_without_pools_does_everything
        .sim_only()
        .env("CUDA_SIM_POOLS", "0"),
];

const MIB: usize = 1 << 20;

/// A context whose pool no other test has used.
fn fresh() -> TestResult<(Context, Stream)> {
    let context = Device::get(0)?.create_context()?;
    let stream = context.new_stream()?;
    Ok((context, stream))
}

fn reserve(stream: &Stream, bytes: usize) -> cuda_safe::Result<cuda_safe::DeviceBuffer<u8>> {
    // SAFETY: no test here reads the elements.
    unsafe { stream.uninit(bytes) }
}

fn freed_memory_is_kept_and_reused_until_it_is_trimmed() -> TestResult {
    let (context, stream) = fresh()?;
    let pool = context.pool();
    assert_eq!(pool.usage()?.reserved(), 0);
    let buffer = reserve(&stream, 40 * MIB)?;
    let full = pool.usage()?;
    assert!(
        40 * MIB <= full.used() && full.used() <= full.reserved(),
        "{full:?}"
    );

    drop(buffer);
    context.synchronize()?;
    let idle = pool.usage()?;
    assert_eq!((idle.used(), idle.reserved()), (0, full.reserved()));
    for _ in 0..20 {
        drop(reserve(&stream, 40 * MIB)?);
        stream.synchronize()?;
    }
    assert_eq!(pool.usage()?, idle);

    let kept = stream.upload(&[1, 2])?;
    pool.trim()?;
    assert_eq!(stream.download(&kept)?, [1, 2]);
    drop(kept);
    pool.trim()?;
    assert_eq!(pool.usage()?.reserved(), 0);
    Ok(())
}

fn memory_above_the_limit_is_given_back() -> TestResult {
    let (context, stream) = fresh()?;
    let pool = context.pool();
    assert_eq!(pool.limit()?, context.device().total_memory()? / 4);
    pool.set_limit(0)?;
    assert_eq!(pool.limit()?, 0);
    let buffer = reserve(&stream, 40 * MIB)?;
    assert!(pool.usage()?.reserved() >= 40 * MIB);
    drop(buffer);
    context.synchronize()?;
    assert_eq!(pool.usage()?.reserved(), 0);
    Ok(())
}

fn the_devices_default_pool_is_left_alone() -> TestResult {
    let gpu = Gpu::primary()?;
    let device = gpu.context.device().as_raw();
    let observe = || -> TestResult<_> {
        let _current = gpu.context.make_current()?;
        let mut default = ptr::null_mut();
        let (mut limit, mut used) = (1u64, 1u64);
        // SAFETY: each pointer is to a value of the size that the call writes.
        unsafe {
            foreign!(cuDeviceGetDefaultMemPool(&mut default, device));
            foreign!(cuMemPoolGetAttribute(
                default,
                Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut limit).cast()
            ));
            foreign!(cuMemPoolGetAttribute(
                default,
                Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
                (&raw mut used).cast()
            ));
        }
        Ok((default, limit, used))
    };
    let before = observe()?;
    let _buffer = gpu.stream.zeroed::<u8>(MIB)?;
    assert_eq!(observe()?, before);
    assert_ne!(gpu.context.pool().as_raw()?, Some(before.0));
    Ok(())
}

fn allocating_and_dropping_do_not_block_the_host() -> TestResult {
    let (context, stream) = fresh()?;
    let other = context.new_stream()?;
    sim().reset_calls();
    for _ in 0..10 {
        let mut buffer = stream.zeroed::<u8>(1024)?;
        other.fill(&mut buffer, 1)?;
    }
    assert_eq!(
        (sim().blocking_calls(), sim().count("cuMemFreeAsync")),
        (0, 10)
    );
    Ok(())
}

fn idle_memory_is_trimmed_before_memory_counts_as_short() -> TestResult {
    let ((context, stream), (_, sibling)) = (fresh()?, fresh()?);
    context.pool().set_limit(usize::MAX)?;
    let needs: [&dyn Fn() -> cuda_safe::Result<()>; 3] = [
        &|| stream.zeroed_plain::<u8>(100 * MIB).map(drop),
        &|| reserve(&sibling, 100 * MIB).map(drop),
        &|| stream.zeroed_array::<[f32; 4], 2>([1024, 1024]).map(drop),
    ];
    for need in needs {
        drop(reserve(&stream, 250 * MIB)?);
        assert!(context.pool().usage()?.reserved() >= 250 * MIB);
        need()?;
        assert!(context.pool().usage()?.reserved() < 100 * MIB);
    }
    Ok(())
}

fn a_true_shortage_is_typed_and_the_context_goes_on() -> TestResult {
    let (_, stream) = fresh()?;
    let hog = reserve(&stream, 200 * MIB)?;
    for outcome in [reserve(&stream, 100 * MIB), stream.zeroed_plain(100 * MIB)] {
        assert!(
            matches!(outcome, Err(Error::OutOfMemory { bytes, .. }) if bytes == Some(100 * MIB))
        );
    }
    drop(hog);
    assert_eq!(reserve(&stream, 100 * MIB)?.len(), 100 * MIB);
    Ok(())
}

fn a_device_without_pools_does_everything() -> TestResult {
    let (gpu, second) = (Gpu::primary()?, Gpu::second()?);
    let (pool, source) = (gpu.context.pool(), second.stream.upload(&[1u32, 2, 3, 4])?);
    let (mut copied, mut pitched) = (
        gpu.stream.zeroed::<u32>(4)?,
        gpu.stream.zeroed_pitched::<u32, 2>([2, 2])?,
    );
    // SAFETY: both buffers have four elements.
    unsafe { gpu.run(&gpu.stream, "copy_u32", (&mut copied, &source, 4u64, SLOW)) }?;
    drop(source);
    second
        .stream
        .copy(&mut pitched, copied.view([2, 2])?.permute([1, 0])?)?;
    // SAFETY: the buffer has four elements.
    unsafe { gpu.run(&gpu.stream, "fill_u32", (&mut copied, 0u32, 4u64, FAST)) }?;
    assert_eq!(gpu.stream.download(&pitched)?, [1, 3, 2, 4]);

    pool.set_limit(MIB)?;
    pool.trim()?;
    assert_eq!(
        (pool.as_raw()?, pool.limit()?, pool.usage()?.reserved()),
        (None, 0, 0)
    );
    Ok(())
}

fn the_default_limit_counts_only_idle_bytes() -> TestResult {
    let (context, stream) = fresh()?;
    let (pool, model) = (context.pool(), reserve(&stream, 512 * MIB)?);
    drop(reserve(&stream, 64 * MIB)?);
    stream.synchronize()?;
    assert_eq!(pool.usage()?.reserved(), 576 * MIB);
    assert_eq!(pool.limit()?, 256 * MIB);
    drop(model);
    stream.synchronize()?;
    assert!(pool.usage()?.reserved() <= 256 * MIB);
    Ok(())
}
