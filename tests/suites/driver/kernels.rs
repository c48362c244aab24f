//! Modules, launches, arrays and textures.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::*;

use super::support::*;

tests![
    parameters_are_listed_up_to_the_last,
    bad_ptx_comes_with_a_log,
    ptx_from_the_future_is_unsupported,
    binary_image_has_no_code_for_the_simulator.sim_only(),
    globals_start_with_their_initializers,
    oversized_block_is_refused,
    large_shared_memory_needs_an_opt_in,
    cooperative_grid_must_fit_at_once,
    cluster_must_divide_the_grid.sim_only(),
    texture_reads_what_was_copied_to_its_array,
    registered_kernel_replaces_the_ptx.sim_only(),
    required_block_shows_in_no_attribute,
    line_with_a_surface_has_at_most_32768_elements,
];

fn parameters_are_listed_up_to_the_last() -> TestResult {
    need(&symbol::cuFuncGetParamInfo)?;
    let gpu = Gpu::new()?;
    let (function, mut offset, mut size) = (gpu.function(c"fill_u32")?, 0, 0);
    for (index, expected) in [(0, 8), (8, 4), (16, 8), (24, 8)].into_iter().enumerate() {
        call!(cuFuncGetParamInfo(function, index, &mut offset, &mut size));
        assert_eq!((offset, size), expected);
    }
    call!(cuFuncGetParamInfo(function, 4, &mut offset, &mut size) => CUDA_ERROR_INVALID_VALUE);
    Ok(())
}

/// Loads text, and returns the result and the compiler's log.
fn compile(text: &str) -> TestResult<(CUresult, String)> {
    let (_gpu, text, mut log) = (Gpu::new()?, CString::new(text)?, [0_u8; 1024]);
    let mut options = [
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
    let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
    let result = status!(cuModuleLoadDataEx(
        &mut null_mut(),
        text.as_ptr().cast(),
        2,
        options,
        values
    ));
    Ok((
        result,
        CStr::from_bytes_until_nul(&log)?.to_str()?.to_owned(),
    ))
}

fn bad_ptx_comes_with_a_log() -> TestResult {
    let (result, log) = compile(".version 7.8\n.target sm_52\n.address_size 64\nnonsense\n")?;
    assert_eq!(result, CUresult::CUDA_ERROR_INVALID_PTX);
    assert!(log.contains("line 4"), "{log}");
    Ok(())
}

fn ptx_from_the_future_is_unsupported() -> TestResult {
    let (result, log) = compile(&PTX.replace(".version 7.8", ".version 99.9"))?;
    assert_eq!(result, CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    assert!(log.contains("99.9"), "{log}");
    Ok(())
}

fn binary_image_has_no_code_for_the_simulator() -> TestResult {
    assert_eq!(
        compile("\x7fELF")?.0,
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU
    );
    Ok(())
}

fn globals_start_with_their_initializers() -> TestResult {
    let (gpu, mut table, mut size) = (Gpu::new()?, 0, 0);
    call!(cuModuleGetGlobal_v2(
        &mut table,
        &mut size,
        gpu.module,
        c"table".as_ptr()
    ));
    assert_eq!(read(table, size / 4, null_mut())?, [10, 20, 30, 40]);
    write(table, &[1])?;
    let scaled = alloc(4)?;
    gpu.launch(c"read_table", null_mut(), &[scaled, 0])?;
    assert_eq!(read(scaled, 4, null_mut())?, [3, 60, 90, 120]);
    call!(cuModuleGetFunction(&mut null_mut(), gpu.module, c"absent".as_ptr()) => CUDA_ERROR_NOT_FOUND);
    Ok(())
}

/// Launches a kernel that does nothing.
fn try_launch(
    gpu: &Gpu,
    [grid, block, shared]: [u32; 3],
    attributes: &mut [CUlaunchAttribute],
) -> TestResult<CUresult> {
    let config = CUlaunchConfig {
        gridDimX: grid,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: block,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared,
        hStream: null_mut(),
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    let (function, mut arguments) = (gpu.function(c"empty")?, pointers(&[0; 3]));
    Ok(status!(cuLaunchKernelEx(
        &config,
        function,
        arguments.as_mut_ptr(),
        null_mut()
    )))
}

fn oversized_block_is_refused() -> TestResult {
    let gpu = Gpu::new()?;
    assert_eq!(
        try_launch(&gpu, [1, 1024, 0], &mut [])?,
        CUresult::CUDA_SUCCESS
    );
    assert_eq!(
        try_launch(&gpu, [1, 1025, 0], &mut [])?,
        CUresult::CUDA_ERROR_INVALID_VALUE
    );
    assert_eq!(
        try_launch(&gpu, [0, 1, 0], &mut [])?,
        CUresult::CUDA_ERROR_INVALID_VALUE
    );
    Ok(())
}

fn large_shared_memory_needs_an_opt_in() -> TestResult {
    let (gpu, shape) = (Gpu::new()?, [1, 1, 60 << 10]);
    assert_eq!(
        try_launch(&gpu, shape, &mut [])?,
        CUresult::CUDA_ERROR_INVALID_VALUE
    );
    let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    call!(cuFuncSetAttribute(gpu.function(c"empty")?, limit, 60 << 10));
    assert_eq!(try_launch(&gpu, shape, &mut [])?, CUresult::CUDA_SUCCESS);
    Ok(())
}

fn cooperative_grid_must_fit_at_once() -> TestResult {
    let (gpu, mut grid, mut block) = (Gpu::new()?, 0, 0);
    call!(cuOccupancyMaxPotentialBlockSize(
        &mut grid,
        &mut block,
        gpu.function(c"empty")?,
        None,
        0,
        0
    ));
    let mut cooperative = [CUlaunchAttribute::default()];
    cooperative[0].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    cooperative[0].value.cooperative = 1;
    let mut launch = |grid| try_launch(&gpu, [grid as u32, block as u32, 0], &mut cooperative);
    assert_eq!(launch(grid)?, CUresult::CUDA_SUCCESS);
    assert_eq!(
        launch(grid + 1)?,
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
    );
    Ok(())
}

fn cluster_must_divide_the_grid() -> TestResult {
    let (gpu, mut cluster) = (Gpu::new()?, [CUlaunchAttribute::default()]);
    cluster[0].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    let value = &mut cluster[0].value;
    (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (2, 1, 1);
    assert_eq!(
        try_launch(&gpu, [4, 1, 0], &mut cluster)?,
        CUresult::CUDA_SUCCESS
    );
    assert_eq!(
        try_launch(&gpu, [3, 1, 0], &mut cluster)?,
        CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE
    );
    Ok(())
}

fn texture_reads_what_was_copied_to_its_array() -> TestResult {
    let texels = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_bits);
    let (gpu, from, to) = (Gpu::new()?, upload(&texels)?, alloc(6)?);
    let shape = CUDA_ARRAY3D_DESCRIPTOR {
        Width: 6,
        Height: 4,
        Format: CUarray_format::CU_AD_FORMAT_FLOAT,
        NumChannels: 1,
        ..Default::default()
    };
    let (mipmap, mut resource) = (
        get!(cuMipmappedArrayCreate(&shape, 2)),
        CUDA_RESOURCE_DESC::default(),
    );
    let level = get!(cuMipmappedArrayGetLevel(mipmap, 1));
    call!(cuMemcpy3D_v2(&CUDA_MEMCPY3D {
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
        dstArray: level,
        ..boxed((0, 0, 0), (from, 12, 2), [12, 2, 1])
    }));
    resource.res.array.hArray = level;
    let texture = get!(cuTexObjectCreate(&resource, &Default::default(), null()));
    gpu.launch(c"texture_2d", null_mut(), &[to, texture, 3, 2, 0])?;
    assert_eq!(read(to, 6, null_mut())?, texels);
    call!(cuTexObjectDestroy(texture));
    call!(cuMipmappedArrayDestroy(mipmap));
    Ok(())
}

fn registered_kernel_replaces_the_ptx() -> TestResult {
    sim().register_kernel("fill_u32", |launch| {
        let (to, value) = (launch.arg::<u64>(0), launch.arg::<u32>(1));
        let old: u32 = launch.load(to, 0)?;
        launch.store(to, 1, old + value + launch.block()[0])
    });
    let (gpu, address) = (Gpu::new()?, upload(&[100, 0])?);
    gpu.launch(c"fill_u32", null_mut(), &[address, 7, 2, 0])?;
    assert_eq!(read(address, 2, null_mut())?, [100, 139]);
    Ok(())
}

fn required_block_shows_in_no_attribute() -> TestResult {
    let _gpu = Gpu::new()?;
    let ptx = c".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry fixed() .reqntid 128 { ret; }\n";
    let module = get!(cuModuleLoadData(ptx.as_ptr().cast()));
    let function = get!(cuModuleGetFunction(module, c"fixed".as_ptr()));
    let most = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    assert_eq!(get!(cuFuncGetAttribute(most, function)), 1024);
    call!(cuModuleUnload(module));
    Ok(())
}

fn line_with_a_surface_has_at_most_32768_elements() -> TestResult {
    let _gpu = Gpu::new()?;
    let line = |width| CUDA_ARRAY3D_DESCRIPTOR {
        Width: width,
        Format: CUarray_format::CU_AD_FORMAT_FLOAT,
        NumChannels: 1,
        Flags: CUDA_ARRAY3D_SURFACE_LDST,
        ..Default::default()
    };
    let longest = get!(cuArray3DCreate_v2(&line(32_768)));
    call!(cuArrayDestroy(longest));
    // SAFETY: both pointers are valid for the call.
    let longer = unsafe { cuArray3DCreate_v2(&mut null_mut(), &line(32_769)) }?;
    assert_eq!(longer, CUresult::CUDA_ERROR_INVALID_VALUE);
    Ok(())
}
