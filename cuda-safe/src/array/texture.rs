//! Texture and surface objects, through which kernels use arrays.

use super::{Array, MipmappedArray, Texel};
use crate::context::Owned;
use crate::driver::{call, fetch};
use crate::error::invalid;
use crate::layout::Footprint;
use crate::order::{Claim, Mode, Resource};
use crate::view::Level;
use crate::{Context, Result};
use cuda_sys::{
    CU_TRSF_NORMALIZED_COORDINATES, CU_TRSF_READ_AS_INTEGER, CUDA_RESOURCE_DESC, CUDA_TEXTURE_DESC,
    CUaddress_mode, CUarray_format, CUfilter_mode, CUresourcetype,
};
use std::sync::Arc;
use std::{fmt, ptr};

/// What a texture gives for a coordinate outside its array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressMode {
    /// The nearest element.
    #[default]
    Clamp,
    /// Zero.
    Border,
    /// The array repeats. It needs normalized coordinates.
    Wrap,
    /// The array repeats, mirrored every other time. It needs normalized coordinates.
    Mirror,
}

/// How a [`Texture`] samples. By default it gives the nearest element unchanged, takes coordinates
/// in elements, and clamps them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct TextureOptions {
    address: AddressMode,
    linear: bool,
    normalized_coordinates: bool,
    normalized_values: bool,
}

impl TextureOptions {
    /// Returns the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what lies outside the array, on every axis.
    pub fn address_mode(self, address: AddressMode) -> Self {
        Self { address, ..self }
    }

    /// Interpolates between elements, and between a mipmap's levels. The texture must give floats.
    pub fn linear_filter(self) -> Self {
        Self {
            linear: true,
            ..self
        }
    }

    /// Takes coordinates from 0 to 1. A mipmap's texture always does.
    pub fn normalized_coordinates(self) -> Self {
        Self {
            normalized_coordinates: true,
            ..self
        }
    }

    /// Gives integers of 8 or 16 bits as floats from 0, or -1 if they are signed, to 1.
    pub fn normalized_values(self) -> Self {
        Self {
            normalized_values: true,
            ..self
        }
    }

    fn describe<T: Texel>(self, levels: usize) -> Result<CUDA_TEXTURE_DESC> {
        let is_float = [
            CUarray_format::CU_AD_FORMAT_FLOAT,
            CUarray_format::CU_AD_FORMAT_HALF,
        ]
        .contains(&T::FORMAT);
        let name = std::any::type_name::<T>();
        if self.normalized_values && (is_float || size_of::<T>() / T::CHANNELS as usize > 2) {
            return Err(invalid!(
                "only integers of 8 or 16 bits can be read as normalized values, not {name}"
            ));
        }
        if self.linear && !is_float && !self.normalized_values {
            return Err(invalid!(
                "a linear filter gives floats; read {name} with TextureOptions::normalized_values"
            ));
        }
        let address = match self.address {
            AddressMode::Clamp => CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP,
            AddressMode::Border => CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
            mode if !self.normalized_coordinates => {
                return Err(invalid!(
                    "the address mode {mode:?} needs TextureOptions::normalized_coordinates"
                ));
            }
            AddressMode::Wrap => CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP,
            AddressMode::Mirror => CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
        };
        let filter = if self.linear {
            CUfilter_mode::CU_TR_FILTER_MODE_LINEAR
        } else {
            CUfilter_mode::CU_TR_FILTER_MODE_POINT
        };
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        Ok(CUDA_TEXTURE_DESC {
            addressMode: [address; 3],
            filterMode: filter,
            mipmapFilterMode: filter,
            maxMipmapLevelClamp: (levels - 1) as f32,
            flags: flag(self.normalized_coordinates, CU_TRSF_NORMALIZED_COORDINATES)
                | flag(
                    !is_float && !self.normalized_values,
                    CU_TRSF_READ_AS_INTEGER,
                ),
            ..Default::default()
        })
    }
}

/// A kernel's way to sample an array: pass `&texture` for a `cudaTextureObject_t`.
///
/// It keeps the array alive, and sees later copies into it. A launch with it counts as a read.
///
/// ```
/// # cuda_safe_sim::install();
/// use cuda_safe::{AddressMode, Device, TextureOptions};
///
/// let stream = Device::get(0)?.primary_context()?.new_stream()?;
/// let image = stream.zeroed_array::<f32, 2>([64, 64])?;
/// let texture = image.texture(TextureOptions::new().linear_filter().address_mode(AddressMode::Border))?;
/// assert_eq!(texture.context(), image.context());
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct Texture(Object);

/// A kernel's way to read and write an array: pass `&surface` to read, or `&mut surface` to write,
/// for a `cudaSurfaceObject_t`. It keeps the array alive.
#[derive(Clone)]
pub struct Surface(Object);

#[derive(Clone)]
struct Object {
    raw: u64,
    resource: Arc<Resource>,
    array: Arc<Resource>,
    footprint: Footprint,
}

impl Object {
    /// `destroy` must be right for the handle that `create` gives.
    fn new(
        array: &Arc<Resource>,
        footprint: Footprint,
        create: impl FnMut() -> Result<u64>,
        destroy: unsafe fn(u64) -> Result<()>,
    ) -> Result<Self> {
        let _current = array.context.enter()?;
        let (raw, kept) = (array.context.with_room(None, create)?, array.clone());
        let resource = crate::memory::Object::track(&array.context, move |_| {
            let _outlives_the_object = &kept;
            // SAFETY: the object is ours, its context is alive, and no work uses it.
            unsafe { destroy(raw) }
        });
        Ok(Self {
            raw,
            resource,
            array: array.clone(),
            footprint,
        })
    }
}

fn of_level(level: &Level) -> CUDA_RESOURCE_DESC {
    let mut source = CUDA_RESOURCE_DESC {
        resType: CUresourcetype::CU_RESOURCE_TYPE_ARRAY,
        ..Default::default()
    };
    source.res.array.hArray = level.raw.0;
    source
}

fn texture(
    array: &Arc<Resource>,
    source: &CUDA_RESOURCE_DESC,
    sampling: &CUDA_TEXTURE_DESC,
) -> Result<Texture> {
    // SAFETY: `Object::new` checks the context of the array that `source` names.
    let create = || unsafe { fetch!(|out| cuTexObjectCreate(out, source, sampling, ptr::null())) };
    // SAFETY: `Object::new` passes what `create` gave, once.
    Object::new(array, Footprint::everything(), create, |raw| unsafe {
        call!(cuTexObjectDestroy(raw))
    })
    .map(Texture)
}

fn surface(level: &Level) -> Result<Surface> {
    // SAFETY: `Object::new` checks the context of the level.
    let create = || unsafe { fetch!(|out| cuSurfObjectCreate(out, &of_level(level))) };
    // SAFETY: `Object::new` passes what `create` gave, once.
    Object::new(&level.resource, level.footprint(), create, |raw| unsafe {
        call!(cuSurfObjectDestroy(raw))
    })
    .map(Surface)
}

impl<T: Texel, const N: usize> Array<T, N> {
    /// Creates a texture of the array.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the options do not suit `T` or
    /// each other.
    #[doc(alias = "cuTexObjectCreate")]
    pub fn texture(&self, options: TextureOptions) -> Result<Texture> {
        let level = &self.shaped.level;
        texture(
            &level.resource,
            &of_level(level),
            &options.describe::<T>(1)?,
        )
    }

    /// Creates a surface of the array.
    #[doc(alias = "cuSurfObjectCreate")]
    pub fn surface(&mut self) -> Result<Surface> {
        surface(&self.shaped.level)
    }
}

impl<T: Texel, const N: usize> MipmappedArray<T, N> {
    /// Creates a texture of all levels. Its coordinates are normalized.
    ///
    /// # Errors
    /// As for [`Array::texture`].
    pub fn texture(&self, options: TextureOptions) -> Result<Texture> {
        let mut source = CUDA_RESOURCE_DESC {
            resType: CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY,
            ..Default::default()
        };
        source.res.mipmap.hMipmappedArray = self.as_raw();
        texture(
            &self.resource,
            &source,
            &options
                .normalized_coordinates()
                .describe::<T>(self.level_count())?,
        )
    }

    /// Creates a surface of one level.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
    pub fn surface(&mut self, level: usize) -> Result<Surface> {
        surface(&self.shaped(level)?.level)
    }
}

macro_rules! object {
    ($name:ident, $raw:ident) => {
        impl $name {
            /// Returns the context of the array.
            pub fn context(&self) -> &Context {
                &self.0.resource.context
            }

            /// Returns the driver's handle, which stays valid while `self` lives. A kernel that gets
            /// it as a plain number is not ordered against the array's other users.
            pub fn as_raw(&self) -> cuda_sys::$raw {
                self.0.raw
            }

            /// Drops this handle, and returns any failure that a drop would only log. For the last
            /// handle, both wait for its last use.
            pub fn close(self) -> Result<()> {
                let Object {
                    resource, array, ..
                } = self.0;
                Owned::close_shared(resource).and(Owned::close_shared(array))
            }

            pub(crate) fn accesses(&self, mode: Mode) -> [Claim<'_>; 2] {
                let Object {
                    resource,
                    array,
                    footprint,
                    ..
                } = &self.0;
                [
                    Claim::whole(resource, Mode::Use),
                    Claim {
                        resource: array,
                        mode,
                        footprint: footprint.clone(),
                    },
                ]
            }
        }

        crate::identity::by_key!($name, |this| Arc::as_ptr(&this.0.resource));

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("raw", &self.0.raw)
                    .field("context", self.context())
                    .finish()
            }
        }
    };
}
object!(Texture, CUtexObject);
object!(Surface, CUsurfObject);
