//! What is undefined on a real driver is a fault on the simulator.

use std::ffi::c_void;
use std::ptr::null_mut;

use cuda_safe_tests::{TestResult, child, tests};
use cuda_sys::*;

use super::support::*;

tests![
    double_free_is_reported.sim_only(),
    copy_past_the_end_is_reported.sim_only(),
    kernel_past_the_end_is_reported_and_faults.sim_only(),
    launch_in_the_wrong_context_is_reported.sim_only(),
    use_after_a_queued_free_is_reported.sim_only(),
    work_on_a_reused_address_is_reported.sim_only(),
    unpinning_under_a_copy_is_reported.sim_only(),
    unloading_under_a_kernel_is_reported.sim_only(),
    mipmaps_after_one_died_with_its_context_are_reported.sim_only(),
    waiting_for_another_contexts_per_thread_stream_is_reported.sim_only(),
    call_in_a_host_function_is_reported.sim_only(),
    faults_fail_the_process_at_exit.sim_only(),
    races_and_exits.scenario(),
    leaks_and_exits.scenario(),
];

fn double_free_is_reported() -> TestResult {
    let (_gpu, address) = (Gpu::new()?, alloc(1)?);
    call!(cuMemFree_v2(address));
    call!(cuMemFree_v2(address) => CUDA_ERROR_INVALID_VALUE);
    expect_fault("double or invalid free");
    Ok(())
}

fn copy_past_the_end_is_reported() -> TestResult {
    let (_gpu, to, from) = (Gpu::new()?, alloc(4)?, alloc(5)?);
    call!(cuMemcpy(to, from, 17) => CUDA_ERROR_INVALID_VALUE);
    expect_fault("out of bounds: 17 bytes at offset 0 of the 16 bytes");
    Ok(())
}

fn kernel_past_the_end_is_reported_and_faults() -> TestResult {
    let (gpu, address) = (Gpu::new()?, alloc(4)?);
    gpu.launch(c"fill_u32", null_mut(), &[address, 1, 5, 0])?;
    call!(cuCtxSynchronize() => CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_fault("out of bounds: 4 bytes at offset 16");
    Ok(())
}

fn launch_in_the_wrong_context_is_reported() -> TestResult {
    let a = Gpu::new()?;
    let (function, _b) = (a.function(c"fault")?, Gpu::new()?);
    call!(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, null_mut(), null_mut(), null_mut()) => CUDA_ERROR_INVALID_HANDLE);
    expect_fault("wrong context");
    Ok(())
}

fn use_after_a_queued_free_is_reported() -> TestResult {
    let (_gpu, stream, address) = (Gpu::new()?, stream()?, pooled(1)?);
    call!(cuMemFreeAsync(address, stream));
    call!(cuMemsetD32Async(address, 1, 1, stream) => CUDA_ERROR_INVALID_VALUE);
    expect_fault("dead address");
    Ok(())
}

fn work_on_a_reused_address_is_reported() -> TestResult {
    let (_gpu, slow, address) = (Gpu::new()?, stream()?, pooled(1)?);
    fill(address, 1, 1, slow)?;
    call!(cuMemFree_v2(address));
    assert_eq!(alloc(1)?, address);
    expect_fault("dead address");
    Ok(())
}

fn unpinning_under_a_copy_is_reported() -> TestResult {
    let (_gpu, stream, to, mut words) = (Gpu::new()?, stream()?, alloc(4)?, [0_u32; 4]);
    // Whether or not the copy happens to have run, the host has not waited for it.
    for (has_run, fault) in [(false, "dead address"), (true, "race")] {
        call!(cuMemHostRegister_v2(words.as_mut_ptr().cast(), 16, 0));
        copy(to, address_of(&words), 4, stream)?;
        if has_run {
            expect_no_fault();
        }
        call!(cuMemHostUnregister(words.as_mut_ptr().cast()));
        expect_fault(fault);
    }
    Ok(())
}

fn unloading_under_a_kernel_is_reported() -> TestResult {
    let gpu = Gpu::new()?;
    gpu.occupy(stream()?)?;
    call!(cuModuleUnload(gpu.module));
    expect_fault("dead module");
    Ok(())
}

fn mipmaps_after_one_died_with_its_context_are_reported() -> TestResult {
    let shape = CUDA_ARRAY3D_DESCRIPTOR {
        Width: 4,
        Format: CUarray_format::CU_AD_FORMAT_FLOAT,
        NumChannels: 1,
        ..Default::default()
    };
    let survivor = Gpu::new()?;
    for is_left in [false, true] {
        let (doomed, mipmap) = (Gpu::new()?, get!(cuMipmappedArrayCreate(&shape, 2)));
        if !is_left {
            call!(cuMipmappedArrayDestroy(mipmap));
        }
        drop(doomed);
        expect_no_fault();
    }
    survivor.enter()?;
    assert_ne!(
        status!(cuMipmappedArrayCreate(&mut null_mut(), &shape, 2)),
        CUresult::CUDA_SUCCESS
    );
    expect_fault("mipmap");
    Ok(())
}

fn waiting_for_another_contexts_per_thread_stream_is_reported() -> TestResult {
    let (_first, event) = (Gpu::new()?, get!(cuEventCreate(0)));
    call!(cuEventRecord(event, CU_STREAM_PER_THREAD));
    call!(cuStreamWaitEvent(CU_STREAM_LEGACY, event, 0));
    expect_no_fault();
    let _second = Gpu::new()?;
    call!(cuStreamWaitEvent(CU_STREAM_LEGACY, event, 0) => CUDA_ERROR_UNKNOWN);
    expect_fault("per-thread");
    Ok(())
}

fn call_in_a_host_function_is_reported() -> TestResult {
    extern "C" fn count_devices(_: *mut c_void) {
        // SAFETY: the pointer is to an integer.
        let _ = unsafe { cuDeviceGetCount(&mut 0) };
    }
    let (_gpu, stream) = (Gpu::new()?, stream()?);
    call!(cuLaunchHostFunc(stream, Some(count_devices), null_mut()));
    call!(cuStreamSynchronize(stream));
    expect_fault("inside a host callback");
    Ok(())
}

fn faults_fail_the_process_at_exit() -> TestResult {
    let raced = child(races_and_exits).output()?;
    assert_eq!(raced.status.code(), Some(70));
    assert!(String::from_utf8(raced.stderr)?.contains("race on bytes 0..4"));
    let clean = child(leaks_and_exits).output()?;
    assert!(clean.status.success() && clean.stderr.is_empty());
    Ok(())
}

fn races_and_exits() -> TestResult {
    let (gpu, address) = (Gpu::new()?, alloc(1)?);
    std::mem::forget(gpu);
    fill(address, 1, 1, stream()?)?;
    fill(address, 2, 1, stream()?)
}

fn leaks_and_exits() -> TestResult {
    std::mem::forget(Gpu::new()?);
    fill(alloc(1)?, 1, 1, stream()?)
}
