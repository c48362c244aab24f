//! Stream-ordered allocation. Allocating and freeing both count as writing the whole block.

use std::collections::{BTreeMap, VecDeque};
use std::iter;

use super::State;
use super::context::Site;
use super::failure::{Outcome, ensure, valid};
use super::lock::Call;
use super::memory::{Kind, Life, OUT_OF_MEMORY, capacity_for};
use super::queue::{Action, Point, Work};
use super::storage::{Sparse, Storage};
use super::stream::Target;
use super::table::{Handle, ticket};
use crate::race::{Access, Clock};

pub(crate) const READ: u32 = 1;
pub(crate) const READ_WRITE: u32 = 3;

/// With this many freed blocks of one size that a stream may not use yet, it waits for the oldest.
const IDLE_LIMIT: usize = 256;

struct Idle {
    base: u64,
    freed: Point,
}

/// A number of bytes, and its highest value.
#[derive(Default)]
pub(crate) struct Gauge {
    pub now: u64,
    pub high: u64,
}

impl Gauge {
    fn add(&mut self, bytes: u64) {
        self.now += bytes;
        self.high = self.high.max(self.now);
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    pub device: usize,
    /// A destroyed pool stays until its memory is gone.
    pub destroyed: bool,
    /// Zero for no limit.
    pub max_size: u64,
    pub release_threshold: u64,
    /// The three switches for reuse, inverted. They are kept, and change nothing.
    pub reuse_off: [bool; 3],
    pub reserved: Gauge,
    pub used: Gauge,
    /// The access flags of other devices.
    pub access: BTreeMap<usize, u32>,
    /// Freed blocks by capacity, oldest first.
    idle: BTreeMap<u64, VecDeque<Idle>>,
    /// The end of the allocation of each block in use.
    allocated: BTreeMap<u64, Point>,
}

impl Pool {
    pub fn new(device: usize, max_size: u64) -> Self {
        Pool {
            device,
            max_size,
            ..Pool::default()
        }
    }

    pub fn allows(&self, device: usize, write: bool) -> bool {
        let needed = if write { READ_WRITE } else { READ };
        self.access
            .get(&device)
            .is_some_and(|&flags| flags >= needed)
    }

    fn reuse(&mut self, capacity: u64, after: &Clock) -> Option<Idle> {
        let idle = self.idle.get_mut(&capacity)?;
        let ordered = idle
            .iter()
            .rposition(|block| after.covers(&block.freed.clock));
        idle.remove(ordered.or((idle.len() >= IDLE_LIMIT).then_some(0))?)
    }
}

impl State {
    pub fn pool(&mut self, handle: Handle) -> Outcome<&mut Pool> {
        valid(handle != 0)?;
        if self.pools.get(handle)?.destroyed {
            return Err(self.pools.dead(handle));
        }
        self.pools.get_mut(handle)
    }

    /// Gives the device back the blocks that were freed before `after`, until the pool holds at most `keep`.
    pub fn trim(&mut self, handle: Handle, keep: u64, after: &Clock) -> Outcome {
        let pool = self.pools.get_mut(handle)?;
        let mut released = Vec::new();
        pool.idle.retain(|capacity, blocks| {
            blocks.retain(|block| {
                let stays = pool.reserved.now <= keep || !after.covers(&block.freed.clock);
                if !stays {
                    pool.reserved.now -= capacity;
                    released.push(block.base);
                }
                stays
            });
            !blocks.is_empty()
        });
        if pool.destroyed && pool.reserved.now == 0 {
            self.pools.remove(handle)?;
        }
        for base in released {
            self.unmap(base);
        }
        Ok(())
    }

    /// Returns the work whose frees can be given back. A query does not count, as on a real driver.
    pub fn seen_by_pools(&self) -> Clock {
        let mut both = Clock::default();
        for (lane, count) in self.queue.host().clock.entries() {
            both.raise(lane, count.min(self.queue.synchronized.get(lane)));
        }
        both
    }

    /// Brings each pool down to its release threshold, as far as the host knows its frees to be done.
    pub fn shrink_pools(&mut self) {
        let over = |pool: &Pool| pool.destroyed || pool.reserved.now > pool.release_threshold;
        for handle in self.pools.select(|slot| over(&slot.value)) {
            let keep = self
                .pools
                .get(handle)
                .map_or(0, |pool| pool.release_threshold);
            let known = self.seen_by_pools();
            // The handle was live a moment ago, so this cannot fail.
            let _ = self.trim(handle, keep, &known);
        }
    }

    fn grow(&mut self, handle: Handle, capacity: u64) -> Outcome<u64> {
        let pool = self.pools.get(handle)?;
        let fits = pool.max_size == 0 || capacity <= pool.max_size - pool.reserved.now;
        ensure(fits, OUT_OF_MEMORY)?;
        let (context, device) = (0, pool.device);
        let base = self.allocate(Site { context, device }, capacity, Kind::Pool(handle))?;
        self.memory.get_mut(base)?.running.size = 0;
        self.pools.get_mut(handle)?.reserved.add(capacity);
        Ok(base)
    }

    /// Hands a block back to its pool, if it has one, for use after `freed`.
    fn retire(&mut self, base: u64, freed: Point) -> Outcome {
        if let Ok(block) = self.memory.get_mut(base) {
            let size = std::mem::take(&mut block.called.size);
            if let Kind::Pool(pool) = block.kind {
                let pool = self.pools.get_mut(pool)?;
                pool.used.now -= size;
                pool.allocated.remove(&base);
                let idle = pool.idle.entry(block.capacity).or_default();
                idle.push_back(Idle { base, freed });
            }
        }
        Ok(())
    }

    fn overwrite(&mut self, base: u64, life: Life, access: Access<'_>) -> Outcome {
        let block = self.memory.get_mut(base)?;
        let whole = &mut iter::once(0..block.capacity);
        block.record(whole, true, access, self.queue.epoch, &mut self.faults);
        block.running = life;
        block.storage = Storage::Device(Sparse::poisoned(life.size));
        Ok(())
    }

    pub fn run_allocate(&mut self, base: u64, size: u64, born: u64, access: Access<'_>) -> Outcome {
        self.overwrite(base, Life { born, size }, access)
    }

    pub fn run_free(&mut self, base: u64, access: Access<'_>) -> Outcome {
        self.overwrite(base, Life { born: 0, size: 0 }, access)?;
        if matches!(self.memory.get(base)?.kind, Kind::Plain) {
            self.unmap(base);
        }
        Ok(())
    }
}

impl Call {
    pub fn allocate_on(&mut self, stream: Target, handle: Handle, size: u64) -> Outcome<u64> {
        let capacity = capacity_for(size)?;
        let end = self.end_of(stream)?;
        let base = if let Some(idle) = self.pool(handle)?.reuse(capacity, &end.clock) {
            self.wait_for(stream, &idle.freed)?;
            idle.base
        } else if let Ok(base) = self.grow(handle, capacity) {
            base
        } else {
            // A real pool cuts its idle memory into new sizes. This one gives it back and asks again.
            let mut freed = Point::default();
            let idle = self.pool(handle)?.idle.values().flatten();
            idle.for_each(|block| freed.join(&block.freed));
            self.advance(&freed.clock);
            let finished = self.queue.finished.clone();
            self.trim(handle, 0, &finished)?;
            self.grow(handle, capacity)?
        };
        let born = ticket();
        self.memory.get_mut(base)?.called = Life { born, size };
        self.submit(stream, Action::Allocate { base, size })?;
        let end = self.queue.lanes[stream.lane].end.clone();
        let pool = self.pool(handle)?;
        pool.used.add(size);
        pool.allocated.insert(base, end);
        Ok(base)
    }

    pub fn free_on(&mut self, stream: Target, base: u64) -> Outcome {
        self.submit(stream, Action::Free { base })?;
        let freed = self.queue.lanes[stream.lane].end.clone();
        self.retire(base, freed)
    }

    /// Frees pool memory without waiting for any work on it.
    pub fn free_at_once(&mut self, site: Site, pool: Handle, base: u64) -> Outcome {
        let allocated = self.pools.get(pool)?.allocated.get(&base).cloned();
        let allocated = allocated.unwrap_or_default();
        let name = self.name;
        let freed = if self.queue.host().clock.covers(&allocated.clock) {
            let (stamp, after) = &self.host_step(name);
            self.run_free(base, Access::new(*stamp, after))?;
            let host = self.queue.host().clone();
            self.queue.synchronized.join(&host.clock);
            host
        } else {
            // The allocation itself is still queued, and the free cannot overtake it.
            let lane = self.queue.open_lane();
            self.queue.lanes[lane].end.join(&allocated);
            let work = Work::new(name, site, Action::Free { base });
            self.enqueue(lane, 0, work, Default::default());
            self.queue.close_lane(lane);
            self.queue.lanes[lane].end.clone()
        };
        self.retire(base, freed)?;
        self.shrink_pools();
        Ok(())
    }
}
