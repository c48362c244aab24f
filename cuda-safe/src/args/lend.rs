//! Handing pointers to other libraries without losing the ordering.

use super::{AnyOperand, Describe, Fields};
use crate::array::{Array, Texel};
use crate::driver::scope::{self, Closure};
use crate::order::{Mode, OpenLoan, OrderFlags, TrackedClaim};
use crate::{Result, Stream};
use bytemuck::Pod;
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use cuda_sys::CUarray;
use smallvec::SmallVec;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::{fmt, ptr};

/// Memory that [`Stream::lend`] can hand to another library.
///
/// | Lent | Counts as | The closure gets |
/// |---|---|---|
/// | `&` a buffer, a [`ContextRegion`](crate::ContextRegion), a [`View`](crate::View), `&` any region or view | a read | `*const T`, the first element as the GPU sees it |
/// | `&mut` a buffer, a mutable region or view | a write | `*mut T` |
/// | `&`[`Array`], `&mut` [`Array`] | a read, a write | `CUarray` |
/// | a [`Partial`](crate::Partial) | its parts | what its whole gives |
/// | an [`Arg`](crate::Arg), or a borrow of a [described](Describe) type | each member | a `Vec<*mut c_void>`, with the address of each member that is memory |
/// | an `Option` of what gives one pointer | the same, or nothing | that pointer, or null |
/// | a tuple or a `Vec` of these | each | a tuple or a `Vec` |
pub trait Lend: Collect<<Self as Lend>::Raw> {
    /// What the closure gets.
    type Raw;
}

/// The private half of [`Lend`].
pub trait Collect<Raw> {
    /// Adds the claims to `fields`.
    fn collect<'a>(&'a self, fields: &mut Fields<'a>) -> Result<Raw>;
}

/// What a described type is lent as.
pub type Addresses = Vec<*mut c_void>;

/// Is `Collect::collect` for a described type.
pub fn collect_described<'a>(
    value: &'a impl Describe,
    fields: &mut Fields<'a>,
) -> Result<Addresses> {
    let before = fields.addresses.len();
    fields.member(value)?;
    Ok(fields.addresses.drain(before..).map(pointer).collect())
}

fn pointer<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

macro_rules! lent {
    (= $raw:ty, [$($generics:tt)*] $type:ty, |$this:ident, $fields:ident| $body:expr) => {
        impl<$($generics)*> Lend for $type {
            type Raw = $raw;
        }

        impl<$($generics)*> Collect<$raw> for $type {
            fn collect<'a>(&'a self, $fields: &mut Fields<'a>) -> Result<$raw> {
                let $this = self;
                $body
            }
        }
    };
    ($mode:ident array [$($generics:tt)*] $type:ty) => {
        lent!(= CUarray, [$($generics)*] $type, |this, fields| {
            fields.claims.extend(this.operand().claim(Mode::$mode));
            Ok(this.as_raw())
        });
    };
    (Read $form:ident $($rest:tt)*) => { lent!(@ Read, *const T, $($rest)*); };
    ($writes:ident $form:ident $($rest:tt)*) => { lent!(@ Write, *mut T, $($rest)*); };
    (@ $mode:ident, $raw:ty, $generics:tt $type:ty) => {
        lent!(= $raw, $generics $type, |this, fields| {
            Ok(pointer::<T>(fields.memory(&this.operand(), Mode::$mode)?))
        });
    };
}

super::for_each_operand!(lent);
super::for_each_operand!(lent owner array [T: Texel, const N: usize] Array<T, N>);
lent!(Read flat [T] AnyOperand<'_, T, false>);
lent!(Write flat [T] AnyOperand<'_, T, true>);

lent!(= (), [] (), |_nothing, _fields| Ok(()));

/// A pointer that can stand for absent memory.
pub trait Nullable {
    const NULL: Self;
}

impl<T> Nullable for *const T {
    const NULL: Self = ptr::null();
}

impl<T> Nullable for *mut T {
    const NULL: Self = ptr::null_mut();
}

lent!(= L::Raw, [L: Lend<Raw: Nullable>] Option<L>, |this, fields| {
    (this.as_ref()).map_or(Ok(L::Raw::NULL), |memory| memory.collect(fields))
});

impl<L: Lend> Lend for Vec<L> {
    type Raw = Vec<L::Raw>;
}

impl<L: Lend> Collect<Vec<L::Raw>> for Vec<L> {
    fn collect<'a>(&'a self, fields: &mut Fields<'a>) -> Result<Vec<L::Raw>> {
        self.iter().map(|item| item.collect(fields)).collect()
    }
}

macro_rules! tuple {
    ($($name:ident $index:tt)*) => {
        impl<$($name: Lend),*> Lend for ($($name,)*) {
            type Raw = ($($name::Raw,)*);
        }

        impl<$($name: Lend),*> Collect<($($name::Raw,)*)> for ($($name,)*) {
            fn collect<'a>(&'a self, fields: &mut Fields<'a>) -> Result<($($name::Raw,)*)> {
                Ok(($(self.$index.collect(fields)?,)*))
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
    /// [`Error::HostGuard`](crate::Error::HostGuard) and [`Error::Lent`](crate::Error::Lent) for a conflict
    /// with a guard or a loan.
    #[track_caller]
    pub fn lend<L: Lend, R>(&self, memory: L, foreign: impl FnOnce(L::Raw) -> R) -> Result<R> {
        // A guard, so that the closure may drop one of the caller's without disturbing the stack.
        let _guard = self.context().make_current()?;
        let mut fields = Fields::new();
        let raw = memory.collect(&mut fields)?;
        let queue = self.enter()?;
        let _open = queue.open(&fields.claims, OrderFlags::LOAN, &|| {
            Some(Activity::Other(Kind::Loan))
        })?;
        Ok(scope::in_closure(Closure::Loan, || foreign(raw)))
    }

    /// Like [`lend`](Self::lend), as a guard, so that several can be open at once and this crate can
    /// be called meanwhile. All that is queued on the stream until the guard is dropped counts as its work.
    ///
    /// Nobody waits for a guard, which may never be dropped. A call that conflicts with it fails with
    /// [`Error::Lent`](crate::Error::Lent), on every thread and on this stream too. So the other library may
    /// queue its work late, as NCCL does at the end of a group. For one that queues at once, use
    /// [`ordered_loan`](Self::ordered_loan). The context is not made current.
    ///
    /// A loan that began in a capture counts only for that. Once the capture has been aborted, what it gives
    /// must not be used.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// use cuda_safe::{Device, Error, sys};
    ///
    /// let context = Device::get(0)?.primary_context()?;
    /// let (stream, _current) = (context.new_stream()?, context.make_current()?);
    /// let (from, to) = (stream.upload(&[1u8, 2])?, stream.zeroed::<u8>(2)?.into_shared());
    ///
    /// let (send, receive) = (stream.loan(&from)?, stream.loan(to.region_mut(..)?)?);
    /// assert!(matches!(stream.download(&to), Err(Error::Lent)));
    /// // SAFETY: both pointers are to two bytes, and the stream is the one that they are lent on.
    /// let copied = unsafe { sys::cuMemcpyDtoDAsync_v2(*receive.raw() as u64, *send.raw() as u64, 2, stream.as_raw()) };
    /// drop((send, receive));
    /// assert_eq!((copied, stream.download(&to)?), (Ok(sys::CUresult::CUDA_SUCCESS), vec![1, 2]));
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`lend`](Self::lend).
    #[track_caller]
    pub fn loan<L: Lend>(&self, memory: L) -> Result<Loan<'_, L>> {
        self.open_loan(memory, false)
    }

    /// Like [`loan`](Self::loan), for code that queues its work at once, such as cuBLAS or a kernel's C launcher.
    /// The stream orders that work against what else this thread queues on it, so those calls and further loans go on
    /// while the guard lives. Other streams, other threads and the host's guards still get
    /// [`Error::Lent`](crate::Error::Lent).
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// use cuda_safe::{Device, sys};
    ///
    /// let context = Device::get(0)?.primary_context()?;
    /// let (stream, _current) = (context.new_stream()?, context.make_current()?);
    /// let data = stream.zeroed::<u32>(4)?.into_shared();
    ///
    /// let (pointer, _guard) = stream.ordered_loan(data.region_mut(..)?)?.into_parts();
    /// // SAFETY: the pointer is to four elements, and the stream is the one that they are lent on.
    /// let set = unsafe { sys::cuMemsetD32Async(pointer as u64, 7, 4, stream.as_raw()) };
    /// assert_eq!((set, stream.download(&data)?), (Ok(sys::CUresult::CUDA_SUCCESS), vec![7; 4]));
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`lend`](Self::lend).
    #[track_caller]
    pub fn ordered_loan<L: Lend>(&self, memory: L) -> Result<Loan<'_, L>> {
        self.open_loan(memory, true)
    }

    #[track_caller]
    fn open_loan<L: Lend>(&self, memory: L, is_ordered: bool) -> Result<Loan<'_, L>> {
        let mut fields = Fields::new();
        let raw = memory.collect(&mut fields)?;
        let open = self.enter()?.loan(&fields.claims, is_ordered)?;
        drop(fields);
        Ok(Loan {
            open: Some(open),
            stream: self,
            raw,
            _memory: memory,
            _this_thread: PhantomData,
        })
    }
}

/// Like [`Stream::lend`], but under the stream's lock, as a launch is. The benchmark `gemm` rests on that.
///
/// # Safety
/// `foreign` must leave the thread's stack of contexts as it is, and not wait for another thread's call into this crate.
#[inline]
#[track_caller]
pub unsafe fn lend_locked<L: Lend, R>(
    stream: &Stream,
    memory: L,
    foreign: impl FnOnce(L::Raw) -> R,
) -> Result<R> {
    let mut fields = Fields::new();
    let (mut call, mut result) = (Some((foreign, memory.collect(&mut fields)?)), None);
    let queue = stream.enter()?;
    let claims = (fields.claims.iter()).filter(|claim| queue.counts_claim(claim));
    let mut claims = SmallVec::<[_; 6]>::from_iter(claims.map(TrackedClaim::new));
    queue.order(
        &mut claims,
        OrderFlags::LOAN,
        &|| Some(Activity::Other(Kind::Loan)),
        &mut |_| {
            let run = || call.take().map(|(foreign, raw)| foreign(raw));
            result = scope::in_closure(Closure::Loan, run);
            Ok(())
        },
    )?;
    Ok(result.expect("an operation that succeeds has run its work"))
}

/// Memory that another library may use on one stream until this is dropped. See [`Stream::loan`] and
/// [`Stream::ordered_loan`].
///
/// If it is forgotten, the memory stays lent and is never freed, and the stream can no longer be captured.
#[must_use = "the memory is lent only while the guard lives"]
pub struct Loan<'a, L: Lend = ()> {
    open: Option<OpenLoan>,
    stream: &'a Stream,
    raw: L::Raw,
    _memory: L,
    /// The per-thread stream is another stream elsewhere.
    _this_thread: PhantomData<*mut ()>,
}

impl<'a, L: Lend> Loan<'a, L> {
    /// Returns the pointers, as the closure of [`Stream::lend`] would get them.
    pub fn raw(&self) -> &L::Raw {
        &self.raw
    }

    /// Returns the pointers, and a guard whose type does not say what is lent. So the two arms of an `if` can lend
    /// different types of element. The memory stays borrowed:
    ///
    /// ```compile_fail,E0505
    /// # fn lend(stream: &cuda_safe::Stream, mut data: cuda_safe::DeviceBuffer<u8>) -> cuda_safe::Result<()> {
    /// let (_pointer, _guard) = stream.ordered_loan(&mut data)?.into_parts();
    /// data.close()
    /// # }
    /// ```
    pub fn into_parts(mut self) -> (L::Raw, Loan<'a>)
    where
        L: Lend<Raw: Clone> + 'a,
    {
        let guard = Loan {
            open: self.open.take(),
            stream: self.stream,
            raw: (),
            _memory: (),
            _this_thread: PhantomData,
        };
        (self.raw.clone(), guard)
    }
}

impl<L: Lend> Drop for Loan<'_, L> {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            let stream = self.stream.clone();
            // SAFETY: this is the stream of the loan, and the job has a handle to it.
            scope::run_or_defer(move || unsafe { open.close(stream.context()) });
        }
    }
}

impl<L: Lend> fmt::Debug for Loan<'_, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan")
            .field("stream", &self.stream.id())
            .finish_non_exhaustive()
    }
}
