//! The suite `graphs`: capturing work, and replaying it.

mod allocating;
mod bypassing;
mod exclusive;
mod growing;
mod joining;
mod pages;
mod peak;
mod replays;
mod shared;
mod updates;

cuda_safe_tests::suite![
    allocating, bypassing, exclusive, growing, joining, pages, peak, replays, shared, updates
];
