//! Memory that comes from other libraries and processes, or goes to them.

#[cfg(feature = "dlpack")]
mod dlpack;
mod ipc;
mod raw;

#[cfg(feature = "dlpack")]
pub use dlpack::{DlpackTensor, element};
pub use ipc::{Export, IpcEvent, IpcHandle};
