//! Lowers loads, stores, atomic operations, and what computes with addresses.

use super::instruction::{Instruction, Lowered, Reject};
use super::operands::elements;
use super::small::Small;
use super::{Builder, Symbol, functions};
use crate::code::{Address, BLOCK_SHIFT, Function, Initial, Op, Reg, Space, Special, Type};
use crate::parse::tokens::Operand;

/// Caching and ordering, neither of which matters when one thread runs at a time.
pub const HINTS: &[&str] = &[
    "weak", "volatile", "mmio", "relaxed", "acquire", "release", "acq_rel", "cta", "cluster",
    "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2",
];

impl<'a> Builder<'_, 'a> {
    pub(super) fn cvta(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (from_generic, space) = (instruction.has("to"), space(instruction));
        let [dst, src] = instruction.operands()?;
        let (dst, src) = (self.destination(dst)?, self.source(src, instruction.ty()?)?);
        if space.window() == 0 {
            self.emit(Op::Move { dst, src });
        } else {
            let window = self.constant(if from_generic { 0 } else { space.window() });
            self.compute_into(
                dst,
                |offset, window, _| u64::from(offset as u32) | window,
                &[src, window],
            );
        }
        Ok(())
    }

    pub(super) fn isspacep(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        // Constant memory is not told from global memory.
        if instruction.has("const") {
            return Err(Reject::Unsupported);
        }
        let whole_cluster = instruction.has("shared::cluster");
        let space = if whole_cluster {
            Space::Shared
        } else {
            space(instruction)
        };
        let [dst, address] = instruction.operands()?;
        let (dst, address) = (self.destination(dst)?, self.source(address, Type::U64)?);
        let wanted = self.constant(space as u64);
        self.compute_into(
            dst,
            |address, wanted, _| (Space::of(address) as u64 == wanted).into(),
            &[address, wanted],
        );
        if space == Space::Shared && !whole_cluster {
            let (own, rank) = self.block_of(address);
            let function: Function = |shared, own, rank| shared & u64::from(own == rank);
            self.compute_into(dst, function, &[dst, own, rank]);
        }
        Ok(())
    }

    pub(super) fn mapa(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        space(instruction);
        let [dst, sources @ ..] = instruction.operands::<3>()?;
        let (dst, sources) = (
            self.destination(dst)?,
            self.sources(sources, instruction.ty()?)?,
        );
        let function: Function = |address, rank, _| {
            address & !(0xff << BLOCK_SHIFT)
                | u64::from((rank as u8).saturating_add(1)) << BLOCK_SHIFT
        };
        self.compute_into(dst, function, &sources);
        Ok(())
    }

    pub(super) fn getctarank(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        space(instruction);
        let [dst, address] = instruction.operands()?;
        let (dst, address) = (
            self.destination(dst)?,
            self.source(address, instruction.ty()?)?,
        );
        let (_, src) = self.block_of(address);
        self.emit(Op::Move { dst, src });
        Ok(())
    }

    /// The ranks in the cluster of the thread's block, and of the one that a shared address points into.
    fn block_of(&mut self, address: Reg) -> (Reg, Reg) {
        let own = self.read_special(Special::RankInCluster, 0);
        let function: Function = |address, own, _| {
            u64::from(address as u32 >> BLOCK_SHIFT)
                .checked_sub(1)
                .unwrap_or(own)
        };
        (own, self.compute(function, &[address, own]))
    }

    pub(super) fn load_or_store(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (space, ty, lanes) = (space(instruction), instruction.ty()?, lanes(instruction));
        instruction.drop_cache_policy();
        let [first, second] = instruction.operands()?;
        // Code that counts on a warp to run in step marks its accesses as volatile.
        let in_step = instruction.has("volatile");
        let polls = in_step || instruction.one_of(&["relaxed", "acquire", "cv"]).is_some();
        if in_step {
            self.converge();
        }
        instruction.ignore(HINTS);
        if lanes * ty.bytes() > 32 {
            return Err(Reject::Malformed("a vector of more than 32 bytes".into()));
        }
        if instruction.opcode == "st" {
            let src = vector(self.sources(elements(second), ty)?, lanes)?.into();
            let at = self.address(first, space)?;
            if at.space == Space::Param {
                return Err(Reject::Unsupported);
            }
            self.emit(Op::Store { at, ty, src });
            return Ok(());
        }
        let registers = vector(self.destinations(first)?, lanes)?;
        if let Some(offset) = self.fixed_param(second, ty.bytes() * lanes) {
            for (index, dst) in registers.into_iter().enumerate() {
                let src = self.preset(Initial::Param(offset + index * ty.bytes(), ty));
                self.emit(Op::Move { dst, src });
            }
        } else {
            let at = self.address(second, space)?;
            self.emit(Op::Load {
                at,
                ty,
                dst: registers.into(),
            });
            if polls {
                self.emit(Op::Poll);
            }
        }
        Ok(())
    }

    /// The offset of a valid read of a named parameter. It is done once a launch, so that threads start fast.
    fn fixed_param(&mut self, operand: &Operand<'a>, size: usize) -> Option<usize> {
        let Operand::Brackets(inner) = operand else {
            return None;
        };
        let [Operand::Name(name, offset)] = inner[..] else {
            return None;
        };
        let Symbol::Param(start) = self.symbol(name)? else {
            return None;
        };
        let offset = start + usize::from(u16::try_from(offset).ok()?);
        (offset.is_multiple_of(size) && offset + size <= self.kernel_params?.size).then_some(offset)
    }

    pub(super) fn atomic(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (space, lanes) = (space(instruction), lanes(instruction));
        let (ty, function) = match instruction.find(Small::named) {
            Some(small) => {
                instruction.ignore(&["noftz"]);
                instruction.find(|name| small.update(name))
            }
            None => {
                let ty = instruction.ty()?;
                instruction.find(|name| Some((ty, update(name, ty)?)))
            }
        }
        .ok_or(Reject::Unsupported)?;
        instruction.drop_cache_policy();
        instruction.ignore(HINTS);
        instruction.finish()?;
        let (dst, at, values) = match (instruction.opcode, instruction.operands) {
            ("red", [at, values @ ..]) if !values.is_empty() => {
                (vec![self.temporary(); lanes], at, values)
            }
            ("atom", [dst, at, values @ ..]) if !values.is_empty() => {
                (vector(self.destinations(dst)?, lanes)?, at, values)
            }
            (opcode, _) => {
                return Err(instruction.wrong_count(if opcode == "red" { 2 } else { 3 }));
            }
        };
        let mut at = self.address(at, space)?;
        let firsts = vector(self.sources(elements(&values[0]), ty)?, lanes)?;
        let second = self.sources(&values[1..], ty)?.pop();
        for (dst, first) in dst.into_iter().zip(firsts) {
            let src = [first, second.unwrap_or(first)];
            self.emit(Op::Atomic {
                at,
                ty,
                function,
                dst,
                src,
            });
            at.offset = at.offset.wrapping_add(ty.bytes() as i32);
        }
        if instruction.opcode == "atom" {
            self.emit(Op::Poll);
        }
        Ok(())
    }

    /// A register with the generic address of a memory operand.
    pub(super) fn generic(&mut self, at: Address) -> Reg {
        let offset = self.constant(i64::from(at.offset) as u64);
        let window = self.constant(at.space.window());
        let function: Function = |base, offset, window| match (base.wrapping_add(offset), window) {
            (address, 0) => address,
            (address, _) => u64::from(address as u32) | window,
        };
        self.compute(function, &[at.base, offset, window])
    }

    pub(super) fn address(&mut self, operand: &Operand<'a>, space: Space) -> Lowered<Address> {
        // The parameters of a device function lie in its frame.
        let space = match (space, self.kernel_params) {
            (Space::Param, None) => Space::Local,
            _ => space,
        };
        let ((base, home), offset) = match brackets(operand)? {
            [Operand::Name(name, offset)] => (self.value(name)?, *offset),
            [absolute] => ((self.source(absolute, Type::U64)?, None), 0),
            _ => return Err(Reject::Malformed("expected one address".into())),
        };
        let offset = offset.try_into().map_err(|_| Reject::Unsupported)?;
        Ok(Address {
            space: home.unwrap_or(space),
            base,
            offset,
        })
    }
}

pub fn brackets<'i, 'a>(operand: &'i Operand<'a>) -> Lowered<&'i [Operand<'a>]> {
    match operand {
        Operand::Brackets(inner) => Ok(inner),
        _ => Err(Reject::Malformed("expected an address in brackets".into())),
    }
}

pub fn space(instruction: &mut Instruction<'_, '_>) -> Space {
    let named = |name| match name {
        "global" | "const" => Some(Space::Global),
        "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" | "param::entry" | "param::func" => Some(Space::Param),
        _ => None,
    };
    instruction.find(named).unwrap_or(Space::Generic)
}

pub fn lanes(instruction: &mut Instruction<'_, '_>) -> usize {
    [("v2", 2), ("v4", 4), ("v8", 8)]
        .into_iter()
        .find(|v| instruction.has(v.0))
        .map_or(1, |v| v.1)
}

/// Checks that there are as many registers as the instruction has lanes.
pub fn vector(registers: Vec<Reg>, lanes: usize) -> Lowered<Vec<Reg>> {
    if registers.len() != lanes {
        return Err(Reject::Malformed(format!(
            "{} registers instead of {lanes}",
            registers.len()
        )));
    }
    Ok(registers)
}

/// What an atomic operation stores, given the old value and its operands.
fn update(name: &str, ty: Type) -> Option<Function> {
    Some(match name {
        "add" | "min" | "max" | "and" | "or" | "xor" => functions::lookup(name, "", ty)?.0,
        "exch" => |_, new, _| new,
        "cas" if ty == Type::U16 => |old, expected, new| {
            if old as u16 == expected as u16 {
                new
            } else {
                old
            }
        },
        "cas" if ty == Type::U32 => |old, expected, new| {
            if old as u32 == expected as u32 {
                new
            } else {
                old
            }
        },
        "cas" if ty == Type::U64 => |old, expected, new| if old == expected { new } else { old },
        "inc" if ty == Type::U32 => |old, limit, _| {
            if old as u32 >= limit as u32 {
                0
            } else {
                old + 1
            }
        },
        "dec" if ty == Type::U32 => |old, limit, _| {
            if old == 0 || old as u32 > limit as u32 {
                limit
            } else {
                old - 1
            }
        },
        _ => return None,
    })
}
