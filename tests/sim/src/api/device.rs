//! Start-up, error names, and what a device says about itself.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Mutex, PoisonError};

use super::prelude::*;
use crate::model::context::{Context, Device};
use crate::model::pool::Pool;
use crate::model::release::driver_version;
use crate::model::settings::Settings;

pub(super) const MULTIPROCESSORS: u32 = 4;
pub(super) const THREADS_PER_BLOCK: u32 = 1024;
pub(super) const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub(super) const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub(super) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub(super) const SHARED_PER_BLOCK: u32 = 48 << 10;
pub(super) const SHARED_PER_BLOCK_OPT_IN: u32 = 227 << 10;
pub(super) const SHARED_PER_MULTIPROCESSOR: u32 = 228 << 10;
pub(super) const SHARED_RESERVED: u32 = 1 << 10;
pub(super) const MAX_PITCH: u64 = i32::MAX as u64;
pub(super) const ARRAY_1D: u32 = 131_072;
pub(super) const SURFACE_1D: u32 = 32_768;
pub(super) const ARRAY_2D: [u32; 2] = [131_072, 65_536];
pub(super) const ARRAY_3D: u32 = 16_384;
pub(super) const ARRAY_LAYERED: u32 = 32_768;
pub(super) const ARRAY_LAYERS: u32 = 2048;

pub(super) fn cuInit(call: &mut Call, flags: u32) -> Outcome {
    valid(flags == 0)?;
    if call.devices.is_empty() {
        call.settings = Settings::from_environment()?;
        for ordinal in 0..call.settings.devices {
            let device = Device {
                primary: call.contexts.insert(0, Context::inactive(ordinal)),
                retains: 0,
                excused_retains: 0,
                default_pool: call.pools.insert(0, Pool::new(ordinal, 0)),
                used: 0,
                fault: None,
            };
            call.devices.push(device);
        }
    }
    ensure(!call.devices.is_empty(), CUresult::CUDA_ERROR_NO_DEVICE)
}

pub(super) fn cuDriverGetVersion(_: &mut Call, version: Out<u32>) -> Outcome {
    version.set(driver_version())
}

/// Gives a text made from a code's name, which lives as long as the process.
fn describe(code: CUresult, text: Out<*const c_char>, make: impl Fn(&str) -> String) -> Outcome {
    static TEXTS: Mutex<BTreeMap<String, CString>> = Mutex::new(BTreeMap::new());
    text.set(std::ptr::null())?;
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = texts.entry(make(code.name().ok_or(INVALID_VALUE)?));
    text.set(
        kept.or_insert_with_key(|made| CString::new(&**made).unwrap_or_default())
            .as_ptr(),
    )
}

pub(super) fn cuGetErrorName(_: &mut Call, code: CUresult, text: Out<*const c_char>) -> Outcome {
    describe(code, text, str::to_owned)
}

pub(super) fn cuGetErrorString(
    call: &mut Call,
    code: CUresult,
    text: Out<*const c_char>,
) -> Outcome {
    describe(code, text, |name| {
        if let (Some(gap), "CUDA_ERROR_NOT_SUPPORTED") = (crate::model::gap::last(), name) {
            return gap;
        }
        // `cuda-safe` knows the text by how it begins.
        if let (Some(cause), "CUDA_ERROR_LAUNCH_FAILED") = (&call.bad_index, name) {
            return format!("simulated kernel {cause}");
        }
        let words = name.strip_prefix("CUDA_ERROR_").unwrap_or("NO_ERROR");
        words.to_lowercase().replace('_', " ")
    })
}

pub(super) fn cuDeviceGet(call: &mut Call, device: Out<i32>, ordinal: i32) -> Outcome {
    call.ordinal(ordinal)?;
    device.set(ordinal)
}

pub(super) fn cuDeviceGetCount(call: &mut Call, count: Out<i32>) -> Outcome {
    count.set(call.devices.len() as i32)
}

pub(super) fn cuDeviceGetName(
    call: &mut Call,
    mut name: List<u8>,
    room: i32,
    device: i32,
) -> Outcome {
    call.ordinal(device)?;
    valid(room > 0)?;
    name.put_text("Simulated GPU", room as usize).map(drop)
}

pub(super) fn cuDeviceGetUuid_v2(call: &mut Call, uuid: Out<[u8; 16]>, device: i32) -> Outcome {
    let mut bytes = *b"simulated-gpu-\xff\0";
    bytes[15] = call.ordinal(device)? as u8;
    uuid.set(bytes)
}

pub(super) fn cuDeviceTotalMem_v2(call: &mut Call, bytes: Out<u64>, device: i32) -> Outcome {
    call.ordinal(device)?;
    bytes.set(call.settings.memory)
}

pub(super) fn cuDeviceCanAccessPeer(
    call: &mut Call,
    can: Out<i32>,
    device: i32,
    peer: i32,
) -> Outcome {
    let differ = call.ordinal(device)? != call.ordinal(peer)?;
    can.set((differ && call.settings.peer_access).into())
}

pub(super) fn cuDeviceGetAttribute(
    call: &mut Call,
    value: Out<u32>,
    attribute: CUdevice_attribute,
    device: i32,
) -> Outcome {
    let device = call.ordinal(device)?;
    let name = attribute
        .name()
        .and_then(|name| name.strip_prefix("CU_DEVICE_ATTRIBUTE_"));
    value.set(
        match name.filter(|&name| name != "MAX").ok_or(INVALID_VALUE)? {
            "COMPUTE_CAPABILITY_MAJOR" => call.settings.capability / 10,
            "COMPUTE_CAPABILITY_MINOR" => call.settings.capability % 10,
            "COMPUTE_MODE" if call.settings.exclusive => {
                CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS.0
            }
            "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM" => call.settings.host_pointers.into(),
            "HOST_REGISTER_SUPPORTED" | "READ_ONLY_HOST_REGISTER_SUPPORTED" => {
                (call.settings.registration_error != Some(NOT_SUPPORTED)).into()
            }
            "CLUSTER_LAUNCH" => (call.settings.capability >= 90).into(),
            "MULTIPROCESSOR_COUNT" => MULTIPROCESSORS,
            "WARP_SIZE" | "TEXTURE_PITCH_ALIGNMENT" => 32,
            "MAX_THREADS_PER_BLOCK" => THREADS_PER_BLOCK,
            "MAX_THREADS_PER_MULTIPROCESSOR" => THREADS_PER_MULTIPROCESSOR,
            "MAX_BLOCKS_PER_MULTIPROCESSOR" => BLOCKS_PER_MULTIPROCESSOR,
            "MAX_BLOCK_DIM_X" => MAX_BLOCK[0],
            "MAX_BLOCK_DIM_Y" => MAX_BLOCK[1],
            "MAX_BLOCK_DIM_Z" => MAX_BLOCK[2],
            "MAX_GRID_DIM_X" => MAX_GRID[0],
            "MAX_GRID_DIM_Y" => MAX_GRID[1],
            "MAX_GRID_DIM_Z" => MAX_GRID[2],
            "MAX_SHARED_MEMORY_PER_BLOCK" => SHARED_PER_BLOCK,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN" => SHARED_PER_BLOCK_OPT_IN,
            "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR" => SHARED_PER_MULTIPROCESSOR,
            "RESERVED_SHARED_MEMORY_PER_BLOCK" => SHARED_RESERVED,
            "TOTAL_CONSTANT_MEMORY"
            | "MAX_REGISTERS_PER_BLOCK"
            | "MAX_REGISTERS_PER_MULTIPROCESSOR" => 1 << 16,
            "MAX_PITCH" => MAX_PITCH as u32,
            "TEXTURE_ALIGNMENT" | "SURFACE_ALIGNMENT" => 512,
            "CLOCK_RATE" | "MEMORY_CLOCK_RATE" => 1_000_000,
            "GLOBAL_MEMORY_BUS_WIDTH" => 512,
            "L2_CACHE_SIZE" => 1 << 20,
            "ASYNC_ENGINE_COUNT" => 3,
            "PCI_BUS_ID" => 1 + device as u32,
            "MEMORY_POOLS_SUPPORTED" => call.settings.pools.into(),
            "GPU_OVERLAP"
            | "CAN_MAP_HOST_MEMORY"
            | "CONCURRENT_KERNELS"
            | "UNIFIED_ADDRESSING"
            | "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"
            | "VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED"
            | "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED"
            | "IPC_EVENT_SUPPORTED"
            | "GPU_DIRECT_RDMA_SUPPORTED"
            | "GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED"
            | "STREAM_PRIORITIES_SUPPORTED"
            | "COOPERATIVE_LAUNCH" => 1,
            name if name.starts_with("MAXIMUM_") => array_limit(name),
            _ => 0,
        },
    )
}

fn array_limit(name: &str) -> u32 {
    let limits = [
        ("1D_LINEAR", 1 << 28),
        ("LINEAR_PITCH", 2_097_120),
        ("LAYERS", ARRAY_LAYERS),
        ("LAYERED", ARRAY_LAYERED),
        ("3D", ARRAY_3D),
        ("SURFACE1D", SURFACE_1D),
        ("1D", ARRAY_1D),
        ("HEIGHT", ARRAY_2D[1]),
    ];
    let limit = limits.iter().find(|(part, _)| name.contains(part));
    limit.map_or(ARRAY_2D[0], |&(_, limit)| limit)
}
