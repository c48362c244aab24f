//! What a choice of engine is made from, and what it says.

use super::{Chunks, End, Engine, Grid, Pieces};
use crate::layout::Geometry;

/// What a context can do for ordinary host memory.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    pub threads: usize,
    /// So much has been copied that more is likely to follow.
    pub is_busy: bool,
    /// The bytes of all the copies that would be staged together, if this one is among several.
    pub together: usize,
}

/// How a copy runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub engine: Engine,
    /// The CPU packs or unpacks the host side, and the engine sees it without gaps.
    pub packs: bool,
    /// It does so if that saves waiting for the stream.
    pub packs_if_busy: bool,
    pub relay: Option<Relay>,
}

/// The copy goes through a dense buffer on the stream's GPU, as two copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relay {
    /// The side in whose order the buffer is.
    pub follows: End,
    /// It only saves waiting for the stream.
    pub is_optional: bool,
}

/// What the choice depends on beyond the route. Most copies never ask.
pub trait PlanInputs {
    /// Returns what the driver allows of the destination and the source.
    fn grids(&self) -> [Grid; 2];
    fn staging(&self) -> Staging;
}

impl From<Engine> for Choice {
    #[inline]
    fn from(engine: Engine) -> Self {
        Self {
            engine,
            packs: false,
            packs_if_busy: false,
            relay: None,
        }
    }
}

impl Relay {
    pub(super) fn needed(follows: End) -> Self {
        Self {
            follows,
            is_optional: false,
        }
    }
}

#[inline(always)]
pub(super) fn pieces(geometry: &Geometry, inputs: &impl PlanInputs) -> Pieces {
    let [dst, src] = inputs.grids();
    Pieces::new(geometry, dst, src)
}

/// Returns the copy between one side and a dense buffer in that side's order.
pub(super) fn leg(geometry: &Geometry, end: End) -> Geometry {
    let (inward, outward) = Chunks::new(geometry, usize::MAX, end).legs(0, 0);
    end.pick(outward, inward)
}

/// Returns how many driver calls a `leg` takes.
pub(super) fn calls_of_leg(leg: &Geometry, end: End, inputs: &impl PlanInputs) -> usize {
    let ([dst, src], dense) = (
        inputs.grids(),
        Grid::Linear {
            max_pitch: usize::MAX,
        },
    );
    Pieces::new(leg, end.pick(dst, dense), end.pick(dense, src)).count()
}
