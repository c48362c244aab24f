//! The simulator's rules between two devices, and its settings.

use std::ptr::null_mut;

use cuda_safe_tests::{TestResult, tests};
use cuda_sys::*;

use super::support::*;

tests![
    kernel_needs_peer_access_for_plain_memory.sim_only(),
    pool_memory_needs_pool_access_or_a_peer_call.sim_only(),
    copies_work_without_peer_access
        .sim_only()
        .env("CUDA_SIM_PEER", "0"),
    registration_is_for_one_context_unless_portable.sim_only(),
    pools_can_be_absent.sim_only().env("CUDA_SIM_POOLS", "0"),
    devices_can_be_absent
        .sim_only()
        .env("CUDA_SIM_DEVICES", "0"),
    idle_pool_memory_counts_until_trimmed
        .sim_only()
        .env("CUDA_SIM_MEMORY", "3M"),
    symbols_can_be_hidden
        .sim_only()
        .env("CUDA_SIM_HIDE", "cuMemcpy,cuMemcpyPeer"),
];

fn kernel_needs_peer_access_for_plain_memory() -> TestResult {
    let (a, from) = (Gpu::on(0)?, upload(&[5])?);
    let (b, to) = (Gpu::on(1)?, alloc(1)?);
    call!(cuCtxEnablePeerAccess(a.context, 0));
    b.launch(c"copy_u32", null_mut(), &[to, from, 1, 0])?;
    assert_eq!(read(to, 1, null_mut())?, [5]);

    call!(cuCtxDisablePeerAccess(a.context));
    b.launch(c"copy_u32", null_mut(), &[to, from, 1, 0])?;
    call!(cuCtxSynchronize() => CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_fault("needs peer access");
    Ok(())
}

fn pool_memory_needs_pool_access_or_a_peer_call() -> TestResult {
    let (a, from) = (Gpu::on(0)?, write(pooled(1)?, &[5])?);
    let (b, to) = (Gpu::on(1)?, alloc(3)?);
    call!(cuCtxEnablePeerAccess(a.context, 0));
    call!(cuMemcpy(to, from, 4) => CUDA_ERROR_INVALID_VALUE);
    call!(cuMemcpyPeer(to, b.context, from, a.context, 4));

    let grant = CUmemAccessDesc {
        location: CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, 1),
        flags: CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    };
    let pool = get!(cuDeviceGetDefaultMemPool(0));
    call!(cuMemPoolSetAccess(pool, &grant, 1));
    call!(cuMemcpy(to + 4, from, 4));
    b.launch(c"copy_u32", null_mut(), &[to + 8, from, 1, 0])?;
    assert_eq!(read(to, 3, null_mut())?, [5; 3]);
    call!(cuMemFree_v2(from));
    Ok(())
}

fn copies_work_without_peer_access() -> TestResult {
    let (a, from) = (Gpu::on(0)?, upload(&[5])?);
    let (b, to) = (Gpu::on(1)?, alloc(2)?);
    let can: i32 = get!(cuDeviceCanAccessPeer(1, 0));
    assert_eq!(can, 0);
    call!(cuCtxEnablePeerAccess(a.context, 0) => CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    call!(cuMemcpy(to, from, 4));
    call!(cuMemcpy3DPeer(&peer_rows((to + 4, &b), (from, &a), 1)));
    assert_eq!(read(to, 2, null_mut())?, [5; 2]);
    Ok(())
}

fn registration_is_for_one_context_unless_portable() -> TestResult {
    let (a, b, mut words) = (Gpu::on(0)?, Gpu::on(1)?, [0_u32; 4]);
    let start = words.as_mut_ptr().cast();
    let (portable, mapped) = (CU_MEMHOSTREGISTER_PORTABLE, CU_MEMHOSTREGISTER_DEVICEMAP);
    for (flags, expected) in [
        (portable, [false; 2]),
        (mapped, [true, false]),
        (portable | mapped, [true; 2]),
    ] {
        a.enter()?;
        call!(cuMemHostRegister_v2(start, 16, flags));
        for (gpu, expected) in [&a, &b].into_iter().zip(expected) {
            gpu.enter()?;
            let found = status!(cuMemHostGetDevicePointer_v2(&mut 0, start, 0));
            assert_eq!(found == CUresult::CUDA_SUCCESS, expected, "flags {flags}");
        }
        call!(cuMemHostUnregister(start));
    }
    Ok(())
}

fn pools_can_be_absent() -> TestResult {
    let _gpu = Gpu::new()?;
    let supported: i32 = get!(cuDeviceGetAttribute(
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        0
    ));
    assert_eq!(supported, 0);
    call!(cuMemAllocAsync(&mut 0, 4, null_mut()) => CUDA_ERROR_NOT_SUPPORTED);
    Ok(())
}

fn devices_can_be_absent() -> TestResult {
    call!(cuInit(0) => CUDA_ERROR_NO_DEVICE);
    call!(cuDeviceGetCount(&mut 0) => CUDA_ERROR_NOT_INITIALIZED);
    Ok(())
}

fn idle_pool_memory_counts_until_trimmed() -> TestResult {
    let _gpu = Gpu::new()?;
    call!(cuMemFreeAsync(pooled(512 << 10)?, null_mut()));
    call!(cuMemAlloc_v2(&mut 0, 2 << 20) => CUDA_ERROR_OUT_OF_MEMORY);
    // The default pool trims itself when the host has waited.
    call!(cuCtxSynchronize());
    call!(cuMemAlloc_v2(&mut 0, 2 << 20));
    Ok(())
}

fn symbols_can_be_hidden() -> TestResult {
    assert!(!symbol::cuMemcpy.is_available() && !symbol::cuMemcpyPeer.is_available());
    assert!(symbol::cuMemcpyAsync.is_available());
    Ok(())
}
