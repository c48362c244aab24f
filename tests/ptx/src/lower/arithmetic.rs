//! Lowers the instructions that compute one register from others.

use super::instruction::{Instruction, Lowered, Reject};
use super::{Builder, functions};
use crate::code::{Reg, Type};

/// The modifiers that choose among an opcode's functions.
const MODES: &[&str] = &[
    "lo",
    "hi",
    "wide",
    "l",
    "r",
    "wrap",
    "clamp",
    "shiftamt",
    "rm",
    "rp",
    "finite",
    "infinite",
    "number",
    "notanumber",
];

impl<'a> Builder<'a> {
    pub(super) fn arithmetic(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let ty = instruction.ty()?;
        match instruction.opcode {
            "bfi" => return self.insert_bits(instruction, ty),
            "lop3" => return self.truth_table(instruction, ty),
            _ => instruction.ignore(&["rn", "approx", "full"]),
        }
        let mode = std::iter::from_fn(|| instruction.one_of(MODES))
            .collect::<Vec<_>>()
            .join(".");
        let (function, count) =
            functions::lookup(instruction.opcode, &mode, ty).ok_or(Reject::Unsupported)?;
        let (flush, saturate) = (instruction.has("ftz"), instruction.has("sat"));
        // An unknown modifier may bring operands of its own.
        instruction.finish()?;
        if instruction.operands.len() != count + 1 {
            return Err(instruction.wrong_count(count + 1));
        }
        let dst = self.destination(&instruction.operands[0])?;
        let mut sources = self.sources(&instruction.operands[1..], ty)?;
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

    pub(super) fn setp(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let ty = instruction.ty()?;
        let function = functions::comparison(ty).ok_or(Reject::Unsupported)?;
        let outcomes = instruction.find(outcomes).ok_or(Reject::Unsupported)?;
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
        let dst = self.destination(dst)?;
        let mut sources = self.sources(operands, ty)?;
        if instruction.has("ftz") {
            self.flush(&mut sources, ty)?;
        }
        sources.push(self.constant(outcomes));
        match other {
            None => self.compute_into(dst, function, &sources),
            Some((combine, other)) => {
                let result = self.compute(function, &sources);
                self.compute_into(dst, combine, &[result, other]);
            }
        }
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

    /// The destination and the sources of an instruction that reads four operands.
    fn four_operands(
        &mut self,
        instruction: &Instruction<'_, 'a>,
        ty: Type,
    ) -> Lowered<(Reg, Vec<Reg>)> {
        instruction.finish()?;
        let [dst, sources @ ..] = instruction.operands::<5>()?;
        Ok((self.destination(dst)?, self.sources(sources, ty)?))
    }

    fn insert_bits(&mut self, instruction: &Instruction<'_, 'a>, ty: Type) -> Lowered {
        let (dst, src) = self.four_operands(instruction, ty)?;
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
        let (dst, src) = self.four_operands(instruction, ty)?;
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
fn outcomes(name: &str) -> Option<u64> {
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
