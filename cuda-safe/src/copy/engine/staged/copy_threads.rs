//! Threads that share copies between host buffers. Their work needs no driver, so they never get stuck.

use crate::background::Threads;
use crate::copy::engine::host;
use crate::copy::plan::{Chunks, End};
use crate::layout::Geometry;
use crate::sync::{BriefLock, ThreadId, this_thread};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// The bytes that a thread copies at a time: 15 to 30 µs of work.
const TASK_BYTES: usize = 128 << 10;

/// An idle helper stays awake so long, as waking takes as long as several tasks.
const AWAKE: Duration = Duration::from_micros(200);

/// Starting them takes as long as copying a few MiB.
static THREADS: Threads = Threads::new("cuda-safe-stage", Duration::from_secs(1));

struct Task {
    geometry: Geometry,
    past_cache: bool,
    /// The thread whose copy it is part of.
    caller: ThreadId,
    /// The tasks of its job that have not finished.
    left: Arc<AtomicUsize>,
}

#[derive(Default)]
struct TaskQueue {
    /// A thread that slept on this lock would lose the time of several tasks.
    tasks: BriefLock<VecDeque<Task>>,
    /// Their number.
    waiting: AtomicUsize,
    /// How many helpers are awake, and how many the last job allowed.
    helpers: AtomicUsize,
    allowed: AtomicUsize,
}

#[derive(Default)]
pub(super) struct CopyThreads(Arc<TaskQueue>);

/// Copies that have been handed to the threads. Dropping it waits for them.
pub(super) struct CopyJob<'a> {
    shared: &'a Arc<TaskQueue>,
    left: Arc<AtomicUsize>,
    caller: ThreadId,
    threads: usize,
    is_large: bool,
}

impl CopyThreads {
    /// Returns a job for so many threads, the caller's included. One that `is_large` does not fit the cache.
    pub(super) fn job(&self, threads: usize, is_large: bool) -> CopyJob<'_> {
        CopyJob {
            shared: &self.0,
            left: Arc::default(),
            caller: this_thread(),
            threads,
            is_large,
        }
    }
}

impl CopyJob<'_> {
    /// Begins a copy into a buffer, or out of one if it `is_download`.
    ///
    /// # Safety
    /// That of [`host::copy`], until `finish` returns or the job is dropped.
    pub(super) unsafe fn start(&mut self, geometry: &Geometry, is_download: bool) {
        let parts = Chunks::new(
            geometry,
            TASK_BYTES,
            if is_download { End::Src } else { End::Dst },
        );
        self.left.fetch_add(parts.count(), Ordering::Relaxed);
        let tasks = Vec::from_iter((0..parts.count()).map(|index| Task {
            geometry: parts.get(index),
            // The GPU reads a buffer sooner from memory than from the caches of several cores.
            past_cache: !is_download || self.is_large,
            caller: self.caller,
            left: self.left.clone(),
        }));
        self.shared.with_tasks(|all| all.extend(tasks));
        (self.shared.allowed).store(self.threads.saturating_sub(1), Ordering::Relaxed);
        self.shared.call_helper();
    }

    /// Works until this job's copies are done. It leaves other threads' tasks alone, or a small copy would
    /// first work through all that a large one has queued.
    pub(super) fn finish(&mut self) {
        while self.left.load(Ordering::Acquire) > 0 {
            if !self.shared.run_one(|task| task.caller == self.caller) {
                thread::yield_now();
            }
        }
    }
}

impl Drop for CopyJob<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}

impl TaskQueue {
    fn with_tasks<R>(&self, change: impl FnOnce(&mut VecDeque<Task>) -> R) -> R {
        let mut tasks = self.tasks.lock();
        let result = change(&mut tasks);
        self.waiting.store(tasks.len(), Ordering::Relaxed);
        result
    }

    fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Runs the oldest task that `is_wanted`, if there is one.
    fn run_one(&self, is_wanted: impl Fn(&Task) -> bool) -> bool {
        let take = |all: &mut VecDeque<Task>| all.remove(all.iter().position(is_wanted)?);
        let Some(task) = (self.waiting() > 0)
            .then(|| self.with_tasks(take))
            .flatten()
        else {
            return false;
        };
        // SAFETY: whoever started the job vouches for the memory until `left` is 0.
        unsafe {
            match task.past_cache {
                true => host::copy_past_cache(&task.geometry),
                false => host::copy(&task.geometry),
            }
        }
        task.left.fetch_sub(1, Ordering::Release);
        true
    }

    /// Calls one more helper, and returns whether there was work for one.
    fn call_helper(self: &Arc<Self>) -> bool {
        // The caller takes the first tasks, so a small copy calls nobody.
        let order = Ordering::Relaxed;
        let wanted = (self.allowed.load(order)).min(self.waiting().saturating_sub(2));
        let one_more = |helpers| (helpers < wanted).then_some(helpers + 1);
        if self.helpers.fetch_update(order, order, one_more).is_err() {
            return false;
        }
        // A helper that cannot start leaves its tasks to the others.
        let this = self.clone();
        let started = THREADS.run(move || this.help()).is_ok();
        self.helpers.fetch_sub(usize::from(!started), order);
        started
    }

    fn help(self: &Arc<Self>) {
        // Each calls the others, which keeps that cost from the caller.
        while self.call_helper() {}
        let mut busy = Instant::now();
        while busy.elapsed() < AWAKE {
            match self.run_one(|_| true) {
                true => busy = Instant::now(),
                false => thread::yield_now(),
            }
        }
        self.helpers.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::{CopyThreads, Geometry, thread};

    #[test]
    fn a_copy_does_not_wait_for_the_tasks_that_another_thread_queued_before() {
        let (threads, src, mut dst) = (CopyThreads::default(), [7u8; 2], [0u8; 2]);
        let (to, from) = (
            dst.as_mut_ptr().expose_provenance() as u64,
            src.as_ptr().expose_provenance() as u64,
        );
        // With one thread, a job calls no helper.
        let start = |at| {
            let mut job = threads.job(1, false);
            // SAFETY: each job has a byte of its own, and is dropped before the arrays are used again.
            unsafe { job.start(&Geometry::flat(to + at, from + at, 1), false) };
            job
        };
        let others = thread::scope(|scope| scope.spawn(|| start(0)).join().unwrap());
        drop(start(1));
        assert_eq!(threads.0.waiting(), 1);
        drop(others);
        assert_eq!(dst, src);
    }
}
