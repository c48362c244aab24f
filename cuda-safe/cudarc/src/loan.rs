//! Lending memory for a closure, or through a guard.

use crate::link::{Form, Link, Stopped};
use crate::{Bridge, Memory};
use cuda_safe::__private::lend_locked;
use cuda_safe::{ContextRegionMut, Result};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

impl Bridge {
    /// Runs `call`, which gives `memory` to a library, and orders what that queues like one launch: a shared borrow is a
    /// read, and a mutable one a write. In a capture, it is captured.
    ///
    /// The context is current meanwhile, and calls into `cuda-safe` fail with
    /// [`Error::Reentrant`](cuda_safe::Error::Reentrant).
    ///
    /// # Safety
    /// - The library must touch only the elements that are lent, and write only a [`SliceMut`](crate::SliceMut) and this
    ///   bridge's workspace. Even cudarc's safe calls of cuFFT and NCCL check no lengths, and cuFFT may write its input.
    /// - It must have queued its work when `call` returns.
    /// - If its handle is [on another stream](Self#a-handle-on-another-stream), that must outlive the loan, and begin no
    ///   capture meanwhile.
    /// - `call` runs under the stream's lock, so it must not wait for a thread that calls `cuda-safe`. NCCL may wait for
    ///   other ranks: use [`loan`](Self::loan) for it. Nor may `call` drop a `ContextGuard`, or make another context current.
    ///
    /// # Errors
    /// Those of [`Stream::lend`](cuda_safe::Stream::lend). [`Error::Capture`](cuda_safe::Error::Capture) for a handle on
    /// another stream, if one of the two is being captured.
    #[inline]
    #[track_caller]
    pub unsafe fn lend<M: Memory, R>(
        &self,
        memory: M,
        call: impl FnOnce(M::Slices<'_>) -> R,
    ) -> Result<R> {
        let lens = memory.lens();
        let run = |(raw, _)| {
            let link = Link::new(self.cuda_stream(), Form::Closure);
            catch_unwind(AssertUnwindSafe(|| call(M::slices(&raw, &lens, &link))))
        };
        // SAFETY: the caller's last promise is the one that this needs.
        let outcome =
            unsafe { lend_locked(self.stream(), (memory, self.workspace_region()?), run) };
        outcome?.map_err(|payload| match payload.downcast::<Stopped>() {
            Ok(stopped) => stopped.0,
            Err(panic) => resume_unwind(panic),
        })
    }

    /// Lends `memory` until the guard is dropped, as [`Stream::loan`](cuda_safe::Stream::loan) does: all work of ours that
    /// conflicts is refused meanwhile. So the library may queue its work late, as NCCL does at the end of a group.
    ///
    /// The context is not made current.
    ///
    /// # Safety
    /// The first three promises of [`lend`](Self::lend), with the work queued when the guard is dropped.
    ///
    /// # Errors
    /// Those of [`Stream::loan`](cuda_safe::Stream::loan).
    #[track_caller]
    pub unsafe fn loan<M: Memory>(&self, memory: M) -> Result<Loan<'_, M>> {
        let (lens, memory) = (memory.lens(), self.stream().loan((memory, None))?);
        // Several of these may be open, so none can have the workspace to itself.
        let lend = |all| self.stream().ordered_loan(all);
        Ok(Loan {
            link: Link::new(self.cuda_stream(), Form::Loan),
            lens,
            memory,
            _workspace: self.workspace_region()?.map(lend).transpose()?,
        })
    }

    /// Like [`loan`](Self::loan), for a library that queues its work at once. As with
    /// [`Stream::ordered_loan`](cuda_safe::Stream::ordered_loan), this thread's work on this stream may go on. A handle on
    /// another stream makes each of its calls block until that is idle.
    ///
    /// # Safety
    /// The first promise of [`lend`](Self::lend). Each of the library's calls must have queued its work when it returns.
    ///
    /// # Errors
    /// Those of [`Stream::loan`](cuda_safe::Stream::loan).
    pub unsafe fn ordered_loan<M: Memory>(&self, memory: M) -> Result<Loan<'_, M>> {
        Ok(Loan {
            link: Link::new(self.cuda_stream(), Form::OrderedLoan),
            lens: memory.lens(),
            memory: (self.stream()).ordered_loan((memory, self.workspace_region()?))?,
            _workspace: None,
        })
    }
}

type Workspace<'a> = ContextRegionMut<'a, u8>;

/// Memory that cudarc's libraries may use until this is dropped. See [`Bridge::loan`] and [`Bridge::ordered_loan`].
#[must_use = "the memory is lent only while the guard lives"]
pub struct Loan<'a, M: Memory> {
    /// First, so that the loan's stream waits for any others before the loan closes.
    link: Link<'a>,
    lens: M::Lens,
    memory: cuda_safe::Loan<'a, (M, Option<Workspace<'a>>)>,
    /// Where `memory` does not have it.
    _workspace: Option<cuda_safe::Loan<'a, Workspace<'a>>>,
}

impl<M: Memory> Loan<'_, M> {
    /// Returns what the closure of [`Bridge::lend`] would get.
    ///
    /// # Panics
    /// A library's call with one of them does if its handle is [on another stream](Bridge#a-handle-on-another-stream), and
    /// one of the two is being captured.
    pub fn slices(&mut self) -> M::Slices<'_> {
        M::slices(&self.memory.raw().0, &self.lens, &self.link)
    }
}

impl<M: Memory> fmt::Debug for Loan<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.fmt(f)
    }
}
