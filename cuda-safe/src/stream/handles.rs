//! Finding what all handles to one driver stream share.

use super::Inner;
use super::future::Waiter;
use crate::context::{Extension, Owned};
use crate::sync::{Mutex, ThreadId, lock};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

/// Values that live as long as someone has them.
pub(super) struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub(super) fn get_or_make(&self, key: K, make: impl FnOnce() -> Arc<V>) -> Arc<V> {
        let mut all = lock(&self.0);
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = make();
            Self::insert(&mut all, key, &new);
            new
        })
    }

    pub(super) fn replace(&self, key: K, value: &Arc<V>) {
        Self::insert(&mut lock(&self.0), key, value);
    }

    fn insert(all: &mut HashMap<K, Weak<V>>, key: K, value: &Arc<V>) {
        if all.len() == all.capacity() {
            all.retain(|_, known| known.strong_count() > 0);
            all.reserve(all.len());
        }
        all.insert(key, Arc::downgrade(value));
    }
}

#[derive(Default)]
pub(super) struct Handles {
    /// By address. One timeline for a stream keeps every handle to it out of a capture on any of them.
    pub(super) streams: WeakMap<usize, Owned<Inner>>,
    /// By address and driver id, for streams that are borrowed again and again while futures are pending.
    pub(super) waiters: WeakMap<(usize, u64, Option<ThreadId>), Waiter>,
}

impl Extension for Handles {}
