//! Keeping captures apart from calls that synchronize the whole context, which would end them.

use super::{Context, Presence};
use crate::driver::scope::{self, Job};
use crate::sync::{Condvar, Mutex, lock, wait_while};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Captures {
    state: Mutex<State>,
    quiet_ended: Condvar,
}

#[derive(Default)]
struct State {
    captures: usize,
    quiets: usize,
    deferred: Vec<Job>,
}

/// Counts as one capture in a context until it is dropped.
pub(crate) struct Counted(Context);

/// Keeps captures in a context from beginning until it is dropped.
pub(crate) struct Quiet<'a>(&'a Captures);

impl Presence {
    /// Returns `None` while a capture is in progress.
    pub(crate) fn exclude_captures(&self) -> Option<Quiet<'_>> {
        let mut state = lock(&self.captures.state);
        (state.captures == 0).then(|| {
            state.quiets += 1;
            Quiet(&self.captures)
        })
    }
}

impl Context {
    /// Waits for the calls that are synchronizing the context, and keeps new ones out.
    pub(crate) fn count_capture(&self) -> Counted {
        let captures = &self.presence().captures;
        let mut state = lock(&captures.state);
        state.captures += 1;
        drop(wait_while(&captures.quiet_ended, state, |state| {
            state.quiets > 0
        }));
        Counted(self.clone())
    }

    /// Like `exclude_captures`, for a call that is refused during any capture.
    pub(crate) fn may_synchronize(&self) -> Result<Quiet<'_>> {
        scope::check_may_block()?;
        self.presence()
            .exclude_captures()
            .ok_or(Error::Capture(scope::BLOCKS_IN_CAPTURE))
    }

    /// Runs `job` once the captures in progress have ended.
    pub(crate) fn after_captures(&self, job: Job) {
        let mut state = lock(&self.presence().captures.state);
        if state.captures > 0 {
            return state.deferred.push(job);
        }
        drop(state);
        job();
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut state = lock(&self.0.presence().captures.state);
        state.captures -= 1;
        let jobs = if state.captures == 0 {
            std::mem::take(&mut state.deferred)
        } else {
            Vec::new()
        };
        drop(state);
        jobs.into_iter().for_each(scope::run_or_defer);
    }
}

impl Drop for Quiet<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.quiets -= 1;
        if state.captures > 0 {
            self.0.quiet_ended.notify_all();
        }
    }
}
