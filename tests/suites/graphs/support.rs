//! What the tests of edges, loops and updates share.

use crate::common::Gpu;
use cuda_safe::{DeviceBuffer, Result, Stream};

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
