//! Handing pointers to other libraries without losing the ordering.

use super::{Array, Memory, Operand, Texel};
use crate::driver::scope::{self, Closure};
use crate::error::invalid;
use crate::order::{Claim, Mode, Needs};
use crate::{Result, Stream};
use bytemuck::Pod;
use cuda_sys::CUarray;
use std::ptr;

/// Memory that [`Stream::lend`] can hand to another library.
///
/// | Lent | Counts as | The closure gets |
/// |---|---|---|
/// | `&` a buffer, a [`ContextRegion`](crate::ContextRegion), a [`View`](crate::View), `&` any region or view | a read | `*const T`, the first element as the GPU sees it |
/// | `&mut` a buffer, a mutable region or view | a write | `*mut T` |
/// | `&`[`Array`], `&mut` [`Array`] | a read, a write | `CUarray` |
/// | a tuple or a `Vec` of these | each | a tuple or a `Vec` |
pub trait Lend: sealed::Collect<<Self as Lend>::Raw> {
    /// What the closure gets.
    type Raw;
}

mod sealed {
    pub trait Collect<Raw> {
        fn collect<'a>(self, loan: &mut super::Loan<'a>) -> crate::Result<Raw>
        where
            Self: 'a;
    }
}
use sealed::Collect;

pub struct Loan<'a>(Vec<Claim<'a>>);

impl<'a> Operand<'a> {
    /// Returns the address of the first element, as GPU code must be given it.
    #[inline(always)]
    pub(crate) fn for_kernel(&self) -> u64 {
        self.memory.for_kernel(self.address)
    }
}

/// Checks memory that is empty or untracked.
#[cold]
pub(crate) fn check_unclaimed(memory: Memory<'_>) -> Result<()> {
    let on_host =
        || invalid!("the GPU cannot use a view of ordinary host memory; use a PinnedBuffer");
    memory.resource().ok_or_else(on_host)?.context.check()
}

macro_rules! lent {
    (Read array $($rest:tt)*) => { lent!(@ Read, CUarray, handle, $($rest)*); };
    (Write array $($rest:tt)*) => { lent!(@ Write, CUarray, handle, $($rest)*); };
    (Read $form:ident $($rest:tt)*) => { lent!(@ Read, *const T, pointer::<T>, $($rest)*); };
    ($writes:ident $form:ident $($rest:tt)*) => { lent!(@ Write, *mut T, pointer::<T>, $($rest)*); };
    (@ $mode:ident, $raw:ty, $convert:expr, [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Lend for $type {
            type Raw = $raw;
        }

        impl<$($generics)*> Collect<$raw> for $type {
            fn collect<'a>(self, loan: &mut Loan<'a>) -> Result<$raw>
            where
                Self: 'a,
            {
                let operand = self.operand();
                match operand.claim(Mode::$mode) {
                    Some(claim) => loan.0.push(claim),
                    None => check_unclaimed(operand.memory)?,
                }
                Ok($convert(operand.memory, operand.for_kernel()))
            }
        }
    };
}

fn pointer<T>(_: Memory<'_>, address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn handle(memory: Memory<'_>, _: u64) -> CUarray {
    match memory {
        Memory::Array(level) => level.raw.0,
        Memory::Host | Memory::Linear(_) => ptr::null_mut(),
    }
}

super::for_each_operand!(lent);
super::for_each_operand!(@owner lent array [T: Texel, const N: usize] Array<T, N>);

impl<L: Lend> Lend for Vec<L> {
    type Raw = Vec<L::Raw>;
}

impl<L: Lend> Collect<Vec<L::Raw>> for Vec<L> {
    fn collect<'a>(self, loan: &mut Loan<'a>) -> Result<Vec<L::Raw>>
    where
        Self: 'a,
    {
        self.into_iter().map(|item| item.collect(loan)).collect()
    }
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: Lend),*> Lend for ($($name,)*) {
            type Raw = ($($name::Raw,)*);
        }

        impl<$($name: Lend),*> Collect<($($name::Raw,)*)> for ($($name,)*) {
            fn collect<'a>(self, loan: &mut Loan<'a>) -> Result<($($name::Raw,)*)>
            where
                Self: 'a,
            {
                Ok(($(self.$index.collect(loan)?,)*))
            }
        }
    };
}
crate::tuples::for_each_tuple!(tuple);

impl Stream {
    /// Hands raw pointers to code that queues work on this stream, such as a cuBLAS call, and orders
    /// that work like our own: a shared borrow is a read, and a mutable one a write.
    ///
    /// The closure runs with the stream's context current. It must queue its work on
    /// [`as_raw`](Self::as_raw), or make that stream wait for it. Inside it, calls into this crate
    /// fail with [`Error::Reentrant`](crate::Error::Reentrant), and other threads wait for it to return
    /// only where their accesses conflict with these. What they queue on this stream meanwhile, host
    /// callbacks included, counts as coming before the loan.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// use cuda_safe::{Device, sys};
    ///
    /// let stream = Device::get(0)?.primary_context()?.new_stream()?;
    /// let mut data = stream.zeroed::<u32>(4)?;
    ///
    /// // SAFETY: the pointer is to four elements, and the stream is the one that they are lent on.
    /// let set = |data: *mut u32| unsafe { sys::cuMemsetD32Async(data as u64, 7, 4, stream.as_raw()) };
    /// assert_eq!(stream.lend(&mut data, set)?, Ok(sys::CUresult::CUDA_SUCCESS));
    /// assert_eq!(stream.download(&data)?, [7; 4]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a view of ordinary host memory.
    pub fn lend<L: Lend, R>(&self, memory: L, foreign: impl FnOnce(L::Raw) -> R) -> Result<R> {
        // A guard, so that the closure may drop one of the caller's without disturbing the stack.
        let _guard = self.context().make_current()?;
        let mut loan = Loan(Vec::new());
        let raw = memory.collect(&mut loan)?;
        let queue = self.enter()?;
        let _open = queue.open(&loan.0, Needs::default())?;
        Ok(scope::in_closure(Closure::Loan, || foreign(raw)))
    }
}
