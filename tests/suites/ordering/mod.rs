//! The suite `ordering`: streams cannot race, and pay nothing where there is no conflict.

mod awaiting;
mod callbacks;
mod captures;
mod costs;
mod disjoint;
mod graphs;
mod growth;
mod guards;
mod hangs;
mod loans;
mod opt_out;
mod partial;
mod random;
mod reentry;
mod repeats;
mod shared_handles;
mod sharing;
mod streams;
mod support;
mod synchronizing;
mod trace;

cuda_safe_tests::suite![
    awaiting,
    callbacks,
    captures,
    costs,
    disjoint,
    graphs,
    growth,
    guards,
    hangs,
    loans,
    opt_out,
    partial,
    random,
    reentry,
    repeats,
    shared_handles,
    sharing,
    streams,
    synchronizing,
    trace
];
