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

/// The release of the driver under test.
///
/// # Panics
/// If no driver loads.
pub fn driver_version() -> Version {
    match cuda_sys::load() {
        Ok(driver) => driver.version(),
        Err(error) => panic!("{error}"),
    }
}

/// The simulator, if it is the driver.
fn attached() -> Option<&'static Sim> {
    static SIM: OnceLock<Option<Sim>> = OnceLock::new();
    SIM.get_or_init(Sim::attach).as_ref()
}
