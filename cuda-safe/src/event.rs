//! Points in a stream's work.

use crate::context::{Current, Owned, Presence, Release};
use crate::driver::{call, fetch, ready, retry_once, scope};
use crate::error::invalid;
use crate::future::{HostEvent, Listed, Waiter};
use crate::order::{Recording, Timeline};
use crate::{Context, Error, Result, Stream};
use cuda_sys::CUevent;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A point in a stream's work, to wait for, to await or to time. Ordering needs none.
///
/// An event is recorded once, when it is made. A clone is cheap.
///
/// ```
/// # cuda_safe_sim::install();
/// let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
/// let mut buffer = stream.zeroed::<f32>(1 << 16)?;
///
/// let start = stream.record_timing_event()?;
/// stream.fill(&mut buffer, 1.0)?;
/// let end = stream.record_timing_event()?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// assert!(end.is_done()?);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    inner: Arc<Owned<Inner>>,
}

/// What an event is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Timed,
    /// Only a future has it, so it is used again once it has finished.
    Awaited,
}

struct Inner {
    context: Context,
    event: HostEvent,
    role: Role,
    timeline: Arc<Timeline>,
    /// The operation that records it.
    seq: u64,
    capture: Option<Weak<Recording>>,
    /// The waiter of its stream, and its place among that stream's events.
    waiter: Arc<Waiter>,
    place: u64,
}

impl Stream {
    /// Returns an event that completes with the work queued so far.
    #[doc(alias("cuEventCreate", "cuEventRecord"))]
    pub fn record_event(&self) -> Result<Event> {
        self.record(Role::Plain)
    }

    /// Like [`record_event`](Self::record_event), and the GPU also notes the time, for
    /// [`Event::elapsed_since`].
    pub fn record_timing_event(&self) -> Result<Event> {
        self.record(Role::Timed)
    }

    pub(crate) fn record(&self, role: Role) -> Result<Event> {
        let (queue, timed) = (self.enter()?, role == Role::Timed);
        let waiter = self.waiter(&queue)?;
        let mut operation = queue.begin()?;
        let (timeline, seq) = (queue.timeline().clone(), operation.number());
        let event = HostEvent::create(self.context(), &timeline, seq, timed)?;
        let raw = event.raw.0;
        // SAFETY: the event and the stream are alive, and in the same context.
        if let Err(error) = unsafe { call!(cuEventRecord(raw, queue.raw())) } {
            // SAFETY: nothing else has seen the event.
            return unsafe { call!(cuEventDestroy_v2(raw)) }.and(Err(error));
        }
        let inner = Inner {
            place: waiter.list(Listed {
                event,
                timeline: timeline.clone(),
                seq,
            }),
            context: self.context().clone(),
            capture: queue.recording().map(Arc::downgrade),
            event,
            role,
            timeline,
            seq,
            waiter,
        };
        Ok(Event {
            inner: Arc::new(Owned::new(inner)),
        })
    }

    /// Makes later work on this stream wait for `event`, which may be of another context. The host
    /// does not block.
    ///
    /// # Errors
    /// [`Error::Capture`] unless both are in the same capture or in none.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let queue = self.enter()?;
        event.context().check()?;
        let Inner {
            capture,
            timeline,
            seq,
            ..
        } = &**event.inner;
        if queue.recording().map(Arc::as_ptr) != capture.as_ref().map(Weak::as_ptr) {
            return Err(Error::Capture(
                "an event cannot cross the edge of a capture; wait for it before the replay",
            ));
        }
        // SAFETY: the event's context has been checked, and that operation recorded it.
        unsafe {
            queue
                .begin()?
                .wait_for_event(event.as_raw(), timeline, *seq)
        }
    }
}

impl Event {
    /// Returns the context of the stream that recorded it.
    pub fn context(&self) -> &Context {
        &self.inner.context
    }

    /// Returns the driver's handle, which stays valid while `self` lives. Do not record it again.
    pub fn as_raw(&self) -> CUevent {
        self.inner.event.raw.0
    }

    pub(crate) fn place(&self) -> (&Arc<Waiter>, u64) {
        (&self.inner.waiter, self.inner.place)
    }

    fn enter(&self) -> Result<Current> {
        let current = self.context().enter()?;
        match self.inner.capture {
            None => Ok(current),
            Some(_) => Err(Error::Capture(
                "an event recorded in a capture never completes; record one after the replay",
            )),
        }
    }

    /// Returns whether all the work before this event has finished.
    ///
    /// # Errors
    /// [`Error::Capture`] if it was recorded in a capture.
    #[doc(alias = "cuEventQuery")]
    pub fn is_done(&self) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: `self` owns the event, and `enter` has shown that its context is alive.
        let done = ready(unsafe { call!(cuEventQuery(self.as_raw())) })?;
        if done {
            self.inner.timeline.note_finished(self.inner.seq);
        }
        Ok(done)
    }

    /// Sleeps until all the work before this event has finished.
    ///
    /// # Errors
    /// [`Error::Capture`] during a capture, or if it was recorded in one.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        scope::check_may_block()?;
        // SAFETY: `self` owns the event, and `enter` has shown that its context is alive.
        unsafe { self.inner.event.sleep() }?;
        self.inner.timeline.note_finished(self.inner.seq);
        Ok(())
    }

    /// Waits for both events, and returns the GPU's time from `earlier` to this one: zero if this
    /// one came first. The resolution is about half a microsecond.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless both come from [`Stream::record_timing_event`] in one context.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let _current = self.enter()?;
        if [self.inner.role, earlier.inner.role] != [Role::Timed; 2] {
            return Err(invalid!(
                "only events from Stream::record_timing_event have a time"
            ));
        }
        earlier.context().check()?;
        if self.context() != earlier.context() {
            return Err(invalid!(
                "the times of events in different contexts cannot be compared"
            ));
        }
        earlier.synchronize()?;
        self.synchronize()?;
        // SAFETY: both events are alive, as their context is.
        let millis: f32 =
            unsafe { fetch!(|out| cuEventElapsedTime(out, earlier.as_raw(), self.as_raw())) }?;
        Ok(Duration::try_from_secs_f64(f64::from(millis) / 1e3).unwrap_or_default())
    }

    /// Drops this handle, and returns any failure that a drop would only log.
    pub fn close(self) -> Result<()> {
        Owned::close_shared(self.inner)
    }
}

impl Release for Inner {
    const NAME: &str = "event";

    fn presence(&self) -> &Arc<Presence> {
        self.context.presence()
    }

    fn may_block(&self) -> bool {
        false
    }

    fn release(self) -> Result<()> {
        if self.waiter.unlist(self.place) {
            return Ok(());
        }
        let _current = retry_once(|| self.context.enter())?;
        let is_reusable = self.role == Role::Awaited && self.timeline.has_finished(self.seq);
        if is_reusable && self.event.recycle(&self.context) {
            return Ok(());
        }
        // SAFETY: the event is ours and its context alive. The driver lets a pending one complete.
        unsafe { call!(cuEventDestroy_v2(self.event.raw.0)) }
    }
}

crate::identity::by_key!(Event, |this| Arc::as_ptr(&this.inner));

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("stream", &self.inner.timeline.id())
            .field("timed", &(self.inner.role == Role::Timed))
            .finish()
    }
}
