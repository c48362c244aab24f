//! Asks the driver about its devices.

use std::ffi::CStr;

use anyhow::{Result, bail, ensure};
use cuda_sys::{CUdevice, CUdevice_attribute, CUresult, Unavailable};

/// Starts the driver and returns its devices, of which there is at least one.
pub fn all() -> Result<Vec<CUdevice>> {
    // SAFETY: the call takes no pointer.
    match unsafe { cuda_sys::cuInit(0) }? {
        CUresult::CUDA_SUCCESS => {}
        result => bail!("cuInit returned {result}; {}", remedy(result)),
    }
    // SAFETY: `out` is valid for the one integer that the call writes.
    let count = query(|out| unsafe { cuda_sys::cuDeviceGetCount(out) })?;
    let remedy = remedy(CUresult::CUDA_ERROR_NO_DEVICE);
    ensure!(count > 0, "the driver has no device; {remedy}");
    (0..count)
        // SAFETY: `out` is valid for the one handle that the call writes.
        .map(|ordinal| query(|out| unsafe { cuda_sys::cuDeviceGet(out, ordinal) }))
        .collect()
}

/// The device's name, compute capability and memory, and whether it has memory pools.
pub fn describe(device: CUdevice) -> Result<String> {
    let mut name = [0_u8; 256];
    // SAFETY: the call writes at most 255 bytes, which leaves the last of `name` zero.
    query(|&mut ()| unsafe { cuda_sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) })?;
    let name = CStr::from_bytes_until_nul(&name)?.to_string_lossy();
    // SAFETY: `out` is valid for the one size that the call writes.
    let bytes = query(|out| unsafe { cuda_sys::cuDeviceTotalMem_v2(out, device) })?;
    // SAFETY: `out` is valid for the one integer that the call writes.
    let attribute = |id| query(|out| unsafe { cuda_sys::cuDeviceGetAttribute(out, id, device) });
    let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let pools = match attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? {
        0 => "no memory pools",
        _ => "memory pools",
    };
    let mebibytes = bytes >> 20;
    Ok(format!(
        "{name}, compute capability {major}.{minor}, {mebibytes} MiB, {pools}"
    ))
}

/// Returns whether `device` can reach the memory of `peer`.
pub fn can_access(device: CUdevice, peer: CUdevice) -> Result<bool> {
    // SAFETY: `out` is valid for the one integer that the call writes.
    Ok(query(|out| unsafe { cuda_sys::cuDeviceCanAccessPeer(out, device, peer) })? != 0)
}

/// Makes a call that writes one value, and returns the value.
fn query<T: Default>(call: impl FnOnce(&mut T) -> Result<CUresult, Unavailable>) -> Result<T> {
    let mut value = T::default();
    let result = call(&mut value)?;
    ensure!(
        result == CUresult::CUDA_SUCCESS,
        "a query of the devices returned {result}"
    );
    Ok(value)
}

/// What to do when `cuInit` fails with `result`.
fn remedy(result: CUresult) -> &'static str {
    match result {
        CUresult::CUDA_ERROR_NO_DEVICE => {
            "check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it"
        }
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
            "the library and the kernel module differ: reboot, or reinstall the driver"
        }
        CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            "this GPU cannot use a compatibility driver: take it off the library path"
        }
        _ => "check that nvidia-smi works",
    }
}
