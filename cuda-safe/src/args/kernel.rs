//! The arguments of a launch.

use super::{AnyOperand, Whole};
use crate::order::{Claim, Mode};
use crate::view::{Memory, Operand};
use crate::{ArgList, Describe, Error, Fields, Partial, Surface, Texture};
use bytemuck::Pod;
use cuda_safe_compile::code::Given;
use smallvec::SmallVec;
use std::cell::Cell;
use std::mem::ManuallyDrop;

/// One argument of a kernel. A mutable borrow counts as a write, and a shared one as a read unless the kernel is seen
/// to write it.
///
/// | Argument | Parameter |
/// |---|---|
/// | any [`Pod`] value: a number, an array, a `#[repr(C)]` struct | the same type |
/// | `&` or `&mut` a [`DeviceBuffer`](crate::DeviceBuffer), [`PinnedBuffer`](crate::PinnedBuffer) or [`SharedBuffer`](crate::SharedBuffer); a [`ContextRegion`](crate::ContextRegion) or [`ContextRegionMut`](crate::ContextRegionMut) | `const T*` or `T*` |
/// | a [`View`](crate::View), [`ViewMut`](crate::ViewMut) or [`ViewCell`](crate::ViewCell); `&` or `&mut` a [`PitchedBuffer`](crate::PitchedBuffer) | `View<const T, N>` or `View<T, N>` |
/// | a [`DynView`](crate::DynView) or [`DynViewMut`](crate::DynViewMut) of at most 8 axes | `DynView<const T>` or `DynView<T>` |
/// | `&`[`Texture`] | `cudaTextureObject_t` |
/// | `&` or `&mut` a [`Surface`] | `cudaSurfaceObject_t` |
/// | `&` or `&mut` a [`TensorMap`](crate::TensorMap) | `const __grid_constant__ CUtensorMap` |
/// | a [`Partial`], which claims only parts of its memory | that of the whole |
/// | an [`Arg`](crate::Arg) of a `bool`, an `Option`, an array or a tuple; `&` or `&mut` a type of your own | see [`Describe`] |
/// | an [`Indirect`](crate::Indirect) | none |
///
/// A region or a view can also be passed as `&`, for reading, and a mutable one as `&mut`.
///
/// A view arrives by value, as a struct of `cuda_safe.cuh` that checks its indices. Our compilers always find that
/// header. For running nvcc by hand, it is in this crate's `include` folder. Its `Span` takes `Arg((&x, x.len()))`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "pass a `Pod` value, or a borrow, region or view of GPU or pinned memory; upload host data first",
    note = "wrap a `bool`, an `Option` or an array of buffers in `Arg`, and see `Describe` for your own types"
)]
pub trait KernelArg: ToArgument {}

/// All arguments of a kernel: a tuple of up to 16 [`KernelArg`]s, or for a list that is longer or only known at run
/// time, `&`[`ArgList`] or `&[&dyn KernelArg]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of kernel arguments",
    note = "pass a tuple, with a comma after a single argument: `(&mut buffer,)`"
)]
pub trait KernelArgs: sealed::Args {}

/// The private half of [`KernelArg`].
pub trait ToArgument {
    /// Returns what a launch needs to know.
    fn to_argument(&self) -> Argument<'_>;
}

mod sealed {
    use super::Argument;

    pub trait Args {
        fn with_described<R>(&self, then: impl FnOnce(&[Argument<'_>]) -> R) -> R;
    }
}

/// What a launch needs to know of one argument. It is built in place and then only borrowed, since
/// moving claims costs as much as ordering them. The benchmark `launch` rests on that.
pub struct Argument<'a> {
    value: Value<'a>,
    pub(crate) given: Given,
    /// The memory that it names, and the access to that if it has any element.
    pub(crate) memory: Option<Memory<'a>>,
    pub(crate) claim: Option<Claim<'a>>,
    /// A texture or a surface itself, which must outlast the launch, or what a growable buffer may gain.
    pub(crate) object: Option<Claim<'a>>,
}

impl<'a> Argument<'a> {
    #[inline(always)]
    fn plain(value: Value<'a>, given: Given) -> Self {
        Self {
            value,
            given,
            memory: None,
            claim: None,
            object: None,
        }
    }

    /// Returns a pointer, a span or a view of `words` words that names no memory.
    pub(crate) fn null(words: usize) -> Self {
        let zeros = match words {
            1 => Value::Word(0),
            _ => Value::Fields(SmallVec::from_elem(0, words)),
        };
        Self::plain(zeros, Given::bytes(8 * words))
    }

    #[inline(always)]
    fn of_memory(value: Value<'a>, given: Given, operand: Operand<'a>, mode: Mode) -> Self {
        Self {
            value,
            given: borrowed(given, mode),
            memory: Some(operand.memory),
            claim: operand.claim(mode),
            object: operand.growth(mode),
        }
    }

    #[inline(always)]
    pub(crate) fn span<T: Pod>(operand: Operand<'a>, mode: Mode) -> Self {
        let value = Value::Span([operand.for_kernel(), operand.dims.len() as u64]);
        Self::of_memory(value, Given::memory::<T>(16), operand, mode)
    }

    /// Makes a span of a described pointer.
    pub(crate) fn add_len(&mut self, len: usize) {
        if let Value::Described(described) = &mut self.value {
            described.len = Some(len);
        }
    }

    /// Returns an argument whose description has yet to run.
    #[inline(always)]
    pub fn described(value: &'a impl Describe) -> Self {
        let described = Described {
            value,
            len: None,
            fields: Fields::new(),
            failure: Cell::new(None),
        };
        Self::plain(Value::Described(described), Given::bytes(0))
    }

    /// Runs its description, if it has one. The benchmark `launch_tensors` rests on doing that only once it is in its place.
    #[inline(always)]
    fn complete(&mut self) {
        if let Value::Described(described) = &mut self.value {
            self.given = described.run();
        }
    }

    /// Returns each claim that comes from a shared borrow, with the offset of its address.
    pub(crate) fn shared(&self) -> impl Iterator<Item = (usize, &Claim<'a>)> {
        let own = self.claim.iter().chain(&self.object);
        let own = own.filter(|it| it.mode == Mode::Read).map(|it| (0, it));
        own.chain((self.as_described().into_iter()).flat_map(|it| it.fields.shared()))
    }

    /// Returns whether it claims any memory for writing.
    pub(crate) fn has_write(&self) -> bool {
        let described = (self.as_described().into_iter()).flat_map(|it| &*it.fields.claims);
        described
            .chain(&self.claim)
            .any(|it| it.mode == Mode::Write)
    }

    #[inline(always)]
    pub(crate) fn as_described(&self) -> Option<&Described<'a>> {
        match &self.value {
            Value::Described(described) => Some(described),
            _ => None,
        }
    }

    /// Returns whether the kernel has a parameter for it.
    pub(crate) fn is_parameter(&self) -> bool {
        self.as_described().is_none() || !self.bytes().is_empty()
    }

    /// Returns what the driver copies into the parameter.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        match &self.value {
            Value::Plain(bytes) => bytes,
            Value::Word(word) => bytemuck::bytes_of(word),
            Value::Span(words) => bytemuck::bytes_of(words),
            Value::Fields(fields) => bytemuck::cast_slice(fields),
            Value::Described(described) => &described.fields.bytes,
        }
    }
}

/// What the driver copies into a parameter.
#[expect(
    clippy::large_enum_variant,
    reason = "it is never moved, and a box would cost an allocation"
)]
// A tag of its own is quicker to read than one that hides in a field.
#[repr(u8)]
enum Value<'a> {
    /// The caller's own argument.
    Plain(&'a [u8]),
    /// An address or a handle.
    Word(u64),
    /// An address and a length.
    Span([u64; 2]),
    /// The fields of a view. Up to 7 axes need no heap.
    Fields(SmallVec<[u64; 15]>),
    Described(Described<'a>),
}

pub(crate) struct Described<'a> {
    value: &'a dyn Describe,
    /// What follows the pointer of a span.
    len: Option<usize>,
    pub(crate) fields: Fields<'a>,
    /// Kept for the launch to return.
    pub(crate) failure: Cell<Option<Box<Error>>>,
}

impl Described<'_> {
    #[inline(never)]
    fn run(&mut self) -> Given {
        let fields = &mut self.fields;
        if let Err(error) = fields.whole(self.value) {
            self.failure.set(Some(Box::new(error)));
        }
        let given = fields.given();
        self.len.map_or(given, |len| {
            fields.put(&(len as u64).to_ne_bytes(), 8);
            given.with_len()
        })
    }
}

impl Value<'_> {
    #[inline]
    fn view<const N: usize>(operand: Operand<'_>, shape: [usize; N], strides: [usize; N]) -> Self {
        let mut fields = SmallVec::from_slice(&[operand.for_kernel()]);
        fields.extend_from_slice(&shape.map(|len| len as u64));
        fields.extend_from_slice(&strides.map(|stride| stride as u64));
        Self::Fields(fields)
    }
}

// Or the compiler would speak of `Pod` alone, and leave the notes of `KernelArg` out.
#[diagnostic::do_not_recommend]
impl<T: Pod> KernelArg for T {}

impl<T: Pod> ToArgument for T {
    #[inline(always)]
    fn to_argument(&self) -> Argument<'_> {
        Argument::plain(Value::Plain(bytemuck::bytes_of(self)), Given::value::<T>())
    }
}

macro_rules! described {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> KernelArg for $type {}

        impl<$($generics)*> ToArgument for $type {
            #[inline(always)]
            fn to_argument(&self) -> Argument<'_> {
                Argument::described(self)
            }
        }
    };
}
described!([M: Whole] Partial<M>);
described!([T, const WRITES: bool] AnyOperand<'_, T, WRITES>);

#[inline(always)]
fn borrowed(given: Given, mode: Mode) -> Given {
    if mode == Mode::Read {
        given.shared_at(0)
    } else {
        given
    }
}

macro_rules! argument {
    (Both $($rest:tt)*) => { argument!(Write $($rest)*); };
    ($mode:ident flat $($rest:tt)*) => {
        argument!(@ |flat| Value::Word(flat.operand().for_kernel()), 8, $mode $($rest)*);
    };
    ($mode:ident view $($rest:tt)*) => {
        argument!(@ |view| Value::view(view.operand(), view.shape(), view.strides()), 8 + 16 * N, $mode $($rest)*);
    };
    ($mode:ident dyn_view $generics:tt $type:ty) => { described!($generics $type); };
    (@ |$this:ident| $value:expr, $size:expr, $mode:ident [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> KernelArg for $type {}

        impl<$($generics)*> ToArgument for $type {
            #[inline(always)]
            fn to_argument(&self) -> Argument<'_> {
                let $this = self;
                Argument::of_memory($value, Given::memory::<T>($size), self.operand(), Mode::$mode)
            }
        }
    };
}
crate::args::for_each_operand!(argument);

macro_rules! objects {
    ($($mode:ident $given:ident $type:ty),*) => {$(
        impl KernelArg for $type {}

        impl ToArgument for $type {
            fn to_argument(&self) -> Argument<'_> {
                let [object, claim] = self.accesses(Mode::$mode).map(Some);
                let given = borrowed(Given::$given, Mode::$mode);
                Argument { claim, object, ..Argument::plain(Value::Word(self.as_raw()), given) }
            }
        }
    )*};
}
objects!(Read TEXTURE &Texture, Read SURFACE &Surface, Write SURFACE &mut Surface);

macro_rules! list {
    ($($type:ty, |$this:ident| $items:expr;)*) => {$(
        impl KernelArgs for $type {}

        impl sealed::Args for $type {
            fn with_described<R>(&self, then: impl FnOnce(&[Argument<'_>]) -> R) -> R {
                let $this = self;
                let mut all = Vec::from_iter($items.iter().map(|item| (**item).to_argument()));
                all.iter_mut().for_each(Argument::complete);
                then(&all)
            }
        }
    )*};
}
list! {
    &[&dyn KernelArg], |slice| slice;
    &ArgList<'_>, |list| list.0;
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: KernelArg),*> KernelArgs for ($($name,)*) {}

        impl<$($name: KernelArg),*> sealed::Args for ($($name,)*) {
            #[inline(always)]
            fn with_described<R>(&self, then: impl FnOnce(&[Argument<'_>]) -> R) -> R {
                let mut all = ManuallyDrop::new([$(ToArgument::to_argument(&self.$index)),*]);
                // Only these can own anything, and the compiler knows whether there is one.
                let owns = false $(|| matches!(all[$index].value, Value::Fields(_) | Value::Described(_)))*;
                if owns {
                    all.iter_mut().for_each(Argument::complete);
                }
                let result = then(&*all);
                if owns {
                    // SAFETY: it is not used again.
                    unsafe { ManuallyDrop::drop(&mut all) };
                }
                result
            }
        }
    };
}
tuple!();
crate::tuples::for_each_tuple!(tuple);
