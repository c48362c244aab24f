//! The arguments of a launch.

use crate::memory::Operand;
use crate::order::{Claim, Mode, Proof};
use crate::{Context, Result, Surface, Texture};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::ffi::c_void;

/// One argument of a kernel. A shared borrow counts as a read, and a mutable one as a write.
///
/// | Argument | Parameter |
/// |---|---|
/// | any [`Pod`] value: a number, an array, a `#[repr(C)]` struct | the same type |
/// | `&` or `&mut` a [`DeviceBuffer`](crate::DeviceBuffer) or [`PinnedBuffer`](crate::PinnedBuffer); a [`ContextRegion`](crate::ContextRegion) or [`ContextRegionMut`](crate::ContextRegionMut) | `const T*` or `T*` |
/// | a [`View`](crate::View), [`ViewMut`](crate::ViewMut) or [`ViewCell`](crate::ViewCell); `&` or `&mut` a [`PitchedBuffer`](crate::PitchedBuffer) | `View<const T, N>` or `View<T, N>` |
/// | `&`[`Texture`] | `cudaTextureObject_t` |
/// | `&` or `&mut` a [`Surface`] | `cudaSurfaceObject_t` |
///
/// A region or a view can also be passed as `&`, for reading, and a mutable one as `&mut`.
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
///
/// Such a list borrows its members shared, so a launch with it fails with
/// [`Error::HostGuard`](crate::Error::HostGuard) if it would write pinned memory that the host is reading.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    note = "pass a tuple, with a comma after a single argument: `(&mut buffer,)`"
)]
pub trait KernelArgs: sealed::Args {}

mod sealed {
    use super::{Claims, Proof, Result, Value};
    use std::ffi::c_void;

    pub trait Arg {
        fn value(&self) -> Value<'_>;
        fn claims<'a>(&'a self, add: &mut Claims<'a>) -> Result<()>;
    }

    pub trait Args {
        const PROOF: Proof;
        /// Calls `launch` with a pointer to each value, and the size of each.
        fn with_values<R>(&self, launch: impl FnOnce(&mut [*mut c_void], &[usize]) -> R) -> R;
        fn claims<'a>(&'a self, add: &mut Claims<'a>) -> Result<()>;
    }
}

/// Collects the accesses of a launch in `context`.
pub struct Claims<'a> {
    context: &'a Context,
    index: usize,
    /// Enough for the largest tuple of arguments, and the module.
    pub(super) list: SmallVec<[Claim<'a>; 33]>,
    /// The first argument that is out of the kernel's reach, and its context.
    pub(super) unreachable: Option<(usize, &'a Context)>,
}

impl<'a> Claims<'a> {
    #[inline(always)]
    pub(super) fn new(context: &'a Context) -> Self {
        Self {
            context,
            index: 0,
            list: SmallVec::new(),
            unreachable: None,
        }
    }

    #[inline(always)]
    fn add(&mut self, claim: Claim<'a>) {
        if !claim.resource.is_reachable_from(self.context) {
            self.unreachable
                .get_or_insert((self.index, &claim.resource.context));
        }
        self.list.push(claim);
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
    fn claims<'a>(&'a self, _: &mut Claims<'a>) -> Result<()> {
        Ok(())
    }
}

macro_rules! argument {
    (Both $($rest:tt)*) => { argument!(Write $($rest)*); };
    ($mode:ident flat $($rest:tt)*) => {
        argument!(@ |flat| Value::Word(flat.operand().for_kernel()), $mode $($rest)*);
    };
    ($mode:ident view $($rest:tt)*) => {
        argument!(@ |view| Value::view(view.operand(), view.shape(), view.strides()), $mode $($rest)*);
    };
    (@ |$this:ident| $value:expr, $mode:ident [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> KernelArg for $type {}

        impl<$($generics)*> sealed::Arg for $type {
            #[inline(always)]
            fn value(&self) -> Value<'_> {
                let $this = self;
                $value
            }

            #[inline(always)]
            fn claims<'a>(&'a self, to: &mut Claims<'a>) -> Result<()> {
                self.operand().claim_for_gpu(Mode::$mode, #[inline(always)] |claim| to.add(claim))
            }
        }
    };
}
crate::memory::for_each_operand!(argument);

macro_rules! objects {
    ($($mode:ident $type:ty),*) => {$(
        impl KernelArg for $type {}

        impl sealed::Arg for $type {
            fn value(&self) -> Value<'_> {
                Value::Word(self.as_raw())
            }

            fn claims<'a>(&'a self, to: &mut Claims<'a>) -> Result<()> {
                self.accesses(Mode::$mode).into_iter().for_each(|claim| to.add(claim));
                Ok(())
            }
        }
    )*};
}
objects!(Read &Texture, Read &Surface, Write &mut Surface);

impl KernelArgs for &[&dyn KernelArg] {}

impl sealed::Args for &[&dyn KernelArg] {
    const PROOF: Proof = Proof::SharedBorrows;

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

    fn claims<'a>(&'a self, to: &mut Claims<'a>) -> Result<()> {
        self.iter().try_for_each(|&argument| to.of(argument))
    }
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: KernelArg),*> KernelArgs for ($($name,)*) {}

        impl<$($name: KernelArg),*> sealed::Args for ($($name,)*) {
            const PROOF: Proof = Proof::Borrows;

            #[inline(always)]
            fn with_values<R>(&self, launch: impl FnOnce(&mut [*mut c_void], &[usize]) -> R) -> R {
                let _values = ($(sealed::Arg::value(&self.$index),)*);
                launch(&mut [$(_values.$index.pointer()),*], &[$(_values.$index.bytes().len()),*])
            }

            #[inline(always)]
            fn claims<'a>(&'a self, _to: &mut Claims<'a>) -> Result<()> {
                $(_to.of(&self.$index)?;)*
                Ok(())
            }
        }
    };
}
tuple!();
crate::tuples::for_each_tuple!(tuple);
