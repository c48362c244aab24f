//! CUDA arrays and mipmapped arrays.

use cuda_safe_ptx::Format;

use super::device::{ARRAY_1D, ARRAY_2D, ARRAY_3D, ARRAY_LAYERED, ARRAY_LAYERS, SURFACE_1D};
use super::prelude::*;
use crate::model::array::{Array, Texel};
use crate::model::context::Site;
use crate::model::memory::Kind;

pub(super) fn texel(format: CUarray_format, channels: u32) -> Outcome<Texel> {
    valid(matches!(channels, 1 | 2 | 4))?;
    let format = match format {
        CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8 => Format::Unsigned(1),
        CUarray_format::CU_AD_FORMAT_UNSIGNED_INT16 => Format::Unsigned(2),
        CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32 => Format::Unsigned(4),
        CUarray_format::CU_AD_FORMAT_SIGNED_INT8 => Format::Signed(1),
        CUarray_format::CU_AD_FORMAT_SIGNED_INT16 => Format::Signed(2),
        CUarray_format::CU_AD_FORMAT_SIGNED_INT32 => Format::Signed(4),
        CUarray_format::CU_AD_FORMAT_HALF => Format::Float(2),
        CUarray_format::CU_AD_FORMAT_FLOAT => Format::Float(4),
        _ => return Err(INVALID_VALUE.into()),
    };
    let channels = channels as usize;
    Ok(Texel { format, channels })
}

/// Checks a descriptor, and returns how many of its axes shrink from level to level.
fn check(shape: &CUDA_ARRAY3D_DESCRIPTOR) -> Outcome<usize> {
    let known = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_TEXTURE_GATHER;
    simulated(
        shape.Flags & !known == 0,
        "cubemaps, and sparse or deferred arrays",
    )?;
    let is_layered = shape.Flags & CUDA_ARRAY3D_LAYERED != 0;
    let limits = match (is_layered, shape.Height, shape.Depth) {
        (true, _, 1..) => [ARRAY_LAYERED, ARRAY_LAYERED, ARRAY_LAYERS],
        (false, 0, 0) if shape.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0 => [SURFACE_1D, 0, 0],
        (false, 0, 0) => [ARRAY_1D, 0, 0],
        (false, _, 0) => [ARRAY_2D[0], ARRAY_2D[1], 0],
        (false, 1.., _) => [ARRAY_3D; 3],
        _ => return Err(INVALID_VALUE.into()),
    };
    let sizes = [shape.Width, shape.Height, shape.Depth];
    valid(shape.Width > 0 && (0..3).all(|axis| sizes[axis] <= limits[axis] as usize))?;
    Ok(if is_layered { 2 } else { 3 })
}

/// Makes a level of a mipmapped array, or with no level a plain array.
fn create(
    call: &mut Call,
    site: Site,
    shape: &CUDA_ARRAY3D_DESCRIPTOR,
    level: Option<u32>,
) -> Outcome<Handle> {
    let mut sizes = [shape.Width, shape.Height, shape.Depth];
    for size in &mut sizes[..check(shape)?] {
        *size >>= level.unwrap_or(0);
    }
    let mut array = Array {
        base: 0,
        extent: sizes.map(|size| size.max(1) as u64),
        texel: texel(shape.Format, shape.NumChannels)?,
        allows_surfaces: shape.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0,
        is_level: level.is_some(),
    };
    call.forbid_unseen_call()?;
    array.base = call.allocate(site, array.bytes().iter().product(), Kind::Internal)?;
    Ok(call.arrays.insert(site.context, array))
}

fn destroy(call: &mut Call, arrays: &[Handle]) -> Outcome {
    call.calls.blocking += 1;
    for &array in arrays {
        let base = call.arrays.remove(array)?.base;
        call.release(base, &Default::default())?;
    }
    Ok(())
}

pub(super) fn cuArray3DCreate_v2(
    call: &mut Call,
    array: Out<Handle>,
    shape: &CUDA_ARRAY3D_DESCRIPTOR,
) -> Outcome {
    let site = call.current()?;
    array.set(create(call, site, shape, None)?)
}

pub(super) fn cuArrayDestroy(call: &mut Call, array: Handle) -> Outcome {
    call.current()?;
    if call.arrays.get(array)?.is_level {
        return Err(misuse(
            INVALID_VALUE,
            "a level is destroyed with its mipmapped array".into(),
        ));
    }
    call.forbid_unseen_call()?;
    destroy(call, &[array])
}

/// A real driver keeps a destroyed context's mipmaps, freed, in a list that these calls write to.
fn check_mipmap_list(call: &Call) -> Outcome {
    match call.lost_mipmaps {
        true => Err(misuse(
            CUresult::CUDA_ERROR_UNKNOWN,
            "a context was destroyed with a mipmap in it, so this corrupts the heap".to_owned(),
        )),
        false => Ok(()),
    }
}

pub(super) fn cuMipmappedArrayCreate(
    call: &mut Call,
    mipmap: Out<Handle>,
    shape: &CUDA_ARRAY3D_DESCRIPTOR,
    count: u32,
) -> Outcome {
    let site = call.current()?;
    check_mipmap_list(call)?;
    let sizes = [shape.Width, shape.Height, shape.Depth];
    let largest = sizes[..check(shape)?]
        .iter()
        .fold(1, |most, &size| size.max(most));
    let mut levels = Vec::new();
    for level in 0..count.clamp(1, 1 + largest.ilog2()) {
        match create(call, site, shape, Some(level)) {
            Ok(array) => levels.push(array),
            Err(failure) => return destroy(call, &levels).and(Err(failure)),
        }
    }
    mipmap.set(call.mipmaps.insert(site.context, levels))
}

pub(super) fn cuMipmappedArrayGetLevel(
    call: &mut Call,
    array: Out<Handle>,
    mipmap: Handle,
    level: u32,
) -> Outcome {
    call.current()?;
    array.set(
        *call
            .mipmaps
            .get(mipmap)?
            .get(level as usize)
            .ok_or(INVALID_VALUE)?,
    )
}

pub(super) fn cuMipmappedArrayDestroy(call: &mut Call, mipmap: Handle) -> Outcome {
    call.current()?;
    call.forbid_unseen_call()?;
    check_mipmap_list(call)?;
    let levels = call.mipmaps.remove(mipmap)?;
    destroy(call, &levels)
}
