//! Tensor maps.

use cuda_safe_ptx::TensorMap;

use super::device::SHARED_PER_MULTIPROCESSOR;
use super::prelude::*;

/// The size of an element, and whether it is a float.
fn element(kind: CUtensorMapDataType) -> Outcome<(u8, bool)> {
    use CUtensorMapDataType as T;
    match kind {
        T::CU_TENSOR_MAP_DATA_TYPE_UINT8 => Ok((1, false)),
        T::CU_TENSOR_MAP_DATA_TYPE_UINT16 => Ok((2, false)),
        T::CU_TENSOR_MAP_DATA_TYPE_UINT32 | T::CU_TENSOR_MAP_DATA_TYPE_INT32 => Ok((4, false)),
        T::CU_TENSOR_MAP_DATA_TYPE_UINT64 | T::CU_TENSOR_MAP_DATA_TYPE_INT64 => Ok((8, false)),
        T::CU_TENSOR_MAP_DATA_TYPE_FLOAT16 | T::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 => Ok((2, true)),
        T::CU_TENSOR_MAP_DATA_TYPE_FLOAT32 => Ok((4, true)),
        T::CU_TENSOR_MAP_DATA_TYPE_FLOAT64 => Ok((8, true)),
        _ => Err(not_simulated(
            "a tensor map that rounds, flushes or packs its values",
        )),
    }
}

fn padded<T: Copy + Default, const N: usize>(list: &[T]) -> [T; N] {
    std::array::from_fn(|axis| list.get(axis).copied().unwrap_or_default())
}

/// Since 12.0.
pub(super) fn cuTensorMapEncodeTiled(
    call: &mut Call,
    mut map: List<u8>,
    kind: CUtensorMapDataType,
    rank: u32,
    address: u64,
    shape: List<u64>,
    strides: List<u64>,
    tile: List<u32>,
    steps: List<u32>,
    interleave: CUtensorMapInterleave,
    swizzle: CUtensorMapSwizzle,
    promotion: CUtensorMapL2promotion,
    fill: CUtensorMapFloatOOBfill,
) -> Outcome {
    call.current()?;
    ensure(call.settings.capability >= 90, NOT_SUPPORTED)?;
    simulated(
        interleave == CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
        "an interleaved tensor map",
    )?;
    let swizzle: u8 = *[0, 32, 64, 128]
        .get(swizzle.0 as usize)
        .ok_or_else(|| not_simulated("a swizzle of pieces above 16 bytes"))?;
    let ((element, is_float), rank) = (element(kind)?, rank as usize);
    valid(map.take(128)?.as_ptr().addr().is_multiple_of(64))?;
    valid((1..=5).contains(&rank) && address != 0 && address.is_multiple_of(16))?;
    valid(promotion.0 <= 3 && fill.0 <= u32::from(is_float))?;
    let (shape, strides) = (shape.take(rank)?, strides.take(rank - 1)?);
    let (tile, steps) = (tile.take(rank)?, steps.take(rank)?);
    valid(shape.iter().all(|len| (1..=1 << 32).contains(len)))?;
    valid(
        strides
            .iter()
            .all(|&stride| stride.is_multiple_of(16) && stride < 1 << 40),
    )?;
    valid(tile.iter().all(|len| (1..=256).contains(len)))?;
    valid(steps.iter().all(|step| (1..=8).contains(step)))?;
    let row = tile[0] * u32::from(element);
    valid(row.is_multiple_of(16) && (swizzle == 0 || row <= swizzle.into()))?;
    let rows = (tile.iter().zip(steps).skip(1)).map(|(len, &step)| u64::from(len.div_ceil(step)));
    valid(rows.product::<u64>() * u64::from(row) <= SHARED_PER_MULTIPROCESSOR.into())?;
    let described = TensorMap {
        address,
        element,
        rank: rank as u8,
        swizzle,
        fills_nan: fill.0 != 0,
        // A defect of real drivers, which ask for it also where the memory is smaller.
        has_large_window: call.settings.capability >= 100,
        shape: padded(shape),
        strides: padded(strides),
        tile: padded(tile),
        steps: padded(steps),
    };
    let mut bytes = described.to_bytes().into_iter().enumerate();
    bytes.try_for_each(|(index, byte)| map.put(index, byte))
}
