//! Where a capture's operations and temporaries go.

pub mod chains;
pub mod free_list;
