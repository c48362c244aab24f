//! Points in a stream's work.

use super::future::{HostEvent, Listed, Waiter};
use crate::context::{Current, Owned, Presence, Release};
use crate::driver::{call, check_handle, fetch, ready, retry_once, scope};
use crate::error::invalid;
use crate::order::forward;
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
    /// Another library's, which records and destroys it.
    Borrowed,
    /// Any process may record it.
    Interprocess,
}

struct Inner {
    context: Context,
    event: HostEvent,
    role: Role,
    /// `None` for one that others may record, which says nothing about our work.
    point: Option<Point>,
}

/// Where an event was recorded.
struct Point {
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
        self.context().with_room(None, || self.try_to_record(role))
    }

    fn try_to_record(&self, role: Role) -> Result<Event> {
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
        let point = Point {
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
        Ok(Event::new(self.context(), event, role, Some(point)))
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
        let point = event.inner.point.as_ref();
        let capture = point.and_then(|point| point.capture.as_ref());
        if queue.recording().map(Arc::as_ptr) != capture.map(Weak::as_ptr) {
            return Err(Error::Capture(
                "an event cannot cross the edge of a capture; wait for it before the replay",
            ));
        }
        // Nobody knows where an event of others was recorded.
        let is_forwarded = point.is_none() && event.context() != self.context();
        let follower = is_forwarded.then(|| event.follower()).transpose()?;
        let raw = follower.as_ref().unwrap_or(event).as_raw();
        let after = point.map(|point| (&point.timeline, point.seq));
        // SAFETY: the event's context has been checked, and that operation recorded it.
        unsafe { queue.begin()?.wait_for_event(raw, after) }
    }
}

impl Event {
    fn new(context: &Context, event: HostEvent, role: Role, point: Option<Point>) -> Self {
        let inner = Inner {
            context: context.clone(),
            event,
            role,
            point,
        };
        Self {
            inner: Arc::new(Owned::new(inner)),
        }
    }

    /// Wraps an event that others may record.
    ///
    /// # Safety
    /// It must be an event of `context` that lives as long as the result, and the caller's to destroy unless it
    /// is `Role::Borrowed`.
    pub(crate) unsafe fn foreign(context: &Context, raw: CUevent, role: Role) -> Self {
        Self::new(context, HostEvent::foreign(raw), role, None)
    }

    /// Returns an event that follows this one's latest record, and that another context can wait for.
    fn follower(&self) -> Result<Self> {
        let (context, current) = (self.context(), self.enter()?);
        // SAFETY: this event is alive, as its context is, and the new one is ours.
        unsafe {
            let raw = forward::follower(self.as_raw(), &current)?;
            Ok(Self::foreign(context, raw, Role::Plain))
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
        Ok(unsafe { Self::foreign(context, raw, Role::Borrowed) })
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
        (self.inner.point.as_ref()).map(|point| (&point.waiter, point.place))
    }

    /// Follows each wait of the caller's that has seen it complete.
    pub(crate) fn after_wait(&self) -> Result<()> {
        let Some(point) = &self.inner.point else {
            return Ok(());
        };
        point.timeline.note_finished(point.seq);
        self.context().keep_limit();
        point.timeline.panic.check(point.seq)
    }

    fn enter(&self) -> Result<Current> {
        let current = self.context().enter()?;
        match (self.inner.point.as_ref()).and_then(|point| point.capture.as_ref()) {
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
            self.after_wait()?;
        }
        Ok(done)
    }

    /// Sleeps until all the work before this event has finished. For a borrowed or an IPC event it may spin.
    ///
    /// # Errors
    /// [`Error::Capture`] during a capture, or if it was recorded in one.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.enter()?;
        scope::check_may_block()?;
        // SAFETY: `self` owns the event, and `enter` has shown that its context is alive.
        unsafe { self.inner.event.sleep() }?;
        self.after_wait()
    }

    /// Waits for both events, and returns the GPU's time from `earlier` to this one. The resolution is about
    /// half a microsecond.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless both come from [`Stream::record_timing_event`] in one context, and
    /// if this one came first. A [borrowed](Self::from_raw) one counts too, and the driver refuses it if it has no time.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let _current = self.enter()?;
        let has_time = |event: &Self| matches!(event.inner.role, Role::Timed | Role::Borrowed);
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
        let is_swapped = (self.inner.point.as_ref().zip(earlier.inner.point.as_ref())).is_some_and(
            |(end, start)| Arc::ptr_eq(&end.timeline, &start.timeline) && end.seq < start.seq,
        );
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

    fn presence(&self) -> &Arc<Presence> {
        self.context.presence()
    }

    fn may_block(&self) -> bool {
        false
    }

    fn release(self) -> Result<()> {
        let point = self.point.as_ref();
        if self.role == Role::Borrowed
            || point.is_some_and(|point| point.waiter.unlist(point.place))
        {
            return Ok(());
        }
        let _current = retry_once(|| self.context.enter())?;
        let is_reusable = self.role == Role::Awaited
            && point.is_some_and(|point| point.timeline.has_finished(point.seq));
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
                &self.inner.point.as_ref().map(|point| point.timeline.id()),
            )
            .field("timed", &(self.inner.role == Role::Timed))
            .finish()
    }
}
