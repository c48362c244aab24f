//! What the driver says about errors, devices, streams and pointers.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use cuda_sys::*;

use super::support::*;

tests![
    known_codes_have_names,
    device_describes_itself,
    stream_keeps_its_context_and_a_clamped_priority,
    inner_pointer_finds_its_allocation,
    the_older_callback_always_runs_after_a_fault
        .faults()
        .timeout(30),
];

fn known_codes_have_names() -> TestResult {
    let mut text = null();
    call!(cuGetErrorName(
        CUresult::CUDA_ERROR_OUT_OF_MEMORY,
        &mut text
    ));
    // SAFETY: the driver gave a C string that lives as long as it does.
    assert_eq!(unsafe { CStr::from_ptr(text) }, c"CUDA_ERROR_OUT_OF_MEMORY");
    call!(cuGetErrorString(CUresult(9999), &mut text) => CUDA_ERROR_INVALID_VALUE);
    assert!(text.is_null());
    Ok(())
}

fn device_describes_itself() -> TestResult {
    use CUdevice_attribute as Attribute;
    let (_gpu, mut name, mut free, mut total) = (Gpu::new()?, [1_u8; 256], 0, 0);
    call!(cuDeviceGetName(name.as_mut_ptr().cast(), 256, 0));
    assert!(!CStr::from_bytes_until_nul(&name)?.is_empty());
    call!(cuMemGetInfo_v2(&mut free, &mut total));
    let capacity: usize = get!(cuDeviceTotalMem_v2(0));
    assert!(free < total && total <= capacity);
    for (attribute, expected) in [
        (Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32),
        (Attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH, i32::MAX),
        (
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK,
            48 << 10,
        ),
        (
            Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS,
            2048,
        ),
    ] {
        let value: i32 = get!(cuDeviceGetAttribute(attribute, 0));
        assert_eq!(value, expected, "{attribute:?}");
    }
    call!(cuDeviceGet(&mut 0, 1000) => CUDA_ERROR_INVALID_DEVICE);
    Ok(())
}

fn stream_keeps_its_context_and_a_clamped_priority() -> TestResult {
    let (gpu, stream) = (Gpu::new()?, get!(cuStreamCreateWithPriority(1, -100)));
    let (mut highest, mut priority, mut flags, mut context) = (0, 0, 0, null_mut());
    call!(cuCtxGetStreamPriorityRange(null_mut(), &mut highest));
    call!(cuStreamGetPriority(stream, &mut priority));
    call!(cuStreamGetFlags(stream, &mut flags));
    call!(cuStreamGetCtx(stream, &mut context));
    assert_eq!((priority, flags, context), (highest, 1, gpu.context));
    Ok(())
}

fn inner_pointer_finds_its_allocation() -> TestResult {
    let (gpu, mut pitch) = (Gpu::new()?, 0);
    let address: CUdeviceptr = get!(cuMemAllocPitch_v2(&mut pitch, 100, 4, 4));
    let (mut base, mut size) = (0, 0);
    call!(cuMemGetAddressRange_v2(&mut base, &mut size, address + 600));
    assert_eq!((pitch, base, size), (512, address, 2048));

    let mut attributes = [
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    ];
    let (mut context, mut memory_type): (CUcontext, _) = (null_mut(), CUmemorytype::default());
    let mut outs = [(&raw mut context).cast(), (&raw mut memory_type).cast()];
    call!(cuPointerGetAttributes(
        2,
        attributes.as_mut_ptr(),
        outs.as_mut_ptr(),
        address + 600
    ));
    assert_eq!(
        (context, memory_type),
        (gpu.context, CUmemorytype::CU_MEMORYTYPE_DEVICE)
    );
    Ok(())
}

fn the_older_callback_always_runs_after_a_fault() -> TestResult {
    static HOST_FUNCTIONS: AtomicU32 = AtomicU32::new(0);
    static STATUS: AtomicU32 = AtomicU32::new(u32::MAX);
    extern "C" fn host_function(_: *mut c_void) {
        HOST_FUNCTIONS.fetch_add(1, Ordering::SeqCst);
    }
    extern "C" fn callback(_: CUstream, status: CUresult, _: *mut c_void) {
        STATUS.store(status.0, Ordering::SeqCst);
    }
    let (gpu, stream) = (Gpu::new()?, stream()?);
    // The fault must not happen before both are queued.
    gpu.function(c"fault")?;
    if is_simulated() {
        sim().pause();
    }
    gpu.occupy(stream)?;
    gpu.launch(c"fault", stream, &[])?;
    call!(cuLaunchHostFunc(stream, Some(host_function), null_mut()));
    call!(cuStreamAddCallback(stream, Some(callback), null_mut(), 0));
    if is_simulated() {
        sim().resume();
    }
    call!(cuStreamSynchronize(stream) => CUDA_ERROR_ILLEGAL_ADDRESS);
    let start = std::time::Instant::now();
    while STATUS.load(Ordering::SeqCst) == u32::MAX {
        assert!(start.elapsed().as_secs() < 10, "the callback never ran");
        std::thread::yield_now();
    }
    // A real driver may run both before it has noticed the fault, which the simulator never does.
    let noticed = STATUS.load(Ordering::SeqCst) == CUresult::CUDA_ERROR_ILLEGAL_ADDRESS.0;
    assert!(!is_simulated() || (noticed && HOST_FUNCTIONS.load(Ordering::SeqCst) == 0));
    Ok(())
}
