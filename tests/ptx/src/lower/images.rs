//! Lowers accesses to textures and surfaces.

use super::Builder;
use super::access::{brackets, lanes, vector};
use super::instruction::{Instruction, Lowered, Reject};
use super::operands::elements;
use crate::code::{ImageAccess, ImageOp, Op, Outside, Reg, Type};
use crate::parse::tokens::Operand;

impl<'a> Builder<'_, 'a> {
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
        instruction.ignore(super::access::HINTS);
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
