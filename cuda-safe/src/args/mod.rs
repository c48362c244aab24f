//! How memory is passed: to a copy, to a kernel, or to another library.

mod describe;
mod kernel;
mod lend;
mod list;
#[cfg(feature = "ndarray")]
mod ndarray;
mod operand_types;
mod sides;
mod tensor_map;

pub use describe::{Arg, Describe, Fields, Indirect, Partial, without_ordering};
pub(crate) use describe::{DYN_RANK, Whole, check_unclaimed};
pub(crate) use kernel::Described;
pub use kernel::{Argument, KernelArg, KernelArgs, ToArgument};
pub use lend::{Addresses, Collect, Lend, Loan, collect_described, lend_locked};
pub use list::ArgList;
pub(crate) use operand_types::{for_each_memory, for_each_operand};
pub(crate) use sides::{AnyOperand, Read};
pub use sides::{Destination, Source};
pub use tensor_map::{TensorMap, TensorMapOptions};
