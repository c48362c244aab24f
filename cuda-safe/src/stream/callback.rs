//! Running a closure on the host, in stream order.

use super::Stream;
use crate::Result;
use crate::driver::call;
use crate::driver::scope::{self, Sealed};
use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe};
use std::thread;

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
        let data = Box::into_raw(Box::new(callback));
        // SAFETY: the stream is alive and not capturing, so `run::<F>` gets `data` once at most.
        let queued = unsafe { call!(cuLaunchHostFunc(queue.raw(), Some(run::<F>), data.cast())) };
        if queued.is_ok() {
            queue.queued(false);
        } else {
            drop(queue);
            // SAFETY: the driver did not take the box.
            drop(unsafe { Box::from_raw(data) });
        }
        queued
    }
}

/// # Safety
/// `data` must be a `Box<F>` that nobody else uses.
unsafe extern "C" fn run<F: FnOnce()>(data: *mut c_void) {
    // SAFETY: the caller passes the box on.
    let callback = unsafe { Box::from_raw(data.cast::<F>()) };
    scope::seal(Sealed::Callback, || {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(callback)) {
            let report = AssertUnwindSafe(|| {
                drop(payload);
                log::error!("a host callback panicked");
            });
            // The payload's drop and the logger are the caller's code too.
            mem::forget(panic::catch_unwind(report));
        }
    });
    let jobs = scope::take_deferred();
    if !jobs.is_empty() {
        // Without a thread they are leaked: they must not run on this one.
        let jobs = ManuallyDrop::new(jobs);
        let run_all = move || {
            ManuallyDrop::into_inner(jobs)
                .into_iter()
                .for_each(|job| job())
        };
        drop(
            thread::Builder::new()
                .name("cuda-safe-drop".into())
                .spawn(run_all),
        );
    }
}
