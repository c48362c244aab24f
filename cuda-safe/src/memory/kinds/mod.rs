//! The kinds of memory, a file each. Those of the pools and of modules are beside their owners.

mod borrowed;
mod empty;
mod object;
mod plain;

pub(super) use borrowed::Borrowed;
pub(super) use empty::Empty;
pub(crate) use object::Object;
pub(super) use plain::Plain;
