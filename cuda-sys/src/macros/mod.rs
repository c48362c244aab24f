//! The macros that the generated bindings invoke.

#[macro_use]
mod functions;
#[macro_use]
mod types;
