//! Ordering the work inside a capture, and the replays of its graph.

pub(super) mod bypass;
pub(super) mod dataflow;
pub(super) mod guests;
pub(super) mod recording;
pub(super) mod replay;
pub(super) mod temporaries;
