//! The suite `ordering`: streams cannot race, and pay nothing where there is no conflict.

mod awaiting;
mod callbacks;
mod costs;
mod dependent;
mod disjoint;
mod growth;
mod guards;
mod hangs;
mod loans;
mod opt_out;
mod ordered_loans;
mod partial;
mod random;
mod reentry;
mod repeats;
mod shared_handles;
mod sharing;
mod streams;
mod synchronizing;
mod trace;

use crate::rig as support;

cuda_safe_tests::suite![
    awaiting,
    callbacks,
    costs,
    dependent,
    disjoint,
    growth,
    guards,
    hangs,
    loans,
    opt_out,
    ordered_loans,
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
