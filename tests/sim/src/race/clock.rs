//! Vector clocks.

/// For each lane, how many of its operations come before some point. Missing lanes count zero.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(Vec<u64>);

impl Clock {
    pub const EMPTY: &Clock = &Clock(Vec::new());

    pub fn get(&self, lane: usize) -> u64 {
        self.0.get(lane).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, lane: usize, count: u64) {
        if self.0.len() <= lane {
            self.0.resize(lane + 1, 0);
        }
        self.0[lane] = self.0[lane].max(count);
    }

    /// Counts one more operation on `lane`, and returns its number.
    pub fn tick(&mut self, lane: usize) -> u64 {
        let count = self.get(lane) + 1;
        self.raise(lane, count);
        count
    }

    pub fn join(&mut self, other: &Clock) {
        for (lane, count) in other.entries().rev() {
            self.raise(lane, count);
        }
    }

    /// Returns whether everything before `other` is also before `self`.
    pub fn covers(&self, other: &Clock) -> bool {
        other.entries().all(|(lane, count)| self.get(lane) >= count)
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        self.0.iter().copied().enumerate()
    }

    pub fn counts(&self) -> &[u64] {
        &self.0
    }
}
