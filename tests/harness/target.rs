//! The driver under test.

use std::sync::OnceLock;

use cuda_safe_sim::Sim;
use cuda_sys::Version;

/// Returns whether the driver under test is the simulator.
pub fn is_simulated() -> bool {
    attached().is_some()
}

/// The controls of the simulator.
///
/// # Panics
/// On a real driver. Mark the test `sim_only`, or ask [`is_simulated`] first.
#[track_caller]
pub fn sim() -> &'static Sim {
    attached().expect("this is a real driver: mark the test `sim_only`")
}

/// Returns whether the driver under test is of CUDA `major.minor` or later.
pub fn driver_is_at_least(major: u32, minor: u32) -> bool {
    match attached() {
        Some(sim) => sim.is_at_least(major, minor),
        None => driver_version() >= Version::new(major, minor),
    }
}

/// The release of the driver under test. A test that asks runs on every simulator.
///
/// # Panics
/// If no driver loads.
pub fn driver_version() -> Version {
    match (cuda_sys::load(), attached().map(Sim::release)) {
        (_, Some((major, minor))) => Version::new(major, minor),
        (Ok(driver), None) => driver.version(),
        (Err(error), None) => panic!("{error}"),
    }
}

/// Returns whether this process runs under compute-sanitizer.
pub fn is_sanitized() -> bool {
    std::env::var_os("NV_SANITIZER_INJECTION_PORT_BASE").is_some()
}

/// The simulator, if it is the driver.
fn attached() -> Option<&'static Sim> {
    static SIM: OnceLock<Option<Sim>> = OnceLock::new();
    SIM.get_or_init(Sim::attach).as_ref()
}
