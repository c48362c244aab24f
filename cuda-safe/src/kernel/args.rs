//! The arguments of a launch.

use crate::memory::Operand;
use crate::order::{Claim, Mode};
use crate::{
    ContextRegion, ContextRegionMut, DeviceBuffer, PinnedBuffer, PitchedBuffer, Result, Surface,
    Texture, View, ViewCell, ViewMut,
};
use bytemuck::Pod;
use smallvec::SmallVec;

/// One argument of a kernel. A shared borrow counts as a read, and a mutable one as a write.
///
/// | Argument | Parameter |
/// |---|---|
/// | any [`Pod`] value: a number, an array, a `#[repr(C)]` struct | the same type |
/// | `&` or `&mut` a [`DeviceBuffer`] or [`PinnedBuffer`]; a [`ContextRegion`] or [`ContextRegionMut`] | `const T*` or `T*` |
/// | a [`View`], [`ViewMut`] or [`ViewCell`]; `&` or `&mut` a [`PitchedBuffer`] | `View<const T, N>` or `View<T, N>` |
/// | `&`[`Texture`] | `cudaTextureObject_t` |
/// | `&` or `&mut` a [`Surface`] | `cudaSurfaceObject_t` |
///
/// A view arrives by value, as this struct. Its axes are in the order of the Rust shape, and its
/// strides count elements.
///
/// ```cpp
/// template <typename T, int N>
/// struct View {
///     T* data;
///     unsigned long long shape[N];
///     long long strides[N];
/// };
/// ```
pub trait KernelArg: sealed::Arg {}

/// All arguments of a kernel: a tuple of up to 16 [`KernelArg`]s, or `&[&dyn KernelArg]` for a list
/// that is longer or only known at run time.
pub trait KernelArgs: sealed::Args {}

mod sealed {
    use super::{Bound, Result};

    pub trait Arg {
        fn bind<'a>(&'a self, bound: &mut Bound<'a>) -> Result<()>;
    }

    pub trait Args {
        fn bind<'a>(&'a self, bound: &mut Bound<'a>) -> Result<()>;
    }
}

/// Where the driver finds an argument's value.
enum Slot<'a> {
    /// In the caller's own argument.
    Borrowed(&'a [u8]),
    /// An address or a handle.
    Word(u64),
    /// The fields of a view, in `Bound::fields`.
    Fields(std::ops::Range<usize>),
}

/// The arguments' values and their accesses. Those of a tuple, with views of up to 7 axes, need no heap.
pub struct Bound<'a> {
    /// Each with the number of claims up to and including its own.
    slots: SmallVec<[(Slot<'a>, usize); 16]>,
    fields: SmallVec<[u64; 16 * 15]>,
    pub(super) claims: SmallVec<[Claim<'a>; 33]>,
}

impl<'a> Bound<'a> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            slots: SmallVec::new(),
            fields: SmallVec::new(),
            claims: SmallVec::new(),
        }
    }

    /// Returns the bytes of each argument, aligned for its type.
    #[inline(always)]
    pub(super) fn values(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.slots.iter().map(|(slot, _)| match slot {
            Slot::Borrowed(bytes) => *bytes,
            Slot::Word(word) => bytemuck::bytes_of(word),
            Slot::Fields(range) => bytemuck::cast_slice(&self.fields[range.clone()]),
        })
    }

    /// Returns the index of the argument that made a claim.
    pub(super) fn owner_of(&self, claim: usize) -> usize {
        self.slots.partition_point(|&(_, claims)| claims <= claim)
    }

    #[inline(always)]
    fn push(&mut self, slot: Slot<'a>) {
        self.slots.push((slot, self.claims.len()));
    }

    #[inline(always)]
    fn address(&mut self, operand: Operand<'a>, mode: Mode) -> Result<u64> {
        operand.for_gpu(mode, |claim| self.claims.push(claim))
    }

    #[inline]
    fn view<const N: usize>(&mut self, address: u64, shape: [usize; N], strides: [usize; N]) {
        let first = self.fields.len();
        self.fields.push(address);
        self.fields.extend_from_slice(&shape.map(|len| len as u64));
        self.fields
            .extend_from_slice(&strides.map(|stride| stride as u64));
        self.push(Slot::Fields(first..self.fields.len()));
    }
}

impl<T: Pod> KernelArg for T {}

impl<T: Pod> sealed::Arg for T {
    #[inline(always)]
    fn bind<'a>(&'a self, bound: &mut Bound<'a>) -> Result<()> {
        bound.push(Slot::Borrowed(bytemuck::bytes_of(self)));
        Ok(())
    }
}

macro_rules! arguments {
    (|$this:ident, $bound:ident, $mode:ident| $bind:block $($access:ident: [$($generics:tt)*] $type:ty),* $(,)?) => {$(
        impl<$($generics)*> KernelArg for $type {}

        impl<$($generics)*> sealed::Arg for $type {
            #[inline(always)]
            fn bind<'a>(&'a self, $bound: &mut Bound<'a>) -> Result<()> {
                let ($this, $mode) = (self, Mode::$access);
                $bind
                Ok(())
            }
        }
    )*};
}

arguments! {
    |flat, bound, mode| {
        let address = bound.address(flat.operand(), mode)?;
        bound.push(Slot::Word(address));
    }
    Read: [T: Pod] &DeviceBuffer<T>, Write: [T: Pod] &mut DeviceBuffer<T>,
    Read: [T: Pod] &PinnedBuffer<T>, Write: [T: Pod] &mut PinnedBuffer<T>,
    Read: [T: Pod] ContextRegion<'_, T>, Write: [T: Pod] ContextRegionMut<'_, T>,
    Read: [T: Pod] &ContextRegionMut<'_, T>, Write: [T: Pod] &mut ContextRegionMut<'_, T>,
}
arguments! {
    |view, bound, mode| {
        let address = bound.address(view.operand(), mode)?;
        bound.view(address, view.shape(), view.strides());
    }
    Read: [T: Pod, const N: usize] View<'_, T, N>, Write: [T: Pod, const N: usize] ViewMut<'_, T, N>,
    Read: [T: Pod, const N: usize] &ViewMut<'_, T, N>, Write: [T: Pod, const N: usize] &mut ViewMut<'_, T, N>,
    Write: [T: Pod, const N: usize] ViewCell<'_, T, N>,
}
arguments! {
    |pitched, bound, mode| {
        let address = bound.address(pitched.operand(), mode)?;
        bound.view(address, pitched.shape(), pitched.view().strides());
    }
    Read: [T: Pod, const N: usize] &PitchedBuffer<T, N>, Write: [T: Pod, const N: usize] &mut PitchedBuffer<T, N>,
}
arguments! {
    |object, bound, mode| {
        bound.claims.extend(object.claims(mode));
        bound.push(Slot::Word(object.as_raw()));
    }
    Read: [] &Texture, Read: [] &Surface, Write: [] &mut Surface,
}

impl KernelArgs for &[&dyn KernelArg] {}

impl sealed::Args for &[&dyn KernelArg] {
    fn bind<'a>(&'a self, bound: &mut Bound<'a>) -> Result<()> {
        self.iter()
            .try_for_each(|argument| sealed::Arg::bind(*argument, bound))
    }
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: KernelArg),*> KernelArgs for ($($name,)*) {}

        impl<$($name: KernelArg),*> sealed::Args for ($($name,)*) {
            #[inline(always)]
            fn bind<'a>(&'a self, _bound: &mut Bound<'a>) -> Result<()> {
                $(sealed::Arg::bind(&self.$index, _bound)?;)*
                Ok(())
            }
        }
    };
}
tuple!();
crate::tuples::for_each_tuple!(tuple);
