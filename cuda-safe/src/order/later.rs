//! Running the caller's code once some work has finished, without blocking whoever asks for it.

use super::Timeline;
use crate::context::{Extension, Presence};
use crate::driver::capture_mode::Relaxed;
use crate::driver::scope::{self, Job, report};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use rustc_hash::FxHashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

const PAUSE: Duration = Duration::from_micros(200);

/// A job is leaked once the driver has failed so often to say whether its work has finished.
const MOST_FAILURES: u32 = 3;

struct Pending {
    uses: Vec<(Arc<Timeline>, u64)>,
    job: Job,
    failures: u32,
    /// A reset of any context that is involved waits for the job.
    _errands: Vec<Box<dyn Send>>,
}

#[derive(Default)]
struct Later(Mutex<State>);

#[derive(Default)]
struct State {
    new: Vec<Pending>,
    has_thread: bool,
}

impl Extension for Arc<Later> {}

impl Context {
    /// Runs `job` after `uses`, and after our captures in the context, which it might end by synchronizing.
    /// With no use, that takes no other thread. The context must have been checked.
    pub(crate) fn after_uses(&self, uses: Vec<(Arc<Timeline>, u64)>, job: Job) {
        // A borrowed context may be destroyed once the caller's handles are gone.
        let alive = (!self.is_borrowed()).then(|| self.clone());
        let job = Box::new(move || {
            job();
            drop(alive);
        });
        if uses.is_empty() {
            return self.after_captures(Box::new(|| scope::run_or_defer(job)));
        }
        let presences = uses.iter().map(|(on, _)| on.presence());
        let errands = (presences.chain([self.presence()]))
            .map(|presence| Box::new(presence.errand()) as _)
            .collect();
        let later = self.extension::<Arc<Later>>();
        let mut state = lock(&later.0);
        state.new.push(Pending {
            uses,
            job,
            failures: 0,
            _errands: errands,
        });
        if mem::replace(&mut state.has_thread, true) {
            return;
        }
        drop(state);
        let (later, presence) = (later.clone(), self.presence().clone());
        let serve = move || later.serve(&presence);
        let builder = thread::Builder::new().name("cuda-safe-owner".into());
        if builder.spawn(serve.clone()).is_err() {
            self.after_captures(Box::new(|| scope::run_or_defer(serve)));
        }
    }
}

impl Pending {
    /// `unfinished` has each stream's earliest operation that is known not to have finished.
    fn is_due(&self, unfinished: &mut FxHashMap<u64, u64>) -> Result<bool> {
        for (timeline, seq) in &self.uses {
            let first = unfinished.entry(timeline.id()).or_insert(u64::MAX);
            match (seq < first).then(|| timeline.is_done(*seq)) {
                // A context that has faulted runs nothing more.
                Some(Ok(true) | Err(Error::Fault { .. })) => {}
                None | Some(Ok(false) | Err(Error::Capture(_))) => {
                    *first = (*first).min(*seq);
                    return Ok(false);
                }
                Some(Err(error)) => return Err(error),
            }
        }
        Ok(true)
    }
}

impl Later {
    fn serve(&self, presence: &Presence) {
        // The jobs' own calls must not end another library's capture.
        let _mode = Relaxed::enter_if(true);
        let mut waiting = Vec::new();
        loop {
            let mut state = lock(&self.0);
            waiting.append(&mut state.new);
            state.has_thread = !waiting.is_empty();
            if !state.has_thread {
                return;
            }
            drop(state);

            let mut unfinished = FxHashMap::default();
            for mut pending in mem::take(&mut waiting) {
                match pending.is_due(&mut unfinished) {
                    // Captures are not kept out meanwhile, as the job may wait for a thread that begins one.
                    Ok(true) if presence.exclude_captures().is_some() => {
                        // A panic has been printed, and must not cost the jobs behind it.
                        mem::forget(panic::catch_unwind(AssertUnwindSafe(pending.job)));
                    }
                    Err(error) if pending.failures == MOST_FAILURES => {
                        mem::forget(pending.job);
                        report!(Warn, "leaking adopted memory that may be in use: {error}");
                    }
                    outcome => {
                        pending.failures += u32::from(outcome.is_err());
                        waiting.push(pending);
                    }
                }
            }
            if !waiting.is_empty() {
                thread::sleep(PAUSE);
            }
        }
    }
}
