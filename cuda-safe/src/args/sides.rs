//! What can be a side of a copy.

use crate::array::{Array, ArrayRegion, ArrayRegionMut, Texel};
use crate::memory::{PinnedRead, PinnedWrite};
use crate::view::{Memory, Operand};
#[cfg(doc)]
use crate::{
    ContextRegion, ContextRegionMut, DeviceBuffer, DynView, PinnedBuffer, PitchedBuffer,
    SharedBuffer, View, ViewCell, ViewMut,
};
use crate::{Describe, KernelArg, Lend};
use bytemuck::Pod;
use std::marker::PhantomData;

/// Anything that can be read by a copy, as elements of `T`.
///
/// | Where | Types |
/// |---|---|
/// | Ordinary host memory | `&[T]`, `&[T; N]`, `&Vec<T>`, `&Box<[T]>`, `&`[`PinnedRead`]; with the feature `ndarray`, its arrays and views |
/// | Buffers | `&`[`DeviceBuffer`], `&`[`GrowableBuffer`](crate::GrowableBuffer), `&`[`PinnedBuffer`], `&`[`PinnedSource`](crate::PinnedSource), `&`[`PitchedBuffer`], `&`[`SharedBuffer`] |
/// | Parts | [`ContextRegion`], [`View`], [`DynView`], [`ViewCell`], and a shared borrow of these or of their mutable twins |
/// | CUDA arrays | `&`[`Array`], [`ArrayRegion`] |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the source of a copy of `{T}`",
    note = "the destination comes first, and the source is a shared borrow, a region or a view"
)]
pub trait Source<T>: sealed::Read<T> {
    /// Returns the number of elements.
    fn element_count(&self) -> usize {
        self.borrow_source().dims.len()
    }

    /// Borrows the source, so that generic code can use it more than once.
    ///
    /// In device or pinned memory, the result can also be lent, or passed to a kernel. Both then get a
    /// pointer to its first element, whatever its strides.
    fn as_source(&self) -> impl Source<T> + KernelArg + Describe + Lend<Raw = *const T> + Send {
        AnyOperand::<T, false>(self.borrow_source(), PhantomData)
    }
}

/// Anything that can be written by a copy or a fill: the mutable twin of each [`Source`], by value
/// or as `&mut`, and [`ViewCell`].
///
/// As with any generic argument, passing a variable of type `&mut _` moves it: write `&mut *buffer`
/// to use it again.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the destination of a copy of `{T}`",
    note = "the destination comes first, and is a mutable borrow, region or view"
)]
pub trait Destination<T>: sealed::Write<T> {
    /// Borrows the destination, so that generic code can write it more than once, and read it.
    ///
    /// Like the result of [`Source::as_source`], it can also be lent or passed to a kernel.
    fn as_destination(
        &mut self,
    ) -> impl Destination<T> + Source<T> + KernelArg + Describe + Lend<Raw = *mut T> + Send {
        AnyOperand::<T, true>(self.borrow_destination(), PhantomData)
    }
}

/// A source or a destination of any kind.
pub(crate) struct AnyOperand<'a, T, const WRITES: bool>(Operand<'a>, PhantomData<fn() -> T>);

impl<'a, T, const WRITES: bool> AnyOperand<'a, T, WRITES> {
    pub(crate) fn operand(&self) -> Operand<'a> {
        self.0.clone()
    }
}

mod sealed {
    use super::Operand;

    pub trait Read<T> {
        fn borrow_source(&self) -> Operand<'_>;
        fn into_source<'a>(self) -> Operand<'a>
        where
            Self: 'a;
    }

    pub trait Write<T> {
        fn borrow_destination(&mut self) -> Operand<'_>;
        fn into_destination<'a>(self) -> Operand<'a>
        where
            Self: 'a;
    }
}
pub(crate) use sealed::{Read, Write};

/// Implements `Source` or `Destination` for each type, by an expression that gives its operand.
macro_rules! operands {
    (Source, $($rest:tt)*) => {
        $crate::args::sides::operands!(@ Source, Read, into_source, borrow_source, &Self, $($rest)*);
    };
    (Destination, $($rest:tt)*) => {
        $crate::args::sides::operands!(@ Destination, Write, into_destination, borrow_destination, &mut Self, $($rest)*);
    };
    (
        @ $public:ident, $sealed:ident, $into:ident, $borrow:ident, $borrowed:ty,
        |$this:ident| $operand:expr; $([$($generics:tt)*] $type:ty),* $(,)?
    ) => {$(
        impl<$($generics)*> $public<T> for $type {}

        impl<$($generics)*> $sealed<T> for $type {
            #[inline]
            fn $borrow(self: $borrowed) -> Operand<'_> {
                let $this = self;
                $operand
            }

            #[inline]
            fn $into<'a>(self) -> Operand<'a>
            where
                Self: 'a,
            {
                #[allow(unused_mut)]
                let mut $this = self;
                $operand
            }
        }
    )*};
}
pub(crate) use operands;

operands! {
    Source,
    |slice| Operand::flat::<T>(Memory::Host, slice.as_ptr().expose_provenance() as u64, slice.len());
    [T: Pod] &[T], [T: Pod] &Vec<T>, [T: Pod, const N: usize] &[T; N], [T: Pod] &Box<[T]>,
    [T: Pod] &PinnedRead<'_, T>, [T: Pod] &PinnedWrite<'_, T>,
}
operands! {
    Destination,
    |slice| Operand::flat::<T>(Memory::Host, slice.as_mut_ptr().expose_provenance() as u64, slice.len());
    [T: Pod] &mut [T], [T: Pod] &mut Vec<T>, [T: Pod, const N: usize] &mut [T; N], [T: Pod] &mut Box<[T]>,
    [T: Pod] &mut PinnedWrite<'_, T>,
}
macro_rules! side {
    (Read $form:ident $generics:tt $type:ty) => { operands!(Source, |this| this.operand(); $generics $type); };
    (Write $form:ident $generics:tt $type:ty) => { operands!(Destination, |this| this.operand(); $generics $type); };
    (Both $($rest:tt)*) => { side!(Read $($rest)*); side!(Write $($rest)*); };
}
super::for_each_operand!(side);
super::for_each_operand!(side owner array [T: Texel, const N: usize] Array<T, N>);
super::for_each_operand!(side shared array [T: Texel, const N: usize] ArrayRegion<'_, T, N>);
super::for_each_operand!(side mutable array [T: Texel, const N: usize] ArrayRegionMut<'_, T, N>);
operands!(Source, |this| this.operand(); [T, const WRITES: bool] AnyOperand<'_, T, WRITES>);
operands!(Destination, |this| this.operand(); [T] AnyOperand<'_, T, true>);
