//! Events that two processes share.

use super::{IpcHandle, for_driver, from_driver};
use crate::driver::{call, fetch};
use crate::error::invalid;
use crate::stream::EventPurpose;
use crate::{Context, Event, Result, Stream};
use cuda_sys::{CUevent_flags, CUipcEventHandle};
use std::ops::Deref;

/// An event that orders the work of two processes. Either can record it, again and again.
///
/// Otherwise it is an [`Event`] that goes by its latest record, so the recorder has to tell the other process
/// when there is a new one. A record whose process is killed never completes, and a stream that waits for it never
/// goes on. To outlive the other process, poll [`is_done`](Event::is_done) or await it with a timeout.
#[derive(Clone, Debug)]
pub struct IpcEvent(Event);

impl Context {
    /// Creates an event for other processes. It counts as complete until it is recorded.
    #[doc(alias = "CU_EVENT_INTERPROCESS")]
    pub fn new_ipc_event(&self) -> Result<IpcEvent> {
        let _current = self.enter()?;
        let flags =
            CUevent_flags::CU_EVENT_INTERPROCESS.0 | CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
        // SAFETY: the context is current, and the event new.
        unsafe {
            let raw = self.with_room(None, || fetch!(|out| cuEventCreate(out, flags)))?;
            Ok(IpcEvent(Event::foreign(
                self,
                raw,
                EventPurpose::Interprocess,
            )))
        }
    }
}

impl IpcEvent {
    /// Returns the bytes by which another process opens it.
    ///
    /// # Safety
    /// This event must live until every importer has made its last use of it.
    #[doc(alias = "cuIpcGetEventHandle")]
    pub unsafe fn export(&self) -> Result<IpcHandle> {
        let _current = self.context().enter()?;
        // SAFETY: the event is alive, as its context is.
        let handle: CUipcEventHandle =
            unsafe { fetch!(|out| cuIpcGetEventHandle(out, self.as_raw())) }?;
        Ok(from_driver(handle.reserved))
    }

    /// Opens an event that another process has exported.
    ///
    /// # Safety
    /// The exporter must not destroy its event before our last use of the result.
    ///
    /// # Errors
    /// [`Error::Driver`](crate::Error::Driver) for a handle of this process.
    #[doc(alias = "cuIpcOpenEventHandle")]
    pub unsafe fn import(context: &Context, handle: &IpcHandle) -> Result<Self> {
        let _current = context.enter()?;
        let handle = CUipcEventHandle {
            reserved: for_driver(handle),
        };
        // SAFETY: the context is current, the caller vouches for the handle, and the event is ours to destroy.
        unsafe {
            let raw = fetch!(|out| cuIpcOpenEventHandle(out, handle))?;
            Ok(Self(Event::foreign(
                context,
                raw,
                EventPurpose::Interprocess,
            )))
        }
    }

    /// Makes it complete with the work that has been queued on `stream` so far.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a stream of another context.
    /// [`Error::Capture`](crate::Error::Capture) if the stream is being captured.
    pub fn record(&self, stream: &Stream) -> Result<()> {
        let queue = stream.enter()?;
        queue.refuse_in_capture(
            "another process cannot wait for a capture; record the event after the replay",
        )?;
        if self.context() != stream.context() {
            self.context().check()?;
            return Err(invalid!(
                "an event is recorded only on a stream of its own context"
            ));
        }
        let _operation = queue.begin()?;
        // SAFETY: the event and the stream are alive, and in the same context.
        unsafe { call!(cuEventRecord(self.as_raw(), queue.raw())) }
    }

    /// Drops this handle, and returns any failure that a drop would only log.
    pub fn close(self) -> Result<()> {
        self.0.close()
    }
}

impl Deref for IpcEvent {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.0
    }
}

impl IntoFuture for IpcEvent {
    type Output = Result<()>;
    type IntoFuture = crate::Completion;

    fn into_future(self) -> crate::Completion {
        self.0.into_future()
    }
}
