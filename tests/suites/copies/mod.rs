//! The suite `copies`: every operand, engine and option, against a plain copy on the CPU.

mod arrays;
mod bad_input;
mod batch;
mod builtin;
mod contexts;
mod detours;
mod dyn_views;
mod host;
mod large;
mod layouts;
mod options;
mod random;
mod rows;
mod staging;
mod support;

cuda_safe_tests::suite![
    random, layouts, large, detours, arrays, bad_input, batch, builtin, contexts, dyn_views, host,
    options, staging
];
