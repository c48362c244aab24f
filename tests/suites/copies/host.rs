//! Host memory is never used after the caller has it back.

use super::support::{MIB, SLOW, assert_same};
use crate::common::{Gpu, assert_refused, attribute_calls};
use cuda_safe::{CopyBatch, CopyOptions, Destination, Engine, LaunchConfig, Source, Stream, View};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUresult;
use ndarray::{Array2, s};
use std::pin::pin;
use std::task::{Context, Waker};

tests![
    writing_a_pinned_buffer_waits_for_its_upload,
    a_slice_of_a_pinned_buffer_is_done_with_on_return,
    pinned_copies_do_not_block_the_host.sim_only(),
    a_pinned_buffer_outlives_its_copies,
    a_forgotten_guard_or_a_cancelled_future_frees_nothing,
    a_blocking_upload_or_fill_is_never_stale,
    a_download_into_a_slice_of_another_length_is_refused,
    a_failed_copy_is_done_with_the_slice.sim_only(),
    ndarrays_are_operands,
    generic_code_can_measure_and_reuse_its_operands,
];

fn writing_a_pinned_buffer_waits_for_its_upload() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut pinned, mut dst) = (
        gpu.context.zeroed_pinned::<u8>(MIB)?,
        gpu.stream.zeroed(MIB)?,
    );
    pinned.write()?.fill(1);
    gpu.spin(&gpu.stream, SLOW)?;
    gpu.stream.copy(&mut dst, &pinned)?;
    pinned.write()?.fill(2);
    assert_same(&gpu.stream.download(&dst)?, &vec![1; MIB], "upload");
    Ok(())
}

fn a_slice_of_a_pinned_buffer_is_done_with_on_return() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut pinned, mut buffer) = (
        gpu.context.zeroed_pinned::<u8>(MIB)?,
        gpu.stream.zeroed(MIB)?,
    );
    let mut guard = pinned.write()?;
    let any = CopyOptions::driver_only().source_order(cuda_safe::SourceOrder::Any);
    for (value, options) in (1..).zip([None, Some(attribute_calls()), Some(any)]) {
        guard.fill(value);
        gpu.spin(&gpu.stream, SLOW)?;
        match options {
            Some(options) => gpu.stream.copy_with(&mut buffer, &guard[..], options)?,
            None => gpu.stream.copy(&mut buffer, &guard[..])?,
        }
        guard.fill(0);
        gpu.spin(&gpu.stream, SLOW)?;
        match options {
            Some(options) => gpu.stream.copy_with(&mut guard[..], &buffer, options)?,
            None => gpu.stream.copy(&mut guard[..], &buffer)?,
        }
        assert_same(&guard, &vec![value; MIB], options);
    }
    Ok(())
}

fn pinned_copies_do_not_block_the_host() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let (mut pinned, mut buffer) = (context.zeroed_pinned::<u8>(64)?, stream.zeroed(64)?);
    sim().reset_calls();
    stream.copy(&mut buffer, &pinned)?;
    stream.fill(buffer.region_mut(..8)?, 3)?;
    stream.copy_with(
        pinned.view_mut([8, 8])?.slice((.., ..1))?,
        buffer.region(..8)?,
        attribute_calls(),
    )?;
    assert_eq!(sim().blocking_calls(), 0);
    assert_eq!(pinned.read()?[55..58], [0, 3, 0]);
    Ok(())
}

fn a_pinned_buffer_outlives_its_copies() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut src, mut dst) = (
        gpu.context.zeroed_pinned::<u8>(MIB)?,
        gpu.context.zeroed_pinned(MIB)?,
    );
    let mut buffer = gpu.stream.zeroed(MIB)?;
    src.write()?.fill(1);
    gpu.spin(&gpu.stream, SLOW)?;
    gpu.stream.copy(&mut buffer, &src)?;
    drop(src);
    gpu.spin(&gpu.stream, SLOW)?;
    gpu.stream.copy(&mut dst, &buffer)?;
    drop(dst);
    // It is likely to get the pages of one of them.
    let successor = gpu.context.zeroed_pinned::<u8>(MIB)?;
    assert_same(&gpu.stream.download(&buffer)?, &vec![1; MIB], "upload");
    assert_same(&successor.read()?, &vec![0; MIB], "successor");
    Ok(())
}

fn a_forgotten_guard_or_a_cancelled_future_frees_nothing() -> TestResult {
    let gpu = Gpu::primary()?;
    let (mut pinned, mut buffer) = (
        gpu.context.zeroed_pinned::<u8>(MIB)?,
        gpu.stream.zeroed(MIB)?,
    );
    pinned.write()?.fill(1);
    std::mem::forget(pinned.read()?);
    gpu.spin(&gpu.stream, SLOW)?;
    let upload = async {
        let pinned = pinned;
        gpu.stream.copy(&mut buffer, &pinned)?;
        gpu.stream.completion().await
    };
    // One poll queues the copy, and the end of the statement drops the future with its buffer.
    let _ = pin!(upload).poll(&mut Context::from_waker(Waker::noop()))?;
    assert_same(&gpu.stream.download(&buffer)?, &vec![1; MIB], "upload");
    Ok(())
}

fn a_blocking_upload_or_fill_is_never_stale() -> TestResult {
    const LEN: usize = MIB / 4;
    let gpu = Gpu::primary()?;
    let (copy, mut source) = (gpu.kernel("copy_u32")?, vec![0u32; LEN]);
    let (mut buffer, mut seen) = (gpu.stream.zeroed(LEN)?, gpu.stream.zeroed::<u32>(1)?);
    for round in 1..=400 {
        source[LEN - 1] = round;
        match round % 2 {
            0 => buffer.region_mut(..)?.copy_from(&source)?,
            _ => buffer.region_mut(..)?.fill(round)?,
        }
        let arguments = (&mut seen, buffer.region(LEN - 1..)?, 1u64, 0u64);
        // SAFETY: the kernel copies one `u32` between the two.
        unsafe { gpu.stream.launch(&copy, LaunchConfig::new(1, 1), arguments) }?;
        assert_eq!(gpu.stream.download(&seen)?, [round]);
    }
    Ok(())
}

fn a_download_into_a_slice_of_another_length_is_refused() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let buffer = stream.upload(&[1, 2, 3, 4])?;
    for len in [0, 3, 5] {
        let mut host = vec![9; len];
        let message = format!("cannot copy shape [4] into shape [{len}]");
        assert_refused(stream.copy(&mut host, &buffer), &[&message]);
        assert_eq!(host, vec![9; len]);
    }
    Ok(())
}

fn a_failed_copy_is_done_with_the_slice() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let (mut pinned, mut buffer) = (context.zeroed_pinned::<u8>(64)?, stream.zeroed::<u8>(64)?);
    let mut guard = pinned.write()?;
    // Fails each driver call in turn, of a layout that takes several copies.
    for way in 0..8 {
        let (batched, downloads) = (way & 1 != 0, way & 2 != 0);
        let options = [CopyOptions::driver_only(), CopyOptions::new()][way / 4];
        for nth in 1.. {
            stream.synchronize()?;
            let mut turned = buffer.view_mut([8, 8])?.permute([1, 0])?;
            let mut batch = CopyBatch::with_options(options);
            sim().fail_nth(nth, CUresult::CUDA_ERROR_UNKNOWN.0);
            let outcome = match (batched, downloads) {
                (false, false) => stream.copy_with(turned, &guard[..], options),
                (false, true) => stream.copy_with(&mut guard[..], &turned, options),
                (true, false) => batch
                    .push(&mut turned, &guard[..])
                    .and(stream.copy_batch(&batch)),
                (true, true) => batch
                    .push(&mut guard[..], &turned)
                    .and(stream.copy_batch(&batch)),
            };
            let failed = sim().disarm();
            sim().host_write(&guard[..]);
            assert_eq!(sim().take_faults(), [""; 0], "after {failed:?} failed");
            if failed.is_none() {
                outcome?;
                break;
            }
        }
    }
    Ok(())
}

fn ndarrays_are_operands() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let matrix = Array2::from_shape_fn([3, 4], |(y, x)| (10 * y + x) as f64);
    let buffer = stream.upload(&matrix)?;
    let mut turned = Array2::zeros([4, 3]);
    stream.copy(&mut turned, buffer.view([3, 4])?.permute([1, 0])?)?;
    assert_eq!(turned, matrix.t());
    assert_eq!(
        stream.download(matrix.slice(s![..;-2, 1..3]))?,
        [21.0, 22.0, 1.0, 2.0]
    );

    // Writing a shared array must not show through its other handle.
    let kept = matrix.to_shared();
    let mut shared = kept.clone();
    stream.fill(&mut shared, 7.0)?;
    assert_eq!((shared.sum(), &kept), (84.0, &matrix.to_shared()));

    let row = View::from_slice(&[0.0; 12], [3, 4])?;
    assert_eq!(stream.copy_engine(&mut shared, row, None)?, Engine::Host);
    assert_refused(stream.copy(&mut turned, row), &["[3, 4] into shape [4, 3]"]);
    Ok(())
}

fn generic_code_can_measure_and_reuse_its_operands() -> TestResult {
    fn round_trip(
        stream: &Stream,
        mut dst: impl Destination<u8>,
        src: impl Source<u8>,
    ) -> TestResult {
        assert_eq!(
            (src.element_count(), dst.as_destination().element_count()),
            (4, 4)
        );
        stream.fill(dst.as_destination(), 9)?;
        assert_eq!(stream.download(dst.as_destination())?, [9; 4]);
        stream.copy(dst.as_destination(), src.as_source())?;
        assert_eq!(
            stream.download(dst.as_destination())?,
            stream.download(src)?
        );
        Ok(())
    }
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    let (mut device, mut pinned) = (stream.zeroed::<u8>(8)?, context.zeroed_pinned::<u8>(4)?);
    let (mut boxed, mut array) = (Box::<[u8]>::from([0; 4]), Array2::zeros((2, 2)));
    round_trip(
        &stream,
        device.view_mut([2, 4])?.step_by([1, 2])?,
        &[1, 2, 3, 4],
    )?;
    round_trip(
        &stream,
        &mut pinned.write()?,
        device.view([8])?.step_by([2])?,
    )?;
    round_trip(&stream, &mut boxed, &pinned.read()?)?;
    round_trip(&stream, &mut array, &boxed)?;
    assert_eq!(array, ndarray::array![[1, 2], [3, 4]]);
    Ok(())
}
