//! Which arguments are surely wrong for a parameter of their size.

use super::given::{Form, Given};
use crate::code::flow::Class;
use crate::signature::{Kind, Scalar, Type};

/// Returns whether an argument may be meant for a parameter of which only the PTX is known.
pub(super) fn suits_class(given: Given, class: Class) -> bool {
    let size = given.size();
    match class {
        Class::Bits => true,
        Class::Integer => suits_number(given, if size == 4 { Scalar::U32 } else { Scalar::U64 }),
        Class::Float => suits_number(given, if size == 4 { Scalar::F32 } else { Scalar::F64 }),
    }
}

/// Returns whether an argument may be meant for a parameter of this type.
pub(super) fn suits_type(given: Given, wanted: &Type) -> bool {
    match (&wanted.kind, given.form()) {
        (&(Kind::Scalar(number) | Kind::Enum(number)), _) => suits_number(given, number),
        (Kind::Vector(..), Form::Value) => suits_elements(given.number(), wanted),
        // A raw address, or a raw handle.
        (Kind::Pointer(_) | Kind::Texture | Kind::Surface, Form::Value) => {
            suits_number(given, Scalar::U64)
        }
        (Kind::Pointer(to), Form::Pointer) => suits_elements(given.number(), to),
        // Strides count elements, so no stand-in can have another size.
        (Kind::View(of, _) | Kind::DynView(of), Form::Pointer | Form::View(_) | Form::DynView) => {
            suits_elements(given.number(), of)
                && of.layout.is_none_or(|it| given.has_elements_of(it.size))
        }
        (Kind::Texture, form) => form == Form::Texture,
        (Kind::Surface, form) => form == Form::Surface,
        (Kind::Vector(..) | Kind::Pointer(_), _) => false,
        _ => true,
    }
}

fn suits_number(given: Given, wanted: Scalar) -> bool {
    match (given.form(), given.number()) {
        (Form::Value, Some(number)) if number.size() == wanted.size() => stands_for(number, wanted),
        // A struct that wraps it, or its pieces.
        (Form::Value, _) => true,
        // Kernels take addresses and handles as integers.
        _ => !wanted.is_float(),
    }
}

/// The two have one size. Signs do not count, and either side may hold a half float in an integer.
fn stands_for(number: Scalar, wanted: Scalar) -> bool {
    match (number.is_float(), wanted.is_float()) {
        (true, true) => number == wanted,
        (false, false) => true,
        _ => number.size() == 2,
    }
}

/// `number` is what the argument's elements consist of, if that is known.
fn suits_elements(number: Option<Scalar>, wanted: &Type) -> bool {
    let Some(number) = number.filter(|number| number.size() > 1) else {
        return true;
    };
    let is = |wanted: Scalar| number.size() == wanted.size() && stands_for(number, wanted);
    match wanted.kind {
        Kind::Scalar(Scalar::I8 | Scalar::U8 | Scalar::I128 | Scalar::U128) => true,
        Kind::Scalar(wanted) | Kind::Enum(wanted) => is(wanted),
        Kind::Vector(of, len) => {
            // As `u32` is for `uchar4` and `__half2`.
            let is_packed =
                !number.is_float() && of.size() <= 2 && number.size() == len * of.size();
            // `uint4` is how kernels move any 16 bytes at once.
            is(of) || is_packed || (!of.is_float() && len * of.size() >= 16)
        }
        Kind::Pointer(_) => is(Scalar::U64),
        _ => true,
    }
}
