//! The suite `bridge`: cudarc's libraries on our memory. A stand-in takes their place, since the simulator has none of them.

mod lending;
mod lifetimes;
mod other_streams;
mod port;
mod support;

cuda_safe_tests::suite![lending, lifetimes, other_streams, port];
