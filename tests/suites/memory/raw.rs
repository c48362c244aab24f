//! Memory that leaves as an address, and events that come as handles.

use super::{SLOW, handed_back, succeeds};
use crate::common::{Gate, Gpu, assert_refused, block_on, poll_once};
use cuda_safe::{DeviceBuffer, Event};
use cuda_safe_tests::{TestResult, tests};
use std::pin::pin;
use std::ptr::null_mut;

tests![
    an_address_is_the_callers_after_the_last_use,
    memory_that_cannot_leave_is_handed_back,
    a_borrowed_event_orders_and_times_another_librarys_work,
    awaiting_a_borrowed_event_goes_by_its_latest_record.isolated(),
];

fn an_address_is_the_callers_after_the_last_use() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, other) = (&gpu.stream, gpu.context.new_stream()?);
    for mut buffer in [stream.zeroed::<u32>(4)?, stream.zeroed_plain(4)?] {
        gpu.spin(&other, SLOW)?;
        other.fill(&mut buffer, 7)?;
        let (address, mut found) = (buffer.into_raw()?, [0u32; 4]);
        let _would_take_its_place = stream.zeroed::<u32>(4)?;
        let _current = gpu.context.make_current()?;
        // SAFETY: the memory is ours, and has 16 bytes.
        unsafe {
            succeeds(cuda_sys::cuMemcpyDtoH_v2(
                found.as_mut_ptr().cast(),
                address,
                16,
            ));
            succeeds(cuda_sys::cuMemFree_v2(address));
        }
        assert_eq!(found, [7; 4]);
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
