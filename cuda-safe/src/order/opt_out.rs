//! Switching the ordering off.

use super::resource::Tracked;
use super::{Claim, Resource};
use crate::layout::Footprint;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

impl Tracked {
    /// # Safety
    /// With `false`, the contract of [`without_ordering`](crate::without_ordering) applies until it is switched on again.
    pub(crate) unsafe fn set_ordering(&self, on: bool) {
        self.unordered.store(!on, Ordering::Relaxed);
    }
}

/// Keeps the ordering off for whole resources or for parts, until it is dropped.
pub(crate) struct Unordered(Vec<(Weak<Resource>, Option<Footprint>)>);

impl Unordered {
    /// # Safety
    /// The contract of [`without_ordering`](crate::without_ordering) applies to the bytes of the claims.
    pub(crate) unsafe fn new(claims: &[Claim<'_>]) -> Self {
        let mut all = Vec::new();
        for Claim {
            resource,
            footprint,
            ..
        } in claims
        {
            if footprint.covers(&(resource.base..resource.base + resource.bytes as u64)) {
                // A count, so that scopes which nest or overlap in time each undo only their own.
                resource.unordered_scopes.fetch_add(1, Ordering::Relaxed);
                all.push((Arc::downgrade(resource), None));
            } else if let Some(mut state) = resource.tracker.lock_unless_forked() {
                // The rest of its allocation may have other owners.
                state.begin_unordered(footprint);
                all.push((Arc::downgrade(resource), Some(footprint.clone())));
            }
        }
        Self(all)
    }
}

impl Drop for Unordered {
    fn drop(&mut self) {
        for (resource, part) in &self.0 {
            let Some(resource) = resource.upgrade() else {
                continue;
            };
            if let Some(part) = part {
                (resource.tracker.lock_unless_forked().iter_mut())
                    .for_each(|it| it.end_unordered(part));
            } else {
                resource.unordered_scopes.fetch_sub(1, Ordering::Relaxed);
            }
        }
    }
}
