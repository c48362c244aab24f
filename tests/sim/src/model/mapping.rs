//! Reserved addresses, and the memory that is mapped to them. Neither belongs to a context.

use std::iter;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::State;
use super::context::Site;
use super::failure::{INVALID_VALUE, Outcome, ensure, misuse};
use super::gap::simulated;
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
    /// Sorted by address.
    mappings: Vec<Mapping>,
}

struct Mapping {
    addresses: Range<u64>,
    memory: Arc<Physical>,
    is_open: bool,
}

impl Reservation {
    /// Returns the place of the first mapping that ends after `address`.
    fn place(&self, address: u64) -> usize {
        (self.mappings).partition_point(|it| it.addresses.end <= address)
    }

    /// Returns whether work can use every byte of a range.
    pub fn is_open(&self, Range { mut start, end }: Range<u64>) -> bool {
        for mapping in &self.mappings[self.place(start)..] {
            if start >= end || !mapping.is_open || mapping.addresses.start > start {
                break;
            }
            start = mapping.addresses.end;
        }
        start >= end
    }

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
        let reservation = self.reservation(address)?;
        let (at, is_first) = (reservation.place(address), reservation.mappings.is_empty());
        let next = reservation.mappings.get(at).map(|it| it.addresses.start);
        let block = self.memory.get_mut(address)?;
        if address + size > next.unwrap_or(block.base + block.capacity) {
            let line = format!("{size} bytes at {address:#x} are mapped already, or not reserved");
            return Err(misuse(INVALID_VALUE, line));
        }
        ensure(address.is_multiple_of(GRANULARITY), INVALID_VALUE)?;
        simulated(
            is_first || block.site.device == device,
            "a reservation with memory of several devices",
        )?;
        block.site.device = device;
        block
            .storage
            .back(address - block.base, size, file.as_ref());
        let mapping = Mapping {
            addresses: address..address + size,
            memory,
            is_open: false,
        };
        self.reservation(address)?.mappings.insert(at, mapping);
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
        let is_own = device == self.memory.get(address)?.site.device;
        let (reservation, end) = (self.reservation(address)?, address + size);
        let places = reservation.place(address)..reservation.place(end);
        let mappings = &mut reservation.mappings[places];
        let mapped = mappings.iter().map(|it| it.memory.size).sum::<u64>();
        let is_whole = mappings
            .first()
            .is_some_and(|it| it.addresses.start == address);
        ensure(is_whole && mapped == size, INVALID_VALUE)?;
        simulated(is_own, "access from another device")?;
        mappings.iter_mut().for_each(|it| it.is_open = true);
        let block = self.memory.get_mut(address)?;
        let offset = address - block.base;
        block.called.size = block.called.size.max(offset + size);
        block.running = block.called;
        Ok(())
    }
}

impl Call {
    /// It does not wait, so each access to the mapping must be known to the host.
    pub fn remove_mapping(&mut self, address: u64, size: u64) -> Outcome {
        let (name, state) = (self.name, &mut **self);
        let mappings = &mut state.reservation(address)?.mappings;
        let is_it = |mapping: &Mapping| mapping.addresses == (address..address + size);
        let Some(at) = mappings.iter().position(is_it) else {
            let line = format!("{size} bytes at {address:#x} are no whole mapping");
            return Err(misuse(INVALID_VALUE, line));
        };
        let mapping = mappings.remove(at);
        let end = mappings
            .iter()
            .rfind(|it| it.is_open)
            .map(|it| it.addresses.end);
        let (stamp, after) = &state.host_step(name);
        let block = state.memory.get_mut(address)?;
        let (offset, access) = (address - block.base, Access::new(*stamp, after));
        let range = &mut iter::once(offset..offset + size);
        block.record(range, true, access, state.queue.epoch, &mut state.faults);
        block.storage.back(offset, size, None);
        block.called.size = end.map_or(0, |end| end - block.base);
        block.running = block.called;
        state.let_go(mapping.memory);
        Ok(())
    }
}
