//! The suite `graphs`: capturing work, and replaying it.

mod allocating;
mod bypassing;
mod conditionals;
mod dataflow;
mod exclusive;
mod failed_bodies;
mod growing;
mod joining;
mod keeping;
mod pages;
mod partial;
mod peak;
mod replays;
mod shared;
mod support;
mod updates;

cuda_safe_tests::suite![
    allocating,
    bypassing,
    conditionals,
    dataflow,
    exclusive,
    failed_bodies,
    growing,
    joining,
    keeping,
    pages,
    partial,
    peak,
    replays,
    shared,
    updates
];
