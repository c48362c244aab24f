//! What the tests of edges, loops and updates share.

use crate::common::Gpu;
use crate::rig::succeeds;
use cuda_safe::{DeviceBuffer, Result, Stream};
use cuda_sys::CUstream;

pub(super) mod steps {
    include!("generated/steps.rs");
}

/// Returns a stream of the primary context, and the kernels of `steps.cu`.
pub(super) fn start() -> Result<(Stream, steps::Kernels)> {
    let gpu = Gpu::primary()?;
    // SAFETY: they index only their spans.
    Ok((gpu.stream, unsafe { steps::Kernels::load(&gpu.context) }?))
}

/// Returns buffers of one element each.
pub(super) fn numbers<const N: usize>(stream: &Stream, values: [u32; N]) -> [DeviceBuffer<u32>; N] {
    values.map(|value| stream.upload(&[value]).unwrap())
}

pub(super) fn values<const N: usize>(stream: &Stream, all: [&DeviceBuffer<u32>; N]) -> [u32; N] {
    all.map(|buffer| stream.download(buffer).unwrap()[0])
}

/// Queues a node as another library would.
pub(super) fn raw_fill(stream: &Stream, address: *mut u32) {
    let _current = stream.context().make_current();
    // SAFETY: the callers pass an element that nothing else uses.
    succeeds(unsafe { cuda_sys::cuMemsetD32Async(address as u64, 7, 1, stream.as_raw()) });
}

/// Makes a stream wait for another as another library would. Their context must be current.
pub(super) fn raw_follow(later: CUstream, earlier: CUstream) {
    let mut event = std::ptr::null_mut();
    // SAFETY: the callers pass streams that are alive, and the event is ours.
    unsafe {
        succeeds(cuda_sys::cuEventCreate(&mut event, 0));
        succeeds(cuda_sys::cuEventRecord(event, earlier));
        succeeds(cuda_sys::cuStreamWaitEvent(later, event, 0));
        succeeds(cuda_sys::cuEventDestroy_v2(event));
    }
}

/// Returns the nodes that a node comes after.
pub(super) fn ancestors(edges: &[[usize; 2]], node: usize) -> Vec<usize> {
    let mut found = vec![node];
    for &[from, to] in edges.iter().rev() {
        if found.contains(&to) && !found.contains(&from) {
            found.push(from);
        }
    }
    found.sort_unstable();
    found.pop();
    found
}
