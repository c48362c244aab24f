//! Memory and streams that can be reached in two ways at once.

use super::support::{LEN, Lender, Rig, host_read, succeeds};
use crate::common::graph_of;
use cuda_safe::{Error, KernelArg, LaunchConfig, Stream};
use cuda_safe_tests::{TestResult, tests};
use std::thread;

tests![
    a_list_of_arguments_cannot_write_under_a_guard,
    a_second_handle_cannot_add_to_a_capture,
    a_second_handle_cannot_capture_during_a_loan,
    a_loan_is_ordered_even_if_it_leaves_another_context_current.isolated(),
];

fn a_list_of_arguments_cannot_write_under_a_guard() -> TestResult {
    let rig = Rig::primary()?;
    let (fill, mut pinned) = (
        rig.gpu.kernel("fill_u32")?,
        rig.context().zeroed_pinned::<u32>(LEN)?,
    );
    let out = &mut pinned;
    let args: &[&dyn KernelArg] = &[&out, &7u32, &(LEN as u64), &0u64];
    // SAFETY: the kernel writes `LEN` elements.
    let launch = || unsafe { rig.gpu.stream.launch(&fill, LaunchConfig::new(1, 32), args) };

    let guard = out.read()?;
    assert!(matches!(launch(), Err(Error::HostGuard)));
    rig.gpu.stream.synchronize()?;
    assert_eq!(host_read(&guard), [0; LEN]);
    drop(guard);
    launch()?;
    assert_eq!(host_read(&out.read()?), [7; LEN]);
    Ok(())
}

fn a_second_handle_cannot_add_to_a_capture() -> TestResult {
    let rig = Rig::primary()?;
    let (borrowed, _lender) = Lender::lend(rig.context())?;
    for first in [rig.context().new_stream()?, borrowed] {
        // SAFETY: `first` outlives the second handle.
        let second = unsafe { Stream::from_raw(rig.context(), first.as_raw()) }?;
        let (mut kept, mut other) = (first.zeroed::<u32>(LEN)?, first.zeroed::<u32>(LEN)?);
        let graph = graph_of(&second, |stream| {
            let filled = thread::scope(|scope| scope.spawn(|| first.fill(&mut other, 1)).join());
            assert!(matches!(filled, Ok(Err(Error::Capture(_)))), "{filled:?}");
            stream.fill(&mut kept, 7)
        })?;
        second.replay(&graph)?;
        assert_eq!(first.download(&other)?, [0; LEN]);
        assert_eq!(first.download(&kept)?, [7; LEN]);
    }
    Ok(())
}

/// As a library that calls `cudaSetDevice` does.
fn a_loan_is_ordered_even_if_it_leaves_another_context_current() -> TestResult {
    let (rig, other) = (Rig::primary()?, Rig::second()?);
    let (borrowed, _lender) = Lender::lend(rig.context())?;
    for stream in [rig.context().legacy_stream()?, borrowed] {
        let mut buffer = stream.zeroed::<u32>(LEN)?;
        rig.gpu.spin(&stream, super::support::SLOW)?;
        // SAFETY: the pointer is to `LEN` elements that are lent on this stream, and the context is alive.
        stream.lend(&mut buffer, |data| unsafe {
            succeeds(cuda_sys::cuMemsetD32Async(
                data as u64,
                7,
                LEN,
                stream.as_raw(),
            ));
            succeeds(cuda_sys::cuCtxSetCurrent(other.context().as_raw()));
        })?;
        assert_eq!(rig.gpu.stream.download(&buffer)?, [7; LEN]);
    }
    Ok(())
}

fn a_second_handle_cannot_capture_during_a_loan() -> TestResult {
    let rig = Rig::primary()?;
    let (first, mut buffer) = (&rig.gpu.stream, rig.gpu.stream.zeroed::<u32>(LEN)?);
    // SAFETY: `first` outlives the second handle.
    let second = unsafe { Stream::from_raw(rig.context(), first.as_raw()) }?;
    let capture = || graph_of(&second, |_| Ok(()));
    // Loading the built-in kernels is no part of the test.
    capture()?;
    let during = first.lend(&mut buffer, |_| {
        thread::scope(|scope| scope.spawn(capture).join())
    })?;
    assert!(matches!(during, Ok(Err(Error::Capture(_)))), "{during:?}");
    Ok(capture().map(drop)?)
}
