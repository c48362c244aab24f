//! Memory that several simulated processes see: a file in memory, mapped into each.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{process, ptr};

use super::failure::{INVALID_VALUE, Outcome, ensure};
use super::memory::OUT_OF_MEMORY;
use super::storage::Pages;
use crate::sys::CUresult;

/// What an IPC handle holds: a mark, a process, a descriptor there, its file's number, and a size.
pub(crate) type Name = [u64; 8];

pub(crate) const NO_DESCRIPTOR: CUresult = CUresult::CUDA_ERROR_OPERATING_SYSTEM;

const MARK: u64 = u64::from_le_bytes(*b"cuda-sim");

pub(crate) struct SharedFile {
    pub file: File,
    pub pages: Pages,
}

impl SharedFile {
    pub fn create(size: u64) -> Outcome<Arc<Self>> {
        // SAFETY: the name ends in a NUL.
        let fd = unsafe { libc::memfd_create(c"cuda-sim".as_ptr(), libc::MFD_CLOEXEC) };
        ensure(fd >= 0, NO_DESCRIPTOR)?;
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(size).map_err(|_| OUT_OF_MEMORY)?;
        Ok(Self::map(file).ok_or(OUT_OF_MEMORY)?)
    }

    fn map(file: File) -> Option<Arc<Self>> {
        let (size, access) = (
            file.metadata().ok()?.len(),
            libc::PROT_READ | libc::PROT_WRITE,
        );
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                size as usize,
                access,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        let base = (start != libc::MAP_FAILED).then_some(start as u64)?;
        let pages = Pages { base, size };
        Some(Arc::new(Self { file, pages }))
    }

    /// Opens a descriptor of a process, if it is one of these.
    pub fn open(process: u64, fd: u64) -> Option<Arc<Self>> {
        let path = format!("/proc/{process}/fd/{fd}");
        fs::read_link(&path)
            .ok()
            .filter(|target| target.to_string_lossy().contains("memfd:cuda-sim"))?;
        Self::map(File::options().read(true).write(true).open(path).ok()?)
    }

    pub fn number(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.ino())
    }

    pub fn name(&self, size: u64) -> Name {
        let (process, fd) = (process::id().into(), self.file.as_raw_fd() as u64);
        [MARK, process, fd, self.number(), size, 0, 0, 0]
    }

    /// Returns the file of a name from another process, and the size that it was given.
    pub fn named([mark, process, fd, number, size, ..]: Name) -> Outcome<(Arc<Self>, u64)> {
        ensure(mark == MARK, INVALID_VALUE)?;
        ensure(
            process != u64::from(process::id()),
            CUresult::CUDA_ERROR_INVALID_CONTEXT,
        )?;
        let file = Self::open(process, fd)
            .filter(|file| file.number() == number && size <= file.pages.size);
        Ok((file.ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)?, size))
    }

    /// For the file of an event: how often it has been recorded, and the latest record that is complete.
    pub fn counters(&self) -> &[AtomicU64; 2] {
        // SAFETY: a mapping has at least a page, and an event's is used through these atomics alone.
        unsafe { &*(self.pages.base as *const [AtomicU64; 2]) }
    }
}
