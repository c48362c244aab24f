//! Lowers the barriers of blocks and clusters, and those that live in shared memory.

use super::Builder;
use super::access::{HINTS, space};
use super::instruction::{Instruction, Lowered, Reject};
use crate::code::{Address, Function, Op, Reg, Type};

impl<'a> Builder<'_, 'a> {
    pub(super) fn barrier(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ignore(&["cta", "aligned"]);
        if instruction.has("warp") {
            return self.sync_warp(instruction);
        }
        let is_cluster = instruction.has("cluster");
        instruction.ignore(HINTS);
        let mut operands = instruction.operands;
        let (mut vote, counts) = (self.constant(0), self.temporary());
        let mut result = None;
        let kind = instruction.one_of(&["sync", "arrive", "wait", "red"]);
        match (is_cluster, kind, operands) {
            (true, Some(kind @ ("arrive" | "wait")), []) => {
                self.emit(if kind == "wait" {
                    Op::ClusterWait
                } else {
                    Op::ClusterArrive
                });
                return Ok(());
            }
            (false, Some("sync" | "arrive"), _) => {}
            (false, Some("red"), [dst, middle @ .., predicate]) => {
                let function: Function = match instruction.one_of(&["popc", "and", "or"]) {
                    Some("popc") => |counts, _, _| counts,
                    Some("and") => |counts, _, _| (counts >> 32 == 0).into(),
                    _ => |counts, _, _| (counts as u32 != 0).into(),
                };
                instruction.ty()?;
                result = Some((self.destination(dst)?, function));
                (operands, vote) = (middle, self.source(predicate, Type::Pred)?);
            }
            _ => return Err(Reject::Unsupported),
        }
        let (id, threads) = match self.sources(operands, Type::U32)?[..] {
            [id] => (id, self.constant(0)),
            [id, threads] => (id, threads),
            _ => return Err(instruction.wrong_count(1)),
        };
        let waits = kind != Some("arrive");
        self.emit(Op::Barrier {
            id,
            threads,
            vote,
            waits,
            dst: counts,
        });
        if let Some((dst, function)) = result {
            self.compute_into(dst, function, &[counts]);
        }
        Ok(())
    }

    pub(super) fn mbarrier(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        const KINDS: &[&str] = &[
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "expect_tx",
            "complete_tx",
            "test_wait",
            "try_wait",
            "pending_count",
        ];
        let (kind, space) = (
            instruction.one_of(KINDS).ok_or(Reject::Unsupported)?,
            space(instruction),
        );
        instruction.ignore(HINTS);
        instruction.ignore(&["b64", "noComplete"]);
        let (zero, one) = (self.constant(0), self.constant(1));
        match (kind, instruction.operands) {
            ("inval", _) => {}
            ("pending_count", [dst, state]) => {
                let (dst, state) = (self.destination(dst)?, self.source(state, Type::U64)?);
                self.compute_into(dst, |state, _, _| State::from(state).pending, &[state]);
            }
            ("init" | "expect_tx" | "complete_tx", [at, count]) => {
                let (at, count) = (self.address(at, space)?, self.source(count, Type::U32)?);
                match kind {
                    "init" => self.change_barrier(at, initialize, count, zero),
                    "expect_tx" => self.change_barrier(at, arrive, zero, count),
                    _ => self.change_barrier(at, complete, count, zero),
                };
            }
            ("arrive" | "arrive_drop", [dst, at, count @ ..]) => {
                let (dst, at) = (self.destination(dst)?, self.address(at, space)?);
                let count = self.sources(count, Type::U32)?.pop().unwrap_or(one);
                let (count, bytes) = if instruction.has("expect_tx") {
                    (one, count)
                } else {
                    (count, zero)
                };
                let function = if kind == "arrive" {
                    arrive
                } else {
                    arrive_and_drop
                };
                let src = self.change_barrier(at, function, count, bytes);
                self.emit(Op::Move { dst, src });
            }
            ("test_wait" | "try_wait", [dst, at, phase, ..]) => {
                let (dst, at) = (self.destination(dst)?, self.address(at, space)?);
                let (phase, now) = (self.source(phase, Type::U64)?, self.temporary());
                self.emit(Op::Poll);
                self.emit(Op::Load {
                    at,
                    ty: Type::U64,
                    dst: [now].into(),
                });
                // A state's lowest bit is its parity, so that one test serves both forms.
                instruction.ignore(&["parity"]);
                self.compute_into(dst, |now, phase, _| (now ^ phase) & 1, &[now, phase]);
            }
            _ => return Err(Reject::Unsupported),
        }
        Ok(())
    }

    /// Emits `function(state, a, b)` on a barrier in shared memory, and returns the register of its old state.
    pub(super) fn change_barrier(
        &mut self,
        at: Address,
        function: Function,
        a: Reg,
        b: Reg,
    ) -> Reg {
        let dst = self.temporary();
        self.emit(Op::Atomic {
            at,
            ty: Type::U64,
            function,
            dst,
            src: [a, b],
        });
        dst
    }
}

/// What the 64 bits of a barrier in shared memory hold. Each count has 21 bits, and wraps.
#[derive(Clone, Copy)]
struct State {
    parity: u64,
    pending: u64,
    expected: u64,
    bytes: u64,
}

const COUNT: u64 = (1 << 21) - 1;

impl From<u64> for State {
    fn from(bits: u64) -> Self {
        let [pending, expected, bytes] = [1, 22, 43].map(|shift| bits >> shift & COUNT);
        Self {
            parity: bits & 1,
            pending,
            expected,
            bytes,
        }
    }
}

impl State {
    /// The bits, after beginning the next phase if nothing is outstanding.
    fn settled(mut self) -> u64 {
        if (self.pending | self.bytes) & COUNT == 0 {
            (self.parity, self.pending) = (self.parity ^ 1, self.expected);
        }
        self.parity | (self.pending & COUNT) << 1 | (self.expected & COUNT) << 22 | self.bytes << 43
    }
}

fn initialize(_: u64, count: u64, _: u64) -> u64 {
    State {
        parity: 0,
        pending: count,
        expected: count,
        bytes: 0,
    }
    .settled()
}

/// Expects `bytes` more, and counts `count` arrivals.
pub fn arrive(state: u64, count: u64, bytes: u64) -> u64 {
    let mut state = State::from(state);
    state.bytes = state.bytes.wrapping_add(bytes);
    state.pending = state.pending.wrapping_sub(count);
    state.settled()
}

fn arrive_and_drop(state: u64, count: u64, bytes: u64) -> u64 {
    let mut state = State::from(state);
    state.expected = state.expected.wrapping_sub(count);
    arrive(state.settled(), count, bytes)
}

/// Counts `bytes` as copied.
pub fn complete(state: u64, bytes: u64, _: u64) -> u64 {
    arrive(state, 0, bytes.wrapping_neg())
}
