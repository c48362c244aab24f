//! Memory from our pool.

use super::state::in_any_context;
use crate::context::Current;
use crate::driver::{call, fetch};
use crate::order::{Freeing, Kind, Operation, Queue, Resource, Storage, Tracked};
use crate::{Context, Error, Result};
use cuda_sys::CUstream;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// It may have a charge. Without one it has no size, which spares each buffer an allocation on the host.
pub(crate) struct Pooled<C = ()>(pub(in crate::memory) C);

/// Allocates in stream order, and calls `initialize` in the same operation. `None` means that there is no
/// pool, or that a small one is full.
#[inline(always)]
pub(in crate::memory) fn allocate(
    queue: &Queue<'_>,
    bytes: usize,
    initialize: impl FnOnce(Arc<Resource>, &mut Operation<'_>) -> Result<Arc<Resource>>,
) -> Result<Option<Arc<Resource>>> {
    let Some(pool) = queue.context().raw_pool()? else {
        return Ok(None);
    };
    queue.in_operation(
        #[inline(always)]
        |operation| {
            // SAFETY: the pool is alive, and the stream running.
            let address = match unsafe {
                fetch!(|out| cuMemAllocFromPoolAsync(out, bytes, pool.raw(), queue.raw()))
            } {
                Err(Error::OutOfMemory { .. }) if pool.is_small => return Ok(None),
                other => other?,
            };
            pool.count_allocated(bytes);
            let pooled = Resource::unshared(queue.context(), Pooled(()), address, bytes);
            initialize(pooled.allocated_by(operation), operation).map(Some)
        },
    )
}

pub(crate) fn count_as_freed(context: &Context, bytes: usize) {
    if let Ok(Some(pool)) = context.raw_pool() {
        pool.count_freed(context, bytes);
    }
}

/// # Safety
/// As `FreeInStream` says.
unsafe fn free_in_stream(
    context: &Context,
    address: u64,
    bytes: usize,
    stream: CUstream,
) -> Result<()> {
    // SAFETY: the memory is ours, and the stream comes after all its uses.
    unsafe { call!(cuMemFreeAsync(address, stream)) }.map(|()| count_as_freed(context, bytes))
}

impl<C: Send + Sync + UnwindSafe + RefUnwindSafe + 'static> Kind for Pooled<C> {
    fn storage(&self) -> Storage {
        Storage::Device { plain: false }
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.has_peer_access(&resource.context)
    }

    fn freeing(&self) -> Freeing {
        Freeing::InStream(free_in_stream)
    }

    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()> {
        in_any_context(current, resource.context.device(), || {
            // SAFETY: pool memory outlives a reset, so the address is still this allocation. No work uses it.
            unsafe { call!(cuMemFree_v2(resource.base)) }
                .map(|()| count_as_freed(&resource.context, resource.bytes))
        })
    }
}
