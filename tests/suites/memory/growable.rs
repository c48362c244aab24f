//! Buffers that grow in place.

use super::SLOW;
use crate::common::{Gate, Gpu, assert_refused, graph_of};
use cuda_safe::{Device, Error, GrowableBuffer, LaunchConfig, Result, Stream};
use cuda_safe_tests::{TestResult, count, is_simulated, rng, sim, skip, tests};

tests![
    it_keeps_its_place_and_its_elements,
    random_changes_match_a_vec,
    copies_and_kernels_span_its_pieces,
    a_graph_stays_valid_and_stops_a_shrink,
    a_shared_handle_stays_valid_and_stops_a_shrink,
    only_what_reaches_the_cut_part_stops_a_shrink,
    a_forgotten_loan_stops_a_shrink.may_leak(),
    growing_does_not_wait.isolated(),
    shrinking_and_dropping_wait_for_the_last_use,
    a_large_one_shrinks_in_pieces,
    bad_input_changes_nothing,
    running_out_of_memory_changes_nothing
        .sim_only()
        .env("CUDA_SIM_MEMORY", "1G"),
    another_context_uses_it,
    another_gpu_copies_it,
];

const MIB: usize = 1 << 20;

/// The elements in one of the GPU's pages.
const PAGE: usize = 2 * MIB / 4;

fn around(stream: &Stream, buffer: &GrowableBuffer<u32>, at: usize) -> Result<Vec<u32>> {
    stream.download(buffer.region(at - 2..at + 2)?)
}

fn it_keeps_its_place_and_its_elements() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u32>(0, 3 * PAGE)?;
    assert_eq!((buffer.max_len(), buffer.held_bytes()?), (3 * PAGE, 0));
    let address = buffer.as_raw();
    for (len, held) in [(5, 2), (PAGE, 2), (PAGE + 2, 4), (3 * PAGE, 6)] {
        let old = buffer.len();
        stream.fill(&mut buffer, 7)?;
        buffer.grow(&stream, len)?;
        assert_eq!((buffer.as_raw(), buffer.len()), (address, len));
        assert_eq!(buffer.held_bytes()?, held * MIB);
        let found = stream.download(&buffer)?;
        assert!(found[..old] == vec![7; old] && found[old..] == vec![0; len - old]);
    }
    buffer.grow(&stream, 1)?;
    buffer.shrink(usize::MAX)?;
    assert_eq!(buffer.len(), 3 * PAGE);
    Ok(())
}

fn random_changes_match_a_vec() -> TestResult {
    let (gpu, mut rng) = (Gpu::primary()?, rng());
    let streams = [gpu.context.new_stream()?, gpu.context.new_stream()?];
    let (mut buffer, mut model) = (gpu.stream.zeroed_growable::<u8>(0, 9 * MIB)?, Vec::new());
    for step in 0..count(150, 1_000) {
        let (stream, len) = (&streams[rng.usize(..2)], rng.usize(..=9 * MIB));
        let (start, value) = (rng.usize(..=model.len()), rng.u8(1..));
        match rng.u8(..7) {
            0 | 1 if len >= model.len() => {
                buffer.grow(stream, len).map(|()| model.resize(len, 0))?
            }
            0..=2 => buffer.shrink(len).map(|()| model.truncate(len))?,
            3..=5 => (stream.fill(buffer.region_mut(start..)?, value))
                .map(|()| model[start..].fill(value))?,
            _ => assert!(stream.download(&buffer)? == model, "at step {step}"),
        }
        assert!(buffer.len() == model.len() && buffer.held_bytes()? >= model.len());
    }
    assert!(gpu.stream.download(&buffer)? == model);
    Ok(())
}

fn copies_and_kernels_span_its_pieces() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, mut buffer) = (&gpu.stream, gpu.stream.zeroed_growable(PAGE, 2 * PAGE)?);
    buffer.grow(stream, 2 * PAGE)?;
    let seam = PAGE - 2..PAGE + 2;

    stream.copy(buffer.region_mut(seam.clone())?, &[1u32, 2, 3, 4])?;
    let square = buffer.region(seam.clone())?.view([2, 2])?;
    assert_eq!(
        stream.download(&stream.upload(square.permute([1, 0])?)?)?,
        [1, 3, 2, 4]
    );
    let column = buffer.view([2, PAGE])?.slice((.., ..1))?;
    assert_eq!(stream.download(column)?, [0, 3]);

    let (fill, part) = (gpu.kernel("fill_u32")?, buffer.region_mut(seam)?);
    // SAFETY: the kernel writes so many elements.
    unsafe { stream.launch(&fill, LaunchConfig::new(1, 4), (part, 9u32, 3u64, 0u64)) }?;
    // SAFETY: likewise.
    unsafe {
        stream.launch(
            &fill,
            LaunchConfig::new(1, 1),
            (&mut buffer, 5u32, 1u64, 0u64),
        )
    }?;
    assert_eq!(around(stream, &buffer, PAGE)?, [9, 9, 9, 4]);
    assert_eq!(stream.download(buffer.region(..2)?)?, [5, 0]);
    let address = buffer.as_raw();
    assert_eq!(stream.lend(&buffer, |first| first as u64)?, address);
    Ok(())
}

fn a_graph_stays_valid_and_stops_a_shrink() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?;
    let graph = graph_of(&stream, |stream| stream.fill(&mut buffer, 3))?;
    buffer.grow(&stream, PAGE + 2)?;
    assert_refused(buffer.shrink(0), &["cannot shrink", "graph"]);
    stream.replay(&graph)?;
    assert_eq!(around(&stream, &buffer, PAGE)?, [3, 3, 0, 0]);

    stream.replay(&graph)?;
    drop(graph);
    buffer.shrink(0)?;
    assert_eq!(buffer.held_bytes()?, 0);
    Ok(stream.synchronize()?)
}

fn a_shared_handle_stays_valid_and_stops_a_shrink() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    let mut buffer = stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?;
    let tail = buffer.share(PAGE - 2..)?;
    buffer.grow(stream, 2 * PAGE)?;
    gpu.spin(&other, SLOW)?;
    other.fill(tail.region_mut(..)?, 8)?;
    assert_eq!(around(stream, &buffer, PAGE)?, [8, 8, 0, 0]);
    assert!(matches!(
        stream.copy(buffer.region_mut(PAGE - 1..=PAGE)?, &tail),
        Err(Error::Overlap(_))
    ));

    assert_refused(buffer.shrink(1), &["shared handle"]);
    assert_eq!(buffer.len(), 2 * PAGE);
    drop(buffer);
    assert_eq!(stream.download(&tail)?, [8, 8]);
    Ok(())
}

fn a_forgotten_loan_stops_a_shrink() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u32>(4, 4)?;
    std::mem::forget(stream.loan(&mut buffer)?);
    assert_refused(buffer.shrink(0), &["loan"]);
    Ok(())
}

fn growing_does_not_wait() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u32>(PAGE, 2 * PAGE)?;
    stream.fill(&mut buffer, 1)?;
    stream.synchronize()?;
    let gate = Gate::on(&stream)?;
    stream.fill(&mut buffer, 2)?;
    buffer.grow(&stream, 2 * PAGE)?;
    buffer.shrink(PAGE + 2)?;
    assert!(!stream.is_done()?);
    drop(gate);
    assert_eq!(around(&stream, &buffer, PAGE)?, [2, 2, 0, 0]);
    Ok(())
}

fn shrinking_and_dropping_wait_for_the_last_use() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    for (drops, ordered) in [(false, true), (true, true), (false, false)] {
        let (mut buffer, mut seen) = (stream.zeroed_growable::<u32>(4, 4)?, stream.zeroed(4)?);
        stream.fill(&mut buffer, 6)?;
        stream.synchronize()?;
        if !ordered {
            // SAFETY: only one read follows.
            buffer = unsafe { buffer.without_ordering() };
        }
        gpu.spin(&other, SLOW)?;
        other.copy(&mut seen, &buffer)?;
        match drops {
            true => drop(buffer),
            false => buffer.shrink(0)?,
        }
        assert_eq!(other.download(&seen)?, [6; 4]);
    }
    Ok(())
}

fn a_large_one_shrinks_in_pieces() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u8>(1_100 * MIB, usize::MAX)?;
    assert!(buffer.max_len() >= stream.context().device().total_memory()?);
    for (len, held) in [(1_025, 1_100), (1_024, 1_024), (1, 512), (0, 0)] {
        buffer.shrink(len * MIB)?;
        assert_eq!(buffer.held_bytes()?, held * MIB);
    }
    Ok(())
}

fn bad_input_changes_nothing() -> TestResult {
    let (stream, foreign) = (Gpu::primary()?.stream, Gpu::second()?.stream);
    assert_refused(stream.zeroed_growable::<u32>(5, 4), &["5", "maximum of 4"]);
    assert_refused(stream.zeroed_growable::<u32>(usize::MAX, usize::MAX), &[]);
    let mut buffer = stream.zeroed_growable::<u32>(2, PAGE)?;
    assert_refused(buffer.grow(&stream, PAGE + 1), &["room for 524288"]);
    assert_refused(buffer.grow(&stream, usize::MAX), &[]);
    assert_refused(buffer.grow(&foreign, 3), &["its own context"]);
    assert_refused(buffer.share(..3), &["3"]);
    let graph = graph_of(&stream, |stream| {
        assert_refused(stream.zeroed_growable::<u32>(1, 1), &["capture"]);
        assert_refused(buffer.grow(stream, 3), &["capture"]);
        assert_refused(buffer.shrink(1), &["capture"]);
        stream.fill(&mut buffer, 4)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&buffer)?, [4, 4]);
    Ok(())
}

fn running_out_of_memory_changes_nothing() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let mut buffer = stream.zeroed_growable::<u8>(2, usize::MAX)?;
    let hoard = stream.zeroed::<u8>(200 * MIB)?;
    let free = context.free_memory()?;
    assert!(matches!(
        buffer.grow(&stream, 900 * MIB),
        Err(Error::OutOfMemory { .. })
    ));
    assert_eq!((buffer.len(), buffer.held_bytes()?), (2, 2 * MIB));
    assert!(context.free_memory()? >= free);

    // It takes what the pool has idle, and never needs room for a second copy.
    drop(hoard);
    buffer.grow(&stream, 900 * MIB)?;
    buffer.grow(&stream, 1_000 * MIB)?;
    assert!(!sim().log().iter().any(|call| call.starts_with("cuMemcpy")));
    drop(buffer);
    assert!(context.free_memory()? > 1_000 * MIB);
    Ok(())
}

fn is_copied_by(other: &Stream) -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (mut buffer, theirs) = (
        stream.zeroed_growable(PAGE, 2 * PAGE)?,
        other.upload(&[1u32, 2, 3, 4])?,
    );
    buffer.grow(&stream, 2 * PAGE)?;
    if is_simulated() {
        other.context().enable_peer_access(stream.context())?;
    }
    let turned = theirs.view([2, 2])?.permute([1, 0])?;
    other.copy(buffer.region_mut(PAGE - 2..PAGE + 2)?, turned)?;
    assert_eq!(around(&stream, &buffer, PAGE)?, [1, 3, 2, 4]);
    assert_eq!(around(other, &buffer, PAGE)?, [1, 3, 2, 4]);
    other.copy(buffer.region_mut(PAGE - 2..PAGE + 2)?, &theirs)?;
    let copy = other.upload(buffer.region(PAGE - 2..PAGE + 2)?)?;
    assert_eq!(other.download(&copy)?, [1, 2, 3, 4]);
    Ok(())
}

fn another_context_uses_it() -> TestResult {
    is_copied_by(&Gpu::second()?.stream)
}

fn another_gpu_copies_it() -> TestResult {
    if Device::all()?.len() < 2 {
        skip!("needs two GPUs");
    }
    is_copied_by(&Device::get(1)?.primary_context()?.new_stream()?)
}

fn only_what_reaches_the_cut_part_stops_a_shrink() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut buffer = stream.zeroed_growable::<u32>(PAGE, 4 * PAGE)?;
    (2..=4).try_for_each(|pages| buffer.grow(&stream, pages * PAGE))?;
    let (head, middle) = (
        buffer.share(..PAGE)?,
        buffer.share(..2 * PAGE)?.slice(1..2)?,
    );
    let capture = stream.begin_capture()?;
    stream.fill(buffer.region_mut(..1)?, 4)?;
    stream.fill(buffer.region_mut(3 * PAGE - 1..3 * PAGE)?, 5)?;
    assert_refused(buffer.shrink(3 * PAGE - 1), &["cannot shrink"]);
    let mut graph = capture.end()?;

    for (len, held) in [(3 * PAGE, 6), (2 * PAGE, 4)] {
        assert_refused(buffer.shrink(len - 1), &["cannot shrink"]);
        buffer.shrink(len)?;
        assert_eq!(buffer.held_bytes()?, held * MIB);
        // The replay is still running when the update lets go of its far end.
        stream.replay(&graph)?;
        let capture = stream.begin_capture()?;
        stream.fill(buffer.region_mut(..1)?, 4)?;
        stream.fill(buffer.region_mut(1..2)?, 6)?;
        graph.update(capture)?;
    }
    drop(middle);
    buffer.shrink(PAGE)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(head.region(..3)?)?, [4, 6, 0]);
    Ok(())
}
