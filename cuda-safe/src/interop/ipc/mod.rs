//! Sharing memory and events with other processes.

mod event;
#[cfg(unix)]
mod fds;
mod handle;

pub use event::IpcEvent;

use crate::order::{Hold, Resource};
use std::ffi::c_char;
use std::fmt;
use std::sync::Arc;

/// The bytes by which another process opens memory or an event. They are those of `cudaIpcMemHandle_t` and
/// `cudaIpcEventHandle_t`, so either side can be another library.
pub type IpcHandle = [u8; 64];

/// Keeps memory that another process may be using from being freed, and from shrinking.
///
/// It comes from [`DeviceBuffer::export_ipc`](crate::DeviceBuffer::export_ipc), or on Unix from
/// `GrowableBuffer::export_fds`.
#[must_use = "the memory is kept only while the export lives"]
pub struct Export<H> {
    handle: H,
    _hold: Option<Hold>,
    _memory: Arc<Resource>,
}

impl<H> Export<H> {
    /// Returns what the other process needs.
    pub fn handle(&self) -> &H {
        &self.handle
    }
}

impl<H> fmt::Debug for Export<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Export").finish_non_exhaustive()
    }
}

fn from_driver(bytes: [c_char; 64]) -> IpcHandle {
    bytemuck::cast(bytes)
}

fn for_driver(handle: &IpcHandle) -> [c_char; 64] {
    bytemuck::cast(*handle)
}
