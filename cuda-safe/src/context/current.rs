//! The thread's stack of current contexts.

use super::Context;
use crate::Result;
use crate::driver::scope::report;
use crate::driver::{call, check, fetch, retry_once};
use crate::sync::per_thread;
use cuda_sys::CUcontext;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::{Rc, Weak};

/// Proof that a context is current for the length of one of our calls.
pub(crate) struct Current {
    pushed: bool,
    _this_thread: PhantomData<*mut ()>,
}

impl Current {
    /// Pushes `raw` unless it is current, and if `may_push` agrees.
    ///
    /// # Safety
    /// `raw` must be alive if `may_push` succeeds, and stay so until the result is dropped.
    #[inline]
    pub(crate) unsafe fn ensure(
        raw: CUcontext,
        may_push: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        // SAFETY: the only argument is the result's place.
        let before: CUcontext = unsafe { fetch!(|out| cuCtxGetCurrent(out)) }?;
        let pushed = before != raw;
        if pushed {
            may_push()?;
            // SAFETY: the caller vouches for the handle.
            unsafe { call!(cuCtxPushCurrent_v2(raw)) }?;
        }
        Ok(Self {
            pushed,
            _this_thread: PhantomData,
        })
    }

    /// For a context that has just been found to be current.
    #[inline(always)]
    pub(super) fn already() -> Self {
        Self {
            pushed: false,
            _this_thread: PhantomData,
        }
    }

    pub(super) fn is_pushed(&self) -> bool {
        self.pushed
    }

    /// # Safety
    /// The caller must have pushed the context that is on top of this thread's stack.
    pub(super) unsafe fn pushed() -> Self {
        Self {
            pushed: true,
            _this_thread: PhantomData,
        }
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            pop();
        }
    }
}

/// Not through `call!`: a guard may be dropped inside `Stream::lend`.
fn pop() {
    let pop = || {
        // SAFETY: the driver checks that the stack is not empty, and the pointer is valid for the call.
        let popped = unsafe { cuda_sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
        check("cuCtxPopCurrent_v2", popped)
    };
    if let Err(error) = retry_once(pop)
        && !error.is_fatal()
    {
        report!(Warn, "could not restore the current context: {error}");
    }
}

type Guards = SmallVec<[Weak<Context>; 4]>;

per_thread! {
    /// The guards of this thread, oldest first. It has no destructor, since guards may be dropped
    /// after it while the thread ends, and so gives its heap memory back whenever it is empty.
    static GUARDS: ManuallyDrop<RefCell<Guards>> = const { ManuallyDrop::new(RefCell::new(Guards::new_const())) };
}

/// Keeps a context current on this thread until it is dropped. See [`Context::make_current`].
///
/// Guards may be dropped in any order: the newest one that remains is the current one.
#[derive(Debug)]
#[must_use = "the context is only current while the guard lives"]
pub struct ContextGuard {
    /// Owned, so that a forgotten guard cannot leave a destroyed context current.
    context: Rc<Context>,
}

impl Context {
    /// Makes the context current on this thread, for other libraries that expect one. It also spares
    /// each of our own calls a push and a pop.
    #[doc(alias("cuCtxPushCurrent", "cuCtxSetCurrent"))]
    pub fn make_current(&self) -> Result<ContextGuard> {
        self.check()?;
        // SAFETY: the check has shown that the context is alive, and the guard keeps it so.
        unsafe { call!(cuCtxPushCurrent_v2(self.as_raw())) }?;
        let context = Rc::new(self.clone());
        GUARDS.with(|guards| guards.borrow_mut().push(Rc::downgrade(&context)));
        Ok(ContextGuard { context })
    }
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        let newer = GUARDS.with(|guards| {
            let mut guards = guards.borrow_mut();
            let at = guards
                .iter()
                .rposition(|guard| guard.as_ptr() == Rc::as_ptr(&self.context))?;
            guards.remove(at);
            if guards.is_empty() {
                guards.shrink_to_fit();
            }
            Some(
                guards[at..]
                    .iter()
                    .filter_map(Weak::upgrade)
                    .collect::<Vec<_>>(),
            )
        });
        let newer = newer.unwrap_or_default();
        (0..=newer.len()).for_each(|_| pop());
        for context in newer {
            let push = || {
                // SAFETY: its guard holds the handle.
                let pushed = unsafe { cuda_sys::cuCtxPushCurrent_v2(context.as_raw()) };
                check("cuCtxPushCurrent_v2", pushed)
            };
            if let Err(error) = retry_once(push) {
                report!(Warn, "could not keep {context:?} current: {error}");
            }
        }
    }
}
