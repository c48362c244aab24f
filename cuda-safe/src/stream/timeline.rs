//! A stream's operations, numbered, so that others can wait for one of them.
//!
//! Memory remembers a timeline and a number. The timeline outlives the `Stream`, and does not keep
//! the context alive. No thread holds two timelines' locks at once.

use super::marks::{Mark, Marks};
use super::shortcut::{Shortcut, Turns};
use crate::context::{Current, WeakContext};
use crate::driver::{Handle, call, lock, persist, ready};
use crate::{Context, Error, Result};
use cuda_sys::{CUstream, CUstream_st};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Owned,
    Borrowed,
    Legacy,
    PerThread,
    /// The operations that a capture records on a stream. They never run under these numbers.
    Captured,
}

impl Kind {
    /// Returns whether others also decide what the handle means, so that it is only good while one
    /// of our calls is using it.
    #[inline]
    pub(crate) fn is_foreign(self) -> bool {
        matches!(self, Self::Borrowed | Self::Legacy | Self::PerThread)
    }
}

/// How many other timelines one remembers having waited for. Forgetting costs a repeated wait.
const SEEN: usize = 64;

pub(crate) struct Timeline {
    id: u64,
    raw: Handle<CUstream_st>,
    kind: Kind,
    context: WeakContext,
    /// Counts the operations outside the shortcut.
    ticks: AtomicU64,
    /// The last operation that the host has seen finish.
    finished: AtomicU64,
    /// Guards the trackers that are granted to this timeline, and counts the rest of the operations.
    turns: Turns,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    marks: Marks,
    /// (Timeline, operation) that this one already waits for.
    seen: Vec<(u64, u64)>,
    /// The stream is destroyed or being captured. A mark then covers every unfinished operation.
    sealed: bool,
    /// Threads that are waiting on a mark without the lock.
    waiters: usize,
}

impl Timeline {
    /// # Safety
    /// `raw` must be a stream of `context` that lives until `close`, or while a `Stream` has the result.
    pub(super) unsafe fn new(context: &Context, raw: CUstream, kind: Kind) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (ticks, finished, turns, state) = Default::default();
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            raw: Handle(raw),
            kind,
            context: context.downgrade(),
            ticks,
            finished,
            turns,
            state,
        })
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.raw.0
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// Only for our own streams: the others need an event after each operation.
    #[inline(always)]
    pub(crate) fn try_shortcut(&self) -> Option<Shortcut<'_>> {
        if self.kind == Kind::Owned {
            self.turns.try_take(self.id)
        } else {
            None
        }
    }

    pub(crate) fn wait_for_shortcut(&self) {
        self.turns.wait_for_current();
    }

    pub(crate) fn shares_context_with(&self, other: &Self) -> bool {
        self.context == other.context
    }

    /// Returns the number of the last operation. It goes up only after the driver has taken one.
    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        self.ticks.load(Ordering::Acquire) + self.turns.finished()
    }

    /// Numbers an operation that the driver has just taken.
    #[inline]
    pub(super) fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, Ordering::AcqRel) + 1 + self.turns.finished()
    }

    #[inline]
    pub(crate) fn has_finished(&self, seq: u64) -> bool {
        seq <= self.finished.load(Ordering::Acquire)
    }

    pub(crate) fn note_finished(&self, seq: u64) {
        self.finished.fetch_max(seq, Ordering::AcqRel);
    }

    pub(crate) fn note_seen(&self, other: &Self, seq: u64) {
        // On the per-thread stream, the wait may have gone to another thread's stream.
        if self.kind == Kind::PerThread {
            return;
        }
        let seen = &mut lock(&self.state).seen;
        match seen.iter().position(|&(id, _)| id == other.id) {
            Some(at) => seen[at].1 = seen[at].1.max(seq),
            None if seen.len() < SEEN => seen.push((other.id, seq)),
            None => seen[other.id as usize % SEEN] = (other.id, seq),
        }
    }

    /// Returns the context if operation `seq` may still be running. A fault is reported once.
    fn owner(&self, seq: u64) -> Result<Option<Context>> {
        if self.has_finished(seq) {
            return Ok(None);
        }
        let context = self
            .context
            .upgrade_or_wait()
            .ok_or(Error::ContextDestroyed);
        match context.and_then(|context| context.check().map(|()| context)) {
            Err(error @ (Error::ContextDestroyed | Error::Fault { .. })) => {
                self.note_finished(u64::MAX);
                if matches!(error, Error::Fault { .. }) {
                    Err(error)
                } else {
                    Ok(None)
                }
            }
            other => other.map(Some),
        }
    }

    /// Returns a mark that covers operation `seq`, recording one if need be, or `None` if it has
    /// finished. `enter` makes the context current.
    fn mark<C>(
        &self,
        state: &mut State,
        seq: u64,
        enter: impl FnOnce() -> Result<C>,
    ) -> Result<Option<Mark>> {
        if self.has_finished(seq) {
            return Ok(None);
        }
        if let Some(mark) = state.marks.covering(seq) {
            return Ok(Some(mark));
        }
        let _current = enter()?;
        // SAFETY: the context is current. The stream is alive, as sealing covers every operation
        // first. A foreign one only gets here from the call that queued `seq`, which covers it.
        unsafe {
            state.marks.record(
                self.raw(),
                self.queued(),
                self.finished.load(Ordering::Acquire),
            )
        }
        .map(Some)
    }

    /// Makes sure that waiting for operation `seq` will not have to touch the stream. If no event
    /// can be recorded, the host waits instead.
    pub(super) fn cover(&self, seq: u64, current: &Current) -> Result<()> {
        let marked = persist(|| self.mark(&mut lock(&self.state), seq, || Ok(current)));
        match marked {
            Err(error) if self.kind == Kind::Captured => Err(error),
            Err(_) => self.drain(current),
            Ok(_) => Ok(()),
        }
    }

    /// Makes this stream, whose context is current, wait for operation `seq` of `other`. Returns
    /// whether that took a wait.
    pub(crate) fn wait_for(&self, other: &Self, seq: u64, _current: &Current) -> Result<bool> {
        let seen = |&(id, up_to): &(u64, u64)| id == other.id && up_to >= seq;
        if lock(&self.state).seen.iter().any(seen) {
            return Ok(false);
        }
        let Some(owner) = other.owner(seq)? else {
            return Ok(false);
        };
        let mut state = lock(&other.state);
        let Some(mark) = other.mark(&mut state, seq, || owner.enter())? else {
            return Ok(false);
        };
        // SAFETY: both contexts have been checked, and the lock keeps the event.
        unsafe { call!(cuStreamWaitEvent(self.raw(), mark.event.0, 0)) }?;
        drop(state);
        self.note_seen(other, mark.seq);
        Ok(true)
    }

    /// Blocks until operation `seq` has finished.
    pub(crate) fn wait_on_host(&self, seq: u64) -> Result<()> {
        let Some(owner) = self.owner(seq)? else {
            return Ok(());
        };
        let current = owner.enter()?;
        self.block_on(seq, &current)
    }

    pub(super) fn block_on(&self, seq: u64, current: &Current) -> Result<()> {
        let mut state = lock(&self.state);
        let Some(mark) = self.mark(&mut state, seq, || Ok(current))? else {
            return Ok(());
        };
        state.waiters += 1;
        drop(state);
        // SAFETY: the context is alive, and the event is not destroyed while it has a waiter. It may
        // be recorded again, which only moves it later.
        let waited = unsafe { call!(cuEventSynchronize(mark.event.0)) };
        lock(&self.state).waiters -= 1;
        waited.map(|()| self.note_finished(mark.seq))
    }

    pub(super) fn synchronize(&self, _current: &Current) -> Result<()> {
        let queued = self.queued();
        // SAFETY: the context is current, and the caller is using the stream.
        unsafe { call!(cuStreamSynchronize(self.raw())) }.map(|()| self.note_finished(queued))
    }

    /// Blocks until the stream is idle, by any means. After an error the context runs no work.
    pub(super) fn drain(&self, current: &Current) -> Result<()> {
        let queued = self.queued();
        // SAFETY: the caller is using the stream.
        let drained = unsafe { drain_stream(self.raw(), current) };
        self.note_finished(queued);
        drained
    }

    /// Queues `work`, unless the stream is not ours, not in `context`, or closed to work.
    pub(crate) fn try_queue<R>(
        &self,
        context: &Context,
        work: impl FnOnce(CUstream) -> R,
    ) -> Option<R> {
        let state = lock(&self.state);
        (self.kind == Kind::Owned && !state.sealed && self.context.is(context)).then(|| {
            let result = work(self.raw());
            self.tick();
            result
        })
    }

    /// Covers all work so far, and keeps everyone else off the stream until `unseal`.
    pub(crate) fn seal(&self, current: &Current) -> Result<()> {
        lock(&self.state).sealed = true;
        self.cover(self.queued(), current)
            .inspect_err(|_| self.unseal())
    }

    pub(crate) fn unseal(&self) {
        lock(&self.state).sealed = false;
    }

    /// Ends the use of the stream, and destroys it if it is ours. Its work goes on.
    pub(super) fn close(&self, current: &Current) -> Result<()> {
        self.seal(current)?;
        match self.kind {
            // SAFETY: the stream is ours, and sealed for good.
            Kind::Owned => unsafe { call!(cuStreamDestroy_v2(self.raw())) },
            _ => Ok(()),
        }
    }

    /// Destroys the events of a closed timeline if its work has finished, and returns whether it has.
    pub(super) fn try_retire(&self, _current: &Current) -> Result<bool> {
        let mut state = lock(&self.state);
        let queued = self.queued();
        let done = |mark: Mark| {
            // SAFETY: the context is alive, and the lock keeps the event.
            ready(unsafe { call!(cuEventQuery(mark.event.0)) }).unwrap_or(false)
        };
        if state.waiters > 0
            || !(self.has_finished(queued) || state.marks.covering(queued).is_some_and(done))
        {
            return Ok(false);
        }
        self.note_finished(queued);
        // SAFETY: nobody is waiting, and nobody will look for a mark now that all has finished.
        unsafe { state.marks.destroy() }.map(|()| true)
    }

    /// Destroys the events of a timeline that nobody will wait for again.
    pub(super) fn discard_marks(&self, _current: &Current) -> Result<()> {
        // SAFETY: the context is alive. A waiter would hold it, or belong to a capture, where none blocks.
        unsafe { lock(&self.state).marks.destroy() }
    }
}

/// Blocks until a stream is idle. If even the whole context cannot be waited for, it runs no work.
///
/// # Safety
/// `raw` must be a live stream of the current context.
pub(crate) unsafe fn drain_stream(raw: CUstream, _current: &Current) -> Result<()> {
    // SAFETY: the caller vouches for the stream, and a context is current.
    unsafe {
        persist(|| call!(cuStreamSynchronize(raw)))
            .or_else(|_| persist(|| call!(cuCtxSynchronize())))
    }
}
