//! Which memory a context's kernels can reach.

use crate::context::{Current, Slot, WeakContext};
use crate::driver::{call, lock};
use crate::error::invalid;
use crate::order::{Origin, Place, Resource};
use crate::{Context, Result};
use cuda_sys::CUresult;
use std::sync::Mutex;

/// The contexts on other GPUs to which access has been enabled.
#[derive(Default)]
struct Peers(Mutex<Vec<WeakContext>>);

impl Slot for Peers {
    unsafe fn release(&mut self, _current: Option<&Current>) -> Result<()> {
        // Access stays on: other libraries in a primary context may have come to rely on it.
        Ok(())
    }
}

impl Context {
    /// Lets this context's kernels use the memory of `peer`, plain and pooled, and lets copies go
    /// straight between the two GPUs. It holds in this direction only.
    ///
    /// Copies work without it, and never turn it on. Contexts on one GPU always reach each other, so
    /// for them this does nothing.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless
    /// [`Device::can_access_peer`](crate::Device::can_access_peer).
    #[doc(alias("cuCtxEnablePeerAccess", "cuMemPoolSetAccess"))]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        let _current = self.enter()?;
        peer.check()?;
        if self.has_peer_access(peer) {
            return Ok(());
        }
        let (from, to) = (self.device(), peer.device());
        if !from.can_access_peer(to)? {
            let (from, to) = (from.ordinal(), to.ordinal());
            return Err(invalid!(
                "device {from} cannot have peer access to device {to}; copies work without it"
            ));
        }
        // SAFETY: both contexts have been checked, and 0 is the only flag.
        match unsafe { call!(cuCtxEnablePeerAccess(peer.as_raw(), 0)) } {
            Err(error) if error.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => {}
            other => other?,
        }
        peer.pool().open_to(from)?;
        let mut peers = lock(&self.slot::<Peers>().0);
        peers.retain(|known| !known.has_ended());
        peers.push(peer.downgrade());
        Ok(())
    }

    /// Returns whether this context's kernels can use the memory of `peer`: on the same GPU, or after
    /// [`enable_peer_access`](Self::enable_peer_access).
    #[inline]
    pub fn has_peer_access(&self, peer: &Self) -> bool {
        self.device() == peer.device()
            || lock(&self.slot::<Peers>().0)
                .iter()
                .any(|known| known.is(peer))
    }

    #[inline(always)]
    pub(crate) fn reaches(&self, resource: &Resource) -> bool {
        *self == resource.context
            || match resource.place {
                Place::Pinned { .. } => true,
                // To compute-sanitizer, another context's globals are out of bounds.
                Place::Opaque | Place::Device(Origin::Module) => false,
                Place::Device(_) => self.has_peer_access(&resource.context),
            }
    }
}
