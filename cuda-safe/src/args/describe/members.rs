//! How the types of this crate and of the standard library describe themselves.

use super::{Describe, Fields};
use crate::args::AnyOperand;
use crate::error::invalid;
use crate::order::Mode;
use crate::{Array, MipmappedArray, Result, Surface, Texel, Texture};
use bytemuck::Pod;
use cuda_safe_compile::code::Given;
use std::rc::Rc;
use std::sync::Arc;

macro_rules! describe {
    ($([$($generics:tt)*] $type:ty),* => |$this:ident, $fields:ident| $body:expr) => {$(
        impl<$($generics)*> Describe for $type {
            #[inline]
            fn describe<'a>(&'a self, $fields: &mut Fields<'a>) -> Result<()> {
                let $this = self;
                $body
            }
        }
    )*};
}

describe!(
    [] bool, [] u8, [] u16, [] u32, [] u64, [] u128, [] usize, [] f32, [] f64,
    [] i8, [] i16, [] i32, [] i64, [] i128, [] isize
    => |this, fields| fields.value(*this)
);
#[cfg(feature = "half")]
describe!([] half::f16, [] half::bf16 => |this, fields| fields.value(*this));
describe!(
    [D: Describe + ?Sized] &D, [D: Describe + ?Sized] Arc<D>, [D: Describe + ?Sized] Rc<D>
    => |this, fields| fields.read_only(&**this)
);
describe!(
    [D: Describe + ?Sized] &mut D, [D: Describe + ?Sized] Box<D>
    => |this, fields| D::describe(this, fields)
);
describe!(
    [D: Describe] [D], [D: Describe, const N: usize] [D; N], [D: Describe] Vec<D>
    => |this, fields| this.iter().try_for_each(|item| fields.member(item))
);
describe!([D: Optional] Option<D> => |this, fields| match this {
    Some(memory) => memory.describe(fields),
    None => {
        fields.null(D::WORDS);
        Ok(())
    }
});
describe!([T, const WRITES: bool] AnyOperand<'_, T, WRITES> => |this, fields| {
    fields.last = Given::memory::<T>(8);
    fields.flat(&this.operand(), if WRITES { Mode::Write } else { Mode::Read })
});

macro_rules! object {
    ($($mode:ident $given:ident $type:ty),*) => {$(
        describe!([] $type => |this, fields| {
            (this.accesses(Mode::$mode).into_iter()).for_each(|claim| fields.claim(claim));
            fields.value(this.as_raw()).map(|()| fields.last = Given::$given)
        });
    )*};
}
object!(Read TEXTURE Texture, Write SURFACE Surface);

/// Memory that may be absent. It takes this many words either way.
pub trait Optional: Describe {
    const WORDS: usize;
}

impl<D: Optional> Optional for &D {
    const WORDS: usize = D::WORDS;
}

impl<D: Optional> Optional for &mut D {
    const WORDS: usize = D::WORDS;
}

macro_rules! memory {
    (owner $($rest:tt)*) => { memory!(@ Write true $($rest)*); };
    (reader $($rest:tt)*) => { memory!(@ Read true $($rest)*); };
    (shared $($rest:tt)*) => { memory!(@ Read false $($rest)*); };
    ($holding:ident $($rest:tt)*) => { memory!(@ Write false $($rest)*); };
    (@ $mode:ident $owns:tt flat $($rest:tt)*) => { memory!(@ $mode, $owns, flat, 1, $($rest)*); };
    (@ $mode:ident $owns:tt view $($rest:tt)*) => { memory!(@ $mode, $owns, fixed_view::<T>, 1 + 2 * N, $($rest)*); };
    (@ $mode:ident $owns:tt dyn_view $($rest:tt)*) => { memory!(@ $mode, $owns, any_rank::<T>, 2 + 2 * super::fields::DYN_RANK, $($rest)*); };
    (@ $mode:ident, $owns:tt, $add:ident $(::<$element:ty>)?, $words:expr, [$($generics:tt)*] $type:ty) => {
        describe!([$($generics)*] $type => |this, fields| {
            let operand = this.operand();
            let resource = operand.memory.resource().filter(|_| $owns);
            fields.last = Given::memory::<T>(8 * $words);
            fields.owned(resource, |fields| fields.$add$(::<$element>)?(&operand, Mode::$mode))
        });

        impl<$($generics)*> Optional for $type {
            const WORDS: usize = $words;
        }
    };
}
crate::args::for_each_memory!(memory!());

const NO_ADDRESS: &str =
    "a CUDA array has no address; use a Texture or a Surface of it, or lend it by itself";
describe!(
    [T: Texel, const N: usize] Array<T, N>, [T: Texel, const N: usize] MipmappedArray<T, N>
    => |this, fields| fields.owned(Some(&this.resource), |_| Err(invalid!("{NO_ADDRESS}")))
);

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        describe!([$($name: Describe),*] ($($name,)*) => |this, fields| {
            $(fields.member(&this.$index)?;)*
            Ok(())
        });
    };
}
crate::tuples::for_each_tuple!(tuple);
