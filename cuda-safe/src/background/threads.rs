//! The one way to start a thread.

use crate::driver::capture_mode::Relaxed;
use crate::driver::scope::Job;
use crate::sync::{Condvar, Mutex, lock, new_condvar, wait_at_most};
use crate::{Error, Result};
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{mem, thread};

/// Threads with one name, which all contexts share. Each stays a while for the next job, so there are only as
/// many as there have lately been jobs at once.
pub(crate) struct Threads {
    name: &'static str,
    linger: Duration,
    state: Mutex<State>,
    has_job: Condvar,
}

struct State {
    idle: usize,
    /// Never more than there are idle threads.
    jobs: VecDeque<Job>,
}

/// Runs the caller's code. A panic has been printed, and must not cost the jobs behind it.
pub(crate) fn run_caught(job: impl FnOnce()) {
    // The payload's drop is the caller's code too.
    mem::forget(panic::catch_unwind(AssertUnwindSafe(job)));
}

impl Threads {
    /// The system shows 15 bytes of `name`.
    pub(crate) const fn new(name: &'static str, linger: Duration) -> Self {
        Self {
            name,
            linger,
            state: Mutex::new(State {
                idle: 0,
                jobs: VecDeque::new(),
            }),
            has_job: new_condvar(),
        }
    }

    /// Starts `job` at once, on an idle thread or a new one.
    pub(crate) fn run(&'static self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut state = lock(&self.state);
        if state.idle > state.jobs.len() {
            state.jobs.push_back(Box::new(job));
            drop(state);
            self.has_job.notify_one();
            return Ok(());
        }
        drop(state);
        let serve = move || {
            // The caller's drops and wakers must not end another library's capture. The mode ends with the thread.
            mem::forget(Relaxed::enter_if(true));
            job();
            while let Some(job) = self.next_job() {
                job();
            }
        };
        let started = thread::Builder::new().name(self.name.into()).spawn(serve);
        started.map(drop).map_err(|cause| Error::Io {
            what: format!("start the thread {}", self.name),
            cause,
        })
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        state.idle += 1;
        let has_none = |state: &mut State| state.jobs.is_empty();
        state = wait_at_most(&self.has_job, state, self.linger, has_none);
        state.idle -= 1;
        state.jobs.pop_front()
    }
}
