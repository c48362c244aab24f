//! Running a closure on the host, in stream order.

use super::Stream;
use crate::background::{JobKind, run_caught};
use crate::context::Liveness;
use crate::driver::call;
use crate::driver::scope::{self, Closure, Deferring, report};
use crate::error::brief;
use crate::order::PendingCallback;
use crate::{Error, Result};
use cuda_safe_trace::Kind;
use cuda_safe_trace::record::Activity;
use cuda_sys::CUhostFn;
use std::any::Any;
use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

/// A closure that the driver calls on a thread of its own.
pub(crate) struct Callback<F> {
    callback: F,
    /// Of the context whose threads carry its drops out.
    liveness: Arc<Liveness>,
}

impl<F: FnOnce() + Send + 'static> Callback<F> {
    /// Has `register` give the driver a function and its argument. After a failure the closure comes back,
    /// to be dropped once the caller holds no lock.
    ///
    /// # Safety
    /// The driver must call the function at most once, and not at all if `register` fails.
    pub(crate) unsafe fn hand_over<R>(
        stream: &Stream,
        callback: F,
        register: impl FnOnce(CUhostFn, *mut c_void) -> Result<R>,
    ) -> Result<R, (Error, Box<Self>)> {
        let liveness = stream.context().liveness().clone();
        let data = Box::into_raw(Box::new(Self { callback, liveness }));
        // SAFETY: the driver did not take the box.
        register(Some(run::<F>), data.cast())
            .map_err(|error| (error, unsafe { Box::from_raw(data) }))
    }
}

impl Stream {
    /// Runs `callback` on a thread of the driver once the work so far has finished. Later work on
    /// the stream waits for it, so keep it short, and never block it on GPU work. The driver may run the callbacks
    /// of all streams one at a time, so never let one wait for another either.
    ///
    /// Inside it, calls into this crate fail with [`Error::Reentrant`](crate::Error::Reentrant), and
    /// dropped handles are released afterwards, on another thread. A panic is caught, and the next wait
    /// for the stream, or for its later work, returns [`Error::CallbackPanicked`].
    /// After a fault it may be neither run nor dropped, or may run as if all were well: to learn of completion, use
    /// [`completion`](Self::completion).
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) if the stream is being captured.
    #[doc(alias = "cuLaunchHostFunc")]
    #[track_caller]
    pub fn call_on_host<F: FnOnce() + Send + 'static>(&self, callback: F) -> Result<()> {
        let queue = self.enter()?;
        queue.refuse_in_capture("a host callback runs once, so it cannot be captured")?;
        let mut operation = queue.begin()?;
        operation.fence()?;
        let (timeline, seq) = (queue.timeline().clone(), operation.number());
        let pending = PendingCallback::new();
        let callback = move || {
            let _pending = pending;
            if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(callback)) {
                let message = brief(message_of(&*panic)).into_owned();
                report!(Error, "a host callback panicked: {message}");
                timeline.panic.note(seq, message);
            }
        };
        let mut refused = None;
        // SAFETY: the stream is alive and not capturing, so the function is called once at most.
        let hand_over = || unsafe {
            let launch = |run, data| call!(cuLaunchHostFunc(queue.raw(), run, data));
            Callback::hand_over(self, callback, launch).map_err(|(error, callback)| {
                refused = Some(callback);
                error
            })
        };
        let queued = queue.watch(
            || Some(Activity::Other(Kind::Callback)),
            [].into_iter(),
            hand_over,
        );
        drop(operation);
        drop(queue);
        drop(refused);
        queued
    }
}

fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = || panic.downcast_ref().map(String::as_str);
    (panic.downcast_ref().copied().or_else(formatted)).unwrap_or("it gave no message")
}

/// # Safety
/// `data` must be a `Box<Callback<F>>` that nobody else uses.
unsafe extern "C" fn run<F: FnOnce()>(data: *mut c_void) {
    // SAFETY: the caller passes the box on.
    let payload = *unsafe { Box::from_raw(data.cast::<Callback<F>>()) };
    let deferring = Deferring::begin();
    scope::in_closure(Closure::Callback, || run_caught(payload.callback));
    let kinds = [JobKind::Blocking, JobKind::Quick];
    for (kind, jobs) in kinds.into_iter().zip(deferring.into_jobs()) {
        (jobs.into_iter()).for_each(|job| payload.liveness.background.run(kind, job));
    }
}
