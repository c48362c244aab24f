//! What can be lent to cudarc's libraries.

use crate::link::Link;
use crate::{Slice, SliceMut};
use cuda_safe::{
    ContextRegion, ContextRegionMut, DeviceBuffer, GrowableBuffer, Lend, PinnedBuffer, Pod,
    SharedBuffer,
};

/// Memory that a [`Bridge`](crate::Bridge) can lend.
///
/// | Lent | Counts as | The library gets |
/// |---|---|---|
/// | `&` a buffer or a mutable region; a region | a read | a [`Slice`] |
/// | `&mut` a buffer; a mutable region | a write | a [`SliceMut`] |
/// | an `Option` of one of these | the same, or nothing | an `Option` |
/// | a tuple or a `Vec` of all these | each | a tuple or a `Vec` |
///
/// cudarc takes a slice for elements in a row, so there are no views. For a part of a matrix, lend the region that spans it.
pub trait Memory: Lend {
    /// What the library gets.
    type Slices<'a>;

    /// The number of elements in each slice.
    #[doc(hidden)]
    type Lens;

    #[doc(hidden)]
    fn lens(&self) -> Self::Lens;

    /// Other crates cannot name a `Link`, which seals the trait.
    #[doc(hidden)]
    fn slices<'a>(raw: &Self::Raw, lens: &Self::Lens, link: &'a Link<'a>) -> Self::Slices<'a>;
}

macro_rules! flat {
    ($slice:ident: $($type:ty),*) => {$(
        impl<T: Pod> Memory for $type {
            type Slices<'a> = $slice<'a, T>;
            type Lens = usize;

            #[inline]
            fn lens(&self) -> usize {
                self.len()
            }

            #[inline]
            fn slices<'a>(&first: &Self::Raw, &len: &usize, link: &'a Link<'a>) -> $slice<'a, T> {
                $slice { first, len, link }
            }
        }
    )*};
}

flat!(
    Slice: &DeviceBuffer<T>, &SharedBuffer<T>, &GrowableBuffer<T>, &PinnedBuffer<T>,
    ContextRegion<'_, T>, &ContextRegion<'_, T>, &ContextRegionMut<'_, T>
);
flat!(
    SliceMut: &mut DeviceBuffer<T>, &mut SharedBuffer<T>, &mut GrowableBuffer<T>, &mut PinnedBuffer<T>,
    ContextRegionMut<'_, T>, &mut ContextRegionMut<'_, T>
);

impl<M: Memory> Memory for Option<M>
where
    Self: Lend<Raw = M::Raw>,
{
    type Slices<'a> = Option<M::Slices<'a>>;
    type Lens = Option<M::Lens>;

    #[inline]
    fn lens(&self) -> Self::Lens {
        self.as_ref().map(M::lens)
    }

    #[inline]
    fn slices<'a>(raw: &Self::Raw, lens: &Self::Lens, link: &'a Link<'a>) -> Self::Slices<'a> {
        lens.as_ref().map(|lens| M::slices(raw, lens, link))
    }
}

impl<M: Memory> Memory for Vec<M> {
    type Slices<'a> = Vec<M::Slices<'a>>;
    type Lens = Vec<M::Lens>;

    fn lens(&self) -> Self::Lens {
        self.iter().map(M::lens).collect()
    }

    fn slices<'a>(raw: &Self::Raw, lens: &Self::Lens, link: &'a Link<'a>) -> Self::Slices<'a> {
        let both = raw.iter().zip(lens);
        both.map(|(raw, lens)| M::slices(raw, lens, link)).collect()
    }
}

/// Implements the trait for tuples of the first member, the first two, and so on.
macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($name:ident $index:tt)*] $next:ident $at:tt $($rest:tt)*) => {
        tuples!(@ $($name $index)* $next $at);
        tuples!([$($name $index)* $next $at] $($rest)*);
    };
    (@ $($name:ident $index:tt)*) => {
        impl<$($name: Memory),*> Memory for ($($name,)*) {
            type Slices<'a> = ($($name::Slices<'a>,)*);
            type Lens = ($($name::Lens,)*);

            #[inline]
            fn lens(&self) -> Self::Lens {
                ($(self.$index.lens(),)*)
            }

            #[inline]
            fn slices<'a>(raw: &Self::Raw, lens: &Self::Lens, link: &'a Link<'a>) -> Self::Slices<'a> {
                ($($name::slices(&raw.$index, &lens.$index, link),)*)
            }
        }
    };
}
tuples!([] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
