//! The arguments of a launch.

use crate::memory::Operand;
use crate::order::{Claim, Mode};
use crate::{
    ContextRegion, ContextRegionMut, DeviceBuffer, PinnedBuffer, PitchedBuffer, Result, Surface,
    Texture, View, ViewCell, ViewMut,
};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::ffi::c_void;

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
/// A view arrives by value, as the struct below. With the feature `nvrtc`, `#include <cuda_safe.cuh>`
/// declares it. For nvcc, that file is in this crate's `include` folder.
///
/// ```cpp
#[doc = include_str!("../../include/cuda_safe.cuh")]
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "pass a `Pod` value, or a borrow, region or view of GPU or pinned memory; upload host data first"
)]
pub trait KernelArg: sealed::Arg {}

/// All arguments of a kernel: a tuple of up to 16 [`KernelArg`]s, or `&[&dyn KernelArg]` for a list
/// that is longer or only known at run time.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    note = "pass a tuple, with a comma after a single argument: `(&mut buffer,)`"
)]
pub trait KernelArgs: sealed::Args {}

mod sealed {
    use super::{Claims, Result, Value};
    use std::ffi::c_void;

    pub trait Arg {
        fn value(&self) -> Value<'_>;
        fn claims<'a>(&'a self, add: &mut Claims<'_, 'a>) -> Result<()>;
    }

    pub trait Args {
        /// Calls `launch` with a pointer to each value, and the size of each.
        fn with_values<R>(&self, launch: impl FnOnce(&mut [*mut c_void], &[usize]) -> R) -> R;
        fn claims<'a>(&'a self, add: &mut Claims<'_, 'a>) -> Result<()>;
    }
}

/// Receives accesses, each with the index of its argument.
pub struct Claims<'f, 'a> {
    index: usize,
    add: &'f mut dyn FnMut(usize, Claim<'a>),
}

impl<'f, 'a> Claims<'f, 'a> {
    #[inline(always)]
    pub(super) fn new(add: &'f mut dyn FnMut(usize, Claim<'a>)) -> Self {
        Self { index: 0, add }
    }

    #[inline(always)]
    fn add(&mut self, claim: Claim<'a>) {
        (self.add)(self.index, claim);
    }

    #[inline(always)]
    fn of(&mut self, argument: &'a (impl sealed::Arg + ?Sized)) -> Result<()> {
        argument.claims(self).map(|()| self.index += 1)
    }
}

/// What the driver copies into a parameter.
pub enum Value<'a> {
    /// The caller's own argument.
    Borrowed(&'a [u8]),
    /// An address or a handle.
    Word(u64),
    /// The fields of a view. Up to 7 axes need no heap.
    Fields(SmallVec<[u64; 15]>),
}

impl Value<'_> {
    #[inline]
    fn view<const N: usize>(operand: Operand<'_>, shape: [usize; N], strides: [usize; N]) -> Self {
        let mut fields = SmallVec::from_slice(&[operand.for_kernel()]);
        fields.extend_from_slice(&shape.map(|len| len as u64));
        fields.extend_from_slice(&strides.map(|stride| stride as u64));
        Self::Fields(fields)
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Word(word) => bytemuck::bytes_of(word),
            Self::Fields(fields) => bytemuck::cast_slice(fields),
        }
    }

    /// The driver only reads through it.
    #[inline(always)]
    fn pointer(&self) -> *mut c_void {
        self.bytes().as_ptr().cast_mut().cast()
    }
}

impl<T: Pod> KernelArg for T {}

impl<T: Pod> sealed::Arg for T {
    #[inline(always)]
    fn value(&self) -> Value<'_> {
        Value::Borrowed(bytemuck::bytes_of(self))
    }

    #[inline(always)]
    fn claims<'a>(&'a self, _: &mut Claims<'_, 'a>) -> Result<()> {
        Ok(())
    }
}

macro_rules! arguments {
    (|$this:ident| $value:expr; |$to:ident, $mode:ident| $claims:expr; $($access:ident: [$($generics:tt)*] $type:ty),* $(,)?) => {$(
        impl<$($generics)*> KernelArg for $type {}

        impl<$($generics)*> sealed::Arg for $type {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let $this = self;
                $value
            }

            #[inline(always)]
            fn claims<'a>(&'a self, $to: &mut Claims<'_, 'a>) -> Result<()> {
                let ($this, $mode) = (self, Mode::$access);
                $claims
            }
        }
    )*};
}

arguments! {
    |flat| Value::Word(flat.operand().for_kernel());
    |to, mode| flat.operand().claim_for_gpu(mode, #[inline(always)] |claim| to.add(claim));
    Read: [T: Pod] &DeviceBuffer<T>, Write: [T: Pod] &mut DeviceBuffer<T>,
    Read: [T: Pod] &PinnedBuffer<T>, Write: [T: Pod] &mut PinnedBuffer<T>,
    Read: [T: Pod] ContextRegion<'_, T>, Write: [T: Pod] ContextRegionMut<'_, T>,
    Read: [T: Pod] &ContextRegionMut<'_, T>, Write: [T: Pod] &mut ContextRegionMut<'_, T>,
}
arguments! {
    |view| Value::view(view.operand(), view.shape(), view.strides());
    |to, mode| view.operand().claim_for_gpu(mode, |claim| to.add(claim));
    Read: [T: Pod, const N: usize] View<'_, T, N>, Write: [T: Pod, const N: usize] ViewMut<'_, T, N>,
    Read: [T: Pod, const N: usize] &ViewMut<'_, T, N>, Write: [T: Pod, const N: usize] &mut ViewMut<'_, T, N>,
    Write: [T: Pod, const N: usize] ViewCell<'_, T, N>,
}
arguments! {
    |pitched| Value::view(pitched.operand(), pitched.shape(), pitched.view().strides());
    |to, mode| pitched.operand().claim_for_gpu(mode, |claim| to.add(claim));
    Read: [T: Pod, const N: usize] &PitchedBuffer<T, N>, Write: [T: Pod, const N: usize] &mut PitchedBuffer<T, N>,
}
arguments! {
    |object| Value::Word(object.as_raw());
    |to, mode| {
        object.accesses(mode).into_iter().for_each(|claim| to.add(claim));
        Ok(())
    };
    Read: [] &Texture, Read: [] &Surface, Write: [] &mut Surface,
}

impl KernelArgs for &[&dyn KernelArg] {}

impl sealed::Args for &[&dyn KernelArg] {
    fn with_values<R>(&self, launch: impl FnOnce(&mut [*mut c_void], &[usize]) -> R) -> R {
        let values: Vec<_> = self
            .iter()
            .map(|&argument| sealed::Arg::value(argument))
            .collect();
        let (mut pointers, sizes): (Vec<_>, Vec<_>) = values
            .iter()
            .map(|value| (value.pointer(), value.bytes().len()))
            .unzip();
        launch(&mut pointers, &sizes)
    }

    fn claims<'a>(&'a self, to: &mut Claims<'_, 'a>) -> Result<()> {
        self.iter().try_for_each(|&argument| to.of(argument))
    }
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: KernelArg),*> KernelArgs for ($($name,)*) {}

        impl<$($name: KernelArg),*> sealed::Args for ($($name,)*) {
            #[inline(always)]
            fn with_values<R>(&self, launch: impl FnOnce(&mut [*mut c_void], &[usize]) -> R) -> R {
                let _values = ($(sealed::Arg::value(&self.$index),)*);
                launch(&mut [$(_values.$index.pointer()),*], &[$(_values.$index.bytes().len()),*])
            }

            #[inline(always)]
            fn claims<'a>(&'a self, _to: &mut Claims<'_, 'a>) -> Result<()> {
                $(_to.of(&self.$index)?;)*
                Ok(())
            }
        }
    };
}
tuple!();
crate::tuples::for_each_tuple!(tuple);
