//! The traces that are being recorded. Each gets every entry, so they may nest and overlap.

use super::{Entry, Lane, Times};
use crate::Trace;
use crate::assemble::{Contexts, assemble};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

static WATCHERS: AtomicUsize = AtomicUsize::new(0);
/// The length of `LOGS`.
static OPEN: AtomicUsize = AtomicUsize::new(0);
static LOGS: Mutex<Vec<Log>> = Mutex::new(Vec::new());

/// An idle stream may share a hardware queue with a stalled one, so a probe gets only this long.
const PROBE_PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Log {
    id: usize,
    entries: Vec<(Thread, Entry)>,
    room: usize,
    dropped: usize,
    untimed: usize,
}

impl Log {
    /// Once something has been dropped, so is all that follows. A trace with holes would show idle streams.
    fn admits(&self, size: usize) -> bool {
        self.dropped == 0 && size <= self.room
    }
}

fn logs() -> MutexGuard<'static, Vec<Log>> {
    LOGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns 0 unless operations have to take the slow path, on which they can be traced or timed.
#[inline(always)]
pub fn watchers() -> usize {
    WATCHERS.load(Ordering::Relaxed)
}

/// Counts among the [`watchers`] until it is dropped.
pub struct Watching(());

impl Watching {
    pub fn begin() -> Self {
        WATCHERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        WATCHERS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[inline]
pub fn is_on() -> bool {
    OPEN.load(Ordering::Relaxed) > 0
}

/// Returns whether any trace would keep so many operations and waits. Otherwise they count as dropped.
pub fn has_room(size: usize) -> bool {
    let mut logs = logs();
    let has_room = logs.iter().any(|log| log.admits(size));
    if !has_room {
        logs.iter_mut().for_each(|log| log.dropped += size);
    }
    has_room
}

pub fn add(entry: Entry) {
    let (size, mut logs) = (entry.size(), logs());
    let copies = std::iter::repeat_n((thread::current(), entry), logs.len());
    for (log, entry) in logs.iter_mut().zip(copies) {
        if log.admits(size) {
            log.room -= size;
            log.entries.push(entry);
        } else {
            log.dropped += size;
        }
    }
}

pub fn note_untimed(count: usize) {
    logs().iter_mut().for_each(|log| log.untimed += count);
}

/// One trace that is being recorded. Dropping it discards that.
pub struct Session {
    id: usize,
    limit: usize,
    began: Instant,
    /// In a forked child, a lock's holder may no longer exist.
    is_forked: fn() -> bool,
    _watching: Watching,
}

impl Session {
    pub fn begin(limit: usize, is_forked: fn() -> bool) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let this = Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            limit,
            began: Instant::now(),
            is_forked,
            _watching: Watching::begin(),
        };
        if !is_forked() {
            let mut logs = logs();
            logs.push(Log {
                id: this.id,
                room: limit,
                ..Log::default()
            });
            OPEN.store(logs.len(), Ordering::Relaxed);
        }
        this
    }

    fn close(&self) -> Option<Log> {
        let mut logs = (!(self.is_forked)()).then(logs)?;
        let at = logs.iter().position(|log| log.id == self.id)?;
        OPEN.store(logs.len() - 1, Ordering::Relaxed);
        Some(logs.remove(at))
    }

    /// Ends it, and waits for its work. What has not finished by the `deadline` has no time.
    pub fn finish(&self, deadline: Option<Instant>) -> Trace {
        let log = self.close().unwrap_or_default();
        let mut contexts = Contexts::new(self.began);
        let mut silent = Vec::new();
        for (lane, times) in log.entries.iter().flat_map(|(_, entry)| entry.times()) {
            let context = contexts.index(lane);
            if !silent.contains(&context) && !wait(lane, times, deadline) {
                silent.push(context);
            }
            contexts.align(lane, times);
        }
        for lane in contexts.lanes() {
            // The first may have to wait for the context's turn on the GPU.
            for times in (0..3).map_while(|_| lane.clock.upgrade()?.probe()) {
                wait(&lane, &times, Some(Instant::now() + PROBE_PATIENCE));
                contexts.align(&lane, &times);
            }
        }
        let mut trace = assemble(&log.entries, contexts);
        trace.untimed += log.untimed;
        (trace.limit, trace.dropped) = (self.limit, log.dropped);
        trace
    }
}

/// Returns whether the times have been read. It polls, since a wait in the driver could have no deadline.
fn wait(lane: &Lane, times: &Arc<Times>, deadline: Option<Instant>) -> bool {
    let mut pause = Duration::ZERO;
    while times.on_gpu.get().is_none() {
        let is_late = !pause.is_zero() && deadline.is_some_and(|it| Instant::now() > it);
        thread::sleep(pause);
        if is_late || !lane.clock.upgrade().is_some_and(|clock| clock.read()) {
            return false;
        }
        pause = (2 * pause).clamp(Duration::from_micros(10), Duration::from_millis(2));
    }
    true
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
