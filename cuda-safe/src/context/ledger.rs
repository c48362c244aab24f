//! Counting the memory that a context holds outside its pool.

use super::{Context, Liveness};
use crate::sync::BriefLock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// What holds some memory.
#[derive(Clone, Copy, Default)]
pub(crate) enum Holder {
    /// Plain buffers and arrays.
    #[default]
    Plain,
    Graphs,
    /// Graphs, in memory that the pool counts as used.
    GraphsInPool,
    Growable,
    /// It has been dropped, and waits for its last use or for a capture.
    Outgoing,
    Pinned,
    /// Pinned memory that has been dropped, and is kept for reuse.
    PinnedIdle,
}

#[derive(Default)]
pub(crate) struct Ledger {
    bytes: [AtomicUsize; Holder::PinnedIdle as usize + 1],
    /// So much has been freed that the pool may be past its limit.
    pub(crate) is_limit_due: AtomicBool,
}

impl Ledger {
    pub(crate) fn bytes(&self, holder: Holder) -> usize {
        self.bytes[holder as usize].load(Ordering::Relaxed)
    }
}

/// Counts some bytes until it is dropped.
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    holder: BriefLock<Holder>,
    bytes: usize,
}

impl Context {
    #[inline]
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.liveness().ledger
    }

    pub(crate) fn charge(&self, holder: Holder, bytes: usize) -> Charge {
        self.liveness().charge(holder, bytes)
    }
}

impl Liveness {
    pub(crate) fn charge(&self, holder: Holder, bytes: usize) -> Charge {
        self.ledger.bytes[holder as usize].fetch_add(bytes, Ordering::Relaxed);
        let mut charge = Charge {
            ledger: self.ledger.clone(),
            holder: BriefLock::default(),
            bytes,
        };
        *charge.holder.get_mut() = holder;
        charge
    }
}

impl Charge {
    pub(crate) fn move_to(&self, new: Holder) {
        let (mut holder, all) = (self.holder.lock(), &self.ledger.bytes);
        all[*holder as usize].fetch_sub(self.bytes, Ordering::Relaxed);
        all[new as usize].fetch_add(self.bytes, Ordering::Relaxed);
        *holder = new;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let holder = *self.holder.get_mut();
        self.ledger.bytes[holder as usize].fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
