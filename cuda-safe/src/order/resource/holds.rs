//! How far into a growable buffer its graphs, shared handles and exports reach.

use super::movement::HOST;
use crate::layout::Footprint;
use crate::order::{Mode, Tracked};
use crate::sync::{Mutex, lock, lock_unless_forked};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How many holds end at each address.
#[derive(Clone, Default)]
pub(crate) struct Holds(Arc<Mutex<BTreeMap<u64, usize>>>);

/// Keeps the buffer from shrinking to less than an address.
pub(crate) struct Hold {
    all: Holds,
    end: u64,
}

impl Holds {
    /// The caller must borrow the bytes up to `end` from the buffer, or through a handle that has a hold.
    pub(crate) fn up_to(&self, end: u64) -> Hold {
        *lock(&self.0).entry(end).or_default() += 1;
        Hold {
            all: self.clone(),
            end,
        }
    }
}

impl Hold {
    /// Like [`Holds::up_to`], in place.
    pub(in crate::order) fn extend(&mut self, end: u64) {
        if end > self.end {
            *self = self.all.up_to(end);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(mut all) = lock_unless_forked(&self.all.0)
            && let Some(count @ 2..) = all.remove(&self.end)
        {
            all.insert(self.end, count - 1);
        }
    }
}

impl Tracked {
    /// Returns whether anything but its owner can still name a byte from `address` on.
    pub(crate) fn is_held_from(&self, address: u64) -> bool {
        let reaches = |holds: &Holds| lock(&holds.0).range(address + 1..).next().is_some();
        // The holds come first. Another thread may take a loan through a handle, forget it and drop the handle, and in
        // the other order we could miss both.
        let rest = Footprint::range(address..u64::MAX);
        let obstacle = || (self.tracker.lock()).obstacle(Mode::Write, &rest, true, HOST);
        self.kind.holds().is_some_and(reaches) || !matches!(obstacle(), Ok(None))
    }
}
