//! A fork of a process that has used CUDA.

use std::panic::{self, AssertUnwindSafe};

use cuda_safe::Device;
use cuda_safe_tests::{TestResult, tests};

use super::handles::one_of_each;
use super::support::primary_site;
use crate::common::assert_refused;

tests![
    a_forked_child_is_told_so_drops_harmlessly_and_the_parent_goes_on.isolated(),
    a_forked_child_exits_without_waiting_for_the_per_thread_stream.sim_only()
];

#[track_caller]
fn assert_succeeds(child: libc::pid_t) {
    let mut status = -1;
    // SAFETY: the pointer is valid for the call.
    let ended = unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!((ended, status), (child, 0));
}

fn a_forked_child_is_told_so_drops_harmlessly_and_the_parent_goes_on() -> TestResult {
    let (device, site) = (Device::get(0)?, primary_site(0)?);
    let (mut handles, guard) = (one_of_each(&site, 1)?, site.context.make_current()?);
    // SAFETY: the harness's other thread is only waiting, and the child never returns from here.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let checked = panic::catch_unwind(AssertUnwindSafe(|| {
            assert!(!site.context.is_alive());
            assert_refused(device.primary_context(), &["fork"]);
            for handle in &mut handles {
                assert_refused(handle.check(&site), &["fork"]);
                assert_refused(handle.queue(&site, 2), &["fork"]);
            }
            drop((guard, handles, site));
        }));
        // SAFETY: this ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(checked.is_err().into()) };
    }
    assert_succeeds(child);
    Ok(handles.iter().try_for_each(|handle| handle.check(&site))?)
}

fn a_forked_child_exits_without_waiting_for_the_per_thread_stream() -> TestResult {
    let stream = Device::get(0)?.primary_context()?.per_thread_stream()?;
    let data = stream.zeroed::<u32>(4)?;
    // SAFETY: the harness's other thread is only waiting, and the child never returns from here.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it only sets a timer, which ends a child that hangs.
        unsafe { libc::alarm(20) };
        drop((data, stream));
        // Unlike `_exit`, this drops the thread-locals.
        std::process::exit(0);
    }
    assert_succeeds(child);
    assert_eq!(stream.download(&data)?, [0; 4]);
    Ok(())
}
