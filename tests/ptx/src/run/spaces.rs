//! What the threads of one block can read and write: the state spaces and the special registers.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Grid;
use crate::code::{Address, BLOCK_SHIFT, RESERVED_SHARED, Space, Special};
use crate::{Fault, Launch};

/// Nanoseconds, or cycles. It is shared so that time never runs backwards from one launch to the next.
static CLOCK: AtomicU64 = AtomicU64::new(0);
const CLOCK_STEP: u64 = 1_000_000;

/// A block's view of the launch.
pub struct Spaces<'g, 'a> {
    pub grid: &'g mut Grid<'a>,
    pub id: [u32; 3],
    /// The shared memory of each block of the cluster, and this block's rank among them.
    shared: &'g mut [Shared],
    rank: usize,
}

/// The shared memory of one block.
pub struct Shared {
    pub declared: Vec<u8>,
    /// The driver's part, where cooperative groups keep barriers. It is empty until used, and then starts as zeros.
    pub reserved: Vec<u8>,
}

/// A space, never the generic one, and an address within it.
pub type Place = (Space, u64);

/// The place of an access of `size` bytes.
#[inline]
pub fn locate(at: Address, registers: &[u64], size: usize) -> Result<Place, Fault> {
    let address = registers[at.base as usize].wrapping_add_signed(at.offset.into());
    place(at.space, address, size)
}

#[inline]
fn place(space: Space, address: u64, size: usize) -> Result<Place, Fault> {
    let space = if space == Space::Generic {
        Space::of(address)
    } else {
        space
    };
    let place = match space {
        // The workspace passes for global memory.
        Space::Global if address >> 32 == Space::Grid.window() >> 32 => {
            (Space::Grid, u64::from(address as u32))
        }
        Space::Global => (space, address),
        _ => (space, u64::from(address as u32)),
    };
    if address & (size as u64 - 1) != 0 {
        return Err(Fault::MisalignedAddress(place.1));
    }
    Ok(place)
}

impl<'g, 'a> Spaces<'g, 'a> {
    pub fn new(
        grid: &'g mut Grid<'a>,
        shared: &'g mut [Shared],
        id: [u32; 3],
        rank: usize,
    ) -> Self {
        Self {
            grid,
            id,
            shared,
            rank,
        }
    }

    /// Reads from a generic address, which is aligned to the size.
    pub fn read(&mut self, address: u64, local: &mut [u8], bytes: &mut [u8]) -> Result<(), Fault> {
        self.load(place(Space::Generic, address, bytes.len())?, local, bytes)
    }

    /// Writes to a generic address, which is aligned to the size.
    pub fn write(&mut self, address: u64, local: &mut [u8], bytes: &[u8]) -> Result<(), Fault> {
        self.store(place(Space::Generic, address, bytes.len())?, local, bytes)
    }

    #[inline]
    pub fn load(&mut self, place: Place, local: &mut [u8], bytes: &mut [u8]) -> Result<(), Fault> {
        let stored = match place {
            (Space::Global, address) => return self.grid.memory.load(address, bytes),
            (Space::Param, offset) => self
                .grid
                .launch
                .params
                .get(offset as usize..offset as usize + bytes.len()),
            _ => self
                .on_chip(place, local, bytes.len())
                .map(|stored| &*stored),
        };
        match stored {
            Some(stored) => bytes.copy_from_slice(stored),
            None => return Err(self.outside(place)),
        }
        Ok(())
    }

    #[inline]
    pub fn store(&mut self, place: Place, local: &mut [u8], bytes: &[u8]) -> Result<(), Fault> {
        if let (Space::Global, address) = place {
            return self.grid.memory.store(address, bytes);
        }
        match self.on_chip(place, local, bytes.len()) {
            Some(stored) => stored.copy_from_slice(bytes),
            None => return Err(self.outside(place)),
        }
        Ok(())
    }

    #[cold]
    fn outside(&self, (space, address): Place) -> Fault {
        match space {
            Space::Shared => Fault::OutsideShared {
                offset: address % (1 << BLOCK_SHIFT),
                bytes: self.shared[self.rank].declared.len(),
            },
            _ => Fault::IllegalAddress(address),
        }
    }

    /// The bytes at a place in the writable memory that belongs to the interpreter.
    #[inline]
    fn on_chip<'s>(
        &'s mut self,
        (space, address): Place,
        local: &'s mut [u8],
        size: usize,
    ) -> Option<&'s mut [u8]> {
        let mut start = address as usize;
        let memory = match space {
            Space::Shared => {
                let rank = (start >> BLOCK_SHIFT).checked_sub(1).unwrap_or(self.rank);
                start %= 1 << BLOCK_SHIFT;
                let shared = self.shared.get_mut(rank)?;
                if start < RESERVED_SHARED {
                    &mut shared.declared
                } else {
                    start -= RESERVED_SHARED;
                    shared.reserved.resize(1024, 0);
                    &mut shared.reserved
                }
            }
            Space::Local => local,
            Space::Grid => &mut self.grid.workspace,
            _ => return None,
        };
        memory.get_mut(start..start + size)
    }

    #[inline]
    pub fn special(&self, which: Special, axis: usize, thread: &[u32; 3], rank: u32) -> u64 {
        let Launch {
            grid,
            block,
            cluster,
            ..
        } = self.grid.launch;
        u64::from(match which {
            Special::Thread => thread[axis],
            Special::BlockSize => block[axis],
            Special::Block => self.id[axis],
            Special::GridSize => grid[axis],
            Special::Lane => rank % 32,
            Special::Warp => rank / 32,
            Special::Cluster => self.id[axis] / cluster[axis],
            Special::Clusters => grid[axis] / cluster[axis],
            Special::BlockInCluster => self.id[axis] % cluster[axis],
            Special::ClusterSize => cluster[axis],
            Special::RankInCluster => self.rank as u32,
            Special::BlocksInCluster => cluster.iter().copied().fold(1, u32::saturating_mul),
            Special::DynamicSharedBytes => self.grid.launch.dynamic_shared_bytes as u32,
            Special::SharedBytes => self.shared[self.rank].declared.len() as u32,
            Special::Workspace if self.grid.workspace.is_empty() => 0,
            Special::Workspace => return Space::Grid.window(),
            Special::Clock => return CLOCK.fetch_add(CLOCK_STEP, Ordering::Relaxed),
        })
    }
}
