//! Machines that differ from the usual one, as the simulator plays them.

use cuda_safe::{
    CopyBatch, CopyOptions, Device, DeviceBuffer, Engine, Error, LaunchConfig, SourceOrder,
};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, tests};

use super::support::{primary_site, raw};
use crate::common::{Gpu, assert_refused, refusal};

tests![
    pinned_memory_may_have_another_address_on_the_gpu
        .sim_only()
        .env("CUDA_SIM_HOST_POINTERS", "0"),
    peer_access_that_loses_writes_is_turned_off
        .sim_only()
        .env("CUDA_SIM_LOSE_PEER_WRITES", "open"),
    writes_that_stay_lost_are_refused
        .sim_only()
        .env("CUDA_SIM_LOSE_PEER_WRITES", "opened"),
    a_second_context_in_exclusive_mode_is_explained
        .sim_only()
        .env("CUDA_SIM_EXCLUSIVE", "1"),
    allocation_works_without_room_for_a_pool
        .sim_only()
        .env("CUDA_SIM_POOL_SPACE", "1M"),
    a_small_pool_overflows_into_plain_memory
        .sim_only()
        .env("CUDA_SIM_POOL_SPACE", "2G"),
    a_gpu_without_registration_says_so
        .sim_only()
        .env("CUDA_SIM_REGISTER", "0"),
    an_external_devices_error_is_not_a_fault
        .sim_only()
        .env("CUDA_SIM_REGISTER", "external"),
    the_built_in_kernels_run_on_compute_capability_5
        .sim_only()
        .env("CUDA_SIM_CAPABILITY", "5.0"),
    a_hidden_function_is_not_blamed_on_the_drivers_age
        .sim_only()
        .env("CUDA_SIM_HIDE", "cuMemGetInfo_v2"),
    another_gpus_borrowed_pool_memory_is_out_of_a_kernels_reach.sim_only(),
];

/// As under WSL2.
fn pinned_memory_may_have_another_address_on_the_gpu() -> TestResult {
    let site = primary_site(0)?;
    let (stream, src) = (&site.stream, site.stream.upload(&[1u32, 2, 3, 4])?);
    let (mut pinned, mut back) = (
        site.context.zeroed_pinned::<u32>(4)?,
        stream.zeroed::<u32>(4)?,
    );
    let options = CopyOptions::driver_only().source_order(SourceOrder::Any);
    stream.copy_with(&mut pinned, &src, options)?;
    // SAFETY: the kernel writes the first element.
    unsafe {
        stream.launch(
            &site.kernel("put")?,
            LaunchConfig::new(1, 1),
            (&mut pinned, 9u32),
        )
    }?;
    stream.fill(pinned.region_mut(3..)?, 8)?;

    let guard = pinned.read()?;
    let (low, high) = back.region_mut(..)?.split_at(2)?;
    let mut batch = CopyBatch::with_options(options);
    batch.push(low, &guard[2..])?;
    batch.push(high, pinned.region(..2)?)?;
    stream.copy_batch(&batch)?;
    drop(batch);
    assert_eq!(stream.download(&back)?, [3, 8, 9, 2]);
    stream.copy_with(&mut back, &guard[..], options)?;
    assert_eq!(stream.download(&back)?, [9, 2, 3, 8]);
    Ok(())
}

fn peer_access_that_loses_writes_is_turned_off() -> TestResult {
    let (here, far) = (primary_site(0)?, primary_site(1)?);
    let refused = here.context.enable_peer_access(&far.context);
    assert!(
        matches!(refused, Err(Error::DriverDefect(_))),
        "{refused:?}"
    );
    let mut dst = far.stream.zeroed::<u32>(2)?;
    here.stream.copy(&mut dst, &here.stream.upload(&[1, 2])?)?;
    here.stream.fill(dst.region_mut(1..)?, 7)?;
    assert_eq!(far.stream.download(&dst)?, [1, 7]);
    Ok(())
}

fn writes_that_stay_lost_are_refused() -> TestResult {
    let (here, far) = (primary_site(0)?, primary_site(1)?);
    let refused = here.context.enable_peer_access(&far.context);
    assert!(
        matches!(refused, Err(Error::DriverDefect(_))),
        "{refused:?}"
    );
    let (src, mut pooled) = (
        here.stream.upload(&[1u32, 2])?,
        far.stream.zeroed::<u32>(2)?,
    );
    assert_refused(here.stream.copy(&mut pooled, &src), &["zeroed_plain"]);
    assert_refused(here.stream.fill(&mut pooled, 7), &["zeroed_plain"]);
    assert_refused(pooled.region_mut(..)?.copy_from(&src), &["zeroed_plain"]);
    let mut batch = CopyBatch::new();
    let pushed = batch.push(&mut pooled, &src);
    assert_refused(
        pushed.and_then(|()| here.stream.copy_batch(&batch)),
        &["zeroed_plain"],
    );
    let mut plain = far.stream.zeroed_plain::<u32>(2)?;
    here.stream.copy(&mut plain, &src)?;
    assert_eq!(far.stream.download(&plain)?, [1, 2]);
    Ok(())
}

fn a_second_context_in_exclusive_mode_is_explained() -> TestResult {
    let gpu = Gpu::primary()?;
    assert_refused(
        gpu.context.device().create_context(),
        &["exclusive-process", "primary_context"],
    );
    assert_eq!(gpu.stream.download(&gpu.stream.upload(&[7])?)?, [7]);
    Ok(())
}

/// As under `ulimit -v`.
fn allocation_works_without_room_for_a_pool() -> TestResult {
    let gpu = Gpu::primary()?;
    assert_eq!(gpu.stream.download(&gpu.stream.upload(&[7])?)?, [7]);
    assert_eq!(gpu.context.pool().as_raw()?, None);
    Ok(())
}

fn a_small_pool_overflows_into_plain_memory() -> TestResult {
    let gpu = Gpu::primary()?;
    let small = gpu.stream.upload(&[7u8])?;
    // SAFETY: only the element that is written is read.
    let mut large = unsafe { gpu.stream.uninit::<u8>(3 << 30) }?;
    gpu.stream
        .copy(large.region_mut(2 << 30..=2 << 30)?, &small)?;
    assert_eq!(gpu.stream.download(large.region(2 << 30..=2 << 30)?)?, [7]);
    let used = gpu.context.pool().usage()?.used();
    assert!(used < 1 << 30);
    assert_eq!(used > 0, driver_is_at_least(12, 2));
    Ok(())
}

/// Large copies of ordinary memory would be staged through pinned memory.
fn works_without_pinned_memory(gpu: &Gpu) -> TestResult {
    let large = vec![7u8; 16 << 20];
    assert!(gpu.stream.download(&gpu.stream.upload(&large)?)? == large);
    Ok(())
}

fn a_gpu_without_registration_says_so() -> TestResult {
    let gpu = Gpu::primary()?;
    assert_refused(gpu.context.zeroed_pinned::<u8>(1), &["pin", "slice"]);
    works_without_pinned_memory(&gpu)
}

fn an_external_devices_error_is_not_a_fault() -> TestResult {
    let gpu = Gpu::primary()?;
    let error = gpu.context.zeroed_pinned::<u8>(1).err();
    assert!(matches!(error, Some(Error::Driver { .. })), "{error:?}");
    works_without_pinned_memory(&gpu)
}

fn the_built_in_kernels_run_on_compute_capability_5() -> TestResult {
    let stream = Device::get(0)?.primary_context()?.new_stream()?;
    let src = stream.upload(&[0u32, 1, 2, 3, 4, 5, 6, 7])?;
    let (mut dst, permuted) = (
        stream.zeroed::<u32>(8)?,
        src.view([2, 2, 2])?.permute([2, 1, 0])?,
    );
    assert_eq!(
        stream.copy_engine(&mut dst, permuted, None)?,
        Engine::Kernel
    );
    stream.copy(&mut dst, permuted)?;
    assert_eq!(stream.download(&dst)?, [0, 4, 2, 6, 1, 5, 3, 7]);
    assert_eq!(sim().count("cuLaunchKernel"), 1);
    Ok(())
}

/// As under a profiler.
fn a_hidden_function_is_not_blamed_on_the_drivers_age() -> TestResult {
    let message = refusal(Gpu::primary()?.context.free_memory());
    assert!(
        message.contains("cuMemGetInfo") && message.contains("profiler"),
        "{message}"
    );
    assert!(!message.contains("update the driver"), "{message}");
    Ok(())
}

fn another_gpus_borrowed_pool_memory_is_out_of_a_kernels_reach() -> TestResult {
    let (here, far) = (primary_site(0)?, primary_site(1)?);
    here.context.enable_peer_access(&far.context)?;
    let (_current, mut address) = (far.context.make_current()?, 0);
    // SAFETY: the stream is alive, and its context current.
    unsafe { raw!(cuMemAllocAsync(&mut address, 4, far.stream.as_raw())) };
    far.stream.synchronize()?;
    // SAFETY: the allocation has one element, and is freed after the buffer's last use.
    let mut theirs = unsafe { DeviceBuffer::<u32>::from_raw(&far.context, address, 1) }?;
    let put = here.kernel("put")?;
    // SAFETY: the kernel writes the first element.
    let launched = unsafe {
        here.stream
            .launch(&put, LaunchConfig::new(1, 1), (&mut theirs, 9u32))
    };
    assert_refused(launched, &["argument 0", "out of the kernel's reach"]);
    here.stream.fill(&mut theirs, 7)?;
    assert_eq!(here.stream.download(&theirs)?, [7]);
    theirs.close()?;
    // SAFETY: nothing uses it any more.
    unsafe { raw!(cuMemFreeAsync(address, far.stream.as_raw())) };
    Ok(far.stream.synchronize()?)
}
