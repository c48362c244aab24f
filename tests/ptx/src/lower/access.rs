//! Lowers accesses to memory, textures and surfaces.

use super::instruction::{Instruction, Lowered, Reject};
use super::operands::elements;
use super::{Builder, Symbol, functions};
use crate::code::{
    Address, Function, ImageAccess, ImageOp, Initial, Op, Outside, Reg, Space, Type,
};
use crate::parse::tokens::Operand;

/// Caching and ordering, neither of which matters when one thread runs at a time.
const HINTS: &[&str] = &[
    "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu", "sys",
    "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2",
];

impl<'a> Builder<'a> {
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

    pub(super) fn load_or_store(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (space, ty, lanes) = (space(instruction), instruction.ty()?, lanes(instruction));
        // The cache policy is one more operand.
        let [first, second] = match instruction.operands.first_chunk() {
            Some(operands) if instruction.has("L2::cache_hint") => operands,
            _ => instruction.operands()?,
        };
        instruction.ignore(HINTS);
        if lanes * ty.bytes() > 32 {
            return Err(Reject::Malformed("a vector of more than 32 bytes".into()));
        }
        if instruction.opcode == "st" {
            if space == Space::Param {
                return Err(Reject::Unsupported);
            }
            let src = vector(self.sources(elements(second), ty)?, lanes)?.into();
            let at = self.address(first, space)?;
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
        (offset.is_multiple_of(size) && offset + size <= self.kernel.param_bytes())
            .then_some(offset)
    }

    pub(super) fn atomic(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (space, ty) = (space(instruction), instruction.ty()?);
        instruction.ignore(HINTS);
        let function = instruction
            .find(|name| update(name, ty))
            .ok_or(Reject::Unsupported)?;
        instruction.finish()?;
        let (dst, at, values) = match (instruction.opcode, instruction.operands) {
            ("red", [at, values @ ..]) if !values.is_empty() => (self.temporary(), at, values),
            ("atom", [dst, at, values @ ..]) if !values.is_empty() => {
                (self.destination(dst)?, at, values)
            }
            (opcode, _) => {
                return Err(instruction.wrong_count(if opcode == "red" { 2 } else { 3 }));
            }
        };
        let (at, values) = (self.address(at, space)?, self.sources(values, ty)?);
        self.emit(Op::Atomic {
            at,
            ty,
            function,
            dst,
            src: [values[0], *values.get(1).unwrap_or(&values[0])],
        });
        Ok(())
    }

    fn address(&mut self, operand: &Operand<'a>, space: Space) -> Lowered<Address> {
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

    pub(super) fn texture(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        // The format of the texture, not the instruction, decides what the results hold.
        let (_, ty) = (instruction.ty()?, instruction.ty()?);
        instruction.ignore(&["v4", "base"]);
        let (dst, at, level) = match (instruction.has("level"), instruction.operands) {
            (false, [dst, at]) => (dst, at, None),
            (true, [dst, at, level]) => (dst, at, Some(self.source(level, Type::F32)?)),
            _ => return Err(Reject::Unsupported),
        };
        let values = vector(self.destinations(dst)?, 4)?;
        self.image(
            instruction,
            ImageAccess::Texture {
                integer_coordinates: !ty.is_float(),
                level,
            },
            at,
            ty,
            values,
        )
    }

    pub(super) fn surface(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        let (store, ty, lanes) = (
            instruction.opcode == "sust",
            instruction.ty()?,
            lanes(instruction),
        );
        instruction.ignore(HINTS);
        instruction.ignore(&["b"]);
        let outside = match instruction.one_of(&["trap", "clamp", "zero"]) {
            Some("clamp") => Outside::Clamp,
            Some("zero") => Outside::Zero,
            _ => Outside::Trap,
        };
        if lanes * ty.bytes() > 16 {
            return Err(Reject::Unsupported);
        }
        let [first, second] = instruction.operands()?;
        let (at, values) = if store {
            (first, self.sources(elements(second), ty)?)
        } else {
            (second, self.destinations(first)?)
        };
        self.image(
            instruction,
            ImageAccess::Surface { store, ty, outside },
            at,
            Type::S32,
            vector(values, lanes)?,
        )
    }

    /// Emits an access at `[handle, {coordinates}]`, whose coordinates have the type `ty`.
    fn image(
        &mut self,
        instruction: &mut Instruction<'_, 'a>,
        access: ImageAccess,
        at: &Operand<'a>,
        ty: Type,
        values: Vec<Reg>,
    ) -> Lowered {
        let (layered, axes) = match instruction.one_of(&["1d", "2d", "3d", "a1d", "a2d"]) {
            Some("1d") => (false, 1),
            Some("2d") => (false, 2),
            Some("3d") => (false, 3),
            Some("a1d") => (true, 1),
            Some("a2d") => (true, 2),
            _ => return Err(Reject::Unsupported),
        };
        let [handle, coordinates] = brackets(at)? else {
            return Err(Reject::Unsupported);
        };
        let coordinates = elements(coordinates).get(..axes + usize::from(layered));
        let mut coordinates = self.sources(
            coordinates.ok_or(Reject::Malformed("too few coordinates".into()))?,
            ty,
        )?;
        let layer = layered.then(|| coordinates.remove(0));
        let handle = self.source(handle, Type::U64)?;
        self.emit(Op::Image(Box::new(ImageOp {
            access,
            handle,
            coordinates,
            layer,
            values,
        })));
        Ok(())
    }
}

fn brackets<'i, 'a>(operand: &'i Operand<'a>) -> Lowered<&'i [Operand<'a>]> {
    match operand {
        Operand::Brackets(inner) => Ok(inner),
        _ => Err(Reject::Malformed("expected an address in brackets".into())),
    }
}

fn space(instruction: &mut Instruction<'_, '_>) -> Space {
    let named = |name| match name {
        "global" | "const" => Some(Space::Global),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" | "param::entry" => Some(Space::Param),
        _ => None,
    };
    instruction.find(named).unwrap_or(Space::Generic)
}

fn lanes(instruction: &mut Instruction<'_, '_>) -> usize {
    [("v2", 2), ("v4", 4), ("v8", 8)]
        .into_iter()
        .find(|v| instruction.has(v.0))
        .map_or(1, |v| v.1)
}

/// Checks that there are as many registers as the instruction has lanes.
fn vector(registers: Vec<Reg>, lanes: usize) -> Lowered<Vec<Reg>> {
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
