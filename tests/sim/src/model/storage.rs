//! The bytes behind an address.

use std::sync::Arc;
use std::{ptr, slice};

use super::failure::{INVALID_VALUE, Outcome};
use super::shared::SharedFile;

/// Fresh memory. It reads as NaN in both `f32` and `f64`, so it cannot pass for a small error.
pub(crate) const POISON: u32 = 0x7ff7_dead;

const CHUNK: usize = 1 << 16;

/// Fills bytes that start at `offset` in memory that repeats `pattern`.
pub(crate) fn fill(bytes: &mut [u8], offset: u64, pattern: u32) {
    let word = pattern.rotate_right(8 * (offset % 4) as u32).to_le_bytes();
    let mut done = bytes.len().min(4);
    bytes[..done].copy_from_slice(&word[..done]);
    while done < bytes.len() {
        let more = done.min(bytes.len() - done);
        bytes.copy_within(..more, done);
        done += more;
    }
}

enum Chunk {
    Filled(u32),
    Written(Box<[u8]>),
    /// At this offset of a file that has a whole chunk there.
    Shared(Arc<SharedFile>, u64),
}

/// Device memory, which takes host memory only where it has been written piecemeal.
pub(crate) struct Sparse {
    chunk_size: usize,
    chunks: Vec<Chunk>,
}

impl Sparse {
    pub fn poisoned(size: u64) -> Self {
        let chunks = (0..size.div_ceil(CHUNK as u64)).map(|_| Chunk::Filled(POISON));
        Sparse {
            chunk_size: CHUNK.min(size as usize),
            chunks: chunks.collect(),
        }
    }

    fn written(&mut self, index: usize) -> &mut [u8] {
        if let Chunk::Filled(pattern) = self.chunks[index] {
            let mut bytes = vec![0; self.chunk_size];
            fill(&mut bytes, 0, pattern);
            self.chunks[index] = Chunk::Written(bytes.into());
        }
        match &mut self.chunks[index] {
            Chunk::Written(bytes) => bytes,
            // SAFETY: the chunk is mapped, and the program orders other processes' use of it.
            Chunk::Shared(file, at) => unsafe {
                slice::from_raw_parts_mut((file.pages.base + *at) as *mut u8, self.chunk_size)
            },
            Chunk::Filled(_) => unreachable!("the chunk was just written"),
        }
    }
}

/// Calls `each` with the chunk, the offset in it, the offset in the range and the length of each piece of a range.
fn pieces(offset: u64, length: usize, mut each: impl FnMut(usize, usize, usize, usize)) {
    let mut done = 0;
    while done < length {
        let at = offset as usize + done;
        let more = (CHUNK - at % CHUNK).min(length - done);
        each(at / CHUNK, at % CHUNK, done, more);
        done += more;
    }
}

pub(crate) enum Storage {
    Device(Sparse),
    /// The program's own memory, from this address on. The program vouches for each range that it hands to the
    /// driver, as it does on a real one.
    Host(u64),
}

impl Storage {
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        match self {
            Storage::Device(sparse) => pieces(offset, into.len(), |index, at, done, length| {
                let into = &mut into[done..done + length];
                match &sparse.chunks[index] {
                    Chunk::Filled(pattern) => fill(into, at as u64, *pattern),
                    Chunk::Written(bytes) => into.copy_from_slice(&bytes[at..at + length]),
                    Chunk::Shared(file, start) => {
                        Storage::Host(file.pages.base + start).read(at as u64, into)
                    }
                }
            }),
            // SAFETY: the program gave the driver this range to read, and `into` is the simulator's own.
            Storage::Host(base) => unsafe {
                ptr::copy((base + offset) as *const u8, into.as_mut_ptr(), into.len());
            },
        }
    }

    pub fn write(&mut self, offset: u64, from: &[u8]) {
        match self {
            Storage::Device(sparse) => pieces(offset, from.len(), |index, at, done, length| {
                sparse.written(index)[at..at + length].copy_from_slice(&from[done..done + length]);
            }),
            // SAFETY: the program gave the driver this range to write.
            Storage::Host(base) => unsafe {
                ptr::copy(from.as_ptr(), (*base + offset) as *mut u8, from.len());
            },
        }
    }

    /// Returns the file behind a range of device memory that starts at a chunk, and moves the bytes there first.
    pub fn share(&mut self, offset: u64, length: u64) -> Outcome<Arc<SharedFile>> {
        let Storage::Device(sparse) = self else {
            return Err(INVALID_VALUE.into());
        };
        if let Chunk::Shared(file, 0) = &sparse.chunks[offset as usize / CHUNK] {
            return Ok(file.clone());
        }
        let file = SharedFile::create(length.next_multiple_of(CHUNK as u64))?;
        pieces(offset, length as usize, |index, _, done, length| {
            // What has never been written would only cost the host memory.
            if !matches!(sparse.chunks[index], Chunk::Filled(POISON)) {
                Storage::Host(file.pages.base).write(done as u64, &sparse.written(index)[..length]);
            }
        });
        self.back(offset, length, Some(&file));
        Ok(file)
    }

    /// Puts a file, or else fresh memory, behind the chunks of a range of device memory.
    pub fn back(&mut self, offset: u64, length: u64, file: Option<&Arc<SharedFile>>) {
        if let Storage::Device(sparse) = self {
            pieces(offset, length as usize, |index, _, done, _| {
                sparse.chunks[index] = file.map_or(Chunk::Filled(POISON), |file| {
                    Chunk::Shared(file.clone(), done as u64)
                });
            });
        }
    }

    /// Writes `pattern` as if it repeated from address zero.
    pub fn fill(&mut self, offset: u64, length: u64, pattern: u32) {
        pieces(
            offset,
            length as usize,
            |index, at, done, length| match self {
                Storage::Device(sparse)
                    if length == CHUNK && !matches!(sparse.chunks[index], Chunk::Shared(..)) =>
                {
                    sparse.chunks[index] = Chunk::Filled(pattern);
                }
                Storage::Device(sparse) => {
                    fill(
                        &mut sparse.written(index)[at..at + length],
                        at as u64,
                        pattern,
                    );
                }
                Storage::Host(base) => {
                    let (mut bytes, offset) = (vec![0; length], offset + done as u64);
                    fill(&mut bytes, *base + offset, pattern);
                    self.write(offset, &bytes);
                }
            },
        );
    }
}

/// Host pages that the driver allocated.
pub(crate) struct Pages {
    pub base: u64,
    pub size: u64,
}

impl Pages {
    /// Beyond this, pages stay untouched, so that a large allocation is cheap.
    const POISONED: u64 = 16 << 20;

    pub fn map(size: u64) -> Option<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), size as usize, access, flags, -1, 0) };
        let base = (start != libc::MAP_FAILED).then_some(start as u64)?;
        Storage::Host(base).fill(0, size.min(Self::POISONED), POISON);
        Some(Pages { base, size })
    }

    /// Makes any access crash, and keeps the addresses from being used again.
    pub fn revoke(&self) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: this replaces exactly the mapping that `self` owns.
        unsafe {
            libc::mmap(
                self.base as _,
                self.size as usize,
                libc::PROT_NONE,
                flags,
                -1,
                0,
            )
        };
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `self` owns this mapping, and the program has freed it.
        unsafe { libc::munmap(self.base as _, self.size as usize) };
    }
}
