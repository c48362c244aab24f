//! The timed events of one context's traces. Making one takes longer than reading it, so they are used again.

use crate::Result;
use crate::context::{Current, Liveness};
use crate::driver::{Handle, call, fetch};
use crate::order::{StreamKind, Timeline};
use crate::sync::{Mutex, lock};
use cuda_safe_trace::record::{self, Times};
use cuda_sys::{CUevent_st, CUresult, CUstream, CUstream_flags};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The events before and after something.
pub(crate) type Pair = [Handle<CUevent_st>; 2];

/// With this many unread pairs, the oldest has nearly always finished: a stream holds about a thousand commands.
const UNREAD: usize = 1024;

/// The driver gives times as `f32`, so they are measured from an event that is at most this many nanoseconds away.
const REACH: f64 = 1e8;

pub(crate) struct Clock {
    liveness: Arc<Liveness>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    all: Vec<Handle<CUevent_st>>,
    free: Vec<Pair>,
    unread: VecDeque<(Pair, Arc<Times>)>,
    /// What times are measured from, and the time of its first event.
    anchor: Option<(Pair, f64)>,
}

/// Returns nanoseconds.
///
/// # Safety
/// Both events must be alive.
pub(super) unsafe fn elapsed([from, to]: Pair) -> Result<f64> {
    // SAFETY: the caller vouches for the events. The benchmark `launch_traced` rests on the newer call.
    let millis: f32 = unsafe {
        match cuda_sys::symbol::cuEventElapsedTime_v2.is_available() {
            true => fetch!(|out| cuEventElapsedTime_v2(out, from.0, to.0)),
            false => fetch!(|out| cuEventElapsedTime(out, from.0, to.0)),
        }
    }?;
    Ok(f64::from(millis) * 1e6)
}

/// Makes two timed events, and lists them for their destruction.
pub(super) fn new_pair(all: &mut Vec<Handle<CUevent_st>>, _current: &Current) -> Result<Pair> {
    let mut new = || -> Result<_> {
        // SAFETY: the context is current.
        let event = Handle(unsafe { fetch!(|out| cuEventCreate(out, 0)) }?);
        all.push(event);
        Ok(event)
    };
    Ok([new()?, new()?])
}

/// # Safety
/// The events must be alive, and not be used again.
pub(super) unsafe fn destroy(all: &[Handle<CUevent_st>]) -> Result<()> {
    // SAFETY: the caller vouches for the events. The driver lets a pending one complete.
    let destroy = |event: &Handle<_>| unsafe { call!(cuEventDestroy_v2(event.0)) };
    all.iter().map(destroy).fold(Ok(()), Result::and)
}

impl State {
    /// Reads the oldest pair, or else puts it last, so that a stalled stream holds up no other's.
    fn read_oldest(&mut self, _current: &Current) {
        let Some((pair, times)) = self.unread.pop_front() else {
            return;
        };
        let (anchor, at) = self.anchor.unwrap_or((pair, 0.0));
        // SAFETY: the events are alive, as their context is.
        let read =
            unsafe { elapsed(pair).and_then(|own| Ok((elapsed([anchor[0], pair[0]])?, own))) };
        if (read.as_ref()).is_err_and(|it| it.is(CUresult::CUDA_ERROR_NOT_READY)) {
            return self.unread.push_back((pair, times));
        }
        let read = read.ok();
        (times.on_gpu).get_or_init(|| read.map(|(since, own)| [at + since, at + since + own]));
        match read.filter(|(since, _)| self.anchor.is_none() || since.abs() > REACH) {
            Some((since, _)) => {
                (self.free).extend(self.anchor.replace((pair, at + since)).map(|it| it.0))
            }
            None => self.free.push(pair),
        }
    }
}

impl Clock {
    pub(in crate::order) fn new(liveness: &Arc<Liveness>) -> Arc<Self> {
        let (liveness, state) = (liveness.clone(), Mutex::default());
        Arc::new(Self { liveness, state })
    }

    /// Runs `action` with its context current, unless that cannot be.
    pub(crate) fn enter<R>(&self, action: impl FnOnce(&Current) -> Option<R>) -> Option<R> {
        let (_no_reset, alive) = (self.liveness.delay_reset(), self.liveness.keep_alive()?);
        action(&alive.enter().ok()?)
    }

    pub(crate) fn take(&self, current: &Current) -> Option<Pair> {
        let state = &mut *lock(&self.state);
        if state.free.is_empty() && state.unread.len() >= UNREAD {
            state.read_oldest(current);
        }
        (state.free.pop()).or_else(|| new_pair(&mut state.all, current).ok())
    }

    /// Takes a pair back. With `times`, both its events have been recorded, and are read in due course.
    pub(crate) fn put(&self, pair: Pair, times: Option<&Arc<Times>>) {
        match times {
            Some(times) => lock(&self.state).unread.push_back((pair, times.clone())),
            None => lock(&self.state).free.push(pair),
        }
    }

    /// Reads all that has finished, and returns whether that was everything.
    fn read_all(&self, current: &Current) -> bool {
        let mut state = lock(&self.state);
        (0..state.unread.len()).for_each(|_| state.read_oldest(current));
        state.unread.is_empty()
    }

    /// Saves the times before the context goes. A stream's last event may be a moment behind its work.
    pub(in crate::order) fn read_last(&self, current: &Current) {
        let deadline = Instant::now() + Duration::from_millis(100);
        while !self.read_all(current) && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }

    /// # Safety
    /// Nobody may keep the context alive any more.
    pub(in crate::order) unsafe fn destroy_events(&self, _current: &Current) -> Result<()> {
        // SAFETY: the context is alive, and nobody can enter it to use them.
        unsafe { destroy(&std::mem::take(&mut *lock(&self.state)).all) }
    }

    /// Records one event of a pair. After a failure it takes the pair back.
    ///
    /// # Safety
    /// `stream` must be a running stream of its context, which is current.
    unsafe fn mark(&self, pair: Pair, index: usize, stream: CUstream) -> Option<()> {
        // SAFETY: the caller vouches for the stream, and the event is alive, as the context is.
        let recorded = unsafe { call!(cuEventRecord(pair[index].0, stream)) };
        recorded.inspect_err(|_| self.put(pair, None)).ok()
    }
}

impl record::Clock for Clock {
    fn read(&self) -> bool {
        self.enter(|current| Some(self.read_all(current))).is_some()
    }

    fn probe(&self) -> Option<Arc<Times>> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: the context is current, and nobody else sees the stream. Its events complete after its end.
        self.enter(|current| unsafe {
            let pair = self.take(current)?;
            let stream = fetch!(|out| cuStreamCreateWithPriority(out, flags, 0)).ok()?;
            let times = Times::now();
            let marked = (0..2).try_for_each(|index| self.mark(pair, index, stream));
            marked.inspect(|()| self.put(pair, Some(&times)));
            call!(cuStreamDestroy_v2(stream))
                .ok()
                .and(marked)
                .map(|()| times)
        })
    }
}

/// A pair whose first event has been recorded.
pub(super) struct Stopwatch(Pair, Arc<Times>);

impl Stopwatch {
    /// Returns `None` unless a trace wants it. The stream must be able to take work.
    #[inline]
    pub(super) fn start(timeline: &Timeline, current: &Current) -> Option<Self> {
        if !record::is_on() || timeline.kind() == StreamKind::Recorded || !record::has_room(1) {
            return None;
        }
        let start = |pair| {
            let times = Times::now();
            // SAFETY: the stream is running, and its context current.
            unsafe { timeline.clock.mark(pair, 0, timeline.raw()) }.map(|()| Self(pair, times))
        };
        timeline
            .clock
            .take(current)
            .and_then(start)
            .or_else(untimed)
    }

    /// The same must hold as for `start`.
    pub(super) fn stop(self, timeline: &Timeline) -> Option<Arc<Times>> {
        // SAFETY: the stream is running, and its context current.
        unsafe { timeline.clock.mark(self.0, 1, timeline.raw()) }.or_else(untimed)?;
        timeline.clock.put(self.0, Some(&self.1));
        Some(self.1)
    }
}

fn untimed<T>() -> Option<T> {
    record::note_untimed(1);
    None
}
