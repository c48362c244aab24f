//! Handles that are still there when a thread or the process ends.

use std::cell::RefCell;
use std::sync::Mutex;
use std::thread;

use cuda_safe::{ContextGuard, Result};
use cuda_safe_tests::{TestResult, child, tests};

use super::handles::{Handle, one_of_each};
use super::support::{primary_site, shared_sites};
use crate::common::Gpu;

tests![
    handles_in_thread_locals_and_statics_exit_with_status_0_and_no_output,
    exits_with_handles_everywhere.scenario(),
    handles_in_a_thread_local_are_released_when_the_thread_ends,
];

thread_local! {
    static LOCAL: RefCell<Option<(Vec<Handle>, ContextGuard)>> = const { RefCell::new(None) };
}

fn keep_in_a_thread_local(site: &Gpu) -> Result<()> {
    // Touched first, so that it is destroyed after the library's own thread-locals.
    LOCAL.set(None);
    LOCAL.set(Some((one_of_each(site, 1)?, site.context.make_current()?)));
    Ok(())
}

fn handles_in_thread_locals_and_statics_exit_with_status_0_and_no_output() -> TestResult {
    let output = child(exits_with_handles_everywhere).output()?;
    assert!(
        output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(),
        "{output:?}"
    );
    Ok(())
}

fn exits_with_handles_everywhere() -> TestResult {
    static NEVER_DROPPED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
    static DROPPED_AT_EXIT: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
    extern "C" fn at_exit() {
        DROPPED_AT_EXIT.lock().unwrap().clear();
    }
    // SAFETY: the handler is a plain function. Registered before the driver's, it runs after them.
    assert_eq!(unsafe { libc::atexit(at_exit) }, 0);
    let site = primary_site(0)?;
    for kept in [&NEVER_DROPPED, &DROPPED_AT_EXIT] {
        *kept.lock().unwrap() = one_of_each(&site, 1)?;
    }
    keep_in_a_thread_local(&site)?;
    std::process::exit(0)
}

fn handles_in_a_thread_local_are_released_when_the_thread_ends() -> TestResult {
    let [site, _] = shared_sites()?;
    site.context.synchronize()?;
    let used = site.context.pool().usage()?.used();
    thread::scope(|scope| scope.spawn(|| keep_in_a_thread_local(&site)).join())
        .expect("the thread does not panic")?;
    site.context.synchronize()?;
    assert_eq!(site.context.pool().usage()?.used(), used);
    Ok(())
}
