//! Guessing whether memory will move to another stream.
//!
//! An event that is recorded only when a conflict shows up also covers whatever was queued in between,
//! which would ruin a double buffer. So once memory has moved, we expect it to move again, and record
//! an event after each use until it has stayed for twice as long as it ever did before.

use crate::accesses::Mode;

/// The least and the most uses after a move that are each followed by an event.
const EAGER: (u32, u32) = (64, 4096);

/// Stands for the host among the ids of timelines.
pub const HOST: u64 = u64::MAX;

#[derive(Default)]
pub struct Movement {
    /// The timeline that wrote the memory last, or else used it first. 0 before any use.
    owner: u64,
    /// Others have read it since. Further readers then change nothing.
    is_shared: bool,
    stay: Stay,
}

/// Counts the uses since someone else last wanted something, to guess when they will again.
#[derive(Default)]
pub struct Stay {
    uses: u32,
    longest: u32,
    /// How many uses of a stay are followed by an event.
    eager: u32,
}

impl Stay {
    pub const SHORT: Self = Self {
        uses: 0,
        longest: 0,
        eager: EAGER.0,
    };

    /// Notes a use, and returns whether an event should follow it.
    #[inline]
    pub fn note(&mut self) -> bool {
        self.uses = self.uses.saturating_add(1);
        self.uses <= self.eager
    }

    #[inline]
    pub fn end(&mut self) {
        self.longest = self.longest.max(std::mem::take(&mut self.uses));
        self.eager = self.longest.saturating_mul(2).clamp(EAGER.0, EAGER.1);
    }
}

impl Movement {
    /// Notes an access by a timeline, and returns whether an event should follow it.
    #[inline]
    pub fn note(&mut self, timeline: u64, mode: Mode) -> bool {
        let moves = match mode {
            Mode::Use => return false,
            _ if self.owner == timeline && !self.is_shared => false,
            Mode::Read => !self.is_shared,
            Mode::Write => true,
        };
        if moves {
            crate::seldom();
            self.is_shared = mode == Mode::Read && self.owner != 0;
            if self.owner != 0 {
                self.stay.end();
            }
            if !self.is_shared {
                self.owner = timeline;
            }
        }
        self.stay.note()
    }
}

#[cfg(test)]
mod tests {
    use super::{EAGER, Mode, Movement};

    #[test]
    fn events_start_when_memory_moves_and_end_when_it_settles() {
        let mut movement = Movement::default();
        let mut events = |stream, uses| {
            (0..uses)
                .filter(|_| movement.note(stream, Mode::Write))
                .count() as u32
        };
        assert_eq!(events(1, 10), 0);
        assert_eq!(events(2, 1000), EAGER.0);
        assert_eq!(events(1, 5000), 2000, "twice its longest stay");
        assert_eq!(events(2, 5000), EAGER.1);
    }

    #[test]
    fn readers_that_take_turns_settle_until_the_next_write() {
        let mut movement = Movement::default();
        assert!(!movement.note(1, Mode::Write));
        let events = (0..1000).filter(|turn| movement.note(1 + turn % 3, Mode::Read));
        assert_eq!(events.count() as u32, EAGER.0);
        assert!(movement.note(1, Mode::Write));
    }
}
