//! Lowers barriers, and the instructions with which the lanes of a warp exchange values.

use super::Builder;
use super::instruction::{Instruction, Lowered, Reject};
use crate::code::{Function, Op, Type};
use crate::parse::tokens::Operand;

impl<'a> Builder<'a> {
    pub(super) fn barrier(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ignore(&["cta", "aligned"]);
        // A second operand would limit the barrier to some of the block.
        let (true, [operand]) = (instruction.has("sync"), instruction.operands) else {
            return Err(Reject::Unsupported);
        };
        let mask = self.source(operand, Type::U32)?;
        self.emit(if instruction.has("warp") {
            Op::WarpBarrier { mask, value: mask }
        } else {
            Op::BlockBarrier
        });
        Ok(())
    }

    pub(super) fn shuffle(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let pick: Function = match (
            instruction.has("sync"),
            instruction.one_of(&["up", "down", "bfly", "idx"]),
        ) {
            (true, Some("up")) => |lane, b, c| {
                within(
                    lane.checked_sub(b & 31).filter(|&j| j >= bound(lane, c)),
                    lane,
                )
            },
            (true, Some("down")) => |lane, b, c| up_to_bound(lane + (b & 31), lane, c),
            (true, Some("bfly")) => |lane, b, c| up_to_bound(lane ^ (b & 31), lane, c),
            (true, Some("idx")) => |lane, b, c| up_to_bound(in_segment(lane, b, c), lane, c),
            _ => return Err(Reject::Unsupported),
        };
        let [dst, sources @ ..] = instruction.operands::<5>()?;
        let src = self.sources(sources, instruction.ty()?)?;
        let own = self.value("%laneid")?.0;
        let lane = self.compute(pick, &[own, src[1], src[2]]);
        self.emit(Op::WarpBarrier {
            mask: src[3],
            value: src[0],
        });
        let dst = if let Operand::Pair(dst, valid) = dst {
            let valid = self.register(valid)?;
            self.compute_into(valid, |lane, _, _| lane >> 5, &[lane]);
            self.register(dst)?
        } else {
            self.destination(dst)?
        };
        self.emit(Op::ReadLane { dst, lane });
        Ok(())
    }

    pub(super) fn vote(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (true, Some(mode)) = (
            instruction.has("sync"),
            instruction.one_of(&["all", "any", "ballot"]),
        ) else {
            return Err(Reject::Unsupported);
        };
        instruction.ty()?;
        let [dst, value, mask] = instruction.operands()?;
        let (dst, mask) = (self.destination(dst)?, self.source(mask, Type::U32)?);
        let mut value = self.source(value, Type::Pred)?;
        // Lanes that have exited count as false, so "all" asks whether any lane disagrees.
        if mode == "all" {
            value = self.compute(|a, _, _| a ^ 1, &[value]);
        }
        self.emit(Op::WarpBarrier { mask, value });
        self.emit(Op::Ballot { dst });
        match mode {
            "all" => self.compute_into(dst, |votes, _, _| u64::from(votes == 0), &[dst]),
            "any" => self.compute_into(dst, |votes, _, _| u64::from(votes != 0), &[dst]),
            _ => {}
        }
        Ok(())
    }
}

/// The lane at `index` in the segment of `lane`. Bits 8 to 12 of `control` mask the segment's number.
fn in_segment(lane: u64, index: u64, control: u64) -> u64 {
    let segment = (control >> 8) & 31;
    (lane & segment) | (index & 31 & !segment)
}

/// The last lane that a shuffle may read, or the first if it goes up.
fn bound(lane: u64, control: u64) -> u64 {
    in_segment(lane, control, control)
}

fn up_to_bound(source: u64, lane: u64, control: u64) -> u64 {
    within((source <= bound(lane, control)).then_some(source), lane)
}

/// The lane to read, with bit 5 set if it was in range. Otherwise a lane reads itself.
fn within(source: Option<u64>, lane: u64) -> u64 {
    source.map_or(lane, |source| source | 32)
}
