//! Work on disjoint parts of one buffer is never ordered, up to the documented limits.

use super::support::{LEN, Rig, cost, follows};
use cuda_safe::{CopyBatch, Result, Stream};
use cuda_safe_sim::Mark;
use cuda_safe_tests::{TestResult, sim, tests};
use std::ops::Range;

tests![
    a_batch_is_ordered_page_by_page.sim_only(),
    two_streams_hold_the_most_ranges_of_an_arena_without_a_wait.sim_only(),
    two_streams_hold_the_most_boxes_of_a_field_without_a_wait.sim_only(),
    independent_halos_are_never_ordered_and_only_the_last_have_events.sim_only(),
    streams_that_only_read_record_no_events_after_start_up.sim_only(),
];

fn a_batch_is_ordered_page_by_page() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    for pages in [33, 4096] {
        let (mut cache, src) = (a.zeroed::<u32>(8 * pages)?, a.zeroed::<u32>(4)?);
        a.synchronize()?;
        let cells = cache.view_mut([8 * pages])?.into_cell()?;
        let write_pages = |stream: &Stream, offset| {
            let mut batch = CopyBatch::new();
            for start in (offset..8 * pages).step_by(8) {
                batch.push(cells.slice(start..start + 4)?, &src)?;
            }
            stream.copy_batch(&batch)
        };
        assert_eq!(
            cost(|| write_pages(&a, 0).and(write_pages(&b, 4)))?.waits,
            0
        );
        assert_eq!(cost(|| b.fill(cells.slice(100..104)?, 1))?.waits, 0);
        assert_eq!(cost(|| b.fill(cells.slice(99..100)?, 1))?.waits, 1);
    }
    Ok(())
}

/// Has two streams take turns at `count` pieces each, and then has the second take the first piece.
fn assert_exact(
    count: usize,
    [a, b]: &[Stream; 2],
    mut write: impl FnMut(&Stream, usize) -> Result<()>,
) -> TestResult {
    a.synchronize()?;
    let all = || (0..count).try_for_each(|turn| write(a, 2 * turn).and(write(b, 2 * turn + 1)));
    assert_eq!(cost(all)?.waits, 0);
    assert_eq!(cost(|| write(b, 1))?.waits, 0);
    assert_eq!(cost(|| write(b, 0))?.waits, 1);
    Ok(())
}

fn two_streams_hold_the_most_ranges_of_an_arena_without_a_wait() -> TestResult {
    let streams = Rig::primary()?.streams()?;
    for count in [200, 16_384] {
        let mut arena = streams[0].zeroed::<u32>(2 * count)?;
        assert_exact(count, &streams, |stream, at| {
            stream.lend(arena.region_mut(at..=at)?, drop)
        })?;
    }
    Ok(())
}

fn two_streams_hold_the_most_boxes_of_a_field_without_a_wait() -> TestResult {
    let streams = Rig::primary()?.streams()?;
    let mut field = streams[0].zeroed::<u32>(3 * 1024)?;
    assert_exact(512, &streams, |stream, x| {
        stream.lend(field.view_mut([3, 1024])?.slice((.., x..=x))?, drop)
    })
}

type Cells = [Range<usize>; 3];

/// Four fields in one buffer. Each is computed from another, and then its 26 halos are copied.
fn step_of_fields(side: usize) -> Vec<(usize, Cells, Cells)> {
    let (ghosts, sources) = (
        [0..2, 2..side - 2, side - 2..side],
        [side - 4..side - 2, 2..side - 2, 2..4],
    );
    let cells = |ranges: &Cells, field: usize, index: usize| {
        let [z, y, x] = [index / 9, index / 3 % 3, index % 3].map(|at| ranges[at].clone());
        [field * side + z.start..field * side + z.end, y, x]
    };
    let mut all = Vec::new();
    for field in 0..4 {
        let other = (field + 2) % 4 * side;
        all.push((
            6,
            cells(&ghosts, field, 13),
            [other..other + side, 0..side, 0..side],
        ));
        let halos = (0..27).filter(|&index| index != 13);
        all.extend(halos.map(|index| {
            (
                index % 6,
                cells(&ghosts, field, index),
                cells(&sources, field, index),
            )
        }));
    }
    all
}

fn independent_halos_are_never_ordered_and_only_the_last_have_events() -> TestResult {
    const SIDE: usize = 10;
    let rig = Rig::primary()?;
    let (streams, step) = (rig.streams::<7>()?, step_of_fields(SIDE));
    let mut buffer = streams[0].zeroed::<u32>(4 * SIDE.pow(3))?;
    let cells = buffer.view_mut([4 * SIDE, SIDE, SIDE])?.into_cell()?;
    let queue = |(stream, dst, src): &(usize, Cells, Cells)| {
        let (dst, src, stream) = (
            cells.slice(dst.clone())?,
            cells.slice(src.clone())?,
            &streams[*stream],
        );
        match dst.shape() == src.shape() {
            true => stream.copy(dst, src),
            false => rig.affine(stream, (dst, src), [1, 0], Default::default()),
        }
        .map(|()| sim().mark(stream.as_raw()))
    };
    let meet = |a: &Cells, b: &Cells| {
        a.iter()
            .zip(b)
            .all(|(a, b)| a.start < b.end && b.start < a.end)
    };
    for warm_up in [1, 70] {
        (0..warm_up).try_for_each(|_| step.iter().try_for_each(|work| queue(work).map(drop)))?;
        rig.context().synchronize()?;
        let work = Vec::from_iter(step.iter().chain(&step));
        let marks = work
            .iter()
            .map(|work| queue(work))
            .collect::<Result<Vec<Mark>>>()?;
        let mut needed = Vec::<Vec<bool>>::new();
        for (later, (stream, dst, src)) in work.iter().enumerate() {
            let mut before = vec![false; later];
            for (earlier, (on, written, read)) in work[..later].iter().enumerate() {
                // A kernel may write any cell that it is given.
                let sources_conflict = (*on == 6 || *stream == 6) && meet(src, read);
                if on == stream
                    || sources_conflict
                    || meet(dst, written)
                    || meet(dst, read)
                    || meet(src, written)
                {
                    before[earlier] = true;
                    (before.iter_mut().zip(&needed[earlier]))
                        .for_each(|(before, also)| *before |= also);
                }
            }
            let ordered = Vec::from_iter(
                marks[..later]
                    .iter()
                    .map(|mark| mark.happens_before(&marks[later])),
            );
            assert!(
                ordered == before,
                "operation {later}, after {warm_up} steps"
            );
            needed.push(before);
        }
    }
    let cost = cost(|| step.iter().try_for_each(|work| queue(work).map(drop)))?;
    assert_eq!(
        (cost.records, cost.waits),
        (4 * 7, 4 * 12),
        "as many as one would place by hand"
    );
    Ok(())
}

fn streams_that_only_read_record_no_events_after_start_up() -> TestResult {
    let rig = Rig::primary()?;
    let (streams, weights) = (rig.streams::<4>()?, rig.gpu.stream.upload(&[7u32; LEN])?);
    let mut outputs = streams
        .iter()
        .map(|stream| stream.zeroed::<u32>(LEN))
        .collect::<Result<Vec<_>>>()?;
    let mut rounds = || {
        let mut round = |_| {
            (streams.iter().zip(&mut outputs))
                .try_for_each(|(stream, out)| rig.slow_copy(stream, out, &weights))
        };
        (0..100).try_for_each(&mut round)
    };
    rounds()?;
    assert_eq!(cost(rounds)?, Default::default());
    assert!(!follows(&streams[1], &streams[0]));
    Ok(())
}
