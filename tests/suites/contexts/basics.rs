//! Devices, streams and events.

use std::time::Duration;

use cuda_safe::{Device, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::{CUdevice_attribute, CUstream_flags};

use super::support::{current, raw};
use crate::common::{Gpu, assert_refused};

tests![
    a_device_describes_itself,
    a_device_past_the_last_is_an_error_with_the_count,
    a_driver_without_a_gpu_lists_none
        .sim_only()
        .env("CUDA_SIM_DEVICES", "0"),
    streams_do_not_wait_for_the_legacy_stream,
    priorities_are_kept_and_clamped,
    a_stream_is_only_borrowed_into_its_own_context,
    work_is_not_done_until_it_has_run.sim_only(),
    events_time_the_work_between_them,
    only_timing_events_of_one_context_have_a_time,
    a_stream_waits_for_an_event_of_another_context.sim_only(),
];

fn a_device_describes_itself() -> TestResult {
    let context = Gpu::primary()?.context;
    let device = context.device();
    assert!(!device.name()?.is_empty() && !device.name()?.contains('\0'));
    assert!(device.compute_capability()? >= (3, 5));
    assert_eq!(
        device.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        32
    );
    assert!((1..=device.total_memory()?).contains(&context.free_memory()?));
    for (ordinal, other) in Device::all()?.into_iter().enumerate() {
        assert_eq!((other.ordinal(), other), (ordinal, Device::get(ordinal)?));
        assert_eq!(other.uuid()? == device.uuid()?, ordinal == 0);
    }
    assert!(current().is_null());
    Ok(())
}

fn a_device_past_the_last_is_an_error_with_the_count() -> TestResult {
    let count = Device::all()?.len();
    for ordinal in [count, 1 << 32, usize::MAX] {
        assert_refused(
            Device::get(ordinal),
            &[&format!("device {ordinal}"), &format!("sees {count}")],
        );
    }
    Ok(())
}

fn a_driver_without_a_gpu_lists_none() -> TestResult {
    assert_eq!(Device::all()?, []);
    assert_eq!(cuda_safe::Context::current()?, None);
    assert_refused(Device::get(0), &["no device 0"]);
    Ok(())
}

fn streams_do_not_wait_for_the_legacy_stream() -> TestResult {
    let gpu = Gpu::primary()?;
    let (_guard, mut flags) = (gpu.context.make_current()?, 0);
    // SAFETY: the stream is alive, and the pointer is valid for the call.
    unsafe { raw!(cuStreamGetFlags(gpu.stream.as_raw(), &mut flags)) };
    assert_eq!(flags, CUstream_flags::CU_STREAM_NON_BLOCKING.0);
    Ok(())
}

fn priorities_are_kept_and_clamped() -> TestResult {
    let gpu = Gpu::primary()?;
    let (urgent, default) = gpu.context.stream_priorities()?.into_inner();
    assert!(urgent < default);
    assert_eq!(gpu.stream.priority()?, default);
    for (asked, given) in [(urgent + 1, urgent + 1), (-1000, urgent), (1000, default)] {
        assert_eq!(
            gpu.context.new_stream_with_priority(asked)?.priority()?,
            given
        );
    }
    Ok(())
}

fn a_stream_is_only_borrowed_into_its_own_context() -> TestResult {
    let (own, other) = (Gpu::primary()?, Gpu::second()?);
    // SAFETY: the lender outlives each result.
    let borrow = |context| unsafe { Stream::from_raw(context, own.stream.as_raw()) };
    assert_refused(borrow(&other.context), &["does not belong"]);
    borrow(&own.context)?.close()?;
    assert_eq!(own.stream.download(&own.stream.upload(&[7])?)?, [7]);
    Ok(())
}

fn work_is_not_done_until_it_has_run() -> TestResult {
    let gpu = Gpu::primary()?;
    sim().pause();
    gpu.spin(&gpu.stream, Duration::from_millis(1))?;
    let event = gpu.stream.record_event()?;
    assert!(!event.is_done()? && !gpu.stream.is_done()?);
    sim().resume();
    gpu.context.synchronize()?;
    assert!(event.is_done()? && gpu.stream.is_done()?);
    Ok(())
}

fn events_time_the_work_between_them() -> TestResult {
    let gpu = Gpu::primary()?;
    let start = gpu.stream.record_timing_event()?;
    let _work = gpu.stream.zeroed::<u8>(1 << 20)?;
    let middle = gpu.stream.record_timing_event()?;
    gpu.spin(&gpu.stream, Duration::from_millis(2))?;
    let end = gpu.stream.record_timing_event()?;

    let (part, whole) = (middle.elapsed_since(&start)?, end.elapsed_since(&start)?);
    assert!(
        Duration::ZERO < part && part < whole,
        "{part:?} of {whole:?}"
    );
    assert!(end.is_done()?);
    Ok(())
}

fn only_timing_events_of_one_context_have_a_time() -> TestResult {
    let (here, there) = (Gpu::primary()?.stream, Gpu::second()?.stream);
    let timed = here.record_timing_event()?;
    assert_refused(
        timed.elapsed_since(&here.record_event()?),
        &["record_timing_event"],
    );
    assert_refused(
        timed.elapsed_since(&there.record_timing_event()?),
        &["different contexts"],
    );
    Ok(())
}

fn a_stream_waits_for_an_event_of_another_context() -> TestResult {
    let (first, second) = (Gpu::primary()?, Gpu::second()?);
    first.spin(&first.stream, Duration::ZERO)?;
    let earlier = sim().mark(first.stream.as_raw());
    for waits in [false, true] {
        sim().reset_calls();
        if waits {
            second.stream.wait(&first.stream.record_event()?)?;
        }
        second.spin(&second.stream, Duration::ZERO)?;
        assert_eq!(
            earlier.happens_before(&sim().mark(second.stream.as_raw())),
            waits
        );
        assert_eq!(sim().blocking_calls(), 0);
    }
    Ok(())
}
