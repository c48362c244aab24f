//! Large copies of ordinary host memory.

use super::rows::Kind::{Device as OnGpu, Host};
use super::rows::{Route, Rows};
use super::support::{KIB, MIB, SLOW, assert_same, noise};
use crate::common::{Gate, Gpu, Log, eventually, threads_named};
use cuda_safe::{Context, CopyBatch, CopyOptions, Device, Engine, Stream};
use cuda_safe_tests::{TestResult, is_simulated, sim, skip, tests};
use cuda_sys::CUresult;
use std::thread;

tests![
    large_uploads_and_downloads_are_staged,
    a_view_that_the_driver_uploads_with_its_commands_is_not_staged,
    staging_works_on_every_kind_of_stream,
    staged_copies_wait_for_earlier_work,
    threads_can_stage_at_once,
    staging_can_be_limited_and_switched_off,
    copies_of_a_few_mib_are_staged_once_there_have_been_many.isolated(),
    a_batch_stages_its_copies_together.isolated(),
    a_stalled_copy_does_not_hold_up_another_threads.isolated(),
    the_helpers_end_when_they_are_idle.isolated(),
    small_copies_never_touch_staging.sim_only(),
    pinned_memory_is_bounded_and_given_back.sim_only(),
    the_driver_copies_when_no_memory_can_be_pinned.sim_only(),
];

/// Above the thresholds of both directions, and no multiple of a chunk.
const LARGE: usize = 17 * MIB + 13;

fn needs_threads(context: &Context) -> TestResult {
    if context.staging_threads() < 2 {
        skip!("needs two cores");
    }
    Ok(())
}

/// Uploads and downloads `rows`, whose destination is the side on the GPU.
fn both_ways(rows: Rows, stream: &Stream, owner: &Stream) -> TestResult<[Engine; 2]> {
    let up = Route {
        dst: (OnGpu, owner),
        ..Route::new(stream, OnGpu, Host)
    };
    let down = Route {
        dst: up.src,
        src: up.dst,
        ..up
    };
    Ok([rows.check(up)?, rows.reversed().check(down)?])
}

fn a_view_that_the_driver_uploads_with_its_commands_is_not_staged() -> TestResult {
    let stream = Gpu::primary()?.stream;
    for (rows, is_staged) in [(4_096, false), (4_097, true)] {
        let engine = Rows::pitched(rows, 16, 16, 32).check(Route::new(&stream, OnGpu, Host))?;
        assert_eq!(engine == Engine::Staged, is_staged, "{rows} rows");
    }
    Ok(())
}

fn large_uploads_and_downloads_are_staged() -> TestResult {
    let gpu = Gpu::primary()?;
    needs_threads(&gpu.context)?;
    let mut layouts = vec![
        Rows::flat(LARGE, 3, 5),
        Rows::pitched(1_701, 10_001, 10_240, 10_013),
        // Each row is longer than a bounce buffer.
        Rows::pitched(3, 6 * MIB + 1, 6 * MIB + 128, 6 * MIB + 7),
        Rows::transposed([70, 3, 90], 16),
        Rows::transposed([256, 1, 257], 1),
    ];
    if !is_simulated() {
        let face = Rows::pitched(2_200_000, 8, 24, 8);
        layouts.extend([face, face.reversed(), Rows::transposed([190, 70, 330], 4)]);
        layouts.extend([
            Rows::flat(100 * MIB + 1, 0, 1),
            Rows::transposed([130, 2, 70], 1_024),
        ]);
    }
    for rows in layouts {
        assert_eq!(
            both_ways(rows, &gpu.stream, &gpu.stream)?,
            [Engine::Staged; 2],
            "{rows:?}"
        );
    }
    Ok(())
}

fn staging_works_on_every_kind_of_stream() -> TestResult {
    let (gpu, other) = (Gpu::primary()?, Gpu::second()?);
    needs_threads(&gpu.context)?;
    for stream in [
        gpu.context.legacy_stream()?,
        gpu.context.per_thread_stream()?,
        other.stream,
    ] {
        let engines = both_ways(Rows::flat(LARGE, 0, 0), &stream, &gpu.stream)?;
        assert_eq!(engines, [Engine::Staged; 2], "{stream:?}");
    }
    Ok(())
}

fn staged_copies_wait_for_earlier_work() -> TestResult {
    let gpu = Gpu::primary()?;
    let (other, data) = (gpu.context.new_stream()?, noise::<u8>(LARGE));
    let (mut buffer, mut earlier) = (gpu.stream.upload(&data)?, gpu.stream.zeroed(LARGE)?);

    gpu.spin(&other, SLOW)?;
    other.copy(&mut earlier, &buffer)?;
    gpu.stream.copy(&mut buffer, &vec![1; LARGE])?;
    assert_same(
        &gpu.stream.download(&earlier)?,
        &data,
        "read before the upload",
    );

    gpu.spin(&other, SLOW)?;
    other.fill(&mut buffer, 2)?;
    assert_same(
        &gpu.stream.download(&buffer)?,
        &vec![2; LARGE],
        "written before the download",
    );
    Ok(())
}

fn threads_can_stage_at_once() -> TestResult {
    let context = Gpu::primary()?.context;
    let round_trip = |shift: usize| -> TestResult {
        let (stream, data) = (context.new_stream()?, noise::<u8>(LARGE + shift));
        let buffer = stream.upload(&data[shift..])?;
        assert_same(&stream.download(&buffer)?, &data[shift..], shift);
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3].map(|shift| scope.spawn(move || round_trip(shift)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}

fn staging_can_be_limited_and_switched_off() -> TestResult {
    let context = Device::get(0)?.create_context()?;
    let (stream, most) = (
        context.new_stream()?,
        thread::available_parallelism()?.get().min(8),
    );
    assert_eq!(context.staging_threads(), most);
    let (flat, turned) = (Rows::flat(LARGE, 0, 0), Rows::transposed([70, 1, 80], 16));
    // One thread is no faster than the driver at a flat copy.
    for (limit, engines) in [
        (1, [Engine::Driver, Engine::Staged]),
        (0, [Engine::Driver; 2]),
    ] {
        context.set_staging_threads(limit)?;
        assert_eq!(context.staging_threads(), limit);
        for (rows, engine) in [flat, turned].into_iter().zip(engines) {
            assert_eq!(
                both_ways(rows, &stream, &stream)?,
                [engine; 2],
                "{limit} threads"
            );
        }
    }
    context.set_staging_threads(1_000)?;
    assert_eq!(context.staging_threads(), most);
    let route = Route {
        options: Some(CopyOptions::driver_only()),
        ..Route::new(&stream, OnGpu, Host)
    };
    assert_eq!(flat.check(route)?, Engine::Driver);
    Ok(())
}

fn copies_of_a_few_mib_are_staged_once_there_have_been_many() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    needs_threads(&context)?;
    let engines =
        (0..12).map(|_| Rows::flat(3 * MIB + 1, 1, 2).check(Route::new(&stream, OnGpu, Host)));
    let engines = engines.collect::<TestResult<Vec<_>>>()?;
    assert_eq!(engines[..11], [Engine::Driver; 11]);
    assert_eq!(engines[11], Engine::Staged);
    assert_eq!(
        both_ways(Rows::flat(4 * MIB, 0, 0), &stream, &stream)?,
        [Engine::Staged; 2]
    );
    assert_eq!(
        both_ways(Rows::flat(2 * MIB, 0, 0), &stream, &stream)?,
        [Engine::Driver; 2]
    );
    Ok(())
}

fn a_batch_stages_its_copies_together() -> TestResult {
    let (
        log,
        Gpu {
            context, stream, ..
        },
    ) = (Log::start(log::LevelFilter::Trace), Gpu::primary()?);
    needs_threads(&context)?;
    let (data, size) = (noise::<u8>(LARGE), 700 * KIB + 1);
    let (old, mut back) = (stream.upload(&data)?, vec![0; LARGE]);
    let new = stream.zeroed::<u8>(LARGE)?.into_shared();
    let mut batch = CopyBatch::new();
    for (index, (up, down)) in data.chunks(size).zip(back.chunks_mut(size)).enumerate() {
        let part = index * size..index * size + up.len();
        batch.push(new.region_mut(part.clone())?, up)?;
        batch.push(down, old.region(part)?)?;
    }
    log.take_messages("");
    stream.copy_batch(&batch)?;
    assert_eq!(
        log.take_messages("staging"),
        [format!("staging {} copies together", batch.len())]
    );
    drop(batch);
    assert_same(&back, &data, "downloads");
    assert_same(&stream.download(&new)?, &data, "uploads");
    Ok(())
}

fn a_stalled_copy_does_not_hold_up_another_threads() -> TestResult {
    let (
        log,
        Gpu {
            context, stream, ..
        },
    ) = (Log::start(log::LevelFilter::Trace), Gpu::primary()?);
    needs_threads(&context)?;
    let (data, stalled, other) = (
        noise::<u8>(LARGE),
        context.new_stream()?,
        context.new_stream()?,
    );
    let [mut first, mut second] = [stream.upload(&data)?, stream.upload(&data)?];
    stream.synchronize()?;
    // The copy's own stream is idle, and its destination is not.
    let gate = Gate::on(&stalled)?;
    stalled.copy(first.region_mut(..4)?, &[1; 4])?;
    thread::scope(|scope| {
        let waiting = scope.spawn(|| other.copy(&mut first, &data));
        thread::sleep(SLOW);
        log.take_messages("");
        stream.copy(&mut second, &data)?;
        assert_eq!(log.take_messages("staging").len(), 1);
        assert!(!waiting.is_finished());
        drop(gate);
        Ok(waiting.join().unwrap()?)
    })
}

fn the_helpers_end_when_they_are_idle() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    needs_threads(&context)?;
    let mut buffer = stream.zeroed::<u8>(LARGE)?;
    for _ in 0..2 {
        stream.copy(&mut buffer, &vec![1; LARGE])?;
        eventually(|| threads_named("cuda-safe-stage") > 0);
        assert!(threads_named("cuda-safe-stage") < context.staging_threads());
        eventually(|| threads_named("cuda-safe-stage") == 0);
    }
    Ok(())
}

fn pinned_ranges() -> usize {
    sim()
        .leaks()
        .get("registered host range")
        .copied()
        .unwrap_or(0)
}

fn small_copies_never_touch_staging() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let flat = [1, 4 * KIB, 64 * KIB, 4 * MIB].map(|bytes| Rows::flat(bytes, 0, 0));
    let strided = [
        Rows::pitched(1_000, 100, 128, 100),
        Rows::transposed([70, 1, 80], 4),
    ];
    for rows in flat.into_iter().chain(strided) {
        assert_eq!(both_ways(rows, &stream, &stream)?, [Engine::Driver; 2]);
    }
    assert_eq!(pinned_ranges(), 0);
    Ok(())
}

fn pinned_memory_is_bounded_and_given_back() -> TestResult {
    let gpu = Gpu::primary()?;
    needs_threads(&gpu.context)?;
    let (data, threads) = (vec![1u8; 64 * MIB], gpu.context.staging_threads());
    let mut buffer = gpu.stream.zeroed(data.len())?;
    for stream in [&gpu.stream, &gpu.context.new_stream()?] {
        sim().reset_calls();
        stream.copy(&mut buffer, &data)?;
        // Each call empties a buffer, so the most that eight threads could hold follows.
        let buffer_bytes = data.len() / sim().count("cuMemcpyHtoDAsync_v2") as usize;
        assert!(pinned_ranges() * buffer_bytes / threads * 8 <= 64 * MIB);
        assert_eq!(pinned_ranges(), 2 * threads);
    }
    for limit in [1, 0] {
        gpu.context.set_staging_threads(limit)?;
        assert_eq!(pinned_ranges(), 2 * limit);
    }
    Ok(())
}

fn the_driver_copies_when_no_memory_can_be_pinned() -> TestResult {
    let gpu = Gpu::primary()?;
    needs_threads(&gpu.context)?;
    // With no buffer, with one, and with too few for a second thread.
    for nth in 1..=4 {
        gpu.context.set_staging_threads(0)?;
        gpu.context.set_staging_threads(2)?;
        sim().fail_nth_of(
            "cuMemHostRegister_v2",
            nth,
            CUresult::CUDA_ERROR_OUT_OF_MEMORY.0,
        );
        Rows::flat(9 * MIB, 0, 0).check(Route::new(&gpu.stream, OnGpu, Host))?;
        assert!(sim().disarm().is_some());
    }
    Ok(())
}
