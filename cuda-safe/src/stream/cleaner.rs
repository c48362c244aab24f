//! Carrying out the drops that host callbacks have made, in turn on one thread.

use crate::driver::scope::Job;
use crate::sync::{Mutex, lock};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{mem, thread};

#[derive(Default)]
pub(super) struct Cleaner(Mutex<State>);

#[derive(Default)]
struct State {
    jobs: Vec<Job>,
    has_thread: bool,
}

impl Cleaner {
    /// The jobs never run on this thread. If no other can start, they wait for the next call.
    pub(super) fn run(self: &Arc<Self>, mut jobs: Vec<Job>) {
        let mut state = lock(&self.0);
        state.jobs.append(&mut jobs);
        if !state.has_thread && !state.jobs.is_empty() {
            let this = self.clone();
            let builder = thread::Builder::new().name("cuda-safe-drop".into());
            state.has_thread = builder.spawn(move || this.serve()).is_ok();
        }
    }

    fn serve(&self) {
        loop {
            let mut state = lock(&self.0);
            let jobs = mem::take(&mut state.jobs);
            state.has_thread = !jobs.is_empty();
            drop(state);
            if jobs.is_empty() {
                return;
            }
            for job in jobs {
                mem::forget(panic::catch_unwind(AssertUnwindSafe(job)));
            }
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // This may be the driver's thread, where not even dropping them is safe.
        mem::take(&mut self.jobs).into_iter().for_each(mem::forget);
    }
}
