//! The kinds of memory, a file each. Those of the pools, of modules and of other processes are beside their owners.

mod adopted;
mod borrowed;
mod empty;
mod mappings;
mod object;
mod plain;
mod reserved;
mod segment;

pub(super) use adopted::Adopted;
pub(super) use borrowed::Borrowed;
pub(super) use empty::Empty;
pub(crate) use object::Object;
pub(crate) use plain::Plain;
pub(crate) use reserved::Reserved;
pub(crate) use segment::Mapped;
