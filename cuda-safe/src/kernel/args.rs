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

/// Copies of the arguments' values, and their accesses. What a tuple can hold, in up to the 4 KiB
/// that every GPU takes, needs no heap.
pub struct Bound<'a> {
    /// Each value starts at a word of its own, which aligns it for the driver.
    words: SmallVec<[u128; 256 + 16]>,
    /// The first word and the size in bytes of each value.
    pub(super) values: SmallVec<[(usize, usize); 16]>,
    pub(super) claims: SmallVec<[Claim<'a>; 36]>,
    /// The argument that each claim is for.
    pub(super) owners: SmallVec<[usize; 36]>,
}

impl<'a> Bound<'a> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            words: SmallVec::new(),
            values: SmallVec::new(),
            claims: SmallVec::new(),
            owners: SmallVec::new(),
        }
    }

    #[inline]
    pub(super) fn pointers(&mut self) -> impl Iterator<Item = *mut std::ffi::c_void> {
        let words = self.words.as_mut_ptr();
        self.values
            .iter()
            .map(move |&(first, _)| words.wrapping_add(first).cast())
    }

    #[inline]
    fn value(&mut self, bytes: &[u8]) {
        self.values.push((self.words.len(), bytes.len()));
        for part in bytes.chunks(16) {
            let mut word = [0; 16];
            word[..part.len()].copy_from_slice(part);
            self.words.push(u128::from_ne_bytes(word));
        }
    }

    #[inline]
    fn claim(&mut self, claim: Claim<'a>) {
        self.owners.push(self.values.len());
        self.claims.push(claim);
    }

    #[inline]
    fn address(&mut self, operand: Operand<'a>, mode: Mode) -> Result<u64> {
        let (claim, address) = operand.for_gpu(mode)?;
        claim.into_iter().for_each(|claim| self.claim(claim));
        Ok(address)
    }

    #[inline]
    fn view<const N: usize>(&mut self, address: u64, shape: [usize; N], strides: [usize; N]) {
        let numbers = shape.into_iter().chain(strides).map(|number| number as u64);
        let fields: SmallVec<[u64; 17]> = [address].into_iter().chain(numbers).collect();
        self.value(bytemuck::cast_slice(&fields));
    }
}

impl<T: Pod> KernelArg for T {}

impl<T: Pod> sealed::Arg for T {
    #[inline]
    fn bind<'a>(&'a self, bound: &mut Bound<'a>) -> Result<()> {
        bound.value(bytemuck::bytes_of(self));
        Ok(())
    }
}

macro_rules! arguments {
    (|$this:ident, $bound:ident, $mode:ident| $bind:block $($access:ident: [$($generics:tt)*] $type:ty),* $(,)?) => {$(
        impl<$($generics)*> KernelArg for $type {}

        impl<$($generics)*> sealed::Arg for $type {
            #[inline]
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
        bound.value(&address.to_ne_bytes());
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
        object.claims(mode).into_iter().for_each(|claim| bound.claim(claim));
        bound.value(&object.as_raw().to_ne_bytes());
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
            #[inline]
            fn bind<'a>(&'a self, _bound: &mut Bound<'a>) -> Result<()> {
                $(sealed::Arg::bind(&self.$index, _bound)?;)*
                Ok(())
            }
        }
    };
}
tuple!();
crate::tuples::for_each_tuple!(tuple);
