//! The element types of CUDA arrays.

use bytemuck::Pod;
use cuda_sys::CUarray_format;

/// An element of an [`Array`](crate::Array): an integer of 8, 16 or 32 bits, `f32`, or `f16` with
/// the feature `half`, alone or as `[_; 2]` or `[_; 4]`.
pub trait Texel: Pod + sealed::Format {}

mod sealed {
    pub trait Format {
        const FORMAT: cuda_sys::CUarray_format;
        const CHANNELS: u32;
    }
}

macro_rules! texels {
    ($($channel:ty: $format:ident),*) => {$(
        texels!($channel, 1, $format);
        texels!([$channel; 2], 2, $format);
        texels!([$channel; 4], 4, $format);
    )*};
    ($type:ty, $channels:literal, $format:ident) => {
        impl Texel for $type {}

        impl sealed::Format for $type {
            const FORMAT: CUarray_format = CUarray_format::$format;
            const CHANNELS: u32 = $channels;
        }
    };
}
texels!(u8: CU_AD_FORMAT_UNSIGNED_INT8, u16: CU_AD_FORMAT_UNSIGNED_INT16, u32: CU_AD_FORMAT_UNSIGNED_INT32);
texels!(i8: CU_AD_FORMAT_SIGNED_INT8, i16: CU_AD_FORMAT_SIGNED_INT16, i32: CU_AD_FORMAT_SIGNED_INT32);
texels!(f32: CU_AD_FORMAT_FLOAT);
#[cfg(feature = "half")]
texels!(half::f16: CU_AD_FORMAT_HALF);
