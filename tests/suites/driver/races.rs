//! The race detector reports unordered conflicts, and nothing else.

use std::collections::BTreeSet;

use cuda_safe_tests::{TestResult, rng, sim, tests};
use cuda_sys::*;

use super::support::*;

tests![
    only_conflicts_race.sim_only(),
    events_and_host_waits_order_work.sim_only(),
    running_work_does_not_order_it.sim_only(),
    writer_must_wait_for_every_reader.sim_only(),
    interleaved_boxes_race_only_on_a_shared_byte.sim_only(),
    kernels_race_only_on_the_bytes_they_touch.sim_only(),
    free_races_with_a_reader_on_another_stream.sim_only(),
    pool_does_not_hand_out_memory_that_is_still_in_use.sim_only(),
    host_races_with_a_copy_of_pinned_memory.sim_only(),
    ignored_wait_leaves_a_race_and_wrong_bytes.sim_only(),
    random_programs_race_exactly_when_a_model_says_so.sim_only(),
];

/// A context with two streams.
fn pair() -> TestResult<(Gpu, CUstream, CUstream)> {
    Ok((Gpu::new()?, stream()?, stream()?))
}

/// Returns whether there was a race, and starts afresh.
fn raced() -> TestResult<bool> {
    call!(cuCtxSynchronize());
    let faults = sim().take_faults();
    assert!(
        faults.iter().all(|fault| fault.starts_with("race")),
        "{faults:#?}"
    );
    Ok(!faults.is_empty())
}

/// Reads or writes `count` words.
fn access(address: CUdeviceptr, count: usize, writes: bool, stream: CUstream) -> TestResult {
    match writes {
        true => fill(address, 1, count, stream),
        false => copy(alloc(count)?, address, count, stream),
    }
}

fn only_conflicts_race() -> TestResult {
    let ((_gpu, a, b), address) = (pair()?, alloc(4)?);
    for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
        for (other, offset, overlaps) in [(b, 4, true), (b, 8, false), (a, 4, false)] {
            access(address, 2, first, a)?;
            access(address + offset, 2, second, other)?;
            assert_eq!(raced()?, overlaps && (first || second));
        }
    }
    Ok(())
}

fn events_and_host_waits_order_work() -> TestResult {
    let ((_gpu, a, b), between, address) = (pair()?, stream()?, alloc(1)?);
    let ways: [&dyn Fn() -> TestResult; 4] = [
        &|| order(a, b),
        &|| order(a, between).and_then(|()| order(between, b)),
        &|| read(address, 1, a).map(drop),
        &|| {
            let event = record(a)?;
            call!(cuEventQuery(event) => CUDA_ERROR_NOT_READY);
            while status!(cuEventQuery(event)) == CUresult::CUDA_ERROR_NOT_READY {}
            Ok(())
        },
    ];
    for wait in ways {
        fill(address, 1, 1, a)?;
        wait()?;
        fill(address, 2, 1, b)?;
        assert!(!raced()?);
    }
    Ok(())
}

fn running_work_does_not_order_it() -> TestResult {
    let ((_gpu, a, b), address) = (pair()?, alloc(1)?);
    let too_early = record(a)?;
    fill(address, 1, 1, a)?;
    call!(cuStreamQuery(a) => CUDA_ERROR_NOT_READY);
    sim().drain();
    call!(cuEventQuery(too_early));
    call!(cuStreamWaitEvent(b, too_early, 0));
    fill(address, 2, 1, b)?;
    assert!(raced()?);
    Ok(())
}

fn writer_must_wait_for_every_reader() -> TestResult {
    let ((_gpu, a, b), writer, address) = (pair()?, stream()?, alloc(1)?);
    for awaited in [&[a][..], &[b], &[a, b]] {
        access(address, 1, false, a)?;
        access(address, 1, false, b)?;
        sim().drain();
        awaited
            .iter()
            .try_for_each(|&reader| order(reader, writer))?;
        fill(address, 1, 1, writer)?;
        assert_eq!(raced()?, awaited.len() < 2);
    }
    Ok(())
}

fn interleaved_boxes_race_only_on_a_shared_byte() -> TestResult {
    let ((_gpu, a, b), field, dense) = (pair()?, alloc(64)?, alloc(64)?);
    for start in [4, 3] {
        call!(cuMemcpy3DAsync_v2(
            &boxed((field, 16, 4), (dense, 4, 4), [4, 4, 4]),
            a
        ));
        call!(cuMemcpy3DAsync_v2(
            &boxed((field + start, 16, 4), (dense, 12, 4), [12, 4, 4]),
            b
        ));
        assert_eq!(raced()?, start == 3);
    }
    Ok(())
}

fn kernels_race_only_on_the_bytes_they_touch() -> TestResult {
    let ((gpu, a, b), field) = (pair()?, alloc(128)?);
    for column in [4, 0] {
        sim().register_kernel("fill_f32", |launch| {
            (0..64).try_for_each(|row| launch.store(launch.arg(0), 2 * row, 1_u32))
        });
        gpu.launch(c"fill_f32", a, &[field, 0, 0, 0])?;
        gpu.launch(c"fill_f32", b, &[field + column, 0, 0, 0])?;
        assert_eq!(raced()?, column == 0);
    }
    for start in [64, 63] {
        gpu.launch(c"fill_u32", a, &[field, 1, 64, 0])?;
        gpu.launch(c"copy_u32", b, &[alloc(64)?, field + 4 * start, 64, 0])?;
        assert_eq!(raced()?, start == 63);
    }
    Ok(())
}

fn free_races_with_a_reader_on_another_stream() -> TestResult {
    let (_gpu, a, b) = pair()?;
    for waits in [true, false] {
        let address = pooled(1)?;
        access(address, 1, false, b)?;
        sim().drain();
        if waits {
            order(b, a)?;
        }
        call!(cuMemFreeAsync(address, a));
        assert_eq!(raced()?, !waits);
    }
    Ok(())
}

fn pool_does_not_hand_out_memory_that_is_still_in_use() -> TestResult {
    let ((_gpu, a, b), first) = (pair()?, pooled(1)?);
    call!(cuMemFreeAsync(first, a));
    let unordered: CUdeviceptr = get!(cuMemAllocAsync(4, b));
    order(a, b)?;
    let ordered: CUdeviceptr = get!(cuMemAllocAsync(4, b));
    assert!(unordered != first && ordered == first);
    for address in [unordered, ordered] {
        call!(cuMemFreeAsync(address, b));
    }
    assert!(!raced()?);
    Ok(())
}

fn host_races_with_a_copy_of_pinned_memory() -> TestResult {
    let ((_gpu, stream, _), to, words) = (pair()?, alloc(2)?, pinned(&[0; 4])?);
    copy(to, address_of(words), 2, stream)?;
    sim().host_read(words);
    sim().host_write(&words[2..]);
    assert!(!raced()?);
    copy(to, address_of(words), 2, stream)?;
    sim().host_write(&words[1..]);
    assert!(raced()?);
    Ok(())
}

fn ignored_wait_leaves_a_race_and_wrong_bytes() -> TestResult {
    let ((_gpu, a, b), address) = (pair()?, upload(&[1])?);
    sim().ignore_waits(true);
    fill(address, 2, 1, a)?;
    order(a, b)?;
    assert_eq!(read(address, 1, b)?, [1]);
    assert!(raced()?);
    Ok(())
}

fn random_programs_race_exactly_when_a_model_says_so() -> TestResult {
    let ((_gpu, a, b), address, mut rng) = (pair()?, alloc(16)?, rng());
    let streams = [a, b, stream()?];
    let mut outcomes = BTreeSet::new();
    for _ in 0..500 {
        // The model keeps, for each stream, the set of accesses that its next one follows.
        let mut follows = [0_u32; 3];
        let (mut accesses, mut expected) = (Vec::new(), false);
        for _ in 0..10 {
            let (on, other) = (rng.usize(..3), rng.usize(..3));
            if rng.bool() {
                order(streams[other], streams[on])?;
                follows[on] |= follows[other];
                continue;
            }
            let (start, count, writes) = (rng.u64(..12), rng.usize(1..5), rng.bool());
            let (words, bit) = (((1 << count) - 1) << start, 1 << accesses.len());
            access(address + 4 * start, count, writes, streams[on])?;
            expected |= accesses
                .iter()
                .any(|&(earlier, touched, wrote): &(u32, u32, bool)| {
                    follows[on] & earlier == 0 && touched & words != 0 && (wrote || writes)
                });
            accesses.push((bit, words, writes));
            follows[on] |= bit;
        }
        assert_eq!(raced()?, expected);
        outcomes.insert(expected);
    }
    assert_eq!(outcomes.len(), 2);
    Ok(())
}
