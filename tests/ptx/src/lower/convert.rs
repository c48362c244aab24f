//! Lowers moves and conversions.

use super::Builder;
use super::functions::{Bits, single};
use super::instruction::{Instruction, Lowered, Reject};
use crate::code::{Function, Op, Reg, Type};
use crate::parse::tokens::Operand;

impl<'a> Builder<'a> {
    pub(super) fn mov(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let ty = instruction.ty()?;
        instruction.finish()?;
        let part_bits = |parts: &[Operand<'_>]| match parts.len() {
            count @ (1 | 2 | 4) => Ok((ty.bytes() * 8 / count) as u64),
            count => Err(Reject::Malformed(format!("a vector of {count} elements"))),
        };
        match instruction.operands()? {
            [Operand::Vector(parts), whole] => {
                let (bits, whole) = (part_bits(parts)?, self.source(whole, ty)?);
                for (index, part) in (0..).zip(parts) {
                    let (dst, shift) = (self.destination(part)?, self.constant(index * bits));
                    self.compute_into(dst, |whole, shift, _| whole >> shift, &[whole, shift]);
                }
            }
            [dst, Operand::Vector(parts)] => {
                let (bits, mut src) = (self.constant(part_bits(parts)?), self.constant(0));
                for part in self.sources(parts, ty)?.into_iter().rev() {
                    let append: Function = |high, low, bits| {
                        high.unbounded_shl(bits as u32) | (low & (u64::MAX >> (64 - bits)))
                    };
                    src = self.compute(append, &[src, part, bits]);
                }
                let dst = self.destination(dst)?;
                self.emit(Op::Move { dst, src });
            }
            [dst, src] => {
                let start = self.here();
                let (to, src) = (self.destination(dst)?, self.source(src, ty)?);
                // Every thread begins by reading special registers, so those skip the temporary.
                match &mut self.kernel.code.ops[start..] {
                    [Op::Special { dst, .. }] => *dst = to,
                    _ => self.emit(Op::Move { dst: to, src }),
                }
            }
        }
        Ok(())
    }

    pub(super) fn cvt(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (to, from) = (instruction.ty()?, instruction.ty()?);
        let (flush, saturate) = (instruction.has("ftz"), instruction.has("sat"));
        let whole = instruction.one_of(&["rni", "rzi", "rmi", "rpi"]);
        instruction.ignore(&["rn"]);
        instruction.finish()?;
        let [dst, src] = instruction.operands()?;
        let (dst, mut src) = (self.destination(dst)?, self.source(src, from)?);
        if flush && from == Type::F32 {
            self.flush(std::slice::from_mut(&mut src), from)?;
        }
        if let Some(rounding) = whole {
            self.adjust(dst, src, rounding, from)?;
            src = dst;
        }
        if !to.is_float() {
            self.convert_to_integer(dst, to, src, from, saturate);
            return Ok(());
        }
        if !from.is_float() {
            src = self.compute(extension(from), &[src]);
        }
        let function: Function = match (to, from) {
            (Type::F32, Type::F32) | (Type::F64, Type::F64) => |a, _, _| a,
            (Type::F32, Type::F64) => |a, _, _| (f64::from_bits(a) as f32).bits(),
            (Type::F32, Type::U64) => |a, _, _| (a as f32).bits(),
            (Type::F32, _) => |a, _, _| (a as i64 as f32).bits(),
            (_, Type::F32) => widen,
            (_, Type::U64) => |a, _, _| (a as f64).bits(),
            _ => |a, _, _| (a as i64 as f64).bits(),
        };
        self.compute_into(dst, function, &[src]);
        if flush && to == Type::F32 {
            self.adjust(dst, dst, "ftz", to)?;
        }
        if saturate {
            self.adjust(dst, dst, "sat", to)?;
        }
        Ok(())
    }

    fn convert_to_integer(&mut self, dst: Reg, to: Type, src: Reg, from: Type, saturate: bool) {
        if from.is_float() || saturate {
            let highest = u64::MAX >> (64 - to.bytes() * 8 + usize::from(to.is_signed()));
            let lowest = if to.is_signed() { !highest } else { 0 };
            let wide = self.compute(
                if from == Type::F32 {
                    widen
                } else {
                    extension(from)
                },
                &[src],
            );
            let function: Function = match from {
                Type::F32 | Type::F64 => |a, low, high| clamp(f64::from_bits(a) as i128, low, high),
                Type::U64 => |a, low, high| clamp(a.into(), low, high),
                _ => |a, low, high| clamp((a as i64).into(), low, high),
            };
            let sources = [wide, self.constant(lowest), self.constant(highest)];
            self.compute_into(dst, function, &sources);
        } else if to.bytes() <= from.bytes() {
            self.compute_into(dst, extension(to), &[src]);
        } else {
            self.compute_into(dst, extension(from), &[src]);
            // The register may be wider than `to`, and is then filled by the sign of `to`.
            if from.is_signed() && !to.is_signed() {
                self.compute_into(dst, extension(to), &[dst]);
            }
        }
    }
}

/// The function that extends an integer of this type to 64 bits.
fn extension(ty: Type) -> Function {
    match ty {
        Type::Pred | Type::U8 => |a, _, _| (a as u8).into(),
        Type::U16 => |a, _, _| (a as u16).into(),
        Type::U32 | Type::F32 => |a, _, _| (a as u32).into(),
        Type::S8 => |a, _, _| a as i8 as u64,
        Type::S16 => |a, _, _| a as i16 as u64,
        Type::S32 => |a, _, _| a as i32 as u64,
        Type::U64 | Type::S64 | Type::F64 => |a, _, _| a,
    }
}

fn widen(a: u64, _: u64, _: u64) -> u64 {
    f64::from(single(a)).bits()
}

fn clamp(value: i128, lowest: u64, highest: u64) -> u64 {
    value.clamp((lowest as i64).into(), highest.into()) as u64
}
