//! What the files of this suite share.

use cuda_safe::{Context, Device, Pod};
use cuda_safe_tests::{TestResult, driver_is_at_least, is_simulated, rng, sim, skip};
use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Long enough for the host to get ahead of a stream.
pub const SLOW: Duration = Duration::from_millis(20);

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
    driver_is_at_least(12, 8)
}

/// Returns a context on a second GPU, or skips the test.
pub fn other_gpu() -> TestResult<Context> {
    match Device::all()?.get(1) {
        Some(device) => Ok(device.primary_context()?),
        None => skip!("needs two GPUs"),
    }
}

/// Like `assert_eq!`, without printing millions of elements.
#[track_caller]
pub fn assert_same<T: Pod>(found: &[T], expected: &[T], what: impl std::fmt::Debug) {
    let [found, expected] = [found, expected].map(bytemuck::cast_slice::<T, u8>);
    if found != expected {
        let first = found.iter().zip(expected).position(|(a, b)| a != b);
        panic!("{what:?}: {} bytes first differ at {first:?}", found.len());
    }
}

/// Checks that `work` makes exactly these copies, fills and launches, where the driver can tell.
#[track_caller]
pub fn assert_calls<R>(expected: &[&str], work: impl FnOnce() -> R) -> R {
    if !is_simulated() {
        return work();
    }
    sim().reset_calls();
    let result = work();
    let kinds = ["cuMemcpy", "cuMemset", "cuLaunch"];
    let mut calls = sim().log();
    calls.retain(|call| kinds.iter().any(|kind| call.starts_with(kind)));
    assert_eq!(calls, expected);
    result
}

/// Returns the name of the flat and of the 3D batch call of a driver that has them.
pub fn batch_calls() -> [&'static str; 2] {
    match driver_is_at_least(13, 0) {
        true => ["cuMemcpyBatchAsync_v2", "cuMemcpy3DBatchAsync_v2"],
        false => ["cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync"],
    }
}
