//! Awaiting GPU work.

use crate::driver::lock;
use crate::error::invalid;
use crate::{Event, Result, Stream};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem, thread};

/// A future that resolves when GPU work has finished, or with an error if it faulted. It comes from
/// [`Stream::completion`], or from awaiting an [`Event`].
///
/// It works on any executor and never polls the GPU in a loop: while it is pending, a small thread
/// sleeps in the driver. Dropping it cancels nothing, and frees nothing early.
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
pub struct Completion(State);

enum State {
    Unpolled(Result<Event>),
    Waiting(Arc<Mutex<Outcome>>),
    Resolved,
}

struct Outcome {
    result: Option<Result<()>>,
    waker: Option<Waker>,
}

impl Stream {
    /// Returns a future for the work queued so far.
    pub fn completion(&self) -> Completion {
        Completion(State::Unpolled(self.record_event()))
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion(State::Unpolled(Ok(self)))
    }
}

/// Host callbacks may not run after a fault, so it takes a thread to be woken in every case.
fn wait_in_background(event: Event) -> Result<Arc<Mutex<Outcome>>> {
    let outcome = Arc::new(Mutex::new(Outcome {
        result: None,
        waker: None,
    }));
    let (shared, errand) = (outcome.clone(), event.context().life().errand());
    let wait = move || {
        let result = event.synchronize();
        // Before the task wakes, so that it may drop or reset the context at once.
        drop((event, errand));
        let mut outcome = lock(&shared);
        outcome.result = Some(result);
        let waker = outcome.waker.take();
        drop(outcome);
        waker.into_iter().for_each(Waker::wake);
    };
    match thread::Builder::new()
        .name("cuda-safe-await".into())
        .spawn(wait)
    {
        Ok(_detached) => Ok(outcome),
        Err(error) => Err(crate::Error::Io {
            what: "start a thread to await the GPU".into(),
            cause: error,
        }),
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        let shared = match mem::replace(&mut self.0, State::Resolved) {
            State::Resolved => {
                return Poll::Ready(Err(invalid!("the future was polled after it resolved")));
            }
            State::Waiting(shared) => shared,
            State::Unpolled(event) => {
                let event = event?;
                if event.is_done()? {
                    return Poll::Ready(Ok(()));
                }
                wait_in_background(event)?
            }
        };
        let waker = task.waker().clone();
        let mut outcome = lock(&shared);
        if let Some(result) = outcome.result.take() {
            return Poll::Ready(result);
        }
        let _replaced = outcome.waker.replace(waker);
        drop(outcome);
        self.0 = State::Waiting(shared);
        Poll::Pending
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
