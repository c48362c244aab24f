//! Lowers the instructions with which the lanes of a warp exchange values.

use super::Builder;
use super::instruction::{Instruction, Lowered, Reject};
use crate::code::{Function, Op, Reg, Special, Type, WarpFunction};
use crate::parse::tokens::Operand;

impl<'a> Builder<'_, 'a> {
    pub(super) fn shuffle(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let pick: Function = match instruction.one_of(&["up", "down", "bfly", "idx"]) {
            Some("up") => |lane, b, c| {
                within(
                    lane.checked_sub(b & 31).filter(|&j| j >= bound(lane, c)),
                    lane,
                )
            },
            Some("down") => |lane, b, c| up_to_bound(lane + (b & 31), lane, c),
            Some("bfly") => |lane, b, c| up_to_bound(lane ^ (b & 31), lane, c),
            Some("idx") => |lane, b, c| up_to_bound(in_segment(lane, b, c), lane, c),
            _ => return Err(Reject::Unsupported),
        };
        let mask = self.members(instruction)?;
        let [dst, sources @ ..] = instruction.operands::<4>()?;
        let [dst, valid] = self.destination_pair(dst)?;
        let src = self.sources(sources, instruction.ty()?)?;
        let own = self.read_special(Special::Lane, 0);
        let lane = self.compute(pick, &[own, src[1], src[2]]);
        self.exchange(dst, mask, src[0], lane, |values, _, lane| {
            values[lane as usize % 32]
        });
        self.compute_into(valid, |lane, _, _| lane >> 5, &[lane]);
        Ok(())
    }

    pub(super) fn vote(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let function: WarpFunction = match instruction.one_of(&["all", "any", "uni", "ballot"]) {
            Some("all") => |votes, members, _| (equal(votes, members, 0) == 0).into(),
            Some("any") => |votes, members, _| (equal(votes, members, 1) != 0).into(),
            Some("uni") => all_equal,
            Some(_) => |votes, members, _| equal(votes, members, 1),
            None => return Err(Reject::Unsupported),
        };
        instruction.ty()?;
        let mask = self.members(instruction)?;
        let [dst, vote] = instruction.operands()?;
        let (dst, vote) = (self.destination(dst)?, self.source(vote, Type::Pred)?);
        self.exchange(dst, mask, vote, vote, function);
        Ok(())
    }

    pub(super) fn match_lanes(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (ty, mask) = (instruction.ty()?, self.members(instruction)?);
        let [dst, value] = instruction.operands()?;
        let ([dst, same], mut value) = (self.destination_pair(dst)?, self.source(value, ty)?);
        if ty.bytes() == 4 {
            value = self.compute(|a, _, _| (a as u32).into(), &[value]);
        }
        if instruction.one_of(&["any", "all"]) == Some("any") {
            self.exchange(dst, mask, value, value, equal);
        } else {
            let function: WarpFunction =
                |values, members, own| all_equal(values, members, own) * u64::from(members);
            self.exchange(dst, mask, value, value, function);
            self.compute_into(same, |lanes, _, _| (lanes != 0).into(), &[dst]);
        }
        Ok(())
    }

    pub(super) fn reduce(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (ty, mask) = (instruction.ty()?, self.members(instruction)?);
        let name = instruction.one_of(&["add", "min", "max", "and", "or", "xor"]);
        let function: WarpFunction = match (name.ok_or(Reject::Unsupported)?, ty) {
            (_, Type::F32) => return Err(Reject::Unsupported),
            ("add", _) => |values, members, _| fold(values, members, u32::wrapping_add),
            ("min", Type::S32) => {
                |values, members, _| fold(values, members, |a, b| (a as i32).min(b as i32) as u32)
            }
            ("max", Type::S32) => {
                |values, members, _| fold(values, members, |a, b| (a as i32).max(b as i32) as u32)
            }
            ("min", _) => |values, members, _| fold(values, members, u32::min),
            ("max", _) => |values, members, _| fold(values, members, u32::max),
            ("and", _) => |values, members, _| fold(values, members, |a, b| a & b),
            ("or", _) => |values, members, _| fold(values, members, |a, b| a | b),
            _ => |values, members, _| fold(values, members, |a, b| a ^ b),
        };
        let [dst, value] = instruction.operands()?;
        let (dst, value) = (self.destination(dst)?, self.source(value, ty)?);
        self.exchange(dst, mask, value, value, function);
        Ok(())
    }

    pub(super) fn elect(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let mask = self.members(instruction)?;
        let [dst] = instruction.operands()?;
        let [leader, leads] = self.destination_pair(dst)?;
        self.exchange(leader, mask, mask, mask, |_, members, _| {
            members.trailing_zeros().into()
        });
        let own = self.read_special(Special::Lane, 0);
        self.compute_into(leads, |a, b, _| (a == b).into(), &[leader, own]);
        Ok(())
    }

    pub(super) fn active_mask(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ty()?;
        let [dst] = instruction.operands()?;
        let dst = self.destination(dst)?;
        self.emit(Op::Converge { dst });
        Ok(())
    }

    pub(super) fn sync_warp(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (mask, unused) = (self.members(instruction)?, self.temporary());
        self.exchange(unused, mask, mask, mask, |_, _, _| 0);
        Ok(())
    }

    /// Lets the lanes of the warp meet here, and returns the register with their mask.
    pub(super) fn converge(&mut self) -> Reg {
        let dst = self.temporary();
        self.emit(Op::Converge { dst });
        dst
    }

    /// The mask of the lanes that take part. It uses up the last operand of a `sync` instruction.
    fn members(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered<Reg> {
        if !instruction.has("sync") {
            return Ok(self.converge());
        }
        let mask: &Operand<'a>;
        (mask, instruction.operands) =
            (instruction.operands.split_last()).ok_or_else(|| instruction.wrong_count(1))?;
        self.source(mask, Type::U32)
    }

    fn exchange(&mut self, dst: Reg, mask: Reg, value: Reg, argument: Reg, function: WarpFunction) {
        self.emit(Op::Warp {
            mask,
            value,
            argument,
            function,
            dst,
        });
    }
}

fn lanes(members: u32) -> impl Iterator<Item = usize> {
    (0..32).filter(move |lane| members >> lane & 1 == 1)
}

/// The mask of the members whose value is `wanted`.
fn equal(values: &[u64; 32], members: u32, wanted: u64) -> u64 {
    lanes(members)
        .map(|lane| u64::from(values[lane] == wanted) << lane)
        .sum()
}

fn all_equal(values: &[u64; 32], members: u32, own: u64) -> u64 {
    (equal(values, members, own) == members.into()).into()
}

fn fold(values: &[u64; 32], members: u32, combine: fn(u32, u32) -> u32) -> u64 {
    lanes(members)
        .map(|lane| values[lane] as u32)
        .reduce(combine)
        .unwrap_or(0)
        .into()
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
