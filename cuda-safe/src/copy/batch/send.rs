//! A batch that can move between threads.

use super::{CopyBatch, CopyOptions};
use crate::{Destination, Result, Source};
use std::ops::Deref;

/// A [`CopyBatch`] that is `Send`, so that a task can hold it while it awaits. It takes no
/// [`ViewCell`](crate::ViewCell): cut the pieces of one buffer from a [`SharedBuffer`](crate::SharedBuffer).
///
/// ```
/// use cuda_safe::{Result, SendBatch, SharedBuffer, Stream};
///
/// async fn swap_out(stream: &Stream, pool: &SharedBuffer<u8>, cache: &SharedBuffer<u8>) -> Result<()> {
///     let mut batch = SendBatch::new();
///     for (to, from) in [(0, 8192), (4096, 0)] {
///         batch.push(pool.region_mut(to..to + 4096)?, cache.region(from..from + 4096)?)?;
///     }
///     stream.copy_batch(&batch)?;
///     stream.completion().await
/// }
/// ```
///
/// A cell is refused by the compiler:
///
/// ```compile_fail,E0277
/// fn add<'a>(batch: &mut cuda_safe::SendBatch<'a>, cell: cuda_safe::ViewCell<'a, u8, 1>) {
///     batch.push(cell, &[1u8]).unwrap();
/// }
/// ```
#[derive(Debug, Default)]
pub struct SendBatch<'a>(CopyBatch<'a>);

// SAFETY: all that it has borrowed is `Send`. It is not `Sync`, as it writes through a shared borrow.
unsafe impl Send for SendBatch<'_> {}

impl<'a> SendBatch<'a> {
    /// Returns an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`CopyBatch::with_options`].
    pub fn with_options(options: CopyOptions) -> Self {
        Self(CopyBatch::with_options(options))
    }

    /// As [`CopyBatch::push`].
    #[inline]
    pub fn push<T>(
        &mut self,
        dst: impl Destination<T> + Send + 'a,
        src: impl Source<T> + Send + 'a,
    ) -> Result<()> {
        self.0.push(dst, src)
    }

    /// As [`CopyBatch::push_with`].
    pub fn push_with<T>(
        &mut self,
        dst: impl Destination<T> + Send + 'a,
        src: impl Source<T> + Send + 'a,
        options: CopyOptions,
    ) -> Result<()> {
        self.0.push_with(dst, src, options)
    }
}

impl<'a> Deref for SendBatch<'a> {
    type Target = CopyBatch<'a>;

    fn deref(&self) -> &CopyBatch<'a> {
        &self.0
    }
}
