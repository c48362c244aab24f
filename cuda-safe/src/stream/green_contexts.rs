//! The green contexts that a context has made, and the one that a stream is in.

use crate::context::{Current, Extension};
use crate::driver::{Handle, call, fetch, retry_once};
use crate::order::Timelines;
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use cuda_sys::{CUdevResource, CUdevResourceType, CUgreenCtx, CUgreenCtx_st, CUstream};

pub(crate) const MULTIPROCESSORS: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;

/// The sizes of the splits that lead to a partition, each with whether it went on with the rest.
pub(crate) type Key = Vec<(u32, bool)>;

/// They last as long as the context, since graphs name them and making one stalls. The list's lock also keeps two
/// threads from passing one to the driver at once. The second lock is held for the whole of a split.
#[derive(Default)]
pub(crate) struct Partitions(
    pub(crate) Mutex<Vec<(Key, Handle<CUgreenCtx_st>)>>,
    pub(crate) Mutex<()>,
);

pub(crate) fn count(resource: &CUdevResource) -> u32 {
    // SAFETY: each member is plain numbers, and the whole was zeroed before the driver filled it in.
    unsafe { resource.__bindgen_anon_1.sm.smCount }
}

pub(crate) fn find(all: &[(Key, Handle<CUgreenCtx_st>)], key: &Key) -> Result<CUgreenCtx> {
    let found = all.iter().find(|(known, _)| known == key);
    found
        .map(|(_, green)| green.0)
        .ok_or(Error::ContextDestroyed)
}

/// # Safety
/// `green` must be alive.
pub(crate) unsafe fn resource_of(green: CUgreenCtx) -> Result<CUdevResource> {
    // SAFETY: the caller vouches for the handle.
    unsafe { fetch!(|out| cuGreenCtxGetDevResource(green, out, MULTIPROCESSORS)) }
}

impl Context {
    /// Returns the size of the partition of this context that another library's stream is in, if it is in one.
    ///
    /// # Safety
    /// The stream must be alive.
    pub(super) unsafe fn partition_of(&self, stream: CUstream) -> Result<Option<u32>> {
        if !cuda_sys::symbol::cuStreamGetCtx_v2.is_available() {
            return Ok(None);
        }
        let (mut primary, _one_at_a_time) = (
            std::ptr::null_mut(),
            lock(&self.extension::<Partitions>().0),
        );
        // SAFETY: the caller vouches for the stream, and both pointers are valid for the call.
        let green: CUgreenCtx =
            unsafe { fetch!(|out| cuStreamGetCtx_v2(stream, &mut primary, out)) }?;
        // SAFETY: the driver has just named it as that of a live stream.
        let size = || unsafe { resource_of(green) }.map(|resource| count(&resource));
        (primary == self.as_raw() && !green.is_null())
            .then(size)
            .transpose()
    }
}

impl Partitions {
    /// # Safety
    /// Their streams must have been destroyed, and the context be alive.
    unsafe fn destroy(&self) -> Result<()> {
        let all = std::mem::take(&mut *lock(&self.0)).into_iter().rev();
        let destroy = |(_, green): (Key, Handle<_>)| {
            // SAFETY: each is ours, and has left the list.
            retry_once(|| unsafe { call!(cuGreenCtxDestroy(green.0)) })
        };
        all.map(destroy).fold(Ok(()), Result::and)
    }
}

impl Extension for Partitions {
    /// The driver refuses to reset a context that has partitions.
    unsafe fn before_reset(&self, context: &Context, current: &Current) -> Result<()> {
        context.extension::<Timelines>().close_partitions(current)?;
        // SAFETY: the context is current, and their streams are gone.
        unsafe { self.destroy() }
    }

    unsafe fn release(&mut self, current: Option<&Current>) -> Result<()> {
        // SAFETY: each stream kept the context alive.
        current.map_or(Ok(()), |_| unsafe { self.destroy() })
    }
}
