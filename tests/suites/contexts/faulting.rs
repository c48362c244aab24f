//! Kernels that fault on purpose.

use std::panic::{self, AssertUnwindSafe};
use std::thread;

use cuda_safe::{Device, Error, LaunchConfig, Result};
use cuda_safe_tests::{TestResult, sim, tests};

use super::handles::{Handle, one_of_each};
use super::support::{current, primary_site, site};
use crate::common::{Gpu, assert_refused};

tests![
    a_fault_is_fatal_for_every_handle_and_they_drop_during_a_panic.faults(),
    handles_drop_before_anyone_has_noticed_the_fault.faults(),
    memory_of_a_healthy_gpu_outlives_a_fault_on_another.sim_only(),
    a_fault_does_not_lose_the_pending_write_of_another_gpu.sim_only(),
];

fn launch_fault(gpu: &Gpu) -> Result<()> {
    let (fault, none) = (gpu.kernel("fault")?, &[][..]);
    // SAFETY: the kernel stores to an address that is never mapped, so it changes no memory.
    unsafe { gpu.stream.launch(&fault, LaunchConfig::new(1, 1), none) }
}

/// After a fault, driver 13.0 may never end a thread whose per-thread stream has used a pool. This one ends before.
fn made_on_another_thread(site: &Gpu) -> Result<Vec<Handle>> {
    thread::scope(|scope| scope.spawn(|| one_of_each(site, 1)).join().unwrap())
}

#[track_caller]
fn assert_fault<T>(what: &str, outcome: Result<T>) {
    let error = outcome.err();
    assert!(
        matches!(error, Some(Error::Fault { .. })),
        "{what}: {error:?}"
    );
}

fn a_fault_is_fatal_for_every_handle_and_they_drop_during_a_panic() -> TestResult {
    let site = primary_site(0)?;
    let (mut handles, gpu) = (
        made_on_another_thread(&site)?,
        Gpu::new(site.context.clone())?,
    );
    launch_fault(&gpu)?;
    assert_refused(
        gpu.stream.synchronize(),
        &[
            "ILLEGAL_ADDRESS",
            "fatal",
            "earlier work",
            "restart the process",
        ],
    );
    assert!(!site.context.is_alive());
    assert_fault("the context", site.context.check());
    for handle in &mut handles {
        assert_fault(handle.name(), handle.check(&site));
        assert_fault(handle.name(), handle.queue(&site, 2));
    }
    let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
        let _everything = (gpu, site, handles);
        panic::resume_unwind(Box::new(()))
    }));
    assert!(unwound.is_err() && current().is_null());
    Ok(())
}

fn handles_drop_before_anyone_has_noticed_the_fault() -> TestResult {
    let site = site(Device::get(0)?.create_context()?)?;
    let (handles, gpu) = (
        made_on_another_thread(&site)?,
        Gpu::new(site.context.clone())?,
    );
    launch_fault(&gpu)?;
    drop((handles, site));
    assert_fault("the stream", gpu.stream.synchronize());
    Ok(())
}

fn memory_of_a_healthy_gpu_outlives_a_fault_on_another() -> TestResult {
    let (home, doomed) = (primary_site(1)?, Gpu::primary()?);
    let mut buffer = home.stream.zeroed::<u32>(4)?;
    let dropped = home.stream.zeroed::<u32>(4)?;
    let copy = doomed.stream.upload(&dropped)?;
    doomed.stream.copy(&mut buffer, &copy)?;
    launch_fault(&doomed)?;
    assert_fault("the stream", doomed.stream.synchronize());
    dropped.close()?;
    // The first use may learn that the write before it was lost.
    if let Err(error) = home.stream.fill(&mut buffer, 7) {
        assert_fault::<()>("the first use", Err(error));
        home.stream.fill(&mut buffer, 7)?;
    }
    assert_eq!(home.stream.download(&buffer)?, [7; 4]);
    Ok(())
}

fn a_fault_does_not_lose_the_pending_write_of_another_gpu() -> TestResult {
    let (home, doomed) = (primary_site(1)?, Gpu::primary()?);
    let (lost, kept) = (
        doomed.stream.upload(&[1u32; 4])?,
        home.stream.upload(&[2u32; 4])?,
    );
    let [mut read, mut dropped] = [
        home.context.zeroed_pinned::<u32>(4)?,
        home.context.zeroed_pinned(4)?,
    ];
    launch_fault(&doomed)?;
    let faulted = doomed.stream.record_event()?;
    for pinned in [&mut read, &mut dropped] {
        home.stream.copy(&mut *pinned, &kept)?;
        doomed.stream.copy(pinned, &lost)?;
    }
    assert_fault("the event", faulted.synchronize());
    assert_fault("the first guard", read.read());
    let guard = read.read()?;
    sim().host_read(&guard);
    assert_eq!(*guard, [2; 4]);
    dropped.close()?;
    Ok(home.stream.synchronize()?)
}
