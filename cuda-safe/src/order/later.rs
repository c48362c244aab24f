//! Running the caller's code once some work has finished, without blocking whoever asks for it.

use super::Uses;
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

/// The thread ends after so many pauses with nothing to do, so that a loop does not start one for each step.
const IDLE_PAUSES: u32 = 50;

/// A job is leaked once the driver has failed so often to say whether its work has finished.
const MOST_FAILURES: u32 = 3;

struct Pending {
    uses: Uses,
    job: Job,
    failures: u32,
    /// A reset of any other context that is involved waits for the job.
    _errands: Vec<Box<dyn Send>>,
}

#[derive(Default)]
struct Later(Mutex<State>);

#[derive(Default)]
struct State {
    new: Vec<Pending>,
    has_thread: bool,
    /// While there is a job, what keeps the context alive and its reset waiting.
    busy: Option<Box<dyn Send>>,
}

impl Extension for Arc<Later> {}

impl Context {
    /// A borrowed context may be destroyed once the caller's handles are gone.
    fn unless_borrowed(&self) -> Option<Self> {
        (!self.is_borrowed()).then(|| self.clone())
    }

    /// Runs `job` after our captures in the context, which it might end by synchronizing. With none, that is
    /// on this thread. The context must have been checked.
    pub(crate) fn run_outside_captures(&self, job: Job) {
        let alive = self.unless_borrowed();
        self.after_captures(Box::new(|| {
            scope::run_or_defer(|| {
                job();
                drop(alive);
            });
        }));
    }

    /// Like `run_outside_captures`, after `uses` and on a thread of ours.
    pub(crate) fn run_later(&self, uses: Uses, job: Job) {
        let elsewhere = uses.iter().filter(|(on, _)| !on.is_in(self));
        let errands = (elsewhere.map(|(on, _)| Box::new(on.presence().errand()) as _)).collect();
        let later = self.extension::<Arc<Later>>();
        let mut state = lock(&later.0);
        state.new.push(Pending {
            uses,
            job,
            failures: 0,
            _errands: errands,
        });
        (state.busy)
            .get_or_insert_with(|| Box::new((self.unless_borrowed(), self.presence().errand())));
        if mem::replace(&mut state.has_thread, true) {
            return;
        }
        drop(state);
        let (later, presence) = (later.clone(), self.presence().clone());
        let serve = move || later.serve(&presence);
        let builder = thread::Builder::new().name("cuda-safe-owner".into());
        if builder.spawn(serve.clone()).is_err() {
            self.run_outside_captures(Box::new(serve));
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
        let (mut waiting, mut idle) = (Vec::new(), 0);
        loop {
            let mut state = lock(&self.0);
            waiting.append(&mut state.new);
            idle = if waiting.is_empty() { idle + 1 } else { 0 };
            state.has_thread = idle <= IDLE_PAUSES;
            let finished = state.busy.take_if(|_| idle > 0);
            drop(state);
            drop(finished);
            if idle > IDLE_PAUSES {
                return;
            }

            // The jobs' own calls must not end another library's capture.
            let mode = Relaxed::enter_if(idle == 0);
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
                        report!(Warn, "leaking memory that may be in use: {error}");
                    }
                    outcome => {
                        pending.failures += u32::from(outcome.is_err());
                        waiting.push(pending);
                    }
                }
            }
            drop(mode);
            thread::sleep(PAUSE);
        }
    }
}
