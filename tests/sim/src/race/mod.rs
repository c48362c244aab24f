//! The race detector: plain data, with no knowledge of the driver.

mod clock;
mod history;
mod ranges;

pub(crate) use clock::Clock;
pub(crate) use history::{Access, History, Stamp};
pub(crate) use ranges::Ranges;
