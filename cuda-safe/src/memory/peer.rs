//! Which other GPUs a context's kernels can reach.

use crate::context::{Extension, WeakContext};
use crate::sync::{Mutex, lock};
use crate::{Context, Error, Result};
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
struct Peers {
    /// The contexts on other GPUs to which access has been enabled.
    reached: Mutex<Vec<WeakContext>>,
    /// Another GPU has enabled access to this context.
    is_reached: AtomicBool,
    /// Other GPUs' writes to this context's pool have been seen to vanish, even through the peer calls.
    loses_writes: AtomicBool,
}

/// Access stays on at the end: other libraries in a primary context may have come to rely on it.
impl Extension for Peers {}

impl Context {
    /// Returns whether this context's kernels can use the memory of `peer`: on the same GPU, or after
    /// [`enable_peer_access`](Self::enable_peer_access).
    #[inline]
    pub fn has_peer_access(&self, peer: &Self) -> bool {
        let is_listed = || {
            lock(&self.extension::<Peers>().reached)
                .iter()
                .any(|known| known.is(peer))
        };
        self.device() == peer.device() || is_listed()
    }

    pub(crate) fn note_peer_access(&self, peer: &Self) {
        let mut peers = lock(&self.extension::<Peers>().reached);
        peers.retain(|known| !known.has_ended());
        peers.push(peer.downgrade());
        (peer.extension::<Peers>().is_reached).store(true, Ordering::Relaxed);
    }

    pub(super) fn is_reached_by_a_peer(&self) -> bool {
        self.extension::<Peers>().is_reached.load(Ordering::Relaxed)
    }

    pub(crate) fn note_lost_peer_writes(&self) {
        (self.extension::<Peers>().loses_writes).store(true, Ordering::Release);
    }

    /// Refuses another GPU's write to this context's pool, where it would be lost.
    pub(crate) fn check_peer_writes_arrive(&self) -> Result<()> {
        match self
            .extension::<Peers>()
            .loses_writes
            .load(Ordering::Acquire)
        {
            false => Ok(()),
            true => Err(Error::DriverDefect(
                "since enable_peer_access, this driver loses other GPUs' writes to this context's pool; \
                 copy through a PinnedBuffer or into Stream::zeroed_plain memory, or update the driver",
            )),
        }
    }
}
