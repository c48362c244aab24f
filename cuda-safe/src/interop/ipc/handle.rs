//! Plain memory, shared by the legacy handle.

use super::{Export, IpcHandle, for_driver, from_driver};
use crate::context::Current;
use crate::driver::{call, fetch};
use crate::error::invalid;
use crate::layout::element_size;
use crate::memory::Plain;
use crate::order::{Claim, Freeing, Kind, Mode, Resource, Storage, Tracked};
use crate::{Context, DeviceBuffer, Result};
use bytemuck::Pod;
use cuda_sys::{CUipcMem_flags, CUipcMemHandle};
use std::sync::Arc;

/// Another process's allocation. The driver counts how often it has been opened.
struct Opened;

impl<T: Pod> DeviceBuffer<T> {
    /// Lets other processes open this buffer, which must come from [`zeroed_plain`](crate::Stream::zeroed_plain).
    ///
    /// # Safety
    /// - The result must live until every importer has closed the memory.
    /// - Their use of it must be ordered against ours, the zeroing included: with an [`IpcEvent`](super::IpcEvent),
    ///   or by waiting on the host. A stream's wait for such an event orders only that stream, so
    ///   [`lend`](crate::Stream::lend) the buffer on it afterwards if others use it next, or before it is dropped.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for any other memory, and for an empty buffer.
    #[doc(alias = "cuIpcGetMemHandle")]
    pub unsafe fn export_ipc(&self) -> Result<Export<IpcHandle>> {
        let _current = self.context().enter()?;
        if self.resource.kind::<Plain>().is_none() {
            return Err(invalid!(
                "only a buffer from Stream::zeroed_plain that is not empty has an IPC handle"
            ));
        }
        Claim::whole(&self.resource, Mode::Write).check_not_captured()?;
        // SAFETY: the address is that of a live allocation from `cuMemAlloc`.
        let handle: CUipcMemHandle =
            unsafe { fetch!(|out| cuIpcGetMemHandle(out, self.as_raw())) }?;
        Ok(Export {
            handle: from_driver(handle.reserved),
            _hold: None,
            _memory: self.resource.clone(),
        })
    }

    /// Opens the whole allocation that another process has exported, with as many elements as fit. A drop closes it
    /// after our last use, and blocks until the context is idle.
    ///
    /// # Safety
    /// - The exporter must not free the memory before the result, and every graph that used it, has been dropped.
    ///   A drop or a `close` takes effect later, and does not count, while we capture in the context, in a host
    ///   callback, and inside [`lend`](crate::Stream::lend).
    /// - The elements that we read must be initialized, and all other use of them ordered against ours, as for
    ///   [`export_ipc`](Self::export_ipc). A second import of the same bytes counts as other use.
    /// - No other context of this process on the same GPU may have memory of that exporter open.
    ///
    /// # Errors
    /// [`Error::Driver`](crate::Error::Driver) for a handle of this process, or of one that has ended.
    #[doc(alias = "cuIpcOpenMemHandle")]
    pub unsafe fn import_ipc(context: &Context, handle: &IpcHandle) -> Result<Self> {
        let _current = context.enter()?;
        let handle = CUipcMemHandle {
            reserved: for_driver(handle),
        };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
        // SAFETY: the context is current, and the caller vouches for the handle.
        let address = unsafe { fetch!(|out| cuIpcOpenMemHandle_v2(out, handle, flags)) }?;
        let (mut resource, mut base) = (Resource::unshared(context, Opened, address, 0), 0);
        // SAFETY: both pointers are valid for the call.
        let size: usize =
            unsafe { fetch!(|out| cuMemGetAddressRange_v2(&mut base, out, address)) }?;
        resource.bytes = (base + size as u64).saturating_sub(address) as usize;
        let len = resource.bytes / element_size::<T>();
        Self::check_raw(address, len).map(|_| Self::new(Arc::new(resource), len))
    }
}

impl Kind for Opened {
    fn storage(&self) -> Storage {
        Storage::Device { plain: false }
    }

    /// The driver promises the mapping only to the context that has opened it.
    fn is_reachable(&self, _: &Tracked, _: &Context) -> bool {
        false
    }

    fn is_foreign(&self) -> bool {
        true
    }

    fn freeing(&self) -> Freeing {
        Freeing::OutsideCaptures
    }

    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the context is alive, so the mapping is still ours, and no work uses it.
        current.map_or(Ok(()), |_| unsafe {
            call!(cuIpcCloseMemHandle(resource.base))
        })
    }
}
