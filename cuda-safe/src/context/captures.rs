//! The captures in progress in a context, and the drops that wait for them to end.

use super::Context;
use crate::driver::lock;
use crate::driver::scope::Job;

#[derive(Default)]
pub(super) struct Captures {
    active: usize,
    deferred: Vec<Job>,
}

/// Counts as one capture in a context until it is dropped.
pub(crate) struct Counted(Context);

impl Context {
    pub(crate) fn count_capture(&self) -> Counted {
        lock(&self.shared.captures).active += 1;
        Counted(self.clone())
    }

    pub(crate) fn is_capturing(&self) -> bool {
        lock(&self.shared.captures).active > 0
    }

    /// Runs `job` once no capture is in progress. For frees that synchronize the whole context,
    /// which would end a capture.
    pub(crate) fn after_captures(&self, job: Job) {
        let mut captures = lock(&self.shared.captures);
        if captures.active > 0 {
            return captures.deferred.push(job);
        }
        drop(captures);
        job();
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut captures = lock(&self.0.shared.captures);
        captures.active -= 1;
        let jobs = if captures.active == 0 {
            std::mem::take(&mut captures.deferred)
        } else {
            Vec::new()
        };
        drop(captures);
        jobs.into_iter().for_each(|job| job());
    }
}
