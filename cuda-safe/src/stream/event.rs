//! Points in a stream's work.

use super::future::{HostEvent, Listed, Waiter};
use crate::context::{Current, Liveness, Owned, Release};
use crate::driver::{call, check_handle, fetch, ready, retry_once, scope};
use crate::error::invalid;
use crate::order::forward;
use crate::order::host_wait;
use crate::order::{Recording, Timeline};
use crate::{Context, Error, Result, Stream};
use cuda_safe_trace::Cause;
use cuda_sys::CUevent;
use std::fmt;
use std::panic::Location;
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
pub(crate) enum EventPurpose {
    Plain,
    Timed,
    /// Only a future has it, so it is used again once it has finished.
    Awaited,
    /// Another library's, which records and destroys it.
    Borrowed,
    /// Any process may record it.
    Interprocess,
}

struct Inner {
    context: Context,
    event: HostEvent,
    purpose: EventPurpose,
    /// `None` for one that others may record, which says nothing about our work.
    origin: Option<Origin>,
}

/// Where an event was recorded.
struct Origin {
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
        self.record(EventPurpose::Plain)
    }

    /// Like [`record_event`](Self::record_event), and the GPU also notes the time, for
    /// [`Event::elapsed_since`]. The time between two includes the waits for other streams, which [`time`](Self::time) leaves out.
    pub fn record_timing_event(&self) -> Result<Event> {
        self.record(EventPurpose::Timed)
    }

    pub(crate) fn record(&self, purpose: EventPurpose) -> Result<Event> {
        self.context()
            .with_room(None, || self.try_to_record(purpose))
    }

    fn try_to_record(&self, purpose: EventPurpose) -> Result<Event> {
        let (queue, timed) = (self.enter()?, purpose == EventPurpose::Timed);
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
        let origin = Origin {
            place: waiter.list(Listed {
                event,
                timeline: timeline.clone(),
                seq,
            }),
            capture: queue.recording().map(Arc::downgrade),
            timeline,
            seq,
            waiter,
        };
        Ok(Event::new(self.context(), event, purpose, Some(origin)))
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
        let origin = event.inner.origin.as_ref();
        let capture = origin.and_then(|origin| origin.capture.as_ref());
        if queue.recording().map(Arc::as_ptr) != capture.map(Weak::as_ptr) {
            return Err(Error::Capture(
                "an event cannot cross the edge of a capture; wait for it before the replay",
            ));
        }
        // The driver's capture begins anew at each end of a loop or a branch, behind all earlier work.
        if capture.is_some() && origin.is_some_and(|it| it.timeline.has_finished(it.seq)) {
            return queue.begin().map(drop);
        }
        // Nobody knows where an event of others was recorded.
        let is_forwarded = origin.is_none() && event.context() != self.context();
        let follower = is_forwarded.then(|| event.follower()).transpose()?;
        let raw = follower.as_ref().unwrap_or(event).as_raw();
        let after = origin.map(|origin| (&origin.timeline, origin.seq));
        let why = || (origin.map_or(0, |origin| origin.seq), Cause::Event);
        // SAFETY: the event's context has been checked, and that operation recorded it.
        unsafe { queue.begin()?.wait_for_event(raw, after, Some(&why)) }
    }
}

impl Event {
    fn new(
        context: &Context,
        event: HostEvent,
        purpose: EventPurpose,
        origin: Option<Origin>,
    ) -> Self {
        let inner = Inner {
            context: context.clone(),
            event,
            purpose,
            origin,
        };
        Self {
            inner: Arc::new(Owned::new(inner)),
        }
    }

    /// Wraps an event that others may record.
    ///
    /// # Safety
    /// It must be an event of `context` that lives as long as the result, and the caller's to destroy unless it
    /// is `EventPurpose::Borrowed`.
    pub(crate) unsafe fn foreign(context: &Context, raw: CUevent, purpose: EventPurpose) -> Self {
        Self::new(context, HostEvent::foreign(raw), purpose, None)
    }

    /// Returns an event that follows this one's latest record, and that another context can wait for.
    fn follower(&self) -> Result<Self> {
        let (context, current) = (self.context(), self.enter()?);
        // SAFETY: this event is alive, as its context is, and the new one is ours.
        unsafe {
            let raw = forward::follower(self.as_raw(), &current)?;
            Ok(Self::foreign(context, raw, EventPurpose::Plain))
        }
    }

    /// Borrows an event that another library made. It is never recorded or destroyed by this crate.
    ///
    /// Each call on the result goes by the event's latest record. Awaiting it polls, about every millisecond.
    ///
    /// # Safety
    /// - `raw` must be an event of `context` that is not destroyed before the result, its clones and their
    ///   futures have been dropped.
    /// - Whenever the result is used, its latest record must not be part of a capture.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for null, and for any other number that cannot be a pointer.
    pub unsafe fn from_raw(context: &Context, raw: CUevent) -> Result<Self> {
        context.check()?;
        check_handle("event", raw)?;
        // SAFETY: the caller vouches for the event.
        Ok(unsafe { Self::foreign(context, raw, EventPurpose::Borrowed) })
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.inner.context
    }

    /// Returns the driver's handle, which stays valid while `self` lives. Do not record it again.
    pub fn as_raw(&self) -> CUevent {
        self.inner.event.raw.0
    }

    pub(crate) fn place(&self) -> Option<(&Arc<Waiter>, u64)> {
        (self.inner.origin.as_ref()).map(|origin| (&origin.waiter, origin.place))
    }

    /// Follows each wait of the caller's that has seen it complete.
    pub(crate) fn after_wait(&self) -> Result<()> {
        let Some(origin) = &self.inner.origin else {
            return Ok(());
        };
        self.context().keep_limit();
        origin.timeline.panic.check(origin.seq)
    }

    fn enter(&self) -> Result<Current> {
        let current = self.context().enter()?;
        match (self.inner.origin.as_ref()).and_then(|origin| origin.capture.as_ref()) {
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
        let done = unsafe {
            match &self.inner.origin {
                Some(origin) => origin.timeline.query(self.as_raw(), origin.seq),
                None => ready(call!(cuEventQuery(self.as_raw()))),
            }
        }?;
        if done {
            self.after_wait()?;
        }
        Ok(done)
    }

    /// Sleeps until all the work before this event has finished. For a borrowed or an IPC event it may spin.
    ///
    /// # Errors
    /// [`Error::Capture`] during a capture, or if it was recorded in one.
    #[doc(alias = "cuEventSynchronize")]
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        scope::check_may_block()?;
        // SAFETY: `self` owns the event, and `enter` has shown that its context is alive.
        let wait = || unsafe {
            match &self.inner.origin {
                Some(origin) => self.inner.event.sleep(&origin.timeline, origin.seq),
                None => call!(cuEventSynchronize(self.as_raw())),
            }
        };
        let on = (self.inner.origin.as_ref()).map(|origin| (&*origin.timeline, origin.seq));
        host_wait(Location::caller(), on, || Cause::Event, wait)?;
        self.after_wait()
    }

    /// Waits for both events, and returns the GPU's time from `earlier` to this one. The resolution is about
    /// half a microsecond.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless both come from [`Stream::record_timing_event`] in one context, and
    /// if this one came first. A [borrowed](Self::from_raw) one counts too, and the driver refuses it if it has no time.
    #[doc(alias = "cuEventElapsedTime")]
    #[track_caller]
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let _current = self.enter()?;
        let has_time = |event: &Self| {
            matches!(
                event.inner.purpose,
                EventPurpose::Timed | EventPurpose::Borrowed
            )
        };
        if !has_time(self) || !has_time(earlier) {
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
        // Two events of one stream can have the same time.
        let is_swapped = (self
            .inner
            .origin
            .as_ref()
            .zip(earlier.inner.origin.as_ref()))
        .is_some_and(|(end, start)| {
            Arc::ptr_eq(&end.timeline, &start.timeline) && end.seq < start.seq
        });
        match Duration::try_from_secs_f64(f64::from(millis) / 1e3) {
            Ok(time) if !is_swapped => Ok(time),
            _ => Err(invalid!(
                "this event came before the one that was given as earlier; swap them: end.elapsed_since(&start)"
            )),
        }
    }

    /// Drops this handle, and returns any failure that a drop would only log.
    pub fn close(self) -> Result<()> {
        Owned::close_shared(self.inner)
    }
}

impl Release for Inner {
    const NAME: &str = "event";

    fn liveness(&self) -> &Arc<Liveness> {
        self.context.liveness()
    }

    fn may_block(&self) -> bool {
        false
    }

    fn release(self) -> Result<()> {
        let origin = self.origin.as_ref();
        if self.purpose == EventPurpose::Borrowed
            || origin.is_some_and(|origin| origin.waiter.unlist(origin.place))
        {
            return Ok(());
        }
        let _current = retry_once(|| self.context.enter())?;
        let is_reusable = self.purpose == EventPurpose::Awaited
            && origin.is_some_and(|origin| origin.timeline.has_finished(origin.seq));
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
            .field(
                "stream",
                &self
                    .inner
                    .origin
                    .as_ref()
                    .map(|origin| origin.timeline.id()),
            )
            .field("timed", &(self.inner.purpose == EventPurpose::Timed))
            .finish()
    }
}
