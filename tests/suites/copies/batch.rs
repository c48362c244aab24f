//! Batches of copies.

use super::support::{KIB, SLOW, assert_calls, assert_same, batch_calls, has_attributes, noise};
use crate::common::{Gpu, assert_refused, attribute_calls, graph_of};
use cuda_safe::{CopyBatch, CopyOptions, Error, Location, SourceOrder, Stream};
use cuda_safe_tests::{Rng, TestResult, count, rng, tests};
use std::collections::HashMap;

tests![
    the_pages_of_a_cache_move_in_one_launch,
    pieces_of_any_size_and_alignment_arrive,
    a_batch_may_be_longer_than_any_list,
    many_batches_may_wait_behind_a_kernel,
    the_driver_gets_one_call_where_it_has_one,
    a_batch_mixes_types_places_and_options,
    a_batch_can_be_captured_and_can_use_the_legacy_stream,
    a_batch_is_ordered_against_other_streams,
    random_batches_are_refused_exactly_when_they_race,
    a_race_is_refused_with_both_copies_and_their_bytes,
    an_empty_batch_does_nothing,
];

/// The destination, the source and the length of a flat copy.
type Piece = (usize, usize, usize);

/// Returns pieces of these lengths, in another order on each side, and the length of a side.
fn scatter(rng: &mut Rng, lens: &[usize], most_gap: usize) -> (Vec<Piece>, usize) {
    let mut place = || {
        let (mut order, mut starts, mut end) = (Vec::from_iter(0..lens.len()), lens.to_vec(), 0);
        rng.shuffle(&mut order);
        for index in order {
            starts[index] = end + rng.usize(..=most_gap);
            end = starts[index] + lens[index];
        }
        starts
    };
    let (to, from) = (place(), place());
    let pieces = (0..lens.len()).map(|index| (to[index], from[index], lens[index]));
    (
        pieces.collect(),
        lens.iter().map(|len| len + most_gap).sum(),
    )
}

/// Moves pieces from the second half of one buffer to the first, and checks every byte of it.
fn move_pieces(
    stream: &Stream,
    (pieces, half): &(Vec<Piece>, usize),
    options: Option<CopyOptions>,
    queue: impl FnOnce(&CopyBatch<'_>) -> cuda_safe::Result<()>,
) -> TestResult {
    let mut expected = noise::<u8>(2 * half);
    let mut buffer = stream.upload(&expected)?;
    let cells = buffer.view_mut([2 * half])?.into_cell()?;
    let mut batch = options.map_or_else(CopyBatch::new, CopyBatch::with_options);
    for &(to, from, len) in pieces {
        let from = half + from..half + from + len;
        batch.push(cells.slice(to..to + len)?, cells.slice(from.clone())?)?;
        expected.copy_within(from, to);
    }
    assert_eq!(batch.len(), pieces.len());
    queue(&batch)?;
    assert_same(
        &stream.download(&buffer)?,
        &expected,
        (pieces.len(), options),
    );
    Ok(())
}

fn the_pages_of_a_cache_move_in_one_launch() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let pages = scatter(
        &mut rng(),
        &vec![4 * KIB; count(256, 4_096).clamp(3, 8_192)],
        0,
    );
    move_pieces(&stream, &pages, None, |batch| {
        assert_calls(&["cuLaunchKernel"], || stream.copy_batch(batch))
    })
}

fn pieces_of_any_size_and_alignment_arrive() -> TestResult {
    let (stream, mut rng) = (Gpu::primary()?.stream, rng());
    // The mean size decides how many threads share a piece, and 64 KiB is where one is cut.
    let mixed = Vec::from_iter((0..100).map(|index| rng.usize(1..=2 << (index % 14))));
    let cut = [64 * KIB - 1, 64 * KIB, 64 * KIB + 1, 200 * KIB + 3, 1];
    for lens in [
        &Vec::from_iter(1..70),
        &mixed,
        &[9_000; 7][..],
        &[20_001; 5],
        &cut,
    ] {
        let pieces = scatter(&mut rng, lens, 19);
        for options in [
            None,
            Some(CopyOptions::driver_only()),
            Some(attribute_calls()),
        ] {
            move_pieces(&stream, &pieces, options, |batch| stream.copy_batch(batch))?;
        }
    }
    Ok(())
}

fn a_batch_may_be_longer_than_any_list() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let pieces = scatter(&mut rng(), &[5; 11_000], 3);
    move_pieces(&stream, &pieces, None, |batch| {
        assert_calls(&["cuLaunchKernel"; 2], || stream.copy_batch(batch))
    })?;
    // The driver cannot repeat a source, so each of these rows is an entry of its list.
    let (src, mut dst) = (stream.upload(&[[1u8, 2, 3]])?, stream.zeroed(66_000)?);
    let repeated = src.view(cuda_safe::Layout::strided([dst.len()], [0]))?;
    stream.copy_with(&mut dst, repeated, attribute_calls())?;
    assert_same(
        &stream.download(&dst)?,
        &vec![[1, 2, 3]; dst.len()],
        "repeated",
    );
    Ok(())
}

/// The kernel reads its list in place, so a list must not be reused too early.
fn many_batches_may_wait_behind_a_kernel() -> TestResult {
    const BATCHES: usize = 150;
    let gpu = Gpu::primary()?;
    let data = noise::<u32>(4 * BATCHES);
    let (src, mut dst) = (gpu.stream.upload(&data)?, gpu.stream.zeroed(data.len())?);
    let cells = dst.view_mut([data.len()])?.into_cell()?;
    for first in 0..BATCHES {
        let mut batch = CopyBatch::new();
        for at in (first..data.len()).step_by(BATCHES) {
            batch.push(cells.slice(at..=at)?, src.region(at..=at)?)?;
        }
        gpu.stream.copy_batch(&batch)?;
        if first % 75 == 0 {
            gpu.spin(&gpu.stream, 2 * SLOW)?;
        }
    }
    assert_same(&gpu.stream.download(&dst)?, &data, "all batches");
    Ok(())
}

fn the_driver_gets_one_call_where_it_has_one() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (flat, boxed) = match has_attributes() {
        true => (vec![batch_calls()[0]], vec![batch_calls()[1]]),
        false => (
            vec!["cuMemcpyDtoDAsync_v2"; 5],
            // The copies have no order, and the boxes are queued last.
            vec!["cuMemcpyDtoDAsync_v2", "cuMemcpy3DAsync_v2"],
        ),
    };
    for options in [attribute_calls(), CopyOptions::driver_only()] {
        move_pieces(
            &stream,
            &scatter(&mut rng(), &[100; 5], 9),
            Some(options),
            |batch| assert_calls(&flat, || stream.copy_batch(batch)),
        )?;
    }
    let (src, mut dst) = (stream.upload(&[1, 2, 3, 4, 5, 6])?, stream.zeroed::<u8>(6)?);
    let ((head, tail), mut batch) = (dst.region_mut(..)?.split_at(4)?, CopyBatch::new());
    batch.push(head, src.view([2, 3])?.slice((.., 1..))?)?;
    batch.push_with(tail, src.region(..2)?, attribute_calls())?;
    assert_calls(&boxed, || stream.copy_batch(&batch))?;
    assert_eq!(stream.download(&dst)?, [2, 3, 5, 6, 1, 2]);
    Ok(())
}

fn a_batch_mixes_types_places_and_options() -> TestResult {
    let (gpu, other) = (Gpu::primary()?, Gpu::second()?);
    let stream = &gpu.stream;
    let src = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    let (mut far, mut turned) = (other.stream.zeroed(4)?, stream.zeroed_plain(4)?);
    let (mut pinned, mut array) = (
        other.context.zeroed_pinned(4)?,
        stream.zeroed_array([2, 2])?,
    );
    let (mut pixels, mut host, mut shorts) = (stream.zeroed_pitched([2, 1])?, [0.0; 4], [0u16; 2]);
    let any = CopyOptions::driver_only().source_order(SourceOrder::Any);

    let mut batch = CopyBatch::new();
    batch.push(&mut far, &src)?;
    batch.push(&mut turned, src.view([2, 2])?.permute([1, 0])?)?;
    batch.push_with(&mut pinned, &src, any.destination_hint(Location::Host))?;
    batch.push(&mut array, &src)?;
    batch.push_with(&mut pixels, &[[1u8, 2, 3], [4, 5, 6]], any)?;
    batch.push_with(
        &mut host,
        &src,
        CopyOptions::driver_only().overlap_with_compute(),
    )?;
    batch.push(&mut shorts, &[7, 8])?;
    gpu.spin(stream, SLOW)?;
    stream.copy_batch(&batch)?;

    assert_eq!((host, shorts), ([1.0, 2.0, 3.0, 4.0], [7, 8]));
    assert_eq!(*pinned.read()?, host);
    assert_eq!(other.stream.download(&far)?, host);
    assert_eq!(stream.download(&array)?, host);
    assert_eq!(stream.download(&turned)?, [1.0, 3.0, 2.0, 4.0]);
    assert_eq!(stream.download(&pixels)?, [[1, 2, 3], [4, 5, 6]]);
    Ok(())
}

fn a_batch_can_be_captured_and_can_use_the_legacy_stream() -> TestResult {
    let gpu = Gpu::primary()?;
    let (captured, legacy) = (gpu.context.new_stream()?, gpu.context.legacy_stream()?);
    let pieces = scatter(&mut rng(), &[33; 40], 5);
    for options in [None, Some(CopyOptions::driver_only())] {
        move_pieces(&gpu.stream, &pieces, options, |batch| {
            legacy.copy_batch(batch)
        })?;
        move_pieces(&gpu.stream, &pieces, options, |batch| {
            let graph = graph_of(&captured, |stream| stream.copy_batch(batch))?;
            captured.replay(&graph)
        })?;
    }
    Ok(())
}

fn a_batch_is_ordered_against_other_streams() -> TestResult {
    let gpu = Gpu::primary()?;
    let (writer, mover) = (&gpu.stream, gpu.context.new_stream()?);
    // With many pieces the batch is ordered as one range. Pinned memory takes a kernel from 16 on.
    for (value, pieces) in (1..).zip([2, 20, 100]) {
        let mut src = writer.zeroed::<u32>(pieces)?;
        let mut dst = gpu.context.zeroed_pinned(pieces)?;
        gpu.spin(writer, SLOW)?;
        writer.fill(&mut src, value)?;
        let (cells, mut batch) = (dst.view_mut([pieces])?.into_cell()?, CopyBatch::new());
        for at in 0..pieces {
            batch.push(
                cells.slice(at..=at)?,
                src.region(pieces - 1 - at..pieces - at)?,
            )?;
        }
        gpu.spin(&mover, SLOW / 2)?;
        mover.copy_batch(&batch)?;
        writer.fill(&mut src, 0)?;
        assert_eq!(*dst.read()?, vec![value; pieces]);
    }
    Ok(())
}

fn random_batches_are_refused_exactly_when_they_race() -> TestResult {
    const SIDE: usize = 24;
    let (stream, mut rng) = (Gpu::primary()?.stream, rng());
    let mut expected = noise::<u16>(SIDE * SIDE);
    let (mut buffer, mut seen) = (stream.upload(&expected)?, [0; 2]);
    for round in 0..count(300, 1_500).max(100) {
        // Fresh values keep a lost copy from hiding behind equal ones.
        expected.fill_with(|| rng.u16(..));
        stream.copy(&mut buffer, &expected)?;
        let (cells, mut batch) = (buffer.view_mut([SIDE; 2])?.into_cell()?, CopyBatch::new());
        let (mut moves, tallest) = (Vec::new(), if rng.bool() { 1 } else { 5 });
        for _ in 0..rng.usize(2..9) {
            let shape = [rng.usize(1..=tallest), rng.usize(1..9)];
            let [to, from] = [(); 2].map(|()| {
                shape
                    .map(|len| (rng.usize(..=SIDE - len), len))
                    .map(|(at, len)| at..at + len)
            });
            let elements = |[rows, columns]: [std::ops::Range<usize>; 2]| {
                rows.flat_map(move |y| columns.clone().map(move |x| y * SIDE + x))
            };
            let apart = elements(to.clone()).all(|a| elements(from.clone()).all(|b| a != b));
            let pushed = batch.push(cells.slice(to.clone())?, cells.slice(from.clone())?);
            assert_eq!(pushed.is_ok(), apart, "{to:?} from {from:?}");
            moves.extend(elements(to).zip(elements(from)).filter(|_| apart));
        }
        let written = HashMap::<_, _>::from_iter(moves.iter().copied());
        let races = written.len() < moves.len() || moves.iter().any(|m| written.contains_key(&m.1));
        match stream.copy_batch(&batch) {
            Ok(()) if !races => moves
                .iter()
                .for_each(|&(to, from)| expected[to] = expected[from]),
            Err(Error::Overlap(_)) if races => {}
            other => panic!("round {round} gave {other:?}, and whether it races is {races}"),
        }
        seen[usize::from(races)] += 1;
        assert_same(&stream.download(&buffer)?, &expected, round);
    }
    assert!(seen.iter().all(|&rounds| rounds > 10), "{seen:?}");
    Ok(())
}

fn a_race_is_refused_with_both_copies_and_their_bytes() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed::<u32>(100)?;
    let cells = buffer.view_mut([100])?.into_cell()?;
    for (second, parts) in [
        (
            [13, 70],
            ["copy 0 writes bytes 40..56", "copy 1 writes bytes 52..68"],
        ),
        (
            [70, 13],
            ["copy 0 writes bytes 40..56", "copy 1 reads bytes 52..68"],
        ),
        (
            [47, 70],
            [
                "copy 0 reads bytes 200..216",
                "copy 1 writes bytes 188..204",
            ],
        ),
    ] {
        let mut batch = CopyBatch::new();
        for [to, from] in [[10, 50], second, [90, 80]] {
            batch.push(cells.slice(to..to + 4)?, cells.slice(from..from + 4)?)?;
        }
        assert_calls(&[], || assert_refused(stream.copy_batch(&batch), &parts));
    }
    Ok(())
}

fn an_empty_batch_does_nothing() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (stream.zeroed::<u8>(4)?, stream.zeroed::<u8>(4)?);
    let (cells, mut batch) = (dst.view_mut([4])?.into_cell()?, CopyBatch::new());
    assert_refused(batch.push(cells, src.region(1..)?), &["[3]", "[4]"]);
    assert!(batch.is_empty());
    assert_calls(&[], || {
        stream.copy_batch(&batch)?;
        batch.push(cells.slice(2..2)?, src.region(..0)?)?;
        batch.push_with(cells.slice(2..2)?, cells.slice(2..2)?, attribute_calls())?;
        Ok(stream.copy_batch(&batch)?)
    })
}
