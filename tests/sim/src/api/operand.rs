//! One side of a copy: finds the memory, and checks the box against it.

use super::device::MAX_PITCH;
use super::prelude::*;
use crate::model::context::Site;
use crate::model::memory::{Kind, is_device_address};
use crate::model::transfer::{Extent, Layout, Side};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Residence {
    Device,
    Pinned,
    Pageable,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub side: Side,
    pub residence: Residence,
}

/// One side of a 2D or 3D copy, as its descriptor gives it.
pub(super) struct Described {
    pub memory_type: CUmemorytype,
    pub host: u64,
    pub device: u64,
    pub array: Handle,
    /// Bytes, rows and slices.
    pub origin: [usize; 3],
    pub pitch: usize,
    pub height: usize,
}

impl Operand {
    /// Memory of any kind, for a copy that runs at `site`.
    pub fn unified(call: &Call, site: Site, layout: Layout, extent: Extent) -> Outcome<Self> {
        let (address, span) = (layout.address, layout.span(extent)?);
        valid(address != 0 && address.checked_add(span).is_some())?;
        let tracked = is_device_address(address) || call.memory.find(address).is_some();
        let side = Side {
            layout,
            tracked,
            is_array: false,
        };
        let mut residence = Residence::Pageable;
        if tracked {
            let block = call.memory.get(address)?;
            block.offset(block.called, u64::MAX, address, span)?;
            residence = match block.kind {
                Kind::Registered {
                    portable: false, ..
                } if block.site.context != site.context => Residence::Pageable,
                _ if block.is_host() => Residence::Pinned,
                _ => Residence::Device,
            };
        }
        Ok(Operand { side, residence })
    }

    /// Memory that the caller named by a device pointer.
    pub fn device(call: &Call, site: Site, layout: Layout, extent: Extent) -> Outcome<Self> {
        let operand = Self::unified(call, site, layout, extent)?;
        valid(operand.residence != Residence::Pageable)?;
        Ok(operand)
    }

    pub fn of_type(
        call: &Call,
        site: Site,
        memory_type: CUmemorytype,
        layout: Layout,
        extent: Extent,
    ) -> Outcome<Self> {
        match memory_type {
            CUmemorytype::CU_MEMORYTYPE_HOST if is_device_address(layout.address) => {
                let line = format!("the host pointer {:#x} is a device address", layout.address);
                Err(misuse(INVALID_VALUE, line))
            }
            CUmemorytype::CU_MEMORYTYPE_HOST | CUmemorytype::CU_MEMORYTYPE_UNIFIED => {
                Self::unified(call, site, layout, extent)
            }
            CUmemorytype::CU_MEMORYTYPE_DEVICE => Self::device(call, site, layout, extent),
            _ => Err(INVALID_VALUE.into()),
        }
    }

    /// A box of an array. The first axis of `origin` and `extent` is in bytes.
    pub fn array(call: &Call, handle: Handle, origin: Extent, extent: Extent) -> Outcome<Self> {
        let array = call.arrays.get(handle)?;
        let (size, texel) = (array.bytes(), array.texel.bytes());
        valid(origin[0].is_multiple_of(texel) && extent[0].is_multiple_of(texel))?;
        if (0..3).any(|axis| origin[axis].saturating_add(extent[axis]) > size[axis]) {
            let line = format!("out of bounds: {extent:?} at {origin:?} in an array of {size:?}");
            return Err(misuse(INVALID_VALUE, line));
        }
        let mut layout = array.layout();
        layout.address += layout.offset(origin)?;
        Ok(Operand {
            side: Side {
                layout,
                tracked: true,
                is_array: true,
            },
            residence: Residence::Device,
        })
    }

    pub fn described(call: &Call, site: Site, side: &Described, extent: Extent) -> Outcome<Self> {
        let origin = side.origin.map(|each| each as u64);
        let address = match side.memory_type {
            CUmemorytype::CU_MEMORYTYPE_ARRAY => {
                return Self::array(call, side.array, origin, extent);
            }
            CUmemorytype::CU_MEMORYTYPE_HOST => side.host,
            _ => side.device,
        };
        let [right, bottom, back] = [0, 1, 2].map(|axis| origin[axis].saturating_add(extent[axis]));
        let (pitch, height) = (side.pitch as u64, side.height as u64);
        let is_one_row = bottom == 1 && back == 1;
        valid(pitch <= MAX_PITCH && (pitch >= right || (pitch == 0 && is_one_row)))?;
        valid(height >= bottom || back == 1)?;
        let mut layout = Layout {
            address,
            pitch,
            slice: pitch.saturating_mul(height),
        };
        layout.address = address
            .checked_add(layout.offset(origin)?)
            .ok_or(INVALID_VALUE)?;
        Self::of_type(call, site, side.memory_type, layout, extent)
    }

    /// Fails for another device's pool or virtual memory without access to it, which only the `Peer` calls can copy.
    pub fn check_pool_access(&self, call: &Call, site: Site, write: bool) -> Outcome {
        let block = call.memory.find(self.side.layout.address);
        let pooled = block.filter(|block| matches!(block.kind, Kind::Pool(_) | Kind::Reserved(_)));
        valid(pooled.is_none_or(|block| call.reaches(site, block, write)))
    }

    /// Fails unless device memory is on the device of the context that a `Peer` call names for it.
    pub fn check_device(&self, call: &Call, named: Site) -> Outcome {
        let address = self.side.layout.address;
        if self.residence == Residence::Device
            && call.memory.get(address)?.site.device != named.device
        {
            let line = format!(
                "wrong context: {address:#x} is not on device {}",
                named.device
            );
            return Err(misuse(INVALID_VALUE, line));
        }
        Ok(())
    }
}
