//! Sets of bytes, and the two sides of a copy.

mod footprint;
mod geometry;
mod range_list;

pub use footprint::{Footprint, span};
pub use geometry::{Axis, Geometry};
pub use range_list::RangeList;
