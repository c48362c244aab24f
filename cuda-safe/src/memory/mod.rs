//! Memory of every kind, and the borrows through which operations reach it.

mod allocate;
mod array;
mod array_region;
mod buffer;
mod describe;
#[cfg(feature = "dlpack")]
mod dlpack;
mod dyn_view;
mod growable;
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
mod raw;
mod region;
mod shared;
mod sides;
mod tensor_map;
mod texel;
mod texture;
mod view;

pub(crate) use allocate::{empty_vec, scratch, set_to_zero, zeroed_vec};
pub use array::{Array, MipmappedArray};
pub use array_region::{ArrayRegion, ArrayRegionMut};
pub use buffer::DeviceBuffer;
pub(crate) use describe::Whole;
pub(crate) use describe::check_unclaimed;
pub use describe::{Arg, Describe, Fields, Indirect, Partial, without_ordering};
#[cfg(feature = "dlpack")]
pub use dlpack::DlpackTensor;
pub use dyn_view::{DynView, DynViewMut};
pub use growable::GrowableBuffer;
#[cfg(unix)]
pub(crate) use kinds::Reserved;
pub(crate) use kinds::{Mapped, Object, Plain};
pub use lend::{Addresses, Collect, Lend, Loan, collect_described};
pub(crate) use level::{ArrayKind, Level};
pub(crate) use operand::{Dims, Memory, Operand};
pub(crate) use operand_types::{for_each_memory, for_each_operand};
pub(crate) use pinned::Pages;
pub use pinned::{Pinnable, PinnedBuffer, PinnedPool, PinnedRead, PinnedSource, PinnedWrite};
pub use pitched::PitchedBuffer;
pub use pool::{Pool, PoolUsage};
pub use region::{ContextRegion, ContextRegionMut};
pub use shared::SharedBuffer;
pub(crate) use sides::{Borrowed, Read};
pub use sides::{Destination, Source};
pub use tensor_map::{TensorMap, TensorMapOptions};
pub use texel::Texel;
pub use texture::{AddressMode, Surface, Texture, TextureOptions};
pub use view::{View, ViewCell, ViewMut};
