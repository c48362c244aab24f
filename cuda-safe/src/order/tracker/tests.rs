use super::{EAGER, EXACT, Lane, Mode, Tracker};
use crate::layout::Footprint;
use proptest::collection::vec;
use proptest::prelude::*;
use std::cell::Cell;
use std::ops::Range;

const LANES: usize = 4;

/// The memory is a grid of bytes, one for each bit of a `u128`.
const ROWS: usize = 8;
const COLUMNS: usize = 16;

#[derive(Default)]
struct Stream {
    context: u8,
    finished: Cell<u64>,
    /// How often the tracker has looked at one of its accesses.
    looks: Cell<u64>,
}

impl Lane for &Stream {
    fn is(&self, other: &Self) -> bool {
        self.looks.set(self.looks.get() + 1);
        std::ptr::eq(*self, *other)
    }

    fn shares_context_with(&self, other: &Self) -> bool {
        self.context == other.context
    }

    fn has_finished(&self, seq: u64) -> bool {
        self.looks.set(self.looks.get() + 1);
        seq <= self.finished.get()
    }
}

#[derive(Clone, Debug)]
struct Patch {
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Patch {
    fn footprint(&self) -> Footprint {
        let start = self.rows.start * COLUMNS + self.columns.start;
        let axes = [(self.rows.len(), COLUMNS as isize)];
        Footprint::new(start as u64, self.columns.len(), axes.into_iter())
    }

    fn bits(&self) -> u128 {
        let row: u128 = self.columns.clone().map(|column| 1 << column).sum();
        self.rows.clone().map(|at| row << (at * COLUMNS)).sum()
    }
}

/// Mostly small, so that many accesses are remembered at once.
fn patch() -> impl Strategy<Value = Patch> {
    let span = |len: usize| {
        (0..len, prop_oneof![12 => 1..3usize, 1 => 1..=len])
            .prop_map(move |(start, extent)| start..len.min(start + extent))
    };
    (span(ROWS), span(COLUMNS)).prop_map(|(rows, columns)| Patch { rows, columns })
}

fn mode() -> impl Strategy<Value = Mode> {
    prop_oneof![5 => Just(Mode::Read), 3 => Just(Mode::Write), 1 => Just(Mode::Use)]
}

#[derive(Clone, Debug)]
enum Step {
    /// Under the opt-out it is not `ordered`, and places no wait.
    Access {
        lane: usize,
        mode: Mode,
        patch: Patch,
        ordered: bool,
    },
    /// The host sees a lane finish, but for its last few operations.
    Finish { lane: usize, but: u64 },
}

fn step() -> impl Strategy<Value = Step> {
    let access = (0..LANES, mode(), patch(), prop::bool::weighted(0.8)).prop_map(
        |(lane, mode, patch, ordered)| Step::Access {
            lane,
            mode,
            patch,
            ordered,
        },
    );
    let finish = (0..LANES, 0..40u64).prop_map(|(lane, but)| Step::Finish { lane, but });
    prop_oneof![100 => access, 1 => finish]
}

/// Short stays on one lane after another, over so few boxes that accesses recur.
fn loops() -> impl Strategy<Value = Vec<Step>> {
    let access = (mode(), 0..3usize, prop::bool::weighted(0.8));
    let stay = (
        0..LANES,
        vec(access, 1..8),
        prop::option::weighted(0.3, 0..3u64),
    );
    vec(stay, 100).prop_map(|stays| {
        let mut steps = Vec::new();
        for (lane, accesses, but) in stays {
            steps.extend(accesses.into_iter().map(|(mode, which, ordered)| {
                let (rows, columns) = ([0..1, 1..2, 0..2][which].clone(), 0..COLUMNS);
                Step::Access {
                    lane,
                    mode,
                    patch: Patch { rows, columns },
                    ordered,
                }
            }));
            steps.extend(but.map(|but| Step::Finish { lane, but }));
        }
        steps
    })
}

/// For each lane, the last operation that something is known to come after.
type Clock = [u64; LANES];

fn join(a: Clock, b: Clock) -> Clock {
    std::array::from_fn(|lane| a[lane].max(b[lane]))
}

/// The naive model: it forgets nothing, and compares single bytes.
#[derive(Default)]
struct History {
    /// Each lane's operations, the first of which has the number 1.
    lanes: [Vec<(Mode, u128, Clock)>; LANES],
    finished: Clock,
}

impl History {
    fn clock(&self, lane: usize, seq: u64) -> Clock {
        seq.checked_sub(1)
            .map_or([0; LANES], |at| self.lanes[lane][at as usize].2)
    }

    /// Returns whether `clock` is after every operation that conflicts with this one.
    fn is_safe(&self, clock: Clock, mode: Mode, bits: u128) -> bool {
        let after = join(clock, self.finished);
        let shares = |old| {
            matches!(
                (old, mode),
                (Mode::Read, Mode::Read) | (Mode::Use, Mode::Use)
            )
        };
        (0..LANES).all(|lane| {
            let unordered = &self.lanes[lane][after[lane] as usize..];
            unordered
                .iter()
                .all(|&(old, touched, _)| touched & bits == 0 || shares(old))
        })
    }
}

/// Plays `steps` as the library does, by the short way where it can, and returns how often it could.
fn check_against_history(steps: Vec<Step>) -> Result<usize, TestCaseError> {
    let streams: [Stream; LANES] = Default::default();
    let (mut tracker, mut history) = (Tracker::default(), History::default());
    let (mut granted, mut repeats) = (None, 0);
    let index = |lane: &Stream| {
        streams
            .iter()
            .position(|it| std::ptr::eq(it, lane))
            .unwrap()
    };
    for step in steps {
        let (lane, mode, patch, ordered) = match step {
            Step::Access {
                lane,
                mode,
                patch,
                ordered,
            } => (lane, mode, patch, ordered),
            Step::Finish { lane, but } => {
                let seq = (history.lanes[lane].len() as u64).saturating_sub(but);
                streams[lane]
                    .finished
                    .set(seq.max(streams[lane].finished.get()));
                history.finished = join(history.finished, history.clock(lane, seq));
                continue;
            }
        };
        let (stream, footprint, bits) = (&streams[lane], patch.footprint(), patch.bits());
        let after = |clock, old: &super::Access<&Stream>| {
            join(clock, history.clock(index(old.lane), old.seq))
        };
        let host = tracker
            .conflicts(None, mode, &footprint)
            .fold([0; LANES], after);
        prop_assert!(history.is_safe(host, mode, bits), "the host");
        let free = tracker.unfinished().fold([0; LANES], after);
        prop_assert!(history.is_safe(free, Mode::Write, u128::MAX), "a free");

        let repeated = tracker
            .find_repeat(mode, &footprint)
            .filter(|_| granted == Some(lane));
        let mut clock = history.clock(lane, history.lanes[lane].len() as u64);
        if ordered && repeated.is_none() {
            clock = tracker
                .conflicts(Some(&stream), mode, &footprint)
                .fold(clock, after);
        }
        prop_assert!(!ordered || history.is_safe(clock, mode, bits), "a stream");
        clock[lane] += 1;
        history.lanes[lane].push((mode, bits, clock));
        if let Some(at) = repeated {
            tracker.repeat(at, clock[lane]);
            repeats += 1;
        } else {
            // With no `visit` the memory always counts as settled, which allows the most repeats.
            tracker.home = Some(stream);
            tracker.record(&stream, clock[lane], mode, &footprint, ordered);
            granted = tracker.mark_repeatable(&stream).then_some(lane);
        }
    }
    Ok(repeats)
}

/// Cuts the grid into up to 32 boxes, by splitting one at a time.
fn tiling() -> impl Strategy<Value = Vec<Patch>> {
    vec(
        (any::<prop::sample::Index>(), any::<bool>(), 0..COLUMNS),
        60,
    )
    .prop_map(|cuts| {
        let mut tiles = vec![Patch {
            rows: 0..ROWS,
            columns: 0..COLUMNS,
        }];
        for (index, across, at) in cuts {
            let (index, room) = (index.index(tiles.len()), tiles.len() < 32);
            let mut other = tiles[index].clone();
            let (kept, cut) = match across {
                true => (&mut tiles[index].rows, &mut other.rows),
                false => (&mut tiles[index].columns, &mut other.columns),
            };
            if room && kept.len() > 1 {
                cut.start += 1 + at % (kept.len() - 1);
                kept.end = cut.start;
                tiles.push(other);
            }
        }
        tiles
    })
}

proptest! {
    #![proptest_config(crate::properties::seeded(64))]

    #[test]
    fn no_conflict_is_ever_lost(steps in vec(step(), 1..600)) {
        check_against_history(steps)?;
    }

    #[test]
    fn no_conflict_is_lost_by_repeating(steps in loops()) {
        prop_assert!(check_against_history(steps)? > 0, "nothing was repeated");
    }

    #[test]
    fn up_to_32_disjoint_boxes_never_conflict(
        tiles in tiling(),
        uses in vec((any::<prop::sample::Index>(), any::<bool>()), 400),
        lanes in 2..=32usize,
    ) {
        let streams: [Stream; 32] = Default::default();
        let mut tracker = Tracker::default();
        for (seq, (index, writes)) in (1..).zip(uses) {
            let index = index.index(tiles.len());
            let (stream, footprint) = (&streams[index % lanes], tiles[index].footprint());
            let mode = if writes { Mode::Write } else { Mode::Read };
            prop_assert_eq!(tracker.conflicts(Some(&stream), mode, &footprint).count(), 0);
            tracker.record(&stream, seq, mode, &footprint, true);
        }
    }

    #[test]
    fn readers_never_conflict_however_many_are_merged(reads in vec((0..LANES, patch()), 300)) {
        let streams: [Stream; LANES] = Default::default();
        let mut tracker = Tracker::default();
        for (seq, (lane, patch)) in (1..).zip(reads) {
            prop_assert_eq!(tracker.conflicts(None, Mode::Read, &patch.footprint()).count(), 0);
            tracker.record(&&streams[lane], seq, Mode::Read, &patch.footprint(), true);
        }
    }
}

#[test]
fn a_million_new_boxes_take_bounded_memory_and_work() {
    const MOST: usize = 2 * LANES + EXACT + EXACT / 2;
    let streams: [Stream; LANES] = Default::default();
    let mut tracker = Tracker::default();
    for seq in 1..=1_000_000 {
        let stream = &streams[seq as usize % LANES];
        let mode = if seq % 3 == 0 {
            Mode::Write
        } else {
            Mode::Read
        };
        let footprint = Footprint::range(seq..seq + 1);
        // A search only reads, so a sample shows its cost.
        if seq % 64 == 0 {
            assert_eq!(
                tracker.conflicts(Some(&stream), mode, &footprint).count(),
                0
            );
        }
        tracker.record(&stream, seq, mode, &footprint, true);
        let looks: u64 = streams.iter().map(|stream| stream.looks.take()).sum();
        assert!(tracker.accesses.len() <= MOST && looks <= 8 * MOST as u64);
    }
    assert!(tracker.accesses.capacity() <= 2 * MOST);
    let first = Footprint::range(1..2);
    assert!(
        tracker
            .conflicts(None, Mode::Write, &first)
            .any(|old| old.lane.is(&&streams[1]))
    );
}

#[test]
fn events_start_when_memory_changes_hands_and_end_when_it_settles() {
    let [a, b]: [Stream; 2] = Default::default();
    let mut tracker = Tracker::default();
    let mut events = |stream, uses| (0..uses).filter(|_| tracker.visit(&stream)).count() as u32;
    assert_eq!(events(&a, 10), 0);
    assert_eq!(events(&b, 1000), EAGER.0);
    assert_eq!(events(&a, 5000), 2000, "twice its longest stay");
    assert_eq!(events(&b, 5000), EAGER.1);
}

#[test]
fn a_write_stands_only_for_accesses_of_its_own_context() {
    let [first, same, other] = [0, 0, 1].map(|context| Stream {
        context,
        ..Stream::default()
    });
    let (mut tracker, all) = (Tracker::default(), Footprint::range(0..8));
    for lane in [&first, &same, &other] {
        tracker.record(&lane, 1, Mode::Write, &all, true);
    }
    let left: Vec<_> = tracker
        .unfinished()
        .map(|access| std::ptr::from_ref(access.lane))
        .collect();
    assert_eq!(left, [&raw const same, &raw const other]);
}

#[test]
fn memory_is_not_repeatable_while_its_uses_need_events() {
    let [a, b]: [Stream; 2] = Default::default();
    let (mut tracker, all) = (Tracker::default(), Footprint::range(0..8));
    tracker.visit(&&a);
    let first = (1..100).find(|&seq| {
        tracker.visit(&&b);
        tracker.record(&&b, seq, Mode::Write, &all, true);
        tracker.mark_repeatable(&&b)
    });
    assert_eq!(first, Some(EAGER.0.into()));
}
