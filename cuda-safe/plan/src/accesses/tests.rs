use super::boxes::EXACT_BOXES;
use super::log::EXACT_RANGES;
use super::{Accesses, LOOKS, Mode, Progress};
use crate::layout::Footprint;
use proptest::collection::vec;
use proptest::prelude::*;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const STREAMS: usize = 4;

/// The memory is a grid of bytes, one for each bit of a `u128`.
const ROWS: usize = 8;
const COLUMNS: usize = 16;

#[derive(Default)]
struct Stream {
    index: usize,
    finished: AtomicU64,
}

impl Progress for Stream {
    fn finished(&self) -> u64 {
        self.finished.load(Ordering::Relaxed)
    }
}

fn streams<const N: usize>() -> [Arc<Stream>; N] {
    std::array::from_fn(|index| {
        Arc::new(Stream {
            index,
            ..Stream::default()
        })
    })
}

/// Returns the last operation on each stream that an access by `own` must come after.
fn conflicts(
    accesses: &mut Accesses<Stream>,
    own: &Arc<Stream>,
    mode: Mode,
    bytes: &Footprint,
) -> Clock {
    let mut clock = [0; STREAMS];
    if accesses.may_conflict(own, mode) {
        let passed = |other: &Arc<Stream>| if Arc::ptr_eq(own, other) { u64::MAX } else { 0 };
        accesses.conflicts(mode, bytes, passed, |found| {
            clock[found.timeline.index] = clock[found.timeline.index].max(found.seq);
        });
    }
    clock
}

fn bits(range: Range<usize>) -> u128 {
    range.map(|at| 1 << at).sum()
}

/// Most are small, so that many are remembered.
fn span(len: usize) -> impl Strategy<Value = Range<usize>> {
    (0..len, prop_oneof![12 => 1..3usize, 1 => 1..=len])
        .prop_map(move |(start, extent)| start..len.min(start + extent))
}

fn a_box() -> impl Strategy<Value = (Footprint, u128)> {
    (span(ROWS), span(COLUMNS)).prop_map(|(rows, columns)| {
        let start = rows.start * COLUMNS + columns.start;
        let axes = [(rows.len(), COLUMNS as isize)].into_iter();
        let all = rows
            .map(|row| bits(columns.clone()) << (row * COLUMNS))
            .sum();
        (Footprint::new(start as u64, columns.len(), axes), all)
    })
}

/// A range, a box or a list, with the bytes that it has.
fn patch() -> impl Strategy<Value = (Footprint, u128)> {
    let bytes = |range: &Range<usize>| range.start as u64..range.end as u64;
    let range =
        span(ROWS * COLUMNS).prop_map(move |range| (Footprint::range(bytes(&range)), bits(range)));
    let list = vec(span(ROWS * COLUMNS), 1..24).prop_map(move |ranges| {
        let list = Footprint::list(ranges.iter().map(bytes).collect()).unwrap();
        (
            list,
            ranges.into_iter().fold(0, |all, range| all | bits(range)),
        )
    });
    prop_oneof![8 => range, 3 => a_box(), 1 => list]
}

#[derive(Clone, Debug)]
enum Step {
    /// With `waits` unset, it is under the opt-out or its waits fail.
    Access {
        stream: usize,
        mode: Mode,
        patch: (Footprint, u128),
        waits: bool,
    },
    /// A graph's link becomes an access of an earlier operation.
    Late {
        stream: usize,
        back: u64,
        mode: Mode,
        patch: (Footprint, u128),
    },
    /// The host sees a stream finish, but for its last few operations.
    Finish { stream: usize, but: u64 },
}

fn step() -> impl Strategy<Value = Step> {
    let mode = || prop_oneof![5 => Just(Mode::Read), 3 => Just(Mode::Write), 1 => Just(Mode::Use)];
    prop_oneof![
        100 => (0..STREAMS, mode(), patch(), prop::bool::weighted(0.8))
            .prop_map(|(stream, mode, patch, waits)| Step::Access { stream, mode, patch, waits }),
        5 => (0..STREAMS, 0..9u64, mode(), patch())
            .prop_map(|(stream, back, mode, patch)| Step::Late { stream, back, mode, patch }),
        1 => (0..STREAMS, 0..40u64).prop_map(|(stream, but)| Step::Finish { stream, but }),
    ]
}

/// Any steps, or a loop over boxes with any steps between its later rounds.
fn program() -> impl Strategy<Value = Vec<Step>> {
    let mode = prop_oneof![Just(Mode::Read), Just(Mode::Write)];
    let patch = a_box().prop_filter("it has one row", |(bytes, _)| bytes.is_box());
    let access = (0..STREAMS, mode, patch).prop_map(|(stream, mode, patch)| Step::Access {
        stream,
        mode,
        patch,
        waits: true,
    });
    let looped = (vec(access, 2..24), vec(step(), 0..8)).prop_map(|(body, between)| {
        let round = |at: usize| {
            body.iter()
                .chain(at.checked_sub(4).and_then(|at| between.get(at)))
                .cloned()
        };
        (0..12).flat_map(round).collect()
    });
    prop_oneof![vec(step(), 1..600), looped]
}

/// For each stream, the last operation that something is known to come after.
type Clock = [u64; STREAMS];

fn join(a: Clock, b: Clock) -> Clock {
    std::array::from_fn(|stream| a[stream].max(b[stream]))
}

/// The naive model: it forgets nothing, and compares single bytes.
#[derive(Default)]
struct History {
    accesses: Vec<(usize, u64, Mode, u128)>,
    /// What each operation of each stream comes after.
    clocks: [Vec<Clock>; STREAMS],
    finished: Clock,
}

impl History {
    fn last(&self, stream: usize) -> u64 {
        self.clocks[stream].len() as u64
    }

    /// Returns all that `operations`, and whatever has finished, come after.
    fn close(&self, operations: Clock) -> Clock {
        let of =
            |stream: usize| Some(self.clocks[stream][operations[stream].checked_sub(1)? as usize]);
        (0..STREAMS).filter_map(of).fold(self.finished, join)
    }

    fn conflicts(&self, mode: Mode, bits: u128) -> Clock {
        let mut clock = [0; STREAMS];
        for &(stream, seq, old, touched) in &self.accesses {
            let shares = matches!(
                (old, mode),
                (Mode::Read, Mode::Read) | (Mode::Use, Mode::Use)
            );
            if touched & bits != 0 && !shares {
                clock[stream] = clock[stream].max(seq);
            }
        }
        clock
    }
}

proptest! {
    #![proptest_config(crate::properties::seeded(128))]

    #[test]
    fn an_access_comes_after_all_that_it_conflicts_with_and_nothing_else(steps in program()) {
        let (streams, mut accesses, mut history) = (streams::<STREAMS>(), Accesses::default(), History::default());
        for step in steps {
            match step {
                Step::Finish { stream, but } => {
                    let mut operations = [0; STREAMS];
                    operations[stream] = history.last(stream).saturating_sub(but);
                    streams[stream].finished.fetch_max(operations[stream], Ordering::Relaxed);
                    history.finished = history.close(operations);
                }
                Step::Late { stream, back, mode, patch: (bytes, bits) } => {
                    if let Some(seq @ 1..) = history.last(stream).checked_sub(back) {
                        accesses.record(&streams[stream], seq, mode, &bytes);
                        history.accesses.push((stream, seq, mode, bits));
                    }
                }
                Step::Access { stream, mode, patch: (bytes, bits), waits } => {
                    let passed = |other: &Arc<Stream>| if other.index == stream { u64::MAX } else { history.clocks[stream].last().map_or(0, |clock| clock[other.index]) };
                    let is_repeat = accesses.repeat(&streams[stream], history.last(stream) + 1, mode, &bytes, passed).is_some();
                    let found = if is_repeat { [0; STREAMS] } else { conflicts(&mut accesses, &streams[stream], mode, &bytes) };
                    let mut own = [0; STREAMS];
                    own[stream] = history.last(stream);
                    let (after, needed) = (history.close(join(own, found)), history.conflicts(mode, bits));
                    prop_assert_eq!(join(after, needed), after, "a wait is missing");
                    prop_assert_eq!(join(found, needed), needed, "a wait is not needed");

                    let mut clock = if waits { after } else { history.close(own) };
                    clock[stream] = own[stream] + 1;
                    history.clocks[stream].push(clock);
                    history.accesses.push((stream, clock[stream], mode, bits));
                    if !is_repeat {
                        accesses.record(&streams[stream], clock[stream], mode, &bytes);
                    }
                    if waits && mode == Mode::Write {
                        accesses.replace(&bytes, |other| found[other.index]);
                    }
                }
            }
            let mut uses = [0; STREAMS];
            for (stream, seq) in accesses.last_uses() {
                uses[stream.index] = uses[stream.index].max(seq);
            }
            if let Some((only, seq)) = accesses.only_use() {
                prop_assert_eq!(uses, std::array::from_fn(|at| if at == only.index { seq } else { 0 }));
            }
            let after = history.close(uses);
            prop_assert_eq!(join(after, history.conflicts(Mode::Write, u128::MAX)), after, "a free");
        }
    }
}

/// The `index`th of many ranges that never touch, in no order.
fn scattered(index: u64) -> Range<u64> {
    let start = index.wrapping_mul(0x9e37_79b9) % (1 << 32) * 4;
    start..start + 2
}

/// Two streams write `len` pieces each, three times over. Returns the comparisons for each write.
fn looks_when_apart(len: u64, piece: impl Fn(u64) -> Footprint) -> usize {
    let (streams, mut accesses) = (streams::<2>(), Accesses::default());
    LOOKS.set(0);
    for seq in 1..=3 * len {
        for stream in &streams {
            let bytes = piece(seq % len * 2 + stream.index as u64);
            assert_eq!(
                conflicts(&mut accesses, stream, Mode::Write, &bytes),
                [0; STREAMS]
            );
            assert!(
                !accesses.record(stream, seq, Mode::Write, &bytes).merged,
                "it was merged"
            );
        }
    }
    LOOKS.get() / (6 * len as usize)
}

#[test]
fn two_streams_hold_the_most_ranges_exactly_and_search_them_as_fast_as_a_tenth() {
    let looks =
        |len: usize| looks_when_apart(len as u64, |index| Footprint::range(scattered(index)));
    let (few, many) = (looks(EXACT_RANGES / 10), looks(EXACT_RANGES));
    assert!(many <= few + 1 && many < 20, "{few} and then {many}");
}

#[test]
fn the_most_boxes_and_listed_ranges_are_held_exactly() {
    let column = |index| Footprint::new(index, 1, [(3, 1 << 20)].into_iter());
    looks_when_apart(EXACT_BOXES as u64 / 2, column);
    for each in [2, 17, 4096] {
        let list = |index: u64| {
            Footprint::list((0..each).map(|at| scattered(index * each + at)).collect())
        };
        looks_when_apart((EXACT_RANGES as u64 / each).min(300), |index| {
            list(index).unwrap()
        });
    }
}

#[test]
fn boxes_that_a_loop_comes_back_to_are_not_compared_again() {
    let (streams, mut accesses) = (streams::<4>(), Accesses::default());
    for round in 0..3 {
        LOOKS.set(0);
        for index in 0..200 {
            let (stream, bytes) = (
                &streams[index as usize % 4],
                Footprint::new(index, 1, [(3, 999)].into_iter()),
            );
            assert_eq!(
                conflicts(&mut accesses, stream, Mode::Write, &bytes),
                [0; STREAMS]
            );
            accesses.record(stream, round * 200 + index + 1, Mode::Write, &bytes);
        }
    }
    assert_eq!(LOOKS.get(), 200, "each box looks only at its own writer");
}

#[test]
fn past_the_limits_accesses_are_merged_and_none_is_lost() {
    type Piece = fn(u64) -> Footprint;
    let range: Piece = |index| Footprint::range(scattered(index));
    let column: Piece = |index| Footprint::new(index, 1, [(3, 1 << 20)].into_iter());
    let list: Piece =
        |index| Footprint::list((0..99).map(|at| scattered(index * 99 + at)).collect()).unwrap();
    for (piece, len) in [
        (range, 5 * EXACT_RANGES),
        (column, 4 * EXACT_BOXES),
        (list, 1000),
    ] {
        let ([writer, reader], mut accesses) = (streams(), Accesses::default());
        let merges = (1..=len as u64).filter(|&seq| {
            accesses
                .record(&writer, seq, Mode::Write, &piece(seq))
                .merged
        });
        assert!((1..10).contains(&merges.count()));
        for seq in (1..=len as u64).step_by(97) {
            assert!(conflicts(&mut accesses, &reader, Mode::Read, &piece(seq))[0] >= seq);
        }
    }
}

#[test]
fn a_read_looks_at_no_reader_and_finished_streams_are_forgotten() {
    let (streams, mut accesses) = (streams::<1000>(), Accesses::default());
    let all = Footprint::range(0..8);
    LOOKS.set(0);
    for stream in &streams {
        assert!(!accesses.may_conflict(stream, Mode::Read));
        accesses.record(stream, 1, Mode::Read, &all);
        stream.finished.store(1, Ordering::Relaxed);
    }
    assert_eq!((LOOKS.get(), accesses.last_uses().len()), (0, 1));
}

/// Returns the most looks that a write of `bytes` takes, after the first.
fn looks_to_write(accesses: &mut Accesses<Stream>, bytes: impl Fn(u64) -> Footprint) -> usize {
    let [own] = streams();
    let write = |seq| {
        LOOKS.set(0);
        let passed = |other: &Arc<Stream>| {
            if Arc::ptr_eq(&own, other) {
                u64::MAX
            } else {
                0
            }
        };
        accesses.conflicts(Mode::Write, &bytes(seq), passed, drop);
        accesses.record(&own, seq, Mode::Write, &bytes(seq));
        LOOKS.get()
    };
    (1..100).map(write).skip(1).max().unwrap()
}

#[test]
fn an_access_does_not_look_at_the_streams_of_other_parts() {
    let (streams, mut accesses) = (streams::<4000>(), Accesses::default());
    let part = |index: u64| Footprint::range(index * 8..index * 8 + 8);
    for (index, stream) in (0..).zip(&streams) {
        accesses.record(stream, 1, Mode::Write, &part(index));
    }
    let looks = looks_to_write(&mut accesses, |seq| part(seq * 37));
    assert!(looks < 20, "{looks}");
    assert_eq!(accesses.last_uses().len(), streams.len() + 1);
}

#[test]
fn a_write_looks_at_the_finished_readers_of_a_box_only_once() {
    let (streams, mut accesses) = (streams::<4000>(), Accesses::default());
    let column = Footprint::new(0, 1, [(3, 999)].into_iter());
    for stream in &streams {
        accesses.record(stream, 1, Mode::Read, &column);
    }
    (streams.iter()).for_each(|stream| stream.finished.store(1, Ordering::Relaxed));
    assert!(looks_to_write(&mut accesses, |_| column.clone()) < 20);
}

proptest! {
    #![proptest_config(crate::properties::seeded(128))]

    #[test]
    fn intervals_give_exactly_the_ranges_that_overlap(all in vec(span(200), 0..40), wanted in span(200)) {
        let (mut intervals, wide) = (super::Intervals::default(), |range: &Range<usize>| range.start as u64..range.end as u64);
        (0..).zip(&all).for_each(|(id, range)| *intervals.get_or_insert(wide(range), id, || ()));
        let mut found = Vec::from_iter(intervals.overlapping(wide(&wanted)).map(|(id, ())| id as usize));
        found.sort_unstable();
        let meets = |&at: &usize| all[at].start < wanted.end && wanted.start < all[at].end;
        prop_assert_eq!(found, Vec::from_iter((0..all.len()).filter(meets)));
    }
}
