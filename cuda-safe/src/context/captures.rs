//! Keeping captures apart from calls that synchronize the whole context, which would end them.

use super::Context;
use crate::background::PATIENCE;
use crate::driver::scope::{self, Job};
use crate::sync::{Condvar, Mutex, ThreadId, lock, this_thread, wait_at_most, wait_while};
use crate::{Error, Result};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(super) struct Captures {
    state: Mutex<State>,
    changed: Condvar,
    /// Whether `open` has any. Each drop of an adopted buffer reads it.
    has_open: AtomicBool,
}

#[derive(Default)]
struct State {
    /// By a number that rises with each, and with the thread that began it.
    open: BTreeMap<u64, ThreadId>,
    /// Those that have ended, with the thread that is still running their jobs.
    ending: BTreeMap<u64, ThreadId>,
    begun: u64,
    no_capture_guards: usize,
    /// Each with the number of the last capture that it waits for. Captures that overlap may never all be over,
    /// so those that begin later do not count.
    waiting: VecDeque<(u64, Job)>,
}

/// Counts as one capture in a context until it is dropped.
pub(crate) struct CaptureGuard(Context, u64);

/// Keeps captures in a context from beginning until it is dropped.
pub(crate) struct NoCaptureGuard<'a>(&'a Captures);

impl Context {
    /// Waits for the calls that are synchronizing the context, and keeps new ones out.
    pub(crate) fn count_capture(&self) -> CaptureGuard {
        let captures = &self.liveness().captures;
        let mut state = lock(&captures.state);
        state.begun += 1;
        let number = state.begun;
        state.open.insert(number, this_thread());
        captures.has_open.store(true, Ordering::Release);
        drop(wait_while(&captures.changed, state, |state| {
            state.no_capture_guards > 0
        }));
        CaptureGuard(self.clone(), number)
    }

    /// Refuses a call that synchronizes the context during any capture.
    pub(crate) fn may_synchronize(&self) -> Result<NoCaptureGuard<'_>> {
        scope::check_may_block()?;
        let captures = &self.liveness().captures;
        let mut state = lock(&captures.state);
        if !state.open.is_empty() {
            return Err(Error::Capture(scope::BLOCKS_IN_CAPTURE));
        }
        state.no_capture_guards += 1;
        Ok(NoCaptureGuard(captures))
    }

    #[inline]
    pub(crate) fn has_open_captures(&self) -> bool {
        self.liveness().captures.has_open.load(Ordering::Acquire)
    }

    /// Runs `job` once the captures that are open now have ended, on the thread that ends the last of them.
    pub(crate) fn after_open_captures(&self, job: Job) {
        let mut state = lock(&self.liveness().captures.state);
        if !state.open.is_empty() {
            let last = state.begun;
            return state.waiting.push_back((last, job));
        }
        drop(state);
        job();
    }

    pub(super) fn has_jobs_behind_captures(&self) -> bool {
        !lock(&self.liveness().captures.state).waiting.is_empty()
    }

    /// Gives other threads some time to end their captures, and to run the jobs that wait for those.
    pub(super) fn wait_for_jobs_behind_captures(&self) {
        let Captures { state, changed, .. } = &self.liveness().captures;
        let state = lock(state);
        // What is behind a capture of this thread cannot run meanwhile.
        let ours = (state.open.iter().chain(&state.ending)).filter(|it| *it.1 == this_thread());
        let end = ours.map(|it| *it.0).min().unwrap_or(state.begun + 1);
        drop(wait_at_most(changed, state, PATIENCE, |state| {
            state.waiting.front().is_some_and(|&(last, _)| last < end)
                || state.ending.range(..end).next().is_some()
        }));
    }
}

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        let captures = &self.0.liveness().captures;
        let mut state = lock(&captures.state);
        state.open.remove(&self.1);
        let oldest = state.open.keys().next().copied();
        captures.has_open.store(oldest.is_some(), Ordering::Release);
        let due = (state.waiting).partition_point(|&(last, _)| oldest.is_none_or(|it| last < it));
        let jobs = Vec::from_iter(state.waiting.drain(..due));
        if jobs.is_empty() {
            return;
        }
        state.ending.insert(self.1, this_thread());
        drop(state);
        (jobs.into_iter()).for_each(|(_, job)| scope::run_or_defer(job));
        let (liveness, number) = (self.0.liveness().clone(), self.1);
        scope::run_or_defer(move || {
            lock(&liveness.captures.state).ending.remove(&number);
            liveness.captures.changed.notify_all();
        });
    }
}

impl Drop for NoCaptureGuard<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.no_capture_guards -= 1;
        if !state.open.is_empty() {
            self.0.changed.notify_all();
        }
    }
}
