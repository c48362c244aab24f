use super::{Touch, find, hulls, pages_are_apart};
use crate::layout::Footprint;
use proptest::collection::vec;
use proptest::prelude::*;
use std::cell::Cell;
use std::ops::Range;

thread_local! {
    /// How many pairs of touches have been compared.
    pub(super) static COMPARED: Cell<u64> = const { Cell::new(0) };
}

const PITCH: u64 = 32;

/// A box in an image, or a range if it is one row high.
#[derive(Clone, Debug)]
struct Patch {
    writes: bool,
    space: usize,
    rows: Range<u64>,
    columns: Range<u64>,
}

fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Patch {
    fn conflicts(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.space == other.space
            && meet(&self.rows, &other.rows)
            && meet(&self.columns, &other.columns)
    }

    fn touch(&self, copy: usize) -> Touch {
        let start = self.rows.start * PITCH + self.columns.start;
        let rows = [(self.rows.clone().count(), PITCH as isize)];
        let footprint = Footprint::new(start, self.columns.clone().count(), rows.into_iter());
        Touch {
            copy,
            writes: self.writes,
            space: self.space,
            footprint,
        }
    }
}

fn patch() -> impl Strategy<Value = Patch> {
    let range =
        |starts: Range<u64>, lens: Range<u64>| (starts, lens).prop_map(|(at, len)| at..at + len);
    (
        any::<bool>(),
        0..2usize,
        range(0..12, 1..5),
        range(0..24, 1..9),
    )
        .prop_map(|(writes, space, rows, columns)| Patch {
            writes,
            space,
            rows,
            columns,
        })
}

fn race(copies: &[[u64; 3]]) -> bool {
    let side = |at: usize, side: usize| copies[at][side]..copies[at][side] + copies[at][2];
    let mut pairs = (0..copies.len()).flat_map(|a| (0..copies.len()).map(move |b| (a, b)));
    pairs.any(|(a, b)| meet(&side(a, 0), &side(b, 1)) || (a != b && meet(&side(a, 0), &side(b, 0))))
}

#[test]
fn columns_are_not_compared_with_each_other_even_if_a_row_crosses_them() {
    const COLUMNS: u64 = 1_000;
    let touch = |start, axis, writes| Touch {
        copy: start as usize,
        writes,
        space: 0,
        footprint: Footprint::new(start, 1, [axis].into_iter()),
    };
    // The row reads between the columns, and then from them.
    for (first, races) in [(1, false), (2, true)] {
        let column = |at| touch(2 * at, (4, 2 * COLUMNS as isize), true);
        let mut touches = Vec::from_iter((0..COLUMNS).map(column));
        touches.push(touch(2 * COLUMNS + first, (COLUMNS as usize - 1, 2), false));
        COMPARED.set(0);
        assert_eq!(find(&mut touches).is_some(), races);
        assert!(COMPARED.get() <= 3 * COLUMNS, "{}", COMPARED.get());
    }
}

proptest! {
    #![proptest_config(crate::properties::seeded(1_000))]

    #[test]
    fn a_race_is_found_exactly_when_there_is_one(patches in vec(patch(), 0..14)) {
        let mut touches = Vec::from_iter(patches.iter().zip(0..).map(|(patch, at)| patch.touch(at)));
        match find(&mut touches) {
            Some((a, b)) => prop_assert!(a.copy != b.copy && patches[a.copy].conflicts(&patches[b.copy])),
            None => for (at, patch) in patches.iter().enumerate() {
                prop_assert!(!patches[..at].iter().any(|other| patch.conflicts(other)));
            },
        }
    }

    #[test]
    fn copies_that_race_are_never_called_apart(
        unit in prop_oneof![Just(1u64), Just(3), Just(64)],
        skew in 0..3u64,
        copies in vec((0..400u64, 0..800u64, prop_oneof![4 => 1..9u64, 1 => 60..140u64]), 0..7),
    ) {
        let scale = |(dst, src, len)| [1_000 + dst * unit, skew + src * unit, len * unit];
        let copies = Vec::from_iter(copies.into_iter().map(scale));
        prop_assert!(!(pages_are_apart(&copies) && race(&copies)));
        let hulls = hulls(&copies);
        for (copy, side) in copies.iter().flat_map(|copy| [(copy, 0), (copy, 1)]) {
            prop_assert!(hulls[side].start <= copy[side] && copy[side] + copy[2] <= hulls[side].end);
        }
    }

    #[test]
    fn the_pages_of_a_cache_are_judged_exactly(
        base in 0..5_000u64,
        shift in 0..13u32,
        pages in vec((0..300u64, 0..300u64, 1..3u64), 1..16),
    ) {
        let scale = |(dst, src, len): (u64, u64, u64)| {
            [base + (dst << shift), base + (src << shift), len << shift]
        };
        let copies = Vec::from_iter(pages.into_iter().map(scale));
        prop_assert_eq!(pages_are_apart(&copies), !race(&copies));
    }
}
