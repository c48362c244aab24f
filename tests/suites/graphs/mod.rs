//! The suite `graphs`: capturing work, and replaying it.

mod allocating;
mod exclusive;
mod joining;
mod peak;
mod replays;
mod shared;
mod updates;

cuda_safe_tests::suite![
    allocating, exclusive, joining, peak, replays, shared, updates
];
