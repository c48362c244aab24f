//! GPUs and their properties.

use crate::Result;
use crate::driver::{self, call, fetch};
use crate::error::invalid;
use cuda_sys::{CUdevice, CUdevice_attribute, CUuuid};

/// A GPU. It holds no resource: see [`Context`](crate::Context) for that.
///
/// ```
/// # cuda_safe_sim::install();
/// for device in cuda_safe::Device::all()? {
///     let (major, minor) = device.compute_capability()?;
///     println!("{}: sm_{major}{minor}, {} bytes", device.name()?, device.total_memory()?);
/// }
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    ordinal: usize,
    raw: CUdevice,
}

impl Device {
    /// Returns the GPU with this number, counting from 0. The first call loads the driver.
    ///
    /// # Errors
    /// [`Error::NoDriver`](crate::Error::NoDriver), or
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if there are not that many GPUs.
    #[doc(alias = "cuDeviceGet")]
    pub fn get(ordinal: usize) -> Result<Self> {
        let all = Self::all()?;
        let count = all.len();
        all.into_iter()
            .nth(ordinal)
            .ok_or_else(|| invalid!("there is no device {ordinal}: the driver sees {count}"))
    }

    /// Returns every GPU. The list is empty if there is a driver and no GPU.
    ///
    /// # Errors
    /// [`Error::NoDriver`](crate::Error::NoDriver).
    #[doc(alias = "cuDeviceGetCount")]
    pub fn all() -> Result<Vec<Self>> {
        match driver::init() {
            Err(error) if error.is(cuda_sys::CUresult::CUDA_ERROR_NO_DEVICE) => {
                return Ok(Vec::new());
            }
            other => other?,
        }
        // SAFETY: the only argument is the result's place.
        let count = unsafe { fetch!(|out| cuDeviceGetCount(out)) }?;
        let device = |ordinal| {
            // SAFETY: the driver checks the ordinal.
            let raw = unsafe { fetch!(|out| cuDeviceGet(out, ordinal)) }?;
            Ok(Self {
                ordinal: ordinal as usize,
                raw,
            })
        };
        (0..count).map(device).collect()
    }

    pub(crate) fn from_raw(raw: CUdevice) -> Result<Self> {
        let found = Self::all()?.into_iter().find(|device| device.raw == raw);
        found.ok_or_else(|| invalid!("the driver does not list device {raw}"))
    }

    /// Returns the number that [`get`](Self::get) takes.
    pub fn ordinal(self) -> usize {
        self.ordinal
    }

    /// Returns the driver's handle.
    pub fn as_raw(self) -> CUdevice {
        self.raw
    }

    /// Returns the product's name, such as "NVIDIA H200".
    #[doc(alias = "cuDeviceGetName")]
    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the length that it is given.
        unsafe {
            call!(cuDeviceGetName(
                name.as_mut_ptr().cast(),
                name.len() as i32,
                self.raw
            ))
        }?;
        Ok(driver::text(&name))
    }

    /// Returns the identifier that stays the same across processes and reboots.
    #[doc(alias = "cuDeviceGetUuid")]
    pub fn uuid(self) -> Result<[u8; 16]> {
        // SAFETY: the driver checks the device.
        let uuid: CUuuid = unsafe { fetch!(|out| cuDeviceGetUuid_v2(out, self.raw)) }?;
        Ok(bytemuck::cast(uuid.bytes))
    }

    /// Returns the size of the GPU's memory in bytes.
    #[doc(alias = "cuDeviceTotalMem")]
    pub fn total_memory(self) -> Result<usize> {
        // SAFETY: the driver checks the device.
        unsafe { fetch!(|out| cuDeviceTotalMem_v2(out, self.raw)) }
    }

    /// Returns the major and the minor compute capability.
    pub fn compute_capability(self) -> Result<(u32, u32)> {
        let major =
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor =
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok((major as u32, minor as u32))
    }

    /// Returns any of the driver's attributes.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn attribute(self, attribute: CUdevice_attribute) -> Result<i32> {
        // SAFETY: the driver checks the attribute and the device.
        unsafe { fetch!(|out| cuDeviceGetAttribute(out, attribute, self.raw)) }
    }

    /// Returns whether [peer access](crate::Context::enable_peer_access) from this GPU to `peer` can
    /// be enabled. Copies never need it.
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(self, peer: Self) -> Result<bool> {
        // SAFETY: the driver checks both devices.
        unsafe { fetch!(|out| cuDeviceCanAccessPeer(out, self.raw, peer.raw)) }
            .map(|can: i32| can != 0)
    }

    pub(crate) fn limits(self) -> Result<Limits> {
        use CUdevice_attribute as A;
        Ok(Limits {
            memory: self.total_memory()?,
            multiprocessors: self.attribute(A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
            threads_per_multiprocessor: self
                .attribute(A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?
                as u32,
            max_pitch: self.attribute(A::CU_DEVICE_ATTRIBUTE_MAX_PITCH)? as usize,
            has_pools: self.attribute(A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            has_virtual_memory: self
                .attribute(A::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)?
                != 0,
            uses_host_pointers: self
                .attribute(A::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)?
                != 0,
            reads_pageable: self.attribute(A::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
        })
    }
}

/// The properties that allocations and copies consult, read once for each context.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) memory: usize,
    pub(crate) multiprocessors: u32,
    pub(crate) threads_per_multiprocessor: u32,
    pub(crate) max_pitch: usize,
    pub(crate) has_pools: bool,
    pub(crate) has_virtual_memory: bool,
    /// The GPU sees pinned memory at the address that the host does.
    pub(crate) uses_host_pointers: bool,
    /// The GPU can read ordinary host memory in place, so the driver need not copy it in the call.
    pub(crate) reads_pageable: bool,
}
