//! Borrowed parts of memory: ranges, strided views, and the operand that each of them becomes.

mod dynamic;
pub(crate) mod level;
mod operand;
pub(crate) mod region;
pub(crate) mod strided;

pub use dynamic::{DynView, DynViewMut};
pub(crate) use level::{ArrayKind, Level};
pub(crate) use operand::{Dims, Memory, Operand};
pub use region::{ContextRegion, ContextRegionMut};
pub use strided::{View, ViewCell, ViewMut};
