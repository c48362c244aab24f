//! The kinds of memory, a file each. Those of the pools, of modules and of other processes are beside their owners.

mod adopted;
mod borrowed;
mod empty;
mod mappings;
mod object;
mod plain;
mod reserved;
mod segment;

pub(crate) use adopted::Adopted;
pub(crate) use borrowed::Borrowed;
pub(crate) use empty::Empty;
pub(crate) use object::Object;
pub(crate) use plain::Plain;
pub(crate) use reserved::Reserved;
pub(crate) use segment::Mapped;
