//! The one way in which handles are dropped and closed.

use super::Liveness;
use crate::driver::scope::{self, Closure, report};
use crate::{Error, Result};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Something that has to be given back to the driver.
pub(crate) trait Release: Send + Sized + 'static {
    /// What the log calls it.
    const NAME: &str;

    /// The context that `release` uses.
    fn liveness(&self) -> &Arc<Liveness>;

    /// Returns whether releasing it may wait for the GPU, its context aside.
    fn may_block(&self) -> bool {
        true
    }

    /// Gives it back. It must check its context before it takes a lock or passes a handle.
    fn release(self) -> Result<()>;

    /// Does the work of `release` in a common case, without the cost of moving it. `None` means that it is
    /// still to do.
    #[inline(always)]
    fn release_in_place(&mut self) -> Option<Result<()>> {
        None
    }

    /// Like `release`, for a caller who waits for the outcome.
    fn close(self) -> Result<()> {
        self.release()
    }

    /// Releases it where nobody can receive an error.
    #[inline(always)]
    fn release_and_log(self) {
        Self::log(self.release());
    }

    #[inline(always)]
    fn log(outcome: Result<()>) {
        match outcome {
            // A logger's lock may have been held at the fork.
            Ok(()) | Err(Error::ContextDestroyed | Error::Forked) => {}
            Err(error) => report!(Warn, "could not release a {}: {error}", Self::NAME),
        }
    }
}

/// Releases its content exactly once: on `close`, on drop, or as soon after as the thread may.
pub(crate) struct Owned<R: Release>(ManuallyDrop<R>);

impl<R: Release> Owned<R> {
    pub(crate) fn new(content: R) -> Self {
        Self(ManuallyDrop::new(content))
    }

    /// Returns the content, unreleased.
    pub(crate) fn into_inner(self) -> R {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is neither used again nor dropped.
        unsafe { ManuallyDrop::take(&mut this.0) }
    }

    pub(crate) fn close(self) -> Result<()> {
        scope::check_may_call()?;
        match self.into_inner().close() {
            // The handle went with its context, so nothing was left to fail.
            Err(Error::ContextDestroyed) => Ok(()),
            other => other,
        }
    }

    /// Closes the content if this is the last reference to it.
    pub(crate) fn close_shared(this: Arc<Self>) -> Result<()> {
        Arc::into_inner(this).map_or(Ok(()), Self::close)
    }
}

impl<R: Release> Deref for Owned<R> {
    type Target = R;

    #[inline]
    fn deref(&self) -> &R {
        &self.0
    }
}

impl<R: Release> DerefMut for Owned<R> {
    #[inline]
    fn deref_mut(&mut self) -> &mut R {
        &mut self.0
    }
}

impl<R: Release> Drop for Owned<R> {
    fn drop(&mut self) {
        if !scope::is_deferring()
            && let Some(outcome) = self.0.release_in_place()
        {
            // SAFETY: the content is not used after the drop.
            unsafe { ManuallyDrop::drop(&mut self.0) };
            return R::log(outcome);
        }
        // SAFETY: as above.
        let content = unsafe { ManuallyDrop::take(&mut self.0) };
        if !scope::is_deferring() {
            return content.release_and_log();
        }
        let in_callback = scope::closure() == Some(Closure::Callback);
        let reset_delay = in_callback.then(|| content.liveness().delay_reset());
        let is_quick = in_callback && !content.may_block();
        let job = move || {
            content.release_and_log();
            drop(reset_delay);
        };
        match is_quick {
            true => scope::defer_quick(Box::new(job)),
            false => scope::run_or_defer(job),
        }
    }
}
