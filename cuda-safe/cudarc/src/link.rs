//! Ordering the stream of a library's handle against that of the loan.

use cuda_safe::Error;
use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cudarc::driver::{CudaStream, SyncOnDrop, result};
use std::cell::RefCell;
use std::panic::resume_unwind;
use std::sync::Arc;

/// How memory is lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Closure,
    Loan,
    OrderedLoan,
}

/// Unwinds out of a library's call, up to [`Bridge::lend`](crate::Bridge::lend).
pub(crate) struct Stopped(pub(crate) Error);

/// What the slices of one loan share. It must be dropped before the loan closes.
#[derive(Debug)]
pub struct Link<'a> {
    pub(crate) stream: &'a Arc<CudaStream>,
    form: Form,
    /// The other streams that have been given the memory.
    others: RefCell<Vec<Arc<CudaStream>>>,
}

impl<'a> Link<'a> {
    #[inline]
    pub(crate) fn new(stream: &'a Arc<CudaStream>, form: Form) -> Self {
        Self {
            stream,
            form,
            others: RefCell::default(),
        }
    }

    /// Lets a library queue work on the memory, on `stream`.
    #[inline]
    pub(crate) fn admit<'s>(&self, stream: &'s CudaStream) -> SyncOnDrop<'s> {
        match is_same(stream, self.stream) && self.others.borrow().is_empty() {
            true => SyncOnDrop::Sync(None),
            false => self
                .admit_in_turn(stream)
                .unwrap_or_else(|error| self.stop(error)),
        }
    }

    #[cold]
    fn admit_in_turn<'s>(&self, stream: &'s CudaStream) -> Result<SyncOnDrop<'s>, Error> {
        self.wait_for_others()?;
        if is_same(stream, self.stream) {
            return Ok(SyncOnDrop::Sync(None));
        }
        // A wait would draw a stream into a capture that knows nothing of it.
        if is_captured(self.stream)? || is_captured(stream)? {
            return Err(Error::Capture(
                "a library's handle is on another stream than the loan, and one of the two is being captured; \
                 make the handle from Bridge::cuda_stream",
            ));
        }
        stream.join(self.stream).map_err(Error::other)?;
        if self.form == Form::OrderedLoan {
            // Our own work may come next, and all that cudarc can do for us at the end of its call is to block.
            return Ok(SyncOnDrop::sync_stream(stream));
        }
        let mut others = self.others.borrow_mut();
        if !others.iter().any(|other| is_same(other, stream)) {
            // SAFETY: whoever has made the loan keeps the stream alive until that ends.
            others.push(unsafe { stream.context().wrap_borrowed_stream(stream.cu_stream()) });
        }
        Ok(SyncOnDrop::Sync(None))
    }

    /// Makes the loan's stream wait for all that is on the others, or failing that the host.
    #[cold]
    fn wait_for_others(&self) -> Result<(), Error> {
        let wait = |other: &Arc<CudaStream>| {
            // SAFETY: the stream is alive until the loan ends.
            let block = |_| unsafe { result::stream::synchronize(other.cu_stream()) };
            self.stream.join(other).or_else(block).map_err(Error::other)
        };
        self.others
            .borrow()
            .iter()
            .map(wait)
            .fold(Ok(()), Result::and)
    }

    /// Unwinding is the only way to keep cudarc from going on with a pointer.
    fn stop(&self, error: Error) -> ! {
        if self.form == Form::Closure && cfg!(panic = "unwind") {
            resume_unwind(Box::new(Stopped(error)));
        }
        panic!("{error}");
    }
}

impl Drop for Link<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.others.get_mut().is_empty()
            && let Err(error) = self.wait_for_others()
        {
            log::warn!("could not wait for the stream of a library's handle: {error}");
        }
    }
}

/// A default stream has the same handle in every context.
#[inline]
fn is_same(a: &CudaStream, b: &CudaStream) -> bool {
    (a.cu_stream(), a.context().cu_ctx()) == (b.cu_stream(), b.context().cu_ctx())
}

fn is_captured(stream: &CudaStream) -> Result<bool, Error> {
    Ok(stream.capture_status().map_err(Error::other)? != CU_STREAM_CAPTURE_STATUS_NONE)
}
