//! Allocations by address, who may reach them, and the check of each access for races.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use super::State;
use super::context::Site;
use super::failure::{Failure, Faults, INVALID_VALUE, Outcome, ensure, misuse};
use super::lock::Call;
use super::mapping::Reservation;
use super::queue::HOST;
use super::settings::LostWrites;
use super::space::{ALIGNMENT, DEVICE_ADDRESSES, Space};
use super::storage::{Pages, Sparse, Storage};
use super::table::{Handle, ticket};
use crate::race::{Access, Clock, History, Stamp};
use crate::sys::CUresult;

pub(crate) const OUT_OF_MEMORY: CUresult = CUresult::CUDA_ERROR_OUT_OF_MEMORY;

/// Tells the devices' address of registered memory from the host's, where the two differ.
pub(crate) const ALIAS: u64 = 1 << 55;

pub(crate) enum Kind {
    Plain,
    Pool(Handle),
    /// Another process's plain memory: the number of its file, and how often it has been opened.
    Opened(u64, usize),
    /// Addresses for virtual memory. The size reaches to the end of the last mapping that has been opened.
    Reserved(Reservation),
    /// Part of an array or a module, which frees it.
    Internal,
    HostAllocated(Pages),
    Registered {
        portable: bool,
        mapped: bool,
        read_only: bool,
    },
}

/// When an allocation was made and how large it is. The size is zero once it is freed.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub born: u64,
    pub size: u64,
}

/// A range of memory. A pool uses one block for many allocations in turn.
pub(crate) struct Block {
    pub base: u64,
    pub capacity: u64,
    pub kind: Kind,
    /// The context is zero for pool memory and for reservations.
    pub site: Site,
    /// The allocation as calls see it.
    pub called: Life,
    /// The allocation as running work sees it, which lags while an allocation or a free is queued.
    pub running: Life,
    pub storage: Storage,
    history: History,
    epoch: u64,
}

impl Block {
    pub fn is_host(&self) -> bool {
        matches!(self.storage, Storage::Host(_))
    }

    /// Returns the offset of a range that lies within the allocation, for work queued at `ticket`.
    pub fn offset(&self, life: Life, ticket: u64, address: u64, length: u64) -> Outcome<u64> {
        let (base, size, offset) = (self.base, life.size, address - self.base);
        if size == 0 || life.born > ticket {
            return Err(dead_address(address));
        }
        if offset.checked_add(length).is_none_or(|end| end > size) {
            let range = format!("{length} bytes at offset {offset}");
            let line = format!("out of bounds: {range} of the {size} bytes at {base:#x}");
            return Err(misuse(INVALID_VALUE, line));
        }
        match &self.kind {
            Kind::Reserved(reserved) if !reserved.is_open(address..address + length) => {
                Err(dead_address(address))
            }
            _ => Ok(offset),
        }
    }

    /// Records an access to ranges of offsets, and reports the first race that it makes.
    pub fn record(
        &mut self,
        ranges: &mut dyn Iterator<Item = Range<u64>>,
        write: bool,
        access: Access<'_>,
        epoch: u64,
        faults: &mut Faults,
    ) {
        if self.epoch != epoch {
            (self.epoch, self.history) = (epoch, History::default());
        }
        let record = |first: Option<_>, range| first.or(self.history.record(range, write, access));
        if let Some(race) = ranges.fold(None, record) {
            let verb = |write| if write { "writes" } else { "reads" };
            faults.report(format!(
                "race on bytes {:?} of the memory at {:#x}: {} {}, unordered with {}, which {}",
                race.bytes,
                self.base,
                access.stamp,
                verb(write),
                race.other,
                verb(race.other_wrote),
            ));
        }
    }
}

pub(crate) fn dead_address(address: u64) -> Failure {
    let why = "it was freed or unregistered, or is not allocated yet";
    misuse(
        INVALID_VALUE,
        format!("use of dead address {address:#x}: {why}"),
    )
}

pub(crate) fn is_device_address(address: u64) -> bool {
    DEVICE_ADDRESSES.contains(&address)
}

pub(crate) fn capacity_for(size: u64) -> Outcome<u64> {
    Ok(size
        .checked_next_multiple_of(ALIGNMENT)
        .ok_or(OUT_OF_MEMORY)?)
}

#[derive(Default)]
pub(crate) struct Memory {
    pub blocks: BTreeMap<u64, Box<Block>>,
    pub(super) space: Space,
    /// Host allocations that died with their context.
    revoked: Vec<Pages>,
}

impl Memory {
    pub fn find(&self, address: u64) -> Option<&Block> {
        let (_, block) = self.blocks.range(..=address).next_back()?;
        (address - block.base < block.capacity).then_some(block)
    }

    pub fn get(&self, address: u64) -> Outcome<&Block> {
        self.find(address).ok_or_else(|| dead_address(address))
    }

    pub fn get_mut(&mut self, address: u64) -> Outcome<&mut Block> {
        let found = self.blocks.range_mut(..=address).next_back();
        let found = found.filter(|(_, block)| address - block.base < block.capacity);
        Ok(found.ok_or_else(|| dead_address(address))?.1)
    }

    /// The allocation that calls see at `address`.
    pub fn allocation(&self, address: u64) -> Option<&Block> {
        self.find(address)
            .filter(|block| address - block.base < block.called.size)
    }

    /// The allocation that starts at `base`, which the caller is about to free.
    pub fn to_free(&self, base: u64, frees: fn(&Kind) -> bool) -> Outcome<&Block> {
        let block = self.allocation(base);
        let block = block.filter(|block| block.base == base && frees(&block.kind));
        let line = || format!("double or invalid free: no such allocation starts at {base:#x}");
        block.ok_or_else(|| misuse(INVALID_VALUE, line()))
    }

    pub fn insert(&mut self, range: Range<u64>, size: u64, kind: Kind, site: Site) {
        let (base, capacity) = (range.start, range.end - range.start);
        let storage = match is_device_address(base) {
            true => Storage::Device(Sparse::poisoned(capacity)),
            false => Storage::Host(base),
        };
        let born = ticket();
        let block = Block {
            base,
            capacity,
            kind,
            site,
            called: Life { born, size },
            running: Life { born, size },
            storage,
            history: History::default(),
            epoch: 0,
        };
        self.blocks.insert(base, Box::new(block));
    }
}

impl State {
    pub fn allocate(&mut self, site: Site, size: u64, kind: Kind) -> Outcome<u64> {
        let capacity = capacity_for(size)?;
        let used = &mut self.devices[site.device].used;
        ensure(capacity <= self.settings.memory - *used, OUT_OF_MEMORY)?;
        let base = self.memory.space.take(capacity).ok_or(OUT_OF_MEMORY)?;
        *used += capacity;
        self.memory.insert(base..base + capacity, size, kind, site);
        Ok(base)
    }

    /// Takes a block away. Queued work that needs it reports a dead address when it runs.
    pub fn unmap(&mut self, base: u64) -> Option<Kind> {
        let block = self.memory.blocks.remove(&base)?;
        if !block.is_host() {
            self.devices[block.site.device].used -= block.capacity;
            self.memory.space.give_back(base, block.capacity);
        }
        Some(block.kind)
    }

    pub fn free_memory_of(&mut self, context: Handle) {
        let blocks = self.memory.blocks.values();
        let owned = blocks.filter(|block| block.site.context == context);
        for base in owned.map(|block| block.base).collect::<Vec<_>>() {
            if let Some(Kind::HostAllocated(pages)) = self.unmap(base) {
                pages.revoke();
                self.memory.revoked.push(pages);
            }
        }
    }

    /// Names something that the calling thread does now, and gives what it follows.
    pub fn host_step(&mut self, name: &'static str) -> (Stamp, Clock) {
        if let Some(callback) = self.thread().and_then(|thread| thread.callback.clone()) {
            return callback;
        }
        let clock = &mut self.queue.lanes[HOST].end.clock;
        let stamp = Stamp {
            lane: HOST,
            number: clock.tick(HOST),
            inner: (0, 0),
            member: 0,
            name,
            stream: 0,
        };
        (stamp, clock.clone())
    }

    /// Records that the calling thread touches whatever known memory lies in a range.
    pub fn host_access(&mut self, name: &'static str, start: u64, length: u64, write: bool) {
        let end = start.saturating_add(length);
        let overlaps = |base, size| start.max(base) < end.min(base + size);
        if self
            .memory
            .revoked
            .iter()
            .any(|pages| overlaps(pages.base, pages.size))
        {
            let line = format!("{name}: use of dead address {start:#x}: its context is gone");
            self.faults.report(line);
        }
        let (stamp, after) = &self.host_step(name);
        let access = Access::new(*stamp, after);
        for (&base, block) in self.memory.blocks.range_mut(..end).rev() {
            if !overlaps(base, block.capacity) {
                break;
            }
            let range = start.saturating_sub(base)..block.capacity.min(end - base);
            let ranges = &mut iter::once(range);
            block.record(ranges, write, access, self.queue.epoch, &mut self.faults);
        }
    }

    /// Returns what a device's addresses of `block` have that the host's do not.
    pub fn alias_bit(&self, block: &Block) -> u64 {
        let is_aliased =
            !self.settings.host_pointers && matches!(block.kind, Kind::Registered { .. });
        ALIAS * u64::from(is_aliased)
    }

    /// Returns whether a write from `site` to `block` vanishes.
    pub fn loses_write(&self, site: Site, block: &Block) -> bool {
        let Kind::Pool(pool) = block.kind else {
            return false;
        };
        let access = self
            .pools
            .get(pool)
            .ok()
            .and_then(|pool| pool.access.get(&site.device));
        site.device != block.site.device
            && match self.settings.lost_peer_writes {
                LostWrites::Never => false,
                LostWrites::WhileOpen => access.is_some_and(|&flags| flags != 0),
                LostWrites::OnceOpened => access.is_some(),
            }
    }

    /// Returns whether a kernel at `site` may read a block, or also write it.
    pub fn reaches(&self, site: Site, block: &Block, write: bool) -> bool {
        match block.kind {
            Kind::HostAllocated(_) => true,
            Kind::Registered {
                portable,
                mapped,
                read_only,
            } => {
                mapped && (portable || block.site.context == site.context) && !(write && read_only)
            }
            Kind::Opened(..) => block.site.context == site.context,
            _ if block.site.device == site.device => true,
            Kind::Pool(pool) => {
                (self.pools.get(pool)).is_ok_and(|pool| pool.allows(site.device, write))
            }
            Kind::Reserved(_) => false,
            Kind::Plain | Kind::Internal => (self.contexts.get(site.context))
                .is_ok_and(|context| context.peers.contains(&block.site.context)),
        }
    }
}

impl Call {
    /// Unmaps a block. Each access to it must be known to the host, or come before `waited`.
    pub fn release(&mut self, base: u64, waited: &Clock) -> Outcome {
        let name = self.name;
        let state = &mut **self;
        let (stamp, mut after) = state.host_step(name);
        after.join(waited);
        let (block, access) = (state.memory.get_mut(base)?, Access::new(stamp, &after));
        let whole = &mut iter::once(0..block.capacity);
        block.record(whole, true, access, state.queue.epoch, &mut state.faults);
        state.unmap(base);
        Ok(())
    }
}
