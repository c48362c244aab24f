//! Looking at a module's kernels, against the driver's time to compile them.

use std::ffi::CString;
use std::ptr;
use std::time::{Instant, SystemTime};

use anyhow::Result;

use super::Outcome;
use crate::contest::{Times, median};
use crate::raw::cu;
use crate::rig::{PTX, Rig};

/// The largest of the library's own modules.
const TILES: &str = include_str!("../../../../cuda-safe/kernels/tiles_1.ptx");

/// The first `Module::function` for each kernel: of large kernels, and in a second row of small ones.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    let small = (
        "small",
        times(rig, PTX)?,
        &[("driver", super::Within(0.1))][..],
    );
    Ok(Outcome {
        more: vec![small],
        ..times(rig, TILES)?.into()
    })
}

/// Returns the medians for one module.
fn times(rig: &Rig, ptx: &str) -> Result<Times> {
    let (mut ours, mut driver) = (Vec::new(), Vec::new());
    for _ in 0..rig.size(5, 1) {
        // A text that the driver's cache has not seen.
        let unique = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos();
        let ptx = format!("{ptx}\n.global .u8 unique_{unique};");
        let start = Instant::now();
        let module = rig.context.load_ptx(ptx)?;
        let names = module.kernel_names()?;
        for name in &names {
            let (name, mut function) = (CString::new(&**name)?, ptr::null_mut());
            // SAFETY: the module is alive, its context is current, and the name ends in a NUL.
            unsafe {
                cu!(cuModuleGetFunction(
                    &mut function,
                    module.as_raw(),
                    name.as_ptr()
                ))
            }?;
        }
        let loaded = Instant::now();
        names
            .iter()
            .try_for_each(|name| module.function(name).map(drop))?;
        ours.push(loaded.elapsed().as_nanos() as f64);
        driver.push((loaded - start).as_nanos() as f64);
    }
    Ok([("ours", median(ours)), ("driver", median(driver))].into())
}
