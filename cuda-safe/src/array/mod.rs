//! CUDA arrays, and the textures and surfaces through which kernels use them.

mod mipmaps;
mod owners;
mod region;
mod texel;
mod texture;

pub use owners::{Array, MipmappedArray};
pub use region::{ArrayRegion, ArrayRegionMut};
pub use texel::Texel;
pub use texture::{AddressMode, Surface, Texture, TextureOptions};
