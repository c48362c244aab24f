//! Running a closure on the host, in stream order.

use super::{Cleaner, Stream};
use crate::Result;
use crate::driver::call;
use crate::driver::scope::{self, Closure, Deferring, report};
use crate::order::PendingCallback;
use std::ffi::c_void;
use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

/// What the driver passes to `run`.
struct Payload<F> {
    callback: F,
    /// For the drops that may block, and for the rest.
    cleaners: [Arc<Cleaner>; 2],
    _pending: PendingCallback,
}

impl Stream {
    /// Runs `callback` on a thread of the driver once the work so far has finished. Later work on
    /// the stream waits for it, so keep it short, and never block it on GPU work.
    ///
    /// Inside it, calls into this crate fail with [`Error::Reentrant`](crate::Error::Reentrant), and
    /// dropped handles are released afterwards, on another thread. A panic is caught and logged.
    /// After a fault it may be neither run nor dropped, or may run as if all were well: to learn of completion, use
    /// [`completion`](Self::completion).
    ///
    /// # Errors
    /// [`Error::Capture`](crate::Error::Capture) if the stream is being captured.
    #[doc(alias = "cuLaunchHostFunc")]
    pub fn call_on_host<F: FnOnce() + Send + 'static>(&self, callback: F) -> Result<()> {
        let queue = self.enter()?;
        queue.refuse_in_capture("a host callback runs once, so it cannot be captured")?;
        let mut operation = queue.begin()?;
        operation.fence()?;
        let data = Box::into_raw(Box::new(Payload {
            callback,
            cleaners: self.inner.cleaner.get_or_init(Default::default).clone(),
            _pending: PendingCallback::new(),
        }));
        operation.number();
        // SAFETY: the stream is alive and not capturing, so `run::<F>` gets `data` once at most.
        let queued = unsafe { call!(cuLaunchHostFunc(queue.raw(), Some(run::<F>), data.cast())) };
        drop(operation);
        drop(queue);
        if queued.is_err() {
            // SAFETY: the driver did not take the box.
            drop(unsafe { Box::from_raw(data) });
        }
        queued
    }
}

/// # Safety
/// `data` must be a `Box<Payload<F>>` that nobody else uses.
unsafe extern "C" fn run<F: FnOnce()>(data: *mut c_void) {
    // SAFETY: the caller passes the box on.
    let payload = *unsafe { Box::from_raw(data.cast::<Payload<F>>()) };
    let deferring = Deferring::begin();
    scope::in_closure(Closure::Callback, || {
        if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(payload.callback)) {
            report!(Error, "a host callback panicked");
            // Its drop is the caller's code too.
            mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(panic))));
        }
    });
    (payload.cleaners.iter().zip(deferring.into_jobs()))
        .for_each(|(cleaner, jobs)| cleaner.run(jobs));
}
