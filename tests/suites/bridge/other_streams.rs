//! A library's handle on another stream than the loan's.

use super::support::{FORMS, Form, LEN, Library, Rig, buffers};
use crate::common::{assert_refused, graph_of};
use cuda_safe::DeviceBuffer;
use cuda_safe_cudarc::Bridge;
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUresult;
use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut};
use std::panic::{AssertUnwindSafe, catch_unwind};

// cudarc synchronizes the context for its first stream, which would end the captures of other tests.
tests![
    the_two_streams_are_ordered_both_ways.isolated(),
    work_that_is_queued_at_the_end_of_a_group_is_ordered.isolated(),
    our_work_in_an_ordered_loan_takes_turns_with_it.isolated(),
    handles_on_several_streams_take_turns_in_one_loan.isolated(),
    in_a_capture_the_call_is_stopped_and_the_capture_goes_on.isolated(),
    a_handle_on_a_captured_stream_is_stopped.isolated(),
    no_failure_of_the_driver_lets_the_call_race.sim_only(),
];

/// Returns a handle on a new stream of cudarc's, and one on its default stream.
fn strangers() -> anyhow::Result<[Library; 2]> {
    let context = CudaContext::new(0)?;
    let (new, default) = (context.new_stream()?, context.default_stream());
    Ok([Library::on(&new)?, Library::on(&default)?])
}

fn the_two_streams_are_ordered_both_ways() -> TestResult {
    let rig = Rig::primary()?;
    let ([other], bridge) = (rig.streams()?, Bridge::new(&rig.gpu.stream)?);
    let [mut from, mut to] = buffers(&other);
    for library in strangers()? {
        for (value, form) in (1..).zip(FORMS) {
            rig.slow_fill(&other, &mut from, 9)?;
            rig.slow_fill(&other, &mut from, value)?;
            form.copy(&bridge, &library, (&mut to, &from))?;
            other.fill(&mut from, 0)?;
            assert_eq!(other.download(&to)?, [value; LEN], "{form:?}");
        }
    }
    Ok(())
}

fn work_that_is_queued_at_the_end_of_a_group_is_ordered() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let ([library, _], [mut from, mut to]) = (strangers()?, buffers(stream));
    rig.slow_fill(stream, &mut from, 3)?;
    // SAFETY: the copy stays within the slices, and is queued before the drop on a stream that outlives that.
    unsafe {
        let mut loan = bridge.loan((&mut to, &from))?;
        let ((mut to, from), on) = (loan.slices(), &library.stream);
        let addresses = (to.device_ptr_mut(on).0, from.device_ptr(on).0);
        library.copy_raw(addresses.0, addresses.1)?;
    }
    assert_eq!(stream.download(&to)?, [3; LEN]);
    Ok(())
}

fn our_work_in_an_ordered_loan_takes_turns_with_it() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let ([library, _], [from, to]) = (strangers()?, buffers(stream).map(DeviceBuffer::into_shared));
    // SAFETY: the library stays within the slices, and queues at once.
    let mut loan = unsafe { bridge.ordered_loan((to.region_mut(..)?, &from)) }?;
    let (mut written, read) = loan.slices();
    for value in 1..3 {
        rig.slow_fill(stream, from.region_mut(..)?, value)?;
        library.copy(&mut written, &read)?;
        assert_eq!(stream.download(&to)?, [value; LEN]);
    }
    Ok(())
}

fn handles_on_several_streams_take_turns_in_one_loan() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let ([first, second], own) = (strangers()?, Library::on(bridge.cuda_stream())?);
    let (a, [mut b, mut c, mut d]) = (stream.upload(&[5u32; LEN])?, buffers(stream));
    // SAFETY: the libraries stay within the slices and queue at once, and their streams outlive the call.
    unsafe {
        bridge.lend((&a, &mut b, &mut c, &mut d), |(a, mut b, mut c, mut d)| {
            first.copy(&mut b, &a)?;
            second.copy(&mut c, &b)?;
            own.copy(&mut d, &c)
        })
    }??;
    assert_eq!(stream.download(&d)?, [5; LEN]);
    Ok(())
}

fn in_a_capture_the_call_is_stopped_and_the_capture_goes_on() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let (from, [mut to]) = (stream.upload(&[5u32; LEN])?, buffers(stream));
    for library in strangers()? {
        let graph = graph_of(stream, |stream| {
            let mut copy = |form: Form| form.copy(&bridge, &library, (&mut to, &from));
            assert_refused(copy(Form::Closure), &["another stream", "cuda_stream"]);
            for guard in [Form::Loan, Form::OrderedLoan] {
                let panic = catch_unwind(AssertUnwindSafe(|| copy(guard))).unwrap_err();
                assert!(
                    panic
                        .downcast_ref::<String>()
                        .unwrap()
                        .contains("another stream")
                );
            }
            stream.fill(to.region_mut(..1)?, 1)
        })?;
        library.stream.synchronize()?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(to.region(..2)?)?, [1, 0]);
    }
    Ok(())
}

fn a_handle_on_a_captured_stream_is_stopped() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, captured] = rig.streams()?;
    let (bridge, elsewhere) = (Bridge::new(&stream)?, Bridge::new(&captured)?);
    let (library, [from, mut to]) = (Library::on(elsewhere.cuda_stream())?, buffers(&stream));
    let capture = captured.begin_capture()?;
    let copied = Form::Closure.copy(&bridge, &library, (&mut to, &from));
    assert_refused(copied, &["another stream"]);
    capture.end()?;
    Ok(())
}

fn no_failure_of_the_driver_lets_the_call_race() -> TestResult {
    let rig = Rig::primary()?;
    let (stream, bridge) = (&rig.gpu.stream, Bridge::new(&rig.gpu.stream)?);
    let ([library, _], [mut from, mut to]) = (strangers()?, buffers(stream));
    for nth in 1.. {
        stream.fill(&mut to, 0)?;
        rig.slow_fill(stream, &mut from, 1)?;
        sim().fail_nth_of("cuStreamWaitEvent", nth, CUresult::CUDA_ERROR_UNKNOWN.0);
        let copied = Form::Closure.copy(&bridge, &library, (&mut to, &from));
        let has_failed = sim().disarm().is_some();
        assert_eq!(stream.download(&to)?, [u32::from(copied.is_ok()); LEN]);
        if !has_failed {
            assert!(nth > 2 && copied.is_ok());
            break;
        }
    }
    Ok(())
}
