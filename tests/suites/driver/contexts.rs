//! Contexts that die, fault or fork, and two on one GPU.

use std::ptr::null_mut;
use std::thread;

use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::*;

use super::support::*;

tests![
    new_context_reuses_the_address_and_not_the_id.isolated(),
    reset_keeps_the_handle_and_changes_the_id.isolated(),
    retains_outlive_a_reset.isolated(),
    stale_free_frees_its_successor.isolated(),
    stale_event_is_a_fault.sim_only(),
    id_of_a_destroyed_context_is_a_fault.sim_only(),
    driver_host_memory_dies_with_a_reset.sim_only(),
    registered_pages_are_unregistered_by_a_reset.isolated(),
    pool_memory_outlives_a_reset_and_has_no_context.isolated(),
    kernel_fault_outlives_a_reset.faults(),
    forked_child_is_not_initialized.isolated(),
    each_thread_has_its_own_stack_of_contexts,
    every_copy_works_between_contexts_of_one_gpu,
    contexts_of_one_gpu_cannot_be_peers,
    foreign_event_can_be_awaited_and_not_recorded,
    a_buffer_id_ends_with_a_reset_and_is_never_reused.isolated(),
];

/// Retains the primary context and makes it current.
fn primary() -> TestResult<CUcontext> {
    call!(cuInit(0));
    let context = get!(cuDevicePrimaryCtxRetain(0));
    call!(cuCtxSetCurrent(context));
    Ok(context)
}

/// Resets the primary context and starts it again, with as many retains as before.
fn reset() -> TestResult<CUcontext> {
    call!(cuDevicePrimaryCtxReset_v2(0));
    let context = primary()?;
    release()?;
    Ok(context)
}

fn release() -> TestResult {
    call!(cuDevicePrimaryCtxRelease_v2(0));
    Ok(())
}

fn id(context: CUcontext) -> TestResult<u64> {
    let mut id = 0;
    call!(cuCtxGetId(context, &mut id));
    Ok(id)
}

fn new_context_reuses_the_address_and_not_the_id() -> TestResult {
    need(&symbol::cuCtxGetId)?;
    call!(cuInit(0));
    let first_allocation = || -> TestResult<_> {
        let context = get!(cuCtxCreate_v2(0, 0));
        let found = (id(context)?, alloc(256)?);
        call!(cuCtxDestroy_v2(context));
        Ok(found)
    };
    let (old, new) = (first_allocation()?, first_allocation()?);
    assert_ne!(old.0, new.0);
    // A real driver nearly always does, and promises nothing.
    assert!(old.1 == new.1 || !cuda_safe_tests::is_simulated());
    Ok(())
}

fn reset_keeps_the_handle_and_changes_the_id() -> TestResult {
    need(&symbol::cuCtxGetId)?;
    let context = primary()?;
    let old = id(context)?;
    call!(cuDevicePrimaryCtxReset_v2(0));
    call!(cuCtxGetId(context, &mut 0) => CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_eq!(reset()?, context);
    assert_ne!(id(context)?, old);
    release()
}

fn retains_outlive_a_reset() -> TestResult {
    let is_active = || -> TestResult<bool> {
        let mut active = 0;
        call!(cuDevicePrimaryCtxGetState(0, &mut 0, &mut active));
        Ok(active != 0)
    };
    primary()?;
    reset()?;
    assert!(is_active()?);
    release()?;
    assert!(!is_active()?);
    Ok(())
}

fn stale_free_frees_its_successor() -> TestResult {
    primary()?;
    let stale = alloc(256)?;
    reset()?;
    let successor = alloc(256)?;
    if stale != successor && !cuda_safe_tests::is_simulated() {
        cuda_safe_tests::skip!("the driver did not reuse the address this time");
    }
    assert_eq!(stale, successor);
    call!(cuMemFree_v2(stale));
    let found = status!(cuMemGetAddressRange_v2(&mut 0, &mut 0, successor));
    assert_ne!(found, CUresult::CUDA_SUCCESS);
    release()
}

fn stale_event_is_a_fault() -> TestResult {
    primary()?;
    let event = get!(cuEventCreate(0));
    reset()?;
    call!(cuEventDestroy_v2(event) => CUDA_ERROR_INVALID_HANDLE);
    expect_fault("dead event");
    release()
}

fn id_of_a_destroyed_context_is_a_fault() -> TestResult {
    need(&symbol::cuCtxGetId)?;
    let context = Gpu::new()?.context;
    call!(cuCtxGetId(context, &mut 0) => CUDA_ERROR_CONTEXT_IS_DESTROYED);
    expect_fault("dead context");
    Ok(())
}

fn driver_host_memory_dies_with_a_reset() -> TestResult {
    primary()?;
    let words = pinned(&[1; 4])?;
    reset()?;
    sim().host_read(words);
    expect_fault("dead address");
    release()
}

fn registered_pages_are_unregistered_by_a_reset() -> TestResult {
    primary()?;
    let mut words = vec![7_u32; 1 << 16];
    let (start, bytes) = (words.as_mut_ptr().cast(), 4 * words.len());
    call!(cuMemHostRegister_v2(start, bytes, 0));
    call!(cuMemHostRegister_v2(start, bytes, 0) => CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    reset()?;
    call!(cuMemHostRegister_v2(start, bytes, 0));
    assert_eq!(read(upload(&words)?, words.len(), null_mut())?, words);
    call!(cuMemHostUnregister(start));
    release()
}

fn pool_memory_outlives_a_reset_and_has_no_context() -> TestResult {
    primary()?;
    let address = write(pooled(4)?, &[1, 2, 3, 4])?;
    reset()?;
    let mut context = u64::MAX;
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT;
    call!(cuPointerGetAttribute(
        (&raw mut context).cast(),
        attribute,
        address
    ));
    assert_eq!(context, 0);
    assert_eq!(read(address, 4, null_mut())?, [1, 2, 3, 4]);
    call!(cuMemFree_v2(address));
    release()
}

fn kernel_fault_outlives_a_reset() -> TestResult {
    let context = primary()?;
    let function = get!(cuModuleGetFunction(load_module()?, c"fault".as_ptr()));
    call!(cuLaunchKernel(
        function,
        1,
        1,
        1,
        1,
        1,
        1,
        0,
        null_mut(),
        null_mut(),
        null_mut()
    ));
    call!(cuCtxSynchronize() => CUDA_ERROR_ILLEGAL_ADDRESS);
    call!(cuMemAlloc_v2(&mut 0, 4) => CUDA_ERROR_ILLEGAL_ADDRESS);
    if symbol::cuCtxGetId.is_available() {
        // Only the question about the current context shows the fault.
        call!(cuCtxGetId(null_mut(), &mut 0) => CUDA_ERROR_ILLEGAL_ADDRESS);
        call!(cuCtxGetId(context, &mut 0));
    }
    let _ = status!(cuDevicePrimaryCtxReset_v2(0));
    call!(cuDevicePrimaryCtxRetain(&mut null_mut(), 0) => CUDA_ERROR_ILLEGAL_ADDRESS);
    Ok(())
}

fn forked_child_is_not_initialized() -> TestResult {
    let gpu = Gpu::new()?;
    let address = upload(&[5])?;
    let has_id = symbol::cuCtxGetId.is_available();
    let is_refused = || -> TestResult<bool> {
        let refused = CUresult::CUDA_ERROR_NOT_INITIALIZED;
        Ok(status!(cuMemAlloc_v2(&mut 0, 4)) == refused
            && (!has_id || status!(cuCtxGetId(gpu.context, &mut 0)) == refused))
    };
    let mut status = -1;
    // SAFETY: the child calls only functions that the parent has looked up, and leaves without unwinding.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!is_refused().unwrap_or(false))),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
    assert_eq!(read(address, 1, null_mut())?, [5]);
    Ok(())
}

fn each_thread_has_its_own_stack_of_contexts() -> TestResult {
    let (below, above) = (Gpu::new()?, Gpu::new()?);
    let elsewhere = thread::spawn(|| -> TestResult {
        let current: CUcontext = get!(cuCtxGetCurrent());
        assert!(current.is_null());
        call!(cuMemAlloc_v2(&mut 0, 4) => CUDA_ERROR_INVALID_CONTEXT);
        Ok(())
    });
    elsewhere.join().expect("the thread's checks hold")?;
    let (popped, current): (CUcontext, CUcontext) =
        (get!(cuCtxPopCurrent_v2()), get!(cuCtxGetCurrent()));
    assert_eq!((popped, current), (above.context, below.context));
    Ok(())
}

fn every_copy_works_between_contexts_of_one_gpu() -> TestResult {
    let words = [1, 2, 3, 4];
    let a = Gpu::new()?;
    let sources = [upload(&words)?, write(pooled(4)?, &words)?];
    let (b, stream, to) = (Gpu::new()?, stream()?, alloc(4)?);
    let arrived = || -> TestResult {
        assert_eq!(read(to, 4, stream)?, words);
        fill(to, 0, 4, stream)
    };
    for from in sources {
        call!(cuMemcpyPeerAsync(
            to, b.context, from, a.context, 16, stream
        ));
        arrived()?;
        call!(cuMemcpy3DPeerAsync(
            &peer_rows((to, &b), (from, &a), 4),
            stream
        ));
        arrived()?;
        copy(to, from, 4, stream)?;
        arrived()?;
        b.launch(c"copy_u32", stream, &[to, from, 4, 0])?;
        arrived()?;
        if symbol::cuMemcpy3DBatchAsync.is_available() {
            assert_eq!(
                batch(&mut [row(to, from, 4, IN_STREAM_ORDER)], stream)?,
                CUresult::CUDA_SUCCESS
            );
            arrived()?;
        }
    }
    call!(cuMemFree_v2(sources[1]));
    Ok(())
}

fn contexts_of_one_gpu_cannot_be_peers() -> TestResult {
    let (a, _b) = (Gpu::new()?, Gpu::new()?);
    call!(cuCtxEnablePeerAccess(a.context, 0) => CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    Ok(())
}

fn foreign_event_can_be_awaited_and_not_recorded() -> TestResult {
    let (_a, on_a, address) = (Gpu::new()?, stream()?, alloc(1)?);
    fill(address, 9, 1, on_a)?;
    let event = record(on_a)?;
    let (_b, on_b) = (Gpu::new()?, stream()?);
    call!(cuStreamWaitEvent(on_b, event, 0));
    call!(cuEventRecord(event, on_b) => CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(read(address, 1, on_b)?, [9]);
    Ok(())
}

fn a_buffer_id_ends_with_a_reset_and_is_never_reused() -> TestResult {
    let id_at = |address| -> TestResult<u64> {
        let (mut attribute, mut id) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID, 0u64);
        let mut place = (&raw mut id).cast();
        call!(cuPointerGetAttributes(
            1,
            &mut attribute,
            &mut place,
            address
        ));
        Ok(id)
    };
    primary()?;
    let old = alloc(1)?;
    let old_id = id_at(old)?;
    reset()?;
    assert_ne!(id_at(old)?, old_id);
    let new = alloc(1)?;
    assert!(new == old || !cuda_safe_tests::is_simulated());
    assert_ne!(id_at(new)?, old_id);
    release()
}
