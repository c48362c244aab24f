//! Lowers the instructions that treat a register as bytes or as halves: dot products and the "video" ones.

use super::convert::extension;
use super::instruction::{Instruction, Lowered, Reject};
use super::{Builder, arithmetic, functions};
use crate::code::{Function, Op, Reg, Type};
use crate::parse::tokens::Operand;

impl<'a> Builder<'_, 'a> {
    pub(super) fn dot_product(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (a_type, b_type) = (instruction.ty()?, instruction.ty()?);
        let lanes = if instruction.opcode == "dp4a" { 4 } else { 2 };
        let first = if instruction.one_of(&["lo", "hi"]) == Some("hi") {
            2
        } else {
            0
        };
        let (dst, sources) = self.operands_of(instruction, 3, Type::U32)?;
        let mut src = sources[2];
        for lane in 0..lanes {
            let a = self.part(sources[0], 32 / lanes, lane, a_type);
            let b = self.part(sources[1], 8, first + lane, b_type);
            src = self.compute(|a, b, c| a.wrapping_mul(b).wrapping_add(c), &[a, b, src]);
        }
        self.emit(Op::Move { dst, src });
        Ok(())
    }

    /// Lowers `add`, `min` and `max` of two 16-bit integers at once.
    pub(super) fn paired_integers(
        &mut self,
        instruction: &mut Instruction<'_, 'a>,
        ty: Type,
    ) -> Lowered {
        let mode = instruction.one_of(&["relu"]).unwrap_or("");
        let (function, _) =
            functions::lookup(instruction.opcode, mode, ty).ok_or(Reject::Unsupported)?;
        let (dst, sources) = self.operands_of(instruction, 2, ty)?;
        let lanes = [0, 1].map(|lane| {
            let values = [sources[0], sources[1]].map(|src| self.part(src, 16, lane, ty));
            self.compute(function, &values)
        });
        self.join_lanes(dst, 16, &lanes);
        Ok(())
    }

    /// Lowers `cvt.pack`, which puts two integers below what the third operand holds.
    pub(super) fn pack_saturated(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let to = instruction.one_of(&["u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"]);
        let (sign, bits) = to.ok_or(Reject::Unsupported)?.split_at(1);
        let bits = bits.parse().map_err(|_| Reject::Unsupported)?;
        instruction.ignore(&["sat", "s32", "b32"]);
        let (dst, sources) =
            self.operands_of(instruction, 2 + usize::from(bits < 16), Type::S32)?;
        let lanes = [sources[1], sources[0]].map(|src| {
            let value = self.part(src, 32, 0, Type::S32);
            self.saturate(value, bits, sign == "s")
        });
        let (packed, shift) = (self.temporary(), self.constant(2 * bits));
        self.join_lanes(packed, bits, &lanes);
        let above = *sources.get(2).unwrap_or(&packed);
        self.compute_into(
            dst,
            |low, high, shift| low | high << shift,
            &[packed, above, shift],
        );
        Ok(())
    }

    /// Lowers `vadd` and its kin, on a whole register or a part of one, or on two or four lanes.
    pub(super) fn video(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let name = instruction.opcode.trim_end_matches(['2', '4']);
        let lanes = instruction.opcode[name.len()..].parse().unwrap_or(1);
        let to = if name == "vset" {
            Type::U32
        } else {
            instruction.ty()?
        };
        let types = [instruction.ty()?, instruction.ty()?];
        let mut third = 0;
        let function: Function = match name {
            "vadd" => |a, b, _| a.wrapping_add(b),
            "vsub" => |a, b, _| a.wrapping_sub(b),
            "vabsdiff" => |a, b, _| (a as i64).abs_diff(b as i64),
            "vmin" => |a, b, _| (a as i64).min(b as i64) as u64,
            "vmax" => |a, b, _| (a as i64).max(b as i64) as u64,
            // Halves round away from zero.
            "vavrg" => |a, b, _| {
                let sum = a.wrapping_add(b) as i64;
                ((sum + i64::from(sum >= 0)) >> 1) as u64
            },
            "vset" => {
                third = instruction
                    .find(arithmetic::outcomes)
                    .ok_or(Reject::Unsupported)?;
                functions::comparison(Type::S64).ok_or(Reject::Unsupported)?
            }
            _ => return Err(Reject::Unsupported),
        };
        let (saturates, then) = (
            instruction.has("sat"),
            instruction.one_of(&["add", "min", "max"]),
        );
        instruction.finish()?;
        let [dst, a, b, rest @ ..] = instruction.operands else {
            return Err(instruction.wrong_count(4));
        };
        let ((dst, written), operands) = (selector(dst), [selector(a), selector(b)]);
        let registers = [
            self.source(&operands[0].0, Type::U32)?,
            self.source(&operands[1].0, Type::U32)?,
        ];
        let both = self.temporary();
        self.join_lanes(both, 32, &registers);
        let (dst, third) = (self.destination(&dst)?, self.constant(third));
        let mut src = self.sources(rest, Type::U32)?.pop().unwrap_or(third);

        let (bits, written) = written.unwrap_or((32 / lanes, (0..lanes).collect()));
        for lane in written {
            let mut values = [third; 3];
            for (side, (_, selected)) in operands.iter().enumerate() {
                let (from, bits, index) = match selected {
                    None => (registers[side], 32 / lanes, lane % lanes),
                    Some((bits, indices)) if lanes == 1 => (registers[side], *bits, indices[0]),
                    Some((bits, indices)) => (
                        both,
                        *bits,
                        *indices.get(lane as usize).ok_or(Reject::Unsupported)?,
                    ),
                };
                values[side] = self.part(from, bits, index, types[side]);
            }
            let mut result = self.compute(function, &values);
            if saturates {
                result = self.saturate(result, bits, to.is_signed());
            }
            src = match then.and_then(|name| functions::lookup(name, "", Type::S64)) {
                Some((combine, _)) => {
                    let so_far = self.compute(extension(to), &[src]);
                    self.compute(combine, &[result, so_far])
                }
                None => {
                    let mask =
                        self.constant(((1 << bits) - 1_u64).unbounded_shl((lane * bits) as u32));
                    let merge: Function = |new, old, mask| {
                        new.unbounded_shl(mask.trailing_zeros()) & mask | old & !mask
                    };
                    self.compute(merge, &[result, src, mask])
                }
            };
        }
        self.emit(Op::Move { dst, src });
        Ok(())
    }

    /// The part of `src` with this index among those of `bits` bits, extended by the sign of `ty`.
    fn part(&mut self, src: Reg, bits: u64, index: u64, ty: Type) -> Reg {
        let sources = [
            src,
            self.constant(64_u64.saturating_sub((index + 1) * bits)),
            self.constant(64 - bits),
        ];
        let function: Function = if ty.is_signed() {
            |a, up, down| ((a << up) as i64 >> down) as u64
        } else {
            |a, up, down| a << up >> down
        };
        self.compute(function, &sources)
    }

    fn saturate(&mut self, value: Reg, bits: u64, is_signed: bool) -> Reg {
        let highest = (1 << (bits - u64::from(is_signed))) - 1;
        let sources = [
            value,
            self.constant(if is_signed { !highest } else { 0 }),
            self.constant(highest),
        ];
        self.compute(
            |a, low, high| (a as i64).clamp(low as i64, high as i64) as u64,
            &sources,
        )
    }
}

/// Splits `r.b3210` into `r`, the bits of a part, and the parts' indices from the lowest lane on.
fn selector<'a>(operand: &Operand<'a>) -> (Operand<'a>, Option<(u64, Vec<u64>)>) {
    let split = |name: &'a str| {
        let (name, selector) = name.split_once('.')?;
        let (size, digits) = selector
            .split_at_checked(1)
            .filter(|parts| !parts.1.is_empty())?;
        let indices = digits
            .chars()
            .rev()
            .map(|digit| digit.to_digit(8).map(u64::from));
        let bits = if size == "b" { 8 } else { 16 };
        Some((
            Operand::Name(name, 0),
            Some((bits, indices.collect::<Option<_>>()?)),
        ))
    };
    let selected = match *operand {
        Operand::Name(name, 0) => split(name),
        _ => None,
    };
    selected.unwrap_or((operand.clone(), None))
}
