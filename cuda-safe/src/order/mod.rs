//! Who must wait for whom, and placing those waits. `docs/architecture.md` explains the terms.

mod capture;
mod claims;
mod open;
mod operation;
mod opt_out;
mod place;
mod queue;
mod resource;
mod timeline;
mod trace;

pub(crate) use capture::dataflow::{Freedom, Node, dependencies};
pub(crate) use capture::guests::CapturedCall;
pub(crate) use capture::recording::{GraphMemory, Recording};
pub(crate) use capture::replay::{Narrowed, Replays};
pub(crate) use capture::temporaries::{Request, Segment, SegmentPlan, Temporaries};
pub(crate) use claims::{Claim, TrackedClaim, gather};
pub(crate) use open::host::{Blocker, HostAccess, HostRequest};
pub(crate) use open::loan::OpenLoan;
pub(crate) use operation::Operation;
pub(crate) use opt_out::Unordered;
pub(crate) use place::OrderFlags;
pub(crate) use queue::Queue;
pub(crate) use resource::accesses::Mode;
pub(crate) use resource::holds::{Hold, Holds};
pub(crate) use resource::outgoing::{Dropped, Owner};
pub(crate) use resource::{Freeing, Kind, Resource, Storage, Tracked, Uses};
pub(crate) use timeline::all::Timelines;
pub(crate) use timeline::callbacks::PendingCallback;
pub(crate) use timeline::forward;
pub(crate) use timeline::waits::{WaitKey, Waits};
pub(crate) use timeline::{CAPTURED_ELSEWHERE, Phase, Point, StreamKind, Timeline};
pub(crate) use trace::clock::{Clock, Pair};
pub(crate) use trace::notes::Notes;
pub(crate) use trace::timer::Timer;
pub(crate) use trace::{Describe, host_wait};
