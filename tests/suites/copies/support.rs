//! What the files of this suite share.

use cuda_safe::{Context, Device, Pod};
use cuda_safe_tests::{TestResult, driver_version, rng, skip};
use cuda_sys::Version;

/// Returns `len` seeded random elements.
pub fn noise<T: Pod>(len: usize) -> Vec<T> {
    // A block of prime length repeats, as generating every byte is slow in a debug build.
    let mut block = vec![0; 65_521];
    rng().fill(&mut block);
    let mut elements = bytemuck::zeroed_vec(len);
    for part in bytemuck::cast_slice_mut::<T, u8>(&mut elements).chunks_mut(block.len()) {
        part.copy_from_slice(&block[..part.len()]);
    }
    elements
}

/// Returns whether the driver has copies with attributes.
pub fn has_attributes() -> bool {
    driver_version() >= Version::new(12, 8)
}

/// Returns a context on a second GPU, or skips the test.
pub fn other_gpu() -> TestResult<Context> {
    match Device::all()?.get(1) {
        Some(device) => Ok(device.primary_context()?),
        None => skip!("needs two GPUs"),
    }
}
