//! Texture and surface objects.

use cuda_safe_ptx::{AddressMode, Format, Sampler};

use super::array::texel;
use super::operand::Operand;
use super::prelude::*;
use crate::model::array::{Array, Image, Texel};
use crate::model::context::Site;
use crate::model::transfer::{Extent, Layout};

/// The memory behind an object. The extent is that of the first level, in elements.
struct Resource {
    texel: Texel,
    extent: Extent,
    levels: Vec<Layout>,
    allows_surfaces: bool,
}

fn of_arrays(call: &Call, site: Site, handles: &[Handle]) -> Outcome<Resource> {
    call.arrays.check_owner(handles[0], site.context)?;
    let first = call.arrays.get(handles[0])?;
    let levels = handles
        .iter()
        .map(|&array| call.arrays.get(array).map(Array::layout));
    Ok(Resource {
        texel: first.texel,
        extent: first.extent,
        levels: levels.collect::<Outcome<_>>()?,
        allows_surfaces: first.allows_surfaces,
    })
}

fn of_memory(
    call: &Call,
    site: Site,
    address: u64,
    pitch: u64,
    texel: Texel,
    [width, height]: [u64; 2],
) -> Outcome<Resource> {
    let row = width.saturating_mul(texel.bytes());
    valid(address.is_multiple_of(512) && width > 0 && height > 0 && pitch >= row)?;
    let layout = Layout {
        address,
        pitch,
        slice: 0,
    };
    Operand::device(call, site, layout, [row, height, 1])?;
    Ok(Resource {
        texel,
        extent: [width, height, 1],
        levels: vec![layout],
        allows_surfaces: false,
    })
}

fn resource(call: &Call, site: Site, given: &CUDA_RESOURCE_DESC) -> Outcome<Resource> {
    valid(given.flags == 0)?;
    match given.resType {
        CUresourcetype::CU_RESOURCE_TYPE_ARRAY => {
            // SAFETY: the type says that this is the member in use.
            of_arrays(call, site, &[unsafe { given.res.array.hArray } as Handle])
        }
        CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
            // SAFETY: the type says that this is the member in use.
            let mipmap = unsafe { given.res.mipmap.hMipmappedArray };
            of_arrays(call, site, call.mipmaps.get(mipmap as Handle)?)
        }
        CUresourcetype::CU_RESOURCE_TYPE_LINEAR => {
            // SAFETY: the type says that this is the member in use.
            let linear = unsafe { given.res.linear };
            let (texel, size) = (
                texel(linear.format, linear.numChannels)?,
                linear.sizeInBytes as u64,
            );
            of_memory(
                call,
                site,
                linear.devPtr,
                size,
                texel,
                [size / texel.bytes(), 1],
            )
        }
        CUresourcetype::CU_RESOURCE_TYPE_PITCH2D => {
            // SAFETY: the type says that this is the member in use.
            let rows = unsafe { given.res.pitch2D };
            let (texel, pitch) = (
                texel(rows.format, rows.numChannels)?,
                rows.pitchInBytes as u64,
            );
            valid(pitch.is_multiple_of(32))?;
            of_memory(
                call,
                site,
                rows.devPtr,
                pitch,
                texel,
                [rows.width as u64, rows.height as u64],
            )
        }
        _ => Err(INVALID_VALUE.into()),
    }
}

fn sampler(given: &CUDA_TEXTURE_DESC, format: Format) -> Outcome<Sampler> {
    use AddressMode::{Border, Clamp, Mirror, Wrap};
    valid(given.addressMode.iter().all(|mode| mode.0 < 4))?;
    let linear = given.filterMode == CUfilter_mode::CU_TR_FILTER_MODE_LINEAR;
    let read_as_integer = given.flags & CU_TRSF_READ_AS_INTEGER != 0;
    let gives_floats = match format {
        Format::Float(_) => true,
        Format::Unsigned(size) | Format::Signed(size) => size < 4 && !read_as_integer,
    };
    valid(gives_floats || !linear)?;
    Ok(Sampler {
        address: given
            .addressMode
            .map(|mode| [Wrap, Clamp, Mirror, Border][mode.0 as usize]),
        linear,
        normalized_coordinates: given.flags & CU_TRSF_NORMALIZED_COORDINATES != 0,
        read_as_integer,
        linear_levels: given.mipmapFilterMode == CUfilter_mode::CU_TR_FILTER_MODE_LINEAR,
        level_bias: given.mipmapLevelBias,
        level_clamp: [given.minMipmapLevelClamp, given.maxMipmapLevelClamp],
        border: given.borderColor,
    })
}

/// With no `texture`, makes a surface.
fn create(
    call: &mut Call,
    given: &CUDA_RESOURCE_DESC,
    texture: Option<&CUDA_TEXTURE_DESC>,
) -> Outcome<Handle> {
    let site = call.current()?;
    let Resource {
        texel,
        extent,
        levels,
        allows_surfaces,
    } = resource(call, site, given)?;
    let is_array = given.resType == CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
    valid(texture.is_some() || (is_array && allows_surfaces))?;
    let sampler = texture
        .map(|texture| sampler(texture, texel.format))
        .transpose()?;
    let description = cuda_safe_ptx::Image {
        extent: extent.map(|size| size as usize),
        levels: levels.len() as u32,
        format: texel.format,
        channels: texel.channels,
        sampler: sampler.unwrap_or_default(),
    };
    let image = Image {
        description,
        levels,
        is_surface: texture.is_none(),
        users: Default::default(),
    };
    Ok(call.images.insert(site.context, image))
}

fn destroy(call: &mut Call, handle: Handle, is_surface: bool) -> Outcome {
    call.images.check_owner(handle, call.current()?.context)?;
    valid(call.images.get(handle)?.is_surface == is_surface)?;
    let (kind, image) = (call.images.kind, call.images.remove(handle)?);
    call.check_unused(kind, handle, &image.users);
    Ok(())
}

pub(super) fn cuTexObjectCreate(
    call: &mut Call,
    object: Out<Handle>,
    resource: &CUDA_RESOURCE_DESC,
    texture: &CUDA_TEXTURE_DESC,
    view: Option<&CUDA_RESOURCE_VIEW_DESC>,
) -> Outcome {
    simulated(view.is_none(), "a texture's resource view")?;
    object.set(create(call, resource, Some(texture))?)
}

pub(super) fn cuTexObjectDestroy(call: &mut Call, object: Handle) -> Outcome {
    destroy(call, object, false)
}

pub(super) fn cuSurfObjectCreate(
    call: &mut Call,
    object: Out<Handle>,
    resource: &CUDA_RESOURCE_DESC,
) -> Outcome {
    object.set(create(call, resource, None)?)
}

pub(super) fn cuSurfObjectDestroy(call: &mut Call, object: Handle) -> Outcome {
    destroy(call, object, true)
}
