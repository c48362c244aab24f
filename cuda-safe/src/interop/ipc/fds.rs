//! Virtual memory, shared by file descriptor.

use super::Export;
use crate::driver::{call, fetch, retry_once};
use crate::error::invalid;
use crate::layout::byte_len;
use crate::memory::Reserved;
use crate::order::{Claim, Mode};
use crate::sync::lock;
use crate::{Context, DeviceBuffer, GrowableBuffer, Result};
use bytemuck::Pod;
use cuda_sys::CUmemAllocationHandleType;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr::without_provenance_mut;

const BY_FD: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// # Safety
/// `address` must be in a mapping that was made for [`BY_FD`].
unsafe fn export(address: u64) -> Result<OwnedFd> {
    let mut fd = -1;
    // SAFETY: the caller vouches for the mapping. The handle is released once, and the descriptor is new.
    unsafe {
        let memory = fetch!(|out| cuMemRetainAllocationHandle(
            out,
            without_provenance_mut(address as usize)
        ))?;
        let exported = call!(cuMemExportToShareableHandle(
            (&raw mut fd).cast(),
            memory,
            BY_FD,
            0
        ));
        let exported = exported.map(|()| OwnedFd::from_raw_fd(fd));
        retry_once(|| call!(cuMemRelease(memory))).and(exported)
    }
}

impl<T: Pod> GrowableBuffer<T> {
    /// Lets other processes open the present elements. The handle is a file descriptor and a size in bytes for
    /// each of the pieces in which the buffer has grown. Send them over a Unix socket, with the length.
    ///
    /// What has been imported outlives this buffer and this process, and does not grow with the buffer. The last
    /// piece can reach beyond the elements. The call sets that rest to zero, and waits for it.
    ///
    /// # Safety
    /// The importers' use of the pieces must be ordered against ours, as for [`DeviceBuffer::export_ipc`], for as
    /// long as we use this buffer. Growing, shrinking and exporting it write the rest of the last piece.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) on a system that has no such descriptors.
    /// [`Error::Driver`](crate::Error::Driver) if the process has too few left.
    #[doc(alias = "cuMemExportToShareableHandle")]
    pub unsafe fn export_fds(&self) -> Result<Export<Vec<(OwnedFd, usize)>>> {
        let (_current, reserved) = (self.context().enter()?, self.reserved()?);
        if reserved.exports != BY_FD {
            return Err(invalid!(
                "this GPU cannot share memory by file descriptor; use DeviceBuffer::export_ipc"
            ));
        }
        let (base, bytes) = (self.as_raw(), byte_len::<T>(self.len())?);
        Claim::whole(&self.resource, Mode::Write).check_not_captured()?;
        let mut pieces = reserved.mappings();
        pieces.retain(|piece| piece.start < bytes);
        let rest = bytes..pieces.last().map_or(0, |last| last.end);
        self.wipe(rest.clone())?;
        *lock(&reserved.exported_rest) = rest;
        // SAFETY: each is a mapping of ours.
        let pieces = pieces
            .iter()
            .map(|piece| Ok((unsafe { export(base + piece.start as u64) }?, piece.len())));
        Ok(Export {
            handle: pieces.collect::<Result<_>>()?,
            _hold: Some(reserved.holds.up_to(base + bytes as u64)),
            _memory: self.resource.clone(),
        })
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Maps pieces that [were exported](GrowableBuffer::export_fds), one behind the other, as `len` elements.
    /// Each is a file descriptor, which may be closed afterwards, and its size in bytes. A drop blocks until our last
    /// use has finished.
    ///
    /// # Safety
    /// The elements must be initialized, and all other use of them ordered against ours, as for
    /// [`export_ipc`](Self::export_ipc). A second import of the same bytes counts as other use, and so do the
    /// exporter's buffer in this process, and a piece that is given twice.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the sizes cannot be those of pieces with `len`
    /// elements. [`Error::Driver`](crate::Error::Driver) for a wrong size or descriptor.
    #[doc(alias = "cuMemImportFromShareableHandle")]
    pub unsafe fn import_fds(
        context: &Context,
        pieces: &[(impl AsFd, usize)],
        len: usize,
    ) -> Result<Self> {
        let (current, needed) = (context.enter()?, byte_len::<T>(len)?);
        let total = (pieces.iter()).fold(0usize, |sum, piece| sum.saturating_add(piece.1));
        if byte_len::<u8>(total)? < needed {
            return Err(invalid!(
                "the pieces have {total} bytes, and {len} elements need {needed}"
            ));
        }
        let buffer = Self::new(Reserved::track(context, total, &current)?, len);
        let reserved = Reserved::of(&buffer.resource)?;
        for (fd, bytes) in pieces {
            if *bytes == 0 || !bytes.is_multiple_of(reserved.granularity) {
                return Err(invalid!(
                    "a piece has whole pages of {} bytes, not {bytes} bytes",
                    reserved.granularity
                ));
            }
            let fd = without_provenance_mut(fd.as_fd().as_raw_fd() as usize);
            // SAFETY: the driver checks the descriptor. The handle is new, and the reservation has room for all.
            unsafe {
                let memory = fetch!(|out| cuMemImportFromShareableHandle(out, fd, BY_FD))?;
                reserved.append(&buffer.resource, memory, *bytes)?;
            }
        }
        Ok(buffer)
    }
}
