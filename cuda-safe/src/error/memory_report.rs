//! Who holds a context's memory.

use bytesize::ByteSize;
use std::fmt;

/// Who holds the memory of a context, in bytes, from [`Context::memory_report`](crate::Context::memory_report) or in
/// an [`Error::OutOfMemory`](crate::Error::OutOfMemory). It prints as a sentence.
///
/// No byte counts twice. What the GPU has beyond these figures is held by other contexts and processes, by
/// other libraries, and by the driver for code and stacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryReport {
    /// The GPU's number and name.
    pub(crate) gpu: String,
    pub(crate) total: usize,
    pub(crate) free: usize,
    pub(crate) pool_used: usize,
    pub(crate) pool_idle: usize,
    pub(crate) plain: usize,
    pub(crate) graphs: usize,
    pub(crate) growable: usize,
    pub(crate) outgoing: usize,
    pub(crate) pinned_used: usize,
    pub(crate) pinned_idle: usize,
}

impl MemoryReport {
    /// Returns the size of the GPU's memory.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Returns how much of it no process is using.
    pub fn free(&self) -> usize {
        self.free
    }

    /// Returns about the most that new buffers can take: what is free, idle in the pool, or on its way out. Size a
    /// cache from this, and leave room for temporaries and code.
    pub fn available(&self) -> usize {
        self.free + self.pool_idle + self.outgoing
    }

    /// Returns what buffers from the [`Pool`](crate::Pool) hold.
    pub fn pool_used(&self) -> usize {
        self.pool_used
    }

    /// Returns what the pool keeps for later buffers, with the frees that are queued.
    pub fn pool_idle(&self) -> usize {
        self.pool_idle
    }

    /// Returns what plain buffers and the elements of arrays hold.
    pub fn plain(&self) -> usize {
        self.plain
    }

    /// Returns what was allocated in captures: the temporaries of graphs and of
    /// [`GraphPool`](crate::GraphPool)s, and the results that lie among those.
    pub fn graphs(&self) -> usize {
        self.graphs
    }

    /// Returns what growable buffers hold.
    pub fn growable(&self) -> usize {
        self.growable
    }

    /// Returns the GPU memory that has been dropped, and waits for its last use or for a capture's end. An
    /// allocation that needs it waits for it.
    pub fn outgoing(&self) -> usize {
        self.outgoing
    }

    /// Returns the host memory that is pinned, for buffers and for our own copies.
    pub fn pinned_used(&self) -> usize {
        self.pinned_used
    }

    /// Returns the pinned memory that has been dropped, and that the [`PinnedPool`](crate::PinnedPool) keeps.
    pub fn pinned_idle(&self) -> usize {
        self.pinned_idle
    }
}

/// Writes a number of bytes in a readable unit.
pub(crate) fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

impl fmt::Display for MemoryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} has {} free of {}, and this context holds: pool {} used and {} idle, plain {}, graphs {}, \
             growable {}, on its way out {}, pinned host memory {} used and {} idle",
            self.gpu,
            size(self.free),
            size(self.total),
            size(self.pool_used),
            size(self.pool_idle),
            size(self.plain),
            size(self.graphs),
            size(self.growable),
            size(self.outgoing),
            size(self.pinned_used),
            size(self.pinned_idle),
        )
    }
}
