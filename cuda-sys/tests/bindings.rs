//! What the generated items promise, whichever header they came from.

use cuda_sys::*;

#[test]
fn each_form_of_a_function_has_its_own_release() {
    let forms = [
        (&symbol::cuCtxCreate_v2, "3.2"),
        (&symbol::cuCtxCreate_v3, "11.4"),
        (&symbol::cuCtxCreate_v4, "12.5"),
        (&symbol::cuMemcpyBatchAsync, "12.8"),
        (&symbol::cuMemcpyBatchAsync_v2, "13.0"),
        (&symbol::cuEventElapsedTime, "2.0"),
        (&symbol::cuEventElapsedTime_v2, "12.8"),
        (&symbol::cuMemcpyHtoDAsync_v2_ptsz, "7.0"),
        (&symbol::cuMemcpy3DWithAttributesAsync, "13.2"),
    ];
    for (symbol, since) in forms {
        assert_eq!(symbol.since().to_string(), since, "{}", symbol.name());
    }
}

#[test]
fn enums_show_their_names_and_keep_unknown_values() {
    assert_eq!(CUresult(600).name(), Some("CUDA_ERROR_NOT_READY"));
    assert_eq!(CUresult(9999).name(), None);
    assert_eq!(format!("{:?}", CUmemorytype(2)), "CU_MEMORYTYPE_DEVICE");
    assert_eq!(format!("{:?}", cudaError_enum(9999)), "CUresult(9999)");
}

#[test]
fn structs_default_to_zero() {
    let copy = CUDA_MEMCPY3D::default();
    assert!(copy.srcHost.is_null() && copy.dstArray.is_null());
    assert_eq!((copy.Depth, copy.dstMemoryType.0), (0, 0));
}

#[test]
fn macros_with_casts_have_the_type_of_the_cast() {
    let streams: [CUstream; 2] = [CU_STREAM_LEGACY, CU_STREAM_PER_THREAD];
    assert_eq!(streams.map(|stream| stream.addr()), [1, 2]);
    assert_eq!(CU_DEVICE_CPU, -1);
}

#[test]
fn a_location_keeps_its_id_where_the_header_has_it() {
    let location = CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, -7);
    assert_eq!(location.id(), -7);
    // SAFETY: `new` has written the whole id.
    assert_eq!(unsafe { location.__bindgen_anon_1.id }, -7);
}

#[test]
fn the_source_is_recorded() {
    assert!(SOURCE.release() >= Version::new(13, 2));
    let start = SOURCE
        .header()
        .map_or("the snapshot".into(), |path| path.display().to_string());
    assert!(
        SOURCE
            .to_string()
            .starts_with(&format!("{start} (CUDA {})", SOURCE.release()))
    );
}

#[test]
fn a_calls_result_fits_in_two_registers() {
    assert!(size_of::<Result<CUresult, Unavailable>>() <= 2 * size_of::<usize>());
}
