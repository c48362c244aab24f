//! Memory of every kind, and the borrows through which operations reach it.

mod allocate;
mod array;
mod array_region;
mod buffer;
mod kinds;
mod lend;
mod level;
mod mipmaps;
#[cfg(feature = "ndarray")]
mod ndarray;
mod operand;
mod operand_types;
mod peer;
mod pinned;
mod pitched;
mod pool;
mod region;
mod texel;
mod texture;
mod view;

pub(crate) use allocate::zeroed_vec;
pub use array::{Array, MipmappedArray};
pub use array_region::{ArrayRegion, ArrayRegionMut};
pub use buffer::DeviceBuffer;
pub(crate) use kinds::{Object, Pages};
pub use lend::Lend;
pub(crate) use lend::check_unclaimed;
pub(crate) use level::{ArrayKind, Level};
pub use operand::{Destination, Source};
pub(crate) use operand::{Dims, Memory, Operand, Read, Write};
pub(crate) use operand_types::for_each_operand;
pub use pinned::{PinnedBuffer, PinnedRead, PinnedWrite};
pub use pitched::PitchedBuffer;
pub use pool::{Pool, PoolUsage};
pub use region::{ContextRegion, ContextRegionMut};
pub use texel::Texel;
pub use texture::{AddressMode, Surface, Texture, TextureOptions};
pub use view::{View, ViewCell, ViewMut};
