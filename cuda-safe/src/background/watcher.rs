//! The one thread of a context that polls.

use super::{Threads, run_caught};
use crate::Result;
use crate::sync::{Condvar, Mutex, lock, wait_at_most};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

static THREADS: Threads = Threads::new("cuda-safe-watch", Duration::from_millis(10));

/// The first and the longest pause between two polls for a task or a thread that waits.
pub(crate) const PAUSE: RangeInclusive<Duration> =
    Duration::from_micros(20)..=Duration::from_millis(1);

/// Each question takes a lock of the driver's from the threads that launch. So the watcher rests this long for
/// each stream that it has asked in vain, however many there are.
const REST: Duration = Duration::from_micros(10);

/// Returns the pause that follows `pause`. Growing by a quarter, pauses add at most that to a wait.
pub(crate) fn next_pause(pause: Duration, pauses: &RangeInclusive<Duration>) -> Duration {
    (pause + pause / 4).clamp(*pauses.start(), *pauses.end())
}

/// Something that waits for the GPU with no thread of its own.
pub(crate) trait Watched: Send + Sync {
    /// Asks the driver, and passes on what has finished, without blocking. Returns how many streams it is still
    /// waiting for, or `None` if it needs no further look.
    fn look(&self) -> Option<usize>;

    fn pauses(&self) -> RangeInclusive<Duration> {
        PAUSE
    }
}

#[derive(Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    has_new: Condvar,
}

#[derive(Default)]
struct State {
    /// By address.
    all: FxHashMap<usize, Turn>,
    has_new: bool,
    is_served: bool,
}

struct Turn {
    watched: Arc<dyn Watched>,
    pause: Duration,
    due: Instant,
}

impl State {
    /// Gives `watched` a turn after `pause`, unless it has an earlier one. Returns whether it has not.
    fn plan(&mut self, watched: Arc<dyn Watched>, pause: Duration) -> bool {
        let (address, due) = (Arc::as_ptr(&watched).addr(), Instant::now() + pause);
        let turn = (self.all.entry(address)).or_insert(Turn {
            watched,
            pause,
            due,
        });
        (turn.pause, turn.due) = (turn.pause.min(pause), turn.due.min(due));
        turn.due == due
    }
}

impl Watcher {
    /// Has `watched` looked at after its shortest pause, and from then on for as long as it needs.
    pub(crate) fn watch(self: &Arc<Self>, watched: Arc<dyn Watched>) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.is_served {
            let this = self.clone();
            THREADS.run(move || this.serve())?;
            state.is_served = true;
        }
        let pause = *watched.pauses().start();
        if state.plan(watched, pause) {
            state.has_new = true;
            self.has_new.notify_one();
        }
        Ok(())
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        while let Some(first) = state.all.values().map(|turn| turn.due).min() {
            state.has_new = false;
            let pause = first.saturating_duration_since(Instant::now());
            state = wait_at_most(&self.has_new, state, pause, |state| !state.has_new);
            let now = Instant::now();
            let due = Vec::from_iter(state.all.extract_if(|_, turn| turn.due <= now));
            drop(state);

            let mut streams = 0;
            for (_, Turn { watched, pause, .. }) in due {
                // A logger may panic in it.
                let mut unfinished = Some(0);
                run_caught(|| unfinished = watched.look());
                if let Some(unfinished) = unfinished {
                    streams += unfinished;
                    let pause = next_pause(pause, &watched.pauses());
                    lock(&self.state).plan(watched, pause);
                }
            }
            // The shortest pause is rest enough for two.
            std::thread::sleep(REST * streams.saturating_sub(2) as u32);
            state = lock(&self.state);
        }
        state.is_served = false;
    }
}
