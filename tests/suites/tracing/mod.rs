//! The suite `tracing`: names, traces, their formats, and timing single operations.

mod chrome;
mod endings;
mod formats;
mod graphs;
mod halo;
mod names;
mod nsight;
mod operations;
mod program;
mod ranges;
mod support;
mod timing;
mod waits;

cuda_safe_tests::suite![
    endings, formats, graphs, halo, names, nsight, operations, program, ranges, timing, waits
];
