//! Who must wait for whom, and placing those waits.

mod biased;
mod host;
mod opt_out;
mod place;
mod recording;
mod repeat;
mod resource;
mod tracker;

pub(crate) use host::HostAccess;
pub use opt_out::{Buffers, Visitor, without_ordering};
pub(crate) use place::{Claim, Purpose};
pub(crate) use recording::{Recording, Usage};
pub(crate) use repeat::Repeat;
pub(crate) use resource::{Origin, Place, Resource};
pub(crate) use tracker::Mode;

use crate::stream::Timeline;
use std::sync::Arc;

type Tracker = tracker::Tracker<Arc<Timeline>>;

impl tracker::Lane for Arc<Timeline> {
    #[inline]
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self, other)
    }

    fn shares_context_with(&self, other: &Self) -> bool {
        Timeline::shares_context_with(self, other)
    }

    #[inline]
    fn has_finished(&self, seq: u64) -> bool {
        Timeline::has_finished(self, seq)
    }
}
