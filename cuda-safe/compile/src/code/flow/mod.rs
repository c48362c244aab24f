//! Finding out from its PTX what a kernel takes, and what it does to the memory that it is given.
//!
//! `outline` finds the functions and variables of a module. `body` boils a function down to a few kinds of `steps`.
//! `trace` runs those on `value`s, which say where an address came from, until nothing changes.
//!
//! - **Writes come from the PTX, and not from `const`,** which many kernels omit and some cast away. This module
//!   follows each word of a parameter and each global to the stores. It keeps sums with their signs, so that
//!   `out[p - in]` is no write of `in`.
//! - **That analysis has limits on its passes, on its copies of functions and on the addresses that it follows.** They keep it linear.
//!   Past one, an address counts as unknown, which leaves a parameter to its borrow and makes a global written.
//! - **A kernel that is seen to write a `&` argument gets a second claim, and no error.** Such a program is right on one stream, and so
//!   stays right on two.

mod body;
mod copy_loops;
mod declarations;
mod instructions;
mod memory;
mod outline;
mod steps;
#[cfg(test)]
mod tests;
mod tokens;
mod trace;
mod value;

pub(super) use outline::Outline;
pub(super) use trace::trace;

use std::collections::BTreeMap;

/// What a kernel does through an address, from the least to the most. A store counts whatever its condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// It does not use it as an address.
    #[default]
    None,
    /// It only reads there.
    Read,
    /// The address goes where it cannot be followed, such as into memory or to a function pointer.
    Unknown,
    /// It chooses among several addresses, and writes through the one that it has chosen.
    MayWrite,
    /// It writes there.
    Write,
}

/// What PTX declares a parameter to hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Class {
    /// Anything, as with `.b32` or an array.
    #[default]
    Bits,
    /// An integer or an address.
    Integer,
    Float,
}

/// What PTX says of a parameter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traced {
    pub(crate) size: usize,
    pub(crate) class: Class,
    /// The access through each address in it, by its offset.
    pub(crate) addresses: BTreeMap<usize, Access>,
    /// The access through an address whose offset is computed, as in an array of pointers.
    pub(crate) indexed: Access,
}

/// What PTX says of a kernel.
#[derive(Debug, Default)]
pub(super) struct Trace {
    pub(super) parameters: Vec<Traced>,
    pub(super) globals: BTreeMap<Box<str>, Access>,
    pub(super) has_hidden_effects: bool,
}
