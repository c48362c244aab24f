//! What this thread may not do while it runs a caller's closure for us.

use crate::{Error, Result};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

/// A drop that has to wait for a better moment.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// A place where this crate must not be entered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sealed {
    /// On the driver's callback thread, where any driver call may deadlock.
    Callback,
    /// With trackers locked for foreign code.
    Lending,
}

thread_local! {
    static SEALED: Cell<Option<Sealed>> = const { Cell::new(None) };
    static DEFERRED: RefCell<Vec<Job>> = const { RefCell::new(Vec::new()) };
    static CAPTURES: Cell<usize> = const { Cell::new(0) };
}

#[inline]
pub(crate) fn sealed() -> Option<Sealed> {
    SEALED.get()
}

#[inline]
pub(crate) fn check_open() -> Result<()> {
    match sealed() {
        None => Ok(()),
        Some(Sealed::Callback) => Err(Error::Reentrant("a host callback")),
        Some(Sealed::Lending) => Err(Error::Reentrant("the closure of Stream::lend")),
    }
}

/// Keeps a drop until the sealed scope has ended, at the front of the line if `first`.
pub(crate) fn defer(first: bool, job: Job) {
    // Running it here would deadlock, so a thread that has lost its list can only leak it.
    let job = ManuallyDrop::new(job);
    let _ = DEFERRED.try_with(|jobs| {
        let mut jobs = jobs.borrow_mut();
        let at = if first { 0 } else { jobs.len() };
        jobs.insert(at, ManuallyDrop::into_inner(job));
    });
}

/// Runs `closure` with calls refused and drops deferred.
pub(crate) fn seal<R>(reason: Sealed, closure: impl FnOnce() -> R) -> R {
    struct Reopen(Option<Sealed>);
    impl Drop for Reopen {
        fn drop(&mut self) {
            SEALED.set(self.0);
        }
    }
    let _reopen = Reopen(SEALED.replace(Some(reason)));
    closure()
}

/// Takes the drops that a sealed scope has deferred on this thread.
pub(crate) fn take_deferred() -> Vec<Job> {
    DEFERRED.try_with(RefCell::take).unwrap_or_default()
}

/// Marks this thread as running a capture's closure, until it is dropped.
pub(crate) struct Capturing(());

impl Capturing {
    pub(crate) fn begin() -> Self {
        CAPTURES.set(CAPTURES.get() + 1);
        Self(())
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        CAPTURES.set(CAPTURES.get() - 1);
    }
}

pub(crate) const BLOCKS_IN_CAPTURE: &str =
    "a blocking call cannot be made during a capture; make it before or after the capture";

/// Returns whether this thread is running a capture's closure.
#[inline]
pub(crate) fn is_recording() -> bool {
    CAPTURES.get() > 0
}

/// Refuses a call that would take effect at once, where the caller expects it to be recorded.
pub(crate) fn check_may_block() -> Result<()> {
    match is_recording() {
        false => Ok(()),
        true => Err(Error::Capture(BLOCKS_IN_CAPTURE)),
    }
}
