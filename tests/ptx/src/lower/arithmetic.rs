//! Lowers the instructions that compute one register from others.

use super::instruction::{Instruction, Lowered, Reject};
use super::small::Small;
use super::{Builder, functions};
use crate::code::{Function, Op, Reg, Type};
use crate::parse::tokens::Operand;

/// The modifiers that choose among an opcode's functions.
const MODES: &str = "lo hi wide l r wrap clamp shiftamt rz rm rp finite infinite number notanumber normal \
    subnormal NaN xorsign abs f4e b4e rc8 ecl ecr rc16";

impl<'a> Builder<'_, 'a> {
    pub(super) fn arithmetic(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ignore(&["rn", "approx", "full"]);
        let is_mode = |name| MODES.split(' ').find(|&mode| mode == name);
        let mut mode = std::iter::from_fn(|| instruction.find(is_mode))
            .collect::<Vec<_>>()
            .join(".");
        if let Some(small) = instruction.find(Small::named) {
            return self.small_arithmetic(instruction, small, &mode);
        } else if let Some(name) = instruction.one_of(&["u16x2", "s16x2"]) {
            return self.paired_integers(
                instruction,
                if name == "u16x2" {
                    Type::U16
                } else {
                    Type::S16
                },
            );
        }
        let ty = instruction.ty()?;
        let carries = instruction.has("cc");
        match instruction.opcode {
            "bfi" => return self.insert_bits(instruction, ty),
            "lop3" => return self.truth_table(instruction, ty),
            "slct" => return self.select_by_sign(instruction, ty),
            opcode if carries || matches!(opcode, "addc" | "subc" | "madc") => {
                return self.with_carry(instruction, ty, &mode, carries);
            }
            _ => {}
        }
        if !ty.is_float()
            && let Some(limit) = instruction.one_of(&["sat", "relu"])
        {
            mode.push_str(limit);
        }
        let (function, count) =
            functions::lookup(instruction.opcode, &mode, ty).ok_or(Reject::Unsupported)?;
        let (flush, saturate) = (instruction.has("ftz"), instruction.has("sat"));
        let (dst, mut sources) = self.operands_of(instruction, count, ty)?;
        if flush {
            self.flush(&mut sources, ty)?;
        }
        self.compute_into(dst, function, &sources);
        if flush {
            self.adjust(dst, dst, "ftz", ty)?;
        }
        if saturate {
            self.adjust(dst, dst, "sat", ty)?;
        }
        Ok(())
    }

    /// Lowers `setp`, whose results are predicates, and `set`, whose result is a number.
    pub(super) fn compare(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        // The bits that stand for true, in one lane of the result.
        let truth = match instruction.opcode {
            "set" => instruction.find(|name| match name.trim_end_matches("x2") {
                "u16" | "s16" | "u32" | "s32" => Some(u32::MAX.into()),
                "f16" => Some(0x3c00),
                "bf16" => Some(0x3f80),
                "f32" => Some(1_f32.to_bits().into()),
                _ => None,
            }),
            _ => None,
        };
        let small = instruction.find(Small::named);
        let ty = if small.is_some() {
            Type::F64
        } else {
            instruction.ty()?
        };
        let function = functions::comparison(ty).ok_or(Reject::Unsupported)?;
        let outcomes = instruction.find(outcomes).ok_or(Reject::Unsupported)?;
        let (outcomes, flush) = (self.constant(outcomes), instruction.has("ftz"));
        let combine = instruction
            .find(|name| functions::lookup(name, "", Type::Pred).filter(|found| found.1 == 2));
        let (dst, operands, other) = match (combine, instruction.operands) {
            (None, [dst, operands @ ..]) if operands.len() == 2 => (dst, operands, None),
            (Some((combine, _)), [dst, operands @ .., other]) if operands.len() == 2 => (
                dst,
                operands,
                Some((combine, self.source(other, Type::Pred)?)),
            ),
            _ => return Err(instruction.wrong_count(3 + usize::from(combine.is_some()))),
        };
        let mut sources = self.sources(operands, ty)?;
        let mut results = Vec::new();
        if let Some(small) = small {
            for lane in 0..small.lanes {
                let [a, b] = [sources[0], sources[1]].map(|src| {
                    let value = self.lane(small, src, lane, flush);
                    self.widen(small, value)
                });
                results.push(self.compute(function, &[a, b, outcomes]));
            }
        } else {
            if flush {
                self.flush(&mut sources, ty)?;
            }
            sources.push(outcomes);
            if let (None, None, Operand::Name(..)) = (truth, other, dst) {
                let dst = self.destination(dst)?;
                self.compute_into(dst, function, &sources);
                return Ok(());
            }
            results.push(self.compute(function, &sources));
        }
        if let (&[result], Operand::Pair(..)) = (&results[..], dst) {
            results.push(self.compute(|a, _, _| a ^ 1, &[result]));
        }
        if let Some((combine, other)) = other {
            results
                .iter()
                .for_each(|&result| self.compute_into(result, combine, &[result, other]));
        }
        let dst = self.destination_pair(dst)?;
        if let Some(truth) = truth {
            let truth = self.constant(truth);
            results.iter().for_each(|&result| {
                self.compute_into(result, |a, truth, _| a * truth, &[result, truth])
            });
            self.join_lanes(dst[0], 32 / results.len() as u64, &results);
        } else {
            dst.into_iter()
                .zip(results)
                .for_each(|(dst, src)| self.emit(Op::Move { dst, src }));
        }
        Ok(())
    }

    /// Lowers the additions that make wider numbers from several registers.
    fn with_carry(
        &mut self,
        instruction: &Instruction<'_, 'a>,
        ty: Type,
        mode: &str,
        carries: bool,
    ) -> Lowered {
        let opcode = instruction.opcode.trim_end_matches('c');
        let (dst, mut sources) =
            self.operands_of(instruction, 2 + usize::from(opcode == "mad"), ty)?;
        if opcode == "mad" {
            let (product, _) = functions::lookup("mul", mode, ty).ok_or(Reject::Unsupported)?;
            sources = vec![self.compute(product, &sources), sources[2]];
        }
        sources.push(if opcode == instruction.opcode {
            self.constant(0)
        } else {
            self.carry
        });
        let [result, carry] = functions::carrying(opcode, ty).ok_or(Reject::Unsupported)?;
        let src = self.compute(result, &sources);
        if carries {
            self.compute_into(self.carry, carry, &sources);
        }
        self.emit(Op::Move { dst, src });
        Ok(())
    }

    fn select_by_sign(&mut self, instruction: &mut Instruction<'_, 'a>, ty: Type) -> Lowered {
        let function: Function = match instruction.ty()? {
            Type::F32 => |a, b, c| if functions::single(c) >= 0.0 { a } else { b },
            _ => |a, b, c| if c as i32 >= 0 { a } else { b },
        };
        let (dst, sources) = self.operands_of(instruction, 3, ty)?;
        self.compute_into(dst, function, &sources);
        Ok(())
    }

    /// Emits what a modifier of floats does to `src`.
    pub(super) fn adjust(&mut self, dst: Reg, src: Reg, modifier: &str, ty: Type) -> Lowered {
        let function = functions::adjustment(modifier, ty).ok_or(Reject::Unsupported)?;
        self.compute_into(dst, function, &[src]);
        Ok(())
    }

    /// Replaces registers with copies in which a subnormal is zero.
    pub(super) fn flush(&mut self, registers: &mut [Reg], ty: Type) -> Lowered {
        for register in registers {
            let src = std::mem::replace(register, self.temporary());
            self.adjust(*register, src, "ftz", ty)?;
        }
        Ok(())
    }

    /// The destination and the `count` sources of an instruction whose modifiers are all used up.
    pub(super) fn operands_of(
        &mut self,
        instruction: &Instruction<'_, 'a>,
        count: usize,
        ty: Type,
    ) -> Lowered<(Reg, Vec<Reg>)> {
        // An unknown modifier may bring operands of its own.
        instruction.finish()?;
        match instruction.operands {
            [dst, sources @ ..] if sources.len() == count => {
                Ok((self.destination(dst)?, self.sources(sources, ty)?))
            }
            _ => Err(instruction.wrong_count(count + 1)),
        }
    }

    fn insert_bits(&mut self, instruction: &Instruction<'_, 'a>, ty: Type) -> Lowered {
        let (dst, src) = self.operands_of(instruction, 4, ty)?;
        let mask = self.compute(
            |position, length, _| {
                (!u64::MAX.unbounded_shl(length as u8 as u32)).unbounded_shl(position as u8 as u32)
            },
            &src[2..],
        );
        let field = self.compute(
            |field, position, _| field.unbounded_shl(position as u8 as u32),
            &[src[0], src[2]],
        );
        self.compute_into(
            dst,
            |field, rest, mask| (field & mask) | (rest & !mask),
            &[field, src[1], mask],
        );
        Ok(())
    }

    fn truth_table(&mut self, instruction: &Instruction<'_, 'a>, ty: Type) -> Lowered {
        let (dst, src) = self.operands_of(instruction, 4, ty)?;
        // A function reads three registers, so the table rides above the 32 bits of the third.
        let packed = self.compute(|c, table, _| u64::from(c as u32) | (table << 32), &src[2..]);
        let function = |a: u64, b: u64, c: u64| {
            let input = |value: u64, set: u64| if set == 0 { !value } else { value };
            let rows = (0..8).filter(|row| (c >> 32 >> row) & 1 == 1);
            rows.fold(0, |all, row| {
                all | (input(a, row & 4) & input(b, row & 2) & input(c, row & 1))
            })
        };
        self.compute_into(dst, function, &[src[0], src[1], packed]);
        Ok(())
    }
}

/// The outcomes for which a comparison holds, as [`functions::comparison`] takes them.
pub fn outcomes(name: &str) -> Option<u64> {
    const UNORDERED: u64 = 0b1000;
    let (name, unordered) = name
        .strip_suffix('u')
        .map_or((name, 0), |name| (name, UNORDERED));
    let ordered = match name {
        "lt" | "lo" => 0b001,
        "eq" => 0b010,
        "le" | "ls" => 0b011,
        "gt" | "hi" => 0b100,
        "ne" => 0b101,
        "ge" | "hs" => 0b110,
        "num" => 0b111,
        "nan" => UNORDERED,
        _ => return None,
    };
    Some(ordered | unordered)
}
