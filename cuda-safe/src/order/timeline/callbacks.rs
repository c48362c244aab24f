//! What the ordering knows of host callbacks: whether any is pending, and which have panicked.

use crate::sync::{Mutex, lock};
use crate::{Error, Result};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

static PENDING: AtomicUsize = AtomicUsize::new(0);

/// Counts as a host callback that has not returned, on any stream, until it is dropped.
pub(crate) struct PendingCallback(());

impl PendingCallback {
    pub(crate) fn new() -> Self {
        PENDING.fetch_add(1, Ordering::AcqRel);
        Self(())
    }

    #[inline]
    pub(in crate::order) fn any() -> bool {
        PENDING.load(Ordering::Acquire) > 0
    }
}

impl Drop for PendingCallback {
    fn drop(&mut self) {
        PENDING.fetch_sub(1, Ordering::AcqRel);
    }
}

/// The first panic in a stream's callbacks that the caller has not been told of.
#[derive(Default)]
pub(crate) struct CallbackPanic {
    is_set: AtomicBool,
    /// The callback's operation, and the message.
    first: Mutex<Option<(u64, String)>>,
}

impl CallbackPanic {
    pub(crate) fn note(&self, seq: u64, message: String) {
        let mut first = lock(&self.first);
        first.get_or_insert((seq, message));
        self.is_set.store(true, Ordering::Release);
    }

    /// Returns the panic, once, to a caller who has waited for operation `seq`. Our own waits must leave it.
    #[inline]
    pub(crate) fn check(&self, seq: u64) -> Result<()> {
        if !self.is_set.load(Ordering::Acquire) {
            return Ok(());
        }
        let mut first = lock(&self.first);
        let taken = first.take_if(|(at, _)| *at <= seq);
        self.is_set.store(first.is_some(), Ordering::Release);
        taken.map_or(Ok(()), |(_, message)| Err(Error::CallbackPanicked(message)))
    }
}
