//! Values on ranges of bytes that may overlap, found by the bytes that they have.

use std::collections::BTreeMap;
use std::ops::Range;

/// The logarithm of a range's length, its start, its end, and what tells equal ranges apart. A range of a known
/// length can reach some bytes only if it starts just before them.
type Key = (u32, u64, u64, u64);

pub struct Intervals<V>(BTreeMap<Key, V>);

impl<V> Default for Intervals<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn key(Range { start, end }: Range<u64>, id: u64) -> Key {
    (end.saturating_sub(start).max(1).ilog2(), start, end, id)
}

impl<V> Intervals<V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_or_insert(&mut self, bytes: Range<u64>, id: u64, new: impl FnOnce() -> V) -> &mut V {
        self.0.entry(key(bytes, id)).or_insert_with(new)
    }

    pub fn remove(&mut self, bytes: Range<u64>, id: u64) -> Option<V> {
        self.0.remove(&key(bytes, id))
    }

    /// Returns the id and the value of each range that reaches into `bytes`, which must not be empty.
    pub fn overlapping(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, &V)> {
        let class_from = |least| Some(self.0.range((least, 0, 0, 0)..).next()?.0.0);
        let candidates = move |class: u32| {
            let earliest = start.saturating_sub(u64::MAX >> (63 - class));
            self.0.range((class, earliest, 0, 0)..(class, end, 0, 0))
        };
        std::iter::successors(class_from(0), move |class| class_from(class + 1))
            .flat_map(candidates)
            .inspect(|_| super::count_look())
            .filter(move |(key, _)| key.2 > start)
            .map(|(key, value)| (key.3, value))
    }
}
