//! What can be a side of a copy, with its type erased.

use super::{Array, ArrayRegion, ArrayRegionMut, Level, PinnedRead, PinnedWrite, Texel};
#[cfg(doc)]
use super::{
    ContextRegion, ContextRegionMut, DeviceBuffer, DynView, PinnedBuffer, PitchedBuffer,
    SharedBuffer, View, ViewCell, ViewMut,
};
use crate::layout::{Footprint, element_size};
use crate::order::{Claim, Mode, Resource, Storage};
use crate::{Context, Describe, KernelArg, Lend};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::marker::PhantomData;
use std::sync::Arc;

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
        Borrowed::<T, false>(self.borrow_source(), PhantomData)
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
        Borrowed::<T, true>(self.borrow_destination(), PhantomData)
    }
}

/// A source or a destination of any kind.
pub(crate) struct Borrowed<'a, T, const WRITES: bool>(Operand<'a>, PhantomData<fn() -> T>);

impl<'a, T, const WRITES: bool> Borrowed<'a, T, WRITES> {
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

#[derive(Clone, Copy)]
pub(crate) enum Memory<'a> {
    /// A borrowed slice, which nothing may use after the call.
    Host,
    /// Device or pinned memory.
    Linear(&'a Arc<Resource>),
    Array(&'a Level),
}

impl<'a> Memory<'a> {
    #[inline]
    pub(crate) fn resource(self) -> Option<&'a Arc<Resource>> {
        match self {
            Self::Host => None,
            Self::Linear(resource) => Some(resource),
            Self::Array(level) => Some(&level.resource),
        }
    }

    /// Returns the context, unless the memory is on the host.
    #[inline]
    pub(crate) fn gpu_context(self) -> Option<&'a Context> {
        let on_gpu =
            |resource: &&Arc<Resource>| !matches!(resource.storage, Storage::Pinned { .. });
        self.resource()
            .filter(on_gpu)
            .map(|resource| &resource.context)
    }

    /// Returns `address` as a kernel must be given it.
    #[inline]
    pub(crate) fn for_kernel(self, address: u64) -> u64 {
        match self.resource().map(|resource| resource.storage) {
            Some(Storage::Pinned { shift }) => address.wrapping_add(shift),
            _ => address,
        }
    }

    /// Returns which addresses this memory's can be compared with: real ones, or one array's.
    #[inline]
    pub(crate) fn space(self) -> usize {
        match self {
            Self::Array(level) => Arc::as_ptr(&level.resource).addr(),
            Self::Host | Self::Linear(_) => 0,
        }
    }

    #[inline(always)]
    pub(crate) fn claim(
        self,
        mode: Mode,
        footprint: impl FnOnce() -> Footprint,
    ) -> Option<Claim<'a>> {
        self.resource().map(|resource| Claim {
            resource,
            mode,
            footprint: footprint(),
        })
    }
}

#[derive(Clone)]
pub(crate) enum Dims {
    /// So many elements in a row.
    Flat(usize),
    /// Each axis's length, and its stride in bytes.
    Shaped(SmallVec<[(usize, isize); 4]>),
}

impl Dims {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Flat(len) => *len,
            Self::Shaped(axes) => axes
                .iter()
                .fold(1, |count, axis| count.saturating_mul(axis.0)),
        }
    }
}

/// Elements that lie within their memory and are borrowed for `'a`. A host slice that is a
/// [`Destination`] is borrowed exclusively.
#[derive(Clone)]
pub struct Operand<'a> {
    pub(crate) memory: Memory<'a>,
    pub(crate) address: u64,
    pub(crate) element: usize,
    pub(crate) dims: Dims,
    /// It is a whole growable buffer.
    pub(crate) can_grow: bool,
}

impl<'a> Operand<'a> {
    #[inline]
    pub(crate) fn flat<T>(memory: Memory<'a>, address: u64, len: usize) -> Self {
        Self {
            memory,
            address,
            element: element_size::<T>(),
            dims: Dims::Flat(len),
            can_grow: false,
        }
    }

    /// `axes` are lengths, and strides in elements.
    #[inline(always)]
    pub(super) fn shaped<T>(memory: Memory<'a>, address: u64, axes: &mut [(usize, isize)]) -> Self {
        let element = element_size::<T>();
        // The stride of an axis that is never stepped along may be anything.
        axes.iter_mut()
            .for_each(|axis| axis.1 = axis.1.wrapping_mul(element as isize));
        Self {
            memory,
            address,
            element,
            dims: Dims::Shaped(SmallVec::from_slice(axes)),
            can_grow: false,
        }
    }

    /// Returns each axis's length, and its stride in bytes. A flat operand's is put in `place`.
    #[inline(always)]
    pub(crate) fn axes<'s>(&'s self, place: &'s mut (usize, isize)) -> &'s [(usize, isize)] {
        match &self.dims {
            Dims::Flat(len) => {
                *place = (*len, self.element as isize);
                std::slice::from_ref(place)
            }
            Dims::Shaped(axes) => axes,
        }
    }

    /// Returns the address of the first element, as GPU code must be given it.
    #[inline(always)]
    pub(crate) fn for_kernel(&self) -> u64 {
        self.memory.for_kernel(self.address)
    }

    /// Returns the access to the elements that it may gain, for code that is given its address.
    #[inline(always)]
    pub(crate) fn growth(&self, mode: Mode) -> Option<Claim<'a>> {
        let resource = self.memory.resource().filter(|_| self.can_grow)?;
        let end = self.address + (self.dims.len() * self.element) as u64;
        Some(Claim::growth(resource, mode, end))
    }

    /// Returns the access, unless there is no element or the memory is not tracked.
    #[inline(always)]
    pub(crate) fn claim(&self, mode: Mode) -> Option<Claim<'a>> {
        if self.dims.len() == 0 {
            return None;
        }
        self.memory.claim(mode, || match &self.dims {
            Dims::Flat(len) => {
                Footprint::range(self.address..self.address + (len * self.element) as u64)
            }
            Dims::Shaped(axes) => {
                Footprint::new(self.address, self.element, axes.iter().rev().copied())
            }
        })
    }
}

/// Implements `Source` or `Destination` for each type, by an expression that gives its operand.
macro_rules! operands {
    (Source, $($rest:tt)*) => {
        $crate::memory::operand::operands!(@ Source, Read, into_source, borrow_source, &Self, $($rest)*);
    };
    (Destination, $($rest:tt)*) => {
        $crate::memory::operand::operands!(@ Destination, Write, into_destination, borrow_destination, &mut Self, $($rest)*);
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
pub(super) use operands;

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
operands!(Source, |this| this.operand(); [T, const WRITES: bool] Borrowed<'_, T, WRITES>);
operands!(Destination, |this| this.operand(); [T] Borrowed<'_, T, true>);
