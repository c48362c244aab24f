//! The one way in which handles are dropped and closed.

use super::Life;
use crate::driver::scope::{self, Sealed};
use crate::{Error, Result};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

/// Something that has to be given back to the driver.
pub(crate) trait Release: Send + Sized + 'static {
    /// What the log calls it.
    const NAME: &str;

    /// Whether other releases may wait for this one, so that it must not be deferred behind them.
    const AWAITED: bool = false;

    /// The life of the context that `release` uses.
    fn life(&self) -> &Arc<Life>;

    /// Gives it back. It must check its context before it takes a lock or passes a handle.
    fn release(self) -> Result<()>;

    /// Releases it where nobody can receive an error.
    fn release_and_log(self) {
        match self.release() {
            // A logger's lock may have been held at the fork.
            Ok(()) | Err(Error::ContextDestroyed | Error::Forked) => {}
            Err(error) => log::warn!("could not release a {}: {error}", Self::NAME),
        }
    }
}

/// Releases its content exactly once: on `close`, on drop, or as soon after as the thread may.
pub(crate) struct Owned<R: Release>(ManuallyDrop<R>);

impl<R: Release> Owned<R> {
    pub(crate) fn new(content: R) -> Self {
        Self(ManuallyDrop::new(content))
    }

    pub(crate) fn close(self) -> Result<()> {
        scope::check_open()?;
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is neither used again nor dropped.
        match unsafe { ManuallyDrop::take(&mut this.0) }.release() {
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

impl<R: Release> Drop for Owned<R> {
    fn drop(&mut self) {
        // SAFETY: the content is not used after the drop.
        let content = unsafe { ManuallyDrop::take(&mut self.0) };
        let Some(sealed) = scope::sealed() else {
            return content.release_and_log();
        };
        let errand = (sealed == Sealed::Callback).then(|| content.life().errand());
        scope::defer(
            R::AWAITED,
            Box::new(move || {
                content.release_and_log();
                drop(errand);
            }),
        );
    }
}
