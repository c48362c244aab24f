//! Running a job once some work has finished, without blocking whoever asks for it.

use super::Timeline;
use crate::context::Extension;
use crate::driver::scope::{self, Job};
use crate::sync::{Mutex, lock};
use crate::{Context, Error};
use rustc_hash::FxHashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

const PAUSE: Duration = Duration::from_micros(200);

struct Pending {
    uses: Vec<(Arc<Timeline>, u64)>,
    job: Job,
    /// A reset of any context that is involved waits for the job.
    _errands: Vec<Box<dyn Send>>,
}

/// It holds no context, so that a context can end while a job waits for another's work.
#[derive(Default)]
struct Later(Mutex<State>);

#[derive(Default)]
struct State {
    new: Vec<Pending>,
    has_thread: bool,
}

impl Extension for Arc<Later> {}

impl Context {
    /// Runs `job` after `uses`: on this thread if there are none, and otherwise on one of ours. The context
    /// must have been checked.
    pub(crate) fn after_uses(&self, uses: Vec<(Arc<Timeline>, u64)>, job: Job) {
        if uses.is_empty() {
            return scope::run_or_defer(job);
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
            _errands: errands,
        });
        if mem::replace(&mut state.has_thread, true) {
            return;
        }
        drop(state);
        let (here, there) = (later.clone(), later.clone());
        let builder = thread::Builder::new().name("cuda-safe-drop".into());
        if builder.spawn(move || there.serve()).is_err() {
            scope::run_or_defer(move || here.serve());
        }
    }
}

impl Later {
    fn serve(&self) {
        let mut waiting = Vec::new();
        loop {
            let mut state = lock(&self.0);
            waiting.append(&mut state.new);
            state.has_thread = !waiting.is_empty();
            if !state.has_thread {
                return;
            }
            drop(state);

            // Each stream's work finishes in order, so one refusal answers for all that comes later.
            let mut unfinished = FxHashMap::default();
            let mut is_over = |(timeline, seq): &(Arc<Timeline>, u64)| {
                let first = unfinished.entry(timeline.id()).or_insert(u64::MAX);
                // A context that has faulted runs nothing more.
                let is_over = seq < first
                    && matches!(timeline.is_done(*seq), Ok(true) | Err(Error::Fault { .. }));
                if !is_over {
                    *first = (*first).min(*seq);
                }
                is_over
            };
            for ready in waiting.extract_if(.., |one| one.uses.iter().all(&mut is_over)) {
                // The panic has been printed, and must not cost the jobs behind it.
                mem::forget(panic::catch_unwind(AssertUnwindSafe(ready.job)));
            }
            if !waiting.is_empty() {
                thread::sleep(PAUSE);
            }
        }
    }
}
