//! The made-up addresses through which an array is treated like any memory.

use super::Memory;
use super::strided::Strided;
use crate::Layout;
use crate::driver::Handle;
use crate::layout::Footprint;
use crate::order::Resource;
use cuda_sys::{CUarray, CUarray_st};
use std::sync::Arc;

/// Whether the first axis counts layers, between which a texture does not interpolate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ArrayKind {
    Plain,
    Layered,
}

/// An array, or one level of a mipmapped one.
///
/// Its elements get made-up addresses, so that views, copies and ordering treat it like any memory.
/// Each row and each plane is padded, which keeps its axes from ever being joined.
pub(crate) struct Level {
    pub(crate) resource: Arc<Resource>,
    pub(crate) raw: Handle<CUarray_st>,
    base: u64,
    pub(crate) pitch: usize,
    pub(crate) plane: usize,
}

/// How far apart the levels' addresses start. No GPU has memory for a level that comes near it.
const LEVEL_SPACE: u64 = 1 << 48;

impl Level {
    pub(crate) fn footprint(&self) -> Footprint {
        Footprint::range(self.base..self.base + LEVEL_SPACE)
    }

    /// Returns the driver's x in bytes, y and z of an address.
    pub(crate) fn origin(&self, address: u64) -> [usize; 3] {
        let offset = (address - self.base) as usize;
        [
            offset % self.pitch,
            offset % self.plane / self.pitch,
            offset / self.plane,
        ]
    }
}

/// A level together with its shape.
pub(crate) struct Shaped<const N: usize> {
    pub(crate) level: Level,
    pub(crate) layout: Layout<N>,
}

/// Returns which of the driver's x, y and z each axis is.
fn directions<const N: usize>(kind: ArrayKind) -> [usize; N] {
    const { assert!(N >= 1 && N <= 3, "an array has one, two or three axes") };
    std::array::from_fn(|axis| {
        if axis == 0 && kind == ArrayKind::Layered {
            2
        } else {
            N - 1 - axis
        }
    })
}

/// Returns the driver's width, height and depth, with 0 for those that the array lacks.
pub(crate) fn extent<const N: usize>(shape: [usize; N], kind: ArrayKind) -> [usize; 3] {
    let mut extent = [0; 3];
    directions::<N>(kind)
        .into_iter()
        .zip(shape)
        .for_each(|(direction, len)| extent[direction] = len);
    extent
}

impl<const N: usize> Shaped<N> {
    pub(crate) fn new<T>(
        resource: &Arc<Resource>,
        raw: CUarray,
        index: usize,
        shape: [usize; N],
        kind: ArrayKind,
    ) -> Self {
        let [width, height, _] = extent(shape, kind);
        let steps = [1, width + 1, (width + 1) * (height.max(1) + 1)];
        let [_, pitch, plane] = steps.map(|step| step * size_of::<T>());
        let level = Level {
            resource: resource.clone(),
            raw: Handle(raw),
            base: index as u64 * LEVEL_SPACE,
            pitch,
            plane,
        };
        Self {
            level,
            layout: Layout::strided(shape, directions(kind).map(|direction| steps[direction])),
        }
    }

    pub(crate) fn strided(&self) -> Strided<'_, N> {
        Strided {
            memory: Memory::Array(&self.level),
            address: self.level.base,
            layout: self.layout,
        }
    }
}
