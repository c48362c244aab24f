//! The addresses of device memory. No host memory is there, so a host access to one crashes, as on a real GPU.

use std::collections::BTreeMap;
use std::ops::Range;

pub(super) const DEVICE_ADDRESSES: Range<u64> = 0x2000_0000_0000..0x4000_0000_0000;
pub(super) const ALIGNMENT: u64 = 512;

/// Hands out the lowest free range, so that freed addresses come back at once.
pub(super) struct Space {
    /// The end of each free range, by its start.
    free: BTreeMap<u64, u64>,
}

impl Default for Space {
    fn default() -> Self {
        let free = BTreeMap::from([(DEVICE_ADDRESSES.start, DEVICE_ADDRESSES.end)]);
        Space { free }
    }
}

/// A gap follows each allocation, so that an overrun does not land in a neighbour.
fn with_gap(size: u64) -> u64 {
    size + ALIGNMENT
}

impl Space {
    pub fn take(&mut self, size: u64) -> Option<u64> {
        let size = with_gap(size);
        let (&start, &end) = self.free.iter().find(|&(start, end)| end - start >= size)?;
        self.free.remove(&start);
        if start + size < end {
            self.free.insert(start + size, end);
        }
        Some(start)
    }

    pub fn give_back(&mut self, start: u64, size: u64) {
        let end = start + with_gap(size);
        let end = self.free.remove(&end).unwrap_or(end);
        match self.free.range_mut(..start).next_back() {
            Some((_, before)) if *before == start => *before = end,
            _ => drop(self.free.insert(start, end)),
        }
    }
}
