//! Switching the ordering off for all that a description names.

use super::{Describe, Fields};
use crate::order::Unordered;

/// Runs `scope` with no wait placed for `buffers`, for access patterns that boxes cannot describe.
///
/// Each buffer has its earlier setting again when the scope returns or panics, and later work is
/// then ordered after the work of the scope. Dropping a buffer stays safe throughout.
///
/// `buffers` is anything that implements [`Describe`]: a buffer, an array, a type of your own, or any nest of
/// references, tuples, slices and vectors of those. Of a region, a view or a
/// [`SharedBuffer`](crate::SharedBuffer), only its own bytes are switched off, through whichever handle they are
/// reached. If a description fails, what it has not yet named stays ordered.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let (first, second) = (context.new_stream()?, context.new_stream()?);
/// let mut data = first.zeroed::<u32>(8)?;
///
/// let fill_twice = |data: &mut cuda_safe::DeviceBuffer<u32>| {
///     first.fill(&mut *data, 1)?;
///     second.wait(&first.record_event()?)?;
///     second.fill(data, 2)
/// };
/// // SAFETY: the event orders the only two streams that touch the buffer.
/// unsafe { cuda_safe::without_ordering(&mut data, fill_twice) }?;
/// assert_eq!(first.download(&data)?, [2; 8]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// # Safety
/// While the scope runs, the caller must order every two accesses to the same bytes of these
/// buffers, one of which writes, on whatever thread they are made. That includes work from before
/// the scope, such as the allocation, the host's guards on pinned memory, blocking copies, and the
/// operations inside a graph captured here, whenever it is replayed.
pub unsafe fn without_ordering<B: Describe, R>(buffers: B, scope: impl FnOnce(B) -> R) -> R {
    let mut fields = Fields::new();
    fields.is_for_opt_out = true;
    let _ = fields.member(&buffers);
    // SAFETY: the caller takes the ordering over.
    let _unordered = unsafe { Unordered::new(&fields.claims) };
    drop(fields);
    scope(buffers)
}
