//! What this thread is in the middle of, and what has to wait until that is over.

use crate::sync::per_thread;
use crate::{Error, Result};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

/// A drop or a log message that has been put off.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// A closure of the caller's in which this crate must not be called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closure {
    /// On the driver's callback thread, where any driver call may deadlock.
    Callback,
    /// With an open access, for which a call could wait.
    Loan,
}

/// It has no destructor, so it still works while the thread's other values are being dropped.
struct State {
    closure: Cell<Option<Closure>>,
    deferring: Cell<u32>,
    /// The length of `CAPTURES`, or 0 while those are to be ignored.
    captures: Cell<usize>,
    jobs: ManuallyDrop<RefCell<Vec<Job>>>,
    /// A callback's drops that never block, and so must not queue behind one that does.
    quick_jobs: ManuallyDrop<RefCell<Vec<Job>>>,
}

/// A capture that this thread has queued work in. Any thread may end it.
struct ThreadCapture {
    recording: Weak<dyn Any + Send + Sync>,
    is_over: Arc<AtomicBool>,
    /// It refuses all other work of this thread.
    is_exclusive: bool,
}

per_thread! {
    static STATE: State = const {
        State {
            closure: Cell::new(None),
            deferring: Cell::new(0),
            captures: Cell::new(0),
            jobs: ManuallyDrop::new(RefCell::new(Vec::new())),
            quick_jobs: ManuallyDrop::new(RefCell::new(Vec::new())),
        }
    };
    static CAPTURES: RefCell<Vec<ThreadCapture>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub(crate) fn closure() -> Option<Closure> {
    STATE.with(|state| state.closure.get())
}

#[inline]
pub(crate) fn check_may_call() -> Result<()> {
    match closure() {
        None => Ok(()),
        Some(Closure::Callback) => Err(Error::Reentrant("a host callback")),
        Some(Closure::Loan) => Err(Error::Reentrant("the closure of Stream::lend")),
    }
}

/// Runs `body` with calls refused. The caller must be [`Deferring`].
pub(crate) fn in_closure<R>(closure: Closure, body: impl FnOnce() -> R) -> R {
    struct Restore(Option<Closure>);
    impl Drop for Restore {
        fn drop(&mut self) {
            STATE.with(|state| state.closure.set(self.0));
        }
    }
    let _restore = Restore(STATE.with(|state| state.closure.replace(Some(closure))));
    body()
}

/// Puts this thread's drops and log messages off until it is dropped. Both can run the caller's code,
/// which may call us or block, so whoever holds a lock or an open access holds one of these too.
pub(crate) struct Deferring(PhantomData<*mut ()>);

impl Deferring {
    #[inline]
    pub(crate) fn begin() -> Self {
        STATE.with(|state| state.deferring.set(state.deferring.get() + 1));
        Self(PhantomData)
    }

    /// Returns a callback's jobs that may block, and the rest, for other threads to run.
    pub(crate) fn into_jobs(self) -> [Vec<Job>; 2] {
        STATE.with(|state| [state.jobs.take(), state.quick_jobs.take()])
    }
}

impl Drop for Deferring {
    #[inline]
    fn drop(&mut self) {
        let has_jobs = STATE.with(|state| {
            state.deferring.set(state.deferring.get() - 1);
            state.deferring.get() == 0 && !state.jobs.borrow().is_empty()
        });
        if has_jobs {
            run_deferred();
        }
    }
}

#[cold]
fn run_deferred() {
    // A logger that panics must not cost the drops behind it.
    let run = |job| panic::catch_unwind(AssertUnwindSafe(job)).err();
    let jobs = STATE.with(|state| state.jobs.take());
    let mut panics: Vec<_> = jobs.into_iter().filter_map(run).collect();
    match panics.pop() {
        Some(payload) if !std::thread::panicking() => panic::resume_unwind(payload),
        other => mem::forget(other),
    }
}

#[inline]
pub(crate) fn is_deferring() -> bool {
    STATE.with(|state| state.deferring.get() > 0)
}

/// Runs `job` now, or once this thread is no longer [`Deferring`].
#[inline]
pub(crate) fn run_or_defer(job: impl FnOnce() + Send + 'static) {
    match is_deferring() {
        false => job(),
        true => STATE.with(|state| state.jobs.borrow_mut().push(Box::new(job))),
    }
}

/// Puts off a job that never blocks. This thread must be in a callback.
pub(crate) fn defer_quick(job: Job) {
    STATE.with(|state| state.quick_jobs.borrow_mut().push(job));
}

/// Logs a message through [`run_or_defer`]. Nothing in this crate logs in another way.
macro_rules! report {
    ($level:ident, $($message:tt)*) => {
        if log::Level::$level <= log::max_level().min(log::STATIC_MAX_LEVEL) {
            let message = format!($($message)*);
            $crate::driver::scope::run_or_defer(move || log::log!(log::Level::$level, "{message}"));
        }
    };
}
pub(crate) use report;

/// Runs `action` on this thread's open captures, unless the thread is ending.
fn with_captures<R: Default>(action: impl FnOnce(&mut Vec<ThreadCapture>) -> R) -> R {
    let open = |all: &RefCell<Vec<ThreadCapture>>| {
        let mut all = all.borrow_mut();
        all.retain(|capture| !capture.is_over.load(Ordering::Acquire));
        let result = action(&mut all);
        STATE.with(|state| state.captures.set(all.len()));
        result
    };
    CAPTURES.try_with(open).unwrap_or_default()
}

/// Counts a capture as this thread's until `is_over`. Once it has been exclusive, it stays so.
pub(crate) fn enter_capture(
    recording: Weak<dyn Any + Send + Sync>,
    is_over: &Arc<AtomicBool>,
    is_exclusive: bool,
) {
    with_captures(|all| {
        match (all.iter_mut()).find(|known| Arc::ptr_eq(&known.is_over, is_over)) {
            Some(known) => known.is_exclusive |= is_exclusive,
            None => all.push(ThreadCapture {
                recording,
                is_over: is_over.clone(),
                is_exclusive,
            }),
        }
    });
}

/// Returns no less than the number of this thread's open captures.
#[inline]
pub(crate) fn most_captures() -> usize {
    STATE.with(|state| state.captures.get())
}

/// Returns the recordings of this thread's open captures. `most_captures` must not be 0.
pub(crate) fn captures<R: Any + Send + Sync>() -> Vec<Arc<R>> {
    let recording = |capture: &ThreadCapture| capture.recording.upgrade()?.downcast().ok();
    with_captures(|all| all.iter().filter_map(recording).collect())
}

/// Runs `body` as if this thread had no capture.
pub(crate) fn ignoring_captures<R>(body: impl FnOnce() -> R) -> R {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            STATE.with(|state| state.captures.set(self.0));
        }
    }
    let _restore = Restore(STATE.with(|state| state.captures.replace(0)));
    body()
}

pub(crate) const BLOCKS_IN_CAPTURE: &str =
    "a blocking call cannot be made during a capture; make it before or after the capture";

/// Returns whether a capture refuses all other work of this thread.
#[inline]
pub(crate) fn refuses_other_work() -> bool {
    most_captures() > 0 && has_exclusive_capture()
}

#[cold]
fn has_exclusive_capture() -> bool {
    with_captures(|all| all.iter().any(|capture| capture.is_exclusive))
}

/// Refuses a call that would take effect at once, where the caller expects it to be recorded.
#[inline]
pub(crate) fn check_may_block() -> Result<()> {
    match refuses_other_work() {
        false => Ok(()),
        true => Err(Error::Capture(BLOCKS_IN_CAPTURE)),
    }
}
