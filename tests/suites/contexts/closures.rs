//! Handles that are used or dropped inside a closure that the library runs.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use cuda_safe::{Device, Error, Result};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};

use super::handles::{Handle, one_of_each};
use super::support::{shared_sites, site};
use crate::common::{Gpu, graph_of};

tests![
    a_callback_cannot_use_a_handle_and_may_drop_it,
    a_loan_cannot_use_a_handle_and_may_drop_it,
    a_capture_survives_the_drop_of_each_handle,
    a_loan_may_drop_memory_and_then_the_context_that_last_used_it.timeout(20),
];

/// Returns the handles that were not refused.
fn use_and_drop(handles: Vec<Handle>, site: &Gpu) -> Vec<&'static str> {
    let is_refused = |outcome: Result<()>| matches!(outcome, Err(Error::Reentrant(_)));
    let got_through = |mut handle: Handle| {
        let refused = is_refused(handle.check(site)) && is_refused(handle.queue(site, 2));
        (!refused).then(|| handle.name())
    };
    handles.into_iter().filter_map(got_through).collect()
}

fn a_callback_cannot_use_a_handle_and_may_drop_it() -> TestResult {
    let [site, _] = shared_sites()?;
    let (stream, handles) = (site.context.new_stream()?, one_of_each(&site, 1)?);
    let (sender, receiver) = mpsc::channel();
    stream.call_on_host(move || drop(sender.send(use_and_drop(handles, &site))))?;
    stream.synchronize()?;
    assert_eq!(receiver.recv()?, [""; 0]);
    drop(stream);
    // Another thread carries the drops out, and the harness then looks for leaks.
    let start = Instant::now();
    while is_simulated() && !sim().leaks().is_empty() && start.elapsed().as_secs() < 20 {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn a_loan_cannot_use_a_handle_and_may_drop_it() -> TestResult {
    let [site, _] = shared_sites()?;
    let (handles, buffer) = (one_of_each(&site, 1)?, site.stream.upload(&[7])?);
    assert_eq!(
        site.stream
            .lend(&buffer, |_| use_and_drop(handles, &site))?,
        [""; 0]
    );
    assert_eq!(site.stream.download(&buffer)?, [7]);
    Ok(())
}

fn a_capture_survives_the_drop_of_each_handle() -> TestResult {
    let [site, other] = shared_sites()?;
    let handles = [one_of_each(&site, 1)?, one_of_each(&other, 1)?];
    let mut buffer = site.stream.zeroed::<u32>(2)?;
    let graph = graph_of(&site.stream, |stream| {
        drop(handles);
        stream.fill(&mut buffer, 7)
    })?;
    site.stream.replay(&graph)?;
    assert_eq!(site.stream.download(&buffer)?, [7; 2]);
    Ok(())
}

fn a_loan_may_drop_memory_and_then_the_context_that_last_used_it() -> TestResult {
    let home = site(Gpu::primary()?.context)?;
    let (lent, mut used) = (home.stream.upload(&[7])?, home.stream.zeroed::<u32>(2)?);
    let visitor = Device::get(0)?.create_context()?;
    visitor.new_stream()?.fill(&mut used, 1)?;
    home.stream.lend(&lent, |_| drop((used, visitor)))?;
    assert_eq!(home.stream.download(&lent)?, [7]);
    Ok(())
}
