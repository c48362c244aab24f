//! The suite `ordering`: streams cannot race, and pay nothing where there is no conflict.

mod awaiting;
mod callbacks;
mod captures;
mod costs;
mod graphs;
mod growth;
mod opt_out;
mod random;
mod repeats;
mod streams;
mod support;
mod synchronizing;
mod trace;

cuda_safe_tests::suite![
    awaiting,
    callbacks,
    captures,
    costs,
    graphs,
    growth,
    opt_out,
    random,
    repeats,
    streams,
    synchronizing,
    trace
];
