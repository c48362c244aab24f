//! Timing the operations that one thread queues on one stream, without their waits.

use super::clock::{Pair, destroy, elapsed, new_pair};
use crate::context::{Liveness, Owned, Release};
use crate::driver::{Handle, call, retry_once, scope};
use crate::error::invalid;
use crate::order::{Queue, StreamKind, Timeline};
use crate::sync::{Mutex, lock, per_thread};
use crate::{Context, Result};
use cuda_safe_trace::record::{self, Watching};
use cuda_sys::{CUevent_record_flags, CUevent_st, CUresult};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

/// A graph that records its events keeps it too.
pub(crate) struct Timer {
    context: Context,
    stream: u64,
    /// Two for each operation.
    events: Mutex<Vec<Handle<CUevent_st>>>,
}

per_thread!(static RUNNING: RefCell<Vec<Arc<Owned<Timer>>>> = const { RefCell::new(Vec::new()) });

impl Timer {
    /// Times what `work` queues on the stream with this id.
    pub(crate) fn run<R>(
        context: &Context,
        stream: u64,
        work: impl FnOnce() -> R,
    ) -> (Arc<Owned<Self>>, R) {
        struct Running(Watching);
        impl Drop for Running {
            fn drop(&mut self) {
                let _ = RUNNING.try_with(|all| all.borrow_mut().pop());
            }
        }
        let (context, events) = (context.clone(), Mutex::default());
        let this = Arc::new(Owned::new(Self {
            context,
            stream,
            events,
        }));
        // At a thread's end it then has no operations, and says so.
        let _ = RUNNING.try_with(|all| all.borrow_mut().push(this.clone()));
        let _running = Running(Watching::begin());
        (this, work())
    }

    pub(crate) fn elapsed(&self) -> Result<Duration> {
        let _current = self.context.enter()?;
        scope::check_may_block()?;
        let events = lock(&self.events).clone();
        if events.is_empty() {
            return Err(invalid!(
                "nothing was timed, since the closure queued no work on that stream"
            ));
        }
        // SAFETY: `self` owns the events, and their context is alive.
        let time = |pair: Pair| unsafe {
            call!(cuEventSynchronize(pair[1].0)).and_then(|()| elapsed(pair))
        };
        let mut nanos = 0.0;
        for &pair in events.as_chunks().0 {
            nanos += loop {
                match time(pair) {
                    // Another thread has just replayed the graph.
                    Err(error) if error.is(CUresult::CUDA_ERROR_NOT_READY) => {}
                    Err(error) if error.is(CUresult::CUDA_ERROR_INVALID_HANDLE) => {
                        return Err(invalid!(
                            "the timed work has not run; if it was captured, replay its graph first"
                        ));
                    }
                    other => break other?,
                }
            };
        }
        Ok(Duration::from_nanos(nanos.round() as u64))
    }
}

impl Release for Timer {
    const NAME: &str = "timing";

    fn liveness(&self) -> &Arc<Liveness> {
        self.context.liveness()
    }

    fn release(self) -> Result<()> {
        let _current = retry_once(|| self.context.enter())?;
        // SAFETY: the events are ours, and no graph that records them can be replayed any more.
        unsafe { destroy(&lock(&self.events)) }
    }
}

/// The events of one operation, for each timer that is running.
pub(super) struct Marks(Vec<(Arc<Owned<Timer>>, Pair)>);

impl Marks {
    #[inline]
    pub(super) fn new(queue: &Queue<'_>) -> Result<Self> {
        let mut marks = Vec::new();
        let running =
            (record::watchers() > 0).then(|| RUNNING.try_with(|all| all.borrow().clone()).ok());
        for timer in running.flatten().into_iter().flatten() {
            if timer.stream == queue.timeline().lane.id {
                queue.refuse_in_body(
                    "work inside a loop or a branch cannot be timed; a trace shows the whole loop",
                )?;
                queue.recording().inspect(|it| it.keep_timer(&timer));
                let mut events = Vec::new();
                let pair = new_pair(&mut events, queue.current());
                // SAFETY: nothing has seen the one event that may have been made.
                let pair = pair.or_else(|error| unsafe { destroy(&events) }.and(Err(error)))?;
                lock(&timer.events).extend(pair);
                marks.push((timer, pair));
            }
        }
        Ok(Self(marks))
    }

    /// Records the first or the second of each pair. The stream must be able to take work, and its context be current.
    #[inline]
    pub(super) fn record(&self, index: usize, timeline: &Timeline) -> Result<()> {
        // A plain record in a capture would only make edges.
        let as_node = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0;
        let flags = as_node * u32::from(timeline.kind() == StreamKind::Recorded);
        // SAFETY: the stream is running, and the event alive and of its context.
        let record = |pair: &Pair| unsafe {
            call!(cuEventRecordWithFlags(pair[index].0, timeline.raw(), flags))
        };
        self.0.iter().try_for_each(|(_, pair)| record(pair))
    }
}
