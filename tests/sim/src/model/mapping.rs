//! Reserved addresses, and the memory that is mapped to them. Neither belongs to a context.

use std::iter;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::State;
use super::context::Site;
use super::failure::{INVALID_VALUE, Outcome, ensure, misuse};
use super::gap::{not_simulated, simulated};
use super::lock::Call;
use super::memory::{Kind, OUT_OF_MEMORY};
use super::shared::SharedFile;
use super::table::Handle;
use crate::race::Access;

pub(crate) const GRANULARITY: u64 = 2 << 20;

/// Memory, which its handles and its mappings share.
pub(crate) struct Physical {
    pub device: usize,
    pub size: u64,
    pub is_exportable: bool,
    pub has_rdma: bool,
    /// Its bytes, once they have more than one address.
    pub file: OnceLock<Arc<SharedFile>>,
}

pub(crate) struct Reservation {
    /// The addresses that it took, with those skipped for alignment.
    taken: Range<u64>,
    mappings: Vec<Mapping>,
}

struct Mapping {
    addresses: Range<u64>,
    memory: Arc<Physical>,
}

impl Reservation {
    /// Returns the memory that is mapped at `address`.
    pub fn memory_at(&self, address: u64) -> Option<&Arc<Physical>> {
        let mut mappings = self.mappings.iter();
        Some(&mappings.find(|it| it.addresses.contains(&address))?.memory)
    }
}

impl State {
    pub fn reserve(&mut self, size: u64, alignment: u64) -> Outcome<u64> {
        let padded = size
            .checked_add(alignment)
            .filter(|&padded| padded < 1 << 40);
        let padded = padded.ok_or(OUT_OF_MEMORY)?;
        let start = self.memory.space.take(padded).ok_or(OUT_OF_MEMORY)?;
        let kind = Kind::Reserved(Reservation {
            taken: start..start + padded,
            mappings: Vec::new(),
        });
        let (base, site) = (
            start.next_multiple_of(alignment),
            Site {
                context: 0,
                device: 0,
            },
        );
        self.memory.insert(base..base + size, 0, kind, site);
        Ok(base)
    }

    fn reservation(&mut self, address: u64) -> Outcome<&mut Reservation> {
        match &mut self.memory.get_mut(address)?.kind {
            Kind::Reserved(reservation) => Ok(reservation),
            _ => Err(misuse(
                INVALID_VALUE,
                format!("{address:#x} is not in a reservation"),
            )),
        }
    }

    pub fn free_reservation(&mut self, base: u64, size: u64) -> Outcome {
        let Reservation { taken, mappings } = self.reservation(base)?;
        let (taken, is_empty) = (taken.clone(), mappings.is_empty());
        let block = self.memory.get(base)?;
        if !is_empty || (block.base, block.capacity) != (base, size) {
            let line = format!("invalid free: {base:#x} is no whole reservation without mappings");
            return Err(misuse(INVALID_VALUE, line));
        }
        self.memory.blocks.remove(&base);
        self.memory
            .space
            .give_back(taken.start, taken.end - taken.start);
        Ok(())
    }

    pub fn map(&mut self, address: u64, handle: Handle) -> Outcome {
        let memory = self.physical.get(handle)?.clone();
        let (device, size) = (memory.device, memory.size);
        let file = self.share_if_mapped(&memory)?;
        let end = (self.reservation(address)?.mappings.last()).map(|last| last.addresses.end);
        let block = self.memory.get_mut(address)?;
        if address < end.unwrap_or(0) || address + size > block.base + block.capacity {
            let line = format!("{size} bytes at {address:#x} are mapped already, or not reserved");
            return Err(misuse(INVALID_VALUE, line));
        }
        let continues =
            address == end.unwrap_or(block.base) && (end.is_none() || block.site.device == device);
        simulated(
            continues,
            "a mapping that does not continue the last one, on its device",
        )?;
        block.site.device = device;
        block
            .storage
            .back(address - block.base, size, file.as_ref());
        let addresses = address..address + size;
        self.reservation(address)?
            .mappings
            .push(Mapping { addresses, memory });
        Ok(())
    }

    /// Returns the file with the bytes of `memory`, unless it has never been mapped.
    pub fn share_if_mapped(&mut self, memory: &Arc<Physical>) -> Outcome<Option<Arc<SharedFile>>> {
        for block in self
            .memory
            .blocks
            .values_mut()
            .filter(|_| memory.file.get().is_none())
        {
            if let Kind::Reserved(Reservation { mappings, .. }) = &block.kind
                && let Some(mapping) = mappings.iter().find(|it| Arc::ptr_eq(&it.memory, memory))
            {
                let file = block
                    .storage
                    .share(mapping.addresses.start - block.base, memory.size)?;
                memory.file.get_or_init(|| file);
            }
        }
        Ok(memory.file.get().cloned())
    }

    /// Returns a new handle to the memory that is mapped at `address`.
    pub fn retain_mapped(&mut self, address: u64) -> Outcome<Handle> {
        let memory = self.reservation(address)?.memory_at(address);
        let memory = memory.ok_or(INVALID_VALUE)?.clone();
        Ok(self.physical.insert(0, memory))
    }

    pub fn let_go(&mut self, memory: Arc<Physical>) {
        if let Some(last) = Arc::into_inner(memory) {
            self.devices[last.device].used -= last.size;
        }
    }

    /// Lets work use a range.
    pub fn open_mapping(&mut self, address: u64, size: u64, device: usize) -> Outcome {
        let mappings = &self.reservation(address)?.mappings;
        ensure(
            mappings.iter().any(|it| it.addresses.end == address + size),
            INVALID_VALUE,
        )?;
        let block = self.memory.get_mut(address)?;
        let offset = address - block.base;
        simulated(
            device == block.site.device && offset <= block.called.size,
            "access from another device, or beyond a gap in the access",
        )?;
        block.called.size = block.called.size.max(offset + size);
        block.running = block.called;
        Ok(())
    }
}

impl Call {
    /// It does not wait, so each access to the mapping must be known to the host.
    pub fn unmap_last(&mut self, address: u64, size: u64) -> Outcome {
        let (name, state) = (self.name, &mut **self);
        let mappings = &mut state.reservation(address)?.mappings;
        let is_it = |mapping: &Mapping| mapping.addresses == (address..address + size);
        if !mappings.iter().any(is_it) {
            return Err(misuse(
                INVALID_VALUE,
                format!("{size} bytes at {address:#x} are no whole mapping"),
            ));
        }
        let mapping = mappings
            .pop_if(|last| is_it(last))
            .ok_or_else(|| not_simulated("unmapping any mapping but the last"))?;
        let (stamp, after) = &state.host_step(name);
        let block = state.memory.get_mut(address)?;
        let (offset, access) = (
            address - block.base,
            Access {
                stamp: *stamp,
                after,
            },
        );
        let range = &mut iter::once(offset..offset + size);
        block.record(range, true, access, state.queue.epoch, &mut state.faults);
        block.storage.back(offset, size, None);
        block.called.size = block.called.size.min(offset);
        block.running = block.called;
        state.let_go(mapping.memory);
        Ok(())
    }
}
