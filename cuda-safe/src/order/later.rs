//! Dropping a value of the caller's once some work has finished, without blocking whoever asks for it.

use super::Uses;
use crate::context::{Extension, Presence};
use crate::driver::Handle;
use crate::driver::capture_mode::Relaxed;
use crate::driver::scope::{self, Job, report};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use rustc_hash::FxHashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

const PAUSE: Duration = Duration::from_micros(500);

/// The thread ends after so many pauses with nothing to do, so that a loop does not start one for each step.
const IDLE_PAUSES: u32 = 20;

/// An owner is leaked once the driver has failed so often to say whether its work has finished.
const MOST_FAILURES: u32 = 3;

/// A value of the caller's, which is dropped only by `release`. A pointer that owns needs no box of its own.
pub(crate) struct Owner(Handle<()>, unsafe fn(*mut ()));

impl Owner {
    pub(crate) fn new<T: Send + 'static>(value: T) -> Self {
        // SAFETY: the function is given that box.
        unsafe {
            Self::from_raw(Box::into_raw(Box::new(value)).cast(), |raw| {
                drop(Box::from_raw(raw.cast::<T>()))
            })
        }
    }

    /// # Safety
    /// Any thread must be able to call `release` with `raw`, once.
    pub(crate) unsafe fn from_raw(raw: *mut (), release: unsafe fn(*mut ())) -> Self {
        Self(Handle(raw), release)
    }

    pub(crate) fn release(self) {
        // SAFETY: this is the one call.
        unsafe { self.1(self.0.0) }
    }
}

struct Pending {
    uses: Uses,
    owner: Owner,
    failures: u32,
    /// A reset of any other context that is involved waits for the owner.
    _errands: Vec<Box<dyn Send>>,
}

#[derive(Default)]
struct Later(Mutex<State>);

#[derive(Default)]
struct State {
    new: Vec<Pending>,
    has_thread: bool,
    /// While there is an owner, what keeps the context alive and its reset waiting.
    busy: Option<Box<dyn Send>>,
}

/// One for each [`Pace`].
impl Extension for [Arc<Later>; 2] {}

/// Which thread releases an owner, so that a slow one holds no quick one up.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    Quick,
    /// It waits for every running kernel.
    Stalling,
}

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

    /// Releases `owner` after `uses` and after our captures, on a thread of ours.
    pub(crate) fn release_later(&self, uses: Uses, owner: Owner, pace: Pace) {
        let mut errands = Vec::new();
        for (on, _) in uses.iter().filter(|(on, _)| !on.is_in(self)) {
            errands.push(Box::new(on.presence().errand()) as _);
        }
        let later = &self.extension::<[Arc<Later>; 2]>()[pace as usize];
        let mut state = lock(&later.0);
        state.new.push(Pending {
            uses,
            owner,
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

/// Learns how far each stream has come by halving. Every question takes a lock of the driver's from the threads
/// that are launching. Failures are left to `is_due`.
fn find_finished(waiting: &[Pending]) {
    let mut uses = Vec::from_iter(waiting.iter().flat_map(|pending| &pending.uses));
    uses.sort_unstable_by_key(|(timeline, seq)| (timeline.id(), *seq));
    for stream in uses
        .chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0))
        .filter(|stream| stream.len() > 1)
    {
        let _ =
            stream.partition_point(|(timeline, seq)| matches!(timeline.is_done(*seq), Ok(true)));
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

            // The owners' own calls must not end another library's capture.
            let mode = Relaxed::enter_if(idle == 0);
            find_finished(&waiting);
            let mut unfinished = FxHashMap::default();
            for mut pending in mem::take(&mut waiting) {
                match pending.is_due(&mut unfinished) {
                    // Captures are not kept out meanwhile, as the owner may wait for a thread that begins one.
                    Ok(true) if presence.exclude_captures().is_some() => {
                        // A panic has been printed, and must not cost the owners behind it.
                        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| {
                            pending.owner.release()
                        })));
                    }
                    Err(error) if pending.failures == MOST_FAILURES => {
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
