//! Lowers moves and conversions.

use rustc_apfloat::ieee::{Double, Single};

use super::Builder;
use super::functions::{Bits, single};
use super::instruction::{Instruction, Lowered, Reject};
use super::rounding::{self, DIRECTIONS};
use super::small::Small;
use crate::code::{Function, Op, Reg, Type};
use crate::parse::tokens::Operand;

/// A type that `cvt` reads or writes.
#[derive(Clone, Copy)]
enum Number {
    Plain(Type),
    Small(Small),
}

impl Number {
    fn named(name: &str) -> Option<Self> {
        (Type::named(name).map(Self::Plain)).or_else(|| Small::named(name).map(Self::Small))
    }
}

/// The modifiers of a `cvt`.
#[derive(Clone, Copy)]
struct Conversion<'a> {
    flush: bool,
    limit: Option<&'a str>,
    finite: bool,
    /// How to round to a whole number first.
    whole: Option<&'a str>,
    direction: u64,
}

impl<'a> Builder<'_, 'a> {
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
                let (bits, parts) = (part_bits(parts)?, self.sources(parts, ty)?);
                let dst = self.destination(dst)?;
                self.join_lanes(dst, bits, &parts);
            }
            [dst, src] => {
                let start = self.here();
                let (to, src) = (self.destination(dst)?, self.source(src, ty)?);
                // Every thread begins by reading special registers, so those skip the temporary.
                match &mut self.routine.ops[start..] {
                    [Op::Special { dst, .. }] => *dst = to,
                    _ => self.emit(Op::Move { dst: to, src }),
                }
            }
        }
        Ok(())
    }

    pub(super) fn cvt(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        if instruction.has("pack") {
            return self.pack_saturated(instruction);
        } else if instruction.has("tf32") {
            return self.round_to_tf32(instruction);
        }
        let mut number = || instruction.find(Number::named).ok_or(Reject::Unsupported);
        let (to, from) = (number()?, number()?);
        let direction = instruction.find(|name| DIRECTIONS.iter().position(|&known| known == name));
        let how = Conversion {
            flush: instruction.has("ftz"),
            limit: instruction.one_of(&["sat", "relu"]),
            finite: instruction.has("satfinite"),
            whole: instruction.one_of(&["rni", "rzi", "rmi", "rpi"]),
            direction: direction.unwrap_or(0) as u64,
        };
        // A pair comes from another pair, or from two operands, of which the first is its upper half.
        let (count, ty) = match (to, from) {
            (Number::Small(to), Number::Plain(ty)) => (to.lanes as usize, ty),
            (_, Number::Plain(ty)) => (1, ty),
            (_, Number::Small(_)) => (1, Type::F64),
        };
        let (dst, mut sources) = self.operands_of(instruction, count, ty)?;
        sources.reverse();
        if let Number::Small(small) = from {
            let lanes = (0..small.lanes).map(|lane| {
                let value = self.lane(small, sources[0], lane, false);
                self.widen(small, value)
            });
            sources = lanes.collect();
        }
        for src in &mut sources {
            if how.flush && ty == Type::F32 {
                self.flush(std::slice::from_mut(src), ty)?;
            }
            if let Some(rounding) = how.whole {
                let exact = std::mem::replace(src, self.temporary());
                self.adjust(*src, exact, rounding, ty)?;
            }
        }
        match to {
            Number::Plain(to) if to.is_float() => {
                self.convert_to_float(dst, to, sources[0], ty, how)?
            }
            Number::Plain(to) => {
                let is_wide = matches!(from, Number::Plain(Type::F64)) || to.bytes() == 8;
                self.convert_to_integer(dst, to, sources[0], ty, how.limit.is_some(), is_wide)
            }
            Number::Small(to) => {
                let lanes = sources
                    .into_iter()
                    .map(|src| self.convert_to_small(to, src, ty, how));
                let lanes = lanes.collect::<Lowered<Vec<_>>>()?;
                self.join_lanes(dst, to.bits, &lanes);
            }
        }
        Ok(())
    }

    fn convert_to_small(
        &mut self,
        to: Small,
        mut src: Reg,
        from: Type,
        how: Conversion<'_>,
    ) -> Lowered<Reg> {
        let direction = self.constant(how.direction);
        if !from.is_float() {
            let sources = [
                self.compute(extension(from), &[src]),
                direction,
                self.constant(from.is_signed().into()),
            ];
            let result = self.compute(to.from_integer, &sources);
            if how.limit.is_none() {
                return Ok(result);
            }
            src = self.widen(to, result);
        } else {
            src = self.compute(
                if from == Type::F32 {
                    widen
                } else {
                    extension(from)
                },
                &[src],
            );
        }
        if let Some(limit) = how.limit {
            self.adjust(src, src, limit, Type::F64)?;
        }
        if how.finite {
            let largest = self.constant((to.widen)(to.largest, 0, 0));
            let function: Function = |a, largest, _| {
                f64::from_bits(a)
                    .clamp(-f64::from_bits(largest), f64::from_bits(largest))
                    .bits()
            };
            self.compute_into(src, function, &[src, largest]);
        }
        Ok(self.compute(to.narrow, &[src, direction]))
    }

    fn round_to_tf32(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        // What to add to the bits before the low 13 are dropped.
        let function: Function = match instruction.one_of(&["rna", "rn", "rz"]) {
            Some("rna") => |a, _, _| to_tf32(a, 0x1000),
            Some("rn") => |a, _, _| to_tf32(a, 0xfff + (a >> 13 & 1)),
            _ => |a, _, _| to_tf32(a, 0),
        };
        let ty = instruction.ty()?;
        let (dst, sources) = self.operands_of(instruction, 1, ty)?;
        self.compute_into(dst, function, &sources);
        Ok(())
    }

    fn convert_to_float(
        &mut self,
        dst: Reg,
        to: Type,
        mut src: Reg,
        from: Type,
        how: Conversion<'_>,
    ) -> Lowered {
        if !from.is_float() {
            src = self.compute(extension(from), &[src]);
        }
        let function: Function = match (to, from) {
            (Type::F32, Type::F32) | (Type::F64, Type::F64) => |a, _, _| a,
            (Type::F64, Type::F32) => widen,
            (Type::F32, Type::F64) if how.direction > 0 => rounding::convert::<Double, Single>,
            (Type::F32, _) if how.direction > 0 => rounding::from_integer::<Single>,
            _ if how.direction > 0 => rounding::from_integer::<Double>,
            (Type::F32, Type::F64) => |a, _, _| (f64::from_bits(a) as f32).bits(),
            (Type::F32, Type::U64) => |a, _, _| (a as f32).bits(),
            (Type::F32, _) => |a, _, _| (a as i64 as f32).bits(),
            (_, Type::U64) => |a, _, _| (a as f64).bits(),
            _ => |a, _, _| (a as i64 as f64).bits(),
        };
        let sources = [
            src,
            self.constant(how.direction),
            self.constant(from.is_signed().into()),
        ];
        self.compute_into(dst, function, &sources);
        if how.flush && to == Type::F32 {
            self.adjust(dst, dst, "ftz", to)?;
        }
        if let Some(limit) = how.limit {
            self.adjust(dst, dst, limit, to)?;
        }
        Ok(())
    }

    /// A NaN becomes zero, or the top bit alone if the conversion `is_wide`: from or to 64 bits.
    fn convert_to_integer(
        &mut self,
        dst: Reg,
        to: Type,
        src: Reg,
        from: Type,
        saturate: bool,
        is_wide: bool,
    ) {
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
                Type::F32 | Type::F64 if is_wide => |a, low, high| match f64::from_bits(a) {
                    nan if nan.is_nan() && low == 0 => high / 2 + 1,
                    nan if nan.is_nan() => low,
                    value => clamp(value as i128, low, high),
                },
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
pub fn extension(ty: Type) -> Function {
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

fn to_tf32(bits: u64, bias: u64) -> u64 {
    if single(bits).is_nan() {
        0x7fff_e000
    } else {
        bits.wrapping_add(bias) & 0xffff_e000
    }
}

fn widen(a: u64, _: u64, _: u64) -> u64 {
    f64::from(single(a)).bits()
}

fn clamp(value: i128, lowest: u64, highest: u64) -> u64 {
    value.clamp((lowest as i64).into(), highest.into()) as u64
}
