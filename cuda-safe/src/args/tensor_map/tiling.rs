//! A view and its tile in the driver's terms, checked against its rules. Pure.

#![forbid(unsafe_code)]

use super::TensorMapOptions;
use crate::Result;
use crate::error::invalid;
use cuda_sys::{CUtensorMapDataType as Element, CUtensorMapFloatOOBfill as Fill};
use cuda_sys::{CUtensorMapL2promotion as Promotion, CUtensorMapSwizzle as Swizzle};
use std::any::{TypeId, type_name};

pub(super) const MAX_RANK: usize = 5;
/// The bytes in which addresses, strides and a tile's rows are counted.
const UNIT: u64 = 16;
const MAX_STRIDE: u64 = (1 << 40) - UNIT;

/// The lists start with the view's last axis.
pub(super) struct Tiling {
    pub(super) element: Element,
    pub(super) rank: u32,
    pub(super) shape: [u64; MAX_RANK],
    /// In bytes.
    pub(super) strides: [u64; MAX_RANK],
    pub(super) tile: [u32; MAX_RANK],
    pub(super) swizzle: Swizzle,
    pub(super) l2_promotion: Promotion,
    pub(super) fill: Fill,
}

fn float<T: 'static>() -> Option<Element> {
    let floats = [
        (
            TypeId::of::<f32>(),
            Element::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        ),
        (
            TypeId::of::<f64>(),
            Element::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        ),
        #[cfg(feature = "half")]
        (
            TypeId::of::<half::f16>(),
            Element::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        ),
        #[cfg(feature = "half")]
        (
            TypeId::of::<half::bf16>(),
            Element::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        ),
    ];
    let found = floats.into_iter().find(|&(id, _)| id == TypeId::of::<T>());
    found.map(|(_, element)| element)
}

/// The sign matters only to reductions. Any other type is moved as its bits.
fn integer<T: 'static>() -> Result<Element> {
    let is_signed = [
        TypeId::of::<i32>(),
        TypeId::of::<i64>(),
        TypeId::of::<isize>(),
    ]
    .contains(&TypeId::of::<T>());
    match (size_of::<T>(), is_signed) {
        (1, _) => Ok(Element::CU_TENSOR_MAP_DATA_TYPE_UINT8),
        (2, _) => Ok(Element::CU_TENSOR_MAP_DATA_TYPE_UINT16),
        (4, false) => Ok(Element::CU_TENSOR_MAP_DATA_TYPE_UINT32),
        (4, true) => Ok(Element::CU_TENSOR_MAP_DATA_TYPE_INT32),
        (8, false) => Ok(Element::CU_TENSOR_MAP_DATA_TYPE_UINT64),
        (8, true) => Ok(Element::CU_TENSOR_MAP_DATA_TYPE_INT64),
        (size, _) => Err(invalid!(
            "a tensor map's elements have 1, 2, 4 or 8 bytes, and {} has {size}; cast the region",
            type_name::<T>()
        )),
    }
}

pub(super) fn check_address(address: u64) -> Result<()> {
    match address % UNIT {
        0 => Ok(()),
        past => Err(invalid!(
            "a tensor map starts at a multiple of 16 bytes, and this view starts {past} after one"
        )),
    }
}

impl TensorMapOptions {
    fn swizzle_for(self, row: u64) -> Result<Swizzle> {
        let swizzle = match self.swizzle {
            0 => return Ok(Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE),
            32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            other => return Err(invalid!("a swizzle spans 32, 64 or 128 bytes, not {other}")),
        };
        match row <= self.swizzle as u64 {
            true => Ok(swizzle),
            false => Err(invalid!(
                "a tile's row of {row} bytes does not fit in a swizzle of {}",
                self.swizzle
            )),
        }
    }

    fn promotion(self) -> Result<Promotion> {
        match self.l2_promotion {
            0 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE),
            64 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_64B),
            128 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            256 => Ok(Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B),
            other => Err(invalid!(
                "an L2 promotion is of 64, 128 or 256 bytes, not {other}"
            )),
        }
    }

    fn fill_for<T: 'static>(self) -> Result<Fill> {
        match (self.fills_nan, float::<T>()) {
            (false, _) => Ok(Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
            (true, Some(_)) => Ok(Fill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA),
            (true, None) => Err(invalid!(
                "a tensor map of {} has no NaN to fill with",
                type_name::<T>()
            )),
        }
    }
}

impl Tiling {
    /// The lists are in the view's order, have one length, and count elements.
    pub(super) fn new<T: 'static>(
        shape: &[usize],
        strides: &[usize],
        tile: &[usize],
        options: TensorMapOptions,
    ) -> Result<Self> {
        let (rank, size) = (shape.len(), size_of::<T>() as u64);
        let element = float::<T>().map_or_else(integer::<T>, Ok)?;
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(invalid!(
                "a tensor map has 1 to {MAX_RANK} axes, not {rank}"
            ));
        }
        if shape
            .iter()
            .any(|&len| !(1..=1 << 31).contains(&(len as u64)))
        {
            return Err(invalid!(
                "a tensor map has 1 to 2^31 elements along each axis, not {shape:?}"
            ));
        }
        if tile.iter().any(|len| !(1..=256).contains(len)) {
            return Err(invalid!(
                "a tile has 1 to 256 elements along each axis, not {tile:?}"
            ));
        }
        let row = tile[rank - 1] as u64 * size;
        if !row.is_multiple_of(UNIT) {
            return Err(invalid!(
                "a tile's rows are multiples of 16 bytes, and those of {tile:?} have {row}"
            ));
        }
        let mut tiling = Self {
            element,
            rank: rank as u32,
            shape: [1; MAX_RANK],
            strides: byte_strides(shape, strides, size)?,
            tile: [1; MAX_RANK],
            swizzle: options.swizzle_for(row)?,
            l2_promotion: options.promotion()?,
            fill: options.fill_for::<T>()?,
        };
        for (index, axis) in (0..rank).rev().enumerate() {
            (tiling.shape[index], tiling.tile[index]) = (shape[axis] as u64, tile[axis] as u32);
        }
        Ok(tiling)
    }

    /// Returns how many bytes there are from the first element to the end of the last.
    pub(super) fn span(&self) -> u64 {
        let steps = self.shape.iter().zip(self.strides);
        steps.fold(self.strides[0], |span, (len, stride)| {
            span + (len - 1) * stride
        })
    }

    /// A store writes whole pieces of 16 bytes, also where the row ends inside one. The rest may be another's.
    pub(super) fn check_stores<T>(&self) -> Result<()> {
        match self.shape[0] * size_of::<T>() as u64 {
            row if row.is_multiple_of(UNIT) => Ok(()),
            row => Err(invalid!(
                "a store through a tensor map would write past this view's rows of {row} bytes, up to a multiple \
                 of 16; widen the view over its padding, or map a read-only one"
            )),
        }
    }
}

fn byte_strides(shape: &[usize], strides: &[usize], size: u64) -> Result<[u64; MAX_RANK]> {
    let last = shape.len() - 1;
    if shape[last] > 1 && strides[last] != 1 {
        return Err(invalid!(
            "a tensor map's last axis is contiguous, and this view's has a stride of {}; permute or copy it",
            strides[last]
        ));
    }
    let mut bytes = [size; MAX_RANK];
    for (index, axis) in (1..).zip((0..last).rev()) {
        let stride = match shape[axis] {
            // It is never stepped along, so the view's may be anything.
            1 => (bytes[index - 1]
                .saturating_mul(shape[axis + 1] as u64)
                .min(MAX_STRIDE))
            .next_multiple_of(UNIT),
            _ => (strides[axis] as u64).saturating_mul(size),
        };
        if !stride.is_multiple_of(UNIT) || stride > MAX_STRIDE {
            return Err(invalid!(
                "a tensor map's strides are multiples of 16 bytes below 2^40, and that of axis {axis} is \
                 {stride}; pad the rows, as Stream::zeroed_pitched does"
            ));
        }
        bytes[index] = stride;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::{Element, TensorMapOptions, Tiling};

    #[test]
    fn axes_are_reversed_and_one_of_a_single_element_gets_a_valid_stride() {
        let options = TensorMapOptions::new();
        let tiling = Tiling::new::<i32>(&[2, 1, 5], &[64, 3, 1], &[2, 1, 4], options).unwrap();
        assert_eq!(
            (tiling.element, tiling.rank),
            (Element::CU_TENSOR_MAP_DATA_TYPE_INT32, 3)
        );
        assert_eq!(tiling.shape[..3], [5, 1, 2]);
        assert_eq!(tiling.strides[..3], [4, 32, 256]);
        assert_eq!(tiling.tile[..3], [4, 1, 2]);
    }

    #[test]
    fn lengths_and_strides_end_at_the_drivers_limits() {
        let is_taken = |len, stride| {
            Tiling::new::<u8>(&[2, len], &[stride, 1], &[1, 16], TensorMapOptions::new()).is_ok()
        };
        assert!(is_taken(1 << 31, (1 << 40) - 16));
        assert!(
            !is_taken((1 << 31) + 1, 16) && !is_taken(16, 1 << 40) && !is_taken(16, usize::MAX)
        );
    }
}
