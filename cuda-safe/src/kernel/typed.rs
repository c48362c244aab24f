//! What the methods of kernels that are built with the crate take.
//!
//! `cuda_safe_compile::Build` generates those methods, and [`include_kernels!`](crate::include_kernels) declares their module.
//!
//! | In C++ | The method takes |
//! |---|---|
//! | `cuda_safe::Span<T>`, `T*` | a buffer or a region of `T` |
//! | `View<T, N>` | a view of `T` with `N` axes, or a pitched buffer |
//! | `DynView<T>` | a view of `T` whose rank is known at run time |
//!
//! Where `T` is `const`, that is anything that [`Reads`], and else anything that [`Writes`]. An `Option` of one gives a
//! null pointer and no elements for `None`. A method refuses an argument that overlaps another, if either is written.

use super::{Function, LaunchConfig, Module};
use crate::args::{Argument, DYN_RANK, KernelArg, KernelArgs, ToArgument, Whole};
use crate::error::{brief, invalid};
use crate::order::{Claim, Mode};
use crate::view::Operand;
use crate::{Context, Describe, Error, Indirect, Partial, Pod, Result, Stream, TensorMap};
use cuda_safe_compile::code::Ptx;
#[cfg(feature = "half")]
#[doc(hidden)]
pub use half::{bf16, f16};
use sealed::{Block, Form, Indices, Memory};
use std::marker::PhantomData;
use std::sync::Arc;

/// Declares the module that a build script has generated from a `.cu` file, as in `include_kernels!(pub solver)`.
#[macro_export]
macro_rules! include_kernels {
    ($(#[$attribute:meta])* $visibility:vis $module:ident) => {
        $(#[$attribute])*
        $visibility mod $module {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($module), ".rs"));
        }
    };
}

/// Memory that can be given for the `const` parameter `P`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be given for a kernel's `{P}`",
    note = "a span or a pointer takes a borrowed buffer or a region, and a view takes a view, with the same elements",
    note = "a `Partial` or an `Indirect` goes in `Vouched::new`"
)]
pub trait Reads<P>: Memory<P> {}

/// Memory that can be given for the parameter `P`, which is not `const`: a mutable borrow, region or view.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be given for a kernel's `{P}` that is not const",
    note = "pass a mutable borrow, region or view with the same elements; if the kernel only reads it, make it const there"
)]
pub trait Writes<P>: Memory<P> {}

/// `&` or `&mut` a [`TensorMap`].
pub trait TensorMapArg: KernelArg {}
impl<V: Describe> TensorMapArg for &TensorMap<V> {}
impl<V: Describe> TensorMapArg for &mut TensorMap<V> {}

/// The threads of a launch.
///
/// | Value | Gives |
/// |---|---|
/// | a `usize` | at least that many threads along x |
/// | a shape of 1 to 3 axes | a thread for each element and a few past the edges, with the last axis along x. A kernel that ignores an axis refuses it. |
/// | a [`LaunchConfig`] | just that. A kernel that has declared its block refuses another. |
pub trait Grid: sealed::Grid {}

mod sealed {
    use super::{Argument, Function, LaunchConfig, Operand, Result};

    /// The threads and the dynamic shared memory that a kernel has declared.
    pub type Block = Option<([u32; 3], u32)>;

    /// Whether a kernel reads `threadIdx.y`, `blockIdx.y` and `blockIdx.z`.
    pub type Indices = [bool; 3];

    pub trait Form {
        /// The size of the parameter.
        const WORDS: usize;
        const IS_SPAN: bool = false;
    }

    pub trait Memory<P> {
        fn elements(&self) -> Option<Operand<'_>>;
        fn argument(&self) -> Argument<'_>;
    }

    pub trait Grid {
        fn config(
            self,
            function: &Function,
            block: Block,
            indices: &Indices,
        ) -> Result<LaunchConfig>;
    }
}

/// Stands for `cuda_safe::Span<T>`.
pub struct SpanOf<T>(PhantomData<T>);
/// Stands for `T*`.
pub struct PointerTo<T>(PhantomData<T>);
/// Stands for `View<T, N>`.
pub struct ViewOf<T, const N: usize>(PhantomData<T>);
/// Stands for `DynView<T>`.
pub struct DynViewOf<T>(PhantomData<T>);

impl<T> Form for SpanOf<T> {
    const WORDS: usize = 2;
    const IS_SPAN: bool = true;
}
impl<T> Form for PointerTo<T> {
    const WORDS: usize = 1;
}
impl<T, const N: usize> Form for ViewOf<T, N> {
    const WORDS: usize = 1 + 2 * N;
}
impl<T> Form for DynViewOf<T> {
    const WORDS: usize = 2 + 2 * DYN_RANK;
}

macro_rules! parameter {
    (Both $($rest:tt)*) => { parameter!(Write $($rest)*); };
    ($mode:ident flat $($rest:tt)*) => {
        parameter!(@ $mode SpanOf<T>, $($rest)*);
        parameter!(@ $mode PointerTo<T>, $($rest)*);
    };
    ($mode:ident view $($rest:tt)*) => { parameter!(@ $mode ViewOf<T, N>, $($rest)*); };
    ($mode:ident dyn_view $($rest:tt)*) => { parameter!(@ $mode DynViewOf<T>, $($rest)*); };
    (@ Read $($rest:tt)*) => { parameter!(@@ Read $($rest)*); };
    (@ Write $form:ty, [$($generics:tt)*] $type:ty) => {
        parameter!(@@ Write $form, [$($generics)*] $type);
        impl<$($generics)*> Writes<$form> for $type {}
    };
    (@@ $mode:ident $form:ty, [$($generics:tt)*] $type:ty) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Reads<$form> for $type {}

        impl<$($generics)*> Memory<$form> for $type {
            #[inline(always)]
            fn elements(&self) -> Option<Operand<'_>> {
                Some(self.operand())
            }

            #[inline(always)]
            fn argument(&self) -> Argument<'_> {
                if <$form>::IS_SPAN {
                    return Argument::span::<T>(self.operand(), Mode::$mode);
                }
                self.to_argument()
            }
        }
    };
}
crate::args::for_each_operand!(parameter);

impl<P: Form, A: Reads<P>> Reads<P> for Option<A> {}
impl<P: Form, A: Writes<P>> Writes<P> for Option<A> {}
impl<P: Form, A: Memory<P>> Memory<P> for Option<A> {
    fn elements(&self) -> Option<Operand<'_>> {
        self.as_ref()?.elements()
    }

    fn argument(&self) -> Argument<'_> {
        (self.as_ref()).map_or_else(|| Argument::null(P::WORDS), A::argument)
    }
}

/// A [`Partial`], or a pair of an argument and an [`Indirect`], as a method takes it.
#[derive(Debug)]
pub struct Vouched<A>(A);

impl<A> Vouched<A> {
    /// Wraps one.
    ///
    /// # Safety
    /// Each kernel that is given it must keep to the parts of the `Partial`, or reach nothing else than the `Indirect` says.
    pub unsafe fn new(argument: A) -> Self {
        Self(argument)
    }
}

macro_rules! vouched {
    ([$($generics:tt)*] $type:ty, $bound:path, |$this:ident| $whole:expr) => {
        impl<P: Form, A: Reads<P> + $bound, $($generics)*> Reads<P> for Vouched<$type> {}
        impl<P: Form, A: Writes<P> + $bound, $($generics)*> Writes<P> for Vouched<$type> {}
        impl<P: Form, A: Memory<P> + $bound, $($generics)*> Memory<P> for Vouched<$type> {
            fn elements(&self) -> Option<Operand<'_>> {
                let $this = &self.0;
                $whole.elements()
            }

            fn argument(&self) -> Argument<'_> {
                let mut argument = Argument::described(&self.0);
                if P::IS_SPAN {
                    argument.add_len(self.elements().map_or(0, |all| all.dims.len()));
                }
                argument
            }
        }
    };
}
vouched!([] Partial<A>, Whole, |partial| partial.whole);
vouched!([D: Describe] (A, Indirect<D>), Describe, |pair| pair.0);

struct Passed<A, P>(A, PhantomData<P>);

impl<P: Form, A: Memory<P>> KernelArg for Passed<A, P> {}
impl<P: Form, A: Memory<P>> ToArgument for Passed<A, P> {
    #[inline(always)]
    fn to_argument(&self) -> Argument<'_> {
        self.0.argument()
    }
}

/// Puts memory into the form of its parameter.
#[doc(hidden)]
#[inline(always)]
pub fn memory<P: Form>(memory: impl Memory<P>) -> impl KernelArg {
    Passed(memory, PhantomData::<P>)
}

/// Refuses elements that are aligned for Rust, but not for C++, as an array can be for a `float4`.
#[doc(hidden)]
#[inline]
pub fn check_aligned<P>(name: &str, memory: &impl Memory<P>, align: u64) -> Result<()> {
    match memory.elements() {
        Some(all) if all.address % align != 0 && all.dims.len() > 0 => Err(invalid!(
            "the kernel needs the elements of `{name}` aligned to {align} bytes; start the region at such an address"
        )),
        _ => Ok(()),
    }
}

#[doc(hidden)]
pub const fn require_pod<T: Pod>() {}

impl Grid for usize {}
impl sealed::Grid for usize {
    #[inline]
    fn config(self, function: &Function, block: Block, indices: &Indices) -> Result<LaunchConfig> {
        block.map_or_else(
            || function.config_for(self),
            |_| [1, 1, self].config(function, block, indices),
        )
    }
}

impl<const N: usize> Grid for [usize; N] {}
impl<const N: usize> sealed::Grid for [usize; N] {
    fn config(self, function: &Function, block: Block, indices: &Indices) -> Result<LaunchConfig> {
        let (&[thread_y, block_y, block_z], most) = (indices, function.0.max_threads.clamp(1, 256));
        let usual = match self[..] {
            [len] => return len.config(function, block, indices),
            _ if thread_y => [most.min(32), (most / 32).max(1), 1],
            _ => [most, 1, 1],
        };
        let (block, shared) = block.unwrap_or((usual, 0));
        let covering =
            LaunchConfig::covering(self, std::array::from_fn(|axis| block[N - 1 - axis]))?;
        // Blocks that the kernel cannot tell apart would all work on the same elements.
        let [_, rows, layers] = covering.grid;
        if (rows > 1 && !block_y) || (layers > 1 && !block_z) {
            return Err(invalid!(
                "{} never reads blockIdx.{}, so it cannot cover the shape {self:?}; give a number of threads, or a LaunchConfig",
                brief(function.name()),
                if rows > 1 && !block_y { 'y' } else { 'z' }
            ));
        }
        Ok(LaunchConfig::new(covering.grid, block).shared_memory(shared))
    }
}

impl Grid for LaunchConfig {}
impl sealed::Grid for LaunchConfig {
    #[inline]
    fn config(self, function: &Function, block: Block, _: &Indices) -> Result<LaunchConfig> {
        match block {
            Some((threads, bytes)) if (threads, bytes) != (self.block, self.shared) => {
                Err(invalid!(
                    "{} runs only in blocks of {threads:?} with {bytes} bytes of dynamic shared memory, not {:?} with {}",
                    brief(function.name()),
                    self.block,
                    self.shared
                ))
            }
            _ => Ok(self),
        }
    }
}

/// The module behind a generated `Kernels`, and the kernel of each method.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Loaded {
    module: Module,
    kernels: Box<[(Function, Block, Indices)]>,
}

impl Loaded {
    /// Loads the first cubin that suits the GPU, or else the first PTX that does.
    ///
    /// # Safety
    /// Each cubin must be empty, or what NVIDIA's compiler made of the PTX beside it.
    pub unsafe fn new(
        context: &Context,
        images: &[(&[u8], &[u8])],
        kernels: &[(&str, Block, Indices)],
    ) -> Result<Self> {
        let cubins = images
            .iter()
            .copied()
            .filter(|(_, cubin)| !cubin.is_empty());
        let mut loaded = Err(invalid!("there is no code to load"));
        for (ptx, cubin) in cubins.chain(images.iter().map(|&(ptx, _)| (ptx, &[][..]))) {
            let ptx = Ptx::new(ptx).map_err(Error::from_compiler)?;
            loaded = match cubin {
                [] => context.load_text(&ptx),
                // SAFETY: the caller's promise is the same.
                _ => unsafe { context.load_cubin(cubin, &ptx) },
            };
            if !matches!(loaded, Err(Error::Compile { .. })) {
                break;
            }
        }
        let module = loaded?;
        let kernels = kernels.iter().map(|&(symbol, block, indices)| {
            Ok((
                module.function(symbol)?.for_generated_method(),
                block,
                indices,
            ))
        });
        let kernels = kernels.collect::<Result<_>>()?;
        Ok(Self { module, kernels })
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The benchmark `launch_typed` rests on what is inlined here.
    ///
    /// # Safety
    /// That of [`Stream::launch`], for the kernel with this index.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn launch(
        &self,
        index: usize,
        stream: &Stream,
        grid: impl Grid,
        arguments: impl KernelArgs,
    ) -> Result<()> {
        let (function, block, indices) = &self.kernels[index];
        let config = grid.config(function, *block, indices)?;
        let place = std::panic::Location::caller();
        arguments.with_described(
            #[inline(always)]
            |all| {
                if may_overlap(all) {
                    check_apart(function, all)?;
                }
                // SAFETY: the caller's promise is the same.
                unsafe { stream.launch_described(function, &config, all, place) }
            },
        )
    }
}

#[inline(always)]
fn may_overlap(all: &[Argument<'_>]) -> bool {
    let mut may = false;
    for (index, argument) in all.iter().enumerate() {
        may |= argument.as_described().is_some();
        for earlier in &all[..index] {
            may |= matches!((&argument.claim, &earlier.claim), (Some(a), Some(b)) if Arc::ptr_eq(a.resource, b.resource));
        }
    }
    may
}

/// A signature does not tell which pointers are `__restrict__`, so all are taken to be.
#[inline(never)]
fn check_apart(function: &Function, all: &[Argument<'_>]) -> Result<()> {
    fn claims<'a>(of: &'a Argument<'a>) -> impl Iterator<Item = &'a Claim<'a>> {
        (of.claim.iter()).chain(
            of.as_described()
                .into_iter()
                .flat_map(|it| &*it.fields.claims),
        )
    }
    let clash = |a: &Claim<'_>, b: &Claim<'_>| {
        let is_written = a.mode == Mode::Write || b.mode == Mode::Write;
        is_written && Arc::ptr_eq(a.resource, b.resource) && a.footprint.overlaps(&b.footprint)
    };
    for (second, argument) in all.iter().enumerate() {
        let overlaps = |earlier| claims(earlier).any(|a| claims(argument).any(|b| clash(a, b)));
        if let Some(first) = all[..second].iter().position(overlaps) {
            return Err(invalid!(
                "arguments {first} and {second} of {}, counting from 0, overlap, and one is written; copy one first",
                brief(function.name())
            ));
        }
    }
    Ok(())
}
