#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
// Only `cuda-safe` uses it, so its items have comments where they need them, like private ones.
#![allow(
    missing_docs,
    clippy::len_without_is_empty,
    clippy::new_without_default
)]

pub mod accesses;
pub mod copy;
pub mod graph;
pub mod layout;
pub mod movement;
#[cfg(test)]
mod properties;

/// Marks a branch that the usual operation does not take, so that its code is put out of the way.
#[cold]
#[inline(always)]
pub fn seldom() {}
