//! How often the threads of a warp meet in a bank of shared memory, when they gather packed units.

use super::argument::{Step, Tiles};
use super::rows::Rows;
use super::{BANK, CHUNK, DST, WARP, WORD};

/// A way to place the source's rows in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Staging {
    /// The bytes that are stored at once. Whole chunks are faster to store, and leave fewer places for a row.
    pub(super) grain: u32,
    /// Whether rows are padded, so that those which a warp gathers from lie in different banks.
    pub(super) is_padded: bool,
    /// Grains that are added between rows.
    pub(super) extra: u32,
}

impl Staging {
    #[rustfmt::skip]
    pub(super) const ALL: [Self; 6] = [
        Self { grain: CHUNK, is_padded: false, extra: 0 },
        Self { grain: CHUNK, is_padded: true, extra: 0 },
        Self { grain: BANK, is_padded: true, extra: 0 },
        Self { grain: CHUNK, is_padded: false, extra: 1 },
        Self { grain: CHUNK, is_padded: false, extra: 2 },
        Self { grain: BANK, is_padded: true, extra: 2 },
    ];
    /// Those that are worth the time to try for any copy.
    pub(super) const USUAL: &[Self] = Self::ALL.split_at(3).0;
}

/// The gathers that are looked at.
const SAMPLES: u32 = 2;

/// Returns the place in shared memory of an index along these steps.
fn walk(steps: &[Step], mut index: u32) -> u32 {
    steps.iter().fold(0, |place: u32, step| {
        let rest = ((u64::from(index) * u64::from(step.len.1)) >> 31) as u32;
        let position = std::mem::replace(&mut index, rest) - rest * step.len.0;
        place.wrapping_add(position.wrapping_mul(step.staged))
    })
}

/// Returns the passes that a warp takes to read these places. Threads that read the same four bytes share one.
fn passes(places: [u32; WARP as usize]) -> u32 {
    // For each bank, a bit for each of its lines. Taking two lines for one only lowers an estimate.
    let mut banks = [0u64; WARP as usize];
    for place in places {
        banks[(place / BANK % WARP) as usize] |= 1 << (place / (BANK * WARP) % 61);
    }
    banks.into_iter().map(u64::count_ones).max().unwrap_or(1)
}

impl Tiles {
    /// Adds the padding that the upper half of a place stands for.
    pub(super) fn skewed(&self, staged: u32) -> u32 {
        (staged & 0xffff) + (staged >> self.skew) * self.grain
    }

    /// Lets half of a warp gather its words in the other order, if that is faster. Returns the mean passes of a gather.
    pub(super) fn choose_order(&mut self, rows: &Rows, unit: u32) -> f32 {
        let (side, units) = (&self.sides[DST], WORD / unit);
        let (columns, others) =
            side.steps[..side.axes as usize].split_at(side.column_axes as usize);
        let (mut plain, mut swapped) = (0, 0);
        for sample in 0..SAMPLES {
            let first = 3 * sample % (rows.threads / WARP) * rows.writers();
            let place = |lane: usize, swap: u32| {
                let thread = first + lane as u32;
                let (row, column) = (thread / side.columns.0, thread % side.columns.0);
                let column = side
                    .staged
                    .wrapping_add(walk(columns, (column * units + sample) ^ swap));
                walk(others, (row + sample * side.rows_at_once) * rows.group)
                    .wrapping_add(self.skewed(column))
            };
            let mut places = std::array::from_fn(|lane| place(lane, 0));
            plain += passes(places);
            (16..32).for_each(|lane| places[lane] = place(lane, units / 2));
            swapped += passes(places);
        }
        self.swap = if swapped < plain { WARP / 2 } else { 0 };
        plain.min(swapped) as f32 / SAMPLES as f32
    }
}

#[cfg(test)]
mod tests {
    use super::passes;
    use std::array::from_fn;

    #[test]
    fn threads_meet_in_a_bank_unless_they_read_the_same_four_bytes() {
        for (stride, expected) in [(0, 1), (1, 1), (4, 1), (8, 2), (12, 1), (128, 32), (132, 1)] {
            assert_eq!(
                passes(from_fn(|lane| stride * lane as u32)),
                expected,
                "{stride}"
            );
        }
    }
}
