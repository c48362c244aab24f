//! Drops that are carried out in turn, on a thread of ours.

use super::{Threads, run_caught};
use crate::Result;
use crate::driver::scope::Job;
use crate::sync::{Condvar, Mutex, ThreadId, lock, this_thread, wait_at_most};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

static THREADS: Threads = Threads::new("cuda-safe-drop", Duration::from_millis(10));

/// Each kind has a queue of its own, so that a slow job holds no quick one up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobKind {
    /// A free of ours that never blocks.
    Quick,
    /// Unpinning pages of ours, for which the driver waits for every running kernel.
    Unpin,
    /// Dropping the caller's owner of GPU memory.
    Owner,
    /// A drop that may wait for the GPU, and run the caller's code too.
    Blocking,
}

impl JobKind {
    pub(super) const COUNT: usize = 4;
}

#[derive(Default)]
pub(super) struct JobQueue {
    state: Mutex<State>,
    has_run: Condvar,
}

#[derive(Default)]
struct State {
    jobs: Vec<Job>,
    /// How many have been added, and how many of those have run.
    added: usize,
    done: usize,
    is_served: bool,
    thread: Option<ThreadId>,
}

impl JobQueue {
    /// The job never runs on this thread. If no other can start, the next call tries again.
    pub(super) fn add(self: &Arc<Self>, job: Job) {
        let mut state = lock(&self.state);
        state.jobs.push(job);
        state.added += 1;
        let _ = self.start(&mut state);
    }

    /// Blocks until the jobs so far have run, unless one of them is the caller.
    pub(super) fn wait(self: &Arc<Self>, patience: Duration) -> Result<()> {
        let mut state = lock(&self.state);
        self.start(&mut state)?;
        if state.thread != Some(this_thread()) {
            let last = state.added;
            let is_behind = |state: &mut State| state.done < last;
            drop(wait_at_most(&self.has_run, state, patience, is_behind));
        }
        Ok(())
    }

    fn start(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if !state.is_served && !state.jobs.is_empty() {
            let this = self.clone();
            THREADS.run(move || this.serve())?;
            state.is_served = true;
        }
        Ok(())
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        state.thread = Some(this_thread());
        while !state.jobs.is_empty() {
            let (jobs, last) = (mem::take(&mut state.jobs), state.added);
            drop(state);
            jobs.into_iter().for_each(run_caught);
            state = lock(&self.state);
            state.done = last;
            self.has_run.notify_all();
        }
        (state.is_served, state.thread) = (false, None);
    }
}
