//! What a stream already waits for.

use super::Point;
use crate::order::Timeline;
use std::sync::{Arc, Weak};

struct Wait {
    id: u64,
    other: Weak<Timeline>,
    /// The last operation of `other` that is waited for, and our own operation that waits for it.
    seq: u64,
    at: u64,
}

impl Wait {
    fn pending(&self) -> Option<Point> {
        let other = self.other.upgrade()?;
        (!other.has_finished(self.seq)).then_some((other, self.seq))
    }
}

/// The latest wait for each other timeline, sorted by its id.
#[derive(Default)]
pub(in crate::order) struct Awaited(Vec<Wait>);

impl Awaited {
    /// Returns the last operation of `other` that the stream waits for, or 0.
    #[inline]
    pub(in crate::order) fn of(&self, other: &Timeline) -> u64 {
        if let [only] = &self.0[..] {
            return if only.id == other.id() { only.seq } else { 0 };
        }
        let found = self.0.binary_search_by_key(&other.id(), |wait| wait.id);
        found.map_or(0, |at| self.0[at].seq)
    }

    pub(in crate::order) fn note(&mut self, other: &Arc<Timeline>, seq: u64, at: u64) {
        match self.0.binary_search_by_key(&other.id(), |wait| wait.id) {
            Ok(known) if self.0[known].seq >= seq => {}
            Ok(known) => (self.0[known].seq, self.0[known].at) = (seq, at),
            Err(_) => {
                if self.0.len() == self.0.capacity() {
                    self.0.retain(|wait| wait.pending().is_some());
                    self.0.reserve(self.0.len());
                }
                let (id, other) = (other.id(), Arc::downgrade(other));
                let place = self.0.partition_point(|wait| wait.id < id);
                self.0.insert(place, Wait { id, other, seq, at });
            }
        }
    }

    /// Removes the waits of our operations up to `finished`, and passes on what they waited for.
    pub(in crate::order) fn take_until(&mut self, finished: u64) -> impl Iterator<Item = Point> {
        let over = self.0.extract_if(.., move |wait| wait.at <= finished);
        over.filter_map(|wait| Some((wait.other.upgrade()?, wait.seq)))
    }

    /// Returns the operations that may still hold the stream up.
    pub(in crate::order) fn pending(&self) -> impl Iterator<Item = Point> {
        self.0.iter().filter_map(Wait::pending)
    }
}
