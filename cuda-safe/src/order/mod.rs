//! Who must wait for whom, and placing those waits. `docs/architecture.md` explains the terms.

mod accesses;
mod awaited;
mod claims;
mod event_ring;
mod free;
mod host;
mod loan;
mod movement;
mod open;
mod operation;
mod opt_out;
mod place;
mod queue;
mod recording;
mod replay;
mod resource;
mod temporaries;
mod thread_exit;
mod timeline;
mod timelines;
mod tracker;

pub(crate) use accesses::Mode;
pub(crate) use claims::{Claim, Entry, gather};
pub(crate) use host::{Blocker, HostAccess, HostRequest};
pub(crate) use loan::OpenLoan;
pub(crate) use operation::{Operation, PendingCallback};
pub use opt_out::{Buffers, Visitor, without_ordering};
pub(crate) use place::Needs;
pub(crate) use queue::Queue;
pub(crate) use recording::Recording;
pub(crate) use replay::Replays;
pub(crate) use resource::{Freeing, Kind, Resource, Storage, Tracked};
pub(crate) use temporaries::Temporaries;
pub(crate) use timeline::{CAPTURED_ELSEWHERE, Phase, StreamKind, Timeline};
pub(crate) use timelines::Timelines;
pub(crate) use tracker::Proof;
