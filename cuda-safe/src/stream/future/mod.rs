//! Awaiting GPU work.

mod poller;
mod sleep;
mod waiter;

pub(crate) use poller::granted;
pub(crate) use sleep::HostEvent;
pub(crate) use waiter::{Listed, Waiter};

use crate::error::invalid;
use crate::order::Blocker;
use crate::{Event, Result, Stream};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A future that resolves when GPU work has finished, or with an error if it faulted. It comes from
/// [`Stream::completion`], or from awaiting an [`Event`].
///
/// It works on any executor and does not poll our own work in a loop: one thread sleeps in the driver for all
/// the pending futures of a stream, for up to 8 streams of a context. Further streams share one that polls. None waits for work that was queued after it. Dropping it
/// cancels nothing, and frees nothing early.
///
/// ```
/// use cuda_safe::{DeviceBuffer, PinnedBuffer, Result, Stream};
///
/// async fn first(stream: &Stream, from: &DeviceBuffer<f32>, to: &mut PinnedBuffer<f32>) -> Result<f32> {
///     stream.copy(&mut *to, from)?;
///     stream.completion().await?;
///     Ok(to.read()?[0])
/// }
/// ```
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    /// `None` once it has resolved.
    event: Option<Result<Event>>,
    key: Option<waiter::Key>,
    /// In place of the key, for an event that others record.
    polled: Option<poller::Polled>,
}

impl Completion {
    fn new(event: Result<Event>) -> Self {
        Self {
            event: Some(event),
            key: None,
            polled: None,
        }
    }

    /// Returns whether the event is complete. If not, the task will be woken.
    fn is_ready(&mut self, event: &Event, task: &Context<'_>) -> Result<bool> {
        let mut waker = task.waker().clone();
        let Some((waiter, place)) = event.place() else {
            let wake = || poller::wake_after(event.context(), Blocker::Call, waker);
            self.polled = (!event.is_done()?).then(wake).transpose()?;
            return Ok(self.polled.is_none());
        };
        match self.key {
            Some(key) if waiter.swap(key, &mut waker) => return Ok(false),
            Some(_) if waiter.has_reached(place) => return event.after_wait().map(|()| true),
            _ if event.is_done()? => return Ok(true),
            _ => {}
        }
        self.key = waiter.add(place, waker, event.context().liveness())?;
        match self.key {
            None => event.after_wait().map(|()| true),
            Some(_) => Ok(false),
        }
    }
}

impl Stream {
    /// Returns a future for the work queued so far.
    pub fn completion(&self) -> Completion {
        Completion::new(self.record(crate::stream::event::EventPurpose::Awaited))
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion::new(Ok(self))
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        let event = self.event.take();
        let event = event.ok_or_else(|| invalid!("the future was polled after it resolved"))??;
        if self.is_ready(&event, task)? {
            return Poll::Ready(Ok(()));
        }
        self.event = Some(Ok(event));
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        if let (Some(Ok(event)), Some(key)) = (&self.event, self.key)
            && let Some((waiter, _)) = event.place()
        {
            drop(waiter.remove(key));
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
