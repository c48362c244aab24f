//! The suite `ordering`: streams cannot race, and pay nothing where there is no conflict.

mod awaiting;
mod callbacks;
mod captures;
mod costs;
mod disjoint;
mod graphs;
mod growth;
mod hangs;
mod opt_out;
mod random;
mod reentry;
mod repeats;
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
    hangs,
    opt_out,
    random,
    reentry,
    repeats,
    sharing,
    streams,
    synchronizing,
    trace
];
