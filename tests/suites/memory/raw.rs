//! Memory that leaves as an address, and events that come as handles.

use super::{SLOW, handed_back, succeeds};
use crate::common::{Gate, Gpu, assert_refused, block_on, poll_once};
use cuda_safe::{Context, Device, DeviceBuffer, Event, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use std::pin::pin;
use std::ptr::null_mut;

tests![
    an_address_is_the_callers_after_the_last_use,
    memory_that_cannot_leave_is_handed_back,
    a_borrowed_event_orders_and_times_another_librarys_work,
    awaiting_a_borrowed_event_goes_by_its_latest_record.isolated(),
    an_address_outlives_the_last_handle_to_its_context
        .isolated()
        .may_leak(),
    an_upload_without_pools_outlives_its_context
        .sim_only()
        .env("CUDA_SIM_POOLS", "0")
        .may_leak(),
    a_context_ends_once_what_it_gave_away_is_freed.sim_only(),
    a_number_that_is_no_pointer_is_no_handle,
    another_context_waits_for_an_event_of_unknown_origin,
    swapped_events_are_told_to_swap,
    a_raw_result_becomes_an_error_of_ours,
];

fn an_address_is_the_callers_after_the_last_use() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    for mut buffer in [stream.zeroed::<u32>(4)?, stream.zeroed_plain(4)?] {
        gpu.spin(&other, SLOW)?;
        other.fill(&mut buffer, 7)?;
        let address = buffer.into_raw()?;
        let _would_take_its_place = stream.zeroed::<u32>(4)?;
        assert_eq!(take(&gpu.context, address)?, [7; 4]);
    }
    assert_eq!(stream.zeroed::<u32>(0)?.into_raw()?, 0);
    Ok(())
}

fn memory_that_cannot_leave_is_handed_back() -> TestResult {
    let Gpu {
        stream, context, ..
    } = Gpu::primary()?;
    let mut buffer = stream.zeroed::<u32>(1)?;
    let (graph, cut) = stream.capture(|_| {
        stream
            .fill(&mut buffer, 3)
            .and_then(|()| stream.zeroed::<u32>(1))
    })?;
    let buffer = handed_back(buffer.into_raw(), "graph");
    stream.replay(&graph)?;
    drop(graph);
    handed_back(cut.into_raw(), "in a capture");
    stream.synchronize()?;
    // SAFETY: the lender's work has finished.
    let adopted = unsafe { DeviceBuffer::<u32>::from_owner(&context, buffer.as_raw(), 1, buffer) }?;
    assert_eq!(
        stream.download(&handed_back(adopted.into_raw(), "adopted"))?,
        [3]
    );
    Ok(())
}

fn a_borrowed_event_orders_and_times_another_librarys_work() -> TestResult {
    let gpu = Gpu::primary()?;
    let (theirs, ours, _current) = (
        &gpu.stream,
        gpu.context.new_stream()?,
        gpu.context.make_current()?,
    );
    let (buffer, mut raw) = (ours.zeroed::<u32>(4)?, null_mut());
    let start = ours.record_timing_event()?;
    start.synchronize()?;
    // SAFETY: the event orders the fill before the download, and is destroyed after its handle.
    unsafe {
        assert_refused(Event::from_raw(&gpu.context, raw), &["null"]);
        succeeds(cuda_sys::cuEventCreate(&mut raw, 0));
        let event = Event::from_raw(&gpu.context, raw)?;
        for value in [1, 2] {
            gpu.spin(theirs, SLOW)?;
            succeeds(cuda_sys::cuMemsetD32Async(
                buffer.as_raw(),
                value,
                4,
                theirs.as_raw(),
            ));
            succeeds(cuda_sys::cuEventRecord(raw, theirs.as_raw()));
            ours.wait(&event)?;
            assert_eq!(ours.download(&buffer)?, [value; 4]);
        }
        assert!(
            event.as_raw() == raw && event.is_done()? && !event.elapsed_since(&start)?.is_zero()
        );
        assert_refused(ours.capture(|_| ours.wait(&event)), &["edge of a capture"]);
        event.close()?;
        succeeds(cuda_sys::cuEventDestroy_v2(raw));
    }
    Ok(())
}

fn awaiting_a_borrowed_event_goes_by_its_latest_record() -> TestResult {
    let gpu = Gpu::primary()?;
    let gate = Gate::on(&gpu.stream)?;
    let lender = gpu.stream.record_event()?;
    // SAFETY: the lender is dropped last.
    let event = unsafe { Event::from_raw(&gpu.context, lender.as_raw()) }?;
    let mut future = pin!(event.clone().into_future());
    assert!(poll_once(future.as_mut()).is_pending() && !event.is_done()?);
    std::thread::spawn(move || {
        std::thread::sleep(SLOW);
        drop(gate);
    });
    block_on(future)?;
    assert!(lender.is_done()?);
    Ok(())
}

/// Reads and frees four elements, as another library would.
fn take(context: &Context, address: u64) -> TestResult<[u32; 4]> {
    let (_current, mut found) = (context.make_current()?, [0u32; 4]);
    // SAFETY: the memory is ours, and has 16 bytes.
    unsafe {
        succeeds(cuda_sys::cuMemcpyDtoH_v2(
            found.as_mut_ptr().cast(),
            address,
            16,
        ));
        succeeds(cuda_sys::cuMemFree_v2(address));
    }
    Ok(found)
}

fn check_outliving(allocate: fn(&Stream) -> cuda_safe::Result<DeviceBuffer<u32>>) -> TestResult {
    let device = Device::get(0)?;
    for obtain in [Device::primary_context, Device::create_context] {
        let stream = obtain(device)?.new_stream()?;
        let mut buffer = allocate(&stream)?;
        stream.fill(&mut buffer, 7)?;
        let address = buffer.into_raw()?;
        drop(stream);
        assert_eq!(take(&device.primary_context()?, address)?, [7; 4]);
    }
    Ok(())
}

fn an_address_outlives_the_last_handle_to_its_context() -> TestResult {
    check_outliving(|stream| stream.zeroed(4))?;
    check_outliving(|stream| stream.zeroed_plain(4))
}

fn an_upload_without_pools_outlives_its_context() -> TestResult {
    check_outliving(|stream| stream.upload(&[0; 4]))
}

fn a_context_ends_once_what_it_gave_away_is_freed() -> TestResult {
    let stream = Device::get(0)?.create_context()?.new_stream()?;
    for _ in 0..10 {
        take(stream.context(), stream.zeroed_plain::<u32>(4)?.into_raw()?)?;
    }
    drop(stream);
    assert_eq!(sim().count("cuCtxDestroy_v2"), 1);
    Ok(())
}

fn a_number_that_is_no_pointer_is_no_handle() -> TestResult {
    let context = Gpu::primary()?.context;
    for number in [-1isize, -8, 3, 8, u32::MAX as isize] {
        let why = &[&number.to_string(), "cannot be a pointer"];
        // SAFETY: each is refused.
        unsafe {
            assert_refused(Stream::from_raw(&context, number as _), why);
            assert_refused(Event::from_raw(&context, number as _), why);
            assert_refused(Context::from_raw(number as _), why);
            let buffer = DeviceBuffer::<u32>::from_raw(&context, number as _, 1);
            assert_refused(buffer, &["cannot be the address"]);
        }
    }
    Ok(())
}

/// A direct wait can crash driver 13.0, which the simulator reports.
fn another_context_waits_for_an_event_of_unknown_origin() -> TestResult {
    let (gpu, waiter) = (Gpu::primary()?, Gpu::second()?.stream);
    let (theirs, shared) = (
        gpu.context.per_thread_stream()?,
        gpu.context.new_ipc_event()?,
    );
    // SAFETY: the events order the fills and the downloads.
    let mut buffer = unsafe { theirs.zeroed::<u32>(4)?.without_ordering() };
    for value in [1, 2] {
        gpu.spin(&theirs, SLOW)?;
        theirs.fill(&mut buffer, value)?;
        let lender = theirs.record_event()?;
        match value {
            // SAFETY: the lender is dropped last.
            1 => waiter.wait(&unsafe { Event::from_raw(&gpu.context, lender.as_raw()) }?),
            _ => shared.record(&theirs).and_then(|()| waiter.wait(&shared)),
        }?;
        assert_eq!(waiter.download(&buffer)?, [value; 4]);
    }
    Ok(())
}

fn swapped_events_are_told_to_swap() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    let (start, next) = (stream.record_timing_event()?, stream.record_timing_event()?);
    gpu.spin(stream, SLOW)?;
    other.wait(&stream.record_event()?)?;
    for end in [
        next,
        stream.record_timing_event()?,
        other.record_timing_event()?,
    ] {
        assert_refused(start.elapsed_since(&end), &["swap them"]);
        end.elapsed_since(&start)?;
    }
    assert!(start.elapsed_since(&start)?.is_zero());
    Ok(())
}

fn a_raw_result_becomes_an_error_of_ours() -> TestResult {
    use cuda_safe::Error;
    let _current = Gpu::primary()?.context.make_current()?;
    // SAFETY: the pointers are valid for the calls.
    let (first, missing) = unsafe {
        (
            cuda_sys::cuDeviceGet(&mut 0, 0),
            cuda_sys::cuDeviceGet(&mut 0, 999),
        )
    };
    Error::check("cuDeviceGet", first)?;
    assert_refused(
        Error::check("cuDeviceGet", missing),
        &["cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE"],
    );
    let fault = Error::check("theirs", Ok(cuda_sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
    assert!(matches!(fault, Err(Error::Fault { .. })));
    Ok(())
}
