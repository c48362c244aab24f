//! Making and dropping a bridge, and its workspace.

use super::support::{FORMS, Form, LEN, Library, Rig, buffers};
use crate::common::{assert_refused, graph_of};
use cuda_safe::Context;
use cuda_safe_cudarc::Bridge;
use cuda_safe_tests::{TestResult, tests};
use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut};
use std::sync::Arc;

// cudarc leaves its context current, which other tests of the process would find.
tests![
    only_a_primary_context_can_be_shared,
    making_a_bridge_leaves_the_current_context_as_it_is,
    a_stream_of_cudarcs_serves_both_crates.isolated(),
    a_graph_keeps_the_workspace_and_takes_turns_with_other_calls.isolated(),
    the_workspace_is_not_allocated_in_a_capture,
    a_handle_that_outlives_its_bridge_still_works
        .isolated()
        .may_leak(),
];

fn only_a_primary_context_can_be_shared() -> TestResult {
    assert_refused(
        Bridge::new(&Rig::second()?.gpu.stream),
        &["primary context"],
    );
    Ok(())
}

fn making_a_bridge_leaves_the_current_context_as_it_is() -> TestResult {
    let (rig, second) = (Rig::primary()?, Rig::second()?);
    let _current = second.context().make_current()?;
    let bridge = Bridge::new(&rig.gpu.stream)?;
    assert_eq!(Context::current()?.as_ref(), Some(second.context()));
    drop(bridge);
    assert_eq!(Context::current()?.as_ref(), Some(second.context()));
    Ok(())
}

fn a_stream_of_cudarcs_serves_both_crates() -> TestResult {
    let (rig, context) = (Rig::primary()?, CudaContext::new(0)?);
    let both = [context.default_stream(), context.new_stream()?];
    both.into_iter().try_for_each(|theirs| share(&rig, theirs))
}

fn share(rig: &Rig, theirs: Arc<CudaStream>) -> TestResult {
    // SAFETY: the stream is never cloned.
    let bridge = unsafe { Bridge::from_cudarc(&theirs) }?;
    let (library, from) = (Library::on(&theirs)?, theirs.clone_htod(&[6u32; LEN])?);
    let [mut to, mut last] = buffers(&rig.gpu.stream);
    rig.slow_fill(&rig.gpu.stream, &mut to, 1)?;
    // SAFETY: the library stays within the slices, and queues at once.
    unsafe { bridge.lend(&mut to, |mut to| library.copy(&mut to, &from)) }??;
    drop((library, from, theirs));
    bridge.stream().copy(&mut last, &to)?;
    assert_eq!(rig.gpu.stream.download(&last)?, [6; LEN]);
    Ok(())
}

/// Copies by way of the workspace, as a library does with partial sums.
fn copy_through(
    workspace: u64,
    library: &Library,
    (mut to, from): (impl DevicePtrMut<u32>, impl DevicePtr<u32>),
) -> cuda_safe::Result<()> {
    let on = &library.stream;
    let (to, from) = (to.device_ptr_mut(on).0, from.device_ptr(on).0);
    // SAFETY: the callers have lent both, and the workspace is far larger.
    let copied =
        unsafe { (library.copy_raw(workspace, from)).and(library.copy_raw(to, workspace)) };
    copied.map_err(cuda_safe::Error::other)
}

fn a_graph_keeps_the_workspace_and_takes_turns_with_other_calls() -> TestResult {
    let rig = Rig::primary()?;
    let [stream, other] = rig.streams()?;
    let (ones, twos) = (stream.upload(&[1u32; LEN])?, stream.upload(&[2u32; LEN])?);
    for form in FORMS {
        let (bridge, [mut replayed, mut eager]) = (Bridge::new(&stream)?, buffers(&stream));
        let (library, workspace) = (
            Library::on(bridge.cuda_stream())?,
            bridge.workspace()?.0 as u64,
        );
        // SAFETY: the library stays within the slices and the workspace, and queues at once.
        let copy = |memory| unsafe {
            match form {
                Form::Closure => bridge.lend(memory, |it| copy_through(workspace, &library, it))?,
                Form::Loan => copy_through(workspace, &library, bridge.loan(memory)?.slices()),
                Form::OrderedLoan => {
                    copy_through(workspace, &library, bridge.ordered_loan(memory)?.slices())
                }
            }
        };
        let graph = graph_of(&stream, |_| copy((replayed.region_mut(..)?, &ones)))?;
        other.replay(&graph)?;
        copy((eager.region_mut(..)?, &twos))?;
        assert_eq!(other.download(&replayed)?, [1; LEN], "{form:?}");
        assert_eq!(other.download(&eager)?, [2; LEN], "{form:?}");

        let _kernel = library.into_kernel();
        drop(bridge);
        other.fill(&mut replayed, 0)?;
        other.replay(&graph)?;
        assert_eq!(other.download(&replayed)?, [1; LEN], "{form:?}");
    }
    Ok(())
}

fn the_workspace_is_not_allocated_in_a_capture() -> TestResult {
    let bridge = Bridge::new(&Rig::primary()?.gpu.stream)?;
    let ask = |_: &_| bridge.workspace().map(drop);
    assert_refused(graph_of(bridge.stream(), ask), &["workspace", "before"]);
    bridge.workspace()?;
    graph_of(bridge.stream(), ask)?;
    Ok(())
}

fn a_handle_that_outlives_its_bridge_still_works() -> TestResult {
    let rig = Rig::primary()?;
    let bridge = Bridge::new(&rig.context().new_stream()?)?;
    let (library, workspace) = (
        Library::on(bridge.cuda_stream())?,
        bridge.workspace()?.0 as u64,
    );
    drop(bridge);
    let mut theirs = library.stream.clone_htod(&[1u32; LEN])?;
    // SAFETY: the slice has so many elements, and the workspace more.
    unsafe { library.copy_raw(theirs.device_ptr_mut(&library.stream).0, workspace) }?;
    let copied = library.stream.clone_dtoh(&theirs)?;
    library.stream.synchronize()?;
    assert_eq!(copied, [0; LEN]);
    Ok(())
}
