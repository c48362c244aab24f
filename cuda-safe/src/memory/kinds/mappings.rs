//! The mappings of a graph's virtual segments, among which the same memory may have several addresses.

use super::Reserved;
use super::reserved::map;
use crate::context::{Charge, Holder};
use crate::driver::{call, fetch, retry_once};
use crate::{Context, Device, Error, Result};
use cuda_sys::CUmemGenericAllocationHandle;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::without_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Stands for one piece of the GPU's memory, wherever it is mapped.
struct Memory {
    bytes: usize,
    charge: Charge,
    /// How many holders of its mappings have not been dropped.
    users: AtomicUsize,
}

struct Mapping {
    memory: Arc<Memory>,
    /// How many resources keep it. One that is leaked still counts, as its work may be running.
    holders: usize,
}

/// By address. Every method needs a context of the GPU to be current.
#[derive(Default)]
pub(super) struct Mappings(BTreeMap<u64, Mapping>);

/// Memory that is not mapped yet.
pub(super) struct Unmapped(CUmemGenericAllocationHandle, Arc<Memory>);

impl Unmapped {
    pub(super) fn new(like: &Reserved, context: &Context, bytes: usize) -> Result<Self> {
        let handle = like.create(context.device(), bytes)?;
        let memory = Memory {
            bytes,
            charge: context.charge(Holder::Graphs, bytes),
            users: AtomicUsize::new(0),
        };
        Ok(Self(handle, Arc::new(memory)))
    }
}

impl Drop for Unmapped {
    fn drop(&mut self) {
        if self.0 != 0 {
            // SAFETY: the handle is ours. The caller is returning an earlier failure.
            let _ = retry_once(|| unsafe { call!(cuMemRelease(self.0)) });
        }
    }
}

impl Mappings {
    /// Returns the addresses of each mapping that has one of `addresses`.
    pub(super) fn within(&self, addresses: Range<u64>) -> Vec<Range<u64>> {
        let before = self.0.range(..addresses.end).rev();
        let ranges = before.map(|(&start, it)| start..start + it.memory.bytes as u64);
        let mut found = Vec::from_iter(ranges.take_while(|it| it.end > addresses.start));
        found.reverse();
        found
    }

    /// Returns the memory that is mapped from `address` on, to be mapped again.
    pub(super) fn retain(&self, address: u64) -> Result<Unmapped> {
        let pointer = without_provenance_mut(address as usize);
        // SAFETY: the driver checks the address.
        let handle = unsafe { fetch!(|out| cuMemRetainAllocationHandle(out, pointer)) }?;
        Ok(Unmapped(handle, self.0[&address].memory.clone()))
    }

    /// Returns where the new mapping ends.
    ///
    /// # Safety
    /// Its addresses must be reserved, unmapped, and aligned to the granularity.
    pub(super) unsafe fn add(
        &mut self,
        device: Device,
        address: u64,
        mut new: Unmapped,
        holders: usize,
    ) -> Result<u64> {
        let (handle, memory) = (std::mem::take(&mut new.0), new.1.clone());
        // SAFETY: the handle is ours, and the caller vouches for the addresses.
        unsafe { map(device, address, memory.bytes, handle) }?;
        memory.users.fetch_add(holders, Relaxed);
        self.0.insert(address, Mapping { memory, holders });
        Ok(address + new.1.bytes as u64)
    }

    pub(super) fn hold(&mut self, addresses: Range<u64>) {
        for (_, mapping) in self.0.range_mut(addresses) {
            mapping.holders += 1;
            mapping.memory.users.fetch_add(1, Relaxed);
        }
    }

    /// Notes that a holder has been dropped. Memory that has no other is on its way out.
    pub(super) fn count_as_dropped(&self, addresses: Range<u64>) {
        for (_, Mapping { memory, .. }) in self.0.range(addresses) {
            if memory.users.fetch_sub(1, Relaxed) == 1 {
                memory.charge.move_to(Holder::Outgoing);
            }
        }
    }

    /// Undoes `hold`, and unmaps what nobody else keeps.
    ///
    /// # Safety
    /// The holder's last use must have finished.
    pub(super) unsafe fn release(&mut self, addresses: Range<u64>) -> Result<()> {
        let unheld = self.0.range_mut(addresses).filter_map(|(&start, mapping)| {
            mapping.holders -= 1;
            (mapping.holders == 0).then_some(start)
        });
        // SAFETY: every holder's last use has finished.
        (Vec::from_iter(unheld).into_iter()).try_for_each(|start| unsafe { self.unmap(start) })
    }

    /// # Safety
    /// A mapping must start there, and no work may use it.
    unsafe fn unmap(&mut self, start: u64) -> Result<()> {
        // SAFETY: it is one whole mapping, and nothing uses it.
        retry_once(|| unsafe { call!(cuMemUnmap(start, self.0[&start].memory.bytes)) })?;
        self.0.remove(&start);
        Ok(())
    }

    /// Makes a mapping start at `address`. The driver frees only whole pieces of memory, so the one that lies across it
    /// is replaced by two new ones, at each of its addresses. Without room for those, it stays.
    ///
    /// # Safety
    /// `address` must be aligned to the granularity. No work may have used that memory yet.
    pub(super) unsafe fn split(
        &mut self,
        like: &Reserved,
        context: &Context,
        address: u64,
    ) -> Result<()> {
        let device = context.device();
        let across = |(start, it): &(&u64, &Mapping)| **start + it.memory.bytes as u64 > address;
        let Some((&start, old)) = self.0.range(..address).next_back().filter(across) else {
            return Ok(());
        };
        let (front, bytes) = (address - start, old.memory.bytes as u64);
        let create = |bytes| Unmapped::new(like, context, bytes as usize);
        let mut pieces = match create(front).and_then(|first| Ok([first, create(bytes - front)?])) {
            Err(Error::OutOfMemory { .. }) => return Ok(()),
            pieces => Some(pieces?),
        };
        let same = (self.0.iter()).filter(|(_, other)| Arc::ptr_eq(&other.memory, &old.memory));
        let places = Vec::from_iter(same.map(|(&place, mapping)| (place, mapping.holders)));
        for &(place, holders) in &places {
            let again = || Ok([self.retain(places[0].0)?, self.retain(places[0].0 + front)?]);
            let [first, second] = pieces.take().map_or_else(again, Ok::<_, Error>)?;
            // SAFETY: nothing has used the old mapping, and the two take exactly its place.
            unsafe {
                self.unmap(place)?;
                self.add(device, place, first, holders)?;
                self.add(device, place + front, second, holders)?;
            }
        }
        Ok(())
    }
}
