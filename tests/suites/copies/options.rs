//! Copies with options: the call that each driver gets, the refusals, and the source orders.

use super::support::{
    KIB, MIB, SLOW, assert_calls, assert_same, batch_calls, has_attributes, noise, other_gpu,
};
use crate::common::{Gpu, Log, assert_refused, attribute_calls, graph_of};
use cuda_safe::{CopyBatch, CopyOptions, Engine, SourceOrder, View};
use cuda_safe_tests::{
    TestResult, driver_is_at_least, driver_version, is_simulated, sim, skip, tests,
};

tests![
    each_release_gets_its_own_calls.isolated(),
    without_the_single_calls_a_batch_of_one_is_used
        .sim_only()
        .env(
            "CUDA_SIM_HIDE",
            "cuMemcpyWithAttributesAsync,cuMemcpy3DWithAttributesAsync"
        ),
    without_any_attribute_call_plain_copies_are_used
        .sim_only()
        .env(
            "CUDA_SIM_HIDE",
            "cuMemcpyWithAttributesAsync,cuMemcpy3DWithAttributesAsync,cuMemcpyBatchAsync,\
         cuMemcpyBatchAsync_v2,cuMemcpy3DBatchAsync,cuMemcpy3DBatchAsync_v2"
        ),
    during_call_is_refused_before_12_8,
    options_are_refused_in_a_capture_and_on_the_legacy_stream,
    a_pageable_source_may_be_overwritten_when_the_call_returns,
    during_call_has_read_a_pinned_source_when_it_returns,
    every_source_order_sees_an_unfinished_writer,
    between_gpus_the_peer_call_keeps_the_source_order,
];

const PLAIN_CALLS: [&str; 2] = ["cuMemcpyDtoDAsync_v2", "cuMemcpy3DAsync_v2"];

fn ordered(order: SourceOrder) -> CopyOptions {
    CopyOptions::driver_only().source_order(order)
}

/// Returns options with each order that this driver has.
fn each_order() -> Vec<CopyOptions> {
    let mut orders = vec![SourceOrder::Stream, SourceOrder::Any];
    orders.extend(has_attributes().then_some(SourceOrder::DuringCall));
    orders.into_iter().map(ordered).collect()
}

/// Checks that a flat and a 3D copy with options make these calls, by the log and by the simulator.
fn check_calls(calls: [&str; 2]) -> TestResult {
    let (log, stream) = (Log::start(log::LevelFilter::Trace), Gpu::primary()?.stream);
    let src = stream.upload(&Vec::from_iter(0..27))?;
    let cube = src.view([3, 3, 3])?;
    let boxes = [cube.slice((..1, ..1, ..))?, cube.slice((1.., 1.., 1..))?];
    let contents: [&[u32]; 2] = [&[0, 1, 2], &[13, 14, 16, 17, 22, 23, 25, 26]];
    for ((src, expected), call) in boxes.into_iter().zip(contents).zip(calls) {
        let (mut dst, options) = (stream.zeroed(src.len())?, ordered(SourceOrder::Any));
        let (engine, lines) = match calls == PLAIN_CALLS {
            true => (Engine::Driver, vec![]),
            false => (
                Engine::Attributes,
                vec![format!("queueing 1 copies with {call}")],
            ),
        };
        assert_eq!(stream.copy_engine(&mut dst, src, Some(options))?, engine);
        assert_calls(&[call], || stream.copy_with(&mut dst, src, options))?;
        assert_eq!(log.take_messages("queueing"), lines);
        assert_eq!(stream.download(&dst)?, expected);
    }
    Ok(())
}

fn each_release_gets_its_own_calls() -> TestResult {
    if driver_is_at_least(13, 2) {
        return check_calls([
            "cuMemcpyWithAttributesAsync",
            "cuMemcpy3DWithAttributesAsync",
        ]);
    }
    without_the_single_calls_a_batch_of_one_is_used()
}

fn without_the_single_calls_a_batch_of_one_is_used() -> TestResult {
    check_calls(if has_attributes() {
        batch_calls()
    } else {
        PLAIN_CALLS
    })
}

fn without_any_attribute_call_plain_copies_are_used() -> TestResult {
    check_calls(PLAIN_CALLS)?;
    check_during_call_is_refused(&["DuringCall", "use SourceOrder::Stream"])
}

fn check_during_call_is_refused(parts: &[&str]) -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (mut first, mut second) = (stream.zeroed::<u8>(1)?, stream.zeroed::<u8>(1)?);
    let options = ordered(SourceOrder::DuringCall);
    assert_calls(&[], || {
        assert_refused(stream.copy_with(&mut first, &[1], options), parts);
        let mut batch = CopyBatch::new();
        batch.push(&mut first, &[1])?;
        batch.push_with(&mut second, &[2], options)?;
        assert_refused(stream.copy_batch(&batch), parts);
        Ok(())
    })
}

fn during_call_is_refused_before_12_8() -> TestResult {
    if has_attributes() {
        skip!("needs a driver before 12.8");
    }
    check_during_call_is_refused(&[&format!(
        "source order DuringCall needs a CUDA 12.8 driver and this one is {}; use SourceOrder::Stream",
        driver_version()
    )])
}

fn options_are_refused_in_a_capture_and_on_the_legacy_stream() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let (src, mut dst) = (stream.upload(&[1, 2, 3])?, stream.zeroed::<i32>(3)?);
    let (legacy, plain) = (context.legacy_stream()?, CopyOptions::driver_only());
    let mut refuses = |stream: &cuda_safe::Stream, reason| {
        assert_calls(&[], || {
            for options in each_order()
                .into_iter()
                .chain([plain.overlap_with_compute()])
            {
                assert_refused(
                    stream.copy_with(&mut dst, &src, options),
                    &["options", reason],
                );
                let mut batch = CopyBatch::with_options(options);
                batch.push(&mut dst, &src)?;
                assert_refused(stream.copy_batch(&batch), &["options", reason]);
            }
            cuda_safe::Result::Ok(())
        })?;
        // The stream is still usable, and the restriction alone is no attribute.
        let at = usize::from(reason == "captured");
        stream.copy_with(dst.region_mut(at..=at)?, src.region(at..=at)?, plain)
    };
    refuses(&legacy, "legacy default stream")?;
    let graph = graph_of(&stream, |stream| refuses(stream, "captured"))?;
    stream.replay(&graph)?;
    let per_thread = context.per_thread_stream()?;
    per_thread.copy_with(dst.region_mut(2..)?, src.region(2..)?, attribute_calls())?;
    assert_eq!(stream.download(&dst)?, [1, 2, 3]);
    Ok(())
}

/// The driver itself returns early from `DuringCall` for one row of 1 MiB or more.
fn a_pageable_source_may_be_overwritten_when_the_call_returns() -> TestResult {
    let gpu = Gpu::primary()?;
    let stream = &gpu.stream;
    for bytes in [64, 64 * KIB, MIB, 64 * MIB] {
        let (data, mut source) = (noise::<u8>(bytes), vec![0; bytes]);
        let mut dst = stream.zeroed::<u8>(bytes + 2)?;
        let mut all = Vec::from_iter(each_order().into_iter().map(Some));
        all.extend([None, Some(CopyOptions::driver_only())]);
        all.retain(|&options| bytes < 64 * MIB || options == each_order().pop());
        for (options, form) in all
            .iter()
            .flat_map(|&o| ["flat", "rows", "batch"].map(|f| (o, f)))
        {
            stream.fill(&mut dst, 0)?;
            source.copy_from_slice(&data);
            let pitch = bytes / 2 + usize::from(form == "rows");
            let layout = cuda_safe::Layout::pitched([2, bytes / 2], pitch);
            let (to, from) = (
                dst.view_mut(layout)?,
                View::from_slice(&source, [2, bytes / 2])?,
            );
            gpu.spin(stream, SLOW / 2)?;
            match options {
                _ if form == "batch" => {
                    let mut batch = options.map_or_else(CopyBatch::new, CopyBatch::with_options);
                    batch.push(to, from)?;
                    stream.copy_batch(&batch)?;
                }
                Some(options) => stream.copy_with(to, from, options)?,
                None => stream.copy(to, from)?,
            }
            source.fill(0xff);
            assert_same(&stream.download(dst.view(layout)?)?, &data, (options, form));
        }
    }
    Ok(())
}

fn during_call_has_read_a_pinned_source_when_it_returns() -> TestResult {
    if !has_attributes() {
        skip!("needs CUDA 12.8");
    }
    let gpu = Gpu::primary()?;
    let mut pinned = gpu.context.zeroed_pinned::<u8>(MIB)?;
    let mut dst = gpu.stream.zeroed(MIB)?;
    let address = {
        let mut guard = pinned.write()?;
        guard.fill(1);
        guard.as_mut_ptr()
    };
    gpu.spin(&gpu.stream, SLOW)?;
    gpu.stream
        .copy_with(&mut dst, &pinned, ordered(SourceOrder::DuringCall))?;
    // SAFETY: these are the buffer's bytes, and the copy is done with them. A guard would wait.
    unsafe { address.write_bytes(2, MIB) };
    assert_same(&gpu.stream.download(&dst)?, &vec![1; MIB], "pinned");
    Ok(())
}

fn every_source_order_sees_an_unfinished_writer() -> TestResult {
    const LEN: usize = 64 * KIB;
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, &gpu.context.new_stream()?);
    let (mut device, mut pinned) = (stream.zeroed::<u32>(LEN)?, gpu.context.zeroed_pinned(LEN)?);
    let (mut fresh, mut dst, mut value) = (stream.zeroed(LEN)?, stream.zeroed(LEN)?, 0);
    for mut src in [device.region_mut(..)?, pinned.region_mut(..)?] {
        for options in each_order() {
            for (writer, batched) in [
                (stream, false),
                (other, false),
                (stream, true),
                (other, true),
            ] {
                value += 1;
                gpu.spin(writer, SLOW / 4)?;
                writer.fill(&mut fresh, value)?;
                writer.copy(&mut src, &fresh)?;
                if batched {
                    let mut batch = CopyBatch::with_options(options);
                    batch.push(&mut dst, &src)?;
                    stream.copy_batch(&batch)?;
                } else {
                    stream.copy_with(&mut dst, &src, options)?;
                }
                assert_same(&stream.download(&dst)?, &vec![value; LEN], (options, value));
            }
        }
    }
    Ok(())
}

fn between_gpus_the_peer_call_keeps_the_source_order() -> TestResult {
    let (gpu, far) = (Gpu::primary()?, other_gpu()?.new_stream()?);
    let (mut src, mut dst) = (gpu.stream.zeroed::<u32>(100)?, far.zeroed(100)?);
    for (value, options) in (1..).zip(each_order()) {
        gpu.spin(&gpu.stream, SLOW)?;
        gpu.stream.fill(&mut src, value)?;
        assert_eq!(
            far.copy_engine(&mut dst, &src, Some(options))?,
            Engine::Peer
        );
        assert_calls(&["cuMemcpyPeerAsync"], || {
            far.copy_with(&mut dst, &src, options)
        })?;
        if is_simulated() && options == ordered(SourceOrder::DuringCall) {
            assert_eq!(sim().pending(), 0);
        }
        assert_eq!(far.download(&dst)?, [value; 100]);
    }
    Ok(())
}
