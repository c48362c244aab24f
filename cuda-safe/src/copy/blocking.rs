//! Copies and fills that need no stream, and are finished when they return.

use super::engine::host;
use super::transfer::Transfer;
use super::{Purpose, fill};
use crate::driver::scope;
use crate::view::{Memory, Operand};
use crate::{ArrayRegionMut, ContextRegionMut, DynViewMut, Result, Source, Stream, Texel, ViewMut};
use bytemuck::Pod;

/// Returns a stream close to the memory, or `None` if all of it is ordinary host memory.
fn stream_for(sides: [Memory<'_>; 2]) -> Result<Option<Stream>> {
    scope::check_may_block()?;
    let of_pinned = || {
        sides
            .iter()
            .find_map(|side| side.resource())
            .map(|resource| &resource.context)
    };
    sides
        .iter()
        .find_map(|side| side.gpu_context())
        .or_else(of_pinned)
        .map(|context| context.with_room(None, || context.spare_stream()))
        .transpose()
}

#[track_caller]
fn copy(dst: Operand<'_>, src: Operand<'_>) -> Result<()> {
    let transfer = Transfer::checked(dst, src)?;
    match stream_for([transfer.dst, transfer.src])? {
        Some(stream) => return stream.run(&transfer, None, Purpose::Finish),
        None if transfer.is_empty() => {}
        // SAFETY: both sides are borrowed host slices, which `Transfer::checked` has found to be apart.
        None => unsafe { host::copy(&transfer.geometry) },
    }
    Ok(())
}

#[track_caller]
fn fill<T: Pod>(dst: Operand<'_>, value: T) -> Result<()> {
    let Some(stream) = stream_for([dst.memory; 2])? else {
        fill::on_host(&dst, &value);
        return Ok(());
    };
    fill::fill(&stream, &dst, value, Purpose::Finish)
}

macro_rules! blocking {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> $type {
            /// Copies `src` into this memory and blocks until it is there. It is [`Stream::copy`]
            /// without a stream: it waits only for the work that it conflicts with.
            ///
            /// # Errors
            /// Those of [`Stream::copy`], and [`Error::Capture`](crate::Error::Capture) for a conflict with this thread's open capture.
            #[doc(alias("cuMemcpy", "cuMemcpyPeer", "cuMemcpy3D", "cuMemcpy3DPeer"))]
            #[track_caller]
            pub fn copy_from(&mut self, src: impl Source<T>) -> Result<()> {
                copy(self.operand(), src.into_source())
            }

            /// Sets every element to `value` and blocks until that is done. It is [`Stream::fill`]
            /// without a stream.
            ///
            /// # Errors
            /// [`Error::Capture`](crate::Error::Capture) for a conflict with this thread's open capture.
            #[track_caller]
            pub fn fill(&mut self, value: T) -> Result<()> {
                fill(self.operand(), value)
            }
        }
    )*};
}
blocking!(
    [T: Pod] ContextRegionMut<'_, T>,
    [T: Pod, const N: usize] ViewMut<'_, T, N>,
    [T: Pod] DynViewMut<'_, T>,
    [T: Texel, const N: usize] ArrayRegionMut<'_, T, N>
);
