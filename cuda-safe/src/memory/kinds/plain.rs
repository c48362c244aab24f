//! Memory from `cuMemAlloc`.

use crate::context::{Charge, Current, Holder};
use crate::driver::{call, fetch};
use crate::order::{Freeing, Kind, Resource, Storage, Tracked};
use crate::{Context, Result};

pub(crate) struct Plain {
    pub(in crate::memory) charge: Charge,
}

impl Plain {
    pub(in crate::memory) fn allocate(
        context: &Context,
        bytes: usize,
        _current: &Current,
    ) -> Result<Resource> {
        // SAFETY: the context is current.
        let address = unsafe { fetch!(|out| cuMemAlloc_v2(out, bytes)) }?;
        let charge = context.charge(Holder::Plain, bytes);
        Ok(Resource::unshared(context, Self { charge }, address, bytes))
    }
}

impl Kind for Plain {
    fn storage(&self) -> Storage {
        Storage::Device { plain: true }
    }

    fn is_reachable(&self, resource: &Tracked, other: &Context) -> bool {
        other.has_peer_access(&resource.context)
    }

    fn freeing(&self) -> Freeing {
        Freeing::OutsideCaptures
    }

    fn count_as_outgoing(&self) {
        self.charge.move_to(Holder::Outgoing);
    }

    unsafe fn free(&self, resource: &Tracked, current: Option<&Current>) -> Result<()> {
        // SAFETY: the context is alive, so the address is still this allocation, and no work uses it.
        current.map_or(Ok(()), |_| unsafe { call!(cuMemFree_v2(resource.base)) })
    }
}
