//! Devices, contexts, and the life of every handle: through resets, failures, threads and forks.
//!
//! `kinds` lists each type of handle once, and most tests run over that list.

mod basics;
mod beside_capture;
mod closures;
mod drops;
mod exchanged;
mod exit;
mod faulting;
mod forking;
mod guards;
mod handles;
mod identity;
mod kinds;
mod machines;
mod operations;
mod peers;
mod random;
mod resets;
mod support;
mod sweep;
mod threads;

cuda_safe_tests::suite![
    basics,
    beside_capture.not_sanitized("looking up a kernel ends a capture in the global mode"),
    closures,
    drops,
    exchanged,
    exit,
    faulting,
    forking,
    guards,
    identity,
    machines,
    peers,
    random,
    resets,
    sweep,
    threads,
];
