//! Runs one thread.

use std::sync::atomic::{AtomicU64, Ordering};

use super::image;
use crate::code::{Address, Op, Reg, Space, Special, Type};
use crate::{Fault, Launch, Memory};

/// Nanoseconds, or cycles. It is shared so that time never runs backwards from one launch to the next.
static CLOCK: AtomicU64 = AtomicU64::new(0);
const CLOCK_STEP: u64 = 1_000_000;

/// What the threads of a block have in common.
pub struct Block<'a> {
    pub ops: &'a [Op],
    pub launch: &'a Launch<'a>,
    pub memory: &'a mut dyn Memory,
    pub shared: Vec<u8>,
    pub id: [u32; 3],
}

/// The barrier at which a thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Block,
    Warp { mask: u32 },
}

/// The state of one thread.
#[derive(Clone, Default)]
pub struct Thread {
    /// Its place in the block, with x the fastest axis.
    pub rank: u32,
    /// What it brought to the last warp barrier.
    pub offered: u32,
    /// What each lane brought to the last warp barrier.
    pub lanes: [u32; 32],
    id: [u32; 3],
    next: usize,
    registers: Vec<u64>,
    local: Vec<u8>,
}

impl Thread {
    pub fn new(registers: Vec<u64>, local: Vec<u8>) -> Self {
        Self {
            registers,
            local,
            ..Self::default()
        }
    }

    /// Makes this another thread of the launch, at its first instruction.
    pub fn restart(&mut self, id: [u32; 3], rank: u32) {
        (self.id, self.rank, self.next) = (id, rank, 0);
    }

    /// Runs to the next barrier, or to the end, which gives `None`.
    pub fn run(&mut self, block: &mut Block<'_>) -> Result<Option<Wait>, Fault> {
        let (ops, registers, local) = (block.ops, &mut self.registers[..], &mut self.local[..]);
        let mut next = self.next;
        let wait = loop {
            let op = &ops[next];
            next = next.wrapping_add(1);
            match *op {
                Op::Move { dst, src } => registers[dst as usize] = registers[src as usize],
                Op::Compute {
                    function,
                    dst,
                    src: [a, b, c],
                } => {
                    registers[dst as usize] = function(
                        registers[a as usize],
                        registers[b as usize],
                        registers[c as usize],
                    );
                }
                Op::Branch {
                    predicate,
                    when,
                    target,
                } => {
                    if (registers[predicate as usize] != 0) == when {
                        next = target;
                    }
                }
                Op::Special { dst, which, axis } => {
                    registers[dst as usize] = block.special(which, axis, &self.id, self.rank)
                }
                Op::Load { at, ty, ref dst } => unpack(ty, dst, registers, |registers, bytes| {
                    block.load(locate(at, registers, bytes.len())?, local, bytes)
                })?,
                Op::Store { at, ty, ref src } => pack(ty, src, registers, |bytes| {
                    block.store(locate(at, registers, bytes.len())?, local, bytes)
                })?,
                Op::Atomic {
                    at,
                    ty,
                    function,
                    dst,
                    src: [b, c],
                } => {
                    let (place, mut bytes) = (locate(at, registers, ty.bytes())?, [0; 8]);
                    block.load(place, local, &mut bytes[..ty.bytes()])?;
                    let old = ty.read(&bytes);
                    let new = function(old, registers[b as usize], registers[c as usize]);
                    block.store(place, local, &new.to_le_bytes()[..ty.bytes()])?;
                    registers[dst as usize] = old;
                }
                Op::BlockBarrier => break Wait::Block,
                Op::WarpBarrier { mask, value } => {
                    self.offered = registers[value as usize] as u32;
                    break Wait::Warp {
                        mask: registers[mask as usize] as u32,
                    };
                }
                Op::ReadLane { dst, lane } => {
                    registers[dst as usize] =
                        self.lanes[registers[lane as usize] as usize % 32].into()
                }
                Op::Ballot { dst } => {
                    registers[dst as usize] = self
                        .lanes
                        .iter()
                        .rfold(0, |votes, &vote| (votes << 1) | u64::from(vote != 0));
                }
                Op::Image(ref access) => image::access(access, registers, block.memory)?,
                Op::Exit => return Ok(None),
                Op::Trap => return Err(Fault::Trap),
                Op::Unsupported {
                    line,
                    ref instruction,
                } => {
                    return Err(Fault::Unsupported {
                        line,
                        instruction: instruction.to_string(),
                    });
                }
            }
        };
        self.next = next;
        Ok(Some(wait))
    }
}

/// Fills registers from the bytes that `load` gives.
#[inline]
pub fn unpack(
    ty: Type,
    dst: &[Reg],
    registers: &mut [u64],
    load: impl FnOnce(&[u64], &mut [u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (size, mut bytes) = (ty.bytes(), [0; 32]);
    load(registers, &mut bytes[..size * dst.len()])?;
    for (index, &dst) in dst.iter().enumerate() {
        registers[dst as usize] = ty.read(&bytes[index * size..]);
    }
    Ok(())
}

/// Gives the bytes of registers to `store`.
#[inline]
pub fn pack(
    ty: Type,
    src: &[Reg],
    registers: &[u64],
    store: impl FnOnce(&[u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    // Writing whole registers is faster than writing `size` bytes, and needs room past the last.
    let (size, mut bytes) = (ty.bytes(), [0; 40]);
    for (index, &src) in src.iter().enumerate() {
        bytes[index * size..][..8].copy_from_slice(&registers[src as usize].to_le_bytes());
    }
    store(&bytes[..size * src.len()])
}

/// The space, never the generic one, and the address within it of an access of `size` bytes.
#[inline]
fn locate(at: Address, registers: &[u64], size: usize) -> Result<(Space, u64), Fault> {
    let address = registers[at.base as usize].wrapping_add_signed(at.offset.into());
    let space = match at.space {
        Space::Generic => [Space::Shared, Space::Local, Space::Param]
            .into_iter()
            .find(|space| space.window() >> 32 == address >> 32)
            .unwrap_or(Space::Global),
        space => space,
    };
    let address = if space == Space::Global {
        address
    } else {
        u64::from(address as u32)
    };
    if address & (size as u64 - 1) != 0 {
        return Err(Fault::MisalignedAddress(address));
    }
    Ok((space, address))
}

impl Block<'_> {
    #[inline]
    fn load(
        &mut self,
        (space, address): (Space, u64),
        local: &[u8],
        bytes: &mut [u8],
    ) -> Result<(), Fault> {
        let memory = match space {
            Space::Generic | Space::Global => return self.memory.load(address, bytes),
            Space::Shared => &self.shared,
            Space::Local => local,
            Space::Param => self.launch.params,
        };
        let stored = memory.get(address as usize..address as usize + bytes.len());
        bytes.copy_from_slice(stored.ok_or(Fault::IllegalAddress(address))?);
        Ok(())
    }

    #[inline]
    fn store(
        &mut self,
        (space, address): (Space, u64),
        local: &mut [u8],
        bytes: &[u8],
    ) -> Result<(), Fault> {
        let memory: &mut [u8] = match space {
            Space::Generic | Space::Global => return self.memory.store(address, bytes),
            Space::Shared => &mut self.shared,
            Space::Local => local,
            Space::Param => &mut [],
        };
        let stored = memory.get_mut(address as usize..address as usize + bytes.len());
        stored
            .ok_or(Fault::IllegalAddress(address))?
            .copy_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn special(&self, which: Special, axis: usize, thread: &[u32; 3], rank: u32) -> u64 {
        let Launch {
            grid,
            block,
            cluster,
            ..
        } = self.launch;
        let in_cluster = |axis: usize| self.id[axis] % cluster[axis];
        u64::from(match which {
            Special::Thread => thread[axis],
            Special::BlockSize => block[axis],
            Special::Block => self.id[axis],
            Special::GridSize => grid[axis],
            Special::Lane => rank % 32,
            Special::Warp => rank / 32,
            Special::Cluster => self.id[axis] / cluster[axis],
            Special::Clusters => grid[axis] / cluster[axis],
            Special::BlockInCluster => in_cluster(axis),
            Special::ClusterSize => cluster[axis],
            Special::RankInCluster => {
                (in_cluster(2) * cluster[1] + in_cluster(1)) * cluster[0] + in_cluster(0)
            }
            Special::BlocksInCluster => cluster.iter().copied().fold(1, u32::saturating_mul),
            Special::DynamicSharedBytes => self.launch.dynamic_shared_bytes as u32,
            Special::Clock => return CLOCK.fetch_add(CLOCK_STEP, Ordering::Relaxed),
        })
    }
}
