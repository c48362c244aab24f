//! Our own threads: one way to start them, jobs that run in turn, and one watcher that polls.
//!
//! The caller's wakers run on the watcher and on the threads that sleep for futures. Drops may block, so they
//! run on neither.

mod jobs;
mod threads;
mod watcher;

pub(crate) use jobs::JobKind;
pub(crate) use threads::{Threads, run_caught};
pub(crate) use watcher::{PAUSE, Watched, next_pause};

use jobs::JobQueue;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;
use watcher::Watcher;

/// How long we wait for what the caller's code may hold up. That code may be waiting for us.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// What works in the background for one context. None of it has a thread while it has nothing to do.
#[derive(Default)]
pub(crate) struct Background {
    pub(crate) watcher: Arc<Watcher>,
    queues: [Arc<JobQueue>; JobKind::COUNT],
    /// How many threads sleep in the driver for futures.
    pub(crate) sleepers: AtomicUsize,
}

impl Background {
    /// Runs `job` on another thread, after the earlier ones of its kind.
    pub(crate) fn run(&self, kind: JobKind, job: crate::driver::scope::Job) {
        self.queues[kind as usize].add(job);
    }

    /// Blocks until the jobs so far have run. For the caller's code it gives up after [`PATIENCE`].
    pub(crate) fn wait_for(&self, kind: JobKind) -> crate::Result<()> {
        let is_ours = matches!(kind, JobKind::Quick | JobKind::Unpin);
        self.queues[kind as usize].wait(if is_ours { Duration::MAX } else { PATIENCE })
    }
}
