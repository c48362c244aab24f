//! Runs one thread.

use super::copies::Pending;
use super::spaces::{Spaces, locate};
use super::{Grid, MAX_ON_CHIP_BYTES, POISON, image, service};
use crate::code::{Extent, FRAME, Op, Reg, Service, Signature, Space, Type};
use crate::{Fault, Param};

/// A thread lets the others run after this many accesses that may be polls.
const POLLS_IN_A_TURN: u32 = 4;

/// Why a thread has stopped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Wait {
    #[default]
    Ended,
    /// For the rest of its warp, at a barrier of the block.
    Barrier {
        id: usize,
        threads: u32,
        waits: bool,
    },
    /// With its warp, for the other warps.
    Arrived {
        id: usize,
    },
    Cluster,
    Warp {
        mask: u32,
    },
    /// For the lanes that are behind it.
    Turn,
    /// Perhaps for what another thread will store.
    Poll,
}

/// The state of one thread.
#[derive(Default)]
pub struct Thread {
    /// Its place in the block, with x the fastest axis.
    pub rank: u32,
    pub wait: Wait,
    /// The value that it brought to where it waits.
    pub offered: u64,
    pub cluster_arrivals: u32,
    id: [u32; 3],
    call: Call,
    callers: Vec<Call>,
    local: Vec<u8>,
    copies: Pending,
    polls: u32,
    /// Whether it has waited for the kernel before this one.
    has_waited: bool,
}

/// A routine that is being run.
#[derive(Default)]
struct Call {
    routine: usize,
    next: usize,
    registers: Vec<u64>,
    /// How far it had come when it last stopped or called.
    place: u32,
    /// How much local memory its callers have.
    below: usize,
}

impl Thread {
    pub fn new(grid: &Grid<'_>) -> Self {
        let routine = grid.kernel.entry;
        let registers = grid.registers[routine].clone();
        Self {
            call: Call {
                routine,
                registers,
                ..Call::default()
            },
            ..Self::default()
        }
    }

    /// Makes this another thread of the launch, at its first instruction.
    #[inline]
    pub fn restart(&mut self, id: [u32; 3], rank: u32, local_bytes: usize) {
        if let Some(kernel) = self.callers.drain(..).next() {
            self.call = kernel;
        }
        (self.id, self.rank, self.call.next, self.call.place) = (id, rank, 0, 0);
        (self.cluster_arrivals, self.polls, self.has_waited) = (0, 0, false);
        self.local.resize(local_bytes, POISON);
        self.copies.clear();
    }

    /// Its bit in a mask of lanes.
    pub fn bit(&self) -> u32 {
        1 << (self.rank % 32)
    }

    /// How far it has come, in each call from the kernel on.
    pub fn place(&self) -> impl Iterator<Item = u32> {
        self.callers
            .iter()
            .chain([&self.call])
            .map(|call| call.place)
    }

    /// Goes on from a wait that gave `result`.
    pub fn resume(&mut self, result: u64, spaces: &mut Spaces<'_, '_>) -> Result<(), Fault> {
        if let Op::Barrier { dst, .. } | Op::Warp { dst, .. } | Op::Converge { dst } =
            *self.last_op(spaces)
        {
            self.call.registers[dst as usize] = result;
        }
        self.run(spaces)
    }

    /// Goes on from a warp-wide instruction, to which the lanes in `members` brought `values`.
    pub fn exchange(
        &mut self,
        values: &[u64; 32],
        members: u32,
        spaces: &mut Spaces<'_, '_>,
    ) -> Result<(), Fault> {
        let result = match *self.last_op(spaces) {
            Op::Warp {
                function, argument, ..
            } => function(values, members, self.call.registers[argument as usize]),
            _ => 0,
        };
        self.resume(result, spaces)
    }

    fn last_op<'a>(&self, spaces: &Spaces<'_, 'a>) -> &'a Op {
        &spaces.grid.kernel.routines[self.call.routine].ops[self.call.next - 1]
    }

    /// Runs until it ends or waits.
    pub fn run(&mut self, spaces: &mut Spaces<'_, '_>) -> Result<(), Fault> {
        spaces.grid.memory.set_has_waited(self.has_waited);
        while !self.run_call(spaces)? {
            match *self.last_op(spaces) {
                Op::Call {
                    target,
                    ref signature,
                } => self.enter(self.call.registers[target as usize], signature, spaces.grid)?,
                _ => self.leave(spaces),
            }
        }
        Ok(())
    }

    /// Runs until it stops, which gives `true`, or calls or returns.
    #[inline]
    fn run_call(&mut self, spaces: &mut Spaces<'_, '_>) -> Result<bool, Fault> {
        let routine = &spaces.grid.kernel.routines[self.call.routine];
        let (ops, registers, local) = (
            &routine.ops[..],
            &mut self.call.registers[..],
            &mut self.local,
        );
        let mut next = self.call.next;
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
                    registers[dst as usize] = spaces.special(which, axis, &self.id, self.rank)
                }
                Op::Load { at, ty, ref dst } => unpack(ty, dst, registers, |registers, bytes| {
                    spaces.load(locate(at, registers, bytes.len())?, local, bytes)
                })?,
                Op::Store { at, ty, ref src } => pack(ty, src, registers, |bytes| {
                    spaces.store(locate(at, registers, bytes.len())?, local, bytes)
                })?,
                Op::Atomic {
                    at,
                    ty,
                    function,
                    dst,
                    src: [b, c],
                } => {
                    let (place, mut bytes) = (locate(at, registers, ty.bytes())?, [0; 8]);
                    spaces.load(place, local, &mut bytes[..ty.bytes()])?;
                    let old = ty.read(&bytes);
                    let new = function(old, registers[b as usize], registers[c as usize]);
                    spaces.store(place, local, &new.to_le_bytes()[..ty.bytes()])?;
                    registers[dst as usize] = old;
                }
                Op::Call { .. } | Op::Return => break None,
                Op::Barrier {
                    id,
                    threads,
                    vote,
                    waits,
                    ..
                } => {
                    self.offered = registers[vote as usize];
                    let (id, threads) = (
                        registers[id as usize] as usize % 16,
                        registers[threads as usize] as u32,
                    );
                    break Some(Wait::Barrier { id, threads, waits });
                }
                Op::ClusterArrive => self.cluster_arrivals += 1,
                Op::ClusterWait => break Some(Wait::Cluster),
                Op::Warp { mask, value, .. } => {
                    self.offered = registers[value as usize];
                    let mask = registers[mask as usize] as u32;
                    break Some(Wait::Warp { mask });
                }
                Op::Converge { .. } => break Some(Wait::Turn),
                Op::Loop { end } if spaces.grid.kernel.in_step => {
                    let head = routine.places[next - 1];
                    let comes_round = (head..=end).contains(&self.call.place);
                    self.call.place = if comes_round { end } else { head };
                    (self.call.next, self.wait) = (next, Wait::Turn);
                    return Ok(true);
                }
                Op::Loop { .. } => {}
                Op::Poll => {
                    self.polls = (self.polls + 1) % POLLS_IN_A_TURN;
                    if self.polls == 0 {
                        break Some(Wait::Poll);
                    }
                }
                Op::Service(ref op) if matches!(op.service, Service::AwaitPreviousKernel) => {
                    self.has_waited = true;
                    spaces.grid.memory.set_has_waited(true);
                }
                Op::Service(ref op) => {
                    let operands: Vec<_> = op
                        .operands
                        .iter()
                        .map(|&operand| registers[operand as usize])
                        .collect();
                    registers[op.dst as usize] =
                        service::run(op, &operands, self.id, local, &mut self.copies, spaces)?;
                }
                Op::Image(ref access) => image::access(access, registers, spaces.grid.memory)?,
                Op::Exit => break Some(Wait::Ended),
                Op::Trap => return Err(Fault::Trap),
                Op::Unsupported {
                    line,
                    ref instruction,
                } => {
                    let instruction = instruction.to_string();
                    return Err(Fault::Unsupported { line, instruction });
                }
            }
        };
        self.call.next = next;
        self.call.place = routine.places.get(next - 1).copied().unwrap_or(0);
        self.wait = wait.unwrap_or(self.wait);
        Ok(wait.is_some())
    }

    fn enter(&mut self, address: u64, site: &Signature, grid: &Grid<'_>) -> Result<(), Fault> {
        let routine = address.wrapping_sub(Space::Code.window()) as usize;
        let registers = grid
            .registers
            .get(routine)
            .filter(|registers| !registers.is_empty());
        let mut registers = registers.ok_or(Fault::IllegalAddress(address))?.clone();
        let (callee, below) = (&grid.kernel.routines[routine], self.local.len());
        let frame = grow(&mut self.local, callee.frame)?;
        registers[FRAME as usize] = frame as u64;
        let from = (self.call.frame(), &site.arguments[..]);
        pass(&mut self.local, from, (frame, &callee.signature.arguments));
        let call = Call {
            routine,
            registers,
            below,
            ..Call::default()
        };
        self.callers.push(std::mem::replace(&mut self.call, call));
        Ok(())
    }

    fn leave(&mut self, spaces: &Spaces<'_, '_>) {
        let caller = self.callers.pop().expect("a kernel ends with `Exit`");
        let callee = std::mem::replace(&mut self.call, caller);
        if let Op::Call { signature, .. } = self.last_op(spaces) {
            let results = &spaces.grid.kernel.routines[callee.routine]
                .signature
                .results;
            pass(
                &mut self.local,
                (callee.frame(), results),
                (self.call.frame(), &signature.results),
            );
        }
        self.local.truncate(callee.below);
    }
}

impl Call {
    fn frame(&self) -> usize {
        self.registers[FRAME as usize] as usize
    }
}

/// Adds to the stack, and returns where the new part begins.
pub fn grow(local: &mut Vec<u8>, part: Extent) -> Result<usize, Fault> {
    // Even an empty frame takes room, so that endless recursion ends.
    let start = (local.len() + 1).next_multiple_of(part.align.max(16));
    let end = start.saturating_add(part.size);
    if end > MAX_ON_CHIP_BYTES {
        return Err(Fault::IllegalAddress(Space::Local.window() + start as u64));
    }
    local.resize(end, POISON);
    Ok(start)
}

/// Copies values from their places in one frame to those in another.
fn pass(local: &mut [u8], from: (usize, &[Param]), to: (usize, &[Param])) {
    for (source, target) in from.1.iter().zip(to.1) {
        let start = from.0 + source.offset;
        local.copy_within(
            start..start + source.size.min(target.size),
            to.0 + target.offset,
        );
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
