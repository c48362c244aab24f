//! The owners of device and pinned memory, its kinds, and the pools that it comes from.

pub(crate) mod allocate;
pub(crate) mod buffer;
mod growable;
pub(crate) mod kinds;
mod peer;
mod pinned;
mod pitched;
pub(crate) mod pool;
mod shared;

pub(crate) use allocate::{
    OUTLIVES_BODY, empty_vec, give_to_graph, scratch, set_to_zero, zeroed_vec,
};
pub use buffer::DeviceBuffer;
pub use growable::GrowableBuffer;
pub(crate) use kinds::Reserved;
pub(crate) use kinds::{Mapped, Object, Plain};
pub(crate) use pinned::Pages;
pub use pinned::{Pinnable, PinnedBuffer, PinnedPool, PinnedRead, PinnedSource, PinnedWrite};
pub use pitched::PitchedBuffer;
pub use pool::{Pool, PoolUsage};
pub use shared::SharedBuffer;
